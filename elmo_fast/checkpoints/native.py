"""Our own format: one safetensors file, with the config and any softmax inside."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import torch

from elmo_fast.checkpoints import softmax_file, tensor_files
from elmo_fast.checkpoints.metadata import metadata_of, with_metadata
from elmo_fast.errors import ModelError
from elmo_fast.model import Model
from elmo_fast.model.config import Config
from elmo_fast.model.dictionary_vocabulary import (
    REQUIRED_CHARACTERS,
    REQUIRED_WORDS,
    DictionaryVocabulary,
    check_dictionary,
)
from elmo_fast.model.vocabulary import ByteVocabulary, Vocabulary
from elmo_fast.model.weights import weight_shapes


def save(model: Model, path: Path) -> None:
    vocabulary: dict[str, Any] = {"kind": "bytes"}
    if isinstance(own := model.vocabulary, DictionaryVocabulary):
        vocabulary = {"kind": "dictionaries", "characters": own.characters, "words": own.words}
    elif not isinstance(own, ByteVocabulary):
        raise ModelError(f"a {type(own).__name__} cannot be saved")
    description = {
        "config": asdict(model.config),
        "vocabulary": vocabulary,
        "metadata": metadata_of(model),
    }
    arrays = {
        name: np.ascontiguousarray(model.weights[name].detach().cpu().numpy(), np.float32)
        for name in weight_shapes(model.config)
    }
    if model.softmax is not None:
        arrays |= softmax_file.arrays_of(model.softmax)
    tensor_files.save(path, description, arrays)


def load(path: Path, with_softmax: bool = False) -> Model:
    with tensor_files.opened(path) as file:
        if "bilm" in file.description:
            raise ModelError("holds only a softmax; give the model's folder")
        settings = file.description["config"]
        config = Config(**settings | {"filters": tuple(map(tuple, settings["filters"]))})
        shapes = weight_shapes(config)
        vocabulary = _read_vocabulary(file.description["vocabulary"], config)
        for name in file.names:
            if name not in shapes and not name.startswith(softmax_file.PREFIX):
                raise ModelError(f"holds {name}, for which its config has no place")
        weights = {
            name: torch.from_numpy(file.read(name, shape, "F32")) for name, shape in shapes.items()
        }
        model = Model(config, weights, vocabulary, (path,), carried_state=True)
        model = with_metadata(model, file.description["metadata"])
        if with_softmax and len(file.names) > len(shapes):
            model = softmax_file.add_from(file, model)
    return model


def _read_vocabulary(description: dict[str, Any], config: Config) -> Vocabulary:
    kind = description["kind"]
    if kind == "bytes" and config.char_count >= Config.char_count and not config.word_dim:
        return ByteVocabulary(config.token_width)
    if kind != "dictionaries":
        raise ModelError(f"a vocabulary of {kind!r} does not fit the config")
    characters, words = description["characters"], None
    check_dictionary("characters", characters, config.char_count, REQUIRED_CHARACTERS)
    if config.word_count:
        words = description["words"]
        check_dictionary("words", words, config.word_count, REQUIRED_WORDS)
    return DictionaryVocabulary(characters, words, config.token_width)
