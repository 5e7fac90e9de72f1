"""From the models, training checkpoints and downloads that older releases stored, to today's."""

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any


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
        command["model_tokenizer"] = command["model_language"] = None
        # Those releases took a table's first row for its header, where today's may ask.
        command["tables_have_headers"] = not command.get("no_header")
        upgraded |= {"command": command, "metadata": {"carried_state": False}}
    return upgraded


def _default_tokenizer_of_0_2(command: Mapping[str, Any]) -> str | None:
    """None stands for splitting at spaces, which is still the default."""
    fasta = re.compile(r"\.(fasta|fa|faa|fas|fna|fsa|pep)(\.(gz|bz2|xz|zst))?$", re.IGNORECASE)
    if command.get("format") == "fasta" or (
        command.get("format") is None and all(map(fasta.search, command.get("corpus", [""])))
    ):
        return "chars"
    return "spacy" if command.get("split_sentences") else None


def download_entry(entry: Path, entry_by_url: Path) -> Path:
    """0.1.0 knew fewer addresses as those of released models, and kept the rest by their URL."""
    return entry_by_url if os.path.exists(entry_by_url) else entry
