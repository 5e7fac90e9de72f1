"""ELMoForManyLangs's vocabulary: code points and whole words, looked up in dictionaries."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from elmo_fast.errors import ModelError
from elmo_fast.model.vocabulary import TokenIds

_UNKNOWN, _FILLER = "<oov>", "<pad>"
_MARKERS = "<bos>", "<eos>"
# The models were trained with these two exchanged.
_BEFORE_WORD, _AFTER_WORD = "<eow>", "<bow>"

REQUIRED_CHARACTERS = (_UNKNOWN, _FILLER, _BEFORE_WORD, _AFTER_WORD, *_MARKERS)
REQUIRED_WORDS = (_UNKNOWN,)


@dataclass(frozen=True)
class DictionaryVocabulary:
    """The dictionaries give rows of the character table, and of the word table if there is one."""

    characters: Mapping[str, int] = field(repr=False)
    words: Mapping[str, int] | None = field(default=None, repr=False)
    width: int = 50

    @property
    def markers(self) -> tuple[str, str]:
        return _MARKERS

    def ids(self, tokens: Sequence[str]) -> TokenIds:
        tokens = [token if token in _MARKERS else token[: self.width - 2] for token in tokens]
        table, unknown = self.characters, self.characters[_UNKNOWN]
        characters = np.full((len(tokens), self.width), table[_FILLER], np.int32)
        for row, token in zip(characters, tokens, strict=True):
            spelling = [_BEFORE_WORD, *([token] if token in _MARKERS else token), _AFTER_WORD]
            row[: len(spelling)] = [table.get(character, unknown) for character in spelling]
        if self.words is None:
            return TokenIds(characters)
        words = [self.words.get(token, self.words[_UNKNOWN]) for token in tokens]
        return TokenIds(characters, np.array(words, np.int32))

    def is_cut(self, token: str) -> bool:
        return len(token) > self.width - 2 and token not in _MARKERS


def check_dictionary(
    source: object, entries: Mapping[str, int], rows: int, required: Sequence[str]
) -> None:
    """Refuse a dictionary that points outside a table of `rows`. `source` names its file."""
    for token in required:
        if token not in entries:
            raise ModelError(f"{source}: there is no entry for {token}")
    for token, row in entries.items():
        if type(row) is not int or not 0 <= row < rows:
            raise ModelError(f"{source}: {token!r} has id {row!r}, but its table has {rows:,} rows")
