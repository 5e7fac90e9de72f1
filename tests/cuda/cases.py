"""One layer's inputs and its float64 result, for the emulated persistent LSTM."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F

from benchmarks.seeded import seeded_model
from elmo_fast.backends.gpu import persistent
from elmo_fast.model import bilm
from elmo_fast.model.config import Config
from elmo_fast.model.weights import Weights, lstm_names
from tests.support.compare import assert_close

# Two passes of rows, the second partial; then one whole pass; then rows that end one by one.
RAGGED = (11, 11, 8, 3, 2, 1)
_MARGIN = 3  # an odd number of elements, so that nothing is aligned beyond its type


class Result(NamedTuple):
    outputs: torch.Tensor
    hidden: torch.Tensor
    cell: torch.Tensor

    def bits(self) -> bytes:
        return b"".join(part.cpu().numpy().tobytes() for part in self)


class Case:
    def __init__(
        self, config: Config, step_rows: Sequence[int] = RAGGED, residual: bool = True
    ) -> None:
        self.config = replace(config, lstm_layers=1, filters=((1, 1),), highways=0)
        self.weights = _weights(self.config)
        self.step_rows = np.array(step_rows, np.int32)
        generator = torch.Generator().manual_seed(0)

        def random(rows: int, width: int) -> torch.Tensor:
            return torch.randn(2, rows, width, generator=generator)

        positions, p = sum(step_rows), config.projection_dim
        self.inputs = random(positions, p)
        self.residual = random(positions, p) if residual else None
        self.hidden, self.cell = random(step_rows[0], p), 2 * random(step_rows[0], config.cell_dim)
        self.products = torch.stack(
            [
                F.linear(x, self.weights[names.input], self.weights[names.bias]).half()
                for x, names in zip(self.inputs, (lstm_names(0, 0), lstm_names(0, 1)), strict=True)
            ]
        )

    @cached_property
    def expected(self) -> Result:
        outputs, hidden, cell = bilm.run_bilstm(
            self.config,
            {name: weight.double() for name, weight in self.weights.items()},
            self.inputs.double(),
            self.step_rows.tolist(),
            self.hidden.double()[None],
            self.cell.double()[None],
        )
        residual = 0 if self.residual is None else self.residual
        return Result(outputs[0] + residual, hidden[0], cell[0])

    def check(self, result: Result) -> None:
        for actual, expected in zip(result, self.expected, strict=True):
            assert_close(actual, expected, "gpu float16")

    def create(self, device: torch.device | str = "cpu") -> persistent.PersistentLstm | None:
        return persistent.create(self.config, self.weights, torch.device(device))

    def run(self, lstm: persistent.PersistentLstm, device: torch.device | str = "cpu") -> Result:
        """Every tensor lies between margins of NaN, which must survive."""
        margins = []

        def guarded(values: torch.Tensor) -> torch.Tensor:
            shape = (2, values[0].numel() + 2 * _MARGIN)
            memory = torch.full(shape, torch.nan, dtype=values.dtype, device=device)
            margins.extend([memory[:, :_MARGIN], memory[:, -_MARGIN:]])
            return memory[:, _MARGIN:-_MARGIN].view(values.shape).copy_(values)

        unwritten = torch.full_like(self.inputs, torch.nan)
        outputs, hidden, cell = map(guarded, (unwritten, self.hidden, self.cell))
        residual = None if self.residual is None else guarded(self.residual)
        lstm.run_layer(0, guarded(self.products), self.step_rows, hidden, cell, residual, outputs)
        assert all(margin.isnan().all() for margin in margins), "the kernel wrote out of bounds"
        return Result(outputs, hidden, cell)


@lru_cache(maxsize=1)
def _weights(config: Config) -> Weights:
    return seeded_model(config).weights
