"""Columns and one-column tables from pandas, Polars, Arrow, datasets and numpy, as sentences.

They are told by their attributes, so that none of those libraries has to be imported.
"""

from collections.abc import Iterable, Iterator, Mapping, Set
from typing import Any

_ARROW_ROWS = 1024  # converted at a time


def as_sentences(source: Any, name: str = "sentences") -> Iterable[Any]:
    """An iterable of the sentences in `source`. It has a length if `source` has one."""
    if type(source) is list:
        return source
    if isinstance(source, bytes | Mapping | Set) or not _is_iterable(source):
        raise TypeError(f"{name} is {type(source).__name__}; expected a list of {name}")
    if len(getattr(source, "shape", ())) == 2:
        source = _column_of(source, name)
    return _ArrowColumn(source) if hasattr(type(source), "to_pylist") else source


def _is_iterable(source: Any) -> bool:
    return isinstance(source, Iterable) or hasattr(type(source), "__getitem__")


def _column_of(table: Any, name: str) -> Any:
    """A table's only column. Iterating over the table itself would not give its sentences."""
    for attribute in "column_names", "columns":
        if hasattr(type(table), attribute):
            columns = list(getattr(table, attribute))
            if len(columns) != 1:
                raise TypeError(
                    f"{name} is a table with the columns {columns!r:.200}; "
                    "pass the one that holds the text, as in table['text']"
                )
            return table[columns[0]]
    return table[:, 0] if table.shape[1] == 1 else table  # a wider array's rows are token lists


class _ArrowColumn:
    """Gives an Arrow column's values as Python strings, which its own iterator does not."""

    def __init__(self, column: Any) -> None:
        self._column = column

    def __len__(self) -> int:
        return len(self._column)

    def __iter__(self) -> Iterator[Any]:
        for start in range(0, len(self), _ARROW_ROWS):
            yield from self._column[start : start + _ARROW_ROWS].to_pylist()
