"""How well and how quickly text is split, with the `demo` model and a treebank's sentences.

The rate of pooling split text, with all the host's work, is that of `host --parts encode`.
"""

import re
from collections.abc import Callable, Sequence
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from statistics import median

from benchmarks.expected import WrongResultError
from benchmarks.options import parser_for
from benchmarks.timer import alternating, timed
from elmo_fast import Encoder
from elmo_fast.text.check import check_text
from elmo_fast.text.libraries import LIBRARIES
from elmo_fast.text.tokenizers import TOKENIZERS, counter_of, make_tokenizer

LEAST_COSINE = 0.9
ROUNDS = 15
RUN_LENGTHS = (6_000, 60_000)
RUN_MARKS = "=.("


def read_treebank(path: Path) -> tuple[list[str], list[list[str]]]:
    """Each sentence as it was written, and the annotators' tokens."""
    blocks = path.read_text("utf-8").strip().split("\n\n")
    raw = [re.findall(r"^# text = (.*)", block, re.MULTILINE)[0] for block in blocks]
    return raw, [re.findall(r"^\d+\t([^\t]+)", block, re.MULTILINE) for block in blocks]


def accuracy(raw: list[str], gold: list[list[str]]) -> None:
    encoder, at_spaces = Encoder("demo"), Encoder("demo", tokenizer="whitespace")
    expected = encoder.encode(gold, normalize_embeddings=True)
    for label, each in ("by default", encoder), ("split at spaces", at_spaces):
        cosines = (each.encode(raw, normalize_embeddings=True) * expected).sum(1)
        share = (cosines < LEAST_COSINE).mean()
        print(f"Raw sentences below a cosine of {LEAST_COSINE}, {label}: {share:.2%}")
    split = [" ".join(tokens) for tokens in gold]
    changed = (encoder.encode(split) != at_spaces.encode(split)).any(1)
    print(f"Split sentences whose vector changes: {changed.mean():.2%}")


def speed(raw: list[str], gold: list[list[str]]) -> None:
    words, split = make_tokenizer("words"), [" ".join(tokens) for tokens in gold]

    def over(lines: list[str], work: Callable[[str], object]) -> Callable[[], float]:
        return lambda: timed(lambda: list(map(work, lines)))[0]

    sides = {
        "Counting the tokens of a split sentence": over(split, counter_of(str.split)),
        "The same, and telling that it is split": over(split, counter_of(words)),
        "Splitting a raw sentence with `words`": over(raw, words),
        "Checking one raw sentence": over(
            raw, lambda line: check_text([line], words, tokenizer_stated=False)
        ),
    }
    for label, seconds in alternating(sides, ROUNDS).items():
        print(f"{label}: {median(seconds) / len(raw) * 1e6:.2f} microseconds")


def runs_of_marks() -> None:
    for name in TOKENIZERS:
        if name in LIBRARIES and not find_spec(LIBRARIES[name]):
            continue
        encoder = Encoder("demo", tokenizer=name)
        encoder.embed_text("It rained.")
        for mark in RUN_MARKS:
            times = []
            for length in RUN_LENGTHS:
                seconds, document = timed(partial(encoder.embed_text, mark * length, "top"))
                if name != "protein" and "".join(document.tokens) != mark * length:
                    raise WrongResultError(f"{name} lost some of {length:,} {mark!r}")
                times.append(f"{seconds:.3f} s for {length:,}")
            print(f"`embed_text` on a run of {mark!r}, with {name}: {', '.join(times)}")


def main(argv: Sequence[str] | None = None) -> None:
    parser = parser_for("text", __doc__)
    parser.add_argument("treebank", type=Path, help="a CoNLL-U file with `# text` lines")
    parser.add_argument("--runs", action="store_true", help="also time long runs of one mark")
    options = parser.parse_args(argv)
    raw, gold = read_treebank(options.treebank)
    print(f"{len(raw):,} sentences, {sum(map(len, gold)):,} tokens")
    accuracy(raw, gold)
    speed(raw, gold)
    if options.runs:
        runs_of_marks()
