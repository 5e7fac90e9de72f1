"""The options of `elmo-fast embed`."""

import argparse
import os
import re
from pathlib import Path

from elmo_fast.cli.inputs import add_input_arguments
from elmo_fast.cli.model_options import RUNNING, add_settings
from elmo_fast.cli.values import at_least
from elmo_fast.corpus.corpus import Shard
from elmo_fast.corpus.writers import OUTPUT_DTYPES
from elmo_fast.sources import SOURCES

_NAMED_LAYERS = ("all", "top", "average", "sum", "concat", "learned")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "input", metavar="INPUT", help="a file, plain or compressed, or a folder; - is stdin"
    )
    parser.add_argument(
        "output",
        metavar="OUTPUT",
        type=_file,
        help=".h5 for HDF5, .parquet, or .npy for pooled vectors",
    )
    _add_model(parser.add_argument_group("model"))
    add_input_arguments(parser)
    _add_output(parser.add_argument_group("output"))
    _add_words(parser.add_argument_group("words in context"))
    _add_job(parser.add_argument_group("job"))


def _add_model(group: argparse._ArgumentGroup) -> None:
    add = group.add_argument
    add("--model", help=f"{SOURCES} (default: original)")
    add("--options-file", metavar="FILE", help="with --weight-file, in place of --model")
    add("--weight-file", metavar="FILE", help="bilm-tf's weights: a path or a URL")
    add_settings(group, (*RUNNING, "warm_up", "sentence_markers"))
    add("--warm-up-file", metavar="FILE", help="warm up on your own text, a sentence a line")
    add("--cuda-device", type=at_least(-1), metavar="N", help="--device cuda:N; -1 is the CPU")
    add(
        "--batch-size",
        type=at_least(1),
        metavar="N",
        help="the most records that run side by side. It is never needed, and may slow the run",
    )


def _add_output(group: argparse._ArgumentGroup) -> None:
    add = group.add_argument
    layers = group.add_mutually_exclusive_group().add_argument
    for name, summary in (
        ("all", "every layer (the default without --pooling)"),
        ("top", "the top layer (the default with --words)"),
        ("average", "the mean of the layers (the default with --pooling)"),
    ):
        layers(f"--{name}", dest="layers", action="store_const", const=name, help=summary)
    layers(
        "--layers",
        type=_layers,
        help=f"{', '.join(_NAMED_LAYERS)}, an index, or a list such as 0,2",
    )
    add("--layer-weights", type=_weights, metavar="W,W,W", help="add the layers up, so weighted")
    add("--pooling", choices=("mean", "max"), help="one vector for each record, not each token")
    add("--normalize", action="store_true", help="scale each vector to length 1, after pooling")
    add(
        "--store-tokens",
        action="store_true",
        help="store each record's tokens and their offsets, as Parquet does without --pooling",
    )
    add("--output-dtype", choices=OUTPUT_DTYPES, default="float32", help="default: float32")
    add(
        "--forget-sentences", action="store_true", help="store neither sentence_to_index nor tokens"
    )
    add("--use-sentence-keys", action="store_true", help="the keys are the texts, not numbers")
    add(
        "--keep-columns",
        type=lambda text: tuple(dict.fromkeys(map(str.strip, text.split(",")))),
        default=(),
        metavar="A,B",
        help="copy these columns of the input to a Parquet output",
    )


def _add_words(group: argparse._ArgumentGroup) -> None:
    add = group.add_argument
    add(
        "--words",
        metavar="FILE",
        help="a row for each use of these words, listed one to a line in UTF-8",
    )
    add("--ignore-case", action="store_true", help="match the words in any case")
    add("--lemmas", action="store_true", help="match them against CoNLL-U's lemmas")
    add(
        "--span-column",
        metavar="COLUMN",
        help="one vector for each row: of the characters of its raw text that this column gives, "
        "as 15:19 or 15-19",
    )


def _add_job(group: argparse._ArgumentGroup) -> None:
    add = group.add_argument
    add("--overwrite", action="store_true", help="replace an existing output, once this is whole")
    add("--resume", action="store_true", help="go on with an interrupted run, if there is one")
    add(
        "--shard",
        type=_shard,
        default=Shard(),
        metavar="I/N",
        help="only records I, I + N, I + 2N and so on; I is from 0 to N - 1",
    )
    add("--file-friendly-logging", action="store_true", help="progress as lines, for a log")
    add("--quiet", action="store_true", help="no progress and no summary")


def _file(text: str) -> Path:
    if not os.path.basename(text):  # Path would drop the slash
        raise argparse.ArgumentTypeError(f"{text!r} names a folder; add a file's name, as out.h5")
    return Path(text)


def _layers(text: str) -> str | int | list[int]:
    if text in _NAMED_LAYERS or text.startswith("learned:"):
        return text
    try:
        return [int(i) for i in text.removesuffix(",").split(",")] if "," in text else int(text)
    except ValueError:
        raise argparse.ArgumentTypeError(
            f"{text!r} is not {', '.join(_NAMED_LAYERS)}, an index or a list such as 0,2"
        ) from None


def _weights(text: str) -> list[float]:
    try:
        return [float(weight) for weight in text.split(",")]
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not a list such as 0.2,0.3,0.5") from None


def _shard(text: str) -> Shard:
    match = re.fullmatch(r"([0-9]+)/([0-9]+)", text)
    if not match or int(match[1]) >= int(match[2]):
        raise argparse.ArgumentTypeError(f"{text!r} is not I/N with I from 0 to N - 1, such as 0/4")
    return Shard(int(match[1]), int(match[2]))
