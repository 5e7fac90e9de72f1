"""The speed of AllenNLP's `Elmo` class, on batches of 32 sentences in the text's order."""

import math
from collections.abc import Sequence
from functools import partial
from itertools import product

import numpy as np

from benchmarks import rounds
from benchmarks.expected import ERROR_BOUNDS, Expected, WrongResultError, check_close
from benchmarks.jobs import elmo
from benchmarks.options import positive
from benchmarks.workload import Text, add_workload_options, even_sentences, load_text, model_folder

BATCH_SIZE = 32


def batches(argv: Sequence[str]) -> None:
    """`batch_to_ids` and a frozen `Elmo`, with carried state. Each round has a cold cache."""
    parser = rounds.parser_with_rounds("elmo", batches.__doc__, rounds=7)
    add_workload_options(parser, compute_types=True)
    parser.add_argument("--batches", type=positive, default=8, help="in a round (default: 8)")
    options = parser.parse_args(argv)
    model, text = model_folder(options.size), _spread_batches(options.text, options.batches)
    first = text[0][0]
    mix = Expected(model, [first]).vectors(first).mean(0)  # A new `Elmo` weighs the layers alike.

    def check(found: np.ndarray, compute_type: str) -> None:
        check_close([found], [mix], compute_type)

    cases = [
        rounds.Case(
            f"{compute_type}, `{isa}`" if isa else compute_type,
            partial(elmo.batches, model, compute_type, text),
            partial(check, compute_type=compute_type),
            {"ELMO_FAST_CPU_ISA": isa} if isa else {},
        )
        for isa, compute_type in product(options.isa, options.compute_types)
    ]
    rounds.run(cases, options, beside_first=len(cases) > 1)


def fine_tuning(argv: Sequence[str]) -> None:
    """A tagger's steps through `Elmo(requires_grad=True)`, with fused Adam, a batch in each round.

    The memory is the whole process's peak.
    """
    parser = rounds.parser_with_rounds("fine_tuning", fine_tuning.__doc__, rounds=7)
    add_workload_options(parser)
    options = parser.parse_args(argv)
    text = _spread_batches(options.text, 1 + options.rounds)
    checked = [tokens[n:] for n, tokens in enumerate(even_sentences(text[0], 4, 6))]
    job = partial(elmo.fine_tuning, model_folder(options.size), checked, text)
    rounds.run([rounds.Case("Fine-tuning", job, check_step)], options)


def check_step(result: tuple[float, float]) -> None:
    loss, error = result
    if not (math.isfinite(loss) and error <= ERROR_BOUNDS["float32"]):
        raise WrongResultError(f"the loss is {loss}, and the gradients' error is {error:.2g}")


def _spread_batches(path: str | None, count: int) -> list[Text]:
    """Batches at even steps through the text."""
    text = load_text(path)
    every = [text[first : first + BATCH_SIZE] for first in range(0, len(text), BATCH_SIZE)]
    return [every[(2 * k + 1) * len(every) // (2 * count)] for k in range(count)]
