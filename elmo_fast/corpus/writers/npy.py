"""Pooled vectors as one `.npy` array, with the ids and the settings in JSON beside it."""

import io
import json
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.lib import format as npy_format

from elmo_fast.corpus.corpus import Shard

if TYPE_CHECKING:
    from elmo_fast.engine import Block

LAYOUT_VERSION = 1

_ROWS_AT_ONCE = 1 << 16


def notes_path(path: Path) -> Path:
    return path.with_name(f"{path.name}.json")


class NpyWriter:
    """Adds to `file` and `notes`, which are empty or as `flush` left them."""

    def __init__(
        self, file: Any, notes: Any, row_shape: tuple[int, ...], dtype: str, shard: Shard
    ) -> None:
        self._file, self._notes, self._shard = file, notes, shard
        self._row = np.empty(row_shape, dtype)
        notes.seek(0, io.SEEK_END)
        if not file.seek(0, io.SEEK_END):
            file.write(bytes(len(self._header(0))))

    def add(self, block: "Block") -> None:
        self._file.write(np.ascontiguousarray(block.values))
        if block.records[0].payload.name is not None:
            names = (json.dumps(record.payload.name) for record in block.records)
            opening = ",\n" if self._notes.tell() else '{"ids": [\n'
            self._notes.write((opening + ",\n".join(names)).encode())

    def flush(self) -> None:
        pass

    def finish(self, record: Mapping[str, Any]) -> None:
        rows = (self._file.tell() - len(self._header(0))) // self._row.nbytes
        self._file.seek(0)
        self._file.write(self._header(rows))
        rest = json.dumps({"version": LAYOUT_VERSION, **record}, indent=2).removeprefix("{")
        self._notes.write(b"\n]," if self._notes.tell() else b"{")
        if skipped := record["input"].get("skipped_rows"):
            self._write_rows(rows, skipped)
        self._notes.write(f"{rest}\n".encode())

    def _write_rows(self, count: int, skipped: list[int]) -> None:
        """The table's row for each of the array's."""
        records_above = np.array(skipped) - np.arange(len(skipped))
        for start in range(0, count, _ROWS_AT_ONCE):
            places = np.arange(start, min(count, start + _ROWS_AT_ONCE))
            records = self._shard.first + self._shard.of * places
            rows = records + np.searchsorted(records_above, records, side="right")
            opening = ", " if start else '\n"rows": ['
            self._notes.write((opening + ", ".join(map(str, rows.tolist()))).encode())
        self._notes.write(b"]," if count else b"")

    def close(self) -> None:
        pass

    def _header(self, rows: int) -> bytes:
        """numpy pads it so that its length does not depend on `rows`."""
        header = io.BytesIO()
        layout = npy_format.header_data_from_array_1_0(self._row)
        npy_format.write_array_header_1_0(header, {**layout, "shape": (rows, *self._row.shape)})
        return header.getvalue()

    @staticmethod
    def read_record(path: Path) -> Any:
        np.load(path, mmap_mode="r")  # fails if it has been cut short
        return json.loads(notes_path(path).read_bytes())
