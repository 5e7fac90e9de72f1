"""What a back end does for the engine. P is the projection's width and C the cell's."""

from abc import ABC, abstractmethod
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import torch

from elmo_fast.backends.arrays import Array, Arrays
from elmo_fast.model.config import Config
from elmo_fast.model.vocabulary import TokenIds
from elmo_fast.model.weights import Weights

DEFAULT_CACHE_BYTES = 64 << 20


class State(NamedTuple):
    """The LSTMs' float32 state. A state of one row stands for every row of a batch."""

    hidden: Array  # (layers, 2, rows, P)
    cell: Array  # (layers, 2, rows, C)


class PackedBatch(NamedTuple):
    """Ragged rows, longest first, laid out step after step with no padding.

    Each direction lists its tokens in its own reading order. Both therefore have the same live
    rows at each step, and a back end knows nothing of reversal or of sentence markers.
    """

    step_rows: np.ndarray  # (steps,) int32: the first so many rows are live; positive, never grows
    tokens: np.ndarray  # (2, step_rows.sum()) int32: rows of the token vectors
    products: Any = None  # what `Backend.keep_products` made for those vectors, if they last


@dataclass(frozen=True)
class Limits:
    """How much work the engine hands over at once."""

    rows: int  # of a packed batch
    tokens: int  # of a packed batch; longer ones are chunked over time
    distinct_tokens: int  # of one call to the token encoder
    window_bytes: int  # of the results that are computed together, and so held together

    def halved(self) -> "Limits":
        """Smaller batches, for a device that ran out of memory. Windows keep their size."""
        return replace(
            self,
            rows=max(1, min(self.rows, self.tokens // 2)),
            tokens=max(1, self.tokens // 2),
            distinct_tokens=max(1, self.distinct_tokens // 2),
        )


class Backend(ABC):
    """Holds no state between calls, and may be called from several threads."""

    name: str
    config: Config
    device: torch.device
    compute_type: str
    arrays: Arrays
    limits: Limits
    queues_work = False  # its calls return before their results are ready
    may_overflow = False  # `encode_tokens` may give NaN, for `encode_tokens_in_float32` to redo
    cache_bytes = DEFAULT_CACHE_BYTES  # for all that is kept about tokens, unless the user chooses
    # What was chosen by timing on this device, as JSON can hold it. `create_backend` takes it back.
    tuning: dict[str, Any] | None = None

    def device_lock(self) -> AbstractContextManager[object]:
        """Hold this around all work on arrays that calls share. A thread may take it again."""
        return nullcontext()

    @abstractmethod
    def encode_tokens(self, ids: TokenIds) -> Array:
        """(tokens, P) float32, for one token or more. The ids are in range."""

    def encode_tokens_in_float32(self, ids: TokenIds) -> Array:
        """For tokens that overflowed float16. Raises if the LSTM cannot take their vectors."""
        raise NotImplementedError

    def keep_products(self, max_bytes: int) -> Any:
        """A place for the first layer's input products of one token table, if it keeps any."""
        return None

    def run_small(
        self, vectors: Array, tokens: np.ndarray, lengths: np.ndarray, start: State, mix: np.ndarray
    ) -> Array | None:
        """A short cut for a few sentences, laid end to end, which all begin in the state `start`.

        Returns (len(mix), tokens, 2P) float32, or None if the batch must go through `run_lstm`.
        Each row of `mix` weighs the layers from 0 up to the last that has to run.
        """
        return None

    @abstractmethod
    def run_lstm(
        self, vectors: Array, batch: PackedBatch, state: State, keep_state: bool
    ) -> tuple[Array, State | None]:
        """Run as many layers as `state` has, and leave `state` as it is.

        Returns (layers, 2, positions, P) float32, residuals included, in the batch's order; and,
        if `keep_state`, each row's state after its last step.
        """

    @abstractmethod
    def weights(self) -> Weights:
        """CPU weights from which an equal back end can be built."""
