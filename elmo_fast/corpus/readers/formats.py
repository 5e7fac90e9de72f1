"""Which reader a file needs, and which options go with it."""

import os
import re
from collections.abc import Iterator
from dataclasses import asdict, dataclass, fields, replace
from pathlib import Path, PurePath
from typing import Any

from elmo_fast.corpus.readers import sentences
from elmo_fast.corpus.readers.columns import Columns
from elmo_fast.corpus.readers.conll import read_conll, read_conllu
from elmo_fast.corpus.readers.delimited import Dialect, read_delimited
from elmo_fast.corpus.readers.errors import InputError, naming
from elmo_fast.corpus.readers.fasta import read_fasta
from elmo_fast.corpus.readers.folders import files_in
from elmo_fast.corpus.readers.json_records import read_json
from elmo_fast.corpus.readers.lines import numbered_lines, split_lines, text_blocks
from elmo_fast.corpus.readers.parquet import column_types, read_parquet
from elmo_fast.corpus.readers.records import Record, Records, in_blocks
from elmo_fast.corpus.readers.streams import COMPRESSED_SUFFIX
from elmo_fast.corpus.readers.xlsx import read_xlsx
from elmo_fast.files import STANDARD_INPUT, Source, is_file

SUFFIXES = {
    "text": (".txt",),
    "conllu": (".conllu", ".conllup"),
    "conll": (".conll", ".conllx", ".iob", ".iob2", ".bio"),
    "jsonl": (".jsonl", ".ndjson"),
    "json": (".json",),
    "csv": (".csv",),
    "tsv": (".tsv", ".tab"),
    "xlsx": (".xlsx", ".xlsm"),
    "parquet": (".parquet", ".parq", ".pq"),
    "fasta": (".fasta", ".fa", ".faa", ".fas", ".fna", ".fsa", ".pep", ".a2m", ".a3m", ".afa"),
}
_DELIMITED = ("csv", "tsv")
_WITH_ROWS = (*_DELIMITED, "xlsx")
_WITH_COLUMNS = ("jsonl", *_DELIMITED, "json", "xlsx", "parquet")
_FORMATS_BY_OPTION = {
    "column": ("conll", *_WITH_COLUMNS),
    "id_column": ("conllu", *_WITH_COLUMNS),
    "sentence_column": _WITH_COLUMNS,
    "header": ("conll", *_WITH_ROWS),
    "no_header": ("conll", *_WITH_ROWS),
    "skip_rows": _WITH_ROWS,
    "keep_quotes": _DELIMITED,
    "csv_quotes": _DELIMITED,
    "delimiter": _DELIMITED,
    "sheet": ("xlsx",),
    "id_field": ("fasta",),
    "split_char": ("fasta",),
}


def format_of(source: Source) -> str | None:
    """The format that a file's suffix names, or that all the files of a folder share."""
    if not _is_folder(source):
        suffix = PurePath(COMPRESSED_SUFFIX.sub("", str(source).lower())).suffix
        return next((name for name, suffixes in SUFFIXES.items() if suffix in suffixes), None)
    examples = {format_of(path) or "text": path.name for path in files_in(Path(source))}
    if len(examples) > 1:
        problem = f"the folder mixes formats, as in {[*examples.values()]!r:.200}"
        raise InputError(None, f"{problem}; --format reads only the files of one", source)
    return next(iter(examples))


def _is_folder(source: Source) -> bool:
    return source != STANDARD_INPUT and os.path.isdir(source)


@dataclass(frozen=True)
class Reading:
    """How to read a file or a folder. Each field but the last two is the option of that name."""

    format: str = "text"
    encoding: str | None = None
    column: str | None = None
    id_column: str | None = None
    no_header: bool = False
    keep_quotes: bool = False
    id_field: int | None = None
    split_char: str | None = None
    csv_quotes: bool = False
    delimiter: str | None = None
    sheet: str | None = None
    header: bool = False
    skip_rows: int = 0
    sentence_column: str | None = None
    other_columns: tuple[str, ...] = ()  # their values come in `Records.cells`
    format_is_stated: bool = False  # by the user, who is trusted; or else it is from the suffix

    def __post_init__(self) -> None:
        for field in fields(self):
            formats = _FORMATS_BY_OPTION.get(field.name, SUFFIXES)
            if getattr(self, field.name) is not field.default and self.format not in formats:
                raise ValueError(
                    f"--{field.name.replace('_', '-')} goes with {', '.join(formats)}, but the "
                    f"input is read as {self.format}; name its format with --format"
                )
        if self.other_columns and self.format in ("text", "fasta"):
            raise ValueError(
                f"there is no column {self.other_columns[0]!r}, since the input is read as "
                f"{self.format}; name its format with --format"
            )
        if self.format == "conll" and not re.fullmatch(r"[1-9][0-9]*", self.column or "1"):
            raise ValueError(f"--column is {self.column!r}; CoNLL's columns are numbered from 1")
        if self.split_char is not None and (not self.split_char or self.id_field is None):
            raise ValueError("--split-char needs a character, and --id-field to choose a part")
        if self.header and self.no_header:
            raise ValueError("give --header or --no-header, not both")
        if self.keep_quotes and self.csv_quotes:
            raise ValueError("give --keep-quotes or --csv-quotes, not both")
        if self.delimiter is not None and not re.fullmatch(r'[^"\r\n]', self.delimiter):
            raise ValueError(f"--delimiter is {self.delimiter!r}; give one character, or 'tab'")

    @property
    def settings(self) -> dict[str, Any]:
        """What a job stores, so as to resume only with the same reading."""
        settings = asdict(self) | {"other_columns": list(self.other_columns)}
        del settings["format_is_stated"]
        return settings

    @property
    def has_ids(self) -> bool:
        return self.format == "fasta" or self.id_column is not None

    @property
    def has_rows(self) -> bool:
        """Whether its records are a table's rows, of which the empty ones are skipped."""
        return self.format in _WITH_ROWS and self.sentence_column is None

    @property
    def unit(self) -> str:
        """What a record's `line` counts."""
        return "row" if self.format in ("xlsx", "parquet") else "line"

    def files(self, source: Source) -> list[Source]:
        """What is read, in order. A folder gives its files of this format, or all if none is."""
        if not _is_folder(source):
            return [source]
        paths = files_in(Path(source))
        return [path for path in paths if (format_of(path) or "text") == self.format] or [*paths]

    def cell_types(self, source: Source) -> list[Any] | None:
        """The Arrow type of each of `other_columns`, if the input is a Parquet file or folder."""
        if self.format != "parquet" or not all(map(is_file, files := self.files(source))):
            return None
        import pyarrow as pa

        schemas = []
        for file in files:
            with naming(file):
                types = column_types(file, self._columns)
            schemas.append(pa.schema((str(place), kind) for place, kind in enumerate(types)))
        try:
            types = pa.unify_schemas(schemas, promote_options="permissive").types
        except pa.ArrowException as error:
            raise InputError(None, f"the files' columns differ ({error})", source) from None
        return list(map(pa.list_, types) if self.sentence_column else types)

    def blocks(self, source: Source) -> Iterator[Records]:
        """In a folder, lines are counted within each file, and rows run on through them all."""
        next_row = 0
        for file in self.files(source):
            first_row = next_row
            with naming(file, self.unit):
                for block in self._text(file) if self.format == "text" else self._checked(file):
                    if self.has_rows:
                        rows = [first_row + (row or 0) for row in block.rows]
                        block, next_row = replace(block, rows=rows), rows[-1] + 1
                    yield block

    @property
    def _columns(self) -> Columns:
        return Columns(self.column, self.id_column, self.sentence_column, self.other_columns)

    def _text(self, file: Source) -> Iterator[Records]:
        """This makes no object for each line, because plain text is the bulk of what is read."""
        first = 1
        for lines in split_lines(text_blocks(file, self.encoding)):
            count, none = len(lines), [None] * len(lines)
            numbers = range(first, first + count)
            yield Records(numbers, lines, none, none, none, [()] * count, [file] * count)
            first += count

    def _checked(self, file: Source) -> Iterator[Records]:
        records = self._records(file)
        if self.sentence_column is not None:
            records = sentences.join_words(records)
        is_unchecked = self.format in _WITH_COLUMNS and self.sentence_column is None
        for block in in_blocks(records):
            if is_unchecked and not self.format_is_stated:
                sentences.refuse_single_words(block, self.format)
            if is_unchecked and self.column not in ("tokens", "words"):
                sentences.refuse_lists_of_sentences(block, self.column)
            is_unchecked = False
            yield Records.of(block, file)

    def _records(self, file: Source) -> Iterator[Record]:
        columns, has_header = self._columns, _either(self.header, self.no_header)
        if self.format == "parquet":
            return read_parquet(file, columns)
        if self.format == "xlsx":
            return read_xlsx(file, self.sheet, columns, has_header, self.skip_rows)
        if self.format in ("jsonl", "json"):
            return read_json(text_blocks(file, self.encoding), columns, self.format == "jsonl")
        if self.format in _DELIMITED:
            # Another column may count the text's characters, and then CRLF in a cell is two.
            blocks = text_blocks(file, self.encoding, keep_line_ends=bool(self.other_columns))
            quotes, is_tsv = _either(self.csv_quotes, self.keep_quotes), self.format == "tsv"
            dialect = Dialect(is_tsv, self.delimiter, quotes, has_header, self.skip_rows)
            return read_delimited(blocks, dialect, columns)
        lines = numbered_lines(file, self.encoding)
        if self.format == "conllu":
            return read_conllu(lines, columns)
        if self.format == "conll":
            return read_conll(lines, columns, has_header)
        return read_fasta(lines, self.id_field, self.split_char or "|")


def _either(yes: bool, no: bool) -> bool | None:
    """What a pair of opposite flags says, or None if neither was given."""
    return yes if yes or no else None
