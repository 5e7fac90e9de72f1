"""A zip or a tar as a folder, of which only the members that are opened get unpacked.

Each goes to a temporary file that has no name, so the system frees it however the process ends.
"""

import bz2
import errno
import gzip
import io
import lzma
import shutil
import tarfile
import tempfile
import zipfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path, PurePath, PureWindowsPath
from types import ModuleType, SimpleNamespace
from typing import IO, Any, cast

from elmo_fast.errors import DamagedFileError, ModelError
from elmo_fast.sources.folders import is_checkpoint_file, is_hidden, is_model_file, is_weights
from elmo_fast.sources.formats import read_head
from elmo_fast.sources.members import Name, folder_of_members

MAX_MEMBERS = 10_000
MAX_DEPTH = 32
MAX_BYTES = 32 << 30
# Weights hardly compress and text does about fivefold. A small archive may grow to the floor.
MAX_GROWTH = 100
_FLOOR_BYTES = 64 << 20
_MAX_KEPT = 64  # each is an open file
_CODECS = {b"\x1f\x8b": gzip, b"BZ": bz2, b"\xfd7": lzma}  # by a file's first two bytes


@contextmanager
def opened(path: Path) -> Iterator[Path]:
    """The archive as a folder, while the block lasts: see `members` for what its paths can do.

    A compressed tar has no index, so the pass that lists it keeps what is named like a model's
    files. Any other member costs a second pass.
    """
    with ExitStack() as stack:
        archive = _Archive(path, stack)
        stack.callback(archive.sizes.clear)
        yield folder_of_members(path, archive.sizes, archive.unpack)


def check(path: Path, *, every_byte: bool) -> None:
    """Check that it begins as an archive does and has its index, or check every checksum."""
    with _naming_the_cause(path):
        if (codec := _codec(path)) is None:
            with zipfile.ZipFile(path) as zipped:
                if every_byte:
                    _check_size(path, sum(entry.file_size for entry in zipped.infolist()))
                    if damaged := zipped.testzip():
                        raise zipfile.BadZipFile(f"{damaged} is damaged")
        elif every_byte:
            with _streamed(path, codec) as tar:
                tar.getmembers()
        else:
            with codec.open(path, "rb") as stream:
                tarfile.TarInfo.frombuf(stream.read(tarfile.BLOCKSIZE), "utf-8", "replace")


class _Archive:
    def __init__(self, path: Path, stack: ExitStack) -> None:
        self.sizes: dict[Name, int] = {}  # of the regular files
        self._path, self._stack, self._codec = path, stack, _codec(path)
        self._entries: dict[Name, Any] = {}
        self._copies: dict[Name, IO[bytes]] = {}
        self._listed = self._unpacked_bytes = 0
        self._open_entry: Callable[[Any], Any] | None = None  # where there is random access
        with _naming_the_cause(path):
            if self._codec is None:
                zipped = stack.enter_context(zipfile.ZipFile(path))
                self._open_entry = zipped.open
                for info in zipped.infolist():
                    self._list(info, info.filename, info.file_size, info.filename[-1:] not in "/\\")
            elif self._codec is io:
                tar = stack.enter_context(tarfile.TarFile(path))
                self._open_entry = tar.extractfile
                for entry in tar:
                    self._list(entry, entry.name, entry.size, entry.isfile())
            else:
                with _streamed(path, self._codec) as tar:
                    for entry in tar:
                        name = self._list(entry, entry.name, entry.size, entry.isfile())
                        if name and self._is_likely_needed(PurePath(*name)):
                            self._copy(name, tar.extractfile(entry))

    def unpack(self, name: Name) -> IO[bytes]:
        if name not in self._copies:
            with _naming_the_cause(self._path):
                if self._open_entry:
                    self._copy(name, self._open_entry(self._entries[name]))
                else:
                    with _streamed(self._path, cast(ModuleType, self._codec)) as tar:
                        entry = next(e for e in tar if e.offset == self._entries[name].offset)
                        self._copy(name, tar.extractfile(entry))
        return self._copies[name]

    def _is_likely_needed(self, name: PurePath) -> bool:
        if len(self._copies) >= _MAX_KEPT or any(map(is_hidden, name.parts)):
            return False
        if is_model_file(name):
            return True
        return is_checkpoint_file(name) and not any(is_weights(PurePath(*n)) for n in self._copies)

    def _list(self, entry: object, text: str, size: int, is_file: bool) -> Name:
        """A regular file's name, and an empty one for anything else."""
        path = PureWindowsPath(text)  # which reads both kinds of slash, and drives
        self._listed += 1
        if self._listed > MAX_MEMBERS:
            raise ModelError(f"{self._path}: holds over {MAX_MEMBERS:,} files, unlike any model")
        if path.anchor or ".." in path.parts:
            raise ModelError(f"{self._path}: the member {text!r} points outside the archive")
        if len(path.parts) > MAX_DEPTH:
            raise ModelError(f"{self._path}: nests folders over {MAX_DEPTH} deep")
        if not (is_file and (name := path.parts)):
            return ()
        self.sizes[name], self._entries[name] = size, entry
        self._copies.pop(name, None)  # of two with one name, the later counts
        return name

    def _copy(self, name: Name, content: Any) -> None:
        self._unpacked_bytes += self.sizes[name]  # neither library yields more than is stated
        _check_size(self._path, self._unpacked_bytes)
        with content:
            copy = self._stack.enter_context(tempfile.TemporaryFile(prefix="elmo_fast-"))  # noqa: SIM115
            shutil.copyfileobj(content, copy, 1 << 20)
        copy.flush()
        self._copies[name] = copy


def _codec(path: Path) -> ModuleType | None:
    """The module that opens a tar, or None for a zip."""
    head = read_head(path)
    return io if head[257:262] == b"ustar" else _CODECS.get(head[:2])  # a tar begins with a name


@contextmanager
def _streamed(path: Path, codec: ModuleType) -> Iterator[tarfile.TarFile]:
    with codec.open(path, "rb") as stream:

        def read(size: int) -> Any:
            _check_size(path, stream.tell())  # headers can be endless too
            return stream.read(size)

        with tarfile.open(fileobj=cast(Any, SimpleNamespace(read=read)), mode="r|") as tar:
            yield tar
        while read(1 << 20):  # the checksum is at the very end
            pass


@contextmanager
def _naming_the_cause(path: Path) -> Iterator[None]:
    try:
        yield
    except (ModelError, MemoryError):
        raise
    except Exception as error:  # damage surfaces as almost any type
        if isinstance(error, NotImplementedError):  # such as the Deflate64 that Windows uses
            problem = f"Python cannot unpack it ({error})"
        elif "password required" in str(error):  # zipfile has no type of error for this
            problem = "it needs a password"
        elif isinstance(error, OSError) and error.errno not in (None, errno.EINVAL):
            place = tempfile.gettempdir()
            raise OSError(f"{path}: could not be unpacked into {place} ({error})") from None
        else:
            raise DamagedFileError(
                f"{path}: not a whole zip or tar archive; it may be truncated ({error})"
            ) from error
        raise ModelError(f"{path}: {problem}; unpack it, and give the folder") from error


def _check_size(archive: Path, size: int) -> None:
    limit = min(MAX_BYTES, max(_FLOOR_BYTES, MAX_GROWTH * archive.stat().st_size))
    if size > limit:
        raise ModelError(
            f"{archive}: unpacks to over {limit:,} bytes, the limit for an archive of its size. "
            "If you trust it, unpack it yourself and give the folder"
        )
