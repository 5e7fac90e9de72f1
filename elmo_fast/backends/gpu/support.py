"""Whether the kernels can run on a device. It imports Triton only to look at it."""

import re

import torch

from elmo_fast.backends.gpu import persistent
from elmo_fast.errors import BackendError
from elmo_fast.model.config import RELEASED_SIZES

_LEAST_CAPABILITY = (8, 0)
_LEAST_TRITON = (3, 6)


def describe() -> list[str]:
    """Lines for a user: what works here, and why the rest does not. It compiles nothing."""
    lines = []
    devices = [torch.device("cuda", index) for index in range(torch.cuda.device_count())]
    for device in devices or [torch.device("cpu")]:
        try:
            what = check_device(device)
        except BackendError as error:
            lines.append(f"not available, because {error}")
        else:
            lines.append(f"available in float16 and float32: {what}")
        plans = {size: persistent.describe(c, device) for size, c in RELEASED_SIZES.items()}
        if len(set(plans.values())) == 1:
            lines.append(f"LSTM: {plans['original']}")
        else:
            lines += [f"LSTM, {size}: {plan}" for size, plan in plans.items()]
    return lines


def check_device(device: torch.device) -> str:
    """Say what the kernels will run on, or raise `BackendError`."""
    version, interpreted = check_triton()
    if interpreted:
        if device.type != "cpu":
            raise BackendError(
                f"TRITON_INTERPRET is set, which needs device='cpu'; unset it to run on '{device}'"
            )
        return f"Triton {version}'s interpreter on the CPU, which is for tests and very slow"
    if device.type != "cuda":
        raise BackendError(_why_no_gpu(device))
    if torch.version.hip:
        raise BackendError(f"its kernels are for NVIDIA GPUs, and '{device}' is an AMD one")
    name = torch.cuda.get_device_name(device)
    major, minor = torch.cuda.get_device_capability(device)
    if (major, minor) < _LEAST_CAPABILITY:
        raise BackendError(
            f"{name} has compute capability {major}.{minor}, and its kernels need 8.0 or later"
        )
    return f"{device}, {name}, compute capability {major}.{minor}, Triton {version}"


def check_triton() -> tuple[str, bool]:
    """Its version, and whether it interprets the kernels."""
    try:
        import triton
    except ImportError as error:
        raise BackendError(f"Triton does not import ({error}); pip install triton") from error
    if tuple(map(int, re.findall(r"\d+", triton.__version__)[:2])) < _LEAST_TRITON:
        raise BackendError(f"Triton is {triton.__version__}, and its kernels need 3.6 or later")
    from elmo_fast_kernels.tiles import INTERPRETED

    return triton.__version__, INTERPRETED


def _why_no_gpu(device: torch.device) -> str:
    if torch.cuda.is_available():
        return f"the device is '{device}'; choose device='cuda'"
    if torch.version.cuda is None:
        return f"torch {torch.__version__} was built without CUDA"
    return "torch sees no GPU; check the driver with nvidia-smi, and CUDA_VISIBLE_DEVICES"
