"""Keeping a device busy while its last results are used."""

from collections.abc import Iterable, Iterator
from typing import TypeVar

_Item = TypeVar("_Item")


def one_ahead(items: Iterable[_Item]) -> Iterator[_Item]:
    """Each item, once the next has been made. An error still comes after the items before it."""
    held: list[_Item] = []
    try:
        for item in items:
            held.append(item)
            if len(held) == 2:
                yield held.pop(0)
    except Exception:
        yield from held
        raise
    yield from held
