"""Everything that earlier releases stored, brought to today's form when it is read.

Each function takes what is read and gives it back unchanged if it is already of today's version,
so that no other file has to know of an older one.
"""

import json
import zlib
from collections.abc import Mapping
from typing import Any

from elmo_fast import migrations_readers
from elmo_fast.errors import ModelError


def refuse_later(version: int, known: int) -> None:
    if version > known:
        raise ModelError("this was pickled by a later elmo_fast; upgrade to open it")


def encoder_state(state: dict[str, Any]) -> dict[str, Any]:
    """Before version 3 a model knew no tokenizer, and pooled results too were split at spaces."""
    if state["version"] >= 3:
        return state
    added = {"tokenizer": ("whitespace", None), "mixes": [], "carried_state": False}
    return state | added | {"version": 3}


def language_model_state(state: dict[str, Any]) -> dict[str, Any]:
    """Version 1 held a whole `Encoder`, which is already up to date when this is called."""
    if state["version"] >= 3:
        return state
    return dict(state["encoder"].__getstate__(), softmax=state["softmax"])


def vectorizer_state(state: dict[str, Any]) -> dict[str, Any]:
    """An `ElmoVectorizer` of 0.2.0 has no version, and split at spaces unless told otherwise."""
    if "version" in state:
        return state
    tokenizer = state["tokenizer"] or "whitespace"
    model = "5.5b" if state["model"] == "5.5B" else state["model"]  # a spelling that has gone
    return state | {"version": 2, "model": model, "tokenizer": tokenizer, "cache_bytes": None}


def ray_embedder_state(state: dict[str, Any]) -> dict[str, Any]:
    """Ray's `Embedder` had no version, and in 0.1.0 no layer weights."""
    return {"version": 2, "_weights": None} | state


def job_checkpoint(checkpoint: bytes) -> bytes:
    """Version 1 of `OUTPUT.partial/checkpoint` has no checksums, of its files or of itself."""
    line, _, pages = checkpoint.partition(b"\n")
    saved = json.loads(line)
    if saved["version"] != 1:
        return checkpoint
    saved["snapshots"] = [(*snapshot, None) for snapshot in saved["snapshots"]]
    whole = f"{json.dumps(saved)}\n".encode() + pages
    return whole + zlib.crc32(whole).to_bytes(4, "little")


def job_description(
    stored: Mapping[str, Any], flags: Mapping[str, Any], model_markers: bool
) -> Mapping[str, Any]:
    """What a killed job or a finished output says of itself. `flags` are the resuming job's.

    Earlier releases left out the settings that they lacked or did not use. They did not say
    whether the tokenizer was stated, so one that was their default counts as not stated.
    """
    if "settings" not in stored or "tokenizer_is_default" in stored:
        return stored
    settings = migrations_readers.job_settings(stored["settings"], flags)
    if settings.get("sentence_markers") is None:
        settings["sentence_markers"] = model_markers
    for name, value in flags.items():
        if settings.get(name) is None and isinstance(value, bool):
            settings[name] = False
    default = "spacy" if settings["split_sentences"] else "whitespace"
    return {
        "releases": [stored["release"]],
        **stored,
        "settings": settings,
        "tokenizer_is_default": settings["format"] == "fasta" or settings["tokenizer"] == default,
    }
