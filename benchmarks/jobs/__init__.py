"""The code that is timed. It runs in a process of its own, under this checkout or another revision.

A job is a generator function. It prepares, and then yields a `Round` each time that it has done its
work once. The first round warms up: its result is checked, and its time is not used. A job imports
only what any revision has, which means elmo_fast's public names wherever those are enough.
"""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple


class Round(NamedTuple):
    seconds: float
    tokens: int | None = None  # None if the time is wanted, and not the rate
    result: Any = None  # what the benchmark checks
    peak_bytes: int | None = None


_running: list[Iterator[Round]] = []


def start(job: Callable[[], Iterator[Round]]) -> None:
    _running[:] = [job()]


def next_round() -> Round:
    return next(_running[0])
