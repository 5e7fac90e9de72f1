"""The folder of downloads. An entry appears in it whole, or not at all."""

import logging
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from shutil import rmtree

from elmo_fast.errors import DamagedFileError
from elmo_fast.files import move_into_place

# The cache's folder may hold the user's own files too, so only these paths are ever deleted.
_entries: set[Path] = set()
_log = logging.getLogger(__name__)


def cache_folder() -> Path:
    if chosen := os.environ.get("ELMO_FAST_CACHE"):
        return Path(chosen).expanduser()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "elmo_fast")


def cached(
    entry: Path, create: Callable[[Path], None], check: Callable[[Path], None] = lambda path: None
) -> Path:
    """`entry`, a file or a folder. If it is missing or fails `check`, one process calls `create`.

    `create` is given a path in a folder of its own, which still holds whatever an interrupted
    call left there, so that a download can resume.
    """
    _entries.add(entry)
    if not _fault(entry, check):  # before any lock, so that a full cache may be read-only
        return entry
    from elmo_fast.locks import exclusive

    if entry.exists():
        _log.warning("%s; downloading it again", _fault(entry, check))
    entry.parent.mkdir(parents=True, exist_ok=True)
    with exclusive(entry.with_name(f".{entry.name}.lock"), wait=True) as check_lock:
        if _fault(entry, check):
            folder = entry.with_name(f".{entry.name}.partial")
            folder.mkdir(exist_ok=True)
            try:
                create(folder / entry.name)
                check_lock()
                move_into_place(folder / entry.name, entry)
            finally:
                if all(name.startswith(".") for name in os.listdir(folder)) or not _fault(
                    entry, check
                ):
                    rmtree(folder, ignore_errors=True)
    return entry


def discard(path: Path) -> bool:
    """Deletes `path` if it is an entry, and says whether it did."""
    if path not in _entries:
        return False
    with suppress(OSError):
        rmtree(path) if path.is_dir() else path.unlink()
    return not path.exists()


def _fault(entry: Path, check: Callable[[Path], None]) -> str | None:
    if not entry.exists():
        return f"{entry} is missing"
    try:
        check(entry)
    except DamagedFileError as error:
        return str(error)
    return None
