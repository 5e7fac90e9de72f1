"""What `Encoder.occurrences` gives."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True, eq=False, repr=False)
class Occurrences:
    """Every use of some words, as columns with a row for each use, in the text's order.

    Attributes:
        word: the word that was found, as it stands in the list that was asked for.
        sentence: the index of its sentence.
        position: its index in `tokens`.
        tokens: the tokens of its sentence.
        vectors: (uses, dim), or (uses, layers, dim).
    """

    word: np.ndarray
    sentence: np.ndarray
    position: np.ndarray
    tokens: list[list[str]]
    vectors: np.ndarray

    def __len__(self) -> int:
        return len(self.word)

    def __repr__(self) -> str:
        return f"Occurrences(uses={len(self)}, words={len(set(self.word))})"
