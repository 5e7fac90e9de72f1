"""The two orders in which one array, (layers * tokens, dim), can hold many sentences' vectors."""

from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import TypeAlias

import numpy as np

from elmo_fast.backends.arrays import Array
from elmo_fast.engine.layers import LayerSelection

# From the number of layers and the sentences' lengths, to (layers, tokens): each vector's row.
Order: TypeAlias = Callable[[int, np.ndarray], np.ndarray]


def by_layer(layers: int, lengths: np.ndarray) -> np.ndarray:
    """The array can be viewed as (layers, tokens, dim)."""
    return np.arange(layers * lengths.sum()).reshape(layers, -1)


def by_sentence(layers: int, lengths: np.ndarray) -> np.ndarray:
    """Each sentence's (layers, tokens, dim) is contiguous, and so needs no copy."""
    starts = np.cumsum(lengths) - lengths
    shifts = (layers - 1) * starts + np.arange(layers)[:, None] * lengths
    return shifts.repeat(lengths, axis=1) + np.arange(lengths.sum())


def sentence_views(
    values: Array, lengths: np.ndarray, selection: LayerSelection
) -> Iterator[Array]:
    """Cut an array that is in the order `by_sentence`."""
    layers, dim = len(selection.groups), values.shape[1]
    for start, end in pairwise([0, *np.cumsum(lengths).tolist()]):
        yield values[layers * start : layers * end].reshape(*selection.axis, end - start, dim)
