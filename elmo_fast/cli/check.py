"""`elmo-fast check`: the error and the speed of each back end, on the user's own weights."""

import argparse
import math
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from elmo_fast.backends import COMPUTE_TYPES_BY_BACKEND
from elmo_fast.cli.inputs import add_input_arguments, corpus_from
from elmo_fast.cli.model_options import add_settings, settings_from
from elmo_fast.cli.reading_options import READING_OPTIONS
from elmo_fast.diagnostics import text as texts
from elmo_fast.errors import BackendError, ModelError
from elmo_fast.files import check_input
from elmo_fast.model.config import RELEASED_SIZES
from elmo_fast.sources import SOURCES, released_urls

if TYPE_CHECKING:
    from elmo_fast.diagnostics.survey import Setting
    from elmo_fast.model import Model

_READ_TOKENS = 100_000
_ERROR_TOKENS = 400  # the float64 reference is slow
_FLOAT32_FAILURE = 1e-4  # a hundred times what rounding gives
_SETTING = "{:<9}{:<8}{:<10}"
_FIGURES = "{:>9.1e}{:>11.1e}{:>14.6f}{:>12,.1f}{:>10,.0f}{:>11,}"
_HEADINGS = "    error  top layer  least cosine  latency ms  tokens/s  on tokens"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", help=SOURCES)
    parser.add_argument(
        "text",
        nargs="?",
        help=f"a file or a folder, as for embed; its first {_READ_TOKENS:,} tokens are read "
        "(default: built-in English for the error, and made-up words for the speed)",
    )
    parser.add_argument(
        "--options-file", metavar="FILE", help="the model's options, if they are not beside it"
    )
    parser.add_argument(
        "--seconds",
        type=float,
        default=2.0,
        help="about how long each throughput is timed for (default: %(default)s)",
    )
    summary = "Every back end, device and compute type is measured, unless one is named here."
    add_settings(parser.add_argument_group("what is measured", summary))
    add_input_arguments(parser, ids=False)


def run(arguments: argparse.Namespace) -> int:
    """The status is 1 if a result is not finite, if float32 is off, or if nothing could run."""
    import torch  # these are late, for a quick --help

    from elmo_fast.backends.cpu.threads import thread_count
    from elmo_fast.checkpoints import load_model
    from elmo_fast.diagnostics.recommendation import recommendation
    from elmo_fast.diagnostics.survey import survey
    from elmo_fast.encoder import Encoder

    if not 0 < arguments.seconds < math.inf:
        raise ValueError(f"--seconds is {arguments.seconds}; expected a positive number")
    _rows(arguments, None)  # so that a mistake is found before a model is downloaded
    _check_text_options(arguments)
    model = load_model(arguments.model, arguments.options_file)
    error_text, speed_text = _texts(arguments, model)
    chosen = _rows(arguments, model)

    tokens, threads = texts.count_tokens(error_text), f"{torch.get_num_threads()}"
    if thread_count() != torch.get_num_threads():
        threads += f" ({thread_count()} on the cpu back end)"
    print(f"Error: relative, against the reference in float64, on {tokens} tokens")
    print(f"Speed: cold cache, latency for {texts.LATENCY_TOKENS} tokens, threads: {threads}")
    print("\n" + _SETTING.format("back end", "device", "type") + _HEADINGS, flush=True)
    ran, failed, reasons = {}, False, []
    for setting, result in survey(model, chosen, error_text, speed_text, arguments.seconds):
        if isinstance(result, BackendError):
            reasons.append(str(result))
            continue
        if isinstance(result, ModelError):
            wrong, row = True, f"FAILED: {result}"
        else:
            bound = _FLOAT32_FAILURE if setting.compute_type == "float32" else math.inf
            wrong = not result.distance.error <= bound
            speed = 1e3 * result.latency, result.tokens_per_second, result.timed_tokens
            row = _FIGURES.format(*result.distance, *speed) + ("  FAILED" if wrong else "")
            ran[setting] = result
        print(_SETTING.format(*setting) + row, flush=True)
        failed |= wrong
    if not (ran or failed):
        raise BackendError("; ".join(dict.fromkeys(reasons)))
    for reason in dict.fromkeys(reasons):
        print(f"Not measured: {reason}")

    if ran and model.config == RELEASED_SIZES["original"]:
        exact = next(iter(ran))._replace(compute_type="float32")._asdict()
        as_allennlp = partial(
            Encoder, model, **exact, tokenizer="whitespace", sentence_markers=True
        )
        failed |= not _report_published(as_allennlp, arguments.model)
    if not failed and (advice := recommendation(ran)):
        print(f"\n{advice}")
    return int(failed)


def _rows(arguments: argparse.Namespace, model: "Model | None") -> "list[Setting]":
    """What to measure. A back end or a type of "auto" is the one that `embed` would choose."""
    from elmo_fast.backends.choice import check_settings
    from elmo_fast.diagnostics.survey import settings
    from elmo_fast.engine import Engine

    given = arguments.backend, arguments.device, arguments.compute_type
    backend, device, kind = (None if value == "auto" else value for value in given)
    check_settings("auto", device or "cpu", "auto")
    if model is not None and "auto" in (arguments.backend, arguments.compute_type):
        picked = Engine.of(model, settings_from(arguments)).backend
        backend, device = picked.name, str(picked.device)
        kind = picked.compute_type if arguments.compute_type == "auto" else kind
    if not (rows := settings(backend, device, kind)):
        table = "; ".join(f"{b} has {', '.join(t)}" for b, t in COMPUTE_TYPES_BY_BACKEND.items())
        raise ValueError(f"no back end has that device and compute type: {table}")
    return rows


def _check_text_options(arguments: argparse.Namespace) -> None:
    if arguments.text is not None:
        check_input(arguments.text)
        corpus_from(arguments, arguments.text)
        return
    for name in *READING_OPTIONS, "tokenizer", "language", "split_sentences":
        if getattr(arguments, name):
            raise ValueError(f"--{name.replace('_', '-')} goes with a text; name one after MODEL")


def _texts(arguments: argparse.Namespace, model: "Model") -> tuple[texts.Text, texts.Text]:
    """The text for the error, and the text for the speed."""
    from elmo_fast.corpus.splitter import Splitter

    if arguments.text is None:
        return texts.english_text(), texts.generated_text()
    splitter = Splitter.of(*corpus_from(arguments, arguments.text), model)
    splitter.max_tokens = sys.maxsize  # a long record is cut here, so it need not be refused
    sentences = splitter.sentences()
    if not (text := list(texts.first_tokens(sentences, _READ_TOKENS))):
        raise ValueError(f"{arguments.text}: it holds no tokens")
    return [sentence[:_ERROR_TOKENS] for sentence in texts.spread_sample(text, _ERROR_TOKENS)], text


def _report_published(create_encoder: Callable[..., Any], source: str) -> bool:
    """Whether all is well. Other models share the original's shape, and need not match."""
    from elmo_fast.diagnostics import published

    # The publisher gives no checksum, so the name is all there is to go by.
    name = released_urls("original")[1].rpartition("/")[2]
    must_match = source == "original" or source.endswith(name) or Path(source, name).is_file()
    pairs = list(zip(published.FIGURES, published.compute_figures(create_encoder), strict=True))
    match = all(abs(value - figure.value) <= figure.tolerance for figure, value in pairs)
    if not (match or must_match):
        print("\nThe shape is the original model's, but not its published figures: other weights.")
        return True
    print(f"\n{'Figures published for the original weights':<60}{'published':>12}{'here':>12}")
    for figure, value in pairs:
        print(f"{figure.label:<60}{figure.value:>12.6f}{value:>12.6f}")
    print("They match." if match else "FAILED: they differ, though the name is the original's.")
    return match
