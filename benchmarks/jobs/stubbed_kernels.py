"""The `gpu` back end with all that the device would do taken out. It runs under both versions."""

import importlib
import sys
from contextlib import ExitStack, nullcontext
from functools import partial
from types import SimpleNamespace
from typing import Any, NamedTuple
from unittest.mock import patch

import torch

from benchmarks.timer import timed
from elmo_fast import Encoder

_H100 = ("H100", (9, 0), 132, 227 << 10, True)


class Timed(NamedTuple):
    seconds: list[float]
    shape: tuple[int, ...]
    launches: int  # of a graph, or of the persistent LSTM


def _nothing(*args: object, **kwargs: object) -> None:
    pass


class _Idle:
    """A stream, an event or a graph; and the CUDA extension."""

    launches = 0
    wait = record = synchronize = wait_stream = _nothing
    capture_begin = capture_end = pool = prepare = _nothing
    __init__ = _nothing

    def query(self) -> bool:
        return True

    def record_event(self) -> "_Idle":
        return self

    def device_properties(self, device: int) -> tuple[Any, ...]:
        return _H100

    def replay(self, *args: object, **kwargs: object) -> None:
        _Idle.launches += 1

    run_layer = replay


def _unpinned(allocate: Any, *args: object, pin_memory: bool = False, **kwargs: object) -> Any:
    return allocate(*args, **kwargs)


def _stub(stack: ExitStack) -> None:
    # By way of the back end's own module, as the others have moved between versions.
    backend = importlib.import_module("elmo_fast.backends.gpu.backend")
    idle, memory = _Idle(), SimpleNamespace(total_memory=80 << 30)
    cuda = SimpleNamespace(
        **dict.fromkeys(["Event", "Stream", "CUDAGraph"], _Idle),
        **dict.fromkeys(["device", "stream"], nullcontext),
        current_stream=lambda device: idle,
        get_device_properties=lambda device: memory,
        mem_get_info=lambda device: (memory.total_memory,) * 2,
    )
    pinning = {name: partial(_unpinned, getattr(torch, name)) for name in ("empty", "empty_like")}
    stand_in = SimpleNamespace(**vars(torch) | {"cuda": cuda, **pinning})
    extension = backend.persistent.extension
    interface = importlib.import_module("triton.runtime.jit").KernelInterface
    for owner, name, value in (
        (sys.modules[backend.Streams.__module__], "torch", stand_in),
        (backend, "Host", partial(backend.Streams, torch.device("cpu"))),
        (backend, "self_check", _nothing),
        (extension, "load", lambda: idle),
        (extension, "is_gpu", lambda device: True),
        (extension, "on_device", lambda device: nullcontext((0, 0))),
        (interface, "__getitem__", lambda kernel, grid: _nothing),
        (torch.Tensor, "record_stream", _nothing),
    ):
        stack.enter_context(patch.object(owner, name, value))
    # No kernel fills these, and what was left in them could pass for an overflow.
    stack.enter_context(patch.object(torch.Tensor, "new_empty", _new_empty))


def _new_empty(like: torch.Tensor, shape: tuple[int, ...], **options: Any) -> torch.Tensor:
    """Zeros, in the same memory at every call of a shape, which is what torch's cache gives."""
    key = shape, options.get("dtype", like.dtype)
    if key not in _zeros:
        _zeros[key] = like.new_zeros(shape, **options)
    return _zeros[key].detach()


_zeros: dict[object, torch.Tensor] = {}


def time_sentence(model: str, tokens: int, new_token: bool, calls: int) -> Timed:
    text = " ".join(f"word{number}" for number in range(tokens))
    texts = [f"{text}{number}" if new_token else text for number in range(calls)]
    with ExitStack() as stack:
        _stub(stack)
        encoder = Encoder(model, backend="gpu", device="cpu", compute_type="float16")
        for _ in range(3):
            shape = encoder.embed(text).shape
        _Idle.launches = 0
        seconds = [timed(partial(encoder.embed, text))[0] for text in texts]
    return Timed(seconds, shape, _Idle.launches)
