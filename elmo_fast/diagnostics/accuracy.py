"""The reference's vectors in float64, and the distance from them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch.nn.utils.rnn import pack_sequence, unpack_sequence

from elmo_fast.model import Model, bilm

_TOKENS_AT_ONCE = 64  # the convolutions' outputs are large


class Distance(NamedTuple):
    """Errors are relative, in the L2 norm. All three are NaN if a value is not finite."""

    error: float
    top_error: float
    least_cosine: float  # of one token's vector in the top layer


def exact_vectors(model: Model, sentences: Sequence[Sequence[str]]) -> list[np.ndarray]:
    """All layers, from zero state. No code of the engine's takes part, so it is checked too."""
    config = model.config
    weights = {name: tensor.detach().double() for name, tensor in model.weights.items()}
    if model.sentence_markers:
        opening, closing = model.vocabulary.markers
        sentences = [(opening, *sentence, closing) for sentence in sentences]
    tokens = [token for sentence in sentences for token in sentence]
    encoded = []
    for start in range(0, len(tokens), _TOKENS_AT_ONCE):
        ids = model.vocabulary.ids(tokens[start : start + _TOKENS_AT_ONCE])
        words = None if ids.words is None else torch.from_numpy(ids.words)
        encoded.append(bilm.encode_tokens(config, weights, torch.from_numpy(ids.characters), words))

    rows = torch.cat(encoded).split([len(sentence) for sentence in sentences])
    packed = pack_sequence([torch.stack([x, x.flip(0)], dim=1) for x in rows], enforce_sorted=False)
    inputs = packed.data.transpose(0, 1)
    hidden, cell = (
        inputs.new_zeros(config.lstm_layers, 2, len(rows), width)
        for width in (config.projection_dim, config.cell_dim)
    )
    outputs, _, _ = bilm.run_bilstm(
        config, weights, inputs, packed.batch_sizes.tolist(), hidden, cell
    )
    layers = torch.cat([inputs[None], outputs]).permute(2, 0, 1, 3)  # (positions, layers, 2, P)
    own = slice(1, -1) if model.sentence_markers else slice(None)
    return [
        torch.cat([row[:, :, 0], row[:, :, 1].flip(0)], dim=-1)[own].transpose(0, 1).numpy()
        for row in unpack_sequence(packed._replace(data=layers))
    ]


def distance(actual: Sequence[np.ndarray], expected: Sequence[np.ndarray]) -> Distance:
    """Between two lists of (layers, tokens, dim)."""
    if [part.shape for part in actual] != [part.shape for part in expected]:
        raise ValueError("the results do not have the shapes of the reference's")
    found, exact = (np.concatenate(parts, axis=1, dtype=np.float64) for parts in (actual, expected))
    if not (np.isfinite(found).all() and np.isfinite(exact).all()):
        return Distance(np.nan, np.nan, np.nan)

    def norm(values: np.ndarray, axis: int | None = None) -> np.ndarray:
        return np.sqrt(np.square(values).sum(axis)).clip(min=1e-150)

    cosines = (found[-1] * exact[-1]).sum(-1) / (norm(found[-1], -1) * norm(exact[-1], -1))
    return Distance(
        float(norm(found - exact) / norm(exact)),
        float(norm(found[-1] - exact[-1]) / norm(exact[-1])),
        float(cosines.min()),
    )
