"""An output while it is written: on a thread of its own, with checkpoints."""

import sys
import time
from collections.abc import Callable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import asdict, dataclass, field
from typing import TYPE_CHECKING, Any

from elmo_fast.corpus.corpus import Corpus
from elmo_fast.corpus.job.partial_output import PartialOutput
from elmo_fast.corpus.writers import Output

if TYPE_CHECKING:
    from elmo_fast.engine import Block

# A checkpoint writes each changed page of HDF5's indexes twice, and a record changes one at random.
# So it waits until there are several times as many new bytes, but not beyond these two limits.
_LEAST_SECONDS, _NEW_BYTES_PER_HELD = 2.0, 4
_MOST_SECONDS, _MOST_HELD_BYTES = 60.0, 16 << 20


@dataclass(frozen=True)
class Progress:
    records: int = 0  # of the shard, up to the last one written
    tokens: int = 0  # that the model read
    cut_tokens: int = 0
    uses: Mapping[str, int] = field(default_factory=dict)  # how often each of `--words` was found
    digest: str | None = None  # of the corpus up to the last record written


class Printing:
    """Standard output, where each block goes at once and nothing can be resumed."""

    def __init__(self, output: Output, corpus: Corpus) -> None:
        self._file = sys.stdout.buffer  # UTF-8, whatever the locale
        self._writer = output.writer(self._file, None, corpus, (), pooled=False)

    def add(self, block: "Block", progress: Progress) -> None:
        self._writer.add(block)
        self._file.flush()

    def finish(self, record: Mapping[str, Any]) -> None:
        pass

    def close(self) -> None:
        pass


class Writing:
    """Only its thread calls HDF5, so Ctrl-C never lands inside the library."""

    def __init__(
        self,
        output: Output,
        partial: PartialOutput,
        corpus: Corpus,
        vector_shape: tuple[int, ...],
        state: Mapping[str, Any],
        progress: Progress,
    ) -> None:
        """Each checkpoint holds `state` and the progress."""
        self._output, self._partial, self._corpus, self._state = output, partial, corpus, state
        self._progress = self._saved = progress
        self._saved_at = time.monotonic()
        self._writer: Any = None
        self._is_sound = True  # whether the files hold whole blocks
        self._thread = ThreadPoolExecutor(1, "elmo-fast-writer")
        self._pending: Future[None] = self._thread.submit(self._guarded, self._open, vector_shape)

    def add(self, block: "Block", progress: Progress) -> None:
        """Waits for the block before, so that they cannot pile up."""
        self._submit(self._add, block, progress)

    def finish(self, record: Mapping[str, Any]) -> None:
        self._submit(self._finish, record)
        self._pending.result()

    def close(self) -> None:
        """Keeps all that was written, if the job is unfinished."""
        closing = self._thread.submit(self._close)
        self._thread.shutdown()
        closing.result()

    def _submit(self, step: Callable[..., None], *arguments: Any) -> None:
        self._pending.result()
        self._pending = self._thread.submit(self._guarded, step, *arguments)

    def _guarded(self, step: Callable[..., None], *arguments: Any) -> None:
        self._is_sound = False
        try:
            self._partial.check_claim()
            step(*arguments)
        except OSError as error:
            raise OSError(f"cannot write {self._output.path}: {error}") from error
        self._is_sound = True

    def _open(self, vector_shape: tuple[int, ...]) -> None:
        self._file, self._notes = self._partial.open()
        pooled = self._state["job"]["settings"]["pooling"] is not None
        files = self._file, self._notes
        self._writer = self._output.writer(*files, self._corpus, vector_shape, pooled)

    def _add(self, block: "Block", progress: Progress) -> None:
        self._writer.add(block)
        self._file.check()
        self._notes.check()
        self._progress = progress
        seconds, held = time.monotonic() - self._saved_at, self._file.held_bytes
        is_cheap = held * _NEW_BYTES_PER_HELD <= self._file.new_bytes
        if seconds >= (_LEAST_SECONDS if is_cheap else _MOST_SECONDS) or held > _MOST_HELD_BYTES:
            self._checkpoint()

    def _checkpoint(self) -> None:
        if self._output.is_resumable:
            self._writer.flush()
            self._save()

    def _save(self, complete: bool = False) -> None:
        self._partial.save({**self._state, "progress": asdict(self._progress)}, complete)
        self._saved, self._saved_at = self._progress, time.monotonic()

    def _finish(self, record: Mapping[str, Any]) -> None:
        self._writer.finish(record)
        self._save(complete=True)
        self._partial.publish()

    def _close(self) -> None:
        if self._writer is not None:
            try:
                if self._is_sound and self._progress != self._saved:
                    self._guarded(self._checkpoint)
            finally:
                self._writer.close()
