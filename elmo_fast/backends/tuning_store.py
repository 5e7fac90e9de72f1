"""What tuning found on this machine, kept so that later runs start at once and repeat their bits.

Each entry is a JSON file. One that is missing, damaged or impossible to write costs only time.
"""

import hashlib
import json
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any, TypeAlias

import torch

from elmo_fast.backends import graphs
from elmo_fast.files import replacing
from elmo_fast.sources.cache import cache_folder

VERSION = 1

# `choices`, the `milliseconds` of each candidate by contest, and the reasons of what was `dropped`.
Record: TypeAlias = dict[str, Any]
Key: TypeAlias = dict[str, Any]

_in_this_process: dict[str, Record] = {}
_lock = threading.RLock()  # two tunings at once would spoil each other's times


def folder() -> Path:
    return cache_folder() / "tuning"


def machine(device: torch.device) -> Key:
    """The part of a key that does not depend on the model."""
    card = torch.cuda.get_device_properties(device)
    return {
        "card": f"{card.name}, {card.multi_processor_count} multiprocessors",
        "torch": str(torch.__version__),
        "code": _code_digest(),
    }


def recall(key: Key, find: Callable[[], Record]) -> Record:
    """The record that is kept under this key. If there is none, `find` makes it."""
    with _lock:
        record = look_up(key)
        if record is None:
            found = find()
            record = look_up(key) or _write(key, found)  # all follow the first process to finish
        _in_this_process[_digest(key)] = record
        return record


def look_up(key: Key) -> Record | None:
    if record := _in_this_process.get(_digest(key)):
        return record
    with suppress(RuntimeError):  # there may be no home folder
        if (entry := _read(folder() / f"{_digest(key)}.json")) and entry["key"] == key:
            return dict(entry["record"])
    return None


def describe(device: torch.device) -> list[str]:
    """Lines for a user: each choice that holds for this card and this code, with the times."""
    here, lines = machine(device), []
    entries = filter(None, map(_read, sorted(folder().glob("*.json"))))
    for entry in entries:
        key, record = entry["key"], entry["record"]
        if here.items() <= key.items():
            lines.append(f"{key['subject']} in {key['compute_type']}, for {key['size']}")
            lines += [f"  {line}" for line in describe_record(record)]
    return lines or ["nothing yet: each shape of model is checked and tuned at its first use"]


def describe_record(record: Record) -> list[str]:
    lines = ["chosen: " + "; ".join(f"{name} {value}" for name, value in record["choices"].items())]
    for contest, times in record["milliseconds"].items():
        shown = (
            f"{name} {t if isinstance(t, str) else f'{t:.3g} ms'}" for name, t in times.items()
        )
        lines.append(f"{contest}: {'; '.join(shown)}")
    return lines + [f"runs without {reason}" for reason in record["dropped"]]


def _read(path: Path) -> dict[str, Any] | None:
    with suppress(OSError, ValueError, LookupError, TypeError, RecursionError):
        entry = json.loads(path.read_bytes())
        if entry["version"] == VERSION and entry["digest"] == _digest(
            [entry["key"], entry["record"]]
        ):
            return dict(entry)
    return None


def _write(key: Key, record: Record) -> Record:
    if graphs.refusing_devices:  # the check ran without graphs, and a later process may have them
        return record
    entry = {"version": VERSION, "key": key, "record": record, "digest": _digest([key, record])}
    with suppress(OSError, RuntimeError):
        folder().mkdir(parents=True, exist_ok=True)
        with replacing(folder() / f"{_digest(key)}.json") as path:
            path.write_text(json.dumps(entry, indent=1), "utf-8")
    return record


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:32]


@cache
def _code_digest() -> str:
    """Of the kernels, the CUDA extension if it is built, and the code that launches them."""
    files = sorted(Path(__file__).parent.rglob("*.py"))
    if (kernels := find_spec("elmo_fast_kernels")) and kernels.origin:
        files += sorted(Path(kernels.origin).parent.glob("*.py"))
    if (extension := find_spec("elmo_fast._cuda")) and extension.origin:
        files.append(Path(extension.origin))
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()[:16]
