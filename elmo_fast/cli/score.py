"""`elmo-fast score INPUT [OUTPUT]`: a line of JSON with each sentence's log probabilities."""

import argparse
import sys
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from elmo_fast.cli.inputs import add_input_arguments, corpus_from
from elmo_fast.cli.model_options import RUNNING, add_settings, public_name
from elmo_fast.cli.progress import ProgressDisplay, how_it_was_read
from elmo_fast.corpus.job.job import Job
from elmo_fast.corpus.writers import Output


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("input", metavar="INPUT", help="a file or a folder, as for embed; - is stdin")
    add("output", metavar="OUTPUT", nargs="?", default="-", help="JSON Lines (default: stdout)")
    add("--per-token", action="store_true", help="list the tokens and their scores, not their sums")
    add("--overwrite", action="store_true", help="replace an existing output, once this is whole")
    add("--quiet", action="store_true", help="no progress, and no summary at the end")
    group = parser.add_argument_group("model")
    add = group.add_argument
    add("--model", required=True, help="one with a softmax: demo, or a folder, a file or a URL")
    add("--options-file", metavar="FILE", help="the model's options, if they are not beside it")
    add_settings(group, (*RUNNING, "warm_up"))
    add_input_arguments(parser)


def run(arguments: argparse.Namespace) -> None:
    corpus, settings = corpus_from(arguments, arguments.input)
    output = Output(Path(arguments.output), "scores", per_token=arguments.per_token)
    if not output.is_standard_output and output.path.suffix.lower() not in (".jsonl", ".ndjson"):
        raise ValueError(
            f"cannot write {output.path}: the output is a .jsonl file, or - for stdout"
        )
    settings.check()

    from elmo_fast.corpus.job.scoring import Scoring  # these come late, so that --help is quick
    from elmo_fast.engine.sentence_scores import Totals
    from elmo_fast.language_model import load_with_softmax

    totals = Totals()

    def load(tuning: Any) -> Scoring:
        model = load_with_softmax(arguments.model, arguments.options_file)
        return Scoring(model, public_name(arguments.model), settings, totals)

    would_mix = output.is_standard_output and sys.stdout.isatty()
    with suppress(BrokenPipeError):  # as in `| head`
        with closing(ProgressDisplay(hidden=arguments.quiet or would_mix)) as display:
            job = Job(corpus, output, load, overwrite=arguments.overwrite, report=display.show)
            summary = job.run()
        if not arguments.quiet and totals.tokens:
            forward, backward, share = totals.perplexity()
            perplexity = (
                f"perplexity {forward:,.1f} forward and {backward:,.1f} backward; "
                f"{share:.1%} of {totals.tokens:,} tokens are unknown words"
            )
            print(perplexity, *how_it_was_read(summary), sep="\n", file=sys.stderr)
