"""Gives each distinct token a number, so that later work on a token's string is done only once.

The functions named `..._in_python` stand in for the native ones in an install with no compiler.
"""

from collections import defaultdict
from collections.abc import Callable
from itertools import chain, count, repeat
from typing import Any, NamedTuple

import numpy as np


def count_tokens_in_python(text: str, /) -> int:
    return len(text.split())


def measure_run_in_python(
    records: list, start: int, counter: Callable[[str], int], tokens: int, characters: int, /
) -> tuple[int, int, int]:
    """The end, tokens and characters of the run of split strings that begins at `start`.

    The run ends before a record that is no string, that `counter` gives no tokens for, or that
    would take it past that many `tokens` or `characters`.
    """
    end, run_tokens, run_characters = start, 0, 0
    while end < len(records) and type(text := records[end]) is str:
        if not 0 < (size := counter(text)) <= tokens - run_tokens:
            break
        if len(text) > characters - run_characters:
            break
        end, run_tokens, run_characters = end + 1, run_tokens + size, run_characters + len(text)
    return end, run_tokens, run_characters


def number_tokens_in_python(sentences: list[str | list[str]], /) -> tuple[list[str], Any, Any]:
    split = [s.split() if isinstance(s, str) else s for s in sentences]
    numbers: defaultdict[str, int] = defaultdict(count().__next__)
    tokens = np.fromiter(map(numbers.__getitem__, chain.from_iterable(split)), np.int32)
    return list(numbers), tokens, np.fromiter(map(len, split), np.int64)


class TokenRowsInPython(dict[str | bytes, int]):
    def find(self, keys: list, /) -> Any:
        """Each key's row as an int32, or -1 for a key that was never added."""
        return np.fromiter(map(self.get, keys, repeat(-1)), np.int32, len(keys))

    def add(self, keys: list, first: int, /) -> None:
        self.update(zip(keys, count(first)))


try:
    from elmo_fast._text import TokenRows, count_tokens, measure_run, number_tokens
except ImportError:  # installed with no compiler
    count_tokens, number_tokens = count_tokens_in_python, number_tokens_in_python
    measure_run = measure_run_in_python
    TokenRows = TokenRowsInPython  # type: ignore[assignment, misc]


class NumberedText(NamedTuple):
    distinct: list[str]
    tokens: np.ndarray  # (lengths.sum(),) int32: the sentences end to end, as places in `distinct`
    lengths: np.ndarray  # (sentences,) int64

    @classmethod
    def of(cls, sentences: list[Any]) -> "NumberedText":
        """Each sentence is a list of tokens, or a string that is split at its spaces."""
        distinct, tokens, lengths = number_tokens(sentences)
        return cls(distinct, np.frombuffer(tokens, np.int32), np.frombuffer(lengths, np.int64))

    def sentences(self) -> list[list[str]]:
        tokens = np.array(self.distinct, object)[self.tokens]
        return [part.tolist() for part in np.split(tokens, self.lengths.cumsum())[:-1]]
