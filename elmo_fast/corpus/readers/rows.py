"""Splits delimited text into rows of cells, whether a program quoted them or nobody did."""

import csv
import re
from collections.abc import Iterable, Iterator
from itertools import chain

from elmo_fast.corpus.readers.errors import InputError, check_length
from elmo_fast.corpus.readers.lines import Lines
from elmo_fast.corpus.readers.tables import Row
from elmo_fast.decoding import MAX_CHARACTERS

_LINES_AHEAD = 1000  # so many lines show how a file with tabs uses its quotes
_OPENED = r'(?<![^\t\r\n])"[^"]*(?:""[^"]*)*'  # a cell between tabs that begins with a quote
_ENCLOSED = re.compile(_OPENED + r'"(?![^\t\r\n])')
_UNFINISHED = re.compile(_OPENED + r"\Z")
_CHOOSE = "add --keep-quotes if they are all text, or else --csv-quotes"


def read_rows(lines: Lines, delimiter: str, are_quoted: bool | None) -> Iterator[Row]:
    """`lines` keep their ends. If `are_quoted` is None, the lines from the first quote decide."""
    if csv.field_size_limit() < MAX_CHARACTERS:
        csv.field_size_limit(MAX_CHARACTERS)
    spaced_quote = re.compile(f'{re.escape(delimiter)} +"(?!")')  # as in: 1, "Good, cheap"
    is_guess, above = are_quoted is None, ""
    while numbered := next(lines, None):
        number, line = numbered
        if '"' in line and are_quoted is None:
            ahead, is_all = _look_ahead(lines)
            text = "".join([above, line, *(following for _, following in ahead)])
            are_quoted = _are_quoted(number, text if is_all else _UNFINISHED.sub("", text))
            lines = chain(ahead, lines)
        if '"' in line and are_quoted:
            saved = [line]
            cells = _parse(number, saved, lines, delimiter, bool(spaced_quote.search(line)))
            if is_guess and '"' in _ENCLOSED.sub("", "".join(saved)):
                problem = f"earlier cells were enclosed in quotes, but {line!r:.60} has bare ones"
                raise InputError(number, f"{problem}; {_CHOOSE}")
        else:
            cells = line.rstrip("\r\n").split(delimiter)
        # A lone "" is how a table of one column holds an empty text.
        if any(map(str.strip, cells)) or (len(cells) == 1 and line.strip()):
            above = line
            yield number, cells
        else:
            yield number, []


def _parse(number: int, saved: list[str], lines: Lines, delimiter: str, spaced: bool) -> list[str]:
    """Read the row that begins with `saved`, and add to that the further lines that it takes."""

    def row_lines() -> Iterator[str]:
        size = len(saved[0])
        yield saved[0]
        for _, line in lines:
            check_length(number, size := size + len(line))
            saved.append(line)
            yield line

    try:
        reader = csv.reader(row_lines(), delimiter=delimiter, strict=True, skipinitialspace=spaced)
        return next(reader)
    except csv.Error as error:
        problem = f"the quotes do not pair up ({error}); if they are text, add --keep-quotes"
        raise InputError(number, problem) from None


def _look_ahead(lines: Lines) -> tuple[list[tuple[int, str]], bool]:
    """The next lines, and whether they are all that is left."""
    ahead, size = [], 0
    for numbered in lines:
        ahead.append(numbered)
        size += len(numbered[1])
        if len(ahead) >= _LINES_AHEAD or size > MAX_CHARACTERS:
            return ahead, False
    return ahead, True


def _are_quoted(number: int, text: str) -> bool:
    """Spreadsheets and data frames enclose cells between tabs, and corpora do not."""
    enclosed, rest = _ENCLOSED.findall(text), _ENCLOSED.sub("x", text)
    fits_as_text, fits_as_quoted = (_is_even(re.split(r"[\r\n]", t)) for t in (text, rest))
    # A program that encloses cells leaves no quote outside them, and doubles those inside.
    is_text = '"' in rest or (fits_as_text and not fits_as_quoted)
    is_quoted = any('""' in cell[1:-1] for cell in enclosed)
    if not is_text:
        is_excel = len(enclosed) > 1 and "," not in rest and all("," in c for c in enclosed)
        is_quoted |= is_excel or (fits_as_quoted and not fits_as_text)
    if is_text == is_quoted:
        problem = f"the quotes in {enclosed[0]!r:.60} may be text, or may enclose a cell"
        raise InputError(number, f"{problem}; {_CHOOSE}")
    return is_quoted


def _is_even(lines: Iterable[str]) -> bool:
    """Whether every row has as many cells as the others."""
    return len({line.count("\t") for line in lines if line.strip()}) == 1
