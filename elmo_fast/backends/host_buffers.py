"""Memory for results on the host, which is used again once the caller has let go of it.

Filling pages that are new to a process is many times slower than copying into ones that it has.
"""

import weakref
from collections import defaultdict

import numpy as np

# The C library reuses smaller allocations by itself.
LEAST_BYTES = 128 << 10
# The results of two of a large card's windows.
MOST_IDLE_BYTES = 1 << 30


class HostBuffers:
    """It takes no lock, because the garbage collector may return a buffer at any moment."""

    def __init__(self) -> None:
        self._idle: defaultdict[int, list[np.ndarray]] = defaultdict(list)  # by size
        self._idle_bytes = 0

    def empty(self, count: int, dtype: np.dtype) -> np.ndarray:
        """A flat array, whose memory serves nothing else while it or any view of it is alive."""
        size = count * dtype.itemsize
        if size < LEAST_BYTES:
            return np.empty(count, dtype)
        size += -size % (1 << size.bit_length() - 4)  # so that sizes within an eighth share buffers
        try:
            buffer = self._idle[size].pop()
            self._idle_bytes -= size
        except IndexError:
            buffer = np.empty(size, np.uint8)
        # A view of an array holds on to the last array in its chain of bases. The memoryview ends
        # that chain at `lent`, which therefore lives exactly as long as any view does.
        lent = np.frombuffer(buffer.data, dtype, count)
        weakref.finalize(lent, _take_back, weakref.ref(self), buffer)
        return lent

    def keep(self, buffer: np.ndarray) -> None:
        if self._idle_bytes + buffer.nbytes > MOST_IDLE_BYTES:  # the old sizes may never recur
            self._idle, self._idle_bytes = defaultdict(list), 0
        if buffer.nbytes <= MOST_IDLE_BYTES:
            self._idle[buffer.nbytes].append(buffer)
            self._idle_bytes += buffer.nbytes


def _take_back(owner: "weakref.ref[HostBuffers]", buffer: np.ndarray) -> None:
    if buffers := owner():
        buffers.keep(buffer)
