"""The tensors in any trainer's checkpoint, under the names that they have in a state dict."""

import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, TypeAlias

import safetensors
import torch

from elmo_fast.checkpoints import inert_pickle
from elmo_fast.checkpoints.reading import reading
from elmo_fast.errors import ModelError
from elmo_fast.sources.folders import SHARD
from elmo_fast.sources.formats import SAFETENSORS, format_of
from elmo_fast.sources.members import on_disk

Parts: TypeAlias = dict[str, Mapping[Any, Any]]  # by their paths, each of which ends in a dot

_MODULE_CONTENTS = ("_parameters", "_buffers", "_modules")  # a state dict leaves these names out
_MAX_NESTING = 64
# A state dict has a `_metadata` attribute, with an entry for each module. Ours add this key to it.
_RECORD, _RECORD_VERSION = "elmo_fast", 1


def read_saved(path: Path) -> Any:
    """What a file holds, together with any other shards of it. No code in it is run."""
    first, *others = map(_read_file, shards_of(path))
    return {name: part[name] for part in (first, *others) for name in part} if others else first


def shards_of(path: Path) -> list[Path]:
    if not (match := SHARD.fullmatch(path.name)):
        return [path]
    shards = [path.with_name(f"{match[1]}{n + 1:05}{match[3]}") for n in range(int(match[4]))]
    for shard in shards:
        if not shard.is_file():
            raise ModelError(f"{shard} is missing; it is a part of the same checkpoint")
    return shards


def _read_file(path: Path) -> Any:
    if format_of(path) is SAFETENSORS:
        with reading(path, "safetensors"), safetensors.safe_open(on_disk(path), "pt") as file:
            return {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    with path.open("rb") as stream, reading(path, "torch"), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about old pickle protocols and storage types
        return inert_pickle.read(stream)


def parts_of(value: Any) -> Parts:
    """Every mapping, list and pickled module in `value`, each under the first path to it."""
    parts: Parts = {}
    seen: set[int] = set()

    def visit(value: Any, path: str, depth: int) -> None:
        if not isinstance(value, Mapping | list | tuple):
            return
        if id(value) in seen or depth > _MAX_NESTING:
            return
        seen.add(id(value))
        part = dict(_items(value)) if isinstance(value, Mapping) else dict(enumerate(value))
        parts[path] = part
        if isinstance(metadata := getattr(value, "_metadata", None), Mapping):
            for module, entry in metadata.items():
                if isinstance(entry, Mapping) and isinstance(entry.get(_RECORD), Mapping):
                    parts[f"{path}{module}{'.' if module else ''}{_RECORD}."] = entry[_RECORD]
        for key, item in part.items():
            visit(item, f"{path}{key}.", depth + 1)

    visit(value, "", 0)
    return parts


def record_settings(state: Mapping[str, Any], prefix: str, settings: Mapping[str, Any]) -> None:
    """Note the settings of the module at `prefix` in a state dict, and leave its keys alone."""
    if (metadata := getattr(state, "_metadata", None)) is not None:
        metadata.setdefault(prefix[:-1], {})[_RECORD] = {"version": _RECORD_VERSION, **settings}


def recorded_settings(source: object, parts: Parts, path: str) -> Mapping[str, Any]:
    """What `record_settings` noted for the module at `path`, or else nothing."""
    settings = parts.get(f"{path}{_RECORD}.", {})
    if settings.get("version", _RECORD_VERSION) != _RECORD_VERSION:
        raise ModelError(f"{source}: a newer elmo_fast recorded its settings; upgrade elmo-fast")
    return settings


def tensors_in(parts: Parts) -> dict[str, torch.Tensor]:
    return {
        f"{path}{name}": value
        for path, part in parts.items()
        for name, value in part.items()
        if isinstance(value, torch.Tensor)
    }


def _items(mapping: Mapping[Any, Any]) -> Iterator[tuple[Any, Any]]:
    """A module's own contents come first, as its other attributes may list them again."""
    own = [name for name in _MODULE_CONTENTS if isinstance(mapping.get(name), Mapping)]
    for name in own:
        yield from mapping[name].items()
    yield from ((key, item) for key, item in mapping.items() if key not in own)
