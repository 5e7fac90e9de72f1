"""How the first lines of each kind of file look, when they are read as plain text.

Each function takes the lines that are not blank, and gives one that shows the kind, or None.
"""

import csv
import re
from collections import Counter
from collections.abc import Callable

from elmo_fast.text.sequences import is_sequence

Finder = Callable[[list[str]], str | None]

_RESIDUES = re.compile(r"[A-Za-z.*-]+")
_JSON = re.compile(r'(?:\[\s*)*\{\s*"[^"]*"\s*:|(?:\[\s*)+"[^"]*"\s*[,\]]')
# The tags of named entities, of the Penn Treebank and of Universal Dependencies.
TAG = (
    r"(?:O|[BIESLU]-[\w.-]+|NNP?S?|VB[DGNPZ]?|JJ[RS]?|RB[RS]?|PRP\$?|DT|IN|CC|CD|TO|MD|[.,]"
    r"|NOUN|PROPN|VERB|AUX|ADJ|ADV|ADP|DET|PRON|NUM|PART|[CS]CONJ|PUNCT)"
)
_TAG = re.compile(TAG)


def most_match(pattern: str) -> Finder:
    """For a kind in which most lines start with the pattern."""
    starts = re.compile(pattern).match

    def find(lines: list[str]) -> str | None:
        found = list(filter(starts, lines))
        return found[0] if 2 * len(found) > len(lines) else None

    return find


def conllu(lines: list[str]) -> str | None:
    rows = [line for line in lines if not line.startswith("#")]
    return most_match(r"\d+(?:[-.]\d+)?(?:\t[^\t]+){9}")(rows)


def conll(lines: list[str]) -> str | None:
    """A word on each line, with as many fields as the other lines, and one column of tags."""
    rows = _of_one_width([line.split() for line in lines if not line.startswith("# ")])
    for column in list(zip(*rows, strict=True))[1:]:
        tags = list(filter(_TAG.fullmatch, column))
        # Split sentences of one length all end in a stop, which is a tag too.
        if 3 * len(tags) > 2 * len(column) and sum(tag not in ".," for tag in tags) > len(rows) / 2:
            return " ".join(rows[0])
    return None


def fasta(lines: list[str]) -> str | None:
    """Unlike in quoted mail, the lines that do not start with ">" are all residues."""
    lines = [line for line in lines if not line.startswith((";", "#"))]
    rest = [line for line in lines if not line.startswith(">")]
    if not rest or not lines[0].startswith(">") or not all(map(_RESIDUES.fullmatch, rest)):
        return None
    is_plain = not lines[0].startswith("> ") and "".join(rest).isupper()
    return lines[0] if is_plain or any(map(is_sequence, rest)) else None


def json(lines: list[str]) -> str | None:
    """One value over many lines, or a value on each line."""
    if lines[0] in ("[", "{", "[{") and _JSON.match(start := " ".join(lines[:4])):
        return start
    if lines[0].endswith((",", "[", "{")) and _JSON.match(lines[0]):
        return lines[0]
    return most_match(_JSON.pattern)(lines)


def tab_separated(lines: list[str]) -> str | None:
    return most_match(r"[^\t]+\t")(lines)


def separated_by(delimiter: str) -> Finder:
    """For rows with as many cells each. Unlike in prose, no space follows the delimiter."""
    tight = re.compile(rf"[{delimiter}](?!\s|\d{{3}}\b|[\"']?$|[\"')]\s)|\D[{delimiter}]\d").search

    def find(lines: list[str]) -> str | None:
        found = list(filter(tight, lines))
        if 4 * len(found) <= 3 * len(lines):
            return None
        try:
            rows = _of_one_width(list(csv.reader(lines, delimiter=delimiter)))
        except csv.Error:
            return None
        return found[0] if rows else None

    return find


def _of_one_width(rows: list[list[str]]) -> list[list[str]]:
    """If nearly all the rows have the same number of cells, and it is two or more, those rows."""
    if len(rows) < 2:
        return []
    [(width, count)] = Counter(map(len, rows)).most_common(1)
    return [row for row in rows if len(row) == width > 1] if 4 * count > 3 * len(rows) else []
