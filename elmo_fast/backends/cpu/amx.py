"""Decides whether to use Intel's matrix units, by trying them once against the VNNI kernels."""

from functools import cache
from time import perf_counter
from typing import TYPE_CHECKING

import numpy as np
import torch

from elmo_fast.backends.cpu import extension

if TYPE_CHECKING:
    from elmo_fast._cpu import Matrix

NAME = "avx512_amx"
COMPUTE_TYPES = ("int16", "int8")
# No size fills a whole number of tiles, and the inputs take a second block.
_ROWS, _INPUTS, _OUTPUTS = 123, 1001, 500
_TRIALS = 7


def enable() -> None:
    """Asks the system for AMX if the processor has it. If the system agrees, `NAME` can run."""
    if torch.cpu.get_capabilities().get("amx_int8"):
        extension.load().enable_amx()


@cache
def is_better(rival: str, compute_type: str) -> bool:
    """Whether AMX gives the same bits as the instruction set `rival`, and in less time."""
    random = np.random.default_rng(0)
    rows, weights = (random.standard_normal((n, _INPUTS), np.float32) for n in (_ROWS, _OUTPUTS))

    def pack(name: str, precision: str) -> "Matrix":
        return extension.load().Packer(name).pack(weights, None, precision, gates=1, threads=1)

    # int8's token encoder multiplies in int16, so both must be right.
    for precision in dict.fromkeys(["int16", compute_type]):
        ours, theirs = pack(NAME, precision), pack(rival, precision)
        if not np.array_equal(ours.multiply(rows), theirs.multiply(rows)):
            return False
    times = [(_seconds(ours, rows), _seconds(theirs, rows)) for _ in range(_TRIALS)]
    our_best, their_best = np.min(times, axis=0)
    return bool(our_best < their_best)


def _seconds(matrix: "Matrix", rows: np.ndarray) -> float:
    start = perf_counter()
    matrix.multiply(rows)
    return perf_counter() - start
