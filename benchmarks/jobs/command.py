"""Runs of `elmo-fast embed`, in a process that has already imported torch."""

import importlib
from collections.abc import Iterator
from pathlib import Path

import torch  # noqa: F401

from benchmarks import machine
from benchmarks.jobs import Round
from benchmarks.timer import timed


def command(source: Path, output: Path, options: list[str], tokens: int) -> Iterator[Round]:
    """A round's result is the output's path. Its memory is the peak above that of torch alone."""
    base = machine.resident_bytes()
    while True:
        machine.reset_peak()
        seconds = time_command(source, output, options)
        yield Round(seconds, tokens, output, machine.peak_bytes() - base)


def time_command(source: Path, output: Path, options: list[str]) -> float:
    words = ["embed", str(source), str(output), *options, "--backend=cpu", "--quiet"]
    seconds, status = timed(lambda: importlib.import_module("elmo_fast.cli").main(words))
    if status:
        raise RuntimeError(f"elmo-fast {' '.join(words)} ended with status {status}")
    return seconds
