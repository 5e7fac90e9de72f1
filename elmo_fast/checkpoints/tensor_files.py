"""Our own files: safetensors, with a description in JSON and a checksum of every part."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from elmo_fast import migrations
from elmo_fast.checkpoints.reading import check_shape, check_values, crc32c, reading
from elmo_fast.errors import DamagedFileError, ModelError
from elmo_fast.sources.members import on_disk

_METADATA_KEY = "elmo_fast"
_VERSION = 3


def save(path: Path, description: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> None:
    arrays = {name: np.ascontiguousarray(array) for name, array in arrays.items()}
    checksums = {name: crc32c(array) for name, array in arrays.items()}
    description = {"version": _VERSION, **description, "checksums": checksums}
    text = json.dumps({**description, "checksum": _checksum(description)})
    path.write_bytes(safetensors.numpy.save(arrays, {_METADATA_KEY: text}))


class TensorFile:
    """An open file of ours, which checks each tensor as it is read."""

    def __init__(self, file: Any) -> None:
        self._file = file
        self.names = sorted(file.keys())
        stored = json.loads(file.metadata()[_METADATA_KEY])
        if stored["version"] > _VERSION:
            raise ModelError("written by a later elmo_fast; upgrade to open it")
        self.description = migrations.tensor_file_description(stored)
        if self.description["checksum"] not in (None, _checksum(stored)):
            raise DamagedFileError(
                "its settings do not match their checksum, so the file is damaged"
            )

    def read(self, name: str, shape: tuple[int, ...] | None, *dtypes: str) -> np.ndarray:
        """`dtypes` are safetensors' names of the types allowed. Without `shape`, any will do."""
        entry = self._file.get_slice(name) if name in self.names else None
        if shape is not None:
            check_shape(name, None if entry is None else entry.get_shape(), shape)
        if entry is None:
            raise ModelError(f"tensor {name} is missing")
        if entry.get_dtype() not in dtypes:
            raise ModelError(f"tensor {name} holds {entry.get_dtype()}, not {' or '.join(dtypes)}")
        checksums = self.description["checksums"]
        return check_values(name, self._file.get_tensor(name), checksums and checksums[name])


def is_ours(path: Path) -> bool:
    """Whether elmo_fast wrote this safetensors file. One whose layout is damaged is an error."""
    with _open(path) as file:
        return _METADATA_KEY in (file.metadata() or {})


@contextmanager
def opened(path: Path) -> Iterator[TensorFile]:
    """Errors in the block name the file."""
    if not is_ours(path):
        raise ModelError(f"{path}: has no settings in it, so elmo_fast did not write it")
    with _open(path) as file, reading(path):
        yield TensorFile(file)


def _open(path: Path) -> Any:
    with reading(path, "safetensors"):
        # By default the library maps the file and then copies each tensor, which doubles memory.
        return safetensors.safe_open(on_disk(path), "numpy", backend="pread")


def _checksum(description: Mapping[str, Any]) -> int:
    checked = {name: value for name, value in description.items() if name != "checksum"}
    return crc32c(json.dumps(checked, sort_keys=True).encode())
