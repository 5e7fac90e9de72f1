"""CoNLL-U and CoNLL columns: a token on each line, and a blank line after each sentence."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain, islice
from typing import Any, NamedTuple, TypeAlias

from elmo_fast.corpus.readers.columns import WORD_COLUMNS, Columns
from elmo_fast.corpus.readers.errors import InputError, check_length
from elmo_fast.corpus.readers.lines import Lines
from elmo_fast.corpus.readers.records import Record

_Block: TypeAlias = list[tuple[int, str]]  # a sentence's numbered lines
_Table: TypeAlias = list[list[str]]  # a sentence's rows of fields

_WORD_ID = re.compile(r"[0-9]+")
_OTHER_ID = re.compile(r"[0-9]+[-.][0-9]+")  # a multiword token, or an empty node
_COMMENT = re.compile(r"#(begin|end) document|# [^\t=]+ = |# new(doc|par)\b")
_GLOBAL_COLUMNS = re.compile(r"#\s*global\.columns\s*=(.*)")
_TAG = re.compile(r"O|[BIESLU]-\S+")
_HEADER_NAME = re.compile(r"(id|lemma|[ux]?pos|chunk|ner?|entity|label|tag)s?([_-]\w+)?")
_CONLL_U_NAMES = ("id", "form", "lemma", "upos", "xpos", "feats", "head", "deprel", "deps", "misc")
_CONLL_X_COLUMNS = 6  # the fewest in a table that numbers its words
_CONLL_2012_NUMBER = 2  # the place of a word's number, after the document and its part
_SAMPLE_SENTENCES = 16
_FEWEST_ROWS = 3  # fewer say nothing about a column


class _Layout(NamedTuple):
    """The columns of a file that may number its words. The default is CoNLL-U's."""

    names: Sequence[str] = _CONLL_U_NAMES
    number: int | None = 0  # the place of the word's number, from 0
    word: int = 1


def read_conllu(lines: Lines, columns: Columns) -> Iterator[Record]:
    """`columns.id` is the comment that names each sentence, such as `sent_id`."""
    declared, lines = _declared(lines)
    yield from _numbered_words(_blocks(lines), declared or _Layout(), columns)


def read_conll(lines: Lines, columns: Columns, has_header: bool | None) -> Iterator[Record]:
    """Unless `columns.text` numbers the words' column, the first sentences show which it is."""
    column = columns.text_number
    declared, lines = _declared(lines) if column is None else (None, lines)
    if declared:
        yield from _numbered_words(_blocks(lines), declared, columns)
        return
    blocks = _without_comments(_blocks(lines))
    sample = list(islice(blocks, _SAMPLE_SENTENCES))
    names: list[str] = []
    if sample and (_has_header(sample) if has_header is None else has_header):
        names = _fields(sample[0].pop(0)[1].casefold())
        column = column or next((names.index(n) + 1 for n in WORD_COLUMNS if n in names), None)
    if not (sample := list(filter(None, sample))):
        return
    split = _Splitter(sample)
    tables = [[split(line) for _, line in block] for block in sample]
    if column in (None, 2) and _numbers_its_words(tables):
        yield from _numbered_words(chain(sample, blocks), _Layout(names or _CONLL_U_NAMES), columns)
        return
    column = column or _word_column(tables, sample[0][0][0])
    for block in chain(sample, blocks):
        rows = [split(line) for _, line in block]
        for (number, line), fields in zip(block, rows, strict=True):
            if column > len(fields) and column > line.count("\t") + 1:
                raise InputError(number, f"there is no column {column}: {line!r:.60}")
        cells = _cells(block[0][0], rows, [], names, columns.others, is_first=True)
        yield Record(block[0][0], _column(rows, column - 1), cells=cells)


def _declared(lines: Lines) -> tuple[_Layout | None, Lines]:
    """CoNLL-U Plus names its columns in its first line."""
    first = next((each for each in lines if each[1].strip()), (1, ""))
    if not (match := _GLOBAL_COLUMNS.match(first[1].strip())):
        return None, chain([first], lines)
    names = match[1].casefold().split()
    if "form" not in names:
        problem = f"there is no FORM among {match[1]!r:.200}; use --format conll and --column"
        raise InputError(first[0], problem)
    return _Layout(names, names.index("id") if "id" in names else None, names.index("form")), lines


def _blocks(lines: Lines) -> Iterator[_Block]:
    block: _Block = []
    size = 0
    for number, line in chain(lines, [(0, "")]):
        if line.strip(" \t"):
            block.append((number, line))
            size += len(line)
            check_length(block[0][0], size)
        elif block:
            yield block
            block, size = [], 0


def _fields(line: str) -> list[str]:
    """A token may hold a space where tabs separate, and a no-break space anywhere."""
    line = line.strip(" \t")
    if "\t" in line:
        return [field.strip(" ") for field in line.split("\t")]
    return [field for field in line.split(" ") if field]


class _Splitter:
    """Splits a line so that its fields stay in the columns that the first sentences show."""

    def __init__(self, sample: list[_Block]) -> None:
        lines = [line for block in sample for _, line in block]
        rows = list(map(_fields, [line for line in lines if line[0] not in " \t"] or lines))
        widths = Counter(map(len, rows))
        self._width = max(widths, key=lambda width: (widths[width], width))
        self._is_word_and_tag = self._width == 2 and all(_TAG.fullmatch(row[-1]) for row in rows)

    def __call__(self, line: str) -> list[str]:
        fields = _fields(line)
        if len(fields) == self._width:
            return fields
        *word, tag = fields
        is_spaced = "\t" not in line.strip() and not any(map(_TAG.fullmatch, word[1:]))
        if self._is_word_and_tag and _TAG.fullmatch(tag) and is_spaced:
            return [" ".join(word), tag]  # the word is blank, or holds a space
        has_blank_word = len(fields) == self._width - 1 and line[0] in " \t"
        return ["", *fields] if has_blank_word else fields


def _column(rows: _Table, place: int) -> list[str]:
    return [fields[place] if place < len(fields) else "" for fields in rows]


def _numbered_words(
    blocks: Iterator[_Block], layout: _Layout, columns: Columns
) -> Iterator[Record]:
    """Multiword tokens and empty nodes are left out."""
    is_first = True
    for block in blocks:
        rows: _Table = []
        comments, last_id = [], None
        for number, line in block:
            fields = _fields(line)
            if fields[0].startswith("#") and (
                layout.number == 0 or _COMMENT.match(line) or len(fields) != len(layout.names)
            ):
                comments.append(line.strip())
                continue
            word_id = None if layout.number is None else "".join(fields[layout.number :][:1])
            if word_id and _OTHER_ID.fullmatch(word_id):
                continue
            if len(fields) <= layout.word or not (word_id is None or _WORD_ID.fullmatch(word_id)):
                raise InputError(
                    number,
                    f"expected a word's number and then the word, but found {line!r:.60}; "
                    "for other columns, use --format conll and --column",
                )
            if rows and (word_id == "0" or (word_id == "1" and last_id != "0")):
                raise InputError(number, "a sentence begins with no blank line before it")
            rows.append(fields)
            last_id = word_id
        if rows:
            start, name = block[0][0], columns.id and _comment(comments, columns.id)
            if columns.id and name is None:
                problem = f"the sentence has no comment '# {columns.id} = ...' for --id-column"
                raise InputError(start, problem)
            cells = _cells(start, rows, comments, layout.names, columns.others, is_first)
            yield Record(start, _column(rows, layout.word), name, cells=cells)
            is_first = False


def _cells(
    line: int,
    rows: _Table,
    comments: list[str],
    names: Sequence[str],
    wanted: Sequence[str],
    is_first: bool,
) -> tuple[Any, ...]:
    """A column gives a value for each word, and a comment one for the sentence."""
    cells: list[Any] = []
    for name in wanted:
        if name.casefold() in names:
            cells.append(_column(rows, names.index(name.casefold())))
        elif name.isdecimal() and 1 <= int(name) <= max(map(len, rows)):
            cells.append(_column(rows, int(name) - 1))
        else:
            cells.append(_comment(comments, name))
            if cells[-1] is None and is_first:
                present = [*(names or map(str, range(1, len(rows[0]) + 1)))]
                present += [text[1:].partition("=")[0].strip() for text in comments if "=" in text]
                raise InputError(line, f"there is no column {name!r} among {present!r:.300}")
    return tuple(cells)


def _comment(comments: list[str], name: str) -> str | None:
    pattern = re.compile(rf"#\s*{re.escape(name)}(?:\s*=|\s(?!.*=))(.*)")  # version 1 had no "="
    return next((match[1].strip() for match in map(pattern.match, comments) if match), None)


def _without_comments(blocks: Iterator[_Block]) -> Iterator[_Block]:
    """A line that begins with "#" is kept if it is shaped like a row, since "#" is a word too."""
    width = None
    for block in blocks:
        rows = (_fields(line) for _, line in block if line[0] not in "# \t")
        width = next(map(len, rows), width)
        kept = [
            (number, line)
            for number, line in block
            if not line.lstrip().startswith("-DOCSTART-")
            and not (line[0] == "#" and (_COMMENT.match(line) or len(_fields(line)) != width))
        ]
        if kept:
            yield kept


def _has_header(sample: list[_Block]) -> bool:
    """Whether the first line names the words' column and another, as `WORD TAG` does."""
    first, *rows = (_fields(line) for block in sample for _, line in block)
    names = [name.casefold() for name in first]
    columns = zip(first, *(row for row in rows if len(row) == len(first)), strict=True)
    is_over_tags = any(
        len(column) > 1 and not _TAG.fullmatch(column[0]) and all(map(_TAG.fullmatch, column[1:]))
        for column in islice(columns, 1, None)
    )
    is_named = any(_HEADER_NAME.fullmatch(name) for name in names)
    return not set(names).isdisjoint(WORD_COLUMNS) and (is_named or is_over_tags)


def _counts(values: list[str]) -> bool:
    return any(values == [str(n) for n in range(first, first + len(values))] for first in (0, 1))


def _numbers_its_words(tables: list[_Table]) -> bool:
    """Whether the first column counts each sentence's words, and the second holds them."""
    ids = [[row[0] for row in rows if not _OTHER_ID.fullmatch(row[0])] for rows in tables]
    width = len(tables[0][0])
    is_enough = width >= _CONLL_X_COLUMNS or (width > 1 and max(map(len, ids)) > 1)
    are_tags = all(_TAG.fullmatch(word) for rows in tables for word in _column(rows, 1))
    return is_enough and not are_tags and 2 * sum(map(_counts, ids)) > len(ids)


def _word_column(tables: list[_Table], line: int) -> int:
    """From 1. It is the first, unless that plainly holds something else."""
    rows = list(chain.from_iterable(tables))
    width = min(map(len, rows))
    if width == 1 or all(_TAG.fullmatch(field) for fields in rows for field in fields[1:]):
        return 1
    firsts = _column(rows, 0)
    is_constant = all(len(set(_column(table, 0))) == 1 for table in tables)
    is_long = len(rows) > len(tables)

    def counts(place: int) -> bool:
        return all(_counts(_column(table, place)) for table in tables)

    has_parts = is_constant and all(map(_WORD_ID.fullmatch, _column(rows, 1)))
    if has_parts and width > _CONLL_2012_NUMBER + 1 and counts(_CONLL_2012_NUMBER):
        return _CONLL_2012_NUMBER + 2
    is_label = all(map(_TAG.fullmatch, firsts)) or all(map(_WORD_ID.search, firsts))
    is_name = is_constant and len(rows) >= 2 * len(tables) and any(map(str.isalpha, firsts[0]))
    if (len(rows) >= _FEWEST_ROWS and (is_label or is_name)) or (is_long and is_name and counts(1)):
        problem = f"the first column, {firsts[:3]!r:.80}, seems not to hold the words"
        raise InputError(line, f"{problem}; give their column's number with --column")
    return 1
