"""Inputs for the command, and its outputs read back."""

import io
import json
import sys
from pathlib import Path

import h5py
import numpy as np
import pyarrow.parquet as pq

from elmo_fast.corpus.readers.formats import Reading, format_of
from elmo_fast.corpus.readers.records import Record

LINES = [
    " ".join(f"w{(line * step) % 23}" for step in range((line * 5) % 9)) for line in range(1, 61)
]


def write_lines(name, lines=LINES):
    Path(name).write_text("".join(f"{line}\n" for line in lines), "utf-8")


def read_records(path, data=None, **options):
    """The records of a file, which is first written if `data` is given. Its suffix counts."""
    if data is not None:
        path.write_bytes(data.encode() if isinstance(data, str) else data)
    blocks = Reading(**{"format": format_of(path) or "text"} | options).blocks(path)
    columns = ((b.lines, b.contents, b.ids, b.headers, b.rows, b.cells) for b in blocks)
    return [record for block in columns for record in map(Record, *block)]


def read_contents(path, data=None, **options):
    return [record.content for record in read_records(path, data, **options)]


def pipe(monkeypatch, lines):
    data = lines if isinstance(lines, bytes) else "".join(f"{line}\n" for line in lines).encode()
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(data)))


def datasets(name):
    with h5py.File(name, "r") as file:
        # Older h5py lists a file by name, but its root group in the order written.
        return {key: file[key][...] for key in file["/"] if key != "sentence_to_index"}


def labels(name):
    with h5py.File(name, "r") as file:
        return {key: dict(file[key].attrs) for key in file["/"]}


def sentence_index(name):
    with h5py.File(name, "r") as file:
        return json.loads(file["sentence_to_index"][0]) if "sentence_to_index" in file else None


def record(name):
    if str(name).endswith(".npy"):
        return json.loads(Path(f"{name}.json").read_text())
    if str(name).endswith(".parquet"):
        return json.loads(pq.read_metadata(name).metadata[b"elmo_fast"])
    with h5py.File(name, "r") as file:
        return json.loads(file.attrs["elmo_fast"])


def contents(name):
    """All that a reader can see of an output, in a form that `==` compares bit for bit."""
    if str(name).endswith(".npy"):
        assert len(np.load(name))
        return Path(name).read_bytes(), record(name)
    if str(name).endswith(".parquet"):
        return pq.read_table(name).to_pylist(), record(name)
    arrays = [(key, a.shape, a.dtype, a.tobytes()) for key, a in datasets(name).items()]
    return arrays, labels(name), sentence_index(name), record(name)


def names():
    return sorted(path.name for path in Path().iterdir())
