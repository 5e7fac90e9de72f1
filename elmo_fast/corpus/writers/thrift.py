"""Thrift's compact protocol, in which Parquet describes its pages and its columns.

A struct's fields have numbers. Those that are not needed here stay encoded as they are.
"""

from collections.abc import Iterator, Sequence
from typing import TypeAlias

Field: TypeAlias = tuple[int, bytes]  # the type, and the encoded value
Struct: TypeAlias = dict[int, Field]

_TRUE, _FALSE, _BYTE, _I16, I32, I64, _DOUBLE, BINARY, LIST, _SET, _MAP, STRUCT = range(1, 13)
_WIDTHS = {_TRUE: 1, _FALSE: 1, _BYTE: 1, _DOUBLE: 8}  # in a list; a field's header is its truth
_LONG_LIST = 15


def decode(data: bytes) -> Struct:
    return {number: (kind, data[start:end]) for number, kind, start, end in _fields(data, 0)}


def encode(struct: Struct) -> bytes:
    parts: list[bytes] = []
    last = 0
    for number, (kind, value) in sorted(struct.items()):
        step, last = number - last, number
        parts += (
            bytes([step << 4 | kind]) if step < 16 else bytes([kind]) + varint(2 * number),
            value,
        )
    return b"".join(parts) + b"\0"


def _fields(data: bytes, place: int) -> Iterator[tuple[int, int, int, int]]:
    """Each one's number, type, start and end."""
    number = 0
    while header := data[place]:
        (step, kind), start = divmod(header, 16), place + 1
        number += step
        if not step:
            doubled, start = read_varint(data, start)
            number = doubled // 2
        place = start if kind in (_TRUE, _FALSE) else _end(data, start, kind)
        yield number, kind, start, place


def items(data: bytes) -> Iterator[bytes]:
    count, kind, start = _read_list_header(data, 0)
    for _ in range(count):
        end = _end(data, start, kind)
        yield data[start:end]
        start = end


def _end(data: bytes, place: int, kind: int) -> int:
    """Of the value that starts at `place`. Parquet has no maps."""
    if kind in _WIDTHS:
        return place + _WIDTHS[kind]
    if kind == STRUCT:
        return 1 + max((end for *_, end in _fields(data, place)), default=place)
    if kind in (LIST, _SET):
        count, kind, place = _read_list_header(data, place)
        for _ in range(count):
            place = _end(data, place, kind)
        return place
    value, place = read_varint(data, place)
    return place + value if kind == BINARY else place


def whole(kind: int, value: int) -> Field:
    """Thrift stores a positive number doubled."""
    return kind, varint(2 * value)


def value_of(field: Field) -> int:
    return read_varint(field[1], 0)[0] // 2


def list_of(kind: int, encoded: Sequence[bytes]) -> Field:
    first = bytes([min(len(encoded), _LONG_LIST) << 4 | kind])
    header = first + varint(len(encoded)) if len(encoded) >= _LONG_LIST else first
    return LIST, header + b"".join(encoded)


def _read_list_header(data: bytes, place: int) -> tuple[int, int, int]:
    (count, kind), place = divmod(data[place], 16), place + 1
    if count == _LONG_LIST:
        count, place = read_varint(data, place)
    return count, kind, place


def varint(value: int) -> bytes:
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + varint(value >> 7)


def read_varint(data: bytes, place: int) -> tuple[int, int]:
    if data[place] < 128:
        return data[place], place + 1
    rest, end = read_varint(data, place + 1)
    return data[place] & 127 | rest << 7, end
