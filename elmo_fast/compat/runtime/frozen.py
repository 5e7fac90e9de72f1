"""The biLM on padded batches through the engine, for calls that need none of its gradients."""

import numpy as np
import torch
from torch import Tensor

from elmo_fast.backends.arrays import Array
from elmo_fast.backends.base import State
from elmo_fast.compat.runtime.ids import read_characters, word_vectors
from elmo_fast.compat.runtime.markers import marker_characters
from elmo_fast.engine import Engine, LayerSelection, Sentences
from elmo_fast.model.weights import CHAR_TABLE, Weights


def run_bilm(
    engine: Engine,
    weights: Weights,
    inputs: Tensor,
    words: np.ndarray | None,
    start: State,
    padded: bool = True,
) -> tuple[list[Tensor], Tensor, State]:
    """Each layer's activations, markers included; their mask; and the state that they leave.

    Unless `padded`, a layer is (tokens, dim), with one row for each true value of the mask.
    """
    arrays, config = engine.arrays, engine.config
    if words is None:
        characters, mask = read_characters(inputs, config)
        sentences = engine.read_characters(characters[mask], mask.sum(axis=1))
    else:
        markers = engine.read_characters(marker_characters(config.token_width), np.array([2]))
        vectors, rows, mask = word_vectors(
            weights, words, arrays.to_tensor(markers.vectors[arrays.index(markers.tokens)])
        )
        tokens = rows[mask].astype(np.int32)
        sentences = Sentences(arrays.from_tensor(vectors), tokens, mask.sum(axis=1))

    layers, final = run_sentences(engine, sentences, start)
    like, places = weights[CHAR_TABLE], arrays.index(np.flatnonzero(mask))
    activations = []
    for layer in layers:
        values = layer
        if padded:
            values = arrays.zeros(*mask.shape, config.dim)
            values.reshape(-1, config.dim)[places] = layer
        activations.append(arrays.to_tensor(values).to(like))
    return activations, torch.from_numpy(mask).to(like.device), final


def run_sentences(engine: Engine, sentences: Sentences, start: State) -> tuple[Array, State]:
    """(layers, tokens, dim) for sentences that have their markers, and the state they leave."""
    arrays, every_layer = engine.arrays, LayerSelection.parse("all", engine.config.num_layers)
    layers, final = engine.run_carrying(
        sentences, every_layer, State(*map(arrays.from_tensor, start))
    )
    return layers, State(*map(arrays.to_tensor, final))
