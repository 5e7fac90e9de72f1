"""torch's Muon, in float32 on a processor that has no bfloat16 products."""

from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode


class Muon(torch.optim.Muon):
    def step(self, closure: Any = None) -> Any:
        # Where the processor has no bfloat16, torch emulates it, which would take most of a step.
        emulated = self.param_groups[0]["params"][0].is_cpu and not has_bfloat16()
        with _WithoutRounding() if emulated else nullcontext():
            return super().step(closure)


def has_bfloat16() -> bool:
    onednn = torch.ops.mkldnn
    return torch.backends.mkldnn.is_available() and onednn._is_mkldnn_bf16_supported()  # noqa: SLF001


class _WithoutRounding(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return (Tensor.clone if func is Tensor.bfloat16 else func)(*args, **kwargs or {})
