"""AllenNLP's stored state, to and from the engine's layout.

It is None, or what each row last left: (L, rows, 2P) and (L, rows, 2C), for L LSTM layers, a
projection of width P and a cell of width C.
"""

from typing import TypeAlias

import torch
from torch import Tensor

from elmo_fast.backends.base import State
from elmo_fast.model.config import Config

Stored: TypeAlias = tuple[Tensor, ...] | None


def checked(stored: Stored, config: Config) -> Stored:
    """Users may assign anything to `_states`, so its shapes are checked before each use."""
    if stored is None:
        return None
    shapes = [tuple(part.shape) for part in stored]
    layers, widths = config.lstm_layers, (2 * config.projection_dim, 2 * config.cell_dim)
    if not shapes or shapes != [(layers, *shapes[0][1:2], width) for width in widths]:
        raise ValueError(
            f"_states has shapes {shapes}; expected ({layers}, rows, {widths[0]}) and "
            f"({layers}, rows, {widths[1]}), or None"
        )
    return tuple(part.detach() for part in stored)


def start_state(
    stored: Stored, config: Config, rows: int, device: torch.device, dtype: torch.dtype
) -> State:
    """A copy of the first `rows` of the stored state. Rows that were never run are zero."""
    state = State(
        *(
            torch.zeros(config.lstm_layers, 2, rows, width, dtype=dtype, device=device)
            for width in (config.projection_dim, config.cell_dim)
        )
    )
    for part, kept in zip(state, stored or (), strict=False):
        known = kept[:, :rows].unflatten(2, (2, -1)).transpose(1, 2)
        part[:, :, : known.shape[2]] = known
    return state


def updated(stored: Stored, final: State) -> tuple[Tensor, ...]:
    """The state to store, in new tensors. Rows beyond this batch keep the state that they had."""
    rows = final.hidden.shape[2]
    with torch.inference_mode(False):
        parts = [torch.cat(part.detach().unbind(1), dim=2) for part in final]
        if stored is not None and stored[0].shape[1] > rows:
            parts = [
                torch.cat([new, old[:, rows:].to(new)], dim=1)
                for new, old in zip(parts, stored, strict=True)
            ]
    return tuple(parts)
