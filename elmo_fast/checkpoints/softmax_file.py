"""A softmax and its words: in a file beside a model's weights, or inside our own model file."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from elmo_fast import migrations
from elmo_fast.checkpoints import tensor_files
from elmo_fast.checkpoints.reading import crc32c
from elmo_fast.errors import ModelError
from elmo_fast.model import Model
from elmo_fast.model.softmax import Softmax
from elmo_fast.model.weights import lstm_names
from elmo_fast.sources.formats import SOFTMAX_FILE as NAME

PREFIX = "softmax."  # of its tensors' names


def save(model: Model, path: Path) -> None:
    """Write `model.softmax`. It is found under `NAME`, beside the model's weights."""
    if model.softmax is None:
        raise ModelError("the model has no softmax to save")
    tensor_files.save(path, {"bilm": fingerprint(model)}, arrays_of(model.softmax))


def add_from_beside(weights: Path, model: Model) -> Model:
    if not (path := weights.with_name(NAME)).exists():
        return model
    with tensor_files.opened(path) as file:
        if file.description["bilm"] != fingerprint(model):
            raise ModelError(f"was fitted to other weights than those in {weights.name}")
        return replace(add_from(file, model), files=(*model.files, path))


def add_from(file: tensor_files.TensorFile, model: Model) -> Model:
    softmax = _read(file, model.config.projection_dim)
    version = file.description["version"]
    carried = migrations.carried_state(model.carried_state, version, softmax.words)
    return replace(model, softmax=softmax, carried_state=carried)


def arrays_of(softmax: Softmax) -> dict[str, np.ndarray]:
    """The weight is stored as float16 if that changes none of its values."""
    names = "weight", "bias", *(("cluster_weight", "cluster_bias") if softmax.cutoffs else ())
    arrays = {name: getattr(softmax, name).detach().cpu().float().numpy() for name in names}
    with np.errstate(over="ignore"):
        pieces = np.array_split(arrays["weight"], 64)  # so that a large one is soon ruled out
        if all((rows.astype(np.float16) == rows).all() for rows in pieces):
            arrays["weight"] = arrays["weight"].astype(np.float16)
    words = json.dumps(list(softmax.words), separators=(",", ":"))
    arrays["words"] = np.frombuffer(words.encode(), np.uint8)
    if softmax.cutoffs:
        arrays["cutoffs"] = np.array(softmax.cutoffs, np.int64)
    return {PREFIX + name: array for name, array in arrays.items()}


def _read(file: tensor_files.TensorFile, width: int) -> Softmax:
    def floats(name: str, *shape: int) -> torch.Tensor:
        values = file.read(PREFIX + name, shape, "F32", "F16")
        return torch.from_numpy(values.astype(np.float32, copy=False))

    words = json.loads(file.read(PREFIX + "words", None, "U8").tobytes())
    if not isinstance(words, list) or set(map(type, words)) != {str}:
        raise ModelError(f"tensor {PREFIX}words is not a list of words")
    weight, bias = floats("weight", len(words), width), floats("bias", len(words))
    if PREFIX + "cutoffs" not in file.names:
        return Softmax(words, weight, bias)
    cutoffs = tuple(file.read(PREFIX + "cutoffs", None, "I64").tolist())
    clusters = floats("cluster_weight", len(cutoffs), width), floats("cluster_bias", len(cutoffs))
    return Softmax(words, weight, bias, cutoffs, *clusters)


def fingerprint(model: Model) -> int:
    """The checksum of the matrix that feeds the softmax. Every format stores that bit for bit."""
    matrix = model.weights[lstm_names(model.config.lstm_layers - 1, 0).projection]
    return crc32c(np.ascontiguousarray(matrix.detach().cpu().numpy(), "<f4"))
