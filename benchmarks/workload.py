"""What the benchmarks run on: text, proteins, and seeded models at the released sizes."""

import os
import shutil
import string
import zlib
from collections.abc import Callable
from itertools import chain, cycle, islice
from pathlib import Path
from typing import TypeAlias

import numpy as np

from elmo_fast.checkpoints import bilm_tf
from elmo_fast.model.config import RELEASED_SIZES, Config
from elmo_fast.model.seeded import seeded_model

Text: TypeAlias = list[list[str]]

# "toy" is for testing the benchmarks themselves.
TOY = Config(projection_dim=32, cell_dim=128, filters=((1, 16), (2, 16), (3, 32)), highways=1)
SIZES = {**RELEASED_SIZES, "toy": TOY}

LATENCY_TOKENS = 20
_AMINO_ACIDS = "ACDEFGHIKLMNPQRSTVWY"


def load_text(path: str | os.PathLike[str] | None = None) -> Text:
    """The lines of a UTF-8 file that have tokens; without a file, generated text."""
    if path is None:
        return generated_text()
    try:
        with open(path, encoding="utf-8-sig") as file:
            text = [tokens for line in file if (tokens := line.split())]
    except UnicodeDecodeError as error:
        raise ValueError(f"{path}: not UTF-8 text ({error.reason})") from error
    if not text:
        raise ValueError(f"{path}: holds no tokens")
    return text


def generated_text(sentences: int = 2000, seed: int = 0) -> Text:
    """Made-up words with the statistics of English web text that decide an engine's work.

    Those are the sentences' lengths, the share of distinct tokens, and the tokens' lengths.
    """
    random = np.random.RandomState(seed)  # its stream is frozen across numpy's releases
    ranks = np.arange(1, 13_001)
    letters = np.array(list(string.ascii_lowercase))
    word_lengths = 1 + random.poisson(0.72 * np.log(ranks))
    words = ["".join(random.choice(letters, length)) for length in word_lengths]
    frequencies = 1 / (ranks + 1.5)
    lengths = np.ceil(random.gamma(1.4, 8.6, sentences)).astype(int)
    stream = iter(random.choice(len(words), lengths.sum(), p=frequencies / frequencies.sum()))
    return [[words[word] for word in islice(stream, length)] for length in lengths]


def generated_proteins(sequences: int = 32, mean_length: int = 300, seed: int = 0) -> Text:
    """Long sequences over 20 letters, one letter a token."""
    random = np.random.RandomState(seed)
    lengths = np.ceil(random.gamma(6, mean_length / 6, sequences)).astype(int)
    return [random.choice(list(_AMINO_ACIDS), length).tolist() for length in lengths]


def even_sentences(text: Text, count: int, length: int = LATENCY_TOKENS) -> Text:
    """The running text, cut into `count` sentences of `length` tokens. It wraps if too short."""
    stream = cycle(chain.from_iterable(text))
    return [list(islice(stream, length)) for _ in range(count)]


def spread_sample(text: Text, tokens: int) -> Text:
    """About so many tokens, in sentences taken at even steps through the order of length."""
    count = min(len(text), max(1, round(len(text) * tokens / count_tokens(text))))
    by_length = sorted(range(len(text)), key=lambda row: len(text[row]))
    picks = ((np.arange(count) + 0.5) * len(text) / count).astype(int)
    return [text[row] for row in sorted(by_length[pick] for pick in picks)]


def count_tokens(text: Text) -> int:
    return sum(map(len, text))


def cache_folder() -> Path:
    """Where seeded models, exported models and peers' environments are kept between runs."""
    chosen = os.environ.get("ELMO_FAST_BENCHMARK_CACHE")
    return Path(chosen) if chosen else Path(__file__).resolve().parents[1] / "build" / "benchmarks"


def model_folder(size: str, cache: Path | None = None) -> Path:
    """A seeded model as `options.json` and `weights.hdf5`, written when first asked for."""
    # A change to the config or to the seeded weights changes the name.
    probe = seeded_model(TOY).weights.values()
    stamp = zlib.crc32(repr(SIZES[size]).encode() + b"".join(w.numpy().tobytes() for w in probe))

    def write(folder: Path) -> None:
        bilm_tf.save(seeded_model(SIZES[size]), folder / "options.json", folder / "weights.hdf5")

    return made_once((cache or cache_folder()) / f"{size}-{stamp:08x}", write)


def made_once(folder: Path, write: Callable[[Path], None]) -> Path:
    """`folder`, which `write` fills unless it exists. An interrupted write leaves nothing."""
    if not folder.is_dir():
        partial = folder.with_name(f"{folder.name}.{os.getpid()}")
        partial.mkdir(parents=True, exist_ok=True)
        try:
            write(partial)
            if not folder.is_dir():  # another run may have been quicker
                partial.rename(folder)
        finally:
            shutil.rmtree(partial, ignore_errors=True)
    return folder
