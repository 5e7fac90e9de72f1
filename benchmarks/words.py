"""Words in context: finding the uses of a few words, and predicting the words that could stand."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import rounds
from benchmarks.cache import scratch_folder
from benchmarks.expected import Expected, WrongResultError, check_close
from benchmarks.jobs import command, words
from benchmarks.options import positive
from benchmarks.workload import add_workload_options, load_text, model_folder, write_lines
from elmo_fast import LanguageModel

_CHECKED_USES = 5


def uses(argv: Sequence[str]) -> None:
    """`embed --words` on a corpus, beside `embed` on only its sentences that hold one of them."""
    parser = rounds.parser_with_rounds("uses", uses.__doc__, rounds=3)
    add_workload_options(parser)
    parser.add_argument("--words", nargs="+", default=["play", "bank", "run", "light", "book"])
    parser.add_argument("--times", type=positive, nargs="+", default=[1], help="repeat the corpus")
    options = parser.parse_args(argv)
    model, text, wanted = model_folder(options.size), load_text(options.text), set(options.words)
    holding = [tokens for tokens in text if wanted.intersection(tokens)]
    if not holding:
        parser.error("the text has none of the words")
    reference = Expected(model, holding[:_CHECKED_USES])
    tops = [reference.vectors(tokens)[-1] for tokens in holding[:_CHECKED_USES]]
    places = [np.isin(tokens, options.words) for tokens in holding]
    found = np.concatenate([top[own] for top, own in zip(tops, places, strict=False)])
    flags = [f"--model={model}", "--top"]
    with scratch_folder() as folder:

        def case(label: str, lines: Any, flags: list[str], rows: int, first: Any) -> rounds.Case:
            source = write_lines(folder / f"{len(lines)}.txt", map(" ".join, lines))
            job = partial(command.command, source, folder / "out.parquet", flags, 0)
            return rounds.Case(label, job, partial(_check_and_delete, rows=rows, first=first))

        cases = [case(f"The {len(holding):,} sentences alone", holding, flags, len(holding), tops)]
        flags = [*flags, f"--words={write_lines(folder / 'words.txt', options.words)}"]
        for times in options.times:
            label, rows = f"`--words` on {times * len(text):,} sentences", sum(map(sum, places))
            cases.append(case(label, list(text) * times, flags, times * rows, list(found)))
        rounds.run(cases, options, beside_first=True)


def _check_and_delete(output: Path, rows: int, first: list[np.ndarray]) -> None:
    import pyarrow.parquet

    column = pyarrow.parquet.read_table(output)["embedding"]
    output.unlink()
    if len(column) != rows:
        raise WrongResultError(f"{output.name} has {len(column):,} rows, and not {rows:,}")
    check_close([np.array(row.as_py()) for row in column[: len(first)]], first)


def substitutes(argv: Sequence[str]) -> None:
    """On `demo`: how well `substitutes` finds each sentence's middle word, and how quickly."""
    parser = rounds.parser_with_rounds("substitutes", substitutes.__doc__, rounds=3)
    parser.add_argument("--text", type=Path, help="tokenised, with a sentence on each line")
    parser.add_argument("--sentences", type=positive, default=1000, help="default: %(default)s")
    options = parser.parse_args(argv)
    text = [list(tokens) for tokens in load_text(options.text) if tokens][: options.sentences]
    model = LanguageModel("demo", backend="torch", device="cpu")
    chances, best = [], []
    for tokens in text:
        every = model.substitutes(tokens, len(tokens) // 2, k=len(model.words))
        chances.append(dict(every).get(tokens[len(tokens) // 2], np.nan))
        best.append(np.array([chance for _, chance in every[:10]]))
    known = np.array(chances)[~np.isnan(chances)]
    print(f"Perplexity of {len(known):,} hidden words: {np.exp(-np.log(known).mean()):.0f}")

    def check(found: list[list[tuple[str, float]]]) -> None:
        check_close([np.array([chance for _, chance in each]) for each in found], best)

    cases = [
        rounds.Case(label, partial(words.substitutes, text, together), check)
        for label, together in ((f"{len(text):,} calls", False), ("One call", True))
    ]
    rounds.run(cases, options, beside_first=True)
