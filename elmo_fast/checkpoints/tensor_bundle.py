"""TensorFlow's checkpoint files, read without TensorFlow.

`X.index` is an uncompressed LevelDB table from a tensor's name to a protobuf that says where its
bytes are in `X.data-0000S-of-0000N`.
"""

from collections.abc import Iterator
from io import BytesIO
from math import prod
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from elmo_fast.checkpoints.reading import check_shape, check_values, crc32c, reading
from elmo_fast.errors import DamagedFileError, ModelError
from elmo_fast.sources.formats import read_head

_MAGIC = bytes.fromhex("57fb808b247547db")
_FOOTER_BYTES = 48
_MAX_INDEX_BYTES = 16 << 20
_DTYPES = {1: "<f4", 2: "<f8", 19: "<f2"}  # by TensorFlow's numbers


class Entry(NamedTuple):
    dtype: int
    shape: tuple[int, ...]
    shard: int
    offset: int
    size: int
    checksum: int
    is_partitioned: bool


class TensorBundle:
    def __init__(self, index: Path) -> None:
        self.index = index
        data = read_head(index, _MAX_INDEX_BYTES)
        with reading(index, "TensorFlow index"):
            if not data.endswith(_MAGIC):
                raise ValueError("it does not end as one does")
            table = dict(_table(data))
            header = dict(_fields(table.pop(b"")))
            if header.get(2):
                raise ModelError("was written on a big-endian machine")
            # The pieces of a partitioned tensor have keys that begin with a zero.
            self.entries = {key.decode(): _entry(value) for key, value in table.items() if key[0]}
            self._shard_count = header[1]

    def shard(self, number: int) -> Path:
        return self.index.with_suffix(f".data-{number:05}-of-{self._shard_count:05}")

    def read(self, name: str, shape: tuple[int, ...]) -> np.ndarray:
        """As float32, once its checksum holds."""
        entry = self.entries[name]
        with reading(self.index):
            check_shape(name, entry.shape, shape)
            dtype = _DTYPES.get(entry.dtype)
            if dtype is None or entry.size != prod(shape) * np.dtype(dtype).itemsize:
                kind = "partitioned" if entry.is_partitioned else "not a tensor of floats"
                raise ModelError(f"{name} is {kind}")
        if not (shard := self.shard(entry.shard)).is_file():
            raise ModelError(f"{shard} is missing; it holds {name}, which {self.index.name} lists")
        with shard.open("rb") as stream, reading(shard):
            if shard.stat().st_size < entry.offset + entry.size:  # before anything is allocated
                raise DamagedFileError(f"ends before tensor {name} does; it may be truncated")
            stream.seek(entry.offset)
            values = np.empty(shape, dtype)
            stream.readinto(values.reshape(-1).data)
            check_values(name, values, entry.checksum)
        return values.astype(np.float32, copy=False)


def _table(data: bytes) -> Iterator[tuple[bytes, bytes]]:
    footer = BytesIO(data[-_FOOTER_BYTES:])
    _varint(footer), _varint(footer)  # where a block lies that TensorFlow leaves empty
    for _, handle in _block(data, footer):
        yield from _block(data, BytesIO(handle))


def _block(data: bytes, handle: BytesIO) -> Iterator[tuple[bytes, bytes]]:
    """Each key shares some bytes with the one before. A list of places to seek to ends it."""
    start = _varint(handle)
    end = start + _varint(handle)
    if crc32c(data[start : end + 1]) != _unmasked(data[end + 1 : end + 5]):
        raise DamagedFileError("does not match its checksum, so the file is damaged")
    if data[end]:
        raise ModelError("is compressed, unlike any that TensorFlow writes")
    places = int.from_bytes(data[end - 4 : end], "little")
    size = end - 4 * (places + 1) - start
    stream, key = BytesIO(data[start : start + size]), b""
    while stream.tell() < size:
        shared, own, value_size = _varint(stream), _varint(stream), _varint(stream)
        key = key[:shared] + stream.read(own)
        yield key, stream.read(value_size)


def _entry(message: bytes) -> Entry:
    fields = dict(_fields(message))
    axes = (dict(_fields(axis)) for number, axis in _fields(fields.get(2, b"")) if number == 2)
    dtype, shard, offset, size = (fields.get(number, 0) for number in (1, 3, 4, 5))
    shape, checksum = tuple(axis.get(1, 0) for axis in axes), _unmasked(fields.get(6, b""))
    return Entry(dtype, shape, shard, offset, size, checksum, 7 in fields)


def _fields(message: bytes) -> Iterator[tuple[int, Any]]:
    """A protobuf's, by number: each a whole number, or bytes."""
    stream = BytesIO(message)
    while stream.tell() < len(message):
        number, kind = divmod(_varint(stream), 8)
        size = {1: 8, 5: 4}.get(kind) or _varint(stream)
        yield number, stream.read(size) if kind else size


def _varint(stream: BytesIO) -> int:
    value = 0
    for shift in range(0, 70, 7):
        [byte] = stream.read(1)
        value |= (byte & 127) << shift
        if byte < 128:
            break
    return value


def _unmasked(stored: bytes) -> int:
    rotated = (int.from_bytes(stored, "little") - 0xA282EAD8) % 2**32
    return (rotated >> 17 | rotated << 15) % 2**32
