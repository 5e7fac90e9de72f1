"""The `torch` back end: tuned PyTorch on a GPU, and the reference anywhere else."""

import warnings

import torch

from elmo_fast.backends import resolve_compute_type
from elmo_fast.backends.base import Backend
from elmo_fast.backends.device import Choices
from elmo_fast.backends.pytorch.backend import TunedBackend, rounds_to_tf32
from elmo_fast.backends.reference import ReferenceBackend
from elmo_fast.backends.trials import Trials
from elmo_fast.backends.tuning import Contender, Tuner
from elmo_fast.errors import BackendError

_FIRST_WITH_TENSOR_CORES = (7, 0)


def create(tuner: Tuner, compute_type: str) -> Backend:
    compute_type = resolve_compute_type("torch", compute_type)
    # A card that has bfloat16 runs the Triton kernels, so that type is not worth tuning.
    if tuner.device.type == "cuda" and compute_type != "bfloat16":
        try:
            return tuner.create([contender()], compute_type)
        except BackendError as error:  # a failed check, or an operation that this card lacks
            message = f"elmo_fast runs the plain reference in float32, not tuned PyTorch: {error}"
            warnings.warn(message, stacklevel=2)
            compute_type = "float32"
    return ReferenceBackend(tuner.config, tuner.weights, tuner.device, compute_type)


def contender() -> Contender:
    allocator = torch.cuda.get_allocator_backend() if torch.cuda.is_available() else None
    return Contender(TunedBackend, _tune, {"tf32": rounds_to_tf32(), "allocator": allocator})


def _tune(trials: Trials, imposed: Choices | None) -> Choices:
    """It has nothing to time. Its graphs are used if they are right."""
    backend, check = trials.backend, trials.check
    assert isinstance(backend, TunedBackend)
    check.everything(backend)
    graphs = imposed["graphs"] if imposed else True
    choices = {
        "graphs": graphs and trials.works("its CUDA graphs", {"graphs": True}, check.everything)
    }
    if backend.may_overflow:  # what it does once a token's vector is beyond float16
        backend.apply({})
        backend.lstm.read_tokens_in_float32()
        check.lstm(backend, [3, 2])
    return choices


def has_tensor_cores(device: torch.device) -> bool:
    is_gpu = device.type == "cuda"
    return is_gpu and torch.cuda.get_device_capability(device) >= _FIRST_WITH_TENSOR_CORES
