"""A small batch as one upload and one graph, from the token table to the result."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Callable
from functools import partial
from itertools import product
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from elmo_fast.backends.arrays import upload
from elmo_fast.backends.base import State
from elmo_fast.backends.gpu.input_products import row_addresses
from elmo_fast.backends.gpu.persistent import PersistentLstm
from elmo_fast.backends.gpu.stepped import SteppedLstm, launch_steps
from elmo_fast.backends.streams import Host, Streams
from elmo_fast.model.config import Config
from elmo_fast_kernels.linear import linear
from elmo_fast_kernels.lstm_step import Buffers, Tiling, describe
from elmo_fast_kernels.small_batch import (
    BOUNDS_SIZE,
    MOST_MIX,
    MOST_SENTENCES,
    MOST_STEPS,
    MOST_TOKENS,
    REQUEST_SIZE,
    Packed,
    pack,
    unpack,
    write_request,
)
from elmo_fast_kernels.tiles import Tile

# The stepped LSTM's graphs have one of these lengths. A step that a batch lacks ends at once.
STEP_BUCKETS = (2, 4, 8, 16, 24, 32, 48, 64)


class _Shape(NamedTuple):
    """All that differs between graphs."""

    layers: int
    rows: int
    steps: int
    tiling: Tiling | None  # none: the persistent LSTM, or no layers
    linear: Tile | None = None

    @property
    def lstm(self) -> str:
        if self.tiling:
            return f"stepped {self.rows}"
        return "persistent" if self.layers else "no LSTM"


class _Graph(NamedTuple):
    replay: Callable[[], None]
    launch: Callable[[], None]  # it holds the scratch that the graph uses
    path: str


class SmallBatches:
    """Build it and call it under the device lock: all its graphs share one set of buffers."""

    def __init__(
        self, config: Config, stepped: SteppedLstm, streams: Streams | Host, paths: Counter[str]
    ) -> None:
        self._config, self._stepped, self._layers = config, stepped, stepped.layers
        self._streams, self._paths = streams, paths
        self._graphs: dict[_Shape, _Graph] = {}

        weight = stepped.layers[0].input
        self._device, zeros = weight.device, weight.new_zeros
        depth, width, cells = config.lstm_layers, config.projection_dim, config.cell_dim
        self._request = zeros(REQUEST_SIZE, dtype=torch.int64)
        self._upload = streams.uploader(self._request)
        self._packed = Packed(
            bounds=zeros(BOUNDS_SIZE, dtype=torch.int64),
            places=zeros((2, MOST_TOKENS), dtype=torch.int64),
            inputs=zeros((2, MOST_TOKENS, width)),
            hidden=zeros((depth, 2, MOST_SENTENCES, width), dtype=torch.float32),
            cell=zeros((depth, 2, MOST_SENTENCES, cells), dtype=torch.float32),
        )
        self._outputs = zeros((depth, 2, MOST_TOKENS, width), dtype=torch.float32)
        self._products = zeros((2, MOST_TOKENS, 4 * cells))
        addresses = upload(row_addresses(self._products, np.arange(MOST_TOKENS)), self._device)
        operand, gated = zeros((2, MOST_SENTENCES, width)), zeros((2, MOST_SENTENCES, cells))
        residuals = [None, *(y if config.residual else None for y in self._outputs[:-1])]
        self._buffers = [
            Buffers(None, addresses, operand, hidden, cell, gated, residual, outputs)
            for hidden, cell, residual, outputs in zip(
                self._packed.hidden, self._packed.cell, residuals, self._outputs, strict=True
            )
        ]
        self._descriptors = upload(np.array(list(map(describe, self._buffers))), self._device)

    def run(
        self,
        vectors: Tensor,
        tokens: np.ndarray,
        lengths: np.ndarray,
        start: State,
        mix: np.ndarray,
    ) -> Tensor | None:
        """As `Backend.run_small`."""
        count, rows = len(tokens), len(lengths)
        depth = len(self._layers) if mix.shape[1] > 1 else 0
        if not 0 < count <= MOST_TOKENS or len(mix) * (depth + 1) > MOST_MIX:
            return None
        steps = max(lengths.tolist())
        if (shape := self._shape(depth, rows, steps)) is None:
            return None
        if mix.shape[1] <= depth:  # running a layer too many spares a set of graphs for each depth
            mix = np.pad(mix, [(0, 0), (0, depth + 1 - mix.shape[1])])

        result = vectors.new_empty((len(mix), count, self._config.dim))
        self._upload(write_request(vectors, tokens, lengths, start, mix, result))
        graph = self._graphs[shape]
        graph.replay()
        self._paths[graph.path] += steps
        return result

    def use(self, linear_tile: Tile, persistent: PersistentLstm | None) -> None:
        """Capture every graph that a call can then need, so that no call has to."""
        self._linear, self._persistent = linear_tile, persistent
        self._upload(np.zeros(REQUEST_SIZE, np.int64))  # an empty batch, which has no addresses
        for shape in self.shapes():
            if shape not in self._graphs:
                self._graphs[shape] = self._capture(shape)

    def shapes(self) -> list[_Shape]:
        """Those of all the graphs in use."""
        sizes = product((0, len(self._layers)), range(1, MOST_SENTENCES + 1), STEP_BUCKETS)
        return list(filter(None, dict.fromkeys(self._shape(*size) for size in sizes)))

    def _shape(self, layers: int, rows: int, steps: int) -> _Shape | None:
        if rows > MOST_SENTENCES or (layers and steps > MOST_STEPS):
            return None
        if not layers:
            return _Shape(0, MOST_SENTENCES, MOST_STEPS, None)
        if self._persistent and rows <= self._persistent.rows:
            most_rows = min(self._persistent.rows, MOST_SENTENCES)
            return _Shape(layers, most_rows, MOST_STEPS, None, self._linear)
        if steps > STEP_BUCKETS[-1]:
            return None
        tiling = next(tiling for tiling in self._stepped.tilings if rows <= tiling.most_rows)
        steps = STEP_BUCKETS[bisect_left(STEP_BUCKETS, steps)]
        return _Shape(layers, tiling.most_rows, steps, tiling, self._linear)

    def _capture(self, shape: _Shape) -> _Graph:
        persistent = self._persistent
        request, packed, products = self._request, self._packed, self._products
        launches: list[Callable[[], object]] = [partial(pack, request, packed, shape.layers)]
        for index in range(shape.layers):
            layer, buffers = self._layers[index], self._buffers[index]
            if index:
                launches.append(partial(packed.inputs.copy_, self._outputs[index - 1]))
            # The request's first slot has the number of tokens.
            operands = packed.inputs, layer.input, layer.bias, products
            launches.append(partial(linear, *operands, self._linear, request))
            bounds = packed.bounds[: shape.steps + 1]
            if shape.tiling:
                descriptor = self._descriptors[index]
                launches += [
                    partial(buffers.operand.copy_, buffers.hidden),
                    partial(launch_steps, descriptor, bounds, layer, shape.tiling, shape.steps),
                ]
            elif persistent:
                state = buffers.hidden[:, : shape.rows], buffers.cell[:, : shape.rows]
                launches.append(
                    persistent.bind_layer(
                        index, products, bounds, *state, buffers.residual, buffers.outputs
                    )
                )
        launches.append(partial(unpack, request, packed, self._outputs, shape.layers))

        def launch() -> None:
            for step in launches:
                step()

        replay = self._streams.capture(launch)
        how = "plain launches" if replay is launch else "one graph"
        return _Graph(replay, launch, f"{how}, {shape.lstm}")
