"""The choice of a back end and a device."""

import warnings
from functools import partial
from typing import Any

import torch

from elmo_fast.backends import BACKENDS, COMPUTE_TYPES, pytorch, resolve_compute_type
from elmo_fast.backends.base import Backend
from elmo_fast.backends.float16 import in_float16_if_accurate
from elmo_fast.backends.gpu import support
from elmo_fast.backends.tuning import VERSION, Tuner
from elmo_fast.errors import BackendError
from elmo_fast.model.config import Config
from elmo_fast.model.vocabulary import Vocabulary
from elmo_fast.model.weights import Weights

_FAST_BACKEND_BY_DEVICE = {"cuda": "gpu", "cpu": "cpu"}
_warned: set[str] = set()


def create_backend(
    config: Config,
    weights: Weights,
    backend: str = "auto",
    device: str | torch.device = "auto",
    compute_type: str = "auto",
    tuning: dict[str, Any] | None = None,
    vocabulary: Vocabulary | None = None,
    previous: Backend | None = None,
) -> Backend:
    """An explicit back end works or raises. "auto" falls back to `torch`, and warns once why.

    The last three arguments matter only on a GPU.

    Args:
        tuning: an earlier back end's, whose choices this one checks and then repeats.
        vocabulary: spells the sentences on which "auto" measures the error of float16.
        previous: a back end that will not be called again. If it suits, it is given the new
            weights and returned, which spares capturing its graphs again.
    """
    check_settings(backend, device, compute_type)
    place = _resolve_device(device, backend)
    fastest = _FAST_BACKEND_BY_DEVICE.get(place.type, "torch")
    if tuning and tuning["version"] == VERSION and "gpu" in (backend, fastest):
        compute_type = tuning["compute_type"] if compute_type == "auto" else compute_type
    else:
        tuning = None
    tuner = Tuner(config, weights, place, tuning, previous)

    def create(name: str) -> Backend:
        in_type = partial(_create, tuner, name, backend == "auto")
        stands_in = name == "torch" and backend == "auto" and pytorch.has_tensor_cores(place)
        try:
            if compute_type == "auto" and (name == "gpu" or stands_in):
                return in_float16_if_accurate(in_type, config, weights, vocabulary)
            return in_type(compute_type)
        except (BackendError, ImportError) as error:
            raise BackendError(f"the {name} back end cannot run: {error}") from error

    if backend != "auto":
        return create(backend)
    try:
        return create(fastest)
    except BackendError as error:
        reason = str(error)
    try:
        fallback = create("torch")
    except BackendError as error:
        raise BackendError(f"{reason}; and {error}") from error
    if reason not in _warned:
        _warned.add(reason)
        warnings.warn(f"elmo_fast is on the slower torch back end, because {reason}", stacklevel=3)
    return fallback


def _create(tuner: Tuner, name: str, race: bool, compute_type: str) -> Backend:
    """The imports are late because `cpu` needs its extension, and `gpu` needs Triton."""
    if name == "cpu":
        from elmo_fast.backends.cpu import CpuBackend

        return CpuBackend(tuner.config, tuner.weights, tuner.device, compute_type)
    if name == "torch":
        return pytorch.create(tuner, compute_type)
    support.check_device(tuner.device)
    from elmo_fast.backends.gpu import start

    return start.create(tuner, resolve_compute_type("gpu", compute_type), race)


def check_settings(backend: str, device: str | torch.device, compute_type: str) -> None:
    """Catch a misspelt setting before a model is loaded or downloaded."""
    for name, value, known in (
        ("backend", backend, BACKENDS),
        ("compute_type", compute_type, COMPUTE_TYPES),
    ):
        if value != "auto" and value not in known:
            raise ValueError(f"{name} is {value!r}; choose from auto, {', '.join(known)}")
    _resolve_device(device, backend)


def _resolve_device(device: str | torch.device, backend: str) -> torch.device:
    if device == "auto":
        device = "cuda" if backend != "cpu" and torch.cuda.is_available() else "cpu"
    try:
        place = torch.device(device)
    except (RuntimeError, TypeError) as error:
        raise ValueError(f"device is {device!r}; try 'auto', 'cpu' or 'cuda:0'") from error
    if place.type == "cpu":
        return place
    if place.type != "cuda":
        try:
            torch.zeros(1, device=place).cpu()  # `meta` makes tensors, but holds no values
        except (RuntimeError, AssertionError, ImportError) as error:  # each kind has its own
            raise BackendError(f"device is '{place}', which torch cannot use here") from error
        return place
    if (place.index or 0) >= torch.cuda.device_count():
        raise BackendError(f"device is '{place}', but torch sees {torch.cuda.device_count()} GPUs")
    return torch.device("cuda", torch.cuda.current_device()) if place.index is None else place
