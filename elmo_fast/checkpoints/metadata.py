"""What our files record of a model beside its shape and its weights, as JSON."""

import math
from collections.abc import Mapping
from dataclasses import asdict, replace
from typing import Any

from elmo_fast.errors import ModelError
from elmo_fast.model import LearnedMix, Model

_TYPES: dict[str, Any] = {
    "tokenizer": str | None,
    "language": str | None,
    "sentence_markers": bool,
    "carried_state": bool,
}


def metadata_of(model: Model) -> dict[str, Any]:
    mixes = [asdict(mix) | {"weights": list(mix.weights)} for mix in model.mixes]
    return {name: getattr(model, name) for name in _TYPES} | {"mixes": mixes}


def with_metadata(model: Model, metadata: Mapping[str, Any]) -> Model:
    """The model keeps its own value for each key that is absent."""
    values = {name: metadata[name] for name in _TYPES if name in metadata}
    for name, value in values.items():
        if not isinstance(value, _TYPES[name]):
            expected = "true or false" if _TYPES[name] is bool else "a name"
            raise ModelError(f"{name} is {value!r}; expected {expected}")
    if "mixes" in metadata:
        values["mixes"] = tuple(_mix(each, model.config.num_layers) for each in metadata["mixes"])
    return replace(model, **values)


def _mix(stored: Mapping[str, Any], layers: int) -> LearnedMix:
    weights = tuple(map(float, stored["weights"]))
    if len(weights) != layers or not all(map(math.isfinite, weights)):
        raise ModelError(f"the mix {stored['name']} needs {layers} finite weights, not {weights}")
    return LearnedMix(str(stored["name"]), weights, stored["layer_norm"])
