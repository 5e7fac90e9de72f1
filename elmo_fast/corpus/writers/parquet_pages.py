"""The pages of the column of vectors, written straight from the engine's array.

pyarrow holds seven times the vectors' size while it encodes nested lists, because it first spells
out two levels for every number. Here the numbers are written as they are, and their levels follow
from the arrays' shapes. A number's repetition level is the outermost list that goes on there: 0
for a new row, 1 for the row's next item, and so on. Its definition level is the depth of the lists
around it, which is less than the full depth only where a list is empty.
"""

from collections.abc import Iterable, Iterator
from functools import lru_cache
from math import prod
from typing import Any

import numpy as np

from elmo_fast.corpus.writers import thrift
from elmo_fast.corpus.writers.thrift import BINARY, I32, I64, STRUCT, list_of, varint, whole

MAX_ROW_BYTES = 2_000_000_000  # a row lies within one page, whose size has 31 bits

_PAGE_BYTES = 1 << 20
_PLAIN, _RUN_LENGTHS = 0, 3  # Parquet's numbers for these encodings
_PHYSICAL_TYPES = {"float32": 4, "float16": 7}


def write_column(file: Any, name: str, rows: Iterable[np.ndarray]) -> tuple[thrift.Struct, int]:
    """Write an array for each row, and give the column's description and its size in bytes."""
    start, total = file.tell(), 0
    for page in _pages(rows):
        counts, *levels = zip(*(_levels(row.shape) for row in page), strict=True)
        runs = b"".join(len(run).to_bytes(4, "little") + run for run in map(b"".join, levels))
        values = np.concatenate(page, axis=None) if len(page) > 1 else page[0]
        file.write(_page_header(sum(counts), len(runs) + values.nbytes) + runs)
        # The layers of one long record lie apart in the block, and joining them would copy them.
        for part in filter(np.size, values if values.ndim == 3 else [values]):
            file.write(np.ascontiguousarray(part))
        total += sum(counts)
    size, path = file.tell() - start, [name, *["list", "element"] * page[0].ndim]
    metadata = {  # ColumnMetaData in parquet.thrift
        1: whole(I32, _PHYSICAL_TYPES[page[0].dtype.name]),
        2: list_of(I32, [whole(I32, encoding)[1] for encoding in (_PLAIN, _RUN_LENGTHS)]),
        3: list_of(BINARY, [varint(len(part)) + part.encode() for part in path]),
        4: whole(I32, 0),  # no compression, as vectors would hardly shrink
        5: whole(I64, total),
        6: whole(I64, size),
        7: whole(I64, size),
        9: whole(I64, start),
    }
    return metadata, size


def _pages(rows: Iterable[np.ndarray]) -> Iterator[list[np.ndarray]]:
    page: list[np.ndarray] = []
    size = 0
    for row in rows:
        if page and size + row.nbytes > _PAGE_BYTES:
            yield page
            page, size = [], 0
        page.append(row)
        size += row.nbytes
    yield page


def _page_header(count: int, size: int) -> bytes:
    """PageHeader in parquet.thrift: a data page, its size twice, its count and its encodings."""
    data = [whole(I32, value) for value in (count, _PLAIN, _RUN_LENGTHS, _RUN_LENGTHS)]
    header = {number: whole(I32, value) for number, value in enumerate((0, size, size), 1)}
    return thrift.encode(header | {5: (STRUCT, thrift.encode(dict(enumerate(data, 1))))})


@lru_cache(256)
def _levels(shape: tuple[int, ...]) -> tuple[int, bytes, bytes]:
    """How many levels a row has, and the runs of its repetition and its definition levels."""
    depth = shape.index(0) if 0 in shape else len(shape)  # an empty list has one level of its own

    def repetitions(axis: int, first: int) -> bytes:
        if axis == depth:
            return _run(1, first)
        if axis == depth - 1:
            return _run(1, first) + _run(shape[axis] - 1, depth)
        return repetitions(axis + 1, first) + repetitions(axis + 1, axis + 1) * (shape[axis] - 1)

    count = prod(shape[:depth])
    return count, repetitions(0, 0), _run(count, depth)


def _run(length: int, level: int) -> bytes:
    return varint(length << 1) + bytes([level]) if length else b""
