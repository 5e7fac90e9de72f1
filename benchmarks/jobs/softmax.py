"""Calls of `LanguageModel.score`."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks import machine
from benchmarks.jobs import Round
from benchmarks.timer import timed
from elmo_fast import LanguageModel


def score(path: Path, text: list[list[str]]) -> Iterator[Round]:
    """A round's result is the longest sentence's scores. Its memory takes in the loading."""
    machine.reset_peak()
    base = machine.resident_bytes()
    model = LanguageModel(path, backend="cpu", cache_bytes=0)
    sentences = [max(text, key=len)]  # enough for the first round, which is not timed
    while True:
        seconds, scores = timed(partial(model.score, sentences))
        peak = machine.peak_bytes() - base
        yield Round(seconds, sum(map(len, sentences)), max(scores, key=np.size), peak)
        sentences = text
