"""Substitutes from the `demo` model: in one call, or in a call for each sentence."""

from collections.abc import Iterator

from benchmarks.jobs import Round
from benchmarks.timer import timed
from elmo_fast import LanguageModel


def substitutes(text: list[list[str]], together: bool) -> Iterator[Round]:
    positions = [len(tokens) // 2 for tokens in text]
    while True:
        model = LanguageModel("demo", backend="cpu")  # a new one has an empty token cache
        if together:
            seconds, found = timed(lambda: model.substitutes(text, positions))  # noqa: B023
        else:
            seconds, found = timed(lambda: list(map(model.substitutes, text, positions)))  # noqa: B023
        yield Round(seconds, None, found)
