"""A file that can always be put back as it was at its last snapshot.

HDF5 rewrites its indexes in place, and a file that is killed between two such writes is lost. So
here new bytes at the end go straight to the disk, while changes to older bytes wait in memory.
A snapshot is the file's size and those changes. Once it is saved, `settle` applies it, as many
times as need be. The vectors themselves are written once.
"""

import io
import os
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

PAGE_BYTES = 512
_BULK_BYTES = 1 << 20  # only vectors and text come in such pieces, and nothing reads them back


class Snapshot(NamedTuple):
    size: int
    pages: Mapping[int, bytes | bytearray]  # by their offsets


class StagedFile(io.RawIOBase):
    """`write` never fails, as HDF5 may crash after one that does. `check` raises in its place."""

    def __init__(self, path: Path, snapshot: Snapshot) -> None:
        self._disk = io.FileIO(path, "r+" if snapshot.size else "w+")
        self._position = 0
        self._failure: OSError | None = None
        try:
            self.settle(snapshot)
        except BaseException:
            self.close()
            raise

    @property
    def held_bytes(self) -> int:
        return len(self._pages) * PAGE_BYTES

    def check(self) -> None:
        if self._failure is not None:
            raise self._failure

    def snapshot(self) -> Snapshot:
        self.check()
        if self._disk.seek(0, io.SEEK_END) < self._size:
            os.ftruncate(self._disk.fileno(), self._size)
        self.sync()
        return Snapshot(self._size, self._pages)

    def settle(self, snapshot: Snapshot) -> None:
        for offset, page in sorted(snapshot.pages.items()):
            self._write_disk(offset, memoryview(page))
        os.ftruncate(self._disk.fileno(), snapshot.size)
        self._size = snapshot.size
        self._frozen = (
            -(-snapshot.size // PAGE_BYTES) * PAGE_BYTES
        )  # nothing before this is written over
        self._pages: dict[int, bytearray] = {}

    def sync(self) -> None:
        os.fsync(self._disk.fileno())

    def write(self, buffer: Any) -> int:
        data, start = memoryview(buffer).cast("B"), self._position
        held = min(len(data), max(0, self._frozen - start))
        try:
            self._write_disk(start + held, data[held:])
        except OSError as error:
            self._failure, self._frozen, held = error.with_traceback(None), sys.maxsize, len(data)
        if self._failure is None or held < _BULK_BYTES:
            for offset, in_page, in_data in _pieces(start, held):
                if offset not in self._pages:
                    page = bytearray(PAGE_BYTES)
                    self._read_disk(offset, memoryview(page))
                    self._pages[offset] = page
                self._pages[offset][in_page] = data[in_data]
        self._position += len(data)
        self._size = max(self._size, self._position)
        return len(data)

    def readinto(self, buffer: Any) -> int:
        start = self._position
        data = memoryview(buffer).cast("B")[: max(0, self._size - start)]
        self._read_disk(start, data)
        if self._pages:
            for offset, in_page, in_data in _pieces(start, min(len(data), self._frozen - start)):
                if offset in self._pages:
                    data[in_data] = self._pages[offset][in_page]
        self._position += len(data)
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


def _pieces(start: int, length: int) -> Iterator[tuple[int, slice, slice]]:
    """For each page that a range meets: its offset, their overlap in it, and that in the range."""
    if length > 0:
        for offset in range(start - start % PAGE_BYTES, start + length, PAGE_BYTES):
            low, high = max(offset, start), min(offset + PAGE_BYTES, start + length)
            yield offset, slice(low - offset, high - offset), slice(low - start, high - start)
