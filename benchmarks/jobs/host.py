"""The host's work alone, with all that a GPU would do taken out."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from statistics import median

import numpy as np

from benchmarks.jobs import Round, stubbed_kernels
from benchmarks.jobs.command import time_command
from benchmarks.jobs.stub import EchoBackend, NoOpArrays, StubBackend
from benchmarks.timer import timed
from elmo_fast import Encoder
from elmo_fast.backends.arrays import NumpyArrays

ECHOED_LINES = 300


def call(model: Path, method: str, lines: list[str], tokens: int) -> Iterator[Round]:
    """A round's result is the positions that ran, the results' shapes, and some lines' echoes.

    Only the first round has echoes, as they are large and never change.
    """
    with EchoBackend(NumpyArrays()).installed():
        echoes: list[np.ndarray] | None = Encoder(model, backend="cpu").embed(lines[:ECHOED_LINES])
    while True:
        backend = StubBackend(NoOpArrays(whole_vectors=method == "encode"))
        with backend.installed():
            encoder = Encoder(model, backend="cpu")
        seconds, results = timed(partial(getattr(encoder, method), lines))
        shapes = np.array([result.shape for result in results])
        del results
        yield Round(seconds, tokens, (backend.positions, shapes, echoes))
        echoes = None


def command(
    model: Path, source: Path, output: Path, whole_vectors: bool, tokens: int
) -> Iterator[Round]:
    """A round's result is the positions that ran, and the output's path."""
    while True:
        backend = StubBackend(NoOpArrays(whole_vectors))
        with backend.installed():
            seconds = time_command(source, output, [f"--model={model}", "--pooling=mean"])
        yield Round(seconds, tokens, (backend.positions, output))


def sentence(model: Path, tokens: int, new_token: bool, calls: int) -> Iterator[Round]:
    """A round's result is the vectors' shape, and the launches of an LSTM for each call."""
    while True:
        done = stubbed_kernels.time_sentence(str(model), tokens, new_token, calls)
        yield Round(median(done.seconds), None, (done.shape, done.launches / calls))
