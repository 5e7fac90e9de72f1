"""How the first records of an input look, when they were not split as they should have been.

A record is a string or a list of tokens, and is not empty. Each public function takes the records
and gives one that shows its kind, or all of them if only together do they show it, or else None.
"""

import re
from collections.abc import Callable
from typing import Any

from elmo_fast.text import scripts
from elmo_fast.text.sequences import are_peptides, is_sequence

SAMPLE = 64  # how many records are looked at

Record = str | list[str]

_LONE_STOP = re.compile(r""" (?:[.!?\u3002]|\.\.\.)(?: ["')]| '')?\Z""")
_RAW_SENTENCE = re.compile(r"[A-Z][a-z']*,?(?: [A-Za-z']+,?)*(?: [a-z']+){2}[.!?]")  # I sat down.
_SENTENCE_END = re.compile(r"[a-z]*[.!?]")


def matching(pattern: str) -> Callable[[list[Record]], Record | None]:
    """For a kind of string that starts with the pattern."""
    match = re.compile(pattern).match
    return lambda records: _most(records, lambda record: isinstance(record, str) and match(record))


def proteins(records: list[Record]) -> Record | None:
    strings = _strings(records)
    return strings[0] if are_peptides(strings) else _most(records, _is_protein)


def unspaced(records: list[Record]) -> Record | None:
    return _most(records, lambda record: scripts.has_unsplit_phrases(_words(record)))


def chinese(records: list[Record]) -> Record | None:
    record = unspaced(records)
    return record if record and scripts.is_chinese("".join(map("".join, records))) else None


def sentences_as_tokens(records: list[Record]) -> Record | None:
    return _most(records, _has_sentences_as_tokens)


def flat_words(records: list[Record]) -> list[str] | None:
    """The words of running text, each given as a sentence. A word list has no stop to end it.

    The end of a longer text is not in the sample, but its words repeat, which a list's do not.
    """
    tokens = _strings(records)
    text, words = " ".join(tokens), [token for token in tokens if token[0].isalpha()]
    if not words or len(text.split()) > len(tokens):
        return None
    if len(tokens) < SAMPLE and (_LONE_STOP.search(text) or _RAW_SENTENCE.fullmatch(text)):
        return tokens
    has_repeats = len(words) > SAMPLE // 4 and len(set(words)) < len(words)
    return tokens if has_repeats and not {".", ",", "\u3002"}.isdisjoint(tokens) else None


def flat_residues(records: list[Record]) -> list[str] | None:
    """A protein's letters, each given as a protein. The alphabet itself has no letter twice."""
    letters = _strings(records)
    return letters if len(set(letters)) < len(letters) == len("".join(letters)) else None


def _most(records: list[Record], test: Callable[[Record], Any]) -> Record | None:
    """One odd record beside one ordinary record is let through. Two beside two are not."""
    found = list(filter(test, records))
    is_enough = 2 * len(found) >= len(records) and len(found) >= min(2, len(records))
    return found[0] if is_enough else None


def _strings(records: list[Record]) -> list[str]:
    """The records if all of them are strings, and otherwise none."""
    strings = [record for record in records if isinstance(record, str)]
    return strings if len(strings) == len(records) else []


def _words(record: Record) -> list[str]:
    return record.split() if isinstance(record, str) else record


def _is_protein(record: Record) -> bool:
    """It may have a header, and be broken into lines or into blocks of ten."""
    words = _words(record)
    return 2 * sum(map(len, filter(is_sequence, words))) > sum(map(len, words))


def _has_sentences_as_tokens(record: Record) -> bool:
    """A name such as "New York" may be one token."""
    if isinstance(record, str):
        return False
    sentences = [
        words
        for words in map(str.split, record)
        if len(words) > 3 or (len(words) > 1 and _SENTENCE_END.fullmatch(words[-1]))
    ]
    return 2 * len(sentences) >= len(record)  # half, for a pair of a sentence and its label
