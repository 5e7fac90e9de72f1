"""From sentences laid end to end, to the packed batches that a back end runs."""

from typing import NamedTuple

import numpy as np


class Chunk(NamedTuple):
    """Consecutive steps of a batch."""

    step_rows: np.ndarray  # (steps,) int32: the live rows at each step
    positions: np.ndarray  # (2, step_rows.sum()): the token that each direction reads
    rows_left: int  # the rows that go on in the next chunk


def longest_first(lengths: np.ndarray) -> np.ndarray:
    """The sentences that have tokens, in the order of a packed batch's rows."""
    return np.argsort(-lengths, kind="stable")[: np.count_nonzero(lengths)]


def pack_chunk(starts: np.ndarray, lengths: np.ndarray, first_step: int, budget: int) -> Chunk:
    """As many steps from `first_step` on as fit in `budget` tokens, and at least one.

    `starts` and `lengths` place each row's tokens, longest row first.
    """
    steps = np.arange(first_step, min(lengths[0], first_step + budget) + 1)
    live = np.searchsorted(-lengths, -steps)
    ends = np.cumsum(live[:-1])
    count = max(1, int(np.searchsorted(ends, budget, side="right")))
    step_rows = live[:count]

    step = np.repeat(steps[:count], step_rows)
    row = np.arange(len(step)) - np.repeat(ends[:count] - step_rows, step_rows)
    positions = starts[row] + np.stack([step, lengths[row] - 1 - step])
    return Chunk(step_rows.astype(np.int32), positions, int(live[count]))
