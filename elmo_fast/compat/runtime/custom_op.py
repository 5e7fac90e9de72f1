"""A call of the biLM as one operator, which `torch.compile` calls and does not trace.

The weights and the state are its inputs, and the new state is an output. So whatever the compiled
code does to them, such as `reset_states()`, happens in the order of eager mode.
"""

import weakref
from typing import Any

import torch
from torch import Tensor

from elmo_fast.compat.runtime import differentiable, frozen, states
from elmo_fast.compat.runtime.engines import Engines
from elmo_fast.compat.runtime.fork import avoid_lost_threads
from elmo_fast.compat.runtime.ids import CACHED_WORDS, read_words
from elmo_fast.model.config import Config
from elmo_fast.model.weights import CHAR_TABLE, Weights

# Autograd's record of each call that trains, by the storage of that call's `ticket`. The compiled
# graph saves the ticket for its backward pass, so the record lasts just as long as it is needed.
_records: weakref.WeakKeyDictionary[Any, Any] = weakref.WeakKeyDictionary()
_TAGS = (torch.Tag.cudagraph_unsafe,)  # the work depends on the ids' values


def run_bilm(
    engines: Engines,
    config: Config,
    weights: Weights,
    inputs: Tensor,
    word_inputs: Tensor | None,
    stored: states.Stored,
    stateful: bool,
    on_engine: bool,
) -> tuple[list[Tensor], Tensor, states.Stored]:
    """Each layer's activations, their mask, and the state to store."""
    device = weights[CHAR_TABLE].device.type
    hidden, cell = stored or (None, None)
    *activations, mask, hidden, cell, _ = _forward(
        list(weights.values()),
        engines.handle,
        inputs,
        word_inputs,
        hidden,
        cell,
        [config.lstm_layers, config.projection_dim, config.cell_dim],
        stateful,
        on_engine,
        [torch.is_grad_enabled() and weight.requires_grad for weight in weights.values()],
        # A compiled graph runs with autocast off.
        torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else None,
    )
    return activations, mask, (hidden.detach(), cell.detach()) if mask.shape[0] else stored


@torch.library.custom_op("elmo_fast::bilm", mutates_args=(), tags=_TAGS)
def _forward(
    tensors: list[Tensor],
    handle: Tensor,
    inputs: Tensor,
    word_inputs: Tensor | None,
    hidden: Tensor | None,
    cell: Tensor | None,
    sizes: list[int],
    stateful: bool,
    on_engine: bool,
    trained: list[bool],
    autocast: torch.dtype | None,
) -> list[Tensor]:
    """The layers, the mask, the two parts of the state, and a ticket."""
    avoid_lost_threads()
    engines = Engines.of(handle)
    config, like, ticket = engines.config, tensors[0], torch.empty(1, device="cpu")
    weights = dict(zip([*engines.weight_names, CACHED_WORDS], tensors, strict=False))
    words = None if word_inputs is None else read_words(word_inputs, len(tensors[-1]), inputs)
    stored = None if hidden is None or cell is None else (hidden, cell)
    rows, dtype = len(inputs if words is None else words), like.dtype
    state = states.start_state(
        stored if stateful else None, config, rows, like.device, _state_type(dtype, on_engine)
    )
    with torch.autocast(like.device.type, autocast, enabled=autocast is not None):
        if on_engine:
            engine = engines.current(weights)
            activations, mask, state = frozen.run_bilm(engine, weights, inputs, words, state)
        else:
            engines.clear()  # an optimizer is about to change the weights
            with torch.inference_mode(False):  # this turns autograd on, which an operator lacks
                for name, needed in zip(weights, trained, strict=True):
                    weights[name] = weights[name].detach().requires_grad_(needed)
                layers, mask = differentiable.run_bilm(config, weights, inputs, words, state)
                leaves = [weight for weight in weights.values() if weight.requires_grad]
                _records[ticket.untyped_storage()] = torch.stack(layers), leaves
            activations = [layer.detach().clone() for layer in layers]
    return [*activations, mask, *states.updated(stored, state), ticket]


def _state_type(dtype: torch.dtype, on_engine: bool) -> torch.dtype:
    return torch.float32 if on_engine else dtype


@_forward.register_fake
def _forward_shapes(
    tensors: list[Tensor],
    handle: Tensor,
    inputs: Tensor,
    word_inputs: Tensor | None,
    hidden: Tensor | None,
    cell: Tensor | None,
    sizes: list[int],
    stateful: bool,
    on_engine: bool,
    *_: Any,
) -> list[Tensor]:
    like, (layers, *widths) = tensors[0], sizes
    batch, steps = (inputs if word_inputs is None else word_inputs).shape[:2]
    rows = batch if hidden is None else torch.sym_max(batch, hidden.shape[1])
    dtype = _state_type(like.dtype, on_engine)
    return [
        *(like.new_empty(batch, steps + 2, 2 * widths[0]) for _ in range(layers + 1)),
        like.new_empty(batch, steps + 2, dtype=torch.bool),
        *(like.new_empty(layers, rows, 2 * width, dtype=dtype) for width in widths),
        torch.empty(1, device="cpu"),
    ]


@torch.library.custom_op("elmo_fast::bilm_backward", mutates_args=(), tags=_TAGS)
def _backward(ticket: Tensor, gradients: list[Tensor], trained: list[Tensor]) -> list[Tensor]:
    layers, leaves = _records[ticket.untyped_storage()]
    if not layers.requires_grad:  # an empty batch
        return [leaf.new_zeros(leaf.shape) for leaf in leaves]
    with torch.inference_mode(False):
        found = torch.autograd.grad(
            layers, leaves, torch.stack(gradients), retain_graph=True, materialize_grads=True
        )
    # An operator's results must share no memory.
    return [part.detach().clone(memory_format=torch.contiguous_format) for part in found]


@_backward.register_fake
def _backward_shapes(
    ticket: Tensor, gradients: list[Tensor], trained: list[Tensor]
) -> list[Tensor]:
    return [weight.new_empty(weight.shape) for weight in trained]


def _save(ctx: Any, inputs: tuple[Any, ...], output: list[Tensor]) -> None:
    tensors, *_, ctx.trained, _ = inputs
    ctx.others = len(inputs) - 1
    ctx.save_for_backward(
        output[-1], *(t for t, on in zip(tensors, ctx.trained, strict=True) if on)
    )


def _gradients(ctx: Any, of_outputs: list[Tensor]) -> tuple[Any, ...]:
    ticket, *trained = ctx.saved_tensors
    *of_layers, _mask, _hidden, _cell, _ticket = of_outputs
    found = iter(_backward(ticket, of_layers, trained))
    return [next(found) if needed else None for needed in ctx.trained], *[None] * ctx.others


_forward.register_autograd(_gradients, setup_context=_save)
