"""The host's work alone: how fast it could feed a GPU that took no time. No GPU is needed."""

from collections.abc import Sequence
from functools import partial
from itertools import cycle, islice, product
from pathlib import Path

import numpy as np

from benchmarks import rounds
from benchmarks.cache import scratch_folder
from benchmarks.command import read_and_delete
from benchmarks.expected import WrongResultError
from benchmarks.jobs import host
from benchmarks.options import positive
from benchmarks.workload import (
    LATENCY_TOKENS,
    TOY,
    WIDE,
    load_text,
    model_folder,
    write_lines,
    zipf_lines,
)
from elmo_fast.model.config import Config
from elmo_fast.model.vocabulary import ByteVocabulary

PARTS = ("embed", "encode", "command", "npy", "parquet")
_MARKERS = 2  # the positions that an encoder runs when it is made
# Pooling splits raw prose, and so may find a few more tokens in text that was split already.
_MOST_POOLED_GROWTH = 1.01


def bulk(argv: Sequence[str]) -> None:
    """A stub takes the GPU's place, with a GPU's batch sizes and the original's width of vectors.

    In the parts `embed` and `command`, only one value of each vector comes back from it.
    """
    parser = rounds.parser_with_rounds("host", bulk.__doc__, rounds=9)
    add = parser.add_argument
    add("--text", help="split text, which is repeated (default: 200,000 words, by Zipf's law)")
    add("--sentences", type=positive, default=80_000, help="default: %(default)s")
    add("--parts", nargs="+", choices=PARTS, default=PARTS)
    options = parser.parse_args(argv)
    if options.text:
        lines = list(islice(cycle(map(" ".join, load_text(options.text))), options.sentences))
    else:
        lines = zipf_lines(options.sentences)
    with scratch_folder() as folder:
        cases = bulk_cases(lines, folder)
        rounds.run([cases[part] for part in options.parts], options)


def bulk_cases(lines: list[str], folder: Path) -> dict[str, rounds.Case]:
    model, source = model_folder("wide"), write_lines(folder / "in.txt", lines)
    lengths = [line.count(" ") + 1 for line in lines]
    tokens = sum(lengths)

    def check_positions(positions: int, growth: float) -> None:
        if not tokens <= positions - _MARKERS <= growth * tokens:
            raise WrongResultError(f"{positions:,} positions ran for {tokens:,} tokens")

    def call(label: str, method: str, shapes: np.ndarray, growth: float) -> rounds.Case:
        def check(result: tuple[int, np.ndarray, list[np.ndarray] | None]) -> None:
            check_positions(result[0], growth)
            if not np.array_equal(result[1], shapes):
                raise WrongResultError("the results do not have the sentences' shapes")
            if result[2] is not None:
                _check_echoes(lines[: host.ECHOED_LINES], result[2])

        return rounds.Case(label, partial(host.call, model, method, lines, tokens), check)

    def command(suffix: str, whole_vectors: bool) -> rounds.Case:
        def check(result: tuple[int, Path]) -> None:
            check_positions(result[0], _MOST_POOLED_GROWTH)
            values = _count_values(result[1])
            if values != len(lines) * (WIDE.dim if whole_vectors else 1):
                raise WrongResultError(f"{values:,} values were written for {len(lines):,} lines")

        job = partial(host.command, model, source, folder / f"out.{suffix}", whole_vectors, tokens)
        written = "whole vectors" if whole_vectors else "one value of each vector"
        return rounds.Case(f"The command, pooled, {written} to `.{suffix}`", job, check)

    by_token = np.array([(WIDE.num_layers, length, 1) for length in lengths])
    pooled = np.full((len(lines), 1), WIDE.dim)
    return {
        "embed": call("`Encoder.embed`", "embed", by_token, 1),
        "encode": call("`Encoder.encode`", "encode", pooled, _MOST_POOLED_GROWTH),
        "command": command("npy", whole_vectors=False),
        "npy": command("npy", whole_vectors=True),
        "parquet": command("parquet", whole_vectors=True),
    }


def _check_echoes(lines: list[str], echoes: list[np.ndarray]) -> None:
    """Each token reaches the back end rightly spelt, and comes back in its own place."""
    columns = np.tile(np.arange(WIDE.projection_dim) % WIDE.token_width, 2)
    for line, echo in zip(lines, echoes, strict=True):
        expected = ByteVocabulary().ids(line.split()).characters[:, columns]
        if not np.array_equal(echo, [expected] * WIDE.num_layers):
            raise WrongResultError(f"other tokens came back for {line!r}")


def _count_values(output: Path) -> int:
    """Also deletes the output."""
    if output.suffix != ".npy":
        records, [first] = read_and_delete(output, [0])
        return records * first.size
    # The header gives whole vectors even where the stub gave one value, so the size must tell.
    values = (output.stat().st_size - np.load(output, mmap_mode="r").offset) // 4
    for path in output.parent.glob(f"{output.name}*"):
        path.unlink()
    return values


def sentence(argv: Sequence[str]) -> None:
    """The real `gpu` back end on one string of 20 tokens, as on an H100, but on CPU tensors.

    Kernels, copies on the device, graphs, streams and events do nothing. So the time is that of
    Python, and of calling torch's operations.
    """
    parser = rounds.parser_with_rounds("gpu_sentence", sentence.__doc__, rounds=9)
    parser.add_argument("--calls", type=positive, default=300, help="in a round (default: 300)")
    options = parser.parse_args(argv)

    def check(result: tuple[tuple[int, ...], float], config: Config) -> None:
        shape, launches = result
        if shape != (config.num_layers, LATENCY_TOKENS, config.dim) or launches < 1:
            raise WrongResultError(f"the shape is {shape}, and a call ran {launches} LSTMs")

    widths = ("narrow vectors", "toy", TOY), ("the original's width", "wide", WIDE)
    cases = [
        rounds.Case(
            f"{'One new token' if new_token else 'Known tokens'}, {width}",
            partial(host.sentence, model_folder(size), LATENCY_TOKENS, new_token, options.calls),
            partial(check, config=config),
            {"TRITON_INTERPRET": "1", "OMP_NUM_THREADS": "1"},
        )
        for (width, size, config), new_token in product(widths, (False, True))
    ]
    rounds.run(cases, options)
