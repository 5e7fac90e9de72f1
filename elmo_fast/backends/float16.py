"""Whether float16 suits a model: whether it holds the values, and how much it rounds them."""

from collections.abc import Callable

import numpy as np
import torch

from elmo_fast.backends.base import Backend, PackedBatch, State
from elmo_fast.backends.reference import ReferenceBackend
from elmo_fast.backends.tolerances import AUTO_FLOAT16_BOUND
from elmo_fast.model.config import Config
from elmo_fast.model.vocabulary import ByteVocabulary, TokenIds, Vocabulary
from elmo_fast.model.weights import Weights, lstm_names

FLOAT16_MAX = torch.finfo(torch.float16).max

# Sentences of one length, on which a model's error is measured.
_SENTENCES = (
    "The old bank of the river gave way after the storm , and by morning the road was closed .",
    "She did n't expect the bank to raise its rates by 0.75 % twice in the spring of 2019 !",
    "“ Where is Dr. Müller 's café ? ” he asked , before e-mailing his sister in São Paulo .",
    "M K T A Y I A K Q R Q I S F V K S H F S",
)


def in_float16_if_accurate(
    create: Callable[[str], Backend],
    config: Config,
    weights: Weights,
    vocabulary: Vocabulary | None,
) -> Backend:
    """What "auto" means on a GPU. `create` makes the back end for a compute type."""
    if not float16_obstacle(config, weights):
        backend = create("float16")
        fell_back = backend.compute_type != "float16"
        if fell_back or measured_error(backend, weights, vocabulary) <= AUTO_FLOAT16_BOUND:
            return backend
        del backend  # so that the card need not hold both
    return create("float32")


def measured_error(backend: Backend, weights: Weights, vocabulary: Vocabulary | None) -> float:
    """The relative error of the worst layer on a few real sentences. An overflow gives NaN."""
    config = backend.config
    vocabulary = vocabulary or ByteVocabulary(config.token_width)
    opening, closing = vocabulary.markers
    rows = [[opening, *sentence.split(), closing] for sentence in _SENTENCES]
    ids = vocabulary.ids([token for step in zip(*rows, strict=True) for token in step])
    if ids.words is None:  # bytes may only be standing in for the model's own vocabulary
        words = np.zeros(len(ids.characters), np.int32) if config.word_dim else None
        ids = TokenIds(ids.characters % config.char_count, words)
    forward = np.arange(len(ids.characters), dtype=np.int32).reshape(-1, len(rows))
    tokens = np.stack([forward.ravel(), forward[::-1].ravel()])
    batch = PackedBatch(np.full(len(forward), len(rows), np.int32), tokens)

    def layers(each: Backend) -> list[torch.Tensor]:
        widths = config.projection_dim, config.cell_dim
        state = State(*(each.arrays.zeros(config.lstm_layers, 2, 1, width) for width in widths))
        vectors = each.encode_tokens(ids)
        return [vectors.cpu(), *each.run_lstm(vectors, batch, state, False)[0].cpu()]

    reference = ReferenceBackend.to_check_with(config, weights)
    errors = [
        (actual - expected).norm() / expected.norm().clamp(min=1e-30)
        for actual, expected in zip(layers(backend), layers(reference), strict=True)
    ]
    return float(torch.stack(errors).max())


def float16_obstacle(config: Config, weights: Weights) -> str | None:
    """Why float16 would overflow in this model, as far as the weights can tell."""
    for name, weight in weights.items():
        least, most = torch.aminmax(weight.detach())
        if not max(-float(least), float(most)) <= FLOAT16_MAX:
            return f"the weights {name} are beyond its range"
    if not lstm_reach(config, weights) <= FLOAT16_MAX / 2:
        return "the LSTM's outputs can grow beyond its range"
    return None


def lstm_reach(config: Config, weights: Weights) -> float:
    """A bound on the sum of the LSTM layers' outputs, as what is projected lies within 1."""
    if config.projection_clip and config.projection_clip * config.lstm_layers < FLOAT16_MAX / 2:
        return config.projection_clip * config.lstm_layers
    return sum(
        max(
            float(weights[lstm_names(layer, direction).projection].detach().abs().sum(1).max())
            for direction in range(2)
        )
        for layer in range(config.lstm_layers)
    )
