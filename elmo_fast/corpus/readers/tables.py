"""Tables of text cells, from CSV, TSV or a workbook: the header, and the records below it."""

from collections.abc import Iterator, Mapping, Sequence
from statistics import median_high
from typing import TypeAlias

from elmo_fast.corpus.readers.columns import TEXT_COLUMNS, Columns, Places
from elmo_fast.corpus.readers.errors import InputError
from elmo_fast.corpus.readers.records import Record

Row: TypeAlias = tuple[int, list[str]]  # its line and its cells; an empty row has no cells

SAMPLE_ROWS = 60  # the header is looked for among the first so many


def names_a_column(cells: Sequence[str], columns: Columns) -> bool:
    """Whether a row holds a name that is asked for, as only a header would."""
    names = [cell.strip().casefold() for cell in cells]
    if not (number := columns.text_number):
        return any(name.strip().casefold() in names for name in columns.text_names)
    asked = [name for name in (columns.id, columns.sentence, *columns.others) if name]
    return "".join(names[number - 1 : number]) in TEXT_COLUMNS or any(
        name.casefold() in names for name in asked if not name.isdecimal()
    )


def find_header(
    samples: Mapping[str, Sequence[Row]], columns: Columns, has_header: bool | None
) -> tuple[str, int] | None:
    """The sample in which a name shows the header, and that header's line.

    The samples are ways to read the file's top, such as one for each delimiter, best first.
    """
    found = [(key, line) for key, rows in samples.items() for line in _headers(rows, columns)]
    if has_header is False or not found:
        return None
    first, last = min(line for _, line in found), max(line for _, line in found)
    if first < last and not has_header:
        problem = (
            f"either this or line {first} is the header; add --skip-rows {last - 1} if this is"
        )
        raise InputError(last, f"{problem}, or else --header")
    return next(header for header in found if header[1] == first)


def _headers(sample: Sequence[Row], columns: Columns) -> Iterator[int]:
    """The lines that name the column and have only titles above them.

    A title fills fewer cells than the header and most rows below it, so no data is taken for one.
    """
    widths = [_filled(cells) for _, cells in sample]
    for place, (line, cells) in enumerate(sample):
        if names_a_column(cells, columns):
            table_width = min(widths[place], _usual_width(sample[place + 1 :]))
            is_numbered = "".join(cells).strip()[:1].isdigit()
            if place == 0 or (max(widths[:place]) < table_width and not is_numbered):
                yield line


def _usual_width(rows: Sequence[Row]) -> int:
    return median_high([_filled(cells) for _, cells in rows] or [0])


def _filled(cells: list[str]) -> int:
    """A title such as "Reviews, 2024" is one cell, although its comma splits it."""
    return sum(bool(cell.strip()) and (i == 0 or cell[0] != " ") for i, cell in enumerate(cells))


def unknown_header(sample: Sequence[Row], columns: Columns) -> InputError:
    """The error for a table whose header neither its names nor the user have shown."""
    first = sample[0][1]
    for line, cells in sample[1:]:
        if names_a_column(cells, columns):
            return InputError(
                line,
                f"{cells!r:.80} may be the header, or may be data. If all above it is a title, add "
                f"--skip-rows {line - 1}; or else give --column, from {first!r:.200}, or --header",
            )
    # A missing column is the more useful thing to hear of. The fullest row is likely the header.
    line, cells = max(sample, key=lambda row: min(_filled(row[1]), _usual_width(sample)))
    columns.places(cells, line)
    return InputError(
        sample[0][0],
        f"the first row, {first!r:.80}, may be a header or a record; "
        "add --header or --no-header, or give the column's name with --column",
    )


def table_records(rows: Iterator[Row], places: Places, header: Row | None) -> Iterator[Record]:
    """The records in the rows below the header. Each row must reach the wanted columns."""
    # Tables that were joined by `cat` repeat their header.
    repeated = header[1] if header and _filled(header[1]) > 1 else None
    text, name, sentence, others = places
    for row, (line, cells) in enumerate(rows):
        if cells and cells != repeated:
            yield Record(
                line,
                cells[text],
                None if name is None else cells[name].strip(),
                None,
                row,
                tuple(cells[place] for place in others) if others else (),
                cells[sentence] if sentence is not None and sentence < len(cells) else None,
            )
