"""Notices that a module's weights have changed since an engine packed them."""

import math
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

_READ_WHOLE = 8192  # values; the character table, which people edit by the row, has about 4,200
# A run is a cache line, and so a cache miss in every call: the engine reads only its own copy.
_RUNS, _RUN_LENGTH = 128, 16


class Stamp:
    """What torch records about the weights, and a sample of their values.

    torch counts no version for a write through `.data` or numpy, a fused optimizer's step or a
    collective. Such writes move values all over a tensor, so a few of them are enough.
    """

    def __init__(self, weights: Mapping[str, Tensor]) -> None:
        self._marks = _marks(weights)
        # These views also keep the weights' addresses from being used again.
        views = [_sample(weight.detach()) for weight in weights.values()]
        self._whole = [view for view in views if view.dim() == 1]
        self._runs = [view for view in views if view.dim() == 2]
        self._values = self._read()

    def matches(self, weights: Mapping[str, Tensor]) -> bool:
        return _marks(weights) == self._marks and self._read() == self._values

    def _read(self) -> bytes:
        runs = [torch.cat(self._runs).flatten()] if self._runs else []
        return torch.cat(self._whole + runs).cpu().view(torch.uint8).numpy().tobytes()


def _marks(weights: Mapping[str, Tensor]) -> list[Any]:
    return [
        (w.device, w.dtype, w.data_ptr(), w.stride(), None if w.is_inference() else w._version)  # noqa: SLF001
        for w in weights.values()
    ]


def _sample(weight: Tensor) -> Tensor:
    """A view of its memory: all of it, or (runs, run length) at even steps from end to end."""
    span = 1 + sum((size - 1) * by for size, by in zip(weight.shape, weight.stride(), strict=True))
    if span <= _READ_WHOLE:
        return weight.as_strided([span], [1])
    step = (span - _RUN_LENGTH) // (_RUNS - 1)
    while math.gcd(step, weight.shape[-1]) > 1:  # or the runs would share a few columns
        step -= 1
    return weight.as_strided([_RUNS, _RUN_LENGTH], [step, 1])
