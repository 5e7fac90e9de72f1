"""bilm-tf's `options.json`, to and from a `Config`, and what we add to that file."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from elmo_fast.checkpoints.metadata import metadata_of, with_metadata
from elmo_fast.checkpoints.reading import read_json, reading
from elmo_fast.errors import ModelError
from elmo_fast.model import Model
from elmo_fast.model.config import Config
from elmo_fast.model.weights import weight_shapes

METADATA_KEY = "elmo_fast"  # bilm-tf and AllenNLP ignore the keys that they do not know
_METADATA_VERSION = 1
# bilm-tf records the size of its word list. A model of proteins has 20 amino acids in it, a few
# rare or ambiguous ones, and three special words. No model of words has so few.
_PROTEIN_VOCABULARY_SIZES = range(23, 32)


def read_options(path: Path) -> Config:
    return config_from_options(path, read_json(path))


def config_from_options(source: object, options: Any) -> Config:
    """Keys that only training reads are ignored. `source` names the file in errors."""
    if not isinstance(options, Mapping) or "lstm" not in options:
        raise ModelError(f"{source}: not the options of a bilm-tf model: there is no 'lstm' key")
    if "char_cnn" not in options:
        raise ModelError(
            f"{source}: there is no 'char_cnn' key, so this model looks words up in an "
            "'embedding' table. Only models that read characters are supported"
        )
    with reading(source):
        lstm, cnn = options["lstm"], options["char_cnn"]
        if (residual := lstm.get("use_skip_connections")) not in (True, False, None):
            raise ModelError(f"use_skip_connections is {residual!r}; expected true or false")
        config = Config(
            projection_dim=lstm["projection_dim"],
            cell_dim=lstm["dim"],
            lstm_layers=lstm.get("n_layers", 1),
            residual=bool(residual),
            cell_clip=lstm.get("cell_clip") or None,
            projection_clip=lstm.get("proj_clip") or None,
            filters=tuple((width, channels) for width, channels in cnn["filters"]),
            activation=cnn["activation"],
            highways=cnn.get("n_highway") or 0,
            char_dim=cnn["embedding"]["dim"],
            token_width=cnn["max_characters_per_token"],
        )
        weight_shapes(config)
    return config


def options_from_config(config: Config) -> dict[str, Any]:
    return {
        "lstm": {
            "projection_dim": config.projection_dim,
            "dim": config.cell_dim,
            "n_layers": config.lstm_layers,
            "use_skip_connections": config.residual,
            "cell_clip": config.cell_clip,
            "proj_clip": config.projection_clip,
        },
        "char_cnn": {
            "filters": [list(pair) for pair in config.filters],
            "activation": config.activation,
            "n_highway": config.highways,
            "embedding": {"dim": config.char_dim},
            "n_characters": config.char_count,
            "max_characters_per_token": config.token_width,
        },
    }


def options_from_model(model: Model) -> dict[str, Any]:
    metadata = {"version": _METADATA_VERSION, **metadata_of(model)}
    return options_from_config(model.config) | {METADATA_KEY: metadata}


def with_options(model: Model, path: Path) -> Model:
    """The model with all that its options file says beyond its shape."""
    options = read_json(path)
    model = replace(model, files=(*model.files, path))
    if options.get("n_tokens_vocab") in _PROTEIN_VOCABULARY_SIZES:
        model = replace(model, tokenizer="protein")
    with reading(path):
        metadata = options.get(METADATA_KEY, {})
        if metadata.get("version", 1) > _METADATA_VERSION:
            raise ModelError("written by a later elmo_fast; upgrade to open it")
        return with_metadata(model, metadata)
