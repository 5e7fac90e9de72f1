"""Everything that earlier releases stored, brought to today's form when it is read.

Each function takes what is read and gives it back unchanged if it is already of today's version,
so that no other file has to know of an older one.
"""

import json
import os
import re
import sys
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

from elmo_fast.errors import ModelError

# Pickles of our own classes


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
    language = state["language"] if tokenizer in ("moses", "spacy") else None
    changed = {"model": model, "tokenizer": tokenizer, "language": language, "cache_bytes": None}
    return state | changed | {"version": 2}


def ray_embedder_state(state: dict[str, Any]) -> dict[str, Any]:
    """Ray's `Embedder` had no version, and in 0.1.0 no layer weights."""
    return {"version": 2, "_weights": None} | state


# Pickles of AllenNLP's classes

# A pickle names each class by its module. These modules lay directly under `elmo_fast.compat`.
_MOVED_MODULES = {
    "bilm": "modules.bilm",
    "boundaries": "modules.elmo",
    "cell": "modules.cell",
    "character_encoder": "modules.character_encoder",
    "characters": "modules.characters",
    "elmo": "modules.elmo",
    "embedder": "modules.embedder",
    "engines": "runtime.engines",
    "lstm": "modules.lstm",
    "scalar_mix": "modules.scalar_mix",
}
_RENAMED_CLASSES = {"Highway": "_Highways", "LstmCellWithProjection": "_LstmWeights"}  # now: 0.1.0


def former_modules() -> dict[str, ModuleType]:
    """Entries for `sys.modules`, under the old paths. Today's modules must be imported already."""
    modules = {}
    for old, new in _MOVED_MODULES.items():
        module = ModuleType(f"elmo_fast.compat.{old}")
        for name, value in vars(sys.modules[f"elmo_fast.compat.{new}"]).items():
            if callable(value):
                vars(module).update({name: value, _RENAMED_CLASSES.get(name, name): value})
        modules[module.__name__] = module
    return modules


def upgrade_highway(state: dict[str, Any], relu: object) -> dict[str, Any]:
    """In 0.1.0, the highway layers held only their weights."""
    return {"_activation": relu} | state


def upgrade_cell(state: dict[str, Any], config: Any, go_forward: bool) -> dict[str, Any]:
    """In 0.1.0, a cell held only its weights. `config` is that of the `ElmoLstm` that owns it."""
    return {
        "input_size": config.projection_dim,
        "hidden_size": config.projection_dim,
        "cell_size": config.cell_dim,
        "go_forward": go_forward,
        "recurrent_dropout_probability": 0.0,
        "memory_cell_clip_value": config.cell_clip,
        "state_projection_clip_value": config.projection_clip,
    } | state


# Killed jobs and finished outputs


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
    settings = _reading_settings(stored["settings"], flags)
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


def _reading_settings(stored: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
    """An unfinished job's settings, ready to be compared with those `given` to resume it.

    An older job may be given an option that it never had, such as `--header`. The digest of its
    records still refuses it if that changes what was read.
    """
    settings = {"header": False, "skip_rows": 0, **stored}
    guessed = "header", "skip_rows", "sheet", "delimiter", "keep_quotes", "csv_quotes", "encoding"
    settings |= {name: given.get(name) for name in guessed if not stored.get(name)}
    if (stored.get("format"), given.get("format")) == ("jsonl", "json"):
        settings["format"] = "json"  # the suffix .json used to mean jsonl
    return settings


# Models, training checkpoints and downloads


def tensor_file_description(description: Mapping[str, Any]) -> dict[str, Any]:
    """The JSON in a safetensors file of ours.

    Version 1 (0.1.0) had no checksums. Version 2 (0.2.0) had no `metadata`, only the markers.
    """
    upgraded = dict(description)
    if description["version"] == 1 and "checksum" not in description:
        upgraded |= {"checksum": None, "checksums": None}
    if description["version"] < 3:
        upgraded["metadata"] = {"sentence_markers": description.get("sentence_markers", True)}
    return upgraded


def carried_state(stored: bool, softmax_version: int, words: Sequence[str]) -> bool:
    """Before version 3, nothing recorded whether training had always carried the state.

    The softmax's words tell who trained it: ours begin with `<UNK>`, and bilm-tf's with a marker.
    """
    return stored and not (softmax_version < 3 and words[0] == "<UNK>")


def training_checkpoint(saved: Mapping[str, Any]) -> dict[str, Any]:
    """Version 1 (0.1.0) had no `start` and no `command`. Version 2 (0.2.0) had no `metadata`."""
    upgraded = dict(saved)
    if saved["version"] < 2:
        upgraded["run"] = {"from": None, "freeze": False, "softmax_steps": 0, **saved["run"]}
        upgraded["command"] = {"format": "text"}
        # Its words were the corpus's commonest tokens, which the trainer finds again.
        upgraded["start"] = {"words": None, "cutoffs": None}
    if saved["version"] < 3:
        command = dict(upgraded["command"])
        # Nothing recorded this, and the command that began the run must still resume it.
        command["new_softmax"] = True
        command["tokenizer"] = command.get("tokenizer") or _default_tokenizer_of_0_2(command)
        command["model_tokenizer"], command["model_language"] = "whitespace", None
        # Those releases took a table's first row for its header, where today's may ask.
        command["tables_have_headers"] = not command.get("no_header")
        upgraded |= {"command": command, "metadata": {"carried_state": False}}
    return upgraded


def _default_tokenizer_of_0_2(command: Mapping[str, Any]) -> str | None:
    """None leaves it to the format, or else to the model's tokenizer."""
    fasta = re.compile(r"\.(fasta|fa|faa|fas|fna|fsa|pep)(\.(gz|bz2|xz|zst))?$", re.IGNORECASE)
    if command.get("format") == "fasta" or (
        command.get("format") is None and all(map(fasta.search, command.get("corpus", [""])))
    ):
        return "chars"
    return "spacy" if command.get("split_sentences") else None


def download_entry(entry: Path, entry_by_url: Path) -> Path:
    """0.1.0 knew fewer addresses as those of released models, and kept the rest by their URL."""
    return entry_by_url if os.path.exists(entry_by_url) else entry
