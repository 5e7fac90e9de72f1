"""The words whose uses are looked for."""

import unicodedata
from collections.abc import Iterable, Sequence

from elmo_fast.text.quotes import plain_quotes


class Targets:
    """A curly apostrophe matches a straight one, and an accent matches however it is stored."""

    def __init__(self, words: str | Iterable[str], ignore_case: bool = False) -> None:
        self.words = list(dict.fromkeys([words] if isinstance(words, str) else words))
        self.ignore_case = ignore_case
        if not self.words:
            raise ValueError("the list of words is empty; give at least one word to look for")
        self._by_key: dict[str, str] = {}
        for word in self.words:
            if not isinstance(word, str):
                raise TypeError(f"the words hold {word!r:.40}; expected strings")
            if word.split() != [word]:
                raise ValueError(f"{word!r:.40} is not one word; each must be a single token")
            if (other := self._by_key.setdefault(self._key(word), word)) != word:
                raise ValueError(f"{other!r} and {word!r} would match the same tokens; keep one")

    def find(self, tokens: Sequence[str]) -> dict[int, str]:
        """The word at each position that has one."""
        # Most sentences have none, so they are ruled out with no Python for each token.
        if self._by_key.keys().isdisjoint(self._key(" ".join(tokens)).split(" ")):
            return {}
        words = (self._by_key.get(self._key(token)) for token in tokens)
        return {position: word for position, word in enumerate(words) if word is not None}

    def _key(self, text: str) -> str:
        text = text.casefold() if self.ignore_case else text
        return unicodedata.normalize("NFC", plain_quotes(text))
