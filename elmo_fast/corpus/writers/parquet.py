"""Vectors in Parquet: a row for each record or use of a word, and a row group for each block."""

import io
import json
import re
import struct
from collections.abc import Mapping, Sequence
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from elmo_fast.corpus.corpus import Corpus, Entry, Use
from elmo_fast.corpus.writers import parquet_footer
from elmo_fast.corpus.writers.parquet_pages import write_column
from elmo_fast.files import can_read_twice

if TYPE_CHECKING:
    from elmo_fast.corpus.writers import Output
    from elmo_fast.engine import Block

LAYOUT_VERSION = 1
RECORD_KEY = b"elmo_fast"

_VECTORS = "embedding"
_GROUP = struct.Struct("<QQ")  # in the notes: its rows, and the size of the description after this
_SURROGATE = re.compile("[\ud800-\udfff]")


class ParquetWriter:
    """Adds to `file` and `notes`, which are empty or as `flush` left them.

    `notes` gathers the row groups' descriptions, for the footer.
    """

    def __init__(
        self,
        file: Any,
        notes: Any,
        corpus: Corpus,
        output: "Output",
        vector_shape: tuple[int, ...],
        pooled: bool,
    ) -> None:
        self._file, self._notes, self._corpus = file, notes, corpus
        self._forget_sentences, self._kept_types = output.forget_sentences, _kept_types(corpus)
        *layers, dim = vector_shape
        kind = pa.from_numpy_dtype(np.dtype(output.dtype))
        # A record's array has the shape that it has in HDF5. -1 is a list of any length.
        for size in dim, *([] if pooled or corpus.words else [-1]), *layers:
            kind = pa.list_(_item(kind), size)
        self._schema = self._labels([], []).schema.append(pa.field(_VECTORS, kind, nullable=False))
        notes.seek(0, io.SEEK_END)
        if not file.seek(0, io.SEEK_END):
            file.write(parquet_footer.MAGIC)

    def add(self, block: "Block") -> None:
        entries, rows = [record.payload for record in block.records], block.views()
        uses = [use for entry in entries for use in entry.uses]
        if self._corpus.words is not None:
            entries = [entry for entry in entries for _ in entry.uses]
            rows = iter(np.moveaxis(block.values, -2, 0))
        labels = _encoded(self._labels(entries, uses))
        pages, group = parquet_footer.take_apart(labels, self._file.tell())
        self._file.write(pages)
        description = parquet_footer.with_column(group, *write_column(self._file, _VECTORS, rows))
        self._notes.write(_GROUP.pack(len(entries), len(description)) + description)

    def flush(self) -> None:
        pass

    def finish(self, record: Mapping[str, Any]) -> None:
        rows, descriptions = 0, []
        self._notes.seek(0)
        while header := self._notes.read(_GROUP.size):
            count, size = _GROUP.unpack(header)
            rows += count
            descriptions.append(self._notes.read(size))
        metadata = {RECORD_KEY: json.dumps({"version": LAYOUT_VERSION, **record})}
        empty = _encoded(self._schema.with_metadata(metadata).empty_table())
        self._file.write(parquet_footer.ending(empty, rows, descriptions))

    def close(self) -> None:
        pass

    def _labels(self, entries: list[Entry], uses: list[Use]) -> pa.Table:
        """Every column but the vectors, for a row of each entry."""
        corpus, columns = self._corpus, {}
        if corpus.words is not None:
            columns["word"] = _strings([use.word for use in uses])
        columns["record"] = pa.array([entry.number for entry in entries], pa.int64())
        if corpus.reading.has_rows:
            columns["row"] = pa.array([entry.row for entry in entries], pa.int64())
        if corpus.has_named_keys:
            columns["id"] = _strings([entry.name for entry in entries])
        if corpus.reading.format == "fasta":
            columns["header"] = _strings([entry.header for entry in entries])
        if corpus.words is not None:
            if corpus.split_sentences:
                columns["sentence"] = pa.array([use.sentence for use in uses], pa.int64())
            columns["position"] = pa.array([use.position for use in uses], pa.int64())
            if not self._forget_sentences:
                columns["tokens"] = _token_lists([use.tokens for use in uses])
        if corpus.store_tokens:
            columns["tokens"] = _token_lists([entry.tokens() for entry in entries])
            columns["offsets"] = _pairs([entry.split.offsets for entry in entries])
            if corpus.split_sentences:
                columns["sentences"] = _pairs([entry.split.sentence_bounds() for entry in entries])
        fields = [pa.field(name, column.type, nullable=False) for name, column in columns.items()]
        table = pa.table(list(columns.values()), schema=pa.schema(fields))
        for place, (name, kind) in enumerate(self._kept_types.items()):
            if name in (*columns, _VECTORS):
                raise ValueError(
                    f"--keep-columns cannot copy {name!r}: the output has a column of that name"
                )
            cells = [entry.cells[place] for entry in entries]
            is_text = kind == pa.string()
            column = _strings(list(map(_as_text, cells))) if is_text else pa.array(cells, kind)
            table = table.append_column(name, column)
        return table

    @staticmethod
    def read_record(path: Path) -> Any:
        with path.open("rb") as file:
            return json.loads(pq.read_metadata(file).metadata[RECORD_KEY])


def _kept_types(corpus: Corpus) -> dict[str, pa.DataType]:
    """Parquet tells its own. Any other column has the one type that fits all its cells, or text.

    Every row group must have the same types, so a pipe's cells, which are not known yet, are text.
    """
    names, source = corpus.keep_columns, corpus.source
    if not names:
        return {}
    if (types := corpus.reading.cell_types(source)) is not None:
        return dict(zip(names, types, strict=False))
    kinds = dict.fromkeys(names, pa.null())
    for records in corpus.blocks() if can_read_twice(source) else ():
        for place, name in enumerate(names):
            kinds[name] = _widened(kinds[name], [cells[place] for cells in records.cells])
    return {name: pa.string() if kind == pa.null() else kind for name, kind in kinds.items()}


def _widened(kind: pa.DataType, cells: list[Any]) -> pa.DataType:
    if {bool} < set(map(type, cells)) - {type(None)}:
        return pa.string()  # among numbers, true would become 1
    try:
        found = pa.array(cells).type
        both = [pa.schema([("cell", each)]) for each in (kind, found)]
        widest = pa.unify_schemas(both, promote_options="permissive").field(0).type
    except (pa.ArrowException, OverflowError, UnicodeEncodeError):
        return pa.string()
    return pa.string() if "struct" in str(widest) else widest  # objects may differ in their keys


def _as_text(cell: Any) -> str | None:
    if cell is None or isinstance(cell, str):
        return cell
    return json.dumps(cell, ensure_ascii=False, default=str)


def _encoded(table: pa.Table) -> memoryview:
    """A file of one row group."""
    sink = pa.BufferOutputStream()
    pq.write_table(
        table,
        sink,
        row_group_size=max(1, len(table)),
        compression="none",
        use_dictionary=False,
        write_statistics=[
            name for name in ("word", "record", "row", "id") if name in table.schema.names
        ],
        write_page_index=False,
    )
    return memoryview(sink.getvalue()).cast("B")


def _strings(texts: Sequence[Any]) -> pa.Array:
    try:
        return pa.array(texts, pa.string())
    except UnicodeEncodeError:  # JSON can hold half of a surrogate pair, and UTF-8 cannot
        return pa.array([text and _SURROGATE.sub("\ufffd", text) for text in texts], pa.string())


def _item(kind: pa.DataType) -> pa.Field:
    return pa.field("element", kind, nullable=False)


def _lists(items: pa.Array, parts: Sequence[Any]) -> pa.Array:
    """`items` cut into lists as long as the `parts`."""
    ends = np.cumsum([0, *map(len, parts)]).astype(np.int32)
    return pa.ListArray.from_arrays(ends, items, type=pa.list_(_item(items.type)))


def _token_lists(sentences: list[list[str]]) -> pa.Array:
    return _lists(_strings(list(chain.from_iterable(sentences))), sentences)


def _pairs(arrays: list[np.ndarray]) -> pa.Array:
    numbers = pa.array(np.concatenate([np.zeros((0, 2), np.int64), *arrays]).reshape(-1))
    kind = pa.list_(_item(pa.int64()), 2)
    return _lists(pa.FixedSizeListArray.from_arrays(numbers, type=kind), arrays)
