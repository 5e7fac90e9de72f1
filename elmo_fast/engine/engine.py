"""The pipeline: windows of records, the token table, the biLSTM, pooling, and checked blocks."""

import os
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import chain
from math import isfinite
from typing import Any, TypeVar

import numpy as np
import torch

from elmo_fast.backends.arrays import Array, keep_until_read
from elmo_fast.backends.base import Backend, State
from elmo_fast.backends.choice import create_backend
from elmo_fast.engine.batches import Sentences, run_batches
from elmo_fast.engine.blocks import Block
from elmo_fast.engine.call_queue import CallQueue
from elmo_fast.engine.layers import LayerSelection
from elmo_fast.engine.request import Record, Request
from elmo_fast.engine.token_table import Key, TokenTable
from elmo_fast.engine.windows import Window, one_ahead, windows
from elmo_fast.errors import Float16RangeError, ModelError
from elmo_fast.model import Model
from elmo_fast.model.vocabulary import ByteVocabulary, TokenIds, Vocabulary
from elmo_fast.settings import Settings
from elmo_fast.text.numbering import NumberedText
from elmo_fast.text.sentences import Sentence

_LEAST_TOKENS = 64  # below this, a smaller batch frees next to nothing

_Result = TypeVar("_Result")


class Engine:
    """`embed` reads every sentence from one start state. `run_carrying` takes the caller's state.

    It keeps nothing between calls but its token table, and threads may share it.
    """

    def __init__(
        self,
        backend: Backend,
        vocabulary: Vocabulary | None = None,
        cache_bytes: int | None = None,
    ) -> None:
        self.backend, self.config, self.arrays = backend, backend.config, backend.arrays
        self.limits = backend.limits
        self.vocabulary = vocabulary or ByteVocabulary(self.config.token_width)
        self.cache_bytes = backend.cache_bytes if cache_bytes is None else cache_bytes
        self._queue = CallQueue()
        self.clear_cache()
        _engines.add(self)

    @classmethod
    def of(cls, model: Model, settings: Settings, tuning: Any = None) -> "Engine":
        """Ready for `embed`. `tuning` repeats the choices of an earlier back end on a GPU."""
        asked: Any = settings.for_model(model)
        chosen = asked.backend, asked.device, asked.compute_type
        backend = create_backend(model.config, model.weights, *chosen, tuning, model.vocabulary)
        engine = cls(backend, model.vocabulary, asked.cache_bytes)
        engine.start_after(asked.warm_up, asked.sentence_markers)
        return engine

    def clear_cache(self) -> None:
        """Start an empty token table, of up to `cache_bytes`."""
        self.table = self._new_table()

    def start_after(
        self, warm_up: Sequence[Sequence[str]], markers: bool = True, as_trained: bool = False
    ) -> None:
        """Set `embed`'s start: the state after these sentences, and then an opening marker.

        That marker's step is the same for every sentence, so it is taken once, here. The closing
        one changes no token's vector, so sentences then run with neither. Without `markers`,
        none is read at all. AllenNLP read both markers of each sentence. In training a direction
        only predicted its last marker and never read it, which `as_trained` repeats.
        """
        opening, closing = self.vocabulary.markers

        def after(tokens: list[str], state: State) -> State:
            sentence = self.read_text([tokens])
            return self.run_carrying(sentence, LayerSelection(((0,),)), state)[1]

        def after_first_marker(tokens: Sequence[str], state: State) -> State:
            with self.backend.device_lock():
                state, backward = after([opening, *tokens], state), after([*tokens, closing], state)
                state.hidden[:, 1], state.cell[:, 1] = backward.hidden[:, 1], backward.cell[:, 1]
            return state

        with self.backend.device_lock():
            state = self.zero_state()
        for sentence in warm_up:
            if as_trained:
                state = after_first_marker(sentence, state)
            elif tokens := [opening, *sentence, closing] if markers else list(sentence):
                state = after(tokens, state)
        self._start = after_first_marker([], state) if markers else state
        self.clear_cache()

    def top_at_start(self) -> Array:
        """(2, P): each direction's top layer at its marker, from which it predicts a first word."""
        hidden = self._start.hidden[:, :, 0]
        return hidden.sum(0) if self.config.residual else hidden[-1]

    def embed(
        self, records: Iterable[Record | Sentence], request: Request, into: np.ndarray | None = None
    ) -> Iterator[Block]:
        """The one loop under every front end: blocks of whole records, lazily and in order.

        A bare sentence is a record of one sentence, and is its own payload. For pooled results
        on the host, `into` may be an array with a row for each record. The blocks' values are then
        views of it, and a GPU's results go straight there.
        """
        fit = self.limits.window_bytes // (4 * self.config.dim * len(request.layers.groups))
        budget, queues_work = min(fit, request.block_tokens or fit), self.backend.queues_work
        # A GPU starts on a small window, so that it has work at once. A caller who sets the size
        # needs the same windows in every run.
        first = max(1, budget // 4) if queues_work and request.block_tokens is None else budget
        ready: Iterable[Window] = windows(records, request.tokenizer, budget, first)
        ready = list(ready) if request.read_first and not queues_work else ready

        def start(window: Window) -> Iterator[Callable[[], Block]]:
            nonlocal into
            own, into = _split(into, len(window.records))
            return self._start_blocks(request, window, own)

        started = chain.from_iterable(map(start, ready))
        # A GPU works on the next window while this one is copied out and used.
        ahead = one_ahead(started) if queues_work else started
        # Unlike a loop, `map` holds no block while the next is computed.
        return map(lambda finish: finish(), ahead)  # noqa: C417

    def _start_blocks(
        self, request: Request, window: Window, into: np.ndarray | None
    ) -> Iterator[Callable[[], Block]]:
        """A window whose results do not fit on the device runs as two."""
        try:
            finish = self._start_block(request, window, into)
        except torch.OutOfMemoryError:
            if len(window.records) == 1:
                raise
        else:
            yield finish
            return
        halves = window.halves()
        for half, own in zip(halves, _split(into, len(halves[0].records)), strict=True):
            yield from self._start_blocks(request, half, own)

    def _start_block(
        self, request: Request, window: Window, into: np.ndarray | None, again: bool = False
    ) -> Callable[[], Block]:
        """Queue a window's work, and give the function that waits for its block.

        A token that overflows is NaN, and so are its results. The values' sum comes back with
        them as a flag, and the window then runs `again`, with such tokens corrected.
        """
        arrays, layers, pooling = self.arrays, request.layers, request.pooling
        records, text, lengths, kept = window
        with np.errstate(over="ignore", invalid="ignore"):
            if again:
                values = self._run(text, layers, correct=True)
            else:
                values = self._queue.run(text, layers, self._run, self._copy)
            if kept is not None:
                values = values[:, arrays.index(kept)]
            values = layers.combine(values)
            if pooling is not None:
                values = arrays.pool(values, lengths, pooling)
            if not layers.keep_axis:
                values = values[0] if pooling is None else values[:, 0]
            if request.normalize:
                values /= ((values * values).sum(-1) ** 0.5).clip(min=1e-12)[..., None]
            values = arrays.cast(values, request.dtype)
            total = arrays.download(arrays.total(values))
        download = copies = None
        if request.shared_bytes is not None:
            copies = arrays.download_sentences(values, lengths, request.shared_bytes)
        elif into is not None:
            download = arrays.download_into(values, into)
        elif not request.on_device:
            download = arrays.download(values)
        block = partial(Block, records, text, lengths, pooling is not None)

        def finish() -> Block:
            if not isfinite(total().item()):
                if self.backend.may_overflow and not again:
                    return self._start_block(request, window, into, again=True)()
                _refuse_not_finite(block(arrays.to_numpy(values)))
            return block(download() if download else values, copies() if copies else ())

        return finish

    def _run(self, text: NumberedText, selection: LayerSelection, correct: bool = False) -> Array:
        with self.backend.device_lock():
            sentences, limits = self._read(text, correct), self.limits
            if len(text.tokens) <= limits.tokens and len(text.lengths) <= limits.rows:
                values = self.backend.run_small(*sentences[:3], self._start, selection.mix)
                if values is not None:
                    keep_until_read(sentences.vectors)  # another thread may drop the table
                    return values
            state = State(*(part[: selection.depth] for part in self._start))
            return self._run_lstm(sentences, selection, state, final=None)

    def _copy(self, share: Array) -> Array:
        """Of an array that another thread made, perhaps on another stream."""
        with self.backend.device_lock():
            copy = self.arrays.empty(*share.shape)
            copy[...] = share
            keep_until_read(share)
        return copy

    def read_text(self, sentences: list[list[str]]) -> Sentences:
        return self._read(NumberedText.of(sentences), correct=True)

    def _read(self, text: NumberedText, correct: bool) -> Sentences:
        return self._look_up(text.distinct, self.vocabulary.ids, text.tokens, text.lengths, correct)

    def read_characters(self, characters: np.ndarray, lengths: np.ndarray) -> Sentences:
        """`characters` is (lengths.sum(), width): checked rows of the character table."""
        width = characters.shape[1]
        spellings = np.ascontiguousarray(characters, np.int32).view(f"V{4 * width}")[:, 0]
        distinct, tokens = np.unique(spellings, return_inverse=True)
        return self._look_up(
            distinct.tolist(),
            lambda keys: TokenIds(
                np.frombuffer(bytearray().join(keys), np.int32).reshape(-1, width)
            ),
            tokens,
            np.asarray(lengths, np.int64),
            correct=True,
        )

    def _look_up(
        self,
        keys: list,
        ids_of: Callable[[list], TokenIds],
        tokens: np.ndarray,
        lengths: np.ndarray,
        correct: bool,
    ) -> Sentences:
        """`tokens` are places in the distinct `keys`. To `correct` any overflow means a wait."""

        def encode(new: list[Key]) -> Array:
            vectors = self.arrays.empty(len(new), self.config.projection_dim)
            for start in range(0, len(new), self.limits.distinct_tokens):
                part = slice(start, start + self.limits.distinct_tokens)
                vectors[part] = self.backend.encode_tokens(ids_of(new[part]))
            return vectors

        def correct_overflow(table: TokenTable, vectors: Array, rows: np.ndarray) -> None:
            sums = self.arrays.to_numpy(vectors[self.arrays.index(rows)].sum(1))
            overflowed = np.flatnonzero(np.isnan(sums))
            for start in range(0, len(overflowed), self.limits.distinct_tokens):
                part = overflowed[start : start + self.limits.distinct_tokens]
                ids = ids_of([keys[place] for place in part])
                table.correct(rows[part], self.backend.encode_tokens_in_float32(ids))

        def look_up() -> Sentences:
            table = self.table
            rows = table.find(keys)
            if not table.has_room(int(np.count_nonzero(rows < 0))):
                table = self.table = self._new_table()
                rows[:] = -1
            vectors = table.complete(keys, rows, encode)
            if correct and self.backend.may_overflow:
                correct_overflow(table, vectors, rows)
            if not table.has_room():  # these keys alone are more than may be kept
                self.clear_cache()
            return Sentences(vectors, rows[tokens], lengths, table.products)

        return self._within_memory(look_up)

    def _new_table(self) -> TokenTable:
        return TokenTable(self.backend, self.cache_bytes)

    def zero_state(self, rows: int = 1) -> State:
        shape = self.config.lstm_layers, 2, rows
        return State(
            self.arrays.zeros(*shape, self.config.projection_dim),
            self.arrays.zeros(*shape, self.config.cell_dim),
        )

    def run_carrying(
        self, sentences: Sentences, selection: LayerSelection, state: State
    ) -> tuple[Array, State]:
        """(selected layers, tokens, dim), and the state that each sentence leaves.

        `state` has one row, or a row a sentence, and is not changed. No markers are added.
        """
        final = self.zero_state(len(sentences.lengths))
        final.hidden[:], final.cell[:] = state
        return self._run_lstm(sentences, selection, state, final), final

    def _run_lstm(
        self, sentences: Sentences, selection: LayerSelection, state: State, final: State | None
    ) -> Array:
        width = self.config.projection_dim
        result = self.arrays.empty(len(selection.groups), len(sentences.tokens), 2, width)
        self._within_memory(
            lambda: run_batches(
                self.backend, self.limits, sentences, selection, state, result, final
            )
        )
        keep_until_read(sentences.vectors)  # another thread may drop the table
        return result.reshape(*result.shape[:2], 2 * width)

    def _within_memory(self, work: Callable[[], _Result]) -> _Result:
        """Do `work` over again with halved limits until the device has room. Those then stay."""
        with self.backend.device_lock():
            before = self.limits
            while True:
                try:
                    return work()
                except torch.OutOfMemoryError:
                    if self.limits.tokens <= _LEAST_TOKENS:
                        self.limits = before
                        raise
                    self.limits = self.limits.halved()

    def after_fork(self) -> None:
        """A child lacks the threads that were in the queue, or that held the table's lock."""
        self._queue, self.table.lock = CallQueue(), threading.Lock()


def _split(rows: np.ndarray | None, count: int) -> tuple[np.ndarray | None, np.ndarray | None]:
    return (None, None) if rows is None else (rows[:count], rows[count:])


def _refuse_not_finite(block: Block) -> None:
    """The sum of finite values can overflow too, so this may find nothing."""
    for record, sentences, values in zip(
        block.records, block.sentences(), block.views(), strict=True
    ):
        if np.isfinite(values).all():
            continue
        subject = f"the vectors of {' '.join(sentences[0][:20])!r:.60}"
        if values.dtype == np.float16 and not np.isnan(values).any():
            problem = f"{subject} are beyond the range of float16; use dtype='float32'"
            raise Float16RangeError(problem, record)
        raise ModelError(
            f"{subject} are not finite: the model's values overflow, so its weights may be "
            "damaged or its training may have diverged"
        )


_engines: weakref.WeakSet[Engine] = weakref.WeakSet()


def _after_fork() -> None:
    for engine in _engines:
        engine.after_fork()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
