"""What is wrong with an input, and where."""

from collections.abc import Iterator
from contextlib import contextmanager

from elmo_fast.decoding import MAX_CHARACTERS
from elmo_fast.files import STANDARD_INPUT, Source


class InputError(ValueError):
    """A corpus cannot be read. A reader gives the line, and `naming` adds the file's name."""

    def __init__(
        self, line: int | None, problem: str, source: Source | None = None, unit: str = "line"
    ) -> None:
        self.line, self.problem = line, problem
        name = "standard input" if source == STANDARD_INPUT else source
        super().__init__(f"{name}{'' if line is None else f', {unit} {line}'}: {problem}")


@contextmanager
def naming(source: Source, unit: str = "line") -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(error.line, error.problem, source, unit) from None


def check_length(line: int, characters: int) -> None:
    if characters > MAX_CHARACTERS:
        raise InputError(
            line, f"the record is over the limit of {MAX_CHARACTERS:,} characters; split it"
        )
