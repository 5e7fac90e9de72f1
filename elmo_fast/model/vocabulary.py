"""From tokens to the ids that the token encoder looks up."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np


class TokenIds(NamedTuple):
    characters: np.ndarray  # (tokens, width) int32: rows of the character table
    words: np.ndarray | None = None  # (tokens,) int32: rows of the word table, if there is one

    def take(self, rows: slice | np.ndarray) -> "TokenIds":
        return TokenIds(self.characters[rows], None if self.words is None else self.words[rows])


class Vocabulary(Protocol):
    @property
    def markers(self) -> tuple[str, str]:
        """The tokens that open and close a sentence."""

    def ids(self, tokens: Sequence[str]) -> TokenIds: ...

    def is_cut(self, token: str) -> bool:
        """Whether the token is too long for the model to see all of it."""


# bilm-tf's characters after the 256 bytes
BEGIN_SENTENCE, END_SENTENCE, BEGIN_WORD, END_WORD, FILLER = range(256, 261)


@dataclass(frozen=True)
class ByteVocabulary:
    """bilm-tf's: a token is its UTF-8 bytes. Ids are one higher, as row 0 is AllenNLP's padding."""

    width: int = 50

    @property
    def markers(self) -> tuple[str, str]:
        return "<S>", "</S>"

    def ids(self, tokens: Sequence[str]) -> TokenIds:
        room = self.width - 2
        spellings = [token.encode("utf-8", "ignore")[:room] for token in tokens]
        lengths = np.fromiter(map(len, spellings), np.int64, len(spellings))
        characters = np.full((len(tokens), self.width), FILLER, np.int32)
        characters[:, 0] = BEGIN_WORD
        characters[:, 1:-1][np.arange(room) < lengths[:, None]] = np.frombuffer(
            b"".join(spellings), np.uint8
        )
        characters[np.arange(len(tokens)), lengths + 1] = END_WORD

        marker_characters = dict(zip(self.markers, (BEGIN_SENTENCE, END_SENTENCE), strict=True))
        for row, token in enumerate(tokens):
            if token in marker_characters:
                characters[row, 1:] = FILLER
                characters[row, 1:3] = marker_characters[token], END_WORD
        return TokenIds(characters + 1)

    def is_cut(self, token: str) -> bool:
        return len(token.encode("utf-8", "ignore")) > self.width - 2 and token not in self.markers
