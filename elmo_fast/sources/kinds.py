"""The names that the AllenNLP readers import until they use `formats` itself."""

from pathlib import Path

from elmo_fast.sources.formats import format_of
from elmo_fast.sources.formats import is_torch_file as is_torch_file


def kind_of(path: Path) -> str | None:
    return found.name if (found := format_of(path)) else None
