"""`OUTPUT.partial`: the folder that holds an output until it is whole.

`vectors` becomes the output, and `notes` gathers what describes it. `checkpoint` is replaced in
one step. It holds a line of JSON with the job's own state and the snapshots that put those two
files back, and then the snapshots' pages.
"""

import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from elmo_fast.corpus.staged_file import PAGE_BYTES, Snapshot, StagedFile

_VERSION = 1
_FILES = ("vectors", "notes")
_CHECKPOINT, _NEXT_CHECKPOINT, _LOCK = "checkpoint", "checkpoint.next", "lock"


class Draft:
    """`notes_target` is where the notes go in the end, if they are a file of their own."""

    def __init__(self, target: Path, notes_target: Path | None) -> None:
        self.folder = target.with_name(f"{target.name}.partial")
        self._target, self._notes_target = target, notes_target
        self._files: list[StagedFile] = []
        self._snapshots = [Snapshot(0, {}) for _ in _FILES]
        self.state: Any = None  # as last saved or loaded
        self.is_complete = False

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """Keep other processes out. Afterwards the folder stays only if it can be resumed."""
        own = {*_FILES, _CHECKPOINT, _NEXT_CHECKPOINT, _LOCK}
        self.folder.mkdir(parents=True, exist_ok=True)
        if not self.exists and any(n not in own and n[0] != "." for n in os.listdir(self.folder)):
            raise FileExistsError(f"{self.folder} is in the way: it holds other files")
        lock = FileLock(self.folder / _LOCK)
        try:
            lock.acquire(timeout=0)
        except Timeout:
            raise BlockingIOError(f"another process is writing {self._target}") from None
        try:
            yield
        finally:
            self._close()
            if not self.exists:
                self.discard()
            lock.release()
            if not self.exists:
                with suppress(OSError):
                    (self.folder / _LOCK).unlink(missing_ok=True)
                    self.folder.rmdir()

    @property
    def exists(self) -> bool:
        return (self.folder / _CHECKPOINT).exists()

    def load(self) -> None:
        try:
            with (self.folder / _CHECKPOINT).open("rb") as file:
                saved = json.loads(file.readline())
                if saved["version"] != _VERSION:
                    raise ValueError("it was written by another release")
                self._snapshots = [
                    Snapshot(size, {offset: file.read(PAGE_BYTES) for offset in offsets})
                    for size, offsets in saved["snapshots"]
                ]
            self.is_complete = saved["complete"]
            for name, snapshot in zip(_FILES, self._snapshots, strict=True):
                path = self.folder / name
                if self.is_complete and not path.exists():
                    continue  # it has been moved into place
                whole_pages = all(len(page) == PAGE_BYTES for page in snapshot.pages.values())
                if path.stat().st_size < snapshot.size or not whole_pages:
                    raise ValueError("one of its files has been cut short")
            self.state = saved["state"]
        except (ValueError, KeyError, TypeError, FileNotFoundError) as error:
            raise ValueError(
                f"{self.folder} cannot be resumed ({error}); delete it to start again"
            ) from error

    def open(self) -> list[StagedFile]:
        """The vectors and the notes, as at the checkpoint."""
        for name, snapshot in zip(_FILES, self._snapshots, strict=True):
            self._files.append(StagedFile(self.folder / name, snapshot))
        return self._files

    def save(self, state: Mapping[str, Any], complete: bool = False) -> None:
        snapshots = [file.snapshot() for file in self._files]
        saved = {
            "version": _VERSION,
            "complete": complete,
            "state": state,
            "snapshots": [(size, list(pages)) for size, pages in snapshots],
        }
        with (self.folder / _NEXT_CHECKPOINT).open("wb") as file:
            file.write(f"{json.dumps(saved)}\n".encode())
            for snapshot in snapshots:
                file.writelines(snapshot.pages.values())
            file.flush()
            os.fsync(file.fileno())
        os.replace(self.folder / _NEXT_CHECKPOINT, self.folder / _CHECKPOINT)
        _sync_folder(self.folder)
        self.state, self.is_complete = state, complete
        for staged, snapshot in zip(self._files, snapshots, strict=True):
            staged.settle(snapshot)
        self._snapshots = [Snapshot(size, {}) for size, _ in snapshots]

    def publish(self) -> None:
        """Move a complete draft into place. This can be done again after any interruption."""
        self._close()
        vectors, notes = (self.folder / name for name in _FILES)
        for path, snapshot in zip((vectors, notes), self._snapshots, strict=True):
            if path.exists():
                with StagedFile(path, snapshot) as file:
                    file.sync()
        if vectors.exists():
            if self._notes_target is not None:  # or the old notes would describe the new vectors
                self._notes_target.unlink(missing_ok=True)
            os.replace(vectors, self._target)
        if self._notes_target is not None and notes.exists():
            os.replace(notes, self._notes_target)
        _sync_folder(self._target.parent)
        self.discard()

    def discard(self) -> None:
        for name in (_CHECKPOINT, _NEXT_CHECKPOINT, *_FILES):
            (self.folder / name).unlink(missing_ok=True)
        self._snapshots = [Snapshot(0, {}) for _ in _FILES]
        self.state, self.is_complete = None, False

    def _close(self) -> None:
        while self._files:
            self._files.pop().close()


def _sync_folder(folder: Path) -> None:
    with suppress(OSError):  # not every system can
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
