"""The choice of a back end and a device."""

import importlib
import warnings
from typing import Any

import torch

from elmo_fast.backends import BACKENDS, COMPUTE_TYPES, pytorch
from elmo_fast.backends.base import Backend
from elmo_fast.errors import BackendError
from elmo_fast.model.config import Config
from elmo_fast.model.weights import Weights

# Imported only when chosen: `gpu` needs Triton, and `cpu` its extension.
_FACTORIES = {
    "gpu": ("gpu", "GpuBackend"),
    "cpu": ("cpu", "CpuBackend"),
    "torch": ("pytorch", "create"),
}
_FAST_BACKEND_BY_DEVICE = {"cuda": "gpu", "cpu": "cpu"}
_warned: set[str] = set()


def create_backend(
    config: Config,
    weights: Weights,
    backend: str = "auto",
    device: str | torch.device = "auto",
    compute_type: str = "auto",
    tuning: dict[str, Any] | None = None,
) -> Backend:
    """An explicit back end works or raises. "auto" falls back to `torch`, and warns once why.

    `tuning` is an earlier back end's, whose choices this one then repeats without timing anything.
    """
    check_settings(backend, device, compute_type)
    place = _resolve_device(device, backend)

    def create(name: str, compute_type: str = compute_type) -> Backend:
        module, attribute = _FACTORIES[name]
        try:
            factory = getattr(importlib.import_module(f"{__package__}.{module}"), attribute)
            created: Backend = factory(config, weights, place, compute_type)
        except (BackendError, ImportError) as error:
            raise BackendError(f"the {name} back end cannot run: {error}") from error
        return created

    if backend != "auto":
        return create(backend)
    try:
        return create(_FAST_BACKEND_BY_DEVICE.get(place.type, "torch"))
    except BackendError as error:
        reason = str(error)
    if compute_type == "auto":
        compute_type = pytorch.fastest_type(config, weights, place)
    try:
        fallback = create("torch", compute_type)
    except BackendError as error:
        raise BackendError(f"{reason}; and {error}") from error
    if reason not in _warned:
        _warned.add(reason)
        warnings.warn(f"elmo_fast is on the slower torch back end, because {reason}", stacklevel=3)
    return fallback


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
