"""The first use of a GPU: check a back end, tune it, race it against another, and keep the result.

All of that happens on a back end with made-up weights. The one that serves the user is built
afterwards, and never changes its choices.
"""

import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from statistics import geometric_mean
from typing import Any, NamedTuple

import numpy as np
import torch

from elmo_fast.backends import tuning_store
from elmo_fast.backends.base import Backend
from elmo_fast.backends.device import Choices, DeviceBackend
from elmo_fast.backends.self_check import SelfCheck
from elmo_fast.backends.trials import (
    WORTH_CHANGING,
    Trials,
    Work,
    best_times,
    explain,
    lstm_work,
    seconds,
)
from elmo_fast.backends.tuning_store import Key, Record
from elmo_fast.errors import BackendError
from elmo_fast.model.config import Config
from elmo_fast.model.vocabulary import TokenIds
from elmo_fast.model.weights import Weights

VERSION = 1  # of `Backend.tuning`

# Rows and steps: one sentence, a batch in training, and a part of a corpus.
_RACES = ((1, 16), (32, 16), (1024, 4))


class Contender(NamedTuple):
    """A kind of back end, and how to tune it."""

    kind: type[DeviceBackend]
    # Gives choices that it has checked. If some are imposed, it only checks those.
    tune: Callable[[Trials, Choices | None], Choices]
    settings: Key  # whatever else its results depend on


@dataclass
class Tuner:
    """Creates back ends for one model on one device.

    `imposed` is an earlier back end's `tuning`. `previous` is a back end that its owner has done
    with: if it is what would be built, it only takes the new weights.
    """

    config: Config
    weights: Weights
    device: torch.device
    imposed: dict[str, Any] | None = None
    previous: Backend | None = None

    def create(self, contenders: Sequence[Contender], compute_type: str) -> DeviceBackend:
        """The first contender, which must work, unless the second is clearly faster."""
        try:
            contender = self._winner(contenders, compute_type)
            record = self._imposed(contender, compute_type) or self.tuned(contender, compute_type)
            backend = self.build(contender.kind, compute_type, record["choices"])
        except (BackendError, torch.OutOfMemoryError):
            raise
        except Exception as error:
            raise BackendError(explain(error)) from error
        for reason in record["dropped"]:
            warnings.warn(f"elmo_fast runs without {reason}", stacklevel=2)
        return backend

    def build(
        self, kind: type[DeviceBackend], compute_type: str, choices: Choices
    ) -> DeviceBackend:
        """With no check."""
        tuning = {
            "version": VERSION,
            "backend": kind.name,
            "compute_type": compute_type,
            "choices": choices,
        }
        backend, wanted = self.previous, (self.config, self.device, tuning)
        if isinstance(backend, kind) and (backend.config, backend.device, backend.tuning) == wanted:
            backend.load(self.weights)
            return backend
        backend = kind(self.config, self.weights, self.device, compute_type, choices)
        backend.tuning = tuning
        return backend

    def tuned(self, contender: Contender, compute_type: str) -> Record:
        key = self._key([contender], compute_type)
        return tuning_store.recall(key, partial(self._tune, contender, compute_type, None))

    def raced(self, contenders: Sequence[Contender], compute_type: str) -> Record:
        key = self._key(contenders, compute_type)
        return tuning_store.recall(key, partial(self._race, contenders, compute_type))

    def _imposed(self, contender: Contender, compute_type: str) -> Record | None:
        """None too if this card cannot follow the choices: its bits would differ in any case."""
        imposed = self.imposed or {}
        if (imposed.get("backend"), imposed.get("compute_type")) != (
            contender.kind.name,
            compute_type,
        ):
            return None
        stored = tuning_store.look_up(self._key([contender], compute_type))
        if stored and stored["choices"] == imposed["choices"]:
            return stored
        with suppress(BackendError):
            return self._tune(contender, compute_type, imposed["choices"])
        return None

    def _tune(self, contender: Contender, compute_type: str, imposed: Choices | None) -> Record:
        trials = Trials(self._made_up(contender, compute_type, {}), self._check)
        return trials.record(contender.tune(trials, imposed))

    def _winner(self, contenders: Sequence[Contender], compute_type: str) -> Contender:
        name = self.imposed and self.imposed["backend"]
        if len(contenders) > 1 and not name:
            self.tuned(contenders[0], compute_type)
            with suppress(torch.OutOfMemoryError):  # the card may still have room for one of them
                name = self.raced(contenders, compute_type)["choices"]["backend"]
        return next((each for each in contenders if each.kind.name == name), contenders[0])

    def _race(self, contenders: Sequence[Contender], compute_type: str) -> Record:
        first, rival = (contender.kind.name for contender in contenders)
        record: Record = {"choices": {"backend": first}, "milliseconds": {}, "dropped": []}
        try:
            backends = [
                self._made_up(each, compute_type, self.tuned(each, compute_type)["choices"])
                for each in contenders
            ]
        except torch.OutOfMemoryError:
            raise
        except Exception as error:  # the first has been checked, so this is the rival's
            return record | {"dropped": [f"{rival}: {explain(error)}"]}
        for rows, steps in _RACES:
            record["milliseconds"][f"{rows} x {steps} tokens"] = best_times(
                {b.name: partial(seconds, b, _model_work(b, rows, steps)) for b in backends}
            )
        shares = [times[rival] / times[first] for times in record["milliseconds"].values()]
        if geometric_mean(shares) <= WORTH_CHANGING:
            record["choices"]["backend"] = rival
        return record

    def _made_up(self, contender: Contender, compute_type: str, choices: Choices) -> DeviceBackend:
        return contender.kind(self.config, self._check.weights, self.device, compute_type, choices)

    @cached_property
    def _check(self) -> SelfCheck:
        return SelfCheck(self.config)

    def _key(self, contenders: Sequence[Contender], compute_type: str) -> Key:
        config = self.config
        return tuning_store.machine(self.device) | {
            "subject": " against ".join(contender.kind.name for contender in contenders),
            "compute_type": compute_type,
            "size": f"{config.lstm_layers} layers of {config.cell_dim} x {config.projection_dim}",
            "model": repr(config),
            "settings": [contender.settings for contender in contenders],
        }


def _model_work(backend: DeviceBackend, rows: int, steps: int) -> Work:
    """A batch in which one token in eight is new."""
    config, count, lstm = backend.config, rows * steps // 8, lstm_work(backend, rows, steps)
    characters = np.zeros((count, config.token_width), np.int32)
    characters[:, :8] = config.char_count - 1  # as long as a usual word with its marks
    ids = TokenIds(characters, np.zeros(count, np.int32) if config.word_dim else None)
    return lambda: (backend.encode_tokens(ids), lstm())
