"""Hands a model's weights to the extension, and forwards the engine's calls."""

import math
from typing import TYPE_CHECKING

import numpy as np
import torch

from elmo_fast.backends import resolve_compute_type
from elmo_fast.backends.arrays import NumpyArrays
from elmo_fast.backends.base import Backend, Limits, PackedBatch, State
from elmo_fast.backends.cpu import extension, isa
from elmo_fast.backends.cpu.threads import thread_count, warn_if_pinned
from elmo_fast.errors import BackendError
from elmo_fast.model import weights as names
from elmo_fast.model.config import Config
from elmo_fast.model.vocabulary import TokenIds

if TYPE_CHECKING:
    from elmo_fast._cpu import BiLstm, Matrix, Packer, TokenEncoder

# For each compute type, the types of the highway layers and of the token projection. The token
# encoder's values are unbounded and its error reaches every layer, so it never uses int8. Its
# filters always stay in float32.
_TOKEN_ENCODER_TYPES = {
    "float32": ("float32", "float32"),
    "int16": ("int16", "float32"),
    "bfloat16": ("bfloat16", "float32"),
    "int8": ("int16", "int16"),
}
# A few rows are bound by reading the two matrices that every step needs. So float32 holds those in
# three bytes for each weight, wherever that keeps its accuracy.
_STEP_TYPES = {"float32": "float24"}
_INPUT_PRODUCT_BYTES = 96 << 20
_BATCH_OUTPUT_BYTES = 136 << 20
_BATCH_STATE_BYTES = 112 << 20


class CpuBackend(Backend):
    name = "cpu"

    def __init__(
        self, config: Config, weights: names.Weights, device: torch.device, compute_type: str
    ) -> None:
        if device.type != "cpu":
            raise BackendError(f"the device is '{device}'")
        compute_type = resolve_compute_type(self.name, compute_type)
        self.config, self.device, self.compute_type = config, device, compute_type
        self.arrays = NumpyArrays()
        self.limits = _limits(config)
        self.isa = isa.chosen(compute_type)
        warn_if_pinned()

        native = extension.load()
        self._packer: Packer = native.Packer(self.isa)
        # Each weight is held once: packed, or else as it came.
        self._packed: dict[str, Matrix] = {}
        self._plain: dict[str, np.ndarray] = {}
        self._token_encoder: TokenEncoder = native.TokenEncoder(*self._pack_token_encoder(weights))
        self._bilstm: BiLstm = native.BiLstm(
            [
                self._pack_lstm(weights, names.lstm_names(layer, direction))
                for layer in range(config.lstm_layers)
                for direction in range(2)
            ],
            config.residual,
            config.cell_clip or math.inf,
            config.projection_clip or math.inf,
            _INPUT_PRODUCT_BYTES,
        )

    def encode_tokens(self, ids: TokenIds) -> np.ndarray:
        characters = np.ascontiguousarray(ids.characters, np.int32)
        if ids.words is None:
            words = self.arrays.empty(len(characters), 0)
        else:
            words = self._plain[names.WORD_TABLE][ids.words]
        return self._token_encoder.encode(characters, words, thread_count())

    def run_lstm(
        self, vectors: np.ndarray, batch: PackedBatch, state: State, keep_state: bool
    ) -> tuple[np.ndarray, State | None]:
        vectors, step_rows, tokens, hidden, cell = map(
            np.ascontiguousarray, (vectors, batch.step_rows, batch.tokens, *state)
        )
        outputs, last, _ = self._bilstm.run(
            vectors, step_rows, tokens, hidden, cell, keep_state, thread_count()
        )
        return outputs, State(*last) if last else None

    def weights(self) -> names.Weights:
        threads = thread_count()
        arrays = {name: matrix.unpack(threads) for name, matrix in self._packed.items()}
        for index, (width, channels) in enumerate(self.config.filters):
            name = names.convolution_names(index).weight
            arrays[name] = arrays[name].reshape(channels, width, -1).swapaxes(1, 2)
        return {name: torch.from_numpy(array) for name, array in (arrays | self._plain).items()}

    def _pack_token_encoder(self, weights: names.Weights) -> tuple[object, ...]:
        config = self.config
        highway_type, projection_type = _TOKEN_ENCODER_TYPES[self.compute_type]
        if config.word_dim:
            self._keep(weights, names.WORD_TABLE)
        filters = [
            self._pack(weights, *names.convolution_names(index), "float32", gates=1)
            for index in range(len(config.filters))
        ]
        highways = [
            self._pack(weights, *names.highway_names(index), highway_type, gates=2)
            for index in range(config.highways)
        ]
        projection = self._pack(weights, *names.TOKEN_PROJECTION, projection_type, gates=1)
        table = self._keep(weights, names.CHAR_TABLE)
        return table, filters, config.activation == "tanh", highways, projection

    def _pack_lstm(self, weights: names.Weights, lstm: names.LstmNames) -> "tuple[Matrix, ...]":
        of_steps = _STEP_TYPES.get(self.compute_type, self.compute_type)
        return (
            self._pack(weights, lstm.input, lstm.bias, self.compute_type, gates=4),
            self._pack(weights, lstm.recurrent, None, of_steps, gates=4),
            self._pack(weights, lstm.projection, None, of_steps, gates=1),
        )

    def _pack(
        self, weights: names.Weights, name: str, bias_name: str | None, precision: str, gates: int
    ) -> "Matrix":
        matrix = self.arrays.from_tensor(weights[name])
        if matrix.ndim == 3:  # a filter reads its window character by character
            matrix = matrix.swapaxes(1, 2).reshape(len(matrix), -1)
        bias = self._keep(weights, bias_name) if bias_name else None
        packed = self._packer.pack(matrix, bias, precision, gates, thread_count())
        self._packed[name] = packed
        if isinstance(weights, names.DisposableWeights):
            del weights[name]  # its pages serve for the next matrix
        return packed

    def _keep(self, weights: names.Weights, name: str) -> np.ndarray:
        # A copy: a view might hold a whole file's buffer.
        self._plain[name] = self.arrays.from_tensor(weights[name]).copy()
        return self._plain[name]


def _limits(config: Config) -> Limits:
    bytes_per_unit = 4 * 2 * config.lstm_layers
    row_bytes = bytes_per_unit * (config.projection_dim + config.cell_dim)
    tokens = _BATCH_OUTPUT_BYTES // (bytes_per_unit * config.projection_dim)
    return Limits(
        rows=max(1, min(4096, _BATCH_STATE_BYTES // row_bytes)),
        tokens=max(1, min(1 << 16, tokens)),
        distinct_tokens=4800,
        window_bytes=200 << 20,
    )
