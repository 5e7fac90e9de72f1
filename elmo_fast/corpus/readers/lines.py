"""The lines of a text file, however it was saved."""

import re
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import TypeAlias

from elmo_fast.corpus.readers.errors import InputError, check_length, naming
from elmo_fast.corpus.readers.streams import open_bytes
from elmo_fast.decoding import DecodingError, decode_blocks
from elmo_fast.files import Source

Lines: TypeAlias = Iterator[tuple[int, str]]  # each with its number

_NOT_TEXT = {
    rb"PK\x03\x04": "a zip archive or a spreadsheet; unpack it, or add --format xlsx",
    rb"\xd0\xcf\x11\xe0": "an old or encrypted Office document; save it as .xlsx or as text",
    rb"\x89HDF": "an HDF5 file; expected text",
    rb"PAR1\x15": "a Parquet file; add --format parquet",
    rb"ARROW1\0": "an Arrow file; save it as Parquet",
    rb"%PDF-": "a PDF document; expected text",
    rb"(?s).{256}\0ustar": "a tar archive; unpack it, and name the folder",
}


def read_lines(source: Source, encoding: str | None = None) -> Iterator[str]:
    """Lazily, and without their ends. Only LF, CRLF and CR end a line. "-" is standard input."""
    with naming(source):
        yield from chain.from_iterable(split_lines(text_blocks(source, encoding)))


def text_blocks(
    source: Source, encoding: str | None, keep_line_ends: bool = False
) -> Iterator[str]:
    """Each block ends where a line does, unless that line is over the limit."""
    with open_bytes(source) as stream:
        head = stream.peek()
        for signature, kind in _NOT_TEXT.items():
            if re.match(signature, head):
                raise InputError(None, f"this is {kind}")
        try:
            yield from decode_blocks(stream, encoding, keep_line_ends)
        except LookupError:
            raise InputError(None, f"--encoding {encoding} is not a known encoding") from None
        except DecodingError as error:
            problem = f"{error.problem}; give the file's encoding with --encoding"
            if error.guess:  # The user can judge the guess by the words that it gives.
                words = [w for w in head.decode(error.guess, "replace").split() if not w.isascii()]
                problem += f". It may be --encoding {error.guess}, which gives {words[:4]!r:.60}"
            raise InputError(error.line, problem) from None


def split_lines(blocks: Iterable[str]) -> Iterator[list[str]]:
    first = 1
    for text in blocks:
        lines = text.split("\n")
        last = first + len(lines) - 1 - text.endswith("\n")
        check_length(last, max(map(len, lines[-2:])))
        if not lines[-1]:
            lines.pop()
        if lines:
            yield lines
        first += len(lines)


def numbered_lines(source: Source, encoding: str | None) -> Lines:
    return enumerate(chain.from_iterable(split_lines(text_blocks(source, encoding))), 1)
