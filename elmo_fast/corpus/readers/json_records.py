"""JSON Lines, and JSON documents. A record is an object, a string or a list of tokens."""

import json
from collections.abc import Iterator
from itertools import chain, islice
from typing import Any

from elmo_fast.corpus.readers.columns import Columns
from elmo_fast.corpus.readers.errors import InputError
from elmo_fast.corpus.readers.json_stream import Document, Number, Piece, split_path
from elmo_fast.corpus.readers.lines import split_lines
from elmo_fast.corpus.readers.records import Content, Record

# NaN is how Python writes a missing value.
_DECODER = json.JSONDecoder(
    parse_int=Number, parse_float=Number, parse_constant=lambda _: None, strict=False
)


def read_json(blocks: Iterator[str], columns: Columns, is_lines: bool) -> Iterator[Record]:
    """Either layout is read. `is_lines` only says whether a lone list of words is one sentence."""
    is_first = True
    for line, value in _values(blocks, columns, is_lines):
        if columns.text is None and isinstance(value, dict):
            usual = (name for name in columns.text_names if name in value)
            columns = columns._replace(text=next(usual, None))
        try:
            for item in _each(value, columns.text or ""):
                yield _record(line, item, columns, is_first)
                is_first = False
        except ValueError as error:
            raise InputError(line, str(error)) from None


def _values(blocks: Iterator[str], columns: Columns, is_lines: bool) -> Iterator[Piece]:
    head = list(islice(blocks, 2))
    blocks = chain(head, blocks)
    line, _, rest = "".join(head).lstrip().partition("\n")
    try:
        first = _DECODER.decode(line or "null")
        is_words = isinstance(first, list) and any(
            isinstance(item, str) and " " not in item for item in first
        )
        if rest.strip() or not isinstance(first, list) or (is_lines and is_words):
            return _lines(blocks)
    except (json.JSONDecodeError, RecursionError):
        pass
    wanted = [*columns.text_names, columns.id or "", columns.sentence or "", *columns.others]
    return Document(blocks, columns.text or "", wanted).pieces()


def _lines(blocks: Iterator[str]) -> Iterator[Piece]:
    for number, line in enumerate(chain.from_iterable(split_lines(blocks)), 1):
        try:
            if line.strip():
                yield number, _DECODER.decode(line)
        except json.JSONDecodeError as error:
            problem = f"not JSON at character {error.pos + 1} ({error.msg}): {line!r:.60}"
            raise InputError(number, problem) from None
        except RecursionError:
            raise InputError(number, "the JSON is nested too deeply") from None


def _each(value: Any, path: str) -> Iterator[Any]:
    """Copies of `value` in which each list on the path is replaced by one of its items."""
    if isinstance(value, list) and path:
        for item in value:
            is_last = path == "[]" or isinstance(item, list)
            yield from [item] if is_last else _each(item, path)
    elif isinstance(value, dict) and path and path not in value:
        field, rest = split_path(value, path)
        if field in value:
            yield from ({**value, field: item} for item in _each(value[field], rest))
        else:
            yield value
    else:
        yield value


def _field(value: Any, path: str, is_needed: bool = True) -> Any:
    """The value at `a.b.c`. A list on the way gives a list of such values."""
    if path in ("", "[]") or value is None:
        return value
    if isinstance(value, list) and not any(isinstance(item, list) for item in value):
        return [_field(item, path, is_needed) for item in value]
    if not isinstance(value, dict):
        raise ValueError(f"expected an object with the field {path!r}, but found {value!r:.60}")
    field, rest = split_path(value, path)
    if is_needed and field not in value:
        raise ValueError(f"there is no field {field!r} among {list(value)!r:.300}")
    return _field(value.get(field), rest, is_needed)


def _record(line: int, value: Any, columns: Columns, is_first: bool) -> Record:
    """Only the first record must have the other columns, since many files leave out nulls."""
    name = None if columns.id is None else _field(value, columns.id)
    if columns.id is not None and not isinstance(name, str):
        raise ValueError(f"the id is {name!r:.60}, not a string or a number")
    return Record(
        line,
        _content(_field(value, columns.text or ""), columns.text),
        None if name is None else str(name),
        cells=tuple(_typed(_field(value, path, is_first)) for path in columns.others),
        sentence=columns.sentence and _field(value, columns.sentence, is_first),
    )


def _content(value: Any, path: str | None) -> Content:
    if value is None or isinstance(value, str):
        return str(value or "")
    if isinstance(value, list) and all(isinstance(token, str) for token in value):
        return list(map(str, value))
    inner = value[0] if isinstance(value, list) else value
    if isinstance(inner, dict):
        fields = [f"{path}.{field}" if path else field for field in inner]
        raise ValueError(f"choose a field with --column, from {fields!r:.300}")
    problem = f"expected text or a list of tokens, but found {value!r:.60}"
    if path and isinstance(inner, list):
        problem += f"; --column '{path}[]' makes a record of each item"
    raise ValueError(problem)


def _typed(value: Any) -> Any:
    """With numbers as numbers."""
    if isinstance(value, Number):
        return json.loads(value)
    if isinstance(value, dict):
        return {key: _typed(item) for key, item in value.items()}
    return list(map(_typed, value)) if isinstance(value, list) else value
