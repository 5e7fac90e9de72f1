"""Files whose records are not sentences: a word in each row, or a list of sentences in one."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from elmo_fast.corpus.readers.errors import InputError, check_length
from elmo_fast.corpus.readers.records import Record

_STOPS = (".", "!", "?", "。")
_SENTENCE_NUMBER = re.compile(r"(\S+ )?\S*\d\S*")  # such as 7, doc1-s7 or "Sentence: 7"


def join_words(words: Iterator[Record]) -> Iterator[Record]:
    """Make a record of each run of rows with one sentence number. A blank continues the run.

    Documents often number their sentences afresh, so a new id begins a run too.
    """
    run: list[Record] = []
    current, size = None, 0
    for word in words:
        if not isinstance(word.content, str):
            raise InputError(word.line, "--sentence-column needs one word in each row, not a list")
        number = _number(word.sentence)
        if not (run or number):
            raise InputError(word.line, "the first word has nothing in its --sentence-column")
        if number and (number != current or word.id not in (run[0].id, "")):
            if run:
                yield _joined(run)
            run, current, size = [], number, 0
        run.append(word)
        check_length(run[0].line, size := size + len(word.content) + 1)
    if run:
        yield _joined(run)


def _number(cell: Any) -> str:
    return "" if cell is None else str(cell).strip()


def _joined(words: list[Record]) -> Record:
    tokens = [str(word.content).strip(" ") for word in words]
    cells = tuple(map(list, zip(*(word.cells for word in words), strict=True)))
    return Record(words[0].line, tokens, words[0].id, cells=cells)


def refuse_single_words(records: Sequence[Record], format: str) -> None:
    """A list of words is fine, but words that form sentences would each lose their context."""
    words = [record.content.strip() for record in records if isinstance(record.content, str)]
    if len(words) < 2 or 20 * sum(" " in word for word in words) > len(words):
        return
    numbers = [_number(record.sentence) for record in records]
    are_numbered = _SENTENCE_NUMBER.fullmatch(numbers[0]) and len({*numbers} - {""}) < len(numbers)
    stops = sum(word == "." for word in words)
    if are_numbered or stops > 1 or (words[-1] in _STOPS and words[-2].isalpha()):
        raise InputError(
            records[0].line,
            f"each row holds one word, as in {words[:6]!r:.80}; name the column that numbers the "
            f"sentences with --sentence-column, or add --format {format} to embed each word alone",
        )


def refuse_lists_of_sentences(records: Sequence[Record], column: str | None) -> None:
    """A few tokens may hold a space, as "New York" does. Where most do, they are sentences."""
    lists = [record for record in records if isinstance(record.content, list)]
    items = [item for record in lists for item in record.content]
    if 2 * sum(" " in item.strip() for item in items) > len(items):
        raise InputError(
            lists[0].line,
            f"{items[:3]!r:.80} seem to be sentences, not one sentence's tokens; in JSON, "
            f"--column '{column or 'text'}[]' makes a record of each item of that field's list, "
            "and --column tokens takes a field of that name as it is",
        )
