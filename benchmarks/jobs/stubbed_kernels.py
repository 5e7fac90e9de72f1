"""The real `gpu` back end on CPU tensors, with only the device's share of the work taken out.

Launches do nothing, and so do torch's operations that would copy or add on the device. All of the
back end's own code runs, and so do the copies between one host buffer and another.
"""

import importlib
import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple
from unittest.mock import patch

import torch
from torch import Tensor

from benchmarks.jobs import Round
from benchmarks.timer import timed
from elmo_fast import Encoder

_H100 = ("H100", (9, 0), 132, 227 << 10, True)
_MEMORY_BYTES = 80 << 30


class Timed(NamedTuple):
    seconds: list[float]
    shape: tuple[int, ...]
    launches: int  # of a graph, or of the persistent LSTM


def _nothing(*args: object, **kwargs: object) -> int:
    return 0


class _Idle:
    """A stream, an event or a graph; and CUDA's driver, and the CUDA extension."""

    launches = cuda_stream = 0

    def __init__(self, *args: object, **kwargs: object) -> None:
        pass

    def __getattr__(self, name: str) -> Any:
        return _nothing

    def query(self) -> bool:
        return True

    def record_event(self) -> "_Idle":
        return self

    def device_properties(self, device: int) -> tuple[Any, ...]:
        return _H100

    def replay(self, *args: object, **kwargs: object) -> None:
        _Idle.launches += 1

    run_layer = cuGraphLaunch = replay


def _device_operations() -> dict[str, Any]:
    """Stand-ins for a tensor's methods, whose results have the right shape but are not filled."""
    index, zero, arrived = (
        Tensor.__getitem__,
        torch.zeros(1),
        torch.zeros(16 << 20, dtype=torch.uint8),
    )

    def gather(tensor: Tensor, key: Any) -> Tensor:
        if not isinstance(key, Tensor):
            return index(tensor, key)
        return torch.empty(*key.shape, *tensor.shape[1:], dtype=tensor.dtype)

    def to(tensor: Tensor, *where: Any, copy: bool = False, non_blocking: bool = False) -> Tensor:
        if non_blocking:  # to the host, where torch would reuse its pinned memory
            return index(arrived, slice(tensor.nbytes)).view(tensor.dtype).view(tensor.shape)
        dtype = next((each for each in where if isinstance(each, torch.dtype)), tensor.dtype)
        return torch.empty_like(tensor, dtype=dtype) if copy or dtype != tensor.dtype else tensor

    in_place = ("copy_", "__setitem__", "__iadd__", "__itruediv__")
    return dict.fromkeys(in_place, lambda tensor, *args, **kwargs: tensor) | {
        "__getitem__": gather,
        "to": to,
        "sum": lambda tensor, **kwargs: index(zero, 0),
    }


@contextmanager
def _encoder(model: Path | str) -> Iterator[Encoder]:
    """It thinks that it is on an H100, whose persistent LSTM takes up to 32 rows."""
    gpu = "elmo_fast.backends.gpu"
    backend, extension = map(
        importlib.import_module, (f"{gpu}.backend", f"{gpu}.persistent.extension")
    )
    streams = importlib.import_module("elmo_fast.backends.streams")
    idle, empty_like, from_numpy = _Idle(), torch.empty_like, torch.from_numpy
    # Wherever a revision has one of these names, it is replaced.
    replaced = {
        "Host": partial(streams.Streams, torch.device("cpu")),
        "_driver": lambda: idle,
        **({"self_check": _nothing} if hasattr(backend, "self_check") else {}),
    }
    modules = [m for name, m in sys.modules.items() if name.startswith("elmo_fast.backends.")]
    with ExitStack() as stack:

        def stub(owner: object, **values: Any) -> None:
            stack.enter_context(patch.multiple(owner, **values))

        for module in modules:
            if found := {name: value for name, value in replaced.items() if name in vars(module)}:
                stub(module, **found)
        stub(
            torch.cuda,
            **dict.fromkeys(["Event", "Stream", "ExternalStream", "CUDAGraph"], _Idle),
            **dict.fromkeys(["device", "set_device", "stream"], nullcontext),
            current_stream=lambda device: idle,
            get_device_properties=lambda device: SimpleNamespace(total_memory=_MEMORY_BYTES),
            mem_get_info=lambda device: (_MEMORY_BYTES, _MEMORY_BYTES),
        )
        stub(torch, empty_like=lambda *args, pin_memory=False, **more: empty_like(*args, **more))
        stub(extension, load=lambda: idle, is_gpu=bool, on_device=lambda _: nullcontext((0, 0)))
        interface = importlib.import_module("triton.runtime.jit").KernelInterface
        stub(interface, __getitem__=lambda kernel, grid: _nothing)
        stack.enter_context(patch.dict(os.environ, ELMO_FAST_PERSISTENT_ROWS="32"))
        # While the encoder is made, what was left in new memory could pass for an overflow.
        with patch.object(Tensor, "new_empty", Tensor.new_zeros):
            encoder = Encoder(model, backend="gpu", device="cpu", compute_type="float16")
        stub(Tensor, **_device_operations())
        # An upload begins with a copy into pinned memory.
        stub(torch, from_numpy=lambda array: from_numpy(array.copy()))
        yield encoder


def time_sentence(model: str, tokens: int, new_token: bool, calls: int) -> Timed:
    text = " ".join(f"word{number}" for number in range(tokens))
    texts = [f"{text}{number}" if new_token else text for number in range(calls)]
    with _encoder(model) as encoder:
        for _ in range(3):
            shape = encoder.embed(text).shape
        _Idle.launches = 0
        seconds = [timed(partial(encoder.embed, text))[0] for text in texts]
    return Timed(seconds, shape, _Idle.launches)


def pooled(model: Path, lines: list[str], tokens: int) -> Iterator[Round]:
    """`encode` from an empty cache. A round's result is its shape, and the graphs and LSTMs run."""
    with _encoder(model) as encoder:
        while True:
            encoder._engine.clear_cache()  # noqa: SLF001
            _Idle.launches = 0
            seconds, vectors = timed(partial(encoder.encode, lines))
            shape = vectors.shape
            del vectors
            yield Round(seconds, tokens, (shape, _Idle.launches))
