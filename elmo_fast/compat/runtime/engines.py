"""The engines that a module derives from its parameters."""

import weakref
from typing import Any, TypeAlias

import torch
from torch import Tensor

from elmo_fast.backends.base import Backend
from elmo_fast.backends.choice import check_settings, create_backend
from elmo_fast.compat.runtime.freshness import Watch
from elmo_fast.engine import Engine
from elmo_fast.model.config import Config
from elmo_fast.model.weights import CHAR_TABLE, DisposableWeights, Weights, weight_shapes

_Key: TypeAlias = tuple[torch.device, str]  # the string is a compute type

_REDUCED = {torch.float16: "float16", torch.bfloat16: "bfloat16"}
_DEFAULT_CONFIG = Config()  # for a pickle only; its biLM then makes new `Engines`


class Engines:
    """One engine for each device and compute type in use. A copy or a pickle starts with none."""

    def __init__(self, backend: str, compute_type: str, config: Config = _DEFAULT_CONFIG) -> None:
        check_settings(backend, "cpu", compute_type)
        self.backend, self.compute_type, self.config = backend, compute_type, config
        self.weight_names = tuple(weight_shapes(config))
        # A compiled operator takes no Python objects, so it finds this one by a number. That is in
        # a tensor, because a plain number would make the compiler build a graph for each model.
        with torch.inference_mode(False):
            self.handle = torch.tensor([id(self)], device="cpu")
        _by_handle[id(self)] = self
        self.clear()

    @staticmethod
    def of(handle: Tensor) -> "Engines":
        return _by_handle[int(handle)]

    def __reduce__(self) -> tuple[Any, ...]:
        return Engines, (self.backend, self.compute_type)

    def clear(self) -> None:
        self._engines: dict[_Key, Engine] = {}
        self._to_refill: dict[_Key, Backend] = {}
        self._watches: dict[str, Watch] = {}

    def clear_if_stale(self, weights: Weights) -> None:
        """Drop the engines if any weight has changed since the last call of this."""
        watches = self._watches
        for name in self.weight_names:
            watch = watches.get(name)
            if watch is None or not watch.unchanged(weights[name], self.handle):
                self._drop_engines()
                # Something may ask for writable memory before every call, and write nothing. The
                # copy keeps that from making every call pack the weights again.
                watches[name] = Watch(weights[name], self.handle, keep_copy=watch is not None)

    def _drop_engines(self) -> None:
        """A GPU's back end is kept to take the new weights, which spares capturing its graphs."""
        stale, self._engines = self._engines, {}
        for key, engine in stale.items():
            if engine.backend.tuning is not None:
                self._to_refill[key] = engine.backend

    def current(self, weights: Weights, check: bool = True) -> Engine:
        """Without `check`, these are copies of the weights that `clear_if_stale` last saw."""
        if check:
            self.clear_if_stale(weights)
        engines, first = self._engines, weights[CHAR_TABLE]
        key = first.device, self._resolved_type(first)
        if key not in engines:
            # A back end gets copies, because it asks for writable memory and so would break seals.
            copies = DisposableWeights(
                (name, weights[name].detach().to(torch.float32, copy=True))
                for name in self.weight_names
            )
            # Packing may use torch, and its products must not be autocast.
            with torch.autocast(first.device.type, enabled=False):
                old = self._to_refill.pop(key, None)
                backend = create_backend(self.config, copies, self.backend, *key, previous=old)
                engines[key] = Engine(backend)
        return engines[key]

    def _resolved_type(self, weight: Tensor) -> str:
        if self.compute_type != "auto":
            return self.compute_type
        device = weight.device.type
        autocast = torch.is_autocast_enabled(device)
        asked = _REDUCED.get(torch.get_autocast_dtype(device) if autocast else weight.dtype)
        if asked is None or self.backend == "torch":
            return asked or "float32"
        if device == "cuda" or self.backend == "gpu":
            # The kernels have no bfloat16. Whoever asks for it counts on its range, so "auto"
            # takes float16 only for a model that fits in it.
            return "auto" if asked == "bfloat16" else asked
        return asked if (device, asked) == ("cpu", "bfloat16") else "float32"


_by_handle: weakref.WeakValueDictionary[int, Engines] = weakref.WeakValueDictionary()
