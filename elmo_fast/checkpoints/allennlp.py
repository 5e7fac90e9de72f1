"""The biLM inside any model that holds AllenNLP's: in a checkpoint, a pickle or an archive."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path
from typing import Any, TypeAlias

import torch

from elmo_fast.checkpoints.allennlp_settings import (
    BILM_IN_ELMO,
    SavedSettings,
    config_of,
    plain_name,
)
from elmo_fast.checkpoints.reading import Stored, config_from_shapes, read_json
from elmo_fast.checkpoints.state_dicts import Parts, parts_of, read_saved, shards_of, tensors_in
from elmo_fast.errors import ModelError
from elmo_fast.model import LearnedMix, Model
from elmo_fast.model.config import Config
from elmo_fast.model.vocabulary import ByteVocabulary
from elmo_fast.model.weights import CHAR_TABLE, weight_shapes
from elmo_fast.sources import weights_file

Options: TypeAlias = Mapping[str, Any] | str | os.PathLike[str] | None

CACHED_WORDS = "_word_embedding."


def load(path: Path, options: Path | None = None) -> Model:
    """A model that holds the same biLM twice counts as holding one."""
    checkpoint = Checkpoint.read(path)
    first, *others = checkpoint.bilms()
    if not all(checkpoint.same_bilm(first, other) for other in others):
        raise ModelError(
            f"{path}: holds different biLMs, under {[first, *others]}; choose one with "
            "Elmo.from_state_dict(..., prefix=...)"
        )
    model = checkpoint.model(first, options)
    files = (*shards_of(path), *checkpoint.settings.files, *filter(None, [options]))
    return replace(model, files=files, mixes=checkpoint.mixes(model.config.num_layers))


@dataclass(frozen=True)
class Checkpoint:
    """A biLM's `place` is what precedes its own names in the state dict."""

    source: object  # names it in errors
    state: Mapping[str, torch.Tensor]
    parts: Parts
    settings: SavedSettings

    @classmethod
    def of(cls, saved: Any, source: object, folder: Path | None = None) -> "Checkpoint":
        """The state dict may be nested, as in `{"model": model.state_dict(), "epoch": 3}`."""
        parts = parts_of(saved)
        return cls(source, tensors_in(parts), parts, SavedSettings(source, parts, folder))

    @classmethod
    def read(cls, path: Path) -> "Checkpoint":
        """From a weights file, a folder or an archive, with what AllenNLP leaves beside them."""
        with weights_file(path) as weights:
            return cls.of(read_saved(weights), path, weights.parent)

    def bilms(self, prefix: str = "") -> list[str]:
        """The places of the biLMs under `prefix`: one at least."""
        names = [name for name in self.state if f".{name}".endswith(f".{CHAR_TABLE}")]
        places = [name.removesuffix(CHAR_TABLE) for name in names]
        if not places:
            raise ModelError(f"{self.source}: holds no ELMo biLM: no name ends in {CHAR_TABLE}")
        chosen = [place for place in places if place.startswith(prefix)]
        if not chosen:
            raise ModelError(f"{self.source}: no biLM is under {prefix!r}; try {places}")
        return chosen

    def find_bilm(self, prefix: str) -> str:
        """The place of the only biLM under `prefix`."""
        places = self.bilms(prefix)
        # "elmo" means `elmo.`, though `elmo_2.` begins with it too.
        whole = [place for place in places if place.startswith(prefix.rstrip(".") + ".")]
        if len(whole or places) > 1:
            raise ModelError(f"{self.source}: holds several biLMs; choose with prefix=: {places}")
        return (whole or places)[0]

    def same_bilm(self, place: str, other: str) -> bool:
        config = self._sizes(place)
        if config != self._sizes(other):
            return False
        first, second = (self._take(where, weight_shapes(config)) for where in (place, other))
        return all((first[name].numpy() == second[name].numpy()).all() for name in first)

    def model(self, place: str, options: Options) -> Model:
        sizes = self._sizes(place)
        if options is None:
            config = self.settings.config(place, sizes)
        elif isinstance(options, Mapping):
            config = config_of(self.source, "options", options, sizes)
        else:
            config = config_of(self.source, options, read_json(Path(options)), sizes)
        weights = self._take(place, weight_shapes(config))
        return Model(config, weights, ByteVocabulary(config.token_width), carried_state=True)

    def count_mixes(self, owner: str) -> int:
        """Of the `Elmo` at this path."""
        return next(k for k in count() if f"{owner}scalar_mix_{k}.gamma" not in self.state)

    def mixes(self, layers: int) -> tuple[LearnedMix, ...]:
        """Those of every `Elmo`, named "0", "1" and so on; or "elmo_2.0" if there are several."""
        owners = [place.removesuffix(BILM_IN_ELMO) for place in self.bilms()]
        # A pickle holds a biLM only once, however many modules share it.
        owners += [path for path, part in self.parts.items() if BILM_IN_ELMO[:-1] in part]
        owners = list(filter(self.count_mixes, dict.fromkeys(owners)))
        mixes = []
        for owner, name in zip(owners, _short_names(owners), strict=True):
            for number in range(self.count_mixes(owner)):
                names = ["gamma", *(f"scalar_parameters.{layer}" for layer in range(layers))]
                found = self._take(f"{owner}scalar_mix_{number}.", dict.fromkeys(names, (1,)))
                values = torch.cat(list(found.values())).double()
                weights = tuple((values[0] * values[1:].softmax(0)).tolist())
                layer_norm = self.settings.layer_norm(owner, number)
                mixes.append(LearnedMix(f"{name}{number}", weights, layer_norm))
        return tuple(mixes)

    def count_cached_words(self, place: str) -> int:
        table = self._find(f"{place}{CACHED_WORDS}weight")
        return table.shape(axes=2)[0] if table.name in self.state else 0

    def load_into(self, module: torch.nn.Module, prefix: str) -> None:
        shapes = {name: tuple(tensor.shape) for name, tensor in module.state_dict().items()}
        module.load_state_dict(self._take(prefix, shapes))

    def _find(self, name: str) -> Stored:
        return Stored(self.source, self.state, name)

    def _take(self, prefix: str, shapes: Mapping[str, tuple[int, ...]]) -> dict[str, torch.Tensor]:
        return {name: self._find(prefix + name).tensor(shape) for name, shape in shapes.items()}

    def _sizes(self, place: str) -> Config:
        return config_from_shapes(self.source, lambda name: self._find(place + name))


def _short_names(paths: list[str]) -> list[str]:
    """Without what all begin and end with, so "a.b.x." and "a.c.x." give "b." and "c."."""
    steps = [plain_name(path).split(".") for path in paths]
    for end in -1, 0:
        while all(steps) and len({own[end] for own in steps}) == 1:
            for own in steps:
                del own[end]
    names = ["".join(f"{step}." for step in own) for own in steps]
    return names if len(set(names)) == len(names) else paths
