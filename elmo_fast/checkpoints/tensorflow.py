"""The biLM in a TensorFlow checkpoint: bilm-tf's training folders, and Hub modules."""

import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import count, takewhile
from pathlib import Path

import numpy as np
import torch

from elmo_fast.checkpoints import bilm_tf
from elmo_fast.checkpoints.bilm_tf_options import read_options, with_options
from elmo_fast.checkpoints.reading import check_shape, reading, released_or_refuse
from elmo_fast.checkpoints.tensor_bundle import TensorBundle
from elmo_fast.checkpoints.word_lists import read_words
from elmo_fast.errors import ModelError
from elmo_fast.model import LearnedMix, Model
from elmo_fast.model.config import Config
from elmo_fast.model.softmax import Softmax
from elmo_fast.sources import folders

_ENCODER = re.compile(r"(?:lm|bilm)/(char_embed|CNN\w*/\w+)")
_CELL = re.compile(
    r"(?:lm|bilm)/RNN_([01])/(?:.*[Cc]ell_?(\d+)/)?(?:rnn/)?lstm_cell/(kernel|bias|projection/kernel)"
)
_CELL_TENSORS = {"kernel": "W_0", "bias": "B", "projection/kernel": "W_P_0"}
_SOFTMAX_WEIGHT, _SOFTMAX_BIAS = "lm/softmax/W", "lm/softmax/b"
# The weights and the gamma of each publisher's Hub modules
_GOOGLES_MIX = "aggregation/weights", "aggregation/scaling"
_DEEPPAVLOVS_MIX = "aggregation/elmo_output_ELMo_W", "aggregation/elmo_output_ELMo_gamma"
_OPTIONS_REMEDY = (
    "Put its options.json beside that file, or give it with Encoder.from_files or --options-file"
)
_SPARE_LINES = 1_000_000  # a list that is too long is still counted, for the error


def load(index: Path, options: Path | None, with_softmax: bool) -> Model:
    variables = CheckpointVariables(TensorBundle(index))
    bundle = variables.bundle
    if variables.shape("char_embed") is None:
        raise ModelError(f"{index}: holds no ELMo biLM that reads characters: it has no char_embed")
    if options is None and (not variables.is_module or folders.options_beside(index)):
        options = folders.find_options(index)
    if options is None:
        with reading(index):
            sizes = _module_sizes(variables)
        config = released_or_refuse(index, sizes, _OPTIONS_REMEDY)
    else:
        config = read_options(options)
    with reading(f"{index} (read with {options.name})" if options else index):
        model = bilm_tf.read_variables(variables, config)
    shards = map(bundle.shard, {entry.shard for entry in bundle.entries.values()})
    model = replace(
        model,
        files=(index, *shards),
        sentence_markers=_GOOGLES_MIX[0] not in bundle.entries,
        mixes=tuple(_mixes(bundle, config.num_layers)),
    )
    model = with_options(model, options) if options else model
    return _with_softmax(model, bundle) if with_softmax else model


class CheckpointVariables:
    """A checkpoint's tensors, under the names that bilm-tf gives them in HDF5."""

    def __init__(self, bundle: TensorBundle) -> None:
        self.bundle, self.names = bundle, {}
        for name in bundle.entries:
            if match := _ENCODER.fullmatch(name):
                self.names[match[1]] = name
            elif match := _CELL.fullmatch(name):
                cell = bilm_tf.stacked_cell(int(match[2] or 0), int(match[1]))
                self.names[f"{cell}/{_CELL_TENSORS[match[3]]}"] = name
        self.is_module = self.names.get("char_embed", "").startswith("bilm/")

    def shape(self, name: str) -> tuple[int, ...] | None:
        if name not in self.names:
            return None
        shape = self.bundle.entries[self.names[name]].shape
        return (shape[0] - 1, *shape[1:]) if self._has_padding_row(name) else shape

    def read(self, name: str, *shape: int) -> np.ndarray:
        check_shape(self.names.get(name, name), self.shape(name), shape)
        stored = self.names[name]
        values = self.bundle.read(stored, self.bundle.entries[stored].shape)
        return values[1:] if self._has_padding_row(name) else values

    def _has_padding_row(self, name: str) -> bool:
        """DeepPavlov's character table begins with one."""
        shape = self.bundle.entries[self.names[name]].shape
        return self.is_module and name == "char_embed" and shape[:1] == (Config.char_count,)


def _module_sizes(variables: CheckpointVariables) -> Config:
    """The tensors' sizes, and the released models' other settings."""

    def series(pattern: str) -> list[tuple[int, ...]]:
        shapes = (variables.shape(pattern.format(number)) or () for number in count())
        return list(takewhile(bool, shapes))

    kernels, cells = series("CNN/W_cnn_{}"), series(f"{bilm_tf.stacked_cell('{}', 0)}/W_0")
    return Config(
        projection_dim=cells[0][0] // 2,
        cell_dim=cells[0][1] // 4,
        lstm_layers=len(cells),
        filters=tuple((width, channels) for _, width, _, channels in kernels),
        highways=len(series("CNN_high_{}/W_carry")),
        char_dim=kernels[0][2],
    )


def _mixes(bundle: TensorBundle, layers: int) -> Iterator[LearnedMix]:
    """Neither publisher's module normalises the layers that it mixes."""
    for weights, gamma in _GOOGLES_MIX, _DEEPPAVLOVS_MIX:
        if {weights, gamma} <= bundle.entries.keys() and bundle.entries[weights].shape == (layers,):
            raw = bundle.read(weights, (layers,)).astype(np.float64)
            scale = bundle.read(gamma, bundle.entries[gamma].shape).item()
            shares = np.exp(raw - raw.max())
            yield LearnedMix("aggregation", tuple((scale * shares / shares.sum()).tolist()), False)


def _with_softmax(model: Model, bundle: TensorBundle) -> Model:
    if not {_SOFTMAX_WEIGHT, _SOFTMAX_BIAS} <= bundle.entries.keys():
        return model
    [size] = bundle.entries[_SOFTMAX_BIAS].shape
    path, words = _vocabulary(bundle.index, size)
    weight = bundle.read(_SOFTMAX_WEIGHT, (size, model.config.projection_dim))
    bias = bundle.read(_SOFTMAX_BIAS, (size,))
    with reading(path):
        softmax = Softmax(words, torch.from_numpy(weight), torch.from_numpy(bias))
    return replace(model, softmax=softmax, files=(*model.files, path))


def _vocabulary(index: Path, size: int) -> tuple[Path, list[str]]:
    """The one list of words beside the checkpoint that has a word for each row of its softmax."""
    lists = {}
    for path in folders.vocabularies_beside(index):
        words = read_words(path, size + _SPARE_LINES)
        lists[path] = words if any(words[size:]) else words[:size]  # an editor adds blank lines
    fitting = [path for path, words in lists.items() if len(words) == size]
    if fitting and all(lists[path] == lists[fitting[0]] for path in fitting):
        return fitting[0], lists[fitting[0]]
    found = ", ".join(f"{path} has {len(words):,}" for path, words in lists.items())
    raise ModelError(
        f"{index}: its softmax has {size:,} words, but {found or 'no list of them is beside it'}. "
        "Put the one vocabulary that it was trained with there, as vocab.txt"
    )
