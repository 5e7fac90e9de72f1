"""The speed of an `Encoder` on the `cpu` back end: in bulk, on one sentence, and from threads."""

import argparse
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import product

from benchmarks import rounds
from benchmarks.expected import Expected, checked_sentences
from benchmarks.jobs import Round, encoder
from benchmarks.options import positive
from benchmarks.workload import (
    Text,
    add_workload_options,
    even_sentences,
    first_tokens,
    load_text,
    model_folder,
)


def bulk(argv: Sequence[str]) -> None:
    """`Encoder.embed` on strings, all layers, in one call with an empty token cache."""
    parser = rounds.parser_with_rounds("bulk", bulk.__doc__, rounds=7)
    add_workload_options(parser, compute_types=True)
    parser.add_argument("--tokens", type=positive, help="only so many of the text's first")
    options = parser.parse_args(argv)
    text = load_text(options.text)
    text = list(first_tokens(text, options.tokens)) if options.tokens else text
    cases = _each_type(options, partial(encoder.bulk, text=text), checked_sentences(text))
    rounds.run(cases, options, beside_first=len(cases) > 1)


def sentence(argv: Sequence[str]) -> None:
    """`Encoder.embed` on one string of 20 tokens, all layers, with an empty token cache."""
    parser = rounds.parser_with_rounds("sentence", sentence.__doc__, rounds=20)
    add_workload_options(parser, compute_types=True)
    parser.add_argument("--calls", type=positive, default=3, help="in a round (default: 3)")
    options = parser.parse_args(argv)
    checked = even_sentences(load_text(options.text), 1)
    cases = _each_type(options, partial(encoder.sentence, calls=options.calls), checked)
    rounds.run(cases, options, beside_first=len(cases) > 1)


def callers(argv: Sequence[str]) -> None:
    """A lone caller, and threads that share an `Encoder`. A call has one sentence of 20 tokens."""
    parser = rounds.parser_with_rounds("callers", callers.__doc__, rounds=7)
    add_workload_options(parser, compute_types=True)
    parser.add_argument("--callers", type=positive, nargs="+", default=[1, 8], help="default: 1 8")
    parser.add_argument("--calls", type=positive, default=5, help="of each caller in a round")
    options = parser.parse_args(argv)
    cases = []
    for count in options.callers:
        text = even_sentences(load_text(options.text), count * options.calls)
        job = partial(encoder.callers, text=text, threads=count)
        who = "A lone caller" if count == 1 else f"{count} callers"
        for case in _each_type(options, job, checked_sentences(text)):
            cases.append(case._replace(label=f"{who}, {case.label}"))
    rounds.run(cases, options, beside_first=len(cases) > 1)


def _each_type(
    options: argparse.Namespace, job: Callable[..., Iterator[Round]], checked: Text
) -> list[rounds.Case]:
    model = model_folder(options.size)
    expected = Expected(model, checked)
    return [
        rounds.Case(
            f"{compute_type}, `{isa}`" if isa else compute_type,
            partial(job, model=model, compute_type=compute_type, checked=checked),
            partial(expected.check, checked, compute_type=compute_type),
            {"ELMO_FAST_CPU_ISA": isa} if isa else {},
        )
        for isa, compute_type in product(options.isa, options.compute_types)
    ]
