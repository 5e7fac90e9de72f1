"""Calls of an `Encoder` on the `cpu` back end. A round's result is the vectors of `checked`."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from statistics import mean

import numpy as np

from benchmarks.jobs import Round
from benchmarks.timer import timed
from elmo_fast import Encoder

Text = list[list[str]]


def bulk(model: Path, compute_type: str, text: Text, checked: Text) -> Iterator[Round]:
    encoder = Encoder(model, backend="cpu", compute_type=compute_type, cache_bytes=0)
    lines = [" ".join(tokens) for tokens in text]
    while True:
        seconds, results = timed(lambda: encoder.embed(lines))
        yield Round(seconds, sum(map(len, text)), [results[text.index(s)] for s in checked])
        del results


def sentence(model: Path, compute_type: str, checked: Text, calls: int) -> Iterator[Round]:
    """The mean time, since a lost time slice is rare and long, and a median would hide it."""
    encoder = Encoder(model, backend="cpu", compute_type=compute_type, cache_bytes=0)
    embed = partial(encoder.embed, [" ".join(tokens) for tokens in checked])
    while True:
        results = embed()  # The other processes have pushed the weights out of the CPU's caches.
        yield Round(mean(timed(embed)[0] for _ in range(calls)), None, results)


def callers(
    model: Path, compute_type: str, text: Text, checked: Text, threads: int
) -> Iterator[Round]:
    """Each thread asks for one sentence, and waits for the answer before it asks again."""

    def serve() -> tuple[float, list[np.ndarray]]:
        encoder = Encoder(model, backend="cpu", compute_type=compute_type)  # with an empty cache
        encoder.embed([["<warm>"] * 20])  # This claims the scratch memory.
        with ThreadPoolExecutor(threads) as pool:
            return timed(lambda: list(pool.map(lambda tokens: encoder.embed([tokens])[0], text)))

    while True:
        seconds, results = serve()
        yield Round(seconds, sum(map(len, text)), [results[text.index(s)] for s in checked])
