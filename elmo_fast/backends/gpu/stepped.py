"""The stepped LSTM: two launches a step, replayed from a fixed set of CUDA graphs."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import product
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from elmo_fast.backends.arrays import upload
from elmo_fast.backends.streams import Host, Streams
from elmo_fast.model.config import Config
from elmo_fast.model.weights import Weights, lstm_names
from elmo_fast_kernels.lstm_step import (
    DESCRIPTOR_SIZE,
    Buffers,
    Layer,
    Tiling,
    describe,
    lstm_step,
)
from elmo_fast_kernels.tiles import arranged

# Each layer has a graph of each of these lengths for each tiling, and never another.
GRAPH_STEPS = (16, 4, 1)


class Replay(NamedTuple):
    tiling: Tiling
    first: int
    steps: int


def plan_replays(tilings: Sequence[Tiling], step_rows: np.ndarray) -> Iterator[Replay]:
    """Cover the steps in sequence, each with the narrowest tiling that has enough rows."""
    if len(step_rows) and step_rows[0] > tilings[-1].most_rows:
        raise ValueError(f"a batch has {step_rows[0]} rows; the limit is {tilings[-1].most_rows}")
    narrower = [0, *(tiling.most_rows for tiling in tilings[:-1])]
    step = 0
    for tiling, least in zip(tilings[::-1], narrower[::-1], strict=True):
        end = int(np.count_nonzero(step_rows > least))
        for steps in GRAPH_STEPS:
            while step + steps <= end:
                yield Replay(tiling, step, steps)
                step += steps


class SteppedLstm:
    """Build it and call it under the device lock: all its graphs read the one descriptor."""

    def __init__(
        self,
        config: Config,
        weights: Weights,
        device: torch.device,
        dtype: torch.dtype,
        streams: Streams | Host,
    ) -> None:
        self._config, self._streams = config, streams
        self.tilings: Sequence[Tiling] = ()
        self.layers = [
            _place_layer(config, weights, layer, device, dtype)
            for layer in range(config.lstm_layers)
        ]
        # A descriptor, then the bounds of its steps. With zeros, a capture touches no buffer.
        size = DESCRIPTOR_SIZE + GRAPH_STEPS[0] + 1
        self._arguments = torch.zeros(size, dtype=torch.int64, device=device)
        self._graphs: dict[tuple[int, Tiling, int], Callable[[], None]] = {}

    def use(self, tilings: Sequence[Tiling]) -> None:
        """Capture the graphs of these tilings, unless that has been done."""
        self._arguments.zero_()
        arguments = self._arguments[:DESCRIPTOR_SIZE], self._arguments[DESCRIPTOR_SIZE:]
        for key in product(range(len(self.layers)), tilings, GRAPH_STEPS):
            if key not in self._graphs:
                index, tiling, steps = key
                # The first layer's products are looked up by token, however wide the step.
                tiling = tiling._replace(folded=tiling.folded and index > 0)
                launch = partial(launch_steps, *arguments, self.layers[index], tiling, steps)
                self._graphs[key] = self._streams.capture(launch)
        self.tilings = tilings

    def load(self, weights: Weights) -> None:
        """Overwrite the weights where they lie, so that the graphs stay valid."""
        for index, layer in enumerate(self.layers):
            new = _place_layer(self._config, weights, index, layer.input.device, layer.input.dtype)
            for target, source in zip(layer[:4], new[:4], strict=True):
                target.copy_(source)

    def run_layer(
        self, layer: int, buffers: Buffers, bounds: np.ndarray, replays: Sequence[Replay]
    ) -> None:
        """`bounds` has the position at which each step starts, and then the end."""
        steps = np.add.outer([replay.first for replay in replays], np.arange(GRAPH_STEPS[0] + 1))
        descriptors = np.tile(describe(buffers), (len(replays), 1))
        arguments = np.hstack([descriptors, bounds.take(steps, mode="clip")])
        for own, replay in zip(upload(arguments, self._arguments.device), replays, strict=True):
            self._arguments.copy_(own)
            self._graphs[layer, replay.tiling, replay.steps]()


def launch_steps(
    descriptor: Tensor, bounds: Tensor, layer: Layer, tiling: Tiling, steps: int
) -> None:
    for step in range(steps):
        lstm_step(descriptor, bounds, step, layer, tiling)


def _place_layer(
    config: Config, weights: Weights, layer: int, device: torch.device, dtype: torch.dtype
) -> Layer:
    def both(forward: str, backward: str, dtype: torch.dtype) -> Tensor:
        pair = torch.empty((2, *weights[forward].shape), dtype=dtype, device=device)
        pair[0], pair[1] = weights[forward].detach(), weights[backward].detach()
        return pair

    dtypes = dtype, dtype, torch.float32, dtype
    input_weight, recurrent, bias, projection = map(
        both, lstm_names(layer, 0), lstm_names(layer, 1), dtypes
    )
    clips = config.cell_clip, config.projection_clip
    return Layer(arranged(input_weight), arranged(recurrent), bias, arranged(projection), *clips)
