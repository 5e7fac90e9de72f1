"""The biLSTM as a module: its cells, and its state by row.

L is the number of LSTM layers, P the projection's width and C the cell's.
"""

import os
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from elmo_fast.backends.base import State
from elmo_fast.checkpoints import bilm_tf
from elmo_fast.compat.modules.cell import LstmCellWithProjection
from elmo_fast.compat.modules.parameters import LSTM, assign, gather, is_plain
from elmo_fast.compat.runtime import differentiable, states
from elmo_fast.compat.runtime.eager import eager, exporting
from elmo_fast.compat.runtime.markers import find_gap
from elmo_fast.engine.packing import longest_first
from elmo_fast.migrations import upgrade_cell
from elmo_fast.model import Model
from elmo_fast.model.config import Config
from elmo_fast.model.weights import DIRECTIONS, weight_shapes
from elmo_fast.sources import local_path

_CLIPS = {"cell_clip": "memory_cell_clip_value", "proj_clip": "state_projection_clip_value"}


class ElmoLstm(nn.Module):
    """`_states` is None, or what each row last left: (L, rows, 2P) and (L, rows, 2C).

    While `stateful` is false every call starts from zero, and `_states` only records.
    As in AllenNLP, `requires_grad` applies to what `load_weights` reads; random weights train.
    """

    export_states: states.Stored = None  # like `_states`, with one row: an exported graph's start

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        cell_size: int,
        num_layers: int,
        requires_grad: bool = False,
        recurrent_dropout_probability: float = 0.0,
        memory_cell_clip_value: float | None = None,
        state_projection_clip_value: float | None = None,
    ) -> None:
        super().__init__()
        self.input_size, self.hidden_size, self.cell_size = input_size, hidden_size, cell_size
        self.num_layers = num_layers
        self.requires_grad = requires_grad
        self.stateful = True
        self._states: states.Stored = None
        self._config = self._config_with(memory_cell_clip_value, state_projection_clip_value)
        for layer in range(num_layers):
            for name in DIRECTIONS:
                cell = LstmCellWithProjection(
                    hidden_size if layer else input_size,
                    hidden_size,
                    cell_size,
                    name == "forward",
                    recurrent_dropout_probability,
                    memory_cell_clip_value,
                    state_projection_clip_value,
                )
                self.add_module(f"{name}_layer_{layer}", cell)

    @classmethod
    def from_model(cls, model: Model, requires_grad: bool, stateful: bool) -> "ElmoLstm":
        config = model.config
        sizes = config.projection_dim, config.projection_dim, config.cell_dim, config.lstm_layers
        with torch.device("meta"):  # so that no time goes on drawing random weights
            lstm = cls(*sizes, requires_grad, 0.0, config.cell_clip, config.projection_clip)
        lstm._config, lstm.stateful = config, stateful
        assign(lstm, model.weights, LSTM, requires_grad)
        return lstm

    def _config_with(self, cell_clip: float | None, projection_clip: float | None) -> Config:
        sizes = self.hidden_size, self.cell_size, self.num_layers
        return Config(*sizes, True, cell_clip or None, projection_clip or None)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if "_config" not in state:  # pickled by AllenNLP
            first = self.forward_layers[0]
            clips = first.memory_cell_clip_value, first.state_projection_clip_value
            self._config = self._config_with(*clips)
        for _, direction, cell in self._cells():
            if isinstance(cell, LstmCellWithProjection):
                vars(cell).update(upgrade_cell(vars(cell), self._config, not direction))

    def load_weights(self, weight_file: str | os.PathLike[str]) -> None:
        """Read the LSTMs of bilm-tf's HDF5 file, a path or a URL."""
        weights = bilm_tf.load_lstms(self._config, local_path(weight_file))
        self.load_state_dict({name.removeprefix(LSTM): w for name, w in weights.items()})
        self.requires_grad_(self.requires_grad)

    @property
    def forward_layers(self) -> list[Any]:
        return [cell for _, direction, cell in self._cells() if direction == 0]

    @property
    def backward_layers(self) -> list[Any]:
        return [cell for _, direction, cell in self._cells() if direction == 1]

    @property
    def recurrent_dropout_probability(self) -> float:
        """Each cell has its own. Assigning to this sets them all."""
        return self.forward_layers[0].recurrent_dropout_probability

    @recurrent_dropout_probability.setter
    def recurrent_dropout_probability(self, probability: float) -> None:
        for *_, cell in self._cells():
            cell.recurrent_dropout_probability = probability

    def clips(self) -> dict[str, Any]:
        """As bilm-tf's options name them. If a user gave the cells different ones, a list."""
        clips = {}
        for name, attribute in _CLIPS.items():
            values = {float(getattr(cell, attribute, 0) or 0) for *_, cell in self._cells()}
            clips[name] = values.pop() if len(values) == 1 else sorted(values)
        return clips

    def _cells(self) -> Iterator[tuple[int, int, Any]]:
        for layer in range(self.num_layers):
            for direction, name in enumerate(DIRECTIONS):
                yield layer, direction, getattr(self, f"{name}_layer_{layer}")

    def is_standard(self, config: Config) -> bool:
        """Whether it is still the standard module for `config`, with no hook or change."""
        own = self.hidden_size, self.cell_size, self.num_layers, self._config.residual
        if own != (config.projection_dim, config.cell_dim, config.lstm_layers, config.residual):
            return False
        return all(
            is_plain(cell, LstmCellWithProjection) and cell.is_standard(config, not direction)
            for _, direction, cell in self._cells()
        )

    def reset_states(self, mask: Tensor | None = None) -> None:
        """Forget every row's state, or zero the rows where `mask` is true."""
        if mask is None or self._states is None:
            self._states = None
            return
        rows = self._states[0].shape[1]
        if len(mask) != rows:
            raise ValueError(f"the mask has {len(mask)} rows, but the stored state has {rows}")
        chosen = mask.to(self._states[0].device, torch.bool).reshape(rows, 1)
        self._states = tuple(part.masked_fill(chosen, 0) for part in self._states)

    def stored_state(self) -> states.Stored:
        return states.checked(self._states, self._config)

    def start_state(self, rows: int, device: torch.device, dtype: torch.dtype) -> State:
        stored = self.stored_state() if self.stateful else None
        return states.start_state(stored, self._config, rows, device, dtype)

    def store_state(self, final: State) -> None:
        if final.hidden.shape[2]:
            self._states = states.updated(self.stored_state(), final)

    def forward(self, inputs: Tensor, mask: Tensor) -> Tensor:
        """(batch, steps, input_size) and its mask to (L, batch, steps, 2P), zero where masked."""
        return (self._record if exporting() else self._run)(inputs, mask)

    @eager
    def _run(self, inputs: Tensor, mask: Tensor) -> Tensor:
        if mask.shape != inputs.shape[:2]:
            raise ValueError(
                f"the mask has shape {tuple(mask.shape)}, but the inputs {tuple(inputs.shape)}"
            )
        present = mask.bool().cpu().numpy()
        if (row := find_gap(present)) is not None:
            raise ValueError(f"row {row} of the mask has a gap; pad at the end only")
        if not present.any():
            return inputs.new_zeros(self.num_layers, *present.shape, 2 * self.hidden_size)
        lengths = present.sum(axis=1)
        state = self.start_state(len(lengths), inputs.device, inputs.dtype)
        if self.is_standard(self._config):
            weights = gather(self, weight_shapes(self._config), LSTM)
            outputs = differentiable.run_lstm(self._config, weights, inputs, lengths, state)
        else:
            outputs = self._run_by_cells(inputs, lengths, state)
        self.store_state(state)
        return outputs

    def _run_by_cells(self, inputs: Tensor, lengths: np.ndarray, state: State) -> Tensor:
        """The cells get what AllenNLP's do: the rows that have tokens, longest first."""
        order = longest_first(lengths)
        rows, longest = torch.from_numpy(order).to(inputs.device), int(lengths.max())
        start = State(*(part[:, :, rows] for part in state))
        layers, final = self._call_cells(
            inputs[rows, :longest], torch.from_numpy(lengths[order]), start
        )
        for part, left in zip(state, final, strict=True):
            part[:, :, rows] = left.detach().to(part.dtype)
        padded = F.pad(layers.to(inputs.dtype), (0, 0, 0, inputs.shape[1] - longest))
        outputs = padded.new_zeros(self.num_layers, len(lengths), *padded.shape[2:])
        return outputs.index_copy(1, rows, padded)

    def _record(self, inputs: Tensor, mask: Tensor) -> Tensor:
        """A graph has no memory, and what earlier calls left must not be shipped inside it."""
        first_row = states.start_state(
            self.export_states, self._config, 1, inputs.device, inputs.dtype
        )
        start = State(*(part.repeat(1, 1, inputs.shape[0], 1) for part in first_row))
        mask = mask.bool()
        return self._call_cells(inputs * mask[:, :, None], mask.sum(dim=1), start)[0]

    def _call_cells(self, inputs: Tensor, lengths: Tensor, start: State) -> tuple[Tensor, State]:
        below, layers, hidden, memory = [inputs, inputs], [], [], []
        for layer, direction, cell in self._cells():
            state = start.hidden[layer, direction][None], start.cell[layer, direction][None]
            output, (h, c) = cell(below[direction], lengths, state)
            residual = layer > 0 and self._config.residual
            below[direction] = output + below[direction] if residual else output
            hidden.append(h)
            memory.append(c)
            if direction == 1:
                layers.append(torch.cat(below, dim=2))
        final = (torch.cat(part).unflatten(0, (self.num_layers, 2)) for part in (hidden, memory))
        return torch.stack(layers), State(*final)
