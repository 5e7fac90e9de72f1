"""What `Encoder.embed_text` gives for one text."""

from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import numpy as np

from elmo_fast.text.offsets import tokens_in_span

Vectors = TypeVar("Vectors")  # a numpy array, or a tensor if one was asked for


@dataclass(frozen=True, eq=False, repr=False)
class Document(Generic[Vectors]):
    """A text's tokens, where they stand, and their vectors.

    Attributes:
        tokens: as they stand in the text, so that `text[start:end] == token`.
        offsets: (tokens, 2), each token's start and end in code points.
        sentences: (sentences, 2), each sentence's first token and one past its last.
        vectors: (layers, tokens, dim), or (tokens, dim), as from `Encoder.embed`.
    """

    text: str
    tokens: list[str]
    offsets: np.ndarray
    sentences: np.ndarray
    vectors: Vectors

    def span(self, start: int, end: int) -> Vectors:
        """The mean of the vectors of the tokens that `text[start:end]` touches."""
        first, last = tokens_in_span(self.text, self.offsets, start, end)
        vectors: Any = self.vectors
        return vectors[..., first:last, :].mean(-2)

    def __repr__(self) -> str:
        return (
            f"Document({self.text[:30] + '...' * (len(self.text) > 30)!r}, "
            f"tokens={len(self.tokens)}, sentences={len(self.sentences)})"
        )
