"""Parquet: a row's text, or its list of tokens."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import repeat
from typing import Any

from elmo_fast.corpus.readers.columns import Columns, Places
from elmo_fast.corpus.readers.errors import InputError, check_length
from elmo_fast.corpus.readers.records import Record, text_of
from elmo_fast.corpus.readers.streams import open_seekable
from elmo_fast.decoding import MAX_CHARACTERS
from elmo_fast.extras import require
from elmo_fast.files import Source

_BATCH_ROWS, _BATCH_BYTES = 256, 32 << 20
_BUFFER_BYTES = 1 << 20  # without a buffer a row group is read whole, and it can be the whole file
_MAX_CELL_BYTES = 4 * MAX_CHARACTERS
_MAX_ROW_BYTES = 1 << 30
_MAX_INFLATION = 1000  # ordinary text unpacks to a few times its stored size


def read_parquet(source: Source, columns: Columns) -> Iterator[Record]:
    """No row is skipped. A null is an empty text."""
    with _opened(source) as open_file:
        file = open_file()
        names, places = _places(file.schema_arrow, columns)
        used = [names[place] for place in places.used]
        leaves = [
            leaf
            for leaf, path in enumerate(file.reader.column_paths)  # a list's items are a leaf
            if path[0] in used
        ]
        with_dictionaries, first = open_file(read_dictionary=leaves), 1
        for group in range(file.num_row_groups):
            rows = min(_safe_rows(with_dictionaries, group, leaf) for leaf in leaves)
            for batch in file.iter_batches(rows, [group], used, use_threads=False):
                yield from _records(batch, first, names, places)
                first += len(batch)


def column_types(source: Source, columns: Columns) -> list[Any]:
    """The Arrow types of `columns.others`."""
    with _opened(source) as open_file:
        schema = open_file().schema_arrow
        names, places = _places(schema, columns)
        return [schema.field(names[place]).type for place in places.others]


@contextmanager
def _opened(source: Source) -> Iterator[Any]:
    parquet = require("pyarrow.parquet", "parquet", "Reading Parquet")
    import pyarrow as pa

    with open_seekable(source) as stream:
        try:
            yield lambda **options: parquet.ParquetFile(
                stream,
                buffer_size=_BUFFER_BYTES,
                pre_buffer=False,
                page_checksum_verification=True,
                **options,
            )
        except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
            if isinstance(error, MemoryError):
                raise
            raise InputError(None, f"it is not Parquet, or is damaged ({error})") from error


def _places(schema: Any, columns: Columns) -> tuple[list[str], Places]:
    names = schema.names
    if columns == Columns():  # pandas stores its index beside what may be the only column
        names = [name for name in names if not name.startswith("__index_level_")]
    if columns.text in names:  # pandas names columns 0, 1, ..., and a name comes before a number
        columns = columns._replace(text=str(names.index(columns.text) + 1))
    places = columns.places(names, None)
    for name in (names[place] for place in places.used):
        if (count := names.count(name)) > 1:
            raise InputError(None, f"{count} columns are called {name!r}; rename all but one")
    return names, places


def _safe_rows(file: Any, group: int, leaf: int) -> int:
    """How many rows to unpack at once, since a tiny file can repeat a huge value in every row."""
    import pyarrow as pa
    import pyarrow.compute as pc

    rows, chunk = (
        file.metadata.row_group(group).num_rows,
        file.metadata.row_group(group).column(leaf),
    )
    if not rows:
        return _BATCH_ROWS
    too_large = InputError(
        None, f"the column {chunk.path_in_schema!r} unpacks to more than a record may hold"
    )
    size, values_in_row = chunk.total_uncompressed_size, -(-chunk.num_values // rows)
    is_inflated = size > _MAX_INFLATION * chunk.total_compressed_size
    if max(size // rows, 4 * values_in_row) > _MAX_CELL_BYTES:
        raise too_large
    if (is_inflated and size > 8 * _BATCH_BYTES) or chunk.num_values - rows > max(
        _BATCH_BYTES, _MAX_INFLATION * chunk.total_compressed_size
    ):
        raise too_large
    longest = size if is_inflated else 8
    if chunk.has_dictionary_page and chunk.physical_type == "BYTE_ARRAY":
        cells = next(file.reader.iter_batches(1, [group], [leaf], use_threads=False))[0]
        while pa.types.is_nested(cells.type):
            cells = cells.field(0) if pa.types.is_struct(cells.type) else cells.values
        if pa.types.is_dictionary(cells.type) and len(cells.dictionary):
            longest = pc.max(pc.binary_length(cells.dictionary)).as_py()
            if longest > _MAX_CELL_BYTES or longest * values_in_row > _MAX_ROW_BYTES:
                raise too_large
    return int(min(max(_BATCH_BYTES // max(longest * values_in_row, 1), 1), _BATCH_ROWS))


def _records(batch: Any, first: int, names: list[str], places: Places) -> Iterator[Record]:
    def values(place: int | None) -> Any:
        return repeat(None) if place is None else batch[names[place]].to_pylist()

    text = names[places.text]
    contents = _as_text(batch[text], text, may_be_tokens=True)
    ids = repeat(None) if places.id is None else _as_text(batch[names[places.id]], names[places.id])
    others = zip(*map(values, places.others), strict=True) if places.others else repeat(())
    rows = zip(contents, ids, others, values(places.sentence), strict=False)
    for row, (content, name, cells, sentence) in enumerate(rows, first):
        if isinstance(content, list) and None in content:
            raise InputError(row, f"a token in the column {text!r} is null")
        check_length(row, len(text_of(content)))
        yield Record(row, content, name, cells=cells, sentence=sentence)


def _as_text(array: Any, name: str, may_be_tokens: bool = False) -> list[Any]:
    import pyarrow as pa

    def is_text(kind: Any) -> bool:
        return "string" in str(kind) and not pa.types.is_nested(kind)

    kind = array.type
    if isinstance(kind, pa.UuidType):
        return ["" if cell is None else str(cell) for cell in array.to_pylist()]
    try:
        if not pa.types.is_nested(kind):
            return list(array.cast(pa.large_string()).fill_null("").to_pylist())
        items = getattr(kind, "value_type", None)
        if may_be_tokens and items is not None and (is_text(items) or items == pa.null()):
            return [tokens or [] for tokens in array.to_pylist()]
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError, UnicodeDecodeError) as error:
        raise InputError(None, f"the column {name!r} is not text ({error})") from None
    expected = "text or lists of tokens" if may_be_tokens else "text or numbers"
    raise InputError(None, f"the column {name!r} holds {kind!s:.80}; expected {expected}")
