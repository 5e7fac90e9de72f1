"""One model on every back end and compute type that this machine has."""

from collections.abc import Iterator
from typing import NamedTuple

import torch

from elmo_fast.backends import COMPUTE_TYPES, COMPUTE_TYPES_BY_BACKEND
from elmo_fast.diagnostics import speed
from elmo_fast.diagnostics.accuracy import Distance, distance, exact_vectors
from elmo_fast.diagnostics.text import Text
from elmo_fast.engine import Engine
from elmo_fast.errors import BackendError, ModelError
from elmo_fast.model import Model
from elmo_fast.settings import Settings

_ONLY_DEVICE = {"gpu": "cuda", "cpu": "cpu"}


class Setting(NamedTuple):
    """One row of the table. The fields are keywords of `Encoder`."""

    backend: str
    device: str
    compute_type: str

    def as_settings(self) -> Settings:
        return Settings(**self._asdict())


class Measurement(NamedTuple):
    distance: Distance
    latency: float  # seconds
    tokens_per_second: float
    timed_tokens: int


def settings(backend: str | None, device: str | None, compute_type: str | None) -> list[Setting]:
    """The rows to measure: all that agree with what is given.

    Two are left out unless asked for: a GPU where none is seen, and float16 on a CPU, which most
    processors emulate so slowly that it would take minutes.
    """
    gpu = backend == "gpu" or torch.cuda.is_available()
    devices = [device] if device else ["cuda", "cpu"] if gpu else ["cpu"]
    return [
        Setting(name, place, kind)
        for name, kinds in COMPUTE_TYPES_BY_BACKEND.items()
        for place in devices
        for kind in sorted(kinds, key=COMPUTE_TYPES.index)
        if backend in (None, name)
        and compute_type in (None, kind)
        and (name == "torch" or torch.device(place).type == _ONLY_DEVICE[name])
        and (compute_type or (place, kind) != ("cpu", "float16"))
    ]


def survey(
    model: Model, chosen: list[Setting], error_text: Text, speed_text: Text, seconds: float
) -> Iterator[tuple[Setting, Measurement | BackendError | ModelError]]:
    """One setting after another, each with its measurement or with the reason that it has none."""
    exact = exact_vectors(model, error_text)

    def measure(setting: Setting) -> Measurement:
        engine = Engine.of(model, setting.as_settings())
        vectors = speed.all_layers(engine, error_text)  # this call also compiles the kernels
        return Measurement(
            distance(vectors, exact),
            speed.latency(engine, speed_text, seconds / 4),
            *speed.throughput(engine, speed_text, seconds),
        )

    for setting in chosen:
        try:
            yield setting, measure(setting)
        except (BackendError, ModelError) as error:
            yield setting, error
