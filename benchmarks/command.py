"""The time and memory of `elmo-fast embed`, with loading, reading, writing and syncing.

Memory is the peak resident size above that after `import torch`, and needs Linux.
"""

from collections.abc import Sequence
from functools import partial
from itertools import chain, product
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from benchmarks import rounds
from benchmarks.cache import scratch_folder
from benchmarks.expected import Expected, WrongResultError, check_close, checked_sentences
from benchmarks.jobs import command, encoder
from benchmarks.options import positive
from benchmarks.workload import (
    Text,
    add_workload_options,
    count_tokens,
    first_tokens,
    load_text,
    model_folder,
    write_lines,
    zipf_lines,
)

FORMATS = ("h5", "npy", "parquet")
_CHECKED_RECORDS = 12
_SHORT_RECORD_TOKENS = 4


def rate(argv: Sequence[str]) -> None:
    """The command, with the loading of the model, beside `Encoder.embed` without it.

    HDF5 and Parquet get every layer of every token, and `.npy` one pooled vector for each line.
    """
    parser = rounds.parser_with_rounds("command", rate.__doc__, rounds=3)
    add_workload_options(parser)
    parser.add_argument("--tokens", type=positive, help="only so many of the text's first")
    parser.add_argument("--formats", nargs="+", choices=FORMATS, default=["h5"])
    parser.add_argument("--one-record", action="store_true", help="join the text into one line")
    options = parser.parse_args(argv)
    model, text = model_folder(options.size), load_text(options.text)
    text = list(first_tokens(text, options.tokens)) if options.tokens else text
    text = [list(chain.from_iterable(text))] if options.one_record else text
    checked = checked_sentences(text)
    embed = rounds.Case(
        "`Encoder.embed`",
        partial(encoder.bulk, model, "float32", text, checked),
        partial(Expected(model, checked).check, checked, compute_type="float32"),
    )
    with scratch_folder() as folder:
        cases = [_case(folder, model, text, name, name == "npy") for name in options.formats]
        rounds.run([embed, *cases], options, beside_first=True)


def scale(argv: Sequence[str]) -> None:
    """Each writer on many short records, and on ten times as many.

    The model is a toy and each record gives one pooled vector, so that the bookkeeping shows.
    """
    parser = rounds.parser_with_rounds("scale", scale.__doc__, rounds=1)
    parser.add_argument("--records", type=positive, default=100_000, help="default: %(default)s")
    parser.add_argument("--formats", nargs="+", choices=FORMATS, default=FORMATS)
    options = parser.parse_args(argv)
    model, counts = model_folder("toy"), (options.records, 10 * options.records)
    text = [line.split() for line in zipf_lines(counts[1], mean_length=_SHORT_RECORD_TOKENS)]
    with scratch_folder() as folder:
        sizes = product(options.formats, counts)
        cases = [_case(folder, model, text[:count], name, True) for name, count in sizes]
        rounds.run([case._replace(warms_up=False) for case in cases], options)


def _case(folder: Path, model: Path, text: Text, suffix: str, pooled: bool) -> rounds.Case:
    source = write_lines(folder / f"{len(text)}.txt", map(" ".join, text))
    rows = np.unique(np.linspace(0, len(text) - 1, _CHECKED_RECORDS).astype(int)).tolist()
    reference = Expected(model, [text[row] for row in rows])
    expected = {row: reference.vectors(text[row]) for row in rows}
    if pooled:
        expected = {row: vectors.mean((0, 1)) for row, vectors in expected.items()}
    options = [f"--model={model}", "--pooling=mean" if pooled else "--all"]
    return rounds.Case(
        f"`.{suffix}`, {'pooled' if pooled else 'all layers'}, {len(text):,} records",
        partial(command.command, source, folder / f"out.{suffix}", options, count_tokens(text)),
        partial(check_and_delete, records=len(text), expected=expected),
    )


def check_and_delete(output: Path, records: int, expected: dict[int, np.ndarray]) -> None:
    count, found = read_and_delete(output, list(expected))
    if count != records:
        raise WrongResultError(f"{output.name} holds {count:,} results for {records:,} records")
    check_close(found, list(expected.values()))


def read_and_delete(output: Path, rows: list[int]) -> tuple[int, list[np.ndarray]]:
    """How many records an output holds, and the vectors of some."""
    if output.suffix == ".npy":
        vectors = np.load(output, mmap_mode="r")
        count, found = len(vectors), list(vectors[rows])
    elif output.suffix == ".parquet":
        import pyarrow.parquet

        column = pyarrow.parquet.read_table(output)["embedding"]
        count, found = len(column), [_as_array(column[row].values) for row in rows]
    else:
        with h5py.File(output, "r") as file:
            count, found = len(file) - 1, [file[str(row)][...] for row in rows]
    for path in output.parent.glob(f"{output.name}*"):
        path.unlink()
    return count, found


def _as_array(lists: Any) -> np.ndarray:
    """Arrow's nested lists, of which those at one depth are equally long."""
    shape = [len(lists)]
    while lists.type.num_fields:
        shape.append(len(lists[0]))
        lists = lists.flatten()
    return np.reshape(lists.to_numpy(), shape)
