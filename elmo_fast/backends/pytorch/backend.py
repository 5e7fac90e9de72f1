"""`TunedBackend`: the model in the fewest of torch's own operations, for a GPU without Triton."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

from elmo_fast.backends.base import Limits, PackedBatch, State
from elmo_fast.backends.device import Choices, DeviceBackend
from elmo_fast.backends.float16 import FLOAT16_MAX
from elmo_fast.backends.pytorch.lstm import GRAPH_ROWS, GRAPH_STEPS, Lstm
from elmo_fast.backends.pytorch.token_encoder import TokenEncoder
from elmo_fast.backends.streams import CudaArrays
from elmo_fast.model.vocabulary import TokenIds
from elmo_fast.model.weights import Weights

_MOST_ROWS = 1024


def rounds_to_tf32() -> bool:
    """Whether the user lets torch round the operands of its float32 products."""
    return torch.backends.cuda.matmul.fp32_precision == "tf32"


class TunedBackend(DeviceBackend):
    """Its one choice is `graphs`, true or false."""

    name = "torch"
    most_cache_bytes = 1 << 30
    arrays: CudaArrays

    def _build(self, weights: Weights) -> None:
        self.arrays = CudaArrays(self.device, self.streams)
        self.limits = self._limits()
        self.lstm = Lstm(self.config, weights, self.arrays, self.dtype)
        self._load_token_encoder(weights)

    def _load_token_encoder(self, weights: Weights) -> None:
        self._token_encoder = TokenEncoder(self.config, weights, self.arrays, self.dtype)
        self._float32_encoder: TokenEncoder | None = None

    def _load(self, weights: Weights) -> None:
        self._load_token_encoder(weights)
        self.lstm.load(weights)

    def _apply(self, choices: Choices) -> None:
        self.lstm.graphs.clear()
        if choices.get("graphs"):
            self.lstm.capture()

    @property
    def precision(self) -> str:
        return "float16" if rounds_to_tf32() else self.compute_type  # both keep ten bits

    def batches_to_check(self) -> list[list[int]]:
        # A bucket's graph of one step is replayed only at a batch's end, so each needs a batch.
        wide, longest = [max(GRAPH_ROWS) + 1] * 2, max(GRAPH_STEPS)
        return [wide + [rows] * (2 * longest - 1) + [rows - 1] * 2 for rows in GRAPH_ROWS]

    @contextmanager
    def _working(self) -> Iterator[None]:
        """In our own precision, whatever autocast the caller is in."""
        with self.device_lock(), torch.autocast(self.device.type, enabled=False):
            yield

    def encode_tokens(self, ids: TokenIds) -> Tensor:
        with self._working():
            vectors = self._token_encoder(ids)
            if self.may_overflow:  # an infinity would only saturate gates, and so go unseen
                vectors.masked_fill_(~vectors.isfinite().all(1, keepdim=True), torch.nan)
            return vectors

    def encode_tokens_in_float32(self, ids: TokenIds) -> Tensor:
        with self._working():
            if self._float32_encoder is None:
                self._float32_encoder = TokenEncoder(
                    self.config, self._weights, self.arrays, torch.float32
                )
            vectors = self._float32_encoder(ids)
            if vectors.abs().max() > FLOAT16_MAX:
                self.lstm.read_tokens_in_float32()
            return vectors

    def run_lstm(
        self, vectors: Tensor, batch: PackedBatch, state: State, keep_state: bool
    ) -> tuple[Tensor, State | None]:
        with self._working():
            inputs = vectors[self.arrays.index(batch.tokens)]
            return self.lstm(inputs, batch.step_rows, state, keep_state)

    def _limits(self) -> Limits:
        config, budget, itemsize = self.config, self.scratch_bytes, self.dtype.itemsize
        layers = config.projection_dim * (config.num_layers + 1)
        tokens = min(max(1, budget // (8 * (config.cell_dim * itemsize + layers))), 1 << 16)
        widest = max(width * config.char_dim + channels for width, channels in config.filters)
        token = (config.token_width * widest + 6 * config.channels) * itemsize
        return Limits(
            rows=min(_MOST_ROWS, tokens),
            tokens=tokens,
            distinct_tokens=max(1, budget // token),
            window_bytes=budget // 2,
        )
