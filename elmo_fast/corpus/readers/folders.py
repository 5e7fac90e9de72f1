"""The files of a folder that is given as the input."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from elmo_fast.corpus.readers.errors import InputError

# Hidden files, and what systems, Office, Spark and a corpus's authors leave beside the data.
_NOT_DATA = re.compile(
    r"(\.|~\$).*|__MACOSX|Thumbs\.db|desktop\.ini|_SUCCESS|_(common_)?metadata"
    r"|(?i:readme|licen[cs]e)(\.(md|rst|txt))?"
)


def files_in(folder: Path) -> list[Path]:
    """Every file of data in it or below it, sorted by name within each folder."""
    if files := list(_walk(folder, ())):
        return files
    raise InputError(None, "the folder has no file to read", folder)


def _walk(folder: Path, parents: tuple[Path, ...]) -> Iterator[Path]:
    if (real := folder.resolve()) in parents:
        raise InputError(None, "this link leads back to a folder that holds it", folder)
    for name in sorted(os.listdir(folder)):
        if _NOT_DATA.fullmatch(name):
            continue
        if (path := folder / name).is_dir():
            yield from _walk(path, (*parents, real))
        elif path.is_file():
            yield path
        else:
            raise InputError(None, "this is a broken link, a pipe or a device, not a file", path)
