"""The one clock of the benchmarks, and their ways to repeat a measurement."""

from collections.abc import Callable, Mapping
from time import perf_counter
from typing import TypeVar

_Key = TypeVar("_Key")
_Result = TypeVar("_Result")

_MOST_CALLS = 200


class Stopwatch:
    """Wall time since it was made."""

    def __init__(self) -> None:
        self._start = perf_counter()

    @property
    def seconds(self) -> float:
        return perf_counter() - self._start


def timed(work: Callable[[], _Result]) -> tuple[float, _Result]:
    """The seconds that one call takes, and its result, which is freed outside that time."""
    watch = Stopwatch()
    result = work()
    return watch.seconds, result


def repeated(measure: Callable[[], float], seconds: float, least: int) -> list[float]:
    """The times that `measure` returns, until they add up to `seconds`."""
    times: list[float] = []
    while len(times) < least or (len(times) < _MOST_CALLS and sum(times) < seconds):
        times.append(measure())
    return times


def alternating(
    sides: Mapping[_Key, Callable[[], _Result]], rounds: int
) -> dict[_Key, list[_Result]]:
    """Each side's results. The order is reversed every round, so that drift favours none."""
    results: dict[_Key, list[_Result]] = {name: [] for name in sides}
    for number in range(rounds):
        for name in list(sides)[:: -1 if number % 2 else 1]:
            results[name].append(sides[name]())
    return results
