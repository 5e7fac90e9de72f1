"""A JSON document of any size, taken apart into pieces that each fit in memory."""

import io
import re
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from typing import Any, TypeAlias

from elmo_fast.corpus.readers.errors import InputError, check_length
from elmo_fast.decoding import BLOCK_CHARACTERS

Piece: TypeAlias = tuple[int, Any]  # a line's number, and the value that begins there

_MAX_DEPTH = 200
_USE_LINES = "remove it, or save the file as JSON Lines"
# A text that was cut in the middle of an emoji. ijson would put another character in its place.
_HALF_CHARACTER = re.compile(r'(?i)\\ud[89ab]\w\w(?<!\\\\u....)(?=.{4}|.*["\n])(?!\\ud[c-f])')
_GIVEN_OUT = object()  # stands for a value whose pieces have been yielded


class Number(str):
    """A JSON number as it was spelt, so that 1.50 stays 1.50 as a text or an id."""

    __slots__ = ()


def split_path(fields: Any, path: str) -> tuple[str, str]:
    """The first field in `a.b.c` or `a[]`, and the rest. A field's own name may hold a dot."""
    if path in fields:
        return path, ""
    if "." not in path and path.endswith("[]"):
        return path[:-2], "[]"
    field, _, rest = path.partition(".")
    return field.removesuffix("[]"), rest


class Document:
    """Yields an array's items, or the document once for each item of the first list on `path`.

    With the path `data.context`, a piece is `{"version": 1, "data": [one item]}`. Outside that
    list, only the fields that `wanted` mentions are kept; the others are None.
    """

    def __init__(self, blocks: Iterable[str], path: str, wanted: Sequence[str]) -> None:
        self._path, self._wanted = path, wanted
        self._line, self._size = 1, 0
        self._events = self._parse(blocks)

    def pieces(self) -> Iterator[Piece]:
        for event, value in self._events:
            line, self._size = self._line, 0
            if event == "start_array":
                yield from self._split(event, value, "[]", lambda items: items[0], 0)
                for _ in self._events:
                    raise InputError(self._line, "there is more after the array of records")
            else:
                whole = yield from self._split(event, value, self._path, lambda piece: piece, 0)
                if whole is not _GIVEN_OUT:
                    yield line, whole

    def _split(
        self, event: str, value: Any, path: str, within: Callable[[Any], Any], depth: int
    ) -> Generator[Piece, None, Any]:
        """Return the value, unless it is yielded in pieces. `within` adds what surrounds it."""
        if event == "start_array":
            items, is_split = [], bool(path)
            for first in self._until("end_array"):
                line, before = self._line, self._size
                item = self._build(*first, depth + 1)
                if is_split := is_split or isinstance(item, dict):
                    yield line, within([item])
                    self._size = before
                else:
                    items.append(item)
            return _GIVEN_OUT if is_split else items
        if event != "start_map":
            return value
        fields: dict[str, Any] = {}
        for _, key in self._until("end_map"):
            self._count(key)
            field, rest = split_path([key], path)
            if path and key == field:
                fields[key] = yield from self._split(
                    *next(self._events),
                    rest,
                    lambda piece, key=key: within({**fields, key: piece}),  # type: ignore[misc]
                    depth + 1,
                )
            else:
                is_wanted = any(key in name for name in self._wanted)
                fields[key] = self._build(*next(self._events), depth + 1, is_wanted)
        return _GIVEN_OUT if _GIVEN_OUT in fields.values() else fields

    def _build(self, event: str, value: Any, depth: int, is_kept: bool = True) -> Any:
        if depth > _MAX_DEPTH:
            raise InputError(self._line, "the JSON is nested too deeply")
        if event in ("start_map", "start_array"):
            value = {} if event == "start_map" else []
            for inner, key in self._until(event.replace("start", "end")):
                first = next(self._events) if inner == "map_key" else (inner, key)
                item = self._build(*first, depth + 1, is_kept)
                if is_kept and inner == "map_key":
                    value[self._count(key)] = item
                elif is_kept:
                    value.append(item)
        return self._count(value) if is_kept else None

    def _count(self, value: Any) -> Any:
        self._size += len(value) + 1 if isinstance(value, str) else 2
        check_length(self._line, self._size)
        return value

    def _until(self, end: str) -> Iterator[tuple[str, Any]]:
        return iter(self._events.__next__, (end, None))

    def _parse(self, blocks: Iterable[str]) -> Iterator[tuple[str, Any]]:
        """ijson's events. It is given a line at a time, so that the line of each is known."""
        import ijson  # late, because the GPU's checks can do without it

        events = ijson.sendable_list()
        parser = ijson.basic_parse_coro(events, multiple_values=True)
        unparsed = 0
        try:
            for file in map(io.StringIO, blocks):
                while text := file.readline(BLOCK_CHARACTERS):
                    if half := _HALF_CHARACTER.search(text):
                        raise InputError(self._line, f"{half[0]} is half a character; {_USE_LINES}")
                    parser.send(text.encode())
                    unparsed = 0 if events else unparsed + len(text)
                    check_length(self._line, unparsed)
                    yield from _with_numbers(events)
                    self._line += text.endswith("\n")
            parser.close()
            yield from _with_numbers(events)
        except (ijson.JSONError, UnicodeDecodeError, SystemError) as error:  # the last: a huge int
            reason = str(error).partition("\n")[0]
            advice = f"; JSON has no NaN, so {_USE_LINES}" if "NaN" in str(error) else ""
            raise InputError(self._line, f"not JSON ({reason}){advice}") from None


def _with_numbers(events: list[tuple[str, Any]]) -> list[tuple[str, Any]]:
    taken = [(event, Number(value) if event == "number" else value) for event, value in events]
    events.clear()
    return taken
