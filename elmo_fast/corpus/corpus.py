"""A corpus as a job sees it: one shard's records, each with its number, its key and its labels."""

import hashlib
import re
from array import array
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import islice, repeat
from typing import Any, NamedTuple

from elmo_fast.corpus.keys import Keys
from elmo_fast.corpus.readers.errors import InputError
from elmo_fast.corpus.readers.formats import Reading
from elmo_fast.corpus.readers.records import Content, Records, text_of
from elmo_fast.files import Source
from elmo_fast.text.check import SAMPLE, check_text
from elmo_fast.text.sentences import padding_of
from elmo_fast.text.targets import Targets

_MAY_BE_PADDED = ("json", "jsonl", "parquet")
_LEAST_LINES = 4
_SPAN = re.compile(r"[\s(\[]*([0-9]{1,9})\s*[-:,]\s*([0-9]{1,9})[\s)\]]*")


class Shard(NamedTuple):
    """Every `of`-th record, from record `first` on."""

    first: int = 0
    of: int = 1

    def size(self, records: int) -> int:
        return len(range(self.first, records, self.of))


class Use(NamedTuple):
    """One occurrence of a word that is looked for."""

    word: str
    sentence: int  # within its record
    position: int
    tokens: list[str]  # of that sentence


class Entry(NamedTuple):
    """One record of the corpus. It travels through the engine as the payload of its sentences."""

    number: int  # in the whole corpus, from 0
    source: Source
    line: int
    content: Content
    header: str | None
    row: int | None
    cells: tuple[Any, ...]  # of `--keep-columns`, and then the span or the lemmas
    name: str | None  # what the key is made from; None where the number is the key
    key: str | None
    hashed: str | Callable[[int], str]  # its `digest`, or what gives that from its number
    split: Any = None  # its `SplitText`, if the tokens are to be stored
    uses: tuple[Use, ...] = ()

    @property
    def digest(self) -> str:
        """Of the whole corpus up to and with this record."""
        return self.hashed if isinstance(self.hashed, str) else self.hashed(self.number)

    def tokens(self) -> list[str]:
        """As they stand in its text."""
        content = self.content
        return list(self.split.tokens(content)) if isinstance(content, str) else content


class Tally:
    """Counts and hashes records as read, so that how a file was saved makes no difference."""

    def __init__(self) -> None:
        self.records = 0
        self.longest = 0  # a bound on any record's tokens
        self.skipped_rows = array("q")
        self._hash = hashlib.sha256()

    @property
    def digest(self) -> str:
        return self._hash.hexdigest()

    def add(self, records: Records) -> Callable[[int], str]:
        """Returns a function from the number of one of these records to the digest after it."""
        before, first = self._hash.copy(), self.records
        self._count(records)
        self._hash.update(_joined_texts(records, len(records.contents)))

        def digest_after(number: int) -> str:
            prefix = before.copy()
            prefix.update(_joined_texts(records, number + 1 - first))
            return prefix.hexdigest()

        return digest_after

    def add_each(self, records: Records) -> Iterator[str]:
        """The digest after each record."""
        self._count(records)
        for text in _texts(records):
            self._hash.update(text.encode())
            yield self._hash.hexdigest()

    def _count(self, records: Records) -> None:
        row = self.records + len(self.skipped_rows)
        if records.rows[-1] not in (None, row + len(records.rows) - 1):
            self.skipped_rows.extend(_missing(records.rows, row))
        self.records += len(records.lines)


def _texts(records: Records) -> list[str]:
    """Stored digests depend on these: each is `ascii` of a tuple, made more quickly."""
    columns = zip(records.contents, records.ids, records.headers, strict=True)
    texts = [f"({a!a}, {b!a}, {c!a})" for a, b, c in columns]
    if records.cells[0]:
        return [f"{text}{cells!a}" for text, cells in zip(texts, records.cells, strict=True)]
    return texts


def _joined_texts(records: Records, count: int) -> bytes:
    """The first `count` of `_texts`. For plain lines, one join gives them twice as quickly."""
    if records.cells[0] or {*records.ids, *records.headers} != {None}:
        return "".join(_texts(records)[:count]).encode()
    joined = ", None, None)(".join(map(ascii, records.contents[:count]))
    return f"({joined}, None, None)".encode()


def _missing(rows: Iterable[Any], expected: int) -> Iterator[int]:
    for row in rows:
        yield from range(expected, row)
        expected = row + 1


@dataclass
class Corpus:
    """Each field after `reading` is the command's option of that name."""

    source: Source
    reading: Reading = Reading()  # noqa: RUF009
    shard: Shard = Shard()  # noqa: RUF009
    use_sentence_keys: bool = False
    split_sentences: bool = False
    store_tokens: bool = False  # and their offsets
    keep_columns: tuple[str, ...] = ()
    span_column: str | None = None
    words: Targets | None = None
    lemmas: bool = False

    def __post_init__(self) -> None:
        if self.lemmas and self.reading.format != "conllu":
            raise ValueError(
                f"--lemmas needs CoNLL-U's column of lemmas, but the input is {self.reading.format}"
            )
        last = "lemma" if self.lemmas else self.span_column
        others = self.keep_columns if last is None else (*self.keep_columns, last)
        self.reading = replace(self.reading, other_columns=others)

    @property
    def has_named_keys(self) -> bool:
        return self.use_sentence_keys or self.reading.has_ids

    @property
    def settings(self) -> dict[str, Any]:
        """What makes one job's records differ from another's."""
        words = self.words and hashlib.sha256(ascii(self.words.words).encode()).hexdigest()
        return {
            "keep_columns": list(self.keep_columns) or None,
            "span_column": self.span_column,
            "lemmas": self.lemmas,
            **{
                key: value for key, value in self.reading.settings.items() if key != "other_columns"
            },
            "shard": "{}/{}".format(*self.shard),
            "use_sentence_keys": self.use_sentence_keys,
            "split_sentences": self.split_sentences,
            "store_tokens": self.store_tokens,
            "words": words,
            "ignore_case": self.words is not None and self.words.ignore_case,
        }

    def error(
        self, problem: str, line: int | None = None, source: Source | None = None
    ) -> InputError:
        return InputError(line, problem, source or self.source, self.reading.unit)

    def blocks(self) -> Iterator[Records]:
        """All of the corpus, with the checks that need no model."""
        last_file = None
        for records in self.reading.blocks(self.source):
            file = records.sources[0]
            if last_file not in (None, file):
                self._check_later_file(records)
            last_file = file
            if self.span_column is not None or self.reading.format in _MAY_BE_PADDED:
                columns = records.lines, records.contents, records.cells
                for line, content, cells in zip(*columns, strict=True):
                    try:
                        self._check_record(content, cells)
                    except ValueError as error:
                        raise self.error(str(error), line, file) from None
            yield records

    def _check_record(self, content: Content, cells: tuple[Any, ...]) -> None:
        if self.span_column is not None:
            span_of(content, cells[-1])
        elif not isinstance(content, str) and (padding := padding_of(content)) is not None:
            raise ValueError(
                f"the tokens are padded with {padding!r}, which would change the vectors of the "
                f"real ones; remove it: {content!r:.80}"
            )

    def _check_later_file(self, records: Records) -> None:
        """A folder's first records do not show what its other files are. A few lines never do."""
        is_assumed_text = self.reading.format == "text" and not self.reading.format_is_stated
        if is_assumed_text and len(records.contents) >= _LEAST_LINES:
            try:
                lines = records.contents[:SAMPLE]
                check_text(lines, None, tokenizer_stated=True, command=True, format_stated=False)
            except ValueError as error:
                raise self.error(str(error), None, records.sources[0]) from None

    def survey(self) -> Tally:
        """Read it all, so that a bad record is found before any work is done."""
        tally = Tally()
        for records in self.blocks():
            tally.add(records)
            tally.longest = max(tally.longest, *map(len, records.contents))
        return tally

    def entries(self, blocks: Iterable[Records], tally: Tally, with_keys: bool) -> Iterator[Entry]:
        """The shard's. `tally` and the keys take in every record, so that shards agree."""
        # Few digests are ever used, so they are computed on demand. That keeps a block's text for
        # as long as any of its entries, which would take too much memory if most were dropped.
        is_sparse = self.shard.of > 1 or self.words is not None
        with closing(Keys()) as made:
            for records in blocks:
                first, contents = tally.records, records.contents
                names: Any = list(map(text_of, contents)) if self.use_sentence_keys else records.ids
                keys = map(made.next, names) if self.has_named_keys and with_keys else repeat(None)
                fields = zip(
                    range(first, first + len(contents)),
                    records.sources,
                    records.lines,
                    contents,
                    records.headers,
                    records.rows,
                    records.cells,
                    names,
                    keys,
                    tally.add_each(records) if is_sparse else repeat(tally.add(records)),
                    repeat(None),
                    repeat(()),
                    strict=False,
                )
                # `Entry(...)` would run Python code for each record, and take twice as long.
                entries = map(tuple.__new__, repeat(Entry), fields)
                start = (self.shard.first - first) % self.shard.of
                yield from islice(list(entries), start, None, self.shard.of)


def span_of(text: Content, cell: Any) -> tuple[int, int]:
    """The start and the end that a cell of `--span-column` gives, as in `15:19` or `[15, 19]`."""
    if not isinstance(text, str):
        raise ValueError("a span counts the characters of a raw text, but this row holds tokens")
    if not (match := _SPAN.fullmatch(str(cell))):
        raise ValueError(
            f"this row's span is {cell!r:.40}; expected one, such as 15:19 or 15-19. "
            "Several spans need a row each"
        )
    start, end = map(int, match.groups())
    if not start < end <= len(text):
        raise ValueError(
            f"this row's span {start}:{end} is empty or outside its text, which has "
            f"{len(text):,} characters: {text!r:.60}"
        )
    if text[start:end].isspace():
        raise ValueError(f"this row's span {start}:{end} holds only spaces: {text!r:.60}")
    return start, end
