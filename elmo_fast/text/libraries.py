"""The tokenizers that come from other libraries: Moses, spaCy and jieba."""

import re
from collections.abc import Callable
from functools import partial
from typing import Any

from elmo_fast.extras import require
from elmo_fast.text.quotes import plain_quotes

LIBRARIES = {"moses": "sacremoses", "spacy": "spacy", "jieba": "jieba"}

_MOST_SPACY_WORDS = 200_000  # it keeps every word that it has seen, at about 500 bytes each

# Each library takes time that grows with the square of a run's length, for some runs without a
# space. So a longer run than this is first cut into pieces, after a mark where there is one.
_LONGEST_RUN = 256
_LONG_RUN = re.compile(rf"(?<!\S)\S{{{_LONGEST_RUN + 1},}}")
_PIECE_OF_RUN = re.compile(rf".{{1,{_LONGEST_RUN}}}(?:\Z|(?<=\W))|.{{{_LONGEST_RUN}}}")


def library_of(name: str) -> Any:
    return require(LIBRARIES[name], name, f"The {name} tokenizer")


def load_library_tokenizer(name: str, language: str) -> Callable[[str], list[str]]:
    split = (
        _jieba() if name == "jieba" else _moses(language) if name == "moses" else _Spacy(language)
    )
    return lambda text: split(_cut_long_runs(text))


def _cut_long_runs(text: str) -> str:
    if len(text) <= _LONGEST_RUN:
        return text
    return _LONG_RUN.sub(lambda run: " ".join(_PIECE_OF_RUN.findall(run[0])), text)


def _moses(language: str) -> Callable[[str], list[str]]:
    moses = library_of("moses")
    # For a language that it does not know, Moses would silently use English rules.
    known = sorted(set(moses.corpus.NonbreakingPrefixes().available_langs.values()))
    if language not in known:
        raise ValueError(f"moses has no language {language!r}; choose from {', '.join(known)}")
    tokenize = moses.MosesTokenizer(language).tokenize
    return lambda text: tokenize(plain_quotes(text), escape=False)


class _Spacy:
    def __init__(self, language: str) -> None:
        self._blank = partial(library_of("spacy").blank, language)
        try:
            self._pipeline = self._blank()
        except ImportError as error:  # an unknown language, or one that needs another library
            raise ValueError(f"spacy cannot split the language {language!r}: {error}") from error

    def __call__(self, text: str) -> list[str]:
        if len(self._pipeline.vocab) > _MOST_SPACY_WORDS:
            self._pipeline = self._blank()
        document = self._pipeline.tokenizer(plain_quotes(text))
        return [word for token in document if (word := token.text.strip())]


def _jieba() -> Callable[[str], list[str]]:
    cutter = library_of("jieba").Tokenizer()
    # Left to start by itself, it prints, and loads whatever /tmp/jieba.cache holds.
    cutter.FREQ, cutter.total = cutter.gen_pfdict(cutter.get_dict_file())
    cutter.initialized = True
    return lambda text: list(filter(str.strip, cutter.cut(text)))
