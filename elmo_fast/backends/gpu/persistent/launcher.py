"""`PersistentLstm`: a model's packed weights, and the call that runs one layer."""

import math
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from elmo_fast.backends.gpu.persistent import extension
from elmo_fast.backends.gpu.persistent.packing import pack_layer
from elmo_fast.backends.gpu.persistent.planner import Plan
from elmo_fast.model.config import Config
from elmo_fast.model.weights import Weights

# A launch starts by loading all the weights, which a shorter tail would not pay back.
_SHORTEST_TAIL = 4
_NO_BUFFER = (0, 0, 0)
_NO_STEPS = (0, 0, 0, 0)


class PersistentLstm:
    """Runs a plan that the extension has prepared. Holds no state between calls."""

    max_rows = 512  # bounds the scratch: 256 KiB a row for the original on an H100

    def __init__(self, config: Config, weights: Weights, device: torch.device, plan: Plan) -> None:
        module = extension.load()
        assert module is not None
        self.plan = plan
        self.rows = 0  # the crossover, which tuning sets: wider steps are the stepped path's
        self._config = config
        self._module = module
        self._weights = [
            pack_layer(plan, weights, layer, device) for layer in range(config.lstm_layers)
        ]
        self._device = self._weights[0].device

    def load(self, weights: Weights) -> None:
        """Overwrite the weights where they lie, so that graphs stay valid."""
        for layer, packed in enumerate(self._weights):
            packed.copy_(pack_layer(self.plan, weights, layer, self._device))

    def first_step(self, step_rows: np.ndarray) -> int:
        """Where this path takes a batch over: 0 for all of it, `len(step_rows)` for none."""
        wide = int(np.count_nonzero(step_rows > self.rows))
        return wide if wide == 0 or len(step_rows) - wide >= _SHORTEST_TAIL else len(step_rows)

    def run_layer(
        self,
        layer: int,
        products: Tensor,
        step_rows: np.ndarray,
        hidden: Tensor,
        cell: Tensor,
        residual: Tensor | None,
        outputs: Tensor,
    ) -> None:
        """Queue both directions of a layer on torch's current stream.

        products: (2, positions, 4C) float16, the inputs' share of the gates, bias included.
        step_rows: on the host, as in a `PackedBatch`.
        hidden, cell: (2, step_rows[0], P) and (2, step_rows[0], C) float32, updated in place.
        residual, outputs: (2, positions, P) float32.

        Each direction of a tensor is contiguous; the distance between the two is free.
        """
        steps = step_rows.tolist()
        rows, positions = max(steps, default=0), sum(steps)
        self._bind(layer, products, hidden, cell, residual, outputs, rows, positions)(
            steps, _NO_STEPS
        )

    def bind_layer(
        self,
        layer: int,
        products: Tensor,
        bounds: Tensor,
        hidden: Tensor,
        cell: Tensor,
        residual: Tensor | None,
        outputs: Tensor,
    ) -> Callable[[], None]:
        """`run_layer` for a graph: a function that allocates nothing, and serves any batch.

        bounds: (steps + 1,) int64 on the device: 0, then the position at which each step ends.
            The kernel stops at an empty step, or at one that the tensors could not hold.
        """
        if (bounds.dtype, bounds.device, bounds.stride()) != (torch.int64, self._device, (1,)):
            raise ValueError(f"bounds must be a contiguous row of int64 on {self._device}")
        sizes = hidden.shape[1], outputs.shape[1]
        launch = self._bind(layer, products, hidden, cell, residual, outputs, *sizes)
        return lambda: launch([], (bounds.data_ptr(), len(bounds) - 1, *sizes))

    def _bind(
        self,
        layer: int,
        products: Tensor,
        hidden: Tensor,
        cell: Tensor,
        residual: Tensor | None,
        outputs: Tensor,
        rows: int,
        positions: int,
    ) -> Callable[[list[int], tuple[int, ...]], None]:
        plan, config = self.plan, self._config
        if not 0 < rows <= self.max_rows:
            raise ValueError(f"step_rows has {rows} rows; expected 1 to {self.max_rows}")

        p, c = plan.projection_dim, plan.cell_dim
        for name, tensor, dtype, shape in (
            ("products", products, torch.float16, (2, positions, 4 * c)),
            ("hidden", hidden, torch.float32, (2, rows, p)),
            ("cell", cell, torch.float32, (2, rows, c)),
            ("residual", residual, torch.float32, (2, positions, p)),
            ("outputs", outputs, torch.float32, (2, positions, p)),
        ):
            if tensor is not None:
                self._check(name, tensor, dtype, shape)

        # Scratch is freed with the function. torch reuses it only in this stream's order.
        operand = hidden.new_empty((2, rows, plan.width), dtype=torch.float16)
        partials = hidden.new_empty((2, rows, plan.blocks * plan.width), dtype=torch.float32)

        def launch(step_rows: list[int], device_steps: tuple[int, ...]) -> None:
            with extension.backend_errors(), extension.on_device(self._device) as (index, stream):
                self._module.run_layer(
                    index,
                    stream,
                    plan,
                    weights=_buffer(self._weights[layer]),
                    products=_buffer(products),
                    residual=_NO_BUFFER if residual is None else _buffer(residual),
                    outputs=_buffer(outputs),
                    hidden=_buffer(hidden),
                    cell=_buffer(cell),
                    operand=_buffer(operand),
                    partials=_buffer(partials),
                    cell_clip=config.cell_clip or math.inf,
                    projection_clip=config.projection_clip or math.inf,
                    step_rows=step_rows,
                    device_steps=device_steps,
                )

        return launch

    def _check(self, name: str, tensor: Tensor, dtype: torch.dtype, shape: tuple[int, ...]) -> None:
        if tensor.dtype != dtype or tensor.shape != shape or tensor.device != self._device:
            raise ValueError(
                f"{name} is {tensor.dtype} {tuple(tensor.shape)} on {tensor.device}; "
                f"expected {dtype} {shape} on {self._device}"
            )
        _, rows, width = shape
        _, row_stride, column_stride = tensor.stride()
        if (rows > 1 and row_stride != width) or (width > 1 and column_stride != 1):
            raise ValueError(f"{name} has strides {tensor.stride()}; its rows must be contiguous")


def _buffer(tensor: Tensor) -> tuple[int, int, int]:
    item = tensor.element_size()
    return tensor.data_ptr(), tensor.stride(0) * item, tensor.numel() // 2 * item
