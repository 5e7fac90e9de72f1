"""Excel workbooks: choosing the sheet, and reading it as a table."""

from collections.abc import Iterator
from contextlib import closing
from itertools import chain, dropwhile, islice

from elmo_fast.corpus.readers.columns import Columns
from elmo_fast.corpus.readers.errors import InputError, check_length
from elmo_fast.corpus.readers.records import Record
from elmo_fast.corpus.readers.streams import open_seekable
from elmo_fast.corpus.readers.tables import (
    SAMPLE_ROWS,
    Row,
    find_header,
    names_a_column,
    table_records,
    unknown_header,
)
from elmo_fast.corpus.readers.workbook import Uncalculated, Workbook
from elmo_fast.files import Source


def read_xlsx(
    source: Source, sheet: str | None, columns: Columns, has_header: bool | None, skip_rows: int
) -> Iterator[Record]:
    with open_seekable(source) as file, closing(Workbook(file)) as book:
        name = _only_sheet(book, columns) if sheet is None else _named_sheet(book, sheet)
        top, rows = _top(islice(book.rows(name), skip_rows, None))
        if not (sample := [row for row in top if row[1]]):
            return
        if header := find_header({name: sample}, columns, has_header):
            top, has_header = [row for row in top if row[0] >= header[1]], True
        elif has_header is None:
            raise unknown_header(sample, columns)
        # A sheet does not store the blank cells at a row's end.
        width = len(top[0][1]) if has_header else max(len(cells) for _, cells in sample)
        rows = ((n, cells and cells + [""] * (width - len(cells))) for n, cells in chain(top, rows))
        first = next(rows)
        places = columns.places(first[1], first[0], has_header)
        rows = rows if has_header else chain([first], rows)
        yield from table_records(_checked(rows, places.used), places, first if has_header else None)


def _checked(rows: Iterator[Row], places: list[int]) -> Iterator[Row]:
    for number, cells in rows:
        for cell in (cells[place] for place in places if cells):
            check_length(number, len(cell))
            if isinstance(cell, Uncalculated):
                problem = f"the formula {cell!r:.60} has no stored result"
                raise InputError(number, f"{problem}; open the workbook in Excel and save it")
        yield number, cells


def _top(rows: Iterator[Row]) -> tuple[list[Row], Iterator[Row]]:
    """A sample that begins with the first row that is not empty, and the rows after it."""
    rows = dropwhile(lambda row: not row[1], rows)
    return list(islice(rows, SAMPLE_ROWS)), rows


def _named_sheet(book: Workbook, wanted: str) -> str:
    if wanted in (names := book.sheet_names()):
        return wanted
    if wanted.isdecimal() and 1 <= int(wanted) <= len(names):
        return names[int(wanted) - 1]
    raise InputError(None, f"there is no sheet {wanted!r} among {names!r:.200}")


def _only_sheet(book: Workbook, columns: Columns) -> str:
    """The one visible sheet that has the column, or that has anything at all."""
    if not (names := book.sheet_names(only_visible=True) or book.sheet_names()):
        raise InputError(None, "the workbook has no sheet of cells")
    tops = {name: top for name in names if (top := _top(book.rows(name))[0])}
    naming = [n for n, top in tops.items() if any(names_a_column(c, columns) for _, c in top)]
    possible = list(tops) if columns.text_number or not naming else naming
    if len(possible) > 1:
        raise InputError(None, f"choose a sheet with --sheet, from {possible!r:.200}")
    return (possible or names)[0]
