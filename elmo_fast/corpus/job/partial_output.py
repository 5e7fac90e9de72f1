"""`OUTPUT.partial`: the folder that holds an output until it is whole.

`vectors` becomes the output, and `notes` gathers what describes it. `checkpoint` is replaced in
one step. It holds a line of JSON with the job's own state and the snapshots that put those two
files back, then the snapshots' pages, and then the CRC-32 of all that.
"""

import json
import os
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from elmo_fast import migrations
from elmo_fast.corpus.job.staged_file import PAGE_BYTES, Snapshot, StagedFile
from elmo_fast.files import move_into_place
from elmo_fast.locks import exclusive

_VERSION = 3
_FILES = ("vectors", "notes")
_CHECKPOINT, _NEXT_CHECKPOINT, _LOCK = "checkpoint", "checkpoint.next", "lock"
_OWN_NAMES = (_CHECKPOINT, _NEXT_CHECKPOINT, *_FILES, _LOCK)


class PartialOutput:
    """The vectors go to `target` in the end, and the notes to `notes_target` if there is one."""

    def __init__(self, target: Path, notes_target: Path | None = None) -> None:
        self.folder = target.with_name(f"{target.name}.partial")
        self.paths = [self.folder / name for name in _OWN_NAMES]
        self._target, self._notes_target = target, notes_target
        self._files: list[StagedFile] = []
        self.state: Any = None  # as last saved or loaded
        self._check_lock: Callable[[], None] = lambda: None

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """Keep other processes out. Afterwards the folder stays only if it can be resumed."""
        self.folder.mkdir(parents=True, exist_ok=True)
        names = os.listdir(self.folder)
        if not self.exists and any(name not in _OWN_NAMES and name[0] != "." for name in names):
            raise FileExistsError(f"{self.folder} is in the way: it holds other files")
        lock = ExitStack()
        try:
            self._check_lock = lock.enter_context(exclusive(self.folder / _LOCK))
        except BlockingIOError:
            raise BlockingIOError(f"another process is writing {self._target}") from None
        try:
            yield
        finally:
            with lock:
                self._close()
                if not self.exists:
                    self.check_claim()
                    self.discard()
            if not self.exists:
                with suppress(OSError):
                    (self.folder / _LOCK).unlink(missing_ok=True)
                    self.folder.rmdir()

    def check_claim(self) -> None:
        """Raises once another process has taken over. From then on nothing reaches the files."""
        try:
            self._check_lock()
        except OSError as error:
            for file in self._files:
                file.fail(error)
            raise

    @property
    def exists(self) -> bool:
        return (self.folder / _CHECKPOINT).exists()

    def load(self) -> None:
        """Put the files back as at the checkpoint, and check them. Complete ones are published."""
        try:
            saved, snapshots = _parse((self.folder / _CHECKPOINT).read_bytes())
            for name, snapshot in zip(_FILES, snapshots, strict=True):
                path = self.folder / name
                if path.exists() or not saved["complete"]:  # or it has been moved into place
                    if path.stat().st_size < snapshot.size:
                        raise ValueError(f"the file {name} has been cut short")
                    self._files.append(StagedFile(path, snapshot))
            self.state = saved["state"]
        except (ValueError, KeyError, TypeError, FileNotFoundError) as error:
            raise ValueError(
                f"{self.folder} cannot be resumed ({error}); delete it to start again"
            ) from error
        if saved["complete"]:
            self.publish()

    def open(self) -> list[StagedFile]:
        """The vectors and the notes: as loaded, or new."""
        for name in _FILES[len(self._files) :]:
            self._files.append(StagedFile(self.folder / name, Snapshot()))
        return self._files

    def save(self, state: Mapping[str, Any], complete: bool = False) -> None:
        self.check_claim()
        snapshots = [file.snapshot() for file in self._files]
        saved = {
            "version": _VERSION,
            "complete": complete,
            "state": state,
            "snapshots": [(size, list(pages), checksum) for size, pages, checksum in snapshots],
        }
        with (self.folder / _NEXT_CHECKPOINT).open("wb") as file:
            crc, pages = 0, (page for each in snapshots for page in each.pages.values())
            for part in (f"{json.dumps(saved)}\n".encode(), *pages):
                file.write(part)
                crc = zlib.crc32(part, crc)
            file.write(crc.to_bytes(4, "little"))
        move_into_place(self.folder / _NEXT_CHECKPOINT, self.folder / _CHECKPOINT)
        self.state = state
        for staged, snapshot in zip(self._files, snapshots, strict=True):
            staged.settle(snapshot)

    def publish(self) -> None:
        """Move a complete output into place. This can be done again after any interruption."""
        self._close()
        vectors, notes = (self.folder / name for name in _FILES)
        if vectors.exists():
            if self._notes_target is not None:  # or the old notes would describe the new vectors
                self._notes_target.unlink(missing_ok=True)
            move_into_place(vectors, self._target)
        if self._notes_target is not None and notes.exists():
            move_into_place(notes, self._notes_target)
        self.discard()

    def discard(self) -> None:
        for path in self.paths[:-1]:  # the checkpoint first, and not the lock
            path.unlink(missing_ok=True)
        self.state = None

    def _close(self) -> None:
        while self._files:
            self._files.pop().close()


def _parse(checkpoint: bytes) -> tuple[Any, list[Snapshot]]:
    checkpoint = migrations.job_checkpoint(checkpoint)
    line, _, rest = checkpoint.partition(b"\n")
    saved, snapshots, start = json.loads(line), [], 0
    if saved["version"] > _VERSION:
        raise ValueError("it was written by a later release")
    for size, offsets, checksum in saved["snapshots"]:
        starts = range(start, start + PAGE_BYTES * len(offsets), PAGE_BYTES)
        pages = {
            offset: rest[k : k + PAGE_BYTES] for offset, k in zip(offsets, starts, strict=True)
        }
        snapshots.append(Snapshot(size, pages, checksum))
        start = starts.stop
    if rest[start:] != zlib.crc32(checkpoint[:-4]).to_bytes(4, "little"):
        raise ValueError(f"the file {_CHECKPOINT} is damaged")
    return saved, snapshots
