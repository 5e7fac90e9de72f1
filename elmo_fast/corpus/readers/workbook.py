"""The cells of an Excel workbook as text, through openpyxl."""

import re
import tempfile
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime, time
from typing import IO, Any

from elmo_fast.corpus.readers.errors import InputError
from elmo_fast.corpus.readers.tables import Row
from elmo_fast.extras import require

_MAX_ROWS = 1_048_576  # Excel's own limit
_MAX_STRINGS = 2_000_000  # openpyxl holds all of a workbook's distinct texts in memory
_MAX_BYTES = 1 << 30  # unpacked
_MAX_INFLATION, _SMALL_BYTES = 200, 2 << 20  # real sheets unpack to 5 to 30 times their size

# XML cannot hold control characters, so a cell has `_x000D_` for CR, and `_x005F_` for an
# underscore that could be mistaken for the start of such an escape. openpyxl undoes only the
# second, after which the two look alike. So we hide it behind a character that no text holds.
_ESCAPED, _UNDERSCORE = re.compile(r"_x(00[01][0-9A-Fa-f])_"), "\ufdd0"
_REPLACEMENTS = {
    b"_x005F_": _UNDERSCORE.encode(),
    # A Strict workbook differs in these names, and openpyxl knows only the usual ones.
    b"purl.oclc.org/ooxml/spreadsheetml/": b"schemas.openxmlformats.org/spreadsheetml/2006/",
    b"purl.oclc.org/ooxml/officeDocument/": b"schemas.openxmlformats.org/officeDocument/2006/",
}
_NEVER_CALCULATED = re.compile(rb'fullCalcOnLoad="(1|true)"')
_FORMULA = re.compile(r'=(?![)=>])(["\d(]|.*([A-Za-z]\(|\b\$?[A-Z]{1,3}\$?\d))|=$')
_PADDED = re.compile("00+")  # the number format that shows 7 as 007


class Uncalculated(str):
    """A formula whose result is not in the file. This is an error only if the cell is read."""

    __slots__ = ()


class Workbook:
    """openpyxl gives either formulas or their stored results, so a formula opens a second view."""

    def __init__(self, file: IO[bytes]) -> None:
        self._openpyxl = require("openpyxl", "xlsx", "Reading .xlsx")
        self._views: dict[bool, Any] = {}
        self._copy = tempfile.TemporaryFile()  # noqa: SIM115
        self._is_calculated = True
        try:
            with _naming_damage():
                self._copy_from(file)
        except BaseException:
            self.close()
            raise

    def sheet_names(self, only_visible: bool = False) -> list[str]:
        sheets = self._view(results=False).worksheets
        return [each.title for each in sheets if each.sheet_state == "visible" or not only_visible]

    def rows(self, name: str) -> Iterator[Row]:
        """Each row has cells as far as the last that is not blank."""
        results = self._cells(name, results=True)
        for number, cells in self._cells(name, results=False):
            filled = [(place, cell) for place, cell in enumerate(cells) if cell.value is not None]
            if any(cell.data_type == "f" for _, cell in filled):
                stored = next(row for place, row in results if place == number)
                texts = {place: self._result(cell, stored[place]) for place, cell in filled}
            else:
                texts = {place: _text(cell) for place, cell in filled}
            width = max((place + 1 for place, text in texts.items() if text.strip()), default=0)
            yield number, [texts.get(place, "") for place in range(width)]

    def close(self) -> None:
        for view in self._views.values():
            view.close()
        self._copy.close()

    def _copy_from(self, file: IO[bytes]) -> None:
        """Apply the limits, and mend what openpyxl would misread, before it sees the file."""
        with (
            zipfile.ZipFile(file) as saved,
            zipfile.ZipFile(self._copy, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as copy,
        ):
            parts = [part for part in saved.infolist() if part.filename.endswith(("xml", "rels"))]
            size, packed = sum(p.file_size for p in parts), sum(p.compress_size for p in parts)
            if size > min(_MAX_BYTES, max(_SMALL_BYTES, _MAX_INFLATION * packed)):
                raise _too_large(None, f"unpacks from {packed:,} to {size:,} bytes")
            strings = 0
            for part in parts:
                with saved.open(part) as reader, copy.open(part.filename, "w") as writer:
                    for data in _whole_tags(reader):
                        strings += data.count(b"<si") + data.count(b":si>") // 2
                        if strings > _MAX_STRINGS:
                            raise _too_large(None, f"has over {_MAX_STRINGS:,} distinct texts")
                        self._is_calculated &= not _NEVER_CALCULATED.search(data)
                        for old, new in _REPLACEMENTS.items():
                            data = data.replace(old, new)
                        writer.write(data)

    def _result(self, cell: Any, stored: Any) -> str:
        """pandas stores any text that begins with "=" as a formula, with no result or with 0."""
        is_missing = stored.value is None and stored.data_type != "str"
        is_missing |= stored.value == 0 and stored.data_type == "n" and not self._is_calculated
        if cell.data_type != "f" or not (is_missing or stored.value == "#NAME?"):
            return _text(stored)
        text = _text(cell)
        return Uncalculated(text) if _FORMULA.match(text) else text

    def _view(self, results: bool) -> Any:
        if results not in self._views:
            with _naming_damage(), warnings.catch_warnings():
                warnings.simplefilter("ignore")  # about styles and other parts that are not read
                self._views[results] = self._openpyxl.load_workbook(
                    self._copy, read_only=True, data_only=results, keep_links=False
                )
        return self._views[results]

    def _cells(self, name: str, results: bool) -> Iterator[tuple[int, Any]]:
        sheet = self._view(results)[name]
        sheet.reset_dimensions()  # some programs store a wrong size, which would cut rows off
        with _naming_damage():
            for number, cells in enumerate(sheet.iter_rows(), 1):
                if number > _MAX_ROWS:
                    raise _too_large(number, f"goes past Excel's limit of {_MAX_ROWS:,} rows")
                yield number, cells


def _whole_tags(reader: IO[bytes]) -> Iterator[bytes]:
    """The XML in pieces that end with a tag, so that no name or escape is cut in two."""
    rest = b""
    while data := reader.read(1 << 20):
        start, end, rest = (rest + data).rpartition(b">")
        if len(rest) > 8 << 20:
            raise _too_large(None, "has a cell of more than 8 MB")
        yield start + end
    yield rest


def _too_large(row: int | None, problem: str) -> InputError:
    return InputError(row, f"the workbook {problem}; save the sheet as CSV")


@contextmanager
def _naming_damage() -> Iterator[None]:
    try:
        yield
    except (MemoryError, InputError):
        raise
    except Exception as error:  # of zipfile, of the XML parser, or a missing part's KeyError
        problem = f"it is not an .xlsx workbook, or is damaged or encrypted ({error})"
        raise InputError(None, problem) from error


def _text(cell: Any) -> str:
    """Text as it was typed. A cell of another type is spelt in the usual way."""
    value = getattr(cell.value, "text", cell.value)  # an array formula keeps its text there
    if isinstance(value, str):
        return _ESCAPED.sub(lambda match: chr(int(match[1], 16)), value).replace(_UNDERSCORE, "_")
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, int | float):
        text = repr(value).removesuffix(".0")
        is_padded = text.isdecimal() and _PADDED.fullmatch(cell.number_format or "")
        return text.zfill(len(cell.number_format)) if is_padded else text
    if isinstance(value, datetime) and value.time() == time():
        return str(value.date())
    return "" if value is None else str(value)
