"""CSV and TSV: finding the delimiter and the header, or refusing to guess."""

import io
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain, dropwhile, islice
from typing import NamedTuple

from elmo_fast.corpus.readers.columns import Columns
from elmo_fast.corpus.readers.errors import InputError, check_length
from elmo_fast.corpus.readers.lines import Lines
from elmo_fast.corpus.readers.records import Record
from elmo_fast.corpus.readers.rows import read_rows
from elmo_fast.corpus.readers.tables import (
    SAMPLE_ROWS,
    Row,
    find_header,
    table_records,
    unknown_header,
)

_DELIMITERS = ",;\t|"  # spreadsheets save "CSV" with any of these
_WHOLE_LINES = "\x1f"  # as a delimiter, for a table of one column whose commas are text
_EXCEL_DELIMITER = re.compile(r'"?sep=([^"\r\n])"?\s*')


class Dialect(NamedTuple):
    """What the format and the options say. None leaves it to the file."""

    is_tsv: bool
    delimiter: str | None
    are_quoted: bool | None
    has_header: bool | None
    skip_rows: int


def read_delimited(blocks: Iterable[str], dialect: Dialect, columns: Columns) -> Iterator[Record]:
    lines: Lines = islice(_lines(blocks), dialect.skip_rows, None)
    lines = dropwhile(lambda line: not line[1].strip(" \r\n" + _DELIMITERS), lines)
    sample = list(islice(lines, SAMPLE_ROWS))
    if sample and (stated := _EXCEL_DELIMITER.fullmatch(sample[0][1])):
        dialect = dialect._replace(delimiter=dialect.delimiter or stated[1])
        del sample[0]
    marks = dialect.delimiter or ("\t" if dialect.is_tsv else "") + _DELIMITERS
    samples = {mark: _sample_rows(sample, mark, dialect) for mark in marks}
    if not (samples := {mark: rows for mark, rows in samples.items() if rows}):
        return
    delimiter, start, has_header = _layout(samples, dialect, columns)

    sample = [line for line in sample if line[0] >= start]
    are_quoted = dialect.are_quoted
    if are_quoted is None and (delimiter != "\t" or (has_header and _is_enclosed(sample[0][1]))):
        are_quoted = True
    rows = read_rows(chain(sample, lines), delimiter, are_quoted)
    first = next(rows)
    places = columns.places(first[1], start, has_header)
    needed = max((places if columns.sentence else places._replace(sentence=None)).used) + 1
    rows = _whole(rows if has_header else chain([first], rows), first, needed, delimiter)
    yield from table_records(rows, places, first if has_header else None)


def _lines(blocks: Iterable[str]) -> Lines:
    """With their ends, which are part of a cell that spans lines."""
    lines = chain.from_iterable(io.StringIO(block, newline="") for block in blocks)
    for number, line in enumerate(lines, 1):
        check_length(number, len(line.rstrip("\r\n")))
        yield number, line


def _sample_rows(sample: list[tuple[int, str]], delimiter: str, dialect: Dialect) -> list[Row]:
    """The rows that are not empty. Quotes that fail here get their error when the file is read."""
    rows: list[Row] = []
    with suppress(InputError):
        rows.extend(read_rows(iter(sample), delimiter, dialect.are_quoted is not False))
        return [row for row in rows if row[1]]
    rest = [line for line in sample if not rows or line[0] > rows[-1][0]]
    return [row for row in chain(rows, read_rows(iter(rest), delimiter, False)) if row[1]]


def _layout(
    samples: dict[str, list[Row]], dialect: Dialect, columns: Columns
) -> tuple[str, int, bool]:
    """The delimiter, the table's first line, and whether that line is a header."""
    if header := find_header(samples, columns, dialect.has_header):
        mark, line = header
        if len(dict(samples[mark])[line]) == 1 and not (dialect.delimiter or dialect.is_tsv):
            mark = _WHOLE_LINES
        return mark, line, True
    widest = max(samples.values(), key=lambda rows: min(len(cells) for _, cells in rows[-3:]))
    if dialect.has_header is None:
        raise unknown_header(widest, columns)
    mark = dialect.delimiter or ("\t" if dialect.is_tsv else _sure_delimiter(samples, columns))
    return mark, samples.get(mark, widest)[0][0], dialect.has_header


def _sure_delimiter(samples: dict[str, list[Row]], columns: Columns) -> str:
    """For a CSV file whose first row has no known name to show where its cells end."""
    present = [mark for mark, rows in samples.items() if len(rows[0][1]) > 1]
    if not present or "\t" in present:
        return "\t" if present else _WHOLE_LINES
    even = [mark for mark in present if len({len(cells) for _, cells in samples[mark]}) == 1]
    # A space follows a comma in prose. It may be a delimiter only if a later column is wanted.
    tight = [m for m in even if any(c[:1] != " " for _, cells in samples[m] for c in cells[1:])]
    sure = tight if tight or columns.text_number == 1 else even
    if len(sure) != 1:
        raise InputError(
            samples[present[0]][0][0],
            f"{' and '.join(map(repr, present))} may be text, or may separate cells; "
            "name the delimiter with --delimiter (tab, if each whole line is one cell)",
        )
    return sure[0]


def _is_enclosed(header: str) -> bool:
    return any(re.fullmatch(r'"[^"]*"', cell) for cell in header.rstrip("\r\n").split("\t"))


def _whole(rows: Iterator[Row], first: Row, needed: int, delimiter: str) -> Iterator[Row]:
    """Refuse a row whose cells have slipped out of their columns."""
    width = len(first[1])
    for number, cells in rows:
        if cells and (len(cells) < needed or any(map(str.strip, cells[width:]))):
            raise InputError(
                number,
                f"the row has {len(cells)} cells, but line {first[0]} has {width}: {cells!r:.80}; "
                f"a cell that holds {delimiter!r} or a line end needs double quotes",
            )
        yield number, cells
