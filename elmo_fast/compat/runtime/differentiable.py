"""The biLM on padded batches in PyTorch, as functions of its weights. No module is called."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from elmo_fast.backends import trainable
from elmo_fast.backends.base import State
from elmo_fast.compat.runtime.ids import read_characters, word_vectors
from elmo_fast.compat.runtime.markers import marker_characters
from elmo_fast.engine.packing import longest_first, pack_chunk
from elmo_fast.model.config import Config
from elmo_fast.model.weights import CHAR_TABLE, Weights


def run_bilm(
    config: Config, weights: Weights, inputs: Tensor, words: np.ndarray | None, state: State
) -> tuple[list[Tensor], Tensor]:
    """Each layer's activations, markers included, and their mask. `state` is advanced in place."""
    if words is None:
        characters, mask = read_characters(inputs, config)
        vectors, rows = _encode_distinct(config, weights, characters)
    else:
        markers = encode_characters(config, weights, marker_characters(config.token_width))
        vectors, places, mask = word_vectors(weights, words, markers.detach())
        rows = torch.from_numpy(places).to(vectors.device)
    present = torch.from_numpy(mask).to(vectors.device)
    outputs = run_lstm(config, weights, rows, mask.sum(axis=1), state, vectors)
    return all_layers(F.embedding(rows, vectors), present, outputs), present


def all_layers(tokens: Tensor, mask: Tensor, lstm_outputs: Tensor) -> list[Tensor]:
    return [(tokens * mask[:, :, None]).repeat(1, 1, 2), *lstm_outputs.unbind()]


def encode_characters(config: Config, weights: Weights, characters: np.ndarray) -> Tensor:
    """(..., width) to (..., P)."""
    vectors, rows = _encode_distinct(config, weights, characters)
    return F.embedding(rows, vectors)


def _encode_distinct(
    config: Config, weights: Weights, characters: np.ndarray
) -> tuple[Tensor, Tensor]:
    *shape, width = characters.shape
    if not characters.size:
        table = weights[CHAR_TABLE]
        return table.new_zeros(1, config.projection_dim), table.new_zeros(shape, dtype=torch.long)
    vectors, rows = trainable.encode_tokens(config, weights, characters.reshape(-1, width))
    return vectors, rows.view(shape)


def run_lstm(
    config: Config,
    weights: Weights,
    inputs: Tensor,
    lengths: np.ndarray,
    state: State,
    vectors: Tensor | None = None,
) -> Tensor:
    """(batch, steps, width) to (L, batch, steps, 2P). `state` is advanced in place.

    With `vectors`, `inputs` is (batch, steps) and holds their rows.
    """
    batch, steps = inputs.shape[:2]
    result = (inputs if vectors is None else vectors).new_zeros(
        config.lstm_layers, batch * steps * 2, config.projection_dim
    )
    if lengths.any():
        order = longest_first(lengths)
        packed = pack_chunk(order * steps, lengths[order], 0, int(lengths.sum()))
        rows, positions = (torch.from_numpy(a).to(inputs.device) for a in (order, packed.positions))
        outputs, *final = trainable.run_bilstm(
            config,
            weights,
            inputs.flatten(0, 1)[positions],
            packed.step_rows.tolist(),
            state.hidden[:, :, rows],
            state.cell[:, :, rows],
            vectors,
        )
        # Not a write to a slice, which passes no gradient inside `custom_op`'s operator.
        places = torch.cat([2 * positions[0], 2 * positions[1] + 1])
        result.index_copy_(1, places, outputs.flatten(1, 2).to(result.dtype))
        for part, left in zip(state, final, strict=True):
            part[:, :, rows] = left.detach().to(part.dtype)
    return result.view(config.lstm_layers, batch, steps, config.dim)
