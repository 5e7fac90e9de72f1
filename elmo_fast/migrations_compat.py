"""Lets the pickles of AllenNLP's classes that releases 0.1.0 and 0.2.0 wrote open today."""

import sys
from types import ModuleType
from typing import Any

# A pickle names each class by its module. These modules lay directly under `elmo_fast.compat`.
_MOVED_MODULES = {
    "bilm": "modules.bilm",
    "boundaries": "modules.elmo",
    "cell": "modules.cell",
    "character_encoder": "modules.character_encoder",
    "characters": "modules.characters",
    "elmo": "modules.elmo",
    "embedder": "modules.embedder",
    "engines": "runtime.engines",
    "lstm": "modules.lstm",
    "scalar_mix": "modules.scalar_mix",
}
_RENAMED_CLASSES = {"Highway": "_Highways", "LstmCellWithProjection": "_LstmWeights"}  # now: 0.1.0


def former_modules() -> dict[str, ModuleType]:
    """Entries for `sys.modules`, under the old paths. Today's modules must be imported already."""
    modules = {}
    for old, new in _MOVED_MODULES.items():
        module = ModuleType(f"elmo_fast.compat.{old}")
        for name, value in vars(sys.modules[f"elmo_fast.compat.{new}"]).items():
            if callable(value):
                vars(module).update({name: value, _RENAMED_CLASSES.get(name, name): value})
        modules[module.__name__] = module
    return modules


def upgrade_highway(state: dict[str, Any], relu: object) -> dict[str, Any]:
    """In 0.1.0, the highway layers held only their weights."""
    return {"_activation": relu} | state


def upgrade_cell(state: dict[str, Any], config: Any, go_forward: bool) -> dict[str, Any]:
    """In 0.1.0, a cell held only its weights. `config` is that of the `ElmoLstm` that owns it."""
    return {
        "input_size": config.projection_dim,
        "hidden_size": config.projection_dim,
        "cell_size": config.cell_dim,
        "go_forward": go_forward,
        "recurrent_dropout_probability": 0.0,
        "memory_cell_clip_value": config.cell_clip,
        "state_projection_clip_value": config.projection_clip,
    } | state
