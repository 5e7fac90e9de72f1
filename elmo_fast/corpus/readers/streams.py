"""The bytes of an input, decompressed, from a file or a pipe."""

import io
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import IO, Any

from elmo_fast.corpus.readers.errors import InputError
from elmo_fast.decoding import HEAD_BYTES
from elmo_fast.files import STANDARD_INPUT, Source, is_file, standard_input

COMPRESSED_SUFFIX = re.compile(r"\.(gz|gzip|bz2|xz|zst|zstd)$")

_PZSTD = b"\x50\x2a\x4d\x18"  # pzstd begins its files with a note that xopen does not recognise


class _FullReads(io.RawIOBase):
    """Fills each buffer whole, so that `peek` shows a file's start even if it comes by a pipe."""

    def __init__(self, stream: Any, is_compressed: bool = False) -> None:
        self._stream, self.is_compressed = stream, is_compressed
        self._has_ended = False  # a terminal reports its end only once

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        try:
            count: int = 0 if self._has_ended else self._stream.readinto(buffer)
        except Exception as error:  # each compression library has errors of its own
            is_from_system = isinstance(error, MemoryError) or getattr(error, "errno", None)
            if is_from_system or not self.is_compressed:
                raise
            raise InputError(None, f"the compressed data is damaged ({error})") from error
        self._has_ended = count < len(buffer)
        return count


@contextmanager
def open_bytes(source: Source) -> Iterator["io.BufferedReader[_FullReads]"]:
    """The first bytes say whether it is compressed, whatever its name. "-" is standard input."""
    from xopen import xopen  # late, because the GPU's checks can do without it

    with nullcontext(standard_input()) if source == STANDARD_INPUT else open(source, "rb") as file:
        saved: Any = io.BufferedReader(_FullReads(file), HEAD_BYTES)
        known = "zst" if saved.peek().startswith(_PZSTD) else None
        with xopen(saved, "rb", threads=0, format=known) as plain:
            unpacked = io.BufferedReader(_FullReads(plain, is_compressed=True), HEAD_BYTES)
            is_compressed = plain is not saved
            yield unpacked if is_compressed else saved


@contextmanager
def open_seekable(source: Source) -> Iterator[IO[bytes]]:
    """For formats that are read from their end. A pipe or a compressed file is copied first."""
    with open_bytes(source) as stream:
        if is_file(source) and not stream.raw.is_compressed:
            with open(source, "rb") as file:
                yield file
        else:
            with tempfile.TemporaryFile() as copy:
                shutil.copyfileobj(stream, copy)
                copy.seek(0)
                yield copy
