"""The learned weighted sum of layers."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from elmo_fast.compat.modules.recording import RecordingModule

_VARIANCE_EPSILON = 1e-13


class ScalarMix(RecordingModule):
    """`gamma * sum(softmax(scalar_parameters)[k] * tensors[k])`.

    `do_layer_norm` first normalises each tensor by one mean and one variance, taken over all the
    batch's unmasked positions.
    """

    def __init__(
        self,
        mixture_size: int,
        do_layer_norm: bool = False,
        initial_scalar_parameters: Sequence[float] | None = None,
        trainable: bool = True,
    ) -> None:
        super().__init__()
        start = initial_scalar_parameters
        start = [0.0] * mixture_size if start is None else [float(value) for value in start]
        if len(start) != mixture_size:
            raise ValueError(f"there are {len(start)} scalar parameters for {mixture_size} layers")
        self.mixture_size = mixture_size
        self.do_layer_norm = do_layer_norm
        with torch.inference_mode(False):
            self.gamma, *scalars = (
                nn.Parameter(torch.tensor([value]), trainable) for value in (1.0, *start)
            )
        self.scalar_parameters = nn.ParameterList(scalars)

    def settings_to_record(self) -> dict[str, Any]:
        return {"do_layer_norm": bool(self.do_layer_norm)}

    def forward(self, tensors: Sequence[Tensor], mask: Tensor | None = None) -> Tensor:
        if len(tensors) != self.mixture_size:
            raise ValueError(f"got {len(tensors)} tensors, but the mix is of {self.mixture_size}")
        if self.do_layer_norm:
            if mask is None:
                raise ValueError("do_layer_norm needs the mask")
            tensors = [_normalized(tensor, mask) for tensor in tensors]
        weights = (self.gamma * torch.cat(list(self.scalar_parameters)).softmax(0)).split(1)
        mixed = weights[0] * tensors[0]
        for weight, tensor in zip(weights[1:], tensors[1:], strict=True):
            mixed = torch.addcmul(mixed, weight, tensor)
        return mixed


def _normalized(tensor: Tensor, mask: Tensor) -> Tensor:
    values = tensor.to(torch.promote_types(tensor.dtype, torch.float32))  # half would overflow
    share = mask.to(values.dtype) / mask.sum().clamp(min=1)
    centered = values - (values.mean(-1) * share).sum()
    variance = (centered.square().mean(-1) * share).sum()
    return (centered * (variance + _VARIANCE_EPSILON).rsqrt()).to(tensor.dtype)
