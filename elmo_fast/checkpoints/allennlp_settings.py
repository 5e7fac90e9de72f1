"""The settings that change an `Elmo`'s numbers but are not among its tensors.

Three things may record them: a state dict that elmo_fast made, a pickled module's attributes, and
the files that AllenNLP leaves beside its weights. They are asked in that order.
"""

import json
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from elmo_fast.checkpoints.bilm_tf_options import config_from_options
from elmo_fast.checkpoints.reading import read_json, released_or_refuse
from elmo_fast.checkpoints.state_dicts import Parts, parts_of, recorded_settings
from elmo_fast.errors import ModelError
from elmo_fast.model.config import Config
from elmo_fast.model.weights import weight_shapes
from elmo_fast.sources import folders

BILM_IN_ELMO = "_elmo_lstm."

# Up to 0.9, AllenNLP archived the files that a config named, under `fta`.
_OPTIONS_PATTERNS = ("fta/*options_file", folders.OPTIONS_PATTERN)
_CONFIG = "config.json"
# The arguments of `Elmo` that a config may give, and the values that make sense for each.
_ELMO_ARGUMENTS: dict[str, Callable[[Any], bool]] = {
    "do_layer_norm": lambda value: value in (True, False),
    "keep_sentence_boundaries": lambda value: value in (True, False),
    "dropout": lambda value: isinstance(value, int | float) and 0 <= value <= 1,
    "scalar_mix_parameters": lambda value: isinstance(value, list),
    "stateful": lambda value: value in (True, False),
}
# The config's `token_embedders.elmo` builds the module `token_embedder_elmo`, and `elmo` `_elmo`.
_DECORATION = re.compile(r"\b(token_embedders\.|token_embedder_|_)")
_GIVE_OPTIONS = (
    "Give its options.json: options= in Elmo.from_state_dict, Encoder.from_files, or "
    "--options-file on the command line"
)


def plain_name(path: str) -> str:
    """A module's path, without what AllenNLP adds to the names in a config."""
    return _DECORATION.sub("", path)


class SavedSettings:
    """`place` is a biLM's path in the checkpoint, and `owner` that of an `Elmo`."""

    def __init__(self, source: object, parts: Parts, folder: Path | None = None) -> None:
        self._source, self._parts = source, parts
        self.files: list[Path] = []
        # A damaged file matters only if the settings are needed and nothing else has them.
        self._damaged: dict[str, str] = {}
        self._options = [
            found
            for pattern in _OPTIONS_PATTERNS
            for found in self._read_beside(folder, pattern, "lstm")
        ]
        self._sections = {
            plain_name(path): part
            for _, config in self._read_beside(folder, _CONFIG, "model")
            for path, part in parts_of(config["model"]).items()
            if "options_file" in part or part.get("type") == "elmo_token_embedder"
        }

    def config(self, place: str, sizes: Config) -> Config:
        """`sizes` with the activation, the clips and the rest that the tensors do not show."""
        recorded = recorded_settings(self._source, self._parts, place)
        pickled = self._parts.get(f"{place}_token_embedder.", {}).get("_options")
        if options := recorded.get("options") or pickled:
            return config_of(self._source, self._source, options, sizes)
        beside = (
            replace(config_from_options(*each), char_count=sizes.char_count)
            for each in self._options
        )
        fitting = {config for config in beside if weight_shapes(config) == weight_shapes(sizes)}
        if len(fitting) == 1:
            return fitting.pop()
        if fitting:
            raise ModelError(f"{self._source}: its options files disagree. {_GIVE_OPTIONS}")
        if "lstm" in self._damaged:
            raise ModelError(f"{self._damaged['lstm']}. {_GIVE_OPTIONS}")
        return released_or_refuse(self._source, sizes, _GIVE_OPTIONS)

    def layer_norm(self, owner: str, mix: int) -> bool | None:
        """None if nothing records it."""
        path = f"{owner}scalar_mix_{mix}."
        own = recorded_settings(self._source, self._parts, path) or self._parts.get(path, {})
        value = own.get("do_layer_norm", self._from_config(owner).get("do_layer_norm"))
        return bool(value) if _ELMO_ARGUMENTS["do_layer_norm"](value) else None

    def required_layer_norm(self, owner: str, mix: int) -> bool:
        if (value := self.layer_norm(owner, mix)) is None:
            damage = f" ({self._damaged['model']})" if "model" in self._damaged else ""
            raise ModelError(
                f"{self._source}: nothing records whether its mixes were trained with layer norm"
                f"{damage}. Pass do_layer_norm=True, or False, which is AllenNLP's default"
            )
        return value

    def elmo_arguments(self, place: str, given: Collection[str] = ()) -> dict[str, Any]:
        """Those that are recorded, and that the caller has not `given`."""
        owner, parts = place.removesuffix(BILM_IN_ELMO), self._parts
        pickled = {
            "keep_sentence_boundaries": parts.get(owner, {}).get("_keep_sentence_boundaries"),
            "dropout": parts.get(f"{owner}_dropout.", {}).get("p"),
            "stateful": parts.get(f"{place}_elmo_lstm.", {}).get("stateful"),
        }
        recorded = [recorded_settings(self._source, parts, path) for path in (owner, place)]
        found = {
            name: source[name]
            for source in (self._from_config(owner), pickled, *recorded)
            for name in _ELMO_ARGUMENTS
            if source.get(name) is not None and name not in given
        }
        for name, value in found.items():
            if not _ELMO_ARGUMENTS[name](value):
                raise ModelError(f"{self._source}: its {name} is {value!r}; pass a valid {name}=")
        return found

    def _from_config(self, owner: str) -> dict[str, Any]:
        """The arguments with which `config.json` built this `Elmo`; none if that is unknown."""
        sections = [
            section
            for path, section in self._sections.items()
            if len(self._sections) == 1 or plain_name(owner).startswith(path)
        ]
        if len(sections) != 1:
            return {}
        arguments = {"do_layer_norm": False, **sections[0]}  # AllenNLP's default
        for name, value in arguments.items():
            with suppress(TypeError, ValueError):
                arguments[name] = json.loads(str.lower(value))  # it takes "0.25" and "false" too
        return arguments

    def _read_beside(
        self, folder: Path | None, pattern: str, key: str
    ) -> Iterator[tuple[Path, Any]]:
        """Files of these names may be anybody's, so only those that have the key count."""
        for path in sorted(folder.glob(pattern)) if folder else ():
            if path.is_file() and not path.name.startswith("."):
                self.files.append(path)
                try:
                    settings = read_json(path)
                except ModelError as error:
                    self._damaged[key] = str(error)
                else:
                    if isinstance(settings, Mapping) and key in settings:
                        yield path, settings


def config_of(source: object, name: object, options: Any, sizes: Config) -> Config:
    """For the tensors in `source`, which have these `sizes`. Errors call the options `name`."""
    config = replace(config_from_options(name, options), char_count=sizes.char_count)
    # Options with fewer layers would fit the first ones, and give wrong vectors silently.
    if extra := sorted(weight_shapes(sizes).keys() - weight_shapes(config).keys()):
        raise ModelError(f"{source}: holds {extra[0]}, but {name} has no such layer")
    return config
