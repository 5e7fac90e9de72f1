"""What every reader yields."""

from typing import NamedTuple


class Record(NamedTuple):
    line: int  # where it begins, from 1
    content: str | list[str]  # text to tokenize, or the file's own tokens
    id: str | None = None

    @property
    def text(self) -> str:
        return self.content.strip() if isinstance(self.content, str) else " ".join(self.content)
