"""Trying choices out on a back end: each is checked first, and only then timed."""

from collections.abc import Callable, Mapping
from time import perf_counter
from typing import TypeAlias

import numpy as np
import torch

from elmo_fast.backends.base import PackedBatch, State
from elmo_fast.backends.device import Choices, DeviceBackend
from elmo_fast.backends.self_check import SelfCheck
from elmo_fast.backends.tuning_store import Record
from elmo_fast.errors import BackendError

# A candidate must take at most this share of the first one's time. Less gain may be only noise.
WORTH_CHANGING = 0.95
_ROUNDS = 7
_CALLS = 3  # in a row, so that the host queues work while the device runs, as it does in a job

Work: TypeAlias = Callable[[], object]


class Trials:
    """`backend` has the check's weights, and is thrown away afterwards."""

    def __init__(self, backend: DeviceBackend, check: SelfCheck) -> None:
        self.backend, self.check = backend, check
        self.milliseconds: dict[str, dict[str, float | str]] = {}
        self.dropped: list[str] = []

    def fault(self, choices: Choices, check: Callable[[DeviceBackend], None]) -> str | None:
        """Why the back end is wrong with these choices or cannot start with them, if that is so."""
        try:
            self.backend.apply(choices)
            check(self.backend)
        except torch.OutOfMemoryError:
            raise
        except Exception as error:  # Triton's, the C compiler's and CUDA's have no common class
            return explain(error)
        return None

    def works(self, path: str, choices: Choices, check: Callable[[DeviceBackend], None]) -> bool:
        """For a path that the back end can do without. If it fails, each start warns of it."""
        if reason := self.fault(choices, check):
            self.dropped.append(f"{path}: {reason}")
        return reason is None

    def time(self, contest: str, candidates: Mapping[str, Choices], work: Work) -> dict[str, float]:
        """The milliseconds that `work` takes with each of the candidates, which are checked."""

        def with_choices(choices: Choices) -> Callable[[], float]:
            def measure() -> float:
                self.backend.apply(choices)
                return seconds(self.backend, work)

            return measure

        times = best_times({name: with_choices(choices) for name, choices in candidates.items()})
        self.milliseconds[contest] = dict(times)
        return times

    def fastest(
        self,
        contest: str,
        candidates: Mapping[str, Choices],
        check: Callable[[DeviceBackend], None],
        work: Work,
    ) -> Choices:
        """The first candidate that is right, unless another right one is clearly faster."""
        faults = {name: self.fault(choices, check) for name, choices in candidates.items()}
        right = {name: candidates[name] for name, fault in faults.items() if fault is None}
        if not right:
            raise BackendError(next(iter(faults.values())))
        times = self.time(contest, right, work)
        self.milliseconds[contest] |= {n: f"left out, as {f}" for n, f in faults.items() if f}
        first, best = next(iter(right)), min(times, key=times.__getitem__)
        return right[best if times[best] <= WORTH_CHANGING * times[first] else first]

    def record(self, choices: Choices) -> Record:
        return {"choices": choices, "milliseconds": self.milliseconds, "dropped": self.dropped}


def explain(error: Exception) -> str:
    """What to store against a kernel. A lack of memory will pass, so it is raised instead."""
    if "out of memory" in str(error) or "ALLOC_FAILED" in str(error):  # from Triton or cuBLAS
        raise torch.OutOfMemoryError(str(error)) from error
    if isinstance(error, BackendError):
        return str(error)
    return f"its kernels did not compile or start ({type(error).__name__}: {error})"


def seconds(backend: DeviceBackend, work: Work) -> float:
    """The wall time of one call, until the device has done all that the call queued."""
    with backend.device_lock():
        backend.streams.finish()
        start = perf_counter()
        for _ in range(_CALLS):
            work()
        backend.streams.finish()
        return (perf_counter() - start) / _CALLS


def best_times(measures: Mapping[str, Callable[[], float]]) -> dict[str, float]:
    """In milliseconds. They take turns, so a card that is warming up or busy favours none."""
    rounds = [{name: measure() for name, measure in measures.items()} for _ in range(_ROUNDS)]
    return {name: 1e3 * min(times[name] for times in rounds) for name in measures}


def lstm_work(backend: DeviceBackend, rows: int, steps: int, small: bool = False) -> Work:
    """A batch of sentences of one length. If `small`, it takes the path for small batches."""
    config, arrays, random = backend.config, backend.arrays, np.random.default_rng(0)
    distinct = max(1, rows * steps // 4)  # about as in text
    values = random.random((distinct, config.projection_dim), np.float32)
    vectors = arrays.from_tensor(torch.from_numpy(values))
    tokens = random.integers(distinct, size=(2, rows * steps), dtype=np.int32)
    widths = config.projection_dim, config.cell_dim
    state = State(*(arrays.zeros(config.lstm_layers, 2, 1, width) for width in widths))
    batch = PackedBatch(np.full(steps, rows, np.int32), tokens)
    lengths, top = np.full(rows, steps), np.eye(config.num_layers, dtype=np.float32)[-1:]

    def work() -> None:
        if not small or backend.run_small(vectors, tokens[0], lengths, state, top) is None:
            backend.run_lstm(vectors, batch, state, False)

    return work
