"""What the engine gives: consecutive records, with one array for all their vectors."""

from collections.abc import Iterable, Iterator
from itertools import islice, pairwise
from typing import Any, NamedTuple

import numpy as np

from elmo_fast.backends.arrays import Array
from elmo_fast.engine.request import sentence_counts
from elmo_fast.text.numbering import NumberedText


class Block(NamedTuple):
    """`values` is (layers, tokens, dim), or (records, layers, dim) if `pooled`.

    A single layer or a reduction has no layer axis.
    """

    records: list[Any]  # as they were given
    text: NumberedText  # their sentences, as the model read them
    lengths: np.ndarray  # (records,) how many of each one's tokens were wanted
    pooled: bool
    values: Array
    copies: Iterable[np.ndarray] = ()  # if asked for: `views` on the host, contiguous; read once

    def views(self) -> Iterator[Array]:
        """Each record's part of `values`."""
        if self.pooled:
            return iter(self.values)
        values, bounds = self.values, pairwise([0, *self.lengths.cumsum().tolist()])
        return (values[..., start:end, :] for start, end in bounds)

    def sentences(self) -> Iterator[list[list[str]]]:
        """Each record's sentences, as lists of tokens."""
        sentences = iter(self.text.sentences())
        return (list(islice(sentences, count)) for count in sentence_counts(self.records))
