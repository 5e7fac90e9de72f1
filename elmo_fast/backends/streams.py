"""A GPU's streams: the order of work between threads, and the copies to and from the host.

`Host` stands in on the CPU, where every launch is over when it returns.
"""

import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from functools import partial
from math import prod
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

from elmo_fast.backends.arrays import TorchArrays
from elmo_fast.backends.graphs import GraphRecorder
from elmo_fast.backends.host_buffers import HostBuffers
from elmo_fast.backends.sentence_arrays import SentenceLayout, sentence_copies

# A result up to this size is copied whole, as threads would cost more than they save.
SMALL_BYTES = 4 << 20
# A larger one crosses in chunks, because torch never gives back memory that it has pinned.
CHUNK_BYTES = 16 << 20
_MOST_COPY_THREADS = 8

_Result = TypeVar("_Result")


class Host:
    memory_bytes = free_bytes = 4 << 30

    def __init__(self) -> None:
        self._lock = threading.RLock()

    def device_lock(self) -> AbstractContextManager[object]:
        return self._lock

    def capture(self, launch: Callable[[], None], allocates: bool = False) -> Callable[[], None]:
        return launch

    def finish(self) -> None:
        pass

    def uploader(self, target: Tensor) -> Callable[[np.ndarray], object]:
        return lambda values: target.copy_(torch.from_numpy(values))

    def to_pinned(self, tensor: Tensor) -> Callable[[], np.ndarray]:
        return tensor.numpy

    def download_parts(self, flat: Tensor, parts: Sequence[np.ndarray]) -> Callable[[], object]:
        for part, values in zip(parts, flat.split([*map(len, parts)]), strict=True):
            part[:] = values.numpy()
        return lambda: None


class Streams:
    def __init__(self, device: torch.device) -> None:
        self.memory_bytes = torch.cuda.get_device_properties(device).total_memory
        self._device = device
        self._lock = threading.RLock()
        self._held = False
        self._last_work = torch.cuda.Event()
        self._copy_stream = torch.cuda.Stream(device)
        # One thread takes large results in turn, so each has the whole bus and arrives soonest.
        # A new thread is on card 0, where it would set up a context even if that card is not ours.
        self._courier = ThreadPoolExecutor(1, "download", partial(torch.cuda.set_device, device))
        self.capture = GraphRecorder(device).capture

    @property
    def free_bytes(self) -> int:
        return torch.cuda.mem_get_info(self._device)[0]

    @contextmanager
    def device_lock(self) -> Iterator[None]:
        """Make the device current, as Triton needs, and queue behind the last holder's work.

        Callers on any streams and threads share the token table and the graphs' buffers.
        """
        with self._lock:
            if self._held:
                yield
                return
            with torch.cuda.device(self._device):
                stream = torch.cuda.current_stream(self._device)
                self._last_work.wait(stream)  # at once, if it was never recorded
                try:
                    self._held = True
                    yield
                finally:
                    self._held = False
                    self._last_work.record(stream)

    def finish(self) -> None:
        """Wait for all the work on the current stream."""
        torch.cuda.current_stream(self._device).synchronize()

    def uploader(self, target: Tensor) -> Callable[[np.ndarray], object]:
        """A function that overwrites `target` in one copy, and never waits. It needs the lock."""
        sent = torch.cuda.Event()
        staged: tuple[Tensor, np.ndarray] | None = None

        def upload(values: np.ndarray) -> None:
            nonlocal staged
            # torch keeps the block of an unfinished copy from reuse.
            if staged is None or not sent.query():
                pinned = torch.empty_like(target, device="cpu", pin_memory=True)
                staged = pinned, pinned.numpy()
            staged[1][...] = values
            target.copy_(staged[0], non_blocking=True)
            sent.record()

        return upload

    def download_parts(self, flat: Tensor, parts: Sequence[np.ndarray]) -> Callable[[], object]:
        """Fill flat arrays on the host with consecutive parts of `flat`.

        A thread copies as soon as the device is done, while the caller prepares its next window.
        The function waits for that, and for no work that is queued later.
        """
        computed = torch.cuda.current_stream(self._device).record_event()
        copy = partial(self._copy_in_chunks, flat, parts, computed)
        try:
            return self._courier.submit(copy).result
        except RuntimeError:  # Python's pools take no work once the main thread has ended
            return copy

    def to_pinned(self, tensor: Tensor) -> Callable[[], np.ndarray]:
        """Begin a copy to pinned memory, which users must never get: a forked child lacks it."""
        pinned = tensor.to("cpu", non_blocking=True)
        copied = torch.cuda.current_stream(self._device).record_event()

        def wait() -> np.ndarray:
            copied.synchronize()
            return pinned.numpy()

        return wait

    def _copy_in_chunks(
        self, flat: Tensor, parts: Sequence[np.ndarray], computed: torch.cuda.Event
    ) -> None:
        """Each chunk crosses on a stream of its own, while threads copy out the one before."""
        bounds = np.cumsum([0, *map(len, parts)])
        step = CHUNK_BYTES // flat.itemsize
        count = min(_MOST_COPY_THREADS, torch.get_num_threads())

        def copy_out(values: np.ndarray, start: int) -> None:
            end = start + len(values)
            for index in range(bounds.searchsorted(start, "right") - 1, bounds.searchsorted(end)):
                first = int(bounds[index])
                low, high = max(start, first), min(end, first + len(parts[index]))
                parts[index][low - first : high - first] = values[low - start : high - start]

        with ThreadPoolExecutor(count) as threads, torch.cuda.stream(self._copy_stream):
            computed.wait(self._copy_stream)
            coming = self.to_pinned(flat[:step])
            for start in range(0, len(flat), step):
                arrived = coming
                if start + step < len(flat):
                    coming = self.to_pinned(flat[start + step : start + 2 * step])
                shares = np.array_split(arrived(), count)
                starts = np.cumsum([start, *map(len, shares)]).tolist()
                try:
                    copies = threads.map(copy_out, shares, starts)
                except RuntimeError:  # as in `download_parts`
                    copies = map(copy_out, shares, starts)
                list(copies)


@dataclass(frozen=True)
class CudaArrays(TorchArrays):
    """The engine's array operations, with downloads that leave the device working."""

    streams: Streams | Host
    buffers: HostBuffers = field(default_factory=HostBuffers)

    def empty_on_host(self, shape: tuple[int, ...], dtype: str) -> np.ndarray:
        return self.buffers.empty(prod(shape), np.dtype(dtype)).reshape(shape)

    def download(self, array: Tensor) -> Callable[[], np.ndarray]:
        if array.nbytes <= SMALL_BYTES:
            pinned = self.streams.to_pinned(array)
            return lambda: pinned().copy()
        return self.download_into(array, self.empty_on_host(array.shape, _type_name(array)))

    def download_into(self, array: Tensor, target: np.ndarray) -> Callable[[], np.ndarray]:
        if array.nbytes <= SMALL_BYTES:
            return super().download_into(array, target)
        wait = self.streams.download_parts(array.reshape(-1), [target.reshape(-1)])
        return partial(_after, wait, target)

    def download_sentences(
        self, values: Tensor, lengths: np.ndarray, shared_bytes: int
    ) -> Callable[[], Iterable[np.ndarray]]:
        if len(lengths) == 1:
            return super().download_sentences(values, lengths, shared_bytes)
        if values.nbytes <= SMALL_BYTES:
            pinned = self.streams.to_pinned(values)
            return lambda: sentence_copies(pinned(), lengths, shared_bytes)
        # The device puts the rows in order, so that each is copied straight to where it stays.
        layout, dim = SentenceLayout(values, lengths, shared_bytes), values.shape[-1]
        rows = values.reshape(-1, dim)
        if len(rows) > values.shape[-2]:
            rows = rows[self.index(layout.order())]
        sizes = (dim * np.diff(layout.allocations)).tolist()
        parts = [self.empty_on_host((size,), _type_name(rows)) for size in sizes]
        wait = self.streams.download_parts(rows.reshape(-1), parts)
        return partial(_after, wait, layout.split(parts))


def _type_name(tensor: Tensor) -> str:
    return str(tensor.dtype).removeprefix("torch.")


def _after(wait: Callable[[], object], result: _Result) -> _Result:
    wait()
    return result
