"""A file that can always be put back as it was at its last snapshot.

HDF5 rewrites its indexes in place, and a file that is killed between two such writes is lost. So
here new bytes at the end go straight to the disk, while changes to older bytes wait in memory.
A snapshot is the file's size, those changes and a checksum. Once it is saved, `settle` applies it,
as many times as need be. The vectors themselves are written once.
"""

import io
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

PAGE_BYTES = 512  # the size of a node in HDF5's indexes
_BULK_BYTES = 1 << 20  # only vectors and text come in such pieces, and HDF5 never reads them back
_SUMMED_PAGES = 512  # at once
_WORD_FACTORS = np.arange(1, PAGE_BYTES // 4, 2, dtype=np.uint64) ** 13  # odd, to lose no bit


class Snapshot(NamedTuple):
    size: int = 0
    pages: Mapping[int, bytes | bytearray] = {}  # by their offsets
    checksum: int | None = 0  # None where the release that wrote it kept none


class StagedFile(io.RawIOBase):
    """`write` never fails, as HDF5 may crash after one that does. `check` raises in its place."""

    def __init__(self, path: Path, snapshot: Snapshot) -> None:
        """Raises ValueError if the file is not the one that `snapshot` was taken of."""
        self._disk = io.FileIO(path, "r+" if snapshot.size else "w+")
        self._position = self._frozen = self._held_end = 0
        self._failure: OSError | None = None
        try:
            self.settle(snapshot)
            self._checksum = _checksum(self._read_disk, _runs(0, self._size))
            if snapshot.checksum not in (None, self._checksum):
                raise ValueError(f"the file {path.name} is damaged")
        except BaseException:
            self.close()
            raise

    @property
    def held_bytes(self) -> int:
        return len(self._pages) * PAGE_BYTES

    @property
    def new_bytes(self) -> int:
        return self._size - self._settled

    def fail(self, error: OSError) -> None:
        """Later writes stay in memory."""
        self._failure = error
        self._frozen = self._held_end = sys.maxsize

    def check(self) -> None:
        if self._failure is not None:
            raise self._failure

    def snapshot(self) -> Snapshot:
        self.check()
        for offset in sorted(offset for offset in self._pages if offset >= self._frozen):
            self._write_disk(offset, memoryview(self._pages[offset]))
            del self._pages[offset]
        self._held_end = self._frozen
        if self._disk.seek(0, io.SEEK_END) < self._size:
            os.ftruncate(self._disk.fileno(), self._size)
        os.fsync(self._disk.fileno())
        # The checksum is a sum over pages, so only those that changed are read.
        tail = min(self._size, self._settled) // PAGE_BYTES * PAGE_BYTES
        changed = sorted(offset for offset in self._pages if offset < tail)
        parts = [changed[k : k + _SUMMED_PAGES] for k in range(0, len(changed), _SUMMED_PAGES)]
        old = _checksum(self._read_disk, [*parts, *_runs(tail, self._settled)])
        new = _checksum(self._read, [*parts, *_runs(tail, self._size)])
        return Snapshot(self._size, self._pages, (self._checksum - old + new) % 2**64)

    def settle(self, snapshot: Snapshot) -> None:
        for offset, page in sorted(snapshot.pages.items()):
            self._write_disk(offset, memoryview(page))
        os.ftruncate(self._disk.fileno(), snapshot.size)
        self._size = self._settled = snapshot.size
        self._checksum = snapshot.checksum or 0
        # Nothing on the disk before `_frozen` is written over.
        self._frozen = self._held_end = -(-snapshot.size // PAGE_BYTES) * PAGE_BYTES
        self._pages: dict[int, bytearray] = {}

    def write(self, buffer: Any) -> int:
        data, start = memoryview(buffer).cast("B"), self._position
        if len(data) == PAGE_BYTES and start % PAGE_BYTES == 0 and start < self._size:
            self._pages[start] = bytearray(data)  # most likely a node, to be rewritten many times
            self._held_end = max(self._held_end, start + PAGE_BYTES)
        else:
            held = min(len(data), max(0, self._frozen - start))
            try:
                self._write_disk(start + held, data[held:])
            except OSError as error:
                self.fail(error.with_traceback(None))
            if self._failure is None or len(data) < _BULK_BYTES:
                self._hold(start, data)
        self._position += len(data)
        self._size = max(self._size, self._position)
        return len(data)

    def _hold(self, start: int, data: memoryview) -> None:
        for offset, in_page, in_data in _pieces(start, len(data), self._held_end):
            if offset < self._frozen and offset not in self._pages:
                page = bytearray(PAGE_BYTES)
                self._read_disk(offset, memoryview(page))
                self._pages[offset] = page
            if offset in self._pages:
                self._pages[offset][in_page] = data[in_data]

    def readinto(self, buffer: Any) -> int:
        count = self._read(self._position, memoryview(buffer).cast("B"))
        self._position += count
        return count

    def _read(self, start: int, buffer: memoryview) -> int:
        data = buffer[: max(0, self._size - start)]
        if len(data) == PAGE_BYTES and start in self._pages:
            data[:] = self._pages[start]
            return PAGE_BYTES
        self._read_disk(start, data)
        limit = self._held_end if self._pages else 0
        for offset, in_page, in_data in _pieces(start, len(data), limit):
            if offset in self._pages:
                data[in_data] = self._pages[offset][in_page]
        return len(data)

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def tell(self) -> int:
        return self._position

    def truncate(self, size: int | None = None) -> int:
        self._size = self._position if size is None else size
        return self._size

    def close(self) -> None:
        if hasattr(self, "_disk"):
            self._disk.close()
        super().close()

    def _write_disk(self, offset: int, data: memoryview) -> None:
        if data:
            self._disk.seek(offset)
        while data:
            data = data[os.write(self._disk.fileno(), data) :]

    def _read_disk(self, offset: int, data: memoryview) -> None:
        self._disk.seek(offset)
        while data and (count := self._disk.readinto(data)):
            data = data[count:]
        data[:] = bytes(len(data))


def _pieces(start: int, length: int, limit: int) -> Iterator[tuple[int, slice, slice]]:
    """For each page before `limit` that a range meets: its offset, and their overlap in each."""
    for offset in range(start - start % PAGE_BYTES, min(start + length, limit), PAGE_BYTES):
        low, high = max(offset, start), min(offset + PAGE_BYTES, start + length)
        yield offset, slice(low - offset, high - offset), slice(low - start, high - start)


def _runs(start: int, end: int) -> Iterator[range]:
    pages = range(start, end, PAGE_BYTES)
    return (pages[k : k + _SUMMED_PAGES] for k in range(0, len(pages), _SUMMED_PAGES))


def _checksum(read: Callable[[int, memoryview], object], groups: Iterable[Sequence[int]]) -> int:
    """Of the pages at these offsets. It notices damage, and is no defence against forgery."""
    total = 0
    for offsets in groups:
        words = np.zeros((len(offsets), PAGE_BYTES // 8), "<u8")
        whole = [words] if isinstance(offsets, range) else words
        for offset, part in zip(offsets, whole, strict=False):
            read(offset, part.data.cast("B"))
        sums = (words ^ (words >> 32)) @ _WORD_FACTORS
        total += int((sums ^ (sums >> 32)) @ (np.array(offsets, np.uint64) + np.uint64(1)))
    return total % 2**64
