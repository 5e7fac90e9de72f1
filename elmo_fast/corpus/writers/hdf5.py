"""Vectors in HDF5, laid out as `allennlp elmo` and SeqVec lay them out."""

import io
import json
import os
import re
import shutil
import tempfile
import warnings
from collections.abc import Iterable, Mapping
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Any

import h5py
import numpy as np
from h5py import h5a, h5d, h5p, h5s, h5t

from elmo_fast.corpus.keys import Keys
from elmo_fast.corpus.readers.records import text_of
from elmo_fast.files import replacing

if TYPE_CHECKING:
    from elmo_fast.engine import Block

LAYOUT_VERSION = 1
INDEX_KEY = "sentence_to_index"
RECORD_ATTRIBUTE = "elmo_fast"

# AllenNLP's variable-length string has to pass through memory whole, several times over.
_MAX_VARIABLE_INDEX_BYTES = 2 << 20
_MAX_INDEX_BYTES = 2**31 - 2  # numpy reads no longer string
# HDF5 counts its cache as stored on disk. In memory it is many times that.
_METADATA_CACHE_BYTES = 512 << 10
_NODE_BYTES = 512
_COPY_BYTES = 1 << 20
_TEXT = h5py.string_dtype()
_TEXT_KINDS = h5t.py_create(_TEXT, logical=True), h5t.py_create(_TEXT)  # on disk, and in memory
_SCALAR = h5s.create(h5s.SCALAR)
_UNSTORABLE = re.compile(r"[\x00\ud800-\udfff]")


class Hdf5Writer:
    """Adds to `file`, which is empty or as `flush` left it. `notes` gathers `sentence_to_index`."""

    def __init__(
        self,
        file: Any,
        notes: Any,
        with_index: bool,
        with_tokens: bool = False,
        with_sentences: bool = False,
    ) -> None:
        self._with_tokens, self._with_sentences = with_tokens, with_sentences
        self._file, self._notes, self._with_index = file, notes, with_index
        notes.seek(0, io.SEEK_END)
        # Older groups keep all names in one block. Newer files are marked as in use while open.
        mode = "r+" if file.seek(0, io.SEEK_END) else "w"
        # An index's node then fills one page of a staged file, and does not straddle two.
        aligned = {"alignment_threshold": _NODE_BYTES, "alignment_interval": _NODE_BYTES}
        self._hdf5 = h5py.File(file, mode, libver=("v108", "v108"), track_order=True, **aligned)
        cache = self._hdf5.id.get_mdc_config()
        cache.set_initial_size = True
        cache.initial_size = cache.min_size = cache.max_size = _METADATA_CACHE_BYTES
        self._hdf5.id.set_mdc_config(cache)
        self._layout = h5p.create(h5p.DATASET_CREATE)
        self._layout.set_obj_track_times(False)
        self._layout.set_fill_time(h5d.FILL_TIME_NEVER)
        self._link = h5p.create(h5p.LINK_CREATE)
        self._link.set_char_encoding(h5t.CSET_UTF8)

    def add(self, block: "Block") -> None:
        for record, vectors in zip(block.records, block.views(), strict=True):
            entry = record.payload
            number, name, header = entry.number, entry.name, entry.header
            labels: dict[str, Any] = {} if name is None else {"original": name, "record": number}
            labels |= {} if header is None else {"header": header}
            labels |= {} if entry.row in (None, number) else {"row": entry.row}
            if self._with_tokens:
                split = entry.split
                labels |= {"tokens": entry.tokens(), "offsets": split.offsets}
                labels |= {"sentences": split.sentence_bounds()} if self._with_sentences else {}
            self.add_dataset(entry.key or str(number), vectors, text_of(entry.content), labels)
            self._file.check()  # what a full disk refuses is held in memory

    def add_dataset(
        self, key: str, vectors: np.ndarray, text: str, labels: Mapping[str, Any]
    ) -> None:
        # The low-level calls take a third of the time, which the compute threads would lose.
        kind = h5t.IEEE_F16LE if vectors.itemsize == 2 else h5t.IEEE_F32LE
        space = h5s.create_simple(vectors.shape)
        dataset = h5d.create(self._hdf5.id, key.encode(), kind, space, self._layout, self._link)
        dataset.write(h5s.ALL, h5s.ALL, np.ascontiguousarray(vectors), kind)
        for name, value in labels.items():
            _label(dataset, name, value)
        if self._with_index and self._notes.tell() < _MAX_INDEX_BYTES:
            # A repeated line is listed again. JSON readers keep the last, as AllenNLP did.
            opening = ", " if self._notes.tell() else "{"
            self._notes.write(f'{opening}{json.dumps(text)}: "{key}"'.encode())

    def flush(self) -> None:
        self._hdf5.flush()

    def finish(self, record: Mapping[str, Any]) -> None:
        if self._with_index:
            self._write_index()
        self._hdf5.attrs[RECORD_ATTRIBUTE] = json.dumps({"version": LAYOUT_VERSION, **record})
        self.close()

    def close(self) -> None:
        self._hdf5.close()

    def _write_index(self) -> None:
        self._notes.write(b"}" if self._notes.tell() else b"{}")
        size = self._notes.tell()
        self._notes.seek(0)
        if size <= _MAX_VARIABLE_INDEX_BYTES:
            index = self._hdf5.create_dataset(INDEX_KEY, (1,), _TEXT)
            index[0] = self._notes.read(size)
        elif size <= _MAX_INDEX_BYTES:
            layout = self._layout.copy()
            layout.set_alloc_time(h5d.ALLOC_TIME_EARLY)
            kind = h5t.py_create(h5py.string_dtype(length=size))
            index = h5d.create(
                self._hdf5.id, INDEX_KEY.encode(), kind, h5s.create_simple((1,)), layout
            )
            self._file.seek(index.get_offset())
            shutil.copyfileobj(self._notes, self._file, _COPY_BYTES)
        else:
            warnings.warn(f"{INDEX_KEY} is left out: it would pass 2 GB", stacklevel=2)

    @staticmethod
    def read_record(path: Path) -> Any:
        with h5py.File(path, "r") as file:
            return json.loads(file.attrs[RECORD_ATTRIBUTE])


def _label(dataset: Any, name: str, value: str | list[str] | int | np.ndarray) -> None:
    if isinstance(value, str):
        stored, kinds = np.array(_UNSTORABLE.sub("\ufffd", value), _TEXT), _TEXT_KINDS
    elif isinstance(value, list):
        stored, kinds = np.array([_UNSTORABLE.sub("\ufffd", t) for t in value], _TEXT), _TEXT_KINDS
    else:
        stored, kinds = np.array(value, np.int64, order="C"), (h5t.STD_I64LE, h5t.NATIVE_INT64)
    space = h5s.create_simple(stored.shape) if stored.ndim else _SCALAR
    h5a.create(dataset, name.encode(), kinds[0], space).write(stored, kinds[1])


def write_hdf5(
    path: str | os.PathLike[str],
    results: Iterable[tuple[str, np.ndarray]],
    *,
    forget_sentences: bool = False,
    use_sentence_keys: bool = False,
) -> None:
    """Write pairs of a sentence and its float32 vectors. `path` is replaced only on success."""
    with (
        replacing(Path(path).resolve()) as new,
        new.open("w+b") as file,
        tempfile.TemporaryFile(dir=new.parent) as notes,
        closing(Hdf5Writer(file, notes, not (forget_sentences or use_sentence_keys))) as writer,
        closing(Keys()) as keys,
    ):
        for number, (text, vectors) in enumerate(results):
            key = keys.next(text) if use_sentence_keys else str(number)
            labels = {"original": text, "record": number} if use_sentence_keys else {}
            writer.add_dataset(key, np.asarray(vectors, np.float32), text, labels)
        writer.finish({})
