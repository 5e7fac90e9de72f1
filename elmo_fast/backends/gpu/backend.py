"""`GpuBackend`: the Triton kernels and the persistent LSTM, behind the engine's interface."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor

from elmo_fast.backends.base import Limits, PackedBatch, State
from elmo_fast.backends.device import Choices, DeviceBackend
from elmo_fast.backends.float16 import FLOAT16_MAX, lstm_reach
from elmo_fast.backends.gpu import persistent
from elmo_fast.backends.gpu.arrays import GpuArrays
from elmo_fast.backends.gpu.input_products import InputProducts, row_addresses
from elmo_fast.backends.gpu.small_batches import SmallBatches
from elmo_fast.backends.gpu.stepped import GRAPH_STEPS, SteppedLstm, plan_replays
from elmo_fast.backends.gpu.token_encoder import TokenEncoder
from elmo_fast.errors import BackendError
from elmo_fast.model.vocabulary import TokenIds
from elmo_fast.model.weights import Weights
from elmo_fast_kernels.linear import linear
from elmo_fast_kernels.lstm_step import MOST_ROWS, Buffers, tilings_for
from elmo_fast_kernels.small_batch import MOST_TOKENS
from elmo_fast_kernels.tile_table import CANDIDATES, first_tiles


class GpuBackend(DeviceBackend):
    """Its choices are a tile's label by kernel, `persistent_rows`, and `small_batches` or not."""

    name = "gpu"
    # At the original size this holds 477,000 tokens' vectors, and 16,384 tokens' input products.
    most_cache_bytes = 2 << 30

    def _build(self, weights: Weights) -> None:
        self.arrays = GpuArrays(self.device, self.streams)
        self.limits = self._limits()
        self.paths: Counter[str] = Counter()  # the steps that each path has run
        self._running = False
        self.stepped = SteppedLstm(self.config, weights, self.device, self.dtype, self.streams)
        # These are made when they are first chosen. `small` and `persistent` are those in use.
        self._small: SmallBatches | None = None
        self._persistent: persistent.PersistentLstm | None = None
        self._load_token_encoder(weights)

    def _load_token_encoder(self, weights: Weights) -> None:
        self.token_encoder = TokenEncoder(self.config, weights, self.device, self.dtype)
        self._float32_encoder: TokenEncoder | None = None
        # Residual sums are built on a token's vector, and must stay in range too.
        self._largest_value = FLOAT16_MAX - lstm_reach(self.config, weights)

    def _load(self, weights: Weights) -> None:
        self._load_token_encoder(weights)
        self.stepped.load(weights)
        if self._persistent:
            self._persistent.load(weights)

    def _apply(self, choices: Choices) -> None:
        self.tiles = first_tiles(self.dtype)
        for name in self.tiles.keys() & choices.keys():
            by_label = {tile.label: tile for tile in CANDIDATES[self.dtype][name]}
            self.tiles[name] = by_label[choices[name]]
        self.stepped.use(tilings_for(self.tiles))

        rows = choices.get("persistent_rows", 0)
        if rows and not self._persistent:
            self._persistent = persistent.create(self.config, self._weights, self.device)
        self.persistent = self._persistent if rows else None
        if self.persistent:
            self.persistent.rows = rows

        self.small = None
        if choices.get("small_batches"):
            parts = self.config, self.stepped, self.streams, self.paths
            self.small = self._small = self._small or SmallBatches(*parts)
            self.small.use(self.tiles["linear"], self.persistent)

    def batches_to_check(self) -> list[list[int]]:
        widths = [tiling.most_rows for tiling in self.stepped.tilings]
        few = self.persistent.rows if self.persistent else 1
        # The last batch hands its rows on from each tiling to the next, and to the persistent LSTM.
        narrowing = [*(rows // 2 + 3 for rows in widths), few + 1, few, few, few, 1, 1]
        return [*map(full_batch, widths), full_batch(few), sorted(narrowing, reverse=True)]

    def small_batches_to_check(self) -> list[tuple[int, list[int]]]:
        def filled(rows: int, steps: int) -> list[int]:
            """One sentence takes all the steps, and the others nearly all the tokens."""
            most = min(steps, (MOST_TOKENS - steps) // max(1, rows - 1))
            lengths = [max(1, most - (row % 5 == 1)) for row in range(rows)]
            lengths[rows // 2] = steps
            return lengths

        shapes = self.small.shapes() if self.small else []
        return [(shape.layers, filled(shape.rows, shape.steps)) for shape in shapes]

    @contextmanager
    def _graphs_held(self) -> Iterator[None]:
        """A call from a signal handler would get the lock too, and overwrite a graph's inputs."""
        with self.device_lock():
            if self._running:
                raise BackendError("the GPU is in the middle of a call that this one interrupted")
            try:
                self._running = True
                yield
            finally:
                self._running = False

    def encode_tokens(self, ids: TokenIds) -> Tensor:
        with self.device_lock():
            limit = self._largest_value if self.may_overflow else None
            return self.token_encoder(ids, self.tiles, limit)

    def encode_tokens_in_float32(self, ids: TokenIds) -> Tensor:
        with self.device_lock():
            if self._float32_encoder is None:
                self._float32_encoder = TokenEncoder(
                    self.config, self._weights, self.device, torch.float32
                )
            vectors = self._float32_encoder(ids, first_tiles(torch.float32))
            if not float(vectors.abs().max()) <= self._largest_value:
                raise BackendError("a token's vector is beyond float16; use compute_type='float32'")
        return vectors

    def keep_products(self, max_bytes: int) -> InputProducts:
        return InputProducts(self.stepped.layers[0], self.tiles["linear"], max_bytes)

    def run_small(
        self,
        vectors: Tensor,
        tokens: np.ndarray,
        lengths: np.ndarray,
        start: State,
        mix: np.ndarray,
    ) -> Tensor | None:
        if self.small is None:
            return None
        with self._graphs_held():
            return self.small.run(vectors, tokens, lengths, start, mix)

    def run_lstm(
        self, vectors: Tensor, batch: PackedBatch, state: State, keep_state: bool
    ) -> tuple[Tensor, State | None]:
        with self._graphs_held():
            rows, positions = int(batch.step_rows[0]), batch.tokens.shape[1]
            hidden, cell = (
                self.arrays.empty(len(part), 2, rows, part.shape[3]).copy_(part) for part in state
            )
            outputs = self.arrays.empty(len(hidden), 2, positions, self.config.projection_dim)
            self._run_layers(vectors, batch, hidden, cell, outputs)
        return outputs, State(hidden, cell) if keep_state else None

    def _run_layers(
        self, vectors: Tensor, batch: PackedBatch, hidden: Tensor, cell: Tensor, outputs: Tensor
    ) -> None:
        """A batch narrows as its sentences end, and its steps run in up to three ways in turn.

        The widest steps are folded: they multiply their own inputs. Narrower ones read input
        products that one launch has made beforehand. The narrowest go to the persistent LSTM. In
        the first layer, all but the persistent steps look their products up by token.
        """
        step_rows, few_rows, dtype = batch.step_rows, self.persistent, self.dtype
        split = few_rows.first_step(step_rows) if few_rows else len(step_rows)
        replays = list(plan_replays(self.stepped.tilings, step_rows[:split]))
        bounds = np.concatenate([[0], step_rows.cumsum(dtype=np.int64)])
        end, tail = int(bounds[-1]), int(bounds[split])
        folded = int(bounds[sum(replay.steps for replay in replays if replay.tiling.folded)])
        by_token = self.keep_products(0) if batch.products is None else batch.products

        def run_layer(index: int, h: Tensor, c: Tensor, y: Tensor) -> None:
            layer, first = self.stepped.layers[index], folded if index else tail
            residual = outputs[index - 1] if index and self.config.residual else None
            x = outputs[index - 1].to(dtype) if index else None
            products = y.new_empty((2, end - first, 4 * self.config.cell_dim), dtype=dtype)
            if first < end:
                if x is None:
                    hoisted = vectors[self.arrays.index(batch.tokens[:, first:])].to(dtype)
                else:
                    hoisted = x[:, first:]
                linear(hoisted, layer.input, layer.bias, products, self.tiles["linear"])
            if replays:
                if index:
                    addresses = row_addresses(products, np.arange(end) - first)
                else:
                    addresses, _scratch = by_token.addresses(vectors, batch.tokens)
                operand, gated = h.to(dtype, copy=True), torch.empty_like(c, dtype=dtype)
                buffers = Buffers(
                    x, self.arrays.index(addresses), operand, h, c, gated, residual, y
                )
                self.stepped.run_layer(index, buffers, bounds, replays)
            if few_rows and tail < end:
                live = int(step_rows[split])
                few_rows.run_layer(
                    index,
                    products[:, tail - first :],
                    step_rows[split:],
                    h[:, :live],
                    c[:, :live],
                    None if residual is None else residual[:, tail:],
                    y[:, tail:],
                )

        for index, parts in enumerate(zip(hidden, cell, outputs, strict=True)):
            run_layer(index, *parts)
        for replay in replays:
            self.paths[f"stepped {replay.tiling.most_rows}"] += replay.steps
        if tail < end:
            self.paths["persistent"] += len(step_rows) - split

    def _limits(self) -> Limits:
        config, budget, itemsize = self.config, self.scratch_bytes, self.dtype.itemsize
        products = 8 * config.cell_dim * itemsize
        outputs = 8 * config.projection_dim * (config.lstm_layers + 2)
        tokens = min(max(1, budget // (products + outputs)), 1 << 16)
        activations = 3 * (config.channels + config.word_dim) * itemsize
        return Limits(
            rows=min(MOST_ROWS, tokens),
            tokens=tokens,
            distinct_tokens=min(max(1, budget // activations), 1 << 14),
            window_bytes=budget // 2,
        )


def full_batch(rows: int) -> list[int]:
    """Live rows by step that fill a tiling through each of its graphs. One row ends early."""
    return [rows] * (sum(GRAPH_STEPS) - 3) + [max(1, rows - 1)] * 3
