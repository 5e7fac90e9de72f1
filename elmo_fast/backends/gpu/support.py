"""Whether the kernels can run on a device, and whether float16 can hold a model."""

import re

import torch

from elmo_fast.errors import BackendError
from elmo_fast.model.config import Config
from elmo_fast.model.weights import Weights, lstm_names

FLOAT16_MAX = torch.finfo(torch.float16).max
_LEAST_CAPABILITY = (8, 0)
_LEAST_TRITON = (3, 6)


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


def float16_obstacle(config: Config, weights: Weights) -> str | None:
    """Why float16 would overflow in this model, as far as the weights can tell."""
    for name, weight in weights.items():
        least, most = torch.aminmax(weight.detach())
        if not max(-float(least), float(most)) <= FLOAT16_MAX:
            return f"the weights {name} are beyond its range"
    if not lstm_reach(config, weights) <= FLOAT16_MAX / 2:
        return "the LSTM's outputs can grow beyond its range"
    return None


def lstm_reach(config: Config, weights: Weights) -> float:
    """A bound on the sum of the LSTM layers' outputs, as what is projected lies within 1."""
    if config.projection_clip and config.projection_clip * config.lstm_layers < FLOAT16_MAX / 2:
        return config.projection_clip * config.lstm_layers
    return sum(
        max(
            float(weights[lstm_names(layer, direction).projection].detach().abs().sum(1).max())
            for direction in range(2)
        )
        for layer in range(config.lstm_layers)
    )
