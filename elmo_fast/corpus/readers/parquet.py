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
_MAX_BATCH_BYTES = 256 << 20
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
    """How many rows to unpack at once, since a tiny file can repeat a huge value in every row.

    `file` reads its text as a dictionary of distinct values, which repeats nothing.
    """
    chunk = file.metadata.row_group(group).column(leaf)
    rows = max(file.metadata.row_group(group).num_rows, 1)
    size, most = chunk.total_uncompressed_size, _MAX_INFLATION * chunk.total_compressed_size
    too_large = InputError(
        None, f"the column {chunk.path_in_schema!r} unpacks to more than a record may hold"
    )
    if size > max(most, _MAX_BATCH_BYTES) or chunk.num_values - rows > max(most, _BATCH_BYTES):
        raise too_large
    if not (chunk.has_dictionary_page and chunk.physical_type == "BYTE_ARRAY"):
        return 1 if size > most else _BATCH_ROWS
    is_list, longest = file.schema.column(leaf).max_repetition_level > 0, 1
    for batch in file.reader.iter_batches(_BATCH_ROWS, [group], [leaf], use_threads=False):
        longest, total = _sizes(batch[0])
        if longest > _MAX_CELL_BYTES or (is_list and total > _MAX_BATCH_BYTES):
            raise too_large
        # The first value brings the whole dictionary. Only a list repeats one within a row.
        if longest and (not is_list or longest * chunk.num_values < _MAX_BATCH_BYTES):
            break
    return min(_BATCH_BYTES // max(longest, 1), _BATCH_ROWS)


def _sizes(cells: Any) -> tuple[int, int]:
    """In bytes: the longest value in the dictionary, and all of these cells once unpacked."""
    import pyarrow as pa
    import pyarrow.compute as pc

    while pa.types.is_nested(cells.type):
        cells = cells.field(0) if pa.types.is_struct(cells.type) else cells.values
    if not pa.types.is_dictionary(cells.type):
        return 0, 0
    lengths = pc.binary_length(cells.dictionary)
    return pc.max(lengths).as_py() or 0, pc.sum(lengths.take(cells.indices)).as_py() or 0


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
