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
    r"(?:O|[BIESLU]-[A-Za-z][\w.-]*|NNP?S?|VB[DGNPZ]?|JJ[RS]?|RB[RS]?|PRP\$?|DT|IN|CC|CD|TO|MD|[.,]"
    r"|NOUN|PROPN|VERB|AUX|ADJ|ADV|ADP|DET|PRON|NUM|PART|[CS]CONJ|PUNCT)"
)
_TAG = re.compile(TAG)
_TAGS_THAT_ARE_WORDS = frozenset([".", ",", "IN", "TO", "CD", "MD"])  # as in "RAIN IN SPAIN ."
_NAME = r'"?[A-Za-z_][\w #-]{0,30}"?'  # of a column


def most_match(pattern: str) -> Finder:
    """For a kind in which most lines start with the pattern."""
    starts = re.compile(pattern).match

    def find(lines: list[str]) -> str | None:
        found = list(filter(starts, lines))
        return found[0] if 2 * len(found) > len(lines) else None

    return find


_json_lines = most_match(_JSON.pattern)
_conllu_rows = most_match(r"\d+(?:[-.]\d+)?(?:\t[^\t]+){9}")


def conllu(lines: list[str]) -> str | None:
    return _conllu_rows([line for line in lines if not line.startswith("#")])


def conll(lines: list[str]) -> str | None:
    """A word on each line, with as many fields as the other lines, and one column of tags."""
    lines = [line for line in lines if not line.startswith("# ")]
    rows = _of_one_width([line.split() for line in lines])
    for column in list(zip(*rows, strict=True))[1:]:
        tags = list(filter(_TAG.fullmatch, column))
        if 3 * len(tags) > 2 * len(column) and not _TAGS_THAT_ARE_WORDS.issuperset(tags):
            return lines[0]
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
    if lines[0].endswith((",", "[", "{")) and _JSON.match(start := " ".join(lines[:4])):
        return start
    return _json_lines(lines)


def labelled(lines: list[str]) -> str | None:
    """Each line starts with its class. A numbered list would not have several zeros."""
    if not all(re.match(r"\d[,;:]? (?!- )", line) for line in lines):
        return None
    return lines[0] if 1 < sum(line[0] == "0" for line in lines) < len(lines) else None


def header(lines: list[str]) -> str | None:
    """Shows a table even if a space follows each delimiter, as it would in prose."""
    names = re.split(r" ?[,;|] ?", lines[0].lower())
    are_names = len(names) > 1 and all(map(str.isidentifier, names))
    return lines[0] if are_names and not {"text", "sentence", "label"}.isdisjoint(names) else None


def subtitles(lines: list[str]) -> str | None:
    return next((line for line in lines[:3] if re.match(r"[\d:.,]{9,12} --> \d", line)), None)


def markup(lines: list[str]) -> str | None:
    return lines[0] if re.match(r"(?i)<(?:\?xml |!doctype |html\b)", lines[0]) else None


def separated_by(delimiter: str) -> Finder:
    """For rows with as many cells each. Unlike in prose, no space follows the delimiter."""
    tight = re.compile(rf"[{delimiter}](?!\s|\d{{3}}\b|[\"']?$|[\"')]\s)|\D[{delimiter}]\d").search
    is_header = re.compile(rf"[{delimiter}]?{_NAME}(?:[{delimiter}]{_NAME})+").fullmatch

    def find(lines: list[str]) -> str | None:
        found = list(filter(tight, lines))
        # Under a header, most lines may lack the delimiter, if cells run over several lines.
        if not found or (4 * len(found) <= 3 * len(lines) and not is_header(lines[0])):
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
