"""Which layers a caller wants, and how they are reduced."""

import math
import operator
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from numbers import Real
from typing import Any, TypeAlias

import numpy as np

from elmo_fast.backends.arrays import Array
from elmo_fast.model import LearnedMix

Layers: TypeAlias = str | int | Sequence[int]

_CHOICES = "'all', 'top', 'average', 'sum', 'concat', 'learned', an index or a list of indices"


@dataclass(frozen=True)
class LayerSelection:
    groups: tuple[tuple[int, ...], ...]  # each group of layers adds up to one layer of the result
    keep_axis: bool = True
    divisor: int = 1
    weights: tuple[float, ...] = ()  # of the groups, for `combine` to add them up
    concatenate: bool = False  # `combine` lays the groups side by side

    @classmethod
    def parse(
        cls,
        layers: Layers,
        num_layers: int,
        weights: Iterable[float] | None = None,
        mixes: Sequence[LearnedMix] = (),
    ) -> "LayerSelection":
        """From a caller's `layers` and `layer_weights`. `mixes` are those that the model holds."""
        if isinstance(layers, str) and layers.partition(":")[0] == "learned":
            if weights is not None:
                raise ValueError("'learned' has its own weights, so leave out layer_weights")
            layers, weights = "all", _learned_weights(layers.partition(":")[2], mixes)
        if weights is not None:
            return _weighted(cls.parse(layers, num_layers), weights)
        if isinstance(layers, str):
            named = _named_selections(num_layers)
            if layers not in named:
                raise ValueError(f"layers is {layers!r}; expected {_CHOICES}")
            return named[layers]
        if not isinstance(layers, Iterable):
            return cls(((_layer_index(layers, num_layers),),), keep_axis=False)
        groups = tuple((_layer_index(layer, num_layers),) for layer in layers)
        if not groups:
            raise ValueError(f"layers is empty; expected {_CHOICES}")
        return cls(groups)

    def shape(self, dim: int) -> tuple[int, ...]:
        """Of one token's vectors, or of one pooled sentence's."""
        if self.concatenate:
            return (len(self.groups) * dim,)
        return (len(self.groups), dim) if self.keep_axis else (dim,)

    def combine(self, values: Array) -> Array:
        """(groups, tokens, dim) to (1, tokens, width), if the groups are weighed or joined."""
        if self.concatenate:
            groups, tokens, dim = values.shape
            return values.swapaxes(0, 1).reshape(1, tokens, groups * dim)
        if not self.weights:
            return values
        # Not a matrix product, whose rounding would depend on the batch.
        total = values[:1] * self.weights[0]
        for group, weight in enumerate(self.weights[1:], 1):
            total += values[group] * weight
        return total

    @property
    def depth(self) -> int:
        """The LSTM layers that have to run."""
        return max(map(max, self.groups))

    @cached_property
    def mix(self) -> np.ndarray:
        """(groups, depth + 1) float32: each layer's weight in each layer of the result."""
        counts = [np.bincount(group, minlength=self.depth + 1) for group in self.groups]
        return np.array(counts, np.float32) / self.divisor


@cache
def _named_selections(num_layers: int) -> dict[str, LayerSelection]:
    every = tuple(range(num_layers))
    apart = LayerSelection(tuple((layer,) for layer in every))
    return {
        "all": apart,
        "concat": replace(apart, keep_axis=False, concatenate=True),
        "top": LayerSelection((every[-1:],), keep_axis=False),
        "sum": LayerSelection((every,), keep_axis=False),
        "average": LayerSelection((every,), keep_axis=False, divisor=num_layers),
    }


def _weighted(selection: LayerSelection, given: Any) -> LayerSelection:
    if selection.concatenate:
        raise ValueError("layer_weights adds the layers up, so it does not go with 'concat'")
    layers = [layer for group in selection.groups for layer in group]
    weights = given.tolist() if hasattr(given, "tolist") else given  # an array or a tensor
    if not isinstance(weights, Sequence) or not all(
        isinstance(weight, Real) and math.isfinite(weight) for weight in weights
    ):
        raise ValueError(f"layer_weights is {given!r:.60}; expected a list of finite numbers")
    if len(weights) != len(layers):
        raise ValueError(f"layer_weights has {len(weights)} numbers, for the layers {layers}")
    # A layer that counts for nothing need not be computed.
    used = {place: float(weight) for place, weight in enumerate(weights) if weight} or {0: 0.0}
    groups = tuple((layers[place],) for place in used)
    return LayerSelection(groups, keep_axis=False, weights=tuple(used.values()))


def _learned_weights(name: str, mixes: Sequence[LearnedMix]) -> tuple[float, ...]:
    if not mixes:
        raise ValueError(
            "layers is 'learned', but this model holds no learned mix of its layers. Only the "
            "checkpoint of a task that was trained on ELMo does; otherwise take 'average'"
        )
    chosen = [mix for mix in mixes if name in ("", mix.name)]
    if len(chosen) != 1:
        problem = f"has no mix {name!r}" if name else f"holds {len(mixes)} learned mixes"
        names = ", ".join(f"'learned:{mix.name}'" for mix in mixes)
        raise ValueError(f"this model {problem}; give layers as one of {names}")
    [mix] = chosen
    if mix.layer_norm:
        raise ValueError(
            f"the mix {mix.name!r} was learned with layer norm, which would make a sentence's "
            "vectors depend on its batch. elmo_fast.Elmo computes that as AllenNLP did"
        )
    if mix.layer_norm is None:
        raise ValueError(
            f"nothing records whether the mix {mix.name!r} was learned with layer norm. Load the "
            "task's whole archive, with its config.json; or, if you know that it had none, give "
            f"the layer weights {','.join(f'{weight:.8g}' for weight in mix.weights)}"
        )
    return mix.weights


def _layer_index(layer: Any, num_layers: int) -> int:
    if isinstance(layer, bool) or not hasattr(layer, "__index__"):
        raise TypeError(f"layers holds {layer!r}; expected {_CHOICES}")
    index = operator.index(layer)
    if not -num_layers <= index < num_layers:
        raise ValueError(f"there is no layer {index}: the model has layers 0 to {num_layers - 1}")
    return index % num_layers
