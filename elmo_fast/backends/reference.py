"""The reference biLM as a back end, on any device. The others are checked against it."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from elmo_fast.backends import resolve_compute_type
from elmo_fast.backends.arrays import TorchArrays
from elmo_fast.backends.base import Backend, Limits, PackedBatch, State
from elmo_fast.errors import BackendError
from elmo_fast.model import bilm
from elmo_fast.model.config import Config
from elmo_fast.model.vocabulary import TokenIds
from elmo_fast.model.weights import Weights


class ReferenceBackend(Backend):
    name = "torch"
    limits = Limits(rows=512, tokens=2048, distinct_tokens=256, window_bytes=128 << 20)
    _inputs_dtype = torch.float32

    def __init__(
        self, config: Config, weights: Weights, device: torch.device, compute_type: str
    ) -> None:
        compute_type = resolve_compute_type(self.name, compute_type)
        self.config, self.device, self.compute_type = config, device, compute_type
        self.arrays = TorchArrays(device)
        self._dtype = getattr(torch, compute_type)
        self._weights = {name: w.detach().to(device, self._dtype) for name, w in weights.items()}

    @classmethod
    def to_check_with(cls, config: Config, weights: Weights) -> "ReferenceBackend":
        """On the CPU, in float32; or in float64 where torch was told to round float32 products."""
        reference = cls(config, weights, torch.device("cpu"), "float32")
        if torch.backends.mkldnn.matmul.fp32_precision not in ("none", "ieee"):  # type: ignore[attr-defined]
            reference._weights = {name: w.double() for name, w in reference._weights.items()}
            reference._inputs_dtype = torch.float64
        return reference

    def encode_tokens(self, ids: TokenIds) -> torch.Tensor:
        characters = self.arrays.index(ids.characters)
        words = None if ids.words is None else self.arrays.index(ids.words)
        with self._own_precision():
            vectors = bilm.encode_tokens(self.config, self._weights, characters, words)
        if self._dtype == torch.float16 and not vectors.isfinite().all():
            raise BackendError("the token encoder overflowed float16; use compute_type='float32'")
        return vectors.float()

    def run_lstm(
        self, vectors: torch.Tensor, batch: PackedBatch, state: State, keep_state: bool
    ) -> tuple[torch.Tensor, State | None]:
        step_rows = batch.step_rows.tolist()
        hidden, cell = (part.expand(-1, -1, step_rows[0], -1) for part in state)
        inputs = vectors[self.arrays.index(batch.tokens)]
        inputs, hidden, cell = (each.to(self._inputs_dtype) for each in (inputs, hidden, cell))
        with self._own_precision():
            outputs, hidden, cell = bilm.run_bilstm(
                self.config, self._weights, inputs, step_rows, hidden, cell
            )
        return outputs.float(), State(hidden.float(), cell.float()) if keep_state else None

    def weights(self) -> Weights:
        return {name: w.to("cpu", torch.float32) for name, w in self._weights.items()}

    @contextmanager
    def _own_precision(self) -> Iterator[None]:
        """Whatever autocast the caller is in. The cell stays float32 under ours."""
        reduced = self._dtype != torch.float32
        with torch.autocast(self.device.type, self._dtype if reduced else None, enabled=reduced):
            yield
