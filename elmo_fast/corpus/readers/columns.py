"""Which of a table's columns are meant: by name, by number, or by default."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from elmo_fast.corpus.readers.errors import InputError

# The columns that are read when none is named, best first.
TEXT_COLUMNS = ("text", "sentence", "sequence", "tokens")
WORD_COLUMNS = ("word", "token", "form", "words", "tokens", "text")

_SENTENCE_NUMBERS = re.compile(r"(?i)sent(ence)?[\W_]*(id|idx|index|no|nr|num|number)?\W*")


class Places(NamedTuple):
    """Where the wanted columns are in a row, from 0."""

    text: int
    id: int | None
    sentence: int | None
    others: tuple[int, ...]

    @property
    def used(self) -> list[int]:
        places = {self.text, self.id, self.sentence, *self.others}
        return sorted(place for place in places if place is not None)


class Columns(NamedTuple):
    """The columns that the user asked for. Each is a name, or a number from 1."""

    text: str | None = None
    id: str | None = None
    sentence: str | None = None
    others: tuple[str, ...] = ()

    @property
    def text_names(self) -> Sequence[str]:
        """The names that the text's column may have, best first."""
        if self.text is not None:
            return [self.text]
        return TEXT_COLUMNS if self.sentence is None else WORD_COLUMNS

    @property
    def text_number(self) -> int | None:
        return int(self.text) if self.text and self.text.isdecimal() else None

    def places(self, names: Sequence[str], line: int | None, are_names: bool = True) -> Places:
        """Find them among a header's names. A table with no header passes its first row."""
        header = names if are_names else ()

        def place(column: str) -> int:
            found = named(header, [column], line)
            return _numbered(names, column, line) if found is None else found

        text = None if self.text_number else named(header, self.text_names, line)
        if self.sentence is not None:
            sentence: int | None = place(self.sentence)
        else:  # Such a column is read too, so that a table of single words can be recognised.
            matches = (_SENTENCE_NUMBERS.fullmatch(name.strip()) for name in header)
            sentence = next((i for i, match in enumerate(matches) if match), None)
        return Places(
            _numbered(names, self.text, line) if text is None else text,
            None if self.id is None else place(self.id),
            sentence,
            tuple(map(place, self.others)),
        )


def named(names: Sequence[str], wanted: Sequence[str], line: int | None) -> int | None:
    """The place of the first wanted name that is there. Case counts only where it must."""
    for name in map(str.strip, wanted):
        for spelling in (str, str.casefold):
            places = [i for i, cell in enumerate(names) if spelling(cell.strip()) == spelling(name)]
            if len(places) > 1:
                problem = f"{len(places)} columns are called {name!r}; rename all but one"
                raise InputError(line, problem)
            if places:
                return places[0]
    return None


def _numbered(names: Sequence[str], column: str | None, line: int | None) -> int:
    shown = f"{[name.strip() for name in names]!r:.300}"
    if column is None:
        if len(names) == 1:
            return 0
        problem = f"choose a column with --column, from {shown}"
        if any(_SENTENCE_NUMBERS.fullmatch(name.strip()) for name in names):
            problem += "; if each row holds one word, add --sentence-column too"
        raise InputError(line, problem)
    if not (column.isdecimal() and 1 <= int(column) <= len(names)):
        raise InputError(line, f"there is no column {column!r} among {shown} (numbered from 1)")
    return int(column) - 1
