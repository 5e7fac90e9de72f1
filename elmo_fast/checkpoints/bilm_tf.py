"""bilm-tf's pair of files: `options.json` and HDF5 weights."""

import io
import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Protocol

import h5py
import numpy as np
import torch

from elmo_fast.checkpoints.bilm_tf_options import options_from_model, read_options, with_options
from elmo_fast.checkpoints.reading import check_shape, finite, reading
from elmo_fast.errors import ModelError
from elmo_fast.model import Model
from elmo_fast.model.config import Config
from elmo_fast.model.vocabulary import ByteVocabulary
from elmo_fast.model.weights import (
    CHAR_TABLE,
    TOKEN_PROJECTION,
    convolution_names,
    highway_names,
    lstm_names,
)

_FORGET_BIAS = 1.0


class Variables(Protocol):
    """bilm-tf's tensors, under the names that they have in HDF5."""

    def shape(self, name: str) -> tuple[int, ...] | None:
        """None if there is no such tensor."""

    def read(self, name: str, *shape: int) -> np.ndarray:
        """Float32 and finite, or else a ModelError."""


def load(options_path: Path, weights_path: Path) -> Model:
    config = read_options(options_path)
    with _opened(weights_path, f"{weights_path} (read with {options_path.name})") as variables:
        model = read_variables(variables, config)
    return replace(with_options(model, options_path), files=(options_path, weights_path))


def load_lstms(config: Config, weights_path: Path) -> dict[str, torch.Tensor]:
    with _opened(weights_path, weights_path) as variables:
        return _tensors(_read_lstms(variables, config))


def read_variables(file: Variables, config: Config) -> Model:
    _refuse_unused_layers(file, config)
    if file.shape("char_embed") == (config.char_count, config.char_dim):
        # Trained with n_characters 262, by mistake. AllenNLP keeps the spare row too.
        config = replace(config, char_count=config.char_count + 1)
    weights = _tensors(_read_token_encoder(file, config) | _read_lstms(file, config))
    if file.shape(f"{_cell_group(file, 0, 0)}/W_P_0") is None:
        config = replace(config, projection_clip=None)  # TensorFlow clips projections only
    return Model(config, weights, ByteVocabulary(config.token_width), carried_state=True)


def _tensors(arrays: dict[str, np.ndarray]) -> dict[str, torch.Tensor]:
    return {name: torch.from_numpy(array) for name, array in arrays.items()}


@contextmanager
def _opened(path: Path, source: object) -> Iterator[Variables]:
    # Given a path, HDF5 wants a lock, which fails on some disks and beside other readers.
    with path.open("rb") as stream:
        with reading(path, "HDF5 weights"):
            file = h5py.File(stream, "r")
        with file, reading(source, "HDF5 weights"):
            yield _Hdf5Variables(file)


class _Hdf5Variables:
    def __init__(self, file: h5py.File) -> None:
        self._file = file

    def shape(self, name: str) -> tuple[int, ...] | None:
        return getattr(self._file.get(name), "shape", None)

    def read(self, name: str, *shape: int) -> np.ndarray:
        check_shape(name, self.shape(name), shape)  # before anything is allocated
        dataset = self._file[name]
        if dataset.dtype.kind != "f":
            raise ModelError(f"tensor {name} holds {dataset.dtype}, not floats")
        if dataset.external or not dataset.id.get_storage_size():
            raise ModelError(f"tensor {name} has no values in this file")
        return finite(name, dataset.astype(np.float32)[...])


def _cell_group(file: Variables, layer: int, direction: int) -> str:
    lone = f"RNN_{direction}/RNN/LSTMCell"
    return lone if layer == 0 and file.shape(f"{lone}/W_0") else stacked_cell(layer, direction)


def stacked_cell(layer: int | str, direction: int) -> str:
    return f"RNN_{direction}/RNN/MultiRNNCell/Cell{layer}/LSTMCell"


def _refuse_unused_layers(file: Variables, config: Config) -> None:
    """Another model's options can fit the first layers, and would give wrong vectors silently."""
    for name, declared in (
        (f"CNN/W_cnn_{len(config.filters)}", f"{len(config.filters)} filters"),
        (f"CNN_high_{config.highways}/W_carry", f"{config.highways} highway layers"),
        (f"{stacked_cell(config.lstm_layers, 0)}/W_0", f"{config.lstm_layers} LSTM layers"),
    ):
        if file.shape(name):
            raise ModelError(f"holds {name}, but the options say {declared}")


def _read_token_encoder(file: Variables, config: Config) -> dict[str, np.ndarray]:
    table = file.read("char_embed", config.char_count - 1, config.char_dim)
    arrays = {CHAR_TABLE: np.concatenate([np.zeros_like(table[:1]), table])}

    for index, (width, channels) in enumerate(config.filters):
        weight, bias = convolution_names(index)
        kernel = file.read(f"CNN/W_cnn_{index}", 1, width, config.char_dim, channels)
        arrays[weight] = kernel[0].T
        arrays[bias] = file.read(f"CNN/b_cnn_{index}", channels)

    channels, projection_dim = config.channels, config.projection_dim
    for index in range(config.highways):
        group = f"CNN_high_{index}"
        weight, bias = highway_names(index)
        # bilm-tf's "carry" gate lets the transform through; ours keeps the input.
        for name, prefix, shape in ((weight, "W", (channels, channels)), (bias, "b", (channels,))):
            transform = file.read(f"{group}/{prefix}_transform", *shape)
            carry = file.read(f"{group}/{prefix}_carry", *shape)
            arrays[name] = np.concatenate([transform, -carry], axis=-1).T

    weight, bias = TOKEN_PROJECTION
    if channels == projection_dim and file.shape("CNN_proj/W_proj") is None:
        arrays[weight] = np.eye(channels, dtype=np.float32)
        arrays[bias] = np.zeros(channels, np.float32)
    else:
        arrays[weight] = file.read("CNN_proj/W_proj", channels, projection_dim).T
        arrays[bias] = file.read("CNN_proj/b_proj", projection_dim)
    return arrays


def _read_lstms(file: Variables, config: Config) -> dict[str, np.ndarray]:
    width, cells = config.projection_dim, config.cell_dim
    arrays = {}
    for layer in range(config.lstm_layers):
        for direction in range(2):
            group, names = _cell_group(file, layer, direction), lstm_names(layer, direction)
            kernel = _swap_middle_gates(file.read(f"{group}/W_0", 2 * width, 4 * cells))
            arrays[names.input], arrays[names.recurrent] = kernel[:width].T, kernel[width:].T
            arrays[names.bias] = _swap_middle_gates(file.read(f"{group}/B", 4 * cells))
            arrays[names.bias][cells : 2 * cells] += _FORGET_BIAS
            if width == cells and file.shape(f"{group}/W_P_0") is None:
                arrays[names.projection] = np.eye(cells, dtype=np.float32)
            else:
                arrays[names.projection] = file.read(f"{group}/W_P_0", cells, width).T
    return arrays


def _swap_middle_gates(values: np.ndarray) -> np.ndarray:
    """Between TensorFlow's gate order (i, j, f, o) and ours (i, f, j, o), on the last axis.

    In place and a row at a time, as a second copy of the kernels would double the time to load.
    """
    for gates in values.reshape(-1, 4, values.shape[-1] // 4):
        gates[1:3] = gates[2:0:-1]  # numpy buffers an overlap
    return values


def check_can_hold(model: Model) -> None:
    if not isinstance(model.vocabulary, ByteVocabulary) or model.config.word_dim:
        raise ModelError(
            "bilm-tf files cannot hold a model with its own dictionaries; use safetensors"
        )


def unable_readers(model: Model) -> Iterator[tuple[str, str]]:
    """The other programs that would refuse or misread the saved model, and why."""
    config = model.config
    if not model.sentence_markers:
        yield "AllenNLP and bilm-tf", "they add the sentence markers that this model runs without"
    if not config.residual or config.token_width != Config.token_width:
        yield "AllenNLP", f"it needs residual connections and tokens {Config.token_width} wide"
    cells = [lstm_names(layer, side) for layer in range(config.lstm_layers) for side in range(2)]
    # bilm-tf leaves out a projection that does not narrow, whatever the file holds.
    projections = [TOKEN_PROJECTION.weight, *(names.projection for names in cells)]
    if any(
        len(matrix) >= matrix.shape[1] and not torch.equal(matrix, torch.eye(len(matrix)))
        for matrix in (model.weights[name] for name in projections)
    ):
        yield "bilm-tf", "it skips a projection that is no narrower than its input"


def save(model: Model, options_path: Path, weights_path: Path) -> None:
    check_can_hold(model)
    config = model.config
    arrays = {name: tensor.detach().cpu().numpy() for name, tensor in model.weights.items()}
    image = io.BytesIO()  # on a full disk, h5py only prints some of its errors
    with h5py.File(image, "w") as file:
        file["char_embed"] = arrays[CHAR_TABLE][1:]
        for index in range(len(config.filters)):
            weight, bias = convolution_names(index)
            file[f"CNN/W_cnn_{index}"] = arrays[weight].T[None]
            file[f"CNN/b_cnn_{index}"] = arrays[bias]
        for index in range(config.highways):
            for name, prefix in zip(highway_names(index), "Wb", strict=True):
                transform, keep = np.split(arrays[name], 2)
                file[f"CNN_high_{index}/{prefix}_transform"] = transform.T
                file[f"CNN_high_{index}/{prefix}_carry"] = -keep.T
        file["CNN_proj/W_proj"] = arrays[TOKEN_PROJECTION.weight].T
        file["CNN_proj/b_proj"] = arrays[TOKEN_PROJECTION.bias]
        for layer in range(config.lstm_layers):
            for direction in range(2):
                group, names = stacked_cell(layer, direction), lstm_names(layer, direction)
                kernel = np.concatenate([arrays[names.input].T, arrays[names.recurrent].T])
                gate_bias = arrays[names.bias].copy()
                gate_bias[config.cell_dim : 2 * config.cell_dim] -= _FORGET_BIAS
                file[f"{group}/W_0"] = _swap_middle_gates(np.ascontiguousarray(kernel))
                file[f"{group}/B"] = _swap_middle_gates(gate_bias)
                file[f"{group}/W_P_0"] = arrays[names.projection].T
    weights_path.write_bytes(image.getbuffer())
    options_path.write_text(json.dumps(options_from_model(model), indent=2) + "\n", "utf-8")
