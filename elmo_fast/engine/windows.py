"""Reading ahead. A window is the run of consecutive records that are computed together."""

from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any, NamedTuple, TypeVar

import numpy as np

from elmo_fast.engine.request import Record, sentence_counts
from elmo_fast.text.numbering import NumberedText, measure_run
from elmo_fast.text.sentences import Sentence, Tokenizer, listed_tokens, tokens_of
from elmo_fast.text.tokenizers import counter_of

MAX_WINDOW_CHARACTERS = 4_000_000  # a token's length has no limit, so their number is no bound
_RECORDS_BEFORE_NEXT_RUN = 32

_Item = TypeVar("_Item")


class Window(NamedTuple):
    records: list[Any]
    text: NumberedText  # their sentences
    lengths: np.ndarray  # (records,) how many of each one's tokens are wanted
    kept: np.ndarray | None  # the places of those tokens in `text`, unless all are wanted

    @classmethod
    def of(cls, records: list[Any], sentences: list[Sentence]) -> "Window":
        text = NumberedText.of(sentences)
        lengths = text.lengths
        if len(sentences) > len(records):
            counts = np.array(sentence_counts(records))
            lengths = np.add.reduceat(lengths, counts.cumsum() - counts)
        if type(records[0]) is not Record or records[0].keep is None:
            return cls(records, text, lengths, None)
        starts = lengths.cumsum() - lengths
        lengths = np.array([len(record.keep) for record in records])
        kept = np.concatenate([record.keep for record in records]) + starts.repeat(lengths)
        return cls(records, text, lengths, kept)

    def halves(self) -> tuple["Window", "Window"]:
        records, middle = self.records, len(self.records) // 2
        sentences: Any = self.text.sentences()
        cut = sum(sentence_counts(records[:middle]))
        first = Window.of(records[:middle], sentences[:cut])
        return first, Window.of(records[middle:], sentences[cut:])


def windows(
    records: Iterable[Any], tokenizer: Tokenizer, max_tokens: int, first_tokens: int
) -> Iterator[Window]:
    """Whole records, within a budget of tokens and one of characters.

    A larger record has a window to itself. The budget of tokens starts at `first_tokens`, and
    doubles with each window.
    """
    count_if_split = counter_of(tokenizer)
    taken: list[Any] = []
    sentences: list[Sentence] = []  # of `taken` up to `end`, and then of the record in hand
    end, window_tokens, window_characters, budget = 0, 0, 0, first_tokens

    def between_runs(listed: list[Any]) -> Iterator[Iterable[tuple[int, Any]]]:
        """Takes each run of split strings in one step, and gives the records between the runs."""
        nonlocal end, window_tokens, window_characters
        start = 0
        while start < len(listed):
            room = budget - window_tokens, MAX_WINDOW_CHARACTERS - window_characters
            stop, tokens, characters = measure_run(listed, start, count_if_split, *room)
            taken.extend(run := listed[start:stop])
            sentences.extend(run)
            end = len(sentences)
            window_tokens += tokens
            window_characters += characters
            # Where no run was found, the text is probably raw, so the next search comes later.
            start = stop + (1 if run else _RECORDS_BEFORE_NEXT_RUN)
            yield enumerate(listed[stop:start], stop)

    numbered: Iterable[tuple[int, Any]] = enumerate(records)
    if type(records) is list:
        numbered = chain.from_iterable(between_runs(records))
    try:
        for number, record in numbered:
            _, own, characters, _ = record if type(record) is Record else (0, (record,), 0, 0)
            tokens = 0
            for sentence in own:
                # A string that is already split at spaces stays a string, which is far quicker.
                if isinstance(sentence, str) and (count := count_if_split(sentence)) >= 0:
                    characters += len(sentence)
                else:
                    # Whoever makes a `Record` has checked it, and can say where it came from.
                    split = listed_tokens if type(record) is Record else tokens_of
                    sentence, size = split(sentence, number, tokenizer)
                    count, characters = len(sentence), characters + size
                tokens += count or 1  # an endless run of empty sentences must end a window too
                sentences.append(sentence)
            window_tokens += tokens
            window_characters += characters
            if taken and (window_tokens > budget or window_characters > MAX_WINDOW_CHARACTERS):
                full, taken, sentences = Window.of(taken, sentences[:end]), [], sentences[end:]
                window_tokens, window_characters = tokens, characters
                budget = min(2 * budget, max_tokens)
                yield full
            taken.append(record)
            end = len(sentences)
    except Exception:
        if taken:  # a lazy source cannot give these again
            yield Window.of(taken, sentences[:end])
        raise
    if taken:
        yield Window.of(taken, sentences)


def one_ahead(items: Iterable[_Item]) -> Iterator[_Item]:
    """Each item, once the next has been made. An error still comes after the items before it."""
    held: list[_Item] = []
    try:
        for item in items:
            held.append(item)
            if len(held) == 2:
                yield held.pop(0)
    except Exception:
        yield from held
        raise
    yield from held
