"""What the benchmarks run on: text, proteins, and seeded models at the released sizes."""

import argparse
import os
import zlib
from collections.abc import Iterable
from dataclasses import replace
from itertools import islice
from pathlib import Path

import numpy as np

from benchmarks.cache import cache_folder, made_once
from benchmarks.seeded import seeded_model
from elmo_fast.checkpoints import bilm_tf, load_model
from elmo_fast.corpus.readers.lines import read_lines
from elmo_fast.diagnostics.text import (
    LATENCY_TOKENS,
    Text,
    count_tokens,
    even_sentences,
    first_tokens,
    generated_text,
    spread_sample,
)
from elmo_fast.model.config import RELEASED_SIZES, Config

__all__ = [
    "DEMO",
    "LATENCY_TOKENS",
    "SIZES",
    "WIDE",
    "Text",
    "add_workload_options",
    "cache_folder",
    "count_tokens",
    "even_sentences",
    "first_tokens",
    "generated_proteins",
    "generated_text",
    "load_text",
    "made_once",
    "model_folder",
    "spread_sample",
    "write_lines",
    "zipf_lines",
]

# "toy" is for testing the benchmarks themselves.
TOY = Config(projection_dim=32, cell_dim=128, filters=((1, 16), (2, 16), (3, 32)), highways=1)
# Vectors as wide as the original's, from a model that loads at once.
WIDE = replace(TOY, projection_dim=RELEASED_SIZES["original"].projection_dim, cell_dim=8)
SIZES = {**RELEASED_SIZES, "toy": TOY, "wide": WIDE}
CPU_TYPES = ("float32", "int16", "bfloat16", "int8")
DEMO = "demo"  # the trained model that comes with the package

_AMINO_ACIDS = "ACDEFGHIKLMNPQRSTVWY"


def add_workload_options(parser: argparse.ArgumentParser, compute_types: bool = False) -> None:
    add = parser.add_argument
    add("--text", help="a file with a sentence on each line (default: made-up words)")
    add("--size", choices=SIZES, default="original", help="default: %(default)s")
    if compute_types:
        add("--compute-types", nargs="+", choices=CPU_TYPES, default=["float32"], metavar="TYPE")
        add("--isa", nargs="+", default=[None], help="instruction sets (default: the fastest)")


def load_text(path: str | os.PathLike[str] | None = None, encoding: str | None = None) -> Text:
    """The lines of a file that have tokens; without a file, generated text."""
    if path is None:
        return generated_text()
    text = [tokens for line in read_lines(path, encoding) if (tokens := line.split())]
    if not text:
        raise ValueError(f"{path}: holds no tokens")
    return text


def write_lines(path: Path, lines: Iterable[str]) -> Path:
    path.write_text("".join(f"{line}\n" for line in lines), "utf-8")
    return path


def zipf_lines(sentences: int, words: int = 200_000, mean_length: float = 12) -> list[str]:
    """Strings over so many distinct words, the n-th of which is 1/n as frequent as the first.

    Words' and sentences' lengths are those of English web text. One word in 200 is not ASCII.
    """
    random, ranks = np.random.RandomState(0), np.arange(1, words + 1)
    letters = str.maketrans("0123456789", "pqrstuvwxy")  # so that "z" is left for the padding
    spellings = [
        np.base_repr(rank, 25).lower().translate(letters).ljust(length, "z" if rank % 200 else "é")
        for rank, length in enumerate(1 + random.poisson(0.72 * np.log(ranks)), 1)
    ]
    lengths = np.ceil(random.gamma(1.4, mean_length / 1.4, sentences)).astype(int)
    drawn = random.choice(words, lengths.sum(), p=1 / ranks / (1 / ranks).sum())
    stream = map(spellings.__getitem__, drawn.tolist())
    return [" ".join(islice(stream, length)) for length in lengths]


def generated_proteins(sequences: int = 32, mean_length: int = 300, seed: int = 0) -> Text:
    """Long sequences over 20 letters, one letter a token."""
    random = np.random.RandomState(seed)
    lengths = np.ceil(random.gamma(6, mean_length / 6, sequences)).astype(int)
    return [random.choice(list(_AMINO_ACIDS), length).tolist() for length in lengths]


def model_folder(size: str, cache: Path | None = None) -> Path:
    """A seeded model, or `DEMO`, as `options.json` and `weights.hdf5`, written once."""
    # A change to the config or to the weights changes the name. A toy shows one to the seeding.
    probe = load_model(DEMO) if size == DEMO else seeded_model(TOY)
    config = probe.config if size == DEMO else SIZES[size]
    weights = b"".join(tensor.numpy().tobytes() for tensor in probe.weights.values())
    stamp = zlib.crc32(repr(config).encode() + weights)

    def write(folder: Path) -> None:
        model = probe if size == DEMO else seeded_model(config)
        bilm_tf.save(model, folder / "options.json", folder / "weights.hdf5")

    return made_once((cache or cache_folder()) / f"{size}-{stamp:08x}", write)
