"""The steps of `TorchSteps` on the `cpu` back end's kernels, in float32."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor, nn

from elmo_fast.backends.cpu import extension, isa
from elmo_fast.backends.cpu.threads import thread_count
from elmo_fast.backends.trainable.torch_steps import TorchSteps
from elmo_fast.errors import BackendError

if TYPE_CHECKING:
    from elmo_fast._cpu import Steps


class NativeSteps(TorchSteps):
    @staticmethod
    def can_take(tensors: Sequence[Tensor]) -> bool:
        try:
            # Other instruction sets have not been timed against torch's libraries.
            faster = isa.chosen().startswith("avx")
        except BackendError:
            return False
        # A subclass, such as a fake or a sharded tensor, may have no memory to read.
        return faster and all(
            type(part) in (Tensor, nn.Parameter) and part.is_cpu and part.dtype == torch.float32
            for part in tensors
        )

    @staticmethod
    def linear(rows: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
        products = rows.new_empty(len(rows), len(weight))
        addend = None if bias is None else _array(bias.contiguous())
        extension.load().linear(
            isa.chosen(), _array(rows), _array(weight), addend, _array(products), thread_count()
        )
        return products

    def forward(self, last_h: Tensor, last_c: Tensor) -> None:
        self._native().forward(_array(last_h), _array(last_c), thread_count())

    def backward(
        self, first_c: Tensor, d_outputs: Tensor, d_h: Tensor, d_c: Tensor
    ) -> tuple[Tensor, Tensor]:
        # Fresh memory is slow, so what the forward pass kept is overwritten, unless it is retained.
        results = self.gates, self.cells
        if _graph_may_be_retained():
            results = torch.empty_like(self.gates), torch.empty_like(self.cells)
        torch.autograd.graph.increment_version(results)
        given = _array(first_c.contiguous()), _array(d_outputs), _array(d_h), _array(d_c)
        self._native().backward(*given, _array(results[0]), _array(results[1]), thread_count())
        return results

    def _native(self) -> "Steps":
        return extension.load().Steps(
            isa.chosen(),
            self.step_rows,
            _array(self.recurrent_weight),
            _array(self.projection_weight),
            self.config.cell_clip or math.inf,
            self.config.projection_clip or math.inf,
            *map(_array, (self.gates, self.cells, self.outputs)),
        )


def _graph_may_be_retained() -> bool:
    """Only a private call tells. Without it we assume so, which costs memory but is never wrong."""
    try:
        return torch._C._autograd._get_current_graph_task_keep_graph()  # noqa: SLF001
    except AttributeError:
        return True


def _array(tensor: Tensor) -> np.ndarray:
    return tensor.detach().numpy()
