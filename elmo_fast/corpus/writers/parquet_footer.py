"""Joins row groups into one Parquet file, by editing their descriptions.

pyarrow cannot add to a file, so a job that used one of its writers could not resume. Instead it
encodes each row group as a file of its own. The pages are kept as they are, and only the offsets
in the footer change.
"""

from collections.abc import Sequence

from elmo_fast.corpus.writers import thrift
from elmo_fast.corpus.writers.thrift import I64, STRUCT, Struct, list_of, value_of, whole

MAGIC = b"PAR1"

# The fields' numbers in parquet.thrift
_FILE_ROWS, _FILE_GROUPS = 3, 4
_GROUP_COLUMNS, _GROUP_OFFSET, _GROUP_ORDINAL, _GROUP_SIZES = 1, 5, 7, (2, 6)
_COLUMN_OFFSET, _COLUMN_METADATA = 2, 3
_PAGE_OFFSETS = (9, 10, 11)  # of the data, the index and the dictionary


def take_apart(file: memoryview, start: int) -> tuple[memoryview, Struct]:
    """The pages of a file of one row group, and its description if they are put at `start`."""
    pages, footer = _split(file)
    shift = start - len(MAGIC)
    [group] = map(thrift.decode, thrift.items(footer[_FILE_GROUPS][1]))
    columns = []
    for column in map(thrift.decode, thrift.items(group[_GROUP_COLUMNS][1])):
        metadata = _raised(thrift.decode(column[_COLUMN_METADATA][1]), _PAGE_OFFSETS, shift)
        column[_COLUMN_METADATA] = STRUCT, thrift.encode(metadata)
        columns.append(thrift.encode(_raised(column, (_COLUMN_OFFSET,), shift)))
    group[_GROUP_COLUMNS] = list_of(STRUCT, columns)
    group.pop(_GROUP_ORDINAL, None)
    return pages, _raised(group, (_GROUP_OFFSET,), shift)


def with_column(group: Struct, metadata: Struct, size: int) -> bytes:
    """A row group's description, with one more column of so many bytes."""
    column = {_COLUMN_OFFSET: whole(I64, 0), _COLUMN_METADATA: (STRUCT, thrift.encode(metadata))}
    columns = [*thrift.items(group[_GROUP_COLUMNS][1]), thrift.encode(column)]
    group[_GROUP_COLUMNS] = list_of(STRUCT, columns)
    return thrift.encode(_raised(group, _GROUP_SIZES, size))


def ending(empty_file: memoryview, rows: int, descriptions: Sequence[bytes]) -> bytes:
    """What follows the pages. `empty_file` gives the schema and the metadata."""
    _, footer = _split(empty_file)
    footer[_FILE_ROWS], footer[_FILE_GROUPS] = whole(I64, rows), list_of(STRUCT, descriptions)
    encoded = thrift.encode(footer)
    return encoded + len(encoded).to_bytes(4, "little") + MAGIC


def _split(file: memoryview) -> tuple[memoryview, Struct]:
    end = len(file) - 4 - len(MAGIC)
    start = end - int.from_bytes(file[end : end + 4], "little")
    return file[len(MAGIC) : start], thrift.decode(bytes(file[start:end]))


def _raised(struct: Struct, numbers: tuple[int, ...], amount: int) -> Struct:
    for number in struct.keys() & numbers:
        if value := value_of(struct[number]):  # 0 stands for none
            struct[number] = whole(I64, value + amount)
    return struct
