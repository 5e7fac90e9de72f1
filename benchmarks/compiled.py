"""A frozen `Elmo` in eager mode and under `torch.compile`, on sentences of 20 tokens.

The last two rows are the part of such a call that checks that no weight has changed.
"""

from collections.abc import Sequence
from functools import partial

import numpy as np

from benchmarks import rounds
from benchmarks.expected import Expected, check_close
from benchmarks.jobs import compiled
from benchmarks.options import positive
from benchmarks.workload import add_workload_options, even_sentences, load_text, model_folder


def main(argv: Sequence[str]) -> None:
    parser = rounds.parser_with_rounds("compiled", __doc__, rounds=20)
    add_workload_options(parser)
    parser.add_argument("--sentences", type=positive, default=1, help="in a call (default: 1)")
    options = parser.parse_args(argv)
    model, text = (
        model_folder(options.size),
        even_sentences(load_text(options.text), options.sentences),
    )
    mix = Expected(model, text[:1]).vectors(text[0]).mean(0)  # A new `Elmo` weighs layers alike.

    def check(found: np.ndarray) -> None:
        check_close([found], [mix])

    cases = [
        rounds.Case(f"{part}, {mode}", partial(compiled.calls, model, text, mode, part), check)
        for part in ("A call", "The check")
        for mode in ("eager", "compiled")
    ]
    rounds.run(cases, options, beside_first=True)
