"""From a corpus's entries to the engine's records: their sentences, and which tokens are wanted."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import chain, islice, repeat

import numpy as np

from elmo_fast.corpus.corpus import Corpus, Entry, Tally, Use, span_of
from elmo_fast.corpus.readers.records import Content, Records
from elmo_fast.engine import Record
from elmo_fast.model import Model
from elmo_fast.settings import Settings
from elmo_fast.text.check import SAMPLE, check_text
from elmo_fast.text.offsets import token_offsets, tokens_in_span
from elmo_fast.text.prose import SplitText, sentence_spans, split_text
from elmo_fast.text.quotes import plain_quotes
from elmo_fast.text.sentences import Tokenizer

MAX_TOKENS = 250_000  # of a record, whose vectors are all in memory at once
_SAMPLE_BLOCKS = 4  # the most that are read ahead for the check alone


@dataclass
class Splitter:
    """Splits a corpus with one tokenizer. Whatever the user has stated is trusted."""

    corpus: Corpus
    tokenizer: Tokenizer
    tokenizer_is_stated: bool
    max_tokens: int = MAX_TOKENS
    first_tokens: list[str] = field(default_factory=list, init=False)  # for the summary

    @classmethod
    def of(
        cls, corpus: Corpus, settings: Settings, model: Model, pooled: bool = False
    ) -> "Splitter":
        """With the tokenizer that the user stated, or else the one that suits the model."""
        if corpus.split_sentences:
            tokenizer = settings.text_tokenizer(model)
        else:  # a use of a word comes with its own tokens, so nobody has to line those up
            tokenizer = settings.sentence_tokenizer(model, pooled or corpus.words is not None)
        return cls(corpus, tokenizer, settings.tokenizer is not None)

    def blocks(self, check: bool = True) -> Iterator[Records]:
        """The corpus's, once its first records have shown that it is what it was taken for."""
        blocks, sample = self.corpus.blocks(), list[Content]()
        first: list[Records] = []
        for records in islice(blocks, _SAMPLE_BLOCKS):
            first.append(records)
            sample += records.contents[: SAMPLE - len(sample)]
            if len(sample) == SAMPLE:
                break
        if check:
            self._check(sample)
        sentences = chain.from_iterable(map(self.sentences_of, sample))
        self.first_tokens = next(filter(None, sentences), [])
        for records in chain(first, blocks):
            if max(map(len, records.contents)) > self.max_tokens:
                self._refuse_too_long(records)
            yield records

    def sentences(self) -> Iterator[list[str]]:
        """The whole corpus's, lazily. Each record gives at least one, which may have no tokens."""
        for records in self.blocks():
            yield from chain.from_iterable(map(self.sentences_of, records.contents))

    def sentences_of(self, content: Content) -> list[list[str]]:
        """At least one. A file's own tokens are one sentence."""
        if not isinstance(content, str):
            return [list(content)]
        split = self.tokenizer
        if not self.corpus.split_sentences:
            return [list(split(content))]
        plain, spans = plain_quotes(content), sentence_spans(content, split)
        return [list(s) for start, end in spans if (s := split(plain[start:end]))] or [[]]

    def entries(self, tally: Tally, with_keys: bool, check: bool) -> Iterator[Entry]:
        return self.corpus.entries(self.blocks(check), tally, with_keys)

    def records(self, entries: Iterable[Entry]) -> Iterator[Record]:
        corpus = self.corpus
        if corpus.words is not None:
            return filter(None, map(self._uses, entries))
        if corpus.span_column is not None or corpus.store_tokens:
            return map(self._with_offsets, entries)
        if corpus.split_sentences:
            return (Record(e, self.sentences_of(e.content), _characters(e)) for e in entries)
        if corpus.has_named_keys or corpus.keep_columns:
            return (Record(entry, (entry.content,), _characters(entry)) for entry in entries)
        # `Record(...)` would run Python code for each record, and take twice as long.
        fields = ((entry, (entry.content,), len(entry.content), None) for entry in entries)
        return map(tuple.__new__, repeat(Record), fields)

    def _uses(self, entry: Entry) -> Record | None:
        """Only the sentences that hold one of the words reach the model."""
        assert self.corpus.words is not None
        sentences: list[list[str]] = []
        uses: list[Use] = []
        keep: list[int] = []
        before = 0  # the tokens of `sentences`
        for number, tokens in enumerate(self.sentences_of(entry.content)):
            if found := self.corpus.words.find(entry.cells[-1] if self.corpus.lemmas else tokens):
                uses += [Use(word, number, position, tokens) for position, word in found.items()]
                keep += [before + position for position in found]
                sentences.append(tokens)
                before += len(tokens)
        if not uses:
            return None
        return Record(entry._replace(uses=tuple(uses)), sentences, _characters(entry), keep)

    def _with_offsets(self, entry: Entry) -> Record:
        try:
            split = self._split(entry.content)
            sentences, keep = split.sentences or [[]], None
            if self.corpus.span_column is not None:
                sentences, keep = _span_sentences(split, entry)
        except ValueError as error:
            raise self.corpus.error(str(error), entry.line, entry.source) from None
        return Record(entry._replace(split=split), sentences, _characters(entry), keep)

    def _split(self, content: Content) -> SplitText:
        """A file's own tokens are taken to have a space between them."""
        if not isinstance(content, str):
            lengths = np.fromiter(map(len, content), np.int64)
            ends = (lengths + 1).cumsum() - 1
            return SplitText([content] if content else [], np.stack([ends - lengths, ends], axis=1))
        if self.corpus.split_sentences:
            return split_text(content, self.tokenizer)
        tokens = list(self.tokenizer(content))
        return SplitText([tokens] if tokens else [], token_offsets(content, tokens))

    def _check(self, sample: list[Content]) -> None:
        reading = self.corpus.reading
        try:
            check_text(
                sample,
                self.tokenizer,
                tokenizer_stated=self.tokenizer_is_stated,
                command=True,
                format_stated=reading.format_is_stated or reading.format != "text",
                are_cells=reading.format != "text",
            )
        except ValueError as error:
            raise self.corpus.error(str(error)) from None

    def _refuse_too_long(self, records: Records) -> None:
        for source, line, content in zip(
            records.sources, records.lines, records.contents, strict=True
        ):
            if len(content) <= self.max_tokens:
                continue
            tokens = len(self.tokenizer(content) if isinstance(content, str) else content)
            if tokens > self.max_tokens:
                problem = f"the record has {tokens:,} tokens; the limit is {self.max_tokens:,}"
                if self.max_tokens < MAX_TOKENS:
                    problem += " for these layers in a row of Parquet"
                raise self.corpus.error(f"{problem}, so split it", line, source)


def _span_sentences(split: SplitText, entry: Entry) -> tuple[list[list[str]], range]:
    """The sentences that the entry's span touches, and the places of its tokens among theirs."""
    assert isinstance(entry.content, str)
    span = span_of(entry.content, entry.cells[-1])
    start, stop = tokens_in_span(entry.content, split.offsets, *span)
    bounds = split.sentence_bounds()
    first, end = bounds[:, 1].searchsorted(start, "right"), bounds[:, 0].searchsorted(stop)
    return split.sentences[first:end], range(start - bounds[first, 0], stop - bounds[first, 0])


def _characters(entry: Entry) -> int:
    """Roughly the text that an entry holds while it waits for its vectors."""
    labels = len(entry.header or entry.key or entry.name or "")
    return len(entry.content) + labels + (len(repr(entry.cells)) if entry.cells else 0)
