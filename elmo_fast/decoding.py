"""Turns bytes into text. Everything in the package that reads a user's text file comes here."""

import codecs
import io
import re
from collections.abc import Iterator
from typing import Any

HEAD_BYTES = 65_536  # chardet judges a file by this much of its start
BLOCK_CHARACTERS = 65_536
MAX_CHARACTERS = 2_000_000  # the longest line that a block is sure to hold whole

_MARKS = {
    codecs.BOM_UTF8: "utf-8-sig",
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
_WIDE = ("utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be")
_INNER_MARK = re.compile("\ufeff(?<![^\r\n]\ufeff)")  # at the start of a line

# Bad bytes become a lone surrogate, which no valid text holds, so that their line can be named.
_BAD_BYTES, _MARK_BAD_BYTES = "\udfff", "elmo_fast.mark"
codecs.register_error(_MARK_BAD_BYTES, lambda error: (_BAD_BYTES, error.end))


class DecodingError(ValueError):
    """The bytes are not text in the encoding that was given, or in one of Unicode's."""

    def __init__(self, line: int, problem: str, guess: str | None = None) -> None:
        super().__init__(f"line {line}: {problem}")
        self.line, self.problem = line, problem
        self.guess = guess  # the legacy encoding that chardet suspects, if any


def decode(data: bytes, encoding: str | None = None, keep_inner_marks: bool = False) -> str:
    """Return a whole file's text, with every line end as "\\n". See `decode_blocks`."""
    stream = io.BufferedReader(io.BytesIO(data), HEAD_BYTES)
    return "".join(decode_blocks(stream, encoding, keep_inner_marks=keep_inner_marks))


def decode_blocks(
    stream: "io.BufferedReader[Any]",
    encoding: str | None = None,
    keep_line_ends: bool = False,
    keep_inner_marks: bool = False,
) -> Iterator[str]:
    """Yield the text in blocks of whole lines. Only a line past `MAX_CHARACTERS` is cut.

    A byte-order mark decides the encoding. Without one it is `encoding`, or else UTF-8, UTF-16 or
    UTF-32. A legacy encoding is never guessed, because guesses misread short files: it raises
    `DecodingError`. `stream.peek` must show the file's start, so give it a buffer of `HEAD_BYTES`.

    Files that were joined by `cat` have byte-order marks at the start of later lines too. These
    are dropped unless `keep_inner_marks` is set, as it should be for a model's list of words.
    """
    import chardet  # late, because the drop-in classes and the GPU's checks can do without it

    head = stream.peek(HEAD_BYTES)
    # chardet passes over a mark if bad bytes follow it, and they must be an error.
    marked = next((name for mark, name in _MARKS.items() if head.startswith(mark)), None)
    found = marked or (chardet.detect(head)["encoding"] or "").lower()
    guess = None if found in ("", "ascii") or found.startswith("utf") else found
    if marked or (encoding is None and found in _WIDE):
        encoding = found
    elif encoding is None and (found.startswith("iso-2022") or (not found and b"\0" in head)):
        # These bytes could pass for UTF-8, and would then be read as nonsense.
        raise DecodingError(1, f"the bytes are not UTF-8 text: {head[:30]!r}", guess)
    elif (name := codecs.lookup(encoding or "utf-8").name) in ("utf-16", "utf-32"):
        encoding = found if found.startswith(name) else f"{name}-le"  # Python's own need a mark

    line = 1
    with io.TextIOWrapper(stream, encoding or "utf-8", _MARK_BAD_BYTES, newline="") as file:
        while saved := file.read(BLOCK_CHARACTERS) + file.readline(MAX_CHARACTERS + 2):
            text = saved.replace("\r\n", "\n").replace("\r", "\n") if "\r" in saved else saved
            before, bad, _ = text.partition(_BAD_BYTES)
            if bad:
                start = before[-30:].rpartition("\n")[2]
                problem = f"the bytes are not valid {file.encoding.upper()}"
                problem += f" after {start!r}" if start else ""
                raise DecodingError(line + before.count("\n"), problem, guess)
            line += text.count("\n")
            block = saved if keep_line_ends else text
            yield block if keep_inner_marks else _INNER_MARK.sub("", block)
