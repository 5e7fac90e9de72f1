"""What readers yield."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

from elmo_fast.decoding import BLOCK_CHARACTERS
from elmo_fast.files import Source

Content: TypeAlias = str | list[str]  # text to tokenize, or the file's own tokens


class Record(NamedTuple):
    line: int  # where it begins, from 1; a row's number in a format that has no lines
    content: Content
    id: str | None = None
    header: str | None = None  # the whole header line, in FASTA
    row: int | None = None  # from 0 below a table's header, counting the rows that are skipped
    cells: tuple[Any, ...] = ()  # its values in `Reading.other_columns`
    sentence: Any = None  # its value in the column that numbers the sentences, if there is one


@dataclass(frozen=True)
class Records:
    """Consecutive records of one file, as columns. `Record` says what each column holds."""

    lines: Sequence[int]
    contents: Sequence[Content]
    ids: Sequence[str | None]
    headers: Sequence[str | None]
    rows: Sequence[int | None]
    cells: Sequence[tuple[Any, ...]]
    sources: Sequence[Source]  # the file that each is in, for errors about a folder's records

    @classmethod
    def of(cls, records: Sequence[Record], source: Source) -> "Records":
        lines, contents, ids, headers, rows, cells, _ = zip(*records, strict=True)
        return cls(lines, contents, ids, headers, rows, cells, [source] * len(records))


def text_of(content: Content) -> str:
    return content.strip() if isinstance(content, str) else " ".join(content)


def in_blocks(records: Iterable[Record]) -> Iterator[list[Record]]:
    """Group the records so that a block takes little memory, however long each record is."""
    block, size = [], 0
    for record in records:
        block.append(record)
        size += 64 + len(text_of(record.content)) + len(record.header or record.id or "")
        size += len(str(record.cells)) if record.cells else 0
        if size >= BLOCK_CHARACTERS:
            yield block
            block, size = [], 0
    if block:
        yield block
