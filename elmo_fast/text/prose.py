"""Running text as sentences of tokens, each with its place in the text."""

import re
from collections.abc import Iterator
from itertools import chain, pairwise
from typing import NamedTuple

import numpy as np

from elmo_fast.text.offsets import token_offsets
from elmo_fast.text.quotes import plain_quotes
from elmo_fast.text.sentences import Tokenizer, tokens_of
from elmo_fast.text.tokenizers import TOKENIZERS_WITH_LANGUAGE, NamedTokenizer
from elmo_fast.text.words import TITLES

# The marks that end a sentence: Latin, then Armenian, Arabic, Urdu, Devanagari, Myanmar, Ethiopic
# and Khmer.
_STOPS = ".!?\u2026\u203c\u2047-\u2049\u0589\u061f\u06d4\u0964\u0965\u104b\u1362\u1367\u17d4"
_WIDE_STOPS = "\u3002\uff01\uff1f\uff61"  # Chinese and Japanese, which no space follows
_CLOSERS = r")\]}\u2019\u201d\u00bb\u203a\u300d\u300f\u300b\u3011\uff09"
_LINE_END = r"(?:\r\n|\r(?!\n)|\n)"
_POSSIBLE_END = re.compile(
    rf"""
      (?<![{_STOPS}]) (?P<stop>[{_STOPS}]+)
      (?P<closers>(?:[{_CLOSERS}"'\u2018\u201c\u00ab] | [ \u00a0\u202f][{_CLOSERS}](?!\w))*)
      (?=\s+(?P<next>\S))
    | [{_WIDE_STOPS}] (?:[{_WIDE_STOPS}] | \ ?[{_CLOSERS}])*
    | {_LINE_END}[^\S\r\n]*{_LINE_END} | [\f\u2029]
    """,
    re.VERBOSE,
)
# An initial, letters with stops between them, or a title.
_ABBREVIATION = re.compile(r"\W*(?:(?!I\.)(?:[^\W\d]\.)+|(?:Mrs?|Ms|Dr|Prof|St|vs)\.)")
_LONGEST_ABBREVIATION = 20
_LIST_NUMBER = re.compile(r"\n[ \t]*\d{1,2}\.\Z")


class SplitText(NamedTuple):
    sentences: list[list[str]]  # the tokens as the model reads them; no sentence is empty
    offsets: np.ndarray  # (tokens, 2) int64, in code points

    def tokens(self, text: str) -> list[str]:
        """The tokens as they stand in the text, with any curly quotes."""
        return [text[start:end] for start, end in self.offsets.tolist()]

    def sentence_bounds(self) -> np.ndarray:
        """(sentences, 2) int64: the first token, and one past the last."""
        lengths = np.fromiter(map(len, self.sentences), np.int64)
        ends = lengths.cumsum()
        return np.stack([ends - lengths, ends], axis=1)


def split_text(text: str, tokenizer: Tokenizer) -> SplitText:
    """Finds the sentences, and gives each to the tokenizer by itself, with plain quotes."""
    plain = plain_quotes(text)
    sentences: list[list[str]] = []
    offsets = [np.empty((0, 2), np.int64)]
    for start, end in sentence_spans(text, tokenizer):
        sentence = plain[start:end]
        if tokens := tokens_of(sentence, len(sentences), tokenizer)[0]:
            sentences.append(tokens)
            offsets.append(token_offsets(sentence, tokens) + start)
    return SplitText(sentences, np.concatenate(offsets))


def sentence_spans(text: str, tokenizer: Tokenizer) -> Iterator[tuple[int, int]]:
    """Each sentence's start and end, without the whitespace around it.

    A sentence ends at a blank line, or after its stop and any closing quotes or brackets.
    """
    ends = (m.end() for m in _POSSIBLE_END.finditer(text) if _ends_sentence(m, tokenizer))
    for start, end in pairwise(chain([0], ends, [len(text)])):
        if rest := text[start:end].lstrip():
            yield end - len(rest), end - len(rest) + len(rest.rstrip())


def _ends_sentence(match: re.Match[str], tokenizer: Tokenizer) -> bool:
    stop, following = match["stop"], match["next"]
    if stop is None:
        return True
    if following in ",;:.!?":
        return False
    if match["closers"] or stop.endswith(("..", "\u2026")):
        return not following.islower()  # "Stop!" she said
    if stop != ".":
        return True
    start = match.end() - _LONGEST_ABBREVIATION
    before = "\n" * (start <= 0) + match.string[max(0, start) : match.end()]
    return not (
        _LIST_NUMBER.search(before) or _is_abbreviation(before.split()[-1], following, tokenizer)
    )


def _is_abbreviation(word: str, following: str, tokenizer: Tokenizer) -> bool:
    if _ABBREVIATION.fullmatch(word):
        return True
    name = tokenizer.name if isinstance(tokenizer, NamedTokenizer) else None
    if name == "words":
        # "Inc." and "etc." often end a sentence, and then a capital follows. A title never does.
        stem = tokenizer(word)[-1].removesuffix(".")
        return stem[-1:].isalpha() and (not following.isupper() or stem in TITLES.split("|"))
    # Moses and spaCy know their language's abbreviations, and leave the stop on them.
    return name in TOKENIZERS_WITH_LANGUAGE and tokenizer(word)[-1] != "."
