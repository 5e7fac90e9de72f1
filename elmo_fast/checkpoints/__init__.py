"""Readers and writers of model files. Each reader returns a `Model`."""

import os
from pathlib import Path

from elmo_fast.checkpoints import bilm_tf
from elmo_fast.errors import ModelError
from elmo_fast.model import Model


def load_model(source: str | os.PathLike[str]) -> Model:
    """The model in a folder."""
    folder = Path(__file__).parent.parent / "demo" if source == "demo" else Path(source)
    options, weights = list(folder.glob("*options.json")), list(folder.glob("*weights.hdf5"))
    if len(options) != 1 or len(weights) != 1:
        raise ModelError(f"{folder}: expected one options file and one weights file")
    return load_files(options[0], weights[0])


def load_files(options: str | os.PathLike[str], weights: str | os.PathLike[str]) -> Model:
    """The model in a pair of bilm-tf files."""
    return bilm_tf.load(Path(options), Path(weights))
