"""Writing files so that nothing is lost: whole or not at all, and never over an input."""

import os
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from glob import escape
from itertools import product
from pathlib import Path
from shutil import rmtree
from tempfile import TemporaryDirectory
from typing import BinaryIO, TypeAlias

Source: TypeAlias = str | os.PathLike[str]

STANDARD_INPUT = "-"


@contextmanager
def replacing(target: Path, *, locked: bool = False) -> Iterator[Path]:
    """A path for a new file or folder, which becomes `target` in one step if the block succeeds.

    A caller that has `locked` other writers out also gets rid of what a killed one left.
    """
    if locked:
        remove_leftovers(target)
    with TemporaryDirectory(prefix=_partial_prefix(target), dir=target.parent) as folder:
        yield Path(folder, target.name)
        move_into_place(Path(folder, target.name), target)


def remove_leftovers(target: Path) -> None:
    """What a process left that was killed while `replacing` it."""
    for leftover in target.parent.glob(escape(_partial_prefix(target)) + "*"):
        rmtree(leftover, ignore_errors=True)


def _partial_prefix(target: Path) -> str:
    return f".{target.name[:100]}.partial-"


def portable_name(name: str) -> str:
    """On Windows, where `aux.zip` is a device and a last dot is dropped, a name like it."""
    if sys.platform == "win32" and re.search(r"(?i)^(con|prn|aux|nul|(com|lpt)\d)(\.|$)|\.$", name):
        return f"_{name}_" if name.endswith(".") else f"_{name}"
    return name


def move_into_place(path: Path, target: Path) -> None:
    """A rename that outlives a power cut."""
    if path.is_file():
        with path.open("r+b") as file:
            os.fsync(file.fileno())
    os.replace(path, target)
    with suppress(OSError):  # not every system can sync a folder
        descriptor = os.open(target.parent, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def standard_input() -> BinaryIO:
    if sys.stdin is None:
        raise ValueError("standard input is closed")
    return sys.stdin.buffer


def check_input(source: Source) -> None:
    """Refuse at once what could not be read later. A named pipe must not be opened yet."""
    if source == STANDARD_INPUT:
        standard_input()
    elif not os.path.exists(source):
        raise FileNotFoundError(f"the input {source} does not exist")


def is_file(source: Source) -> bool:
    return source != STANDARD_INPUT and os.path.isfile(source)


def can_read_twice(source: Source) -> bool:
    """A file or a folder can be, and a pipe cannot."""
    return is_file(source) or (source != STANDARD_INPUT and os.path.isdir(source))


def are_same(*pair: Source) -> bool:
    """Files are compared, not names, so links and a redirected standard input count too."""
    try:
        return os.path.samestat(
            *(os.stat(standard_input().fileno() if s == STANDARD_INPUT else s) for s in pair)
        )
    except OSError:  # whoever opens it says why
        return False


def refuse_to_overwrite(inputs: Iterable[Source], outputs: Iterable[Path]) -> None:
    for source, path in product(inputs, outputs):
        if are_same(source, path):
            raise ValueError(f"{path} is both the input and the output; choose another output")
