"""Which writer an output needs."""

import os
import sys
from dataclasses import dataclass
from math import prod
from pathlib import Path
from typing import Any

import numpy as np

from elmo_fast.corpus.corpus import Corpus
from elmo_fast.corpus.readers.formats import format_of
from elmo_fast.corpus.writers.hdf5 import Hdf5Writer
from elmo_fast.corpus.writers.npy import NpyWriter, notes_path
from elmo_fast.corpus.writers.parquet_pages import MAX_ROW_BYTES
from elmo_fast.corpus.writers.scores import ScoreWriter
from elmo_fast.extras import require

OUTPUT_DTYPES = ("float32", "float16")

# Whoever names a file so will open it as something other than HDF5. So too for any input format.
_OTHER_SUFFIXES = (
    *(".npz", ".pt", ".pth", ".ckpt", ".pkl", ".pickle", ".joblib", ".safetensors", ".onnx"),
    *(".arrow", ".feather", ".orc", ".avro", ".zarr", ".tfrecord", ".db", ".sqlite", ".rds"),
    *(".vec", ".kv", ".w2v", ".xls", ".xml", ".yaml", ".md", ".html"),
    *(".gz", ".bz2", ".xz", ".zst", ".zip", ".tar", ".tgz"),
)


def vector_format(path: Path) -> str:
    """A name that promises no other format is HDF5, as for `allennlp elmo`."""
    suffix, named = path.suffix.lower(), None if path.is_dir() else format_of(path)
    if suffix not in _OTHER_SUFFIXES and named in (None, "parquet"):
        return "npy" if suffix == ".npy" else named or "hdf5"
    raise ValueError(
        f"cannot write {path}: vectors are not written as {suffix}. "
        "Name the output .h5 for HDF5, .parquet, or .npy for pooled vectors"
    )


@dataclass(frozen=True)
class Output:
    path: Path
    format: str  # hdf5, npy, parquet, or scores for JSON Lines
    dtype: str = "float32"
    forget_sentences: bool = False
    per_token: bool = False  # of scores

    def __post_init__(self) -> None:
        if self.format == "parquet":
            require("pyarrow.parquet", "parquet", "Writing Parquet")
        if self.is_standard_output and self.format != "scores":
            raise ValueError("the output must be an ordinary file, and - is not")

    @property
    def is_standard_output(self) -> bool:
        return str(self.path) == "-"

    @property
    def is_resumable(self) -> bool:
        return self.format != "scores"

    @property
    def files(self) -> list[Path]:
        """A link keeps pointing at the output, which may be on another disk."""
        path = Path(os.path.realpath(self.path)) if self.path.is_symlink() else self.path
        return [path, notes_path(path)] if self.format == "npy" else [path]

    def most_tokens(self, vector_shape: tuple[int, ...]) -> int:
        """How many tokens' vectors one record can have in this format."""
        token_bytes = prod(vector_shape) * np.dtype(self.dtype).itemsize
        return MAX_ROW_BYTES // token_bytes if self.format == "parquet" else sys.maxsize

    def writer(
        self, file: Any, notes: Any, corpus: Corpus, vector_shape: tuple[int, ...], pooled: bool
    ) -> Any:
        """`vector_shape` is that of one token's vectors, or of one pooled record's."""
        if self.format == "scores":
            return ScoreWriter(file, self.per_token)
        if self.format == "npy":
            return NpyWriter(file, notes, vector_shape, self.dtype, corpus.shard)
        if self.format == "parquet":
            return self._writer_class()(file, notes, corpus, self, vector_shape, pooled)
        with_index = not (self.forget_sentences or corpus.has_named_keys)
        return Hdf5Writer(file, notes, with_index, corpus.store_tokens, corpus.split_sentences)

    def read_record(self) -> Any:
        """What a finished output says of itself, or None."""
        try:
            return self._writer_class().read_record(self.files[0])
        except (OSError, KeyError, ValueError, TypeError, EOFError):
            return None

    def _writer_class(self) -> Any:
        if self.format != "parquet":
            return NpyWriter if self.format == "npy" else Hdf5Writer
        from elmo_fast.corpus.writers.parquet import ParquetWriter  # late, as it needs an extra

        return ParquetWriter
