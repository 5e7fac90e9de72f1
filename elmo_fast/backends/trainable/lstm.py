"""The LSTMs for training, with a backward pass that makes each weight's gradient in one product."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.autograd import forward_ad

from elmo_fast.backends.trainable.native_steps import NativeSteps
from elmo_fast.backends.trainable.torch_steps import TorchSteps
from elmo_fast.model import bilm
from elmo_fast.model.config import Config
from elmo_fast.model.weights import Weights


def run_bilstm(
    config: Config,
    weights: Weights,
    inputs: Tensor,
    step_rows: Sequence[int],
    hidden: Tensor,
    cell: Tensor,
    vectors: Tensor | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    """As `bilm.run_bilstm`.

    With the distinct tokens' `vectors`, `inputs` is (2, positions) and holds their rows. The first
    layer can then multiply each token once.
    """
    run_layer = partial(_run_lstm, vectors)
    return bilm.run_bilstm(config, weights, inputs, step_rows, hidden, cell, run_layer)


def _run_lstm(
    vectors: Tensor | None,
    config: Config,
    weights: Sequence[Tensor],
    inputs: Tensor,
    step_rows: Sequence[int],
    h: Tensor,
    c: Tensor,
) -> tuple[Tensor, Tensor, Tensor]:
    rows = None
    if vectors is not None and not inputs.is_floating_point():
        inputs, rows = vectors, inputs
    # Forward mode and `torch.func` cannot see through a hand-written pass.
    tangents = (forward_ad.unpack_dual(part).tangent for part in (inputs, h, c, *weights))
    if _inside_function_transform() or any(tangent is not None for tangent in tangents):
        return bilm.run_lstm(config, weights, _by_position(inputs, rows), step_rows, h, c)
    device = inputs.device.type
    cast = torch.is_autocast_enabled(device) and inputs.dtype != torch.float64
    if not cast and NativeSteps.can_take((inputs, h, c, *weights)):
        return _Lstm.apply(
            _Call(NativeSteps, config, list(step_rows), rows), inputs, h, c, *weights
        )
    # Repeated tokens do not share a product here: their gradients' sum might be rounded to 16 bits.
    inputs = _by_position(inputs, rows)
    if cast:  # The cell adds up over the steps, so it keeps its own type.
        dtype = torch.get_autocast_dtype(device)
        inputs, h, *weights = (part.to(dtype) for part in (inputs, h, *weights))
    with torch.autocast(device, enabled=False):
        return _Lstm.apply(_Call(TorchSteps, config, list(step_rows), None), inputs, h, c, *weights)


class _Call(NamedTuple):
    kind: type[TorchSteps]
    config: Config
    step_rows: list[int]
    rows: Tensor | None  # for each position, its row of the inputs


class _Lstm(torch.autograd.Function):
    """One layer in one direction. Autograd would make every weight's gradient at every step."""

    @staticmethod
    def forward(ctx: Any, call: _Call, *tensors: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        kind, config, step_rows, rows = ctx.call = call
        inputs, h, c, input_weight, recurrent_weight, bias, projection_weight = tensors
        kept = (
            _by_position(kind.linear(inputs, input_weight, bias), rows),
            c.new_empty(sum(step_rows), c.shape[1]),
            h.new_empty(sum(step_rows), h.shape[1]),
        )
        last_h, last_c = _copies(h, c)
        steps = kind(config, step_rows, recurrent_weight, projection_weight, *kept)
        steps.forward(last_h, last_c)
        ctx.save_for_backward(*tensors, *kept)
        return bilm.clip(steps.outputs, config.projection_clip), last_h, last_c

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        plain = torch.is_grad_enabled() or any(map(_is_batched, gradients))
        backward = _reference_backward if plain else _backward
        wanted = ctx.needs_input_grad[1:]
        with torch.autocast(gradients[0].device.type, enabled=False):
            results = backward(ctx.call, ctx.saved_tensors, gradients, wanted)
        return None, *results


def _backward(
    call: _Call,
    saved: Sequence[Tensor],
    gradients: Sequence[Tensor],
    wanted: Sequence[bool],
) -> list[Tensor | None]:
    """`d_x` is the loss's gradient with respect to x."""
    kind, config, step_rows, rows = call
    inputs, first_h, first_c, input_weight, recurrent_weight, _, projection_weight, *kept = saved
    steps = kind(config, step_rows, recurrent_weight, projection_weight, *kept)
    earlier_h = steps.one_step_before(first_h, bilm.clip(steps.outputs, config.projection_clip))
    d_outputs, d_h, d_c = _copies(*gradients)
    d_gates, unprojected = steps.backward(first_c, d_outputs, d_h, d_c)
    d_products = d_gates
    if rows is not None:
        d_products = d_gates.new_zeros(len(inputs), d_gates.shape[1]).index_add_(0, rows, d_gates)
    d_bias = d_products.sum(dim=0)
    results = (
        lambda: kind.linear(d_products, input_weight.T),
        lambda: d_h,
        lambda: d_c,
        lambda: kind.linear(d_products.T, inputs.T),
        lambda: kind.linear(d_gates.T, earlier_h.T),
        lambda: d_bias,
        lambda: kind.linear(d_outputs.T, unprojected.T),
    )
    return [result() if needed else None for result, needed in zip(results, wanted, strict=True)]


def _reference_backward(
    call: _Call,
    saved: Sequence[Tensor],
    gradients: Sequence[Tensor],
    wanted: Sequence[bool],
) -> list[Tensor | None]:
    """The reference runs again, for a gradient that is batched or will be differentiated."""
    device, dtype = saved[0].device.type, saved[0].dtype
    mixed = dtype != saved[2].dtype
    with torch.enable_grad(), torch.autocast(device, dtype if mixed else None, enabled=mixed):
        # Views, so that a tensor that also lies behind `inputs` gets only this layer's share.
        inputs, h, c, *weights = tensors = [part.view_as(part) for part in saved[:7]]
        inputs = _by_position(inputs, call.rows)
        results = bilm.run_lstm(call.config, weights, inputs, call.step_rows, h, c)
    pairs = [pair for pair in zip(results, gradients, strict=True) if pair[0].requires_grad]
    ends, seeds = zip(*pairs, strict=True)
    sources = [part for part, needed in zip(tensors, wanted, strict=True) if needed]
    found = iter(torch.autograd.grad(ends, sources, seeds, create_graph=torch.is_grad_enabled()))
    return [next(found) if needed else None for needed in wanted]


class _Probe(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any) -> None:
        return None


def _inside_function_transform() -> bool:
    """Those of `torch.func` refuse any `Function` that is written as `_Lstm` is."""
    try:
        _Probe.apply()
    except RuntimeError:
        return True
    return False


def _is_batched(gradient: Tensor) -> bool:
    """By `vmap`, or by `is_grads_batched`. Such a tensor has no memory of its own."""
    try:
        gradient.untyped_storage()
    except RuntimeError:
        return True
    return False


def _by_position(values: Tensor, rows: Tensor | None) -> Tensor:
    return values if rows is None else F.embedding(rows, values)


def _copies(*tensors: Tensor) -> list[Tensor]:
    return [tensor.clone(memory_format=torch.contiguous_format) for tensor in tensors]
