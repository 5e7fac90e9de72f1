"""The biLSTM in torch's own operations, with both directions in every product.

A step of many rows takes the device longer than its launches take the host, so it runs as it is.
Steps of few rows are padded to a bucket, and replayed from a fixed set of CUDA graphs.
P is the projection's width and C the cell's.
"""

from collections.abc import Callable
from functools import partial
from itertools import product
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from elmo_fast.backends.base import State
from elmo_fast.backends.streams import CudaArrays
from elmo_fast.model.config import Config
from elmo_fast.model.weights import Weights, lstm_names

# Each layer has a graph for each of these rows and steps, and never another.
GRAPH_ROWS = (8, 16, 32, 64, 128)
GRAPH_STEPS = (4, 1)


class Layer(NamedTuple):
    """Each tensor holds both directions, and each matrix is (2, inputs, outputs)."""

    input: Tensor
    recurrent: Tensor
    bias: Tensor
    projection: Tensor
    cell_clip: float | None
    projection_clip: float | None


class Graph(NamedTuple):
    """Steps that read `gates`, write `outputs`, and carry the shared state."""

    gates: Tensor  # (2, steps * rows, 4C)
    outputs: Tensor  # (2, steps * rows, P)
    replay: Callable[[], None]


class Replay(NamedTuple):
    rows: int
    steps: int
    positions: np.ndarray  # (steps * rows,): in the batch; for padding, one past its last


def plan_replays(step_rows: np.ndarray, first: int) -> list[Replay]:
    """Cover the steps from `first` on, each replay in the narrowest bucket that holds it."""
    ends, replays = np.cumsum(step_rows), []
    while first < len(step_rows):
        rows = next(rows for rows in GRAPH_ROWS if rows >= step_rows[first])
        steps = next(steps for steps in GRAPH_STEPS if first + steps <= len(step_rows))
        live, end = (part[first : first + steps, None] for part in (step_rows, ends))
        row = np.arange(rows)
        replays.append(
            Replay(rows, steps, np.where(row < live, end - live + row, ends[-1]).ravel())
        )
        first += steps
    return replays


class Lstm:
    """Build it and call it under the device lock: all its graphs share their buffers."""

    def __init__(
        self, config: Config, weights: Weights, arrays: CudaArrays, dtype: torch.dtype
    ) -> None:
        self._config, self._weights, self._arrays, self._dtype = config, weights, arrays, dtype
        self._layers = [self._place(index, dtype) for index in range(config.lstm_layers)]
        self.float32_input: Tensor | None = None
        # A row that has ended gets a shut input gate and an open forget gate, so its cell stays.
        padding = torch.tensor([-torch.inf, torch.inf, 0, 0], dtype=dtype, device="cpu")
        self._padding = padding.repeat_interleave(config.cell_dim).to(arrays.device)

        zeros = partial(torch.zeros, dtype=dtype, device=arrays.device)
        most_rows, widths = max(GRAPH_ROWS), (4 * config.cell_dim, config.projection_dim)
        self._hidden = zeros(2, most_rows, config.projection_dim)
        self._cell = arrays.zeros(2, most_rows, config.cell_dim)
        self._buffers = [zeros(2 * max(GRAPH_STEPS) * most_rows, width) for width in widths]
        self.graphs: dict[tuple[int, int, int], Graph] = {}

    def capture(self) -> None:
        for (index, layer), rows, steps in product(
            enumerate(self._layers), GRAPH_ROWS, GRAPH_STEPS
        ):
            gates, outputs = (b[: 2 * steps * rows].unflatten(0, (2, -1)) for b in self._buffers)
            state = self._hidden[:, :rows], self._cell[:, :rows]
            launch = partial(run_steps, layer, gates, [rows] * steps, *state, outputs)
            replay = self._arrays.streams.capture(launch, allocates=True)  # cuBLAS's workspace
            self.graphs[index, rows, steps] = Graph(gates, outputs, replay)

    def load(self, weights: Weights) -> None:
        """Overwrite the weights where they lie, so that the graphs stay valid."""
        self._weights, self.float32_input = weights, None
        for index, layer in enumerate(self._layers):
            for target, source in zip(layer[:4], self._place(index, self._dtype)[:4], strict=True):
                target.copy_(source)

    def _place(self, index: int, dtype: torch.dtype) -> Layer:
        input_weight, recurrent, bias, projection = (
            torch.stack([self._weights[name].to(self._arrays.device, dtype) for name in pair])
            for pair in zip(lstm_names(index, 0), lstm_names(index, 1), strict=True)
        )
        clips = self._config.cell_clip, self._config.projection_clip
        return Layer(input_weight.mT, recurrent.mT, bias[:, None], projection.mT, *clips)

    def read_tokens_in_float32(self) -> None:
        """From now on, take token vectors that the compute type cannot hold.

        Only the first layer's input products see them. One that overflows just saturates a gate.
        """
        if self.float32_input is None:
            self.float32_input = self._place(0, torch.float32).input

    def __call__(
        self, inputs: Tensor, step_rows: np.ndarray, state: State, keep_state: bool
    ) -> tuple[Tensor, State | None]:
        """`Backend.run_lstm`, on (2, positions, P) inputs."""
        arrays, positions, rows = self._arrays, inputs.shape[1], int(step_rows[0])
        wide = int(np.count_nonzero(step_rows > (max(GRAPH_ROWS) if self.graphs else 0)))
        replays = plan_replays(step_rows, wide)
        places = [replay.positions for replay in replays]
        indices = arrays.index(np.concatenate(places)).split([*map(len, places)]) if places else ()

        layers = len(state.hidden)
        hidden = inputs.new_empty((layers, 2, rows, inputs.shape[2]), dtype=self._dtype)
        cell = arrays.empty(layers, 2, rows, self._config.cell_dim)
        hidden[:], cell[:] = state
        outputs = arrays.empty(layers, *inputs.shape)
        # Padding reads from the one more position, and writes to it.
        gates = hidden.new_empty((2, positions + 1, len(self._padding)))
        projected = hidden.new_empty((2, positions + 1, inputs.shape[2]))
        gates[:, -1] = self._padding
        last = arrays.index(_last_positions(step_rows)) if keep_state else None

        for index, (h, c, y) in enumerate(zip(hidden, cell, outputs, strict=True)):
            layer = self._layers[index]
            if index == 0 and self.float32_input is not None:
                gates[:, :-1] = torch.baddbmm(layer.bias.float(), inputs, self.float32_input)
            else:
                torch.baddbmm(layer.bias, inputs.to(self._dtype), layer.input, out=gates[:, :-1])
            if wide:
                run_steps(layer, gates, step_rows[:wide].tolist(), h, c, projected)
            if replays:
                live = int(step_rows[wide])
                self._hidden[:, :live], self._cell[:, :live] = h[:, :live], c[:, :live]
                for replay, place in zip(replays, indices, strict=True):
                    graph = self.graphs[index, replay.rows, replay.steps]
                    torch.index_select(gates, 1, place, out=graph.gates)
                    graph.replay()
                    projected.index_copy_(1, place, graph.outputs)
                c[:, :live] = self._cell[:, :live]
            if last is not None:
                torch.index_select(projected, 1, last, out=h)
            if index and self._config.residual:
                torch.add(inputs, projected[:, :-1], out=y)
            else:
                y.copy_(projected[:, :-1])
            inputs = y
        return outputs, State(hidden.float(), cell) if keep_state else None


def run_steps(
    layer: Layer, gates: Tensor, step_rows: list[int], hidden: Tensor, cell: Tensor, outputs: Tensor
) -> None:
    """In place, allocating nothing. `gates` holds the input products, and is used up.

    `cell` is float32. `hidden` is brought up to date for the last step's rows only.
    """
    h, start = hidden, 0
    for rows in step_rows:
        g, y = gates[:, start : start + rows], outputs[:, start : start + rows]
        c, start = cell[:, :rows], start + rows
        i, f, j, o = g.baddbmm_(h[:, :rows], layer.recurrent).chunk(4, dim=2)
        g[:, :, : 2 * c.shape[2]].sigmoid_()
        c.mul_(f).addcmul_(i, j.tanh_())
        if layer.cell_clip is not None:
            c.clamp_(-layer.cell_clip, layer.cell_clip)
        h = torch.bmm(torch.tanh(c, out=j).mul_(o.sigmoid_()), layer.projection, out=y)
        if layer.projection_clip is not None:
            h.clamp_(-layer.projection_clip, layer.projection_clip)
    hidden[:, : h.shape[1]] = h


def _last_positions(step_rows: np.ndarray) -> np.ndarray:
    """Where each row takes its last step."""
    row = np.arange(step_rows[0])
    step = np.searchsorted(-step_rows, -row) - 1
    return (np.cumsum(step_rows) - step_rows)[step] + row
