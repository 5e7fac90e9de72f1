"""What the two back ends for a GPU have in common: `gpu`, and tuned PyTorch."""

from abc import abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any, TypeAlias

import torch

from elmo_fast.backends.base import Backend
from elmo_fast.backends.float16 import float16_obstacle
from elmo_fast.backends.streams import Host, Streams
from elmo_fast.errors import BackendError
from elmo_fast.model.config import Config
from elmo_fast.model.weights import Weights

# Which tiles and which optional paths a back end uses, as JSON can hold it. Empty is the plainest.
Choices: TypeAlias = dict[str, Any]


class DeviceBackend(Backend):
    """It runs with whatever choices it is given. `tuning.Tuner` finds ones that are right."""

    queues_work = True
    most_cache_bytes: int

    def __init__(
        self,
        config: Config,
        weights: Weights,
        device: torch.device,
        compute_type: str,
        choices: Choices,
    ) -> None:
        self.config, self.device, self.compute_type = config, device, compute_type
        self.dtype: torch.dtype = getattr(torch, compute_type)
        self.may_overflow = compute_type == "float16"
        self.streams = Streams(device) if device.type == "cuda" else Host()
        # A batch's scratch takes at most a sixteenth of the card, and no more than a gibibyte.
        self.scratch_bytes = min(1 << 30, self.streams.memory_bytes // 16)
        with self._changing():
            self._build(self._adopt(weights))
        self.apply(choices)
        self.cache_bytes = min(self.most_cache_bytes, self.streams.free_bytes // 16)

    def apply(self, choices: Choices) -> None:
        """Compile and capture what these choices need. No engine may be using the back end yet."""
        with self._changing():
            self._apply(choices)
        self.choices = choices

    def load(self, weights: Weights) -> None:
        """Take other weights of the same shape, and keep the graphs."""
        with self._changing():
            self._load(self._adopt(weights))

    def _adopt(self, weights: Weights) -> Weights:
        if self.may_overflow and (obstacle := float16_obstacle(self.config, weights)):
            raise BackendError(f"float16 would overflow, as {obstacle}; use compute_type='float32'")
        # These are kept as given, because the device's copies are rounded.
        self._weights = {name: weight.detach() for name, weight in weights.items()}
        return self._weights

    @contextmanager
    def _changing(self) -> Iterator[None]:
        # Tensors made in inference mode could not be written to outside it, and a graph would keep
        # the caller's autocast for good.
        own_precision = torch.autocast(self.device.type, enabled=False)
        with self.device_lock(), torch.inference_mode(False), own_precision:
            yield

    def device_lock(self) -> AbstractContextManager[object]:
        return self.streams.device_lock()

    def weights(self) -> Weights:
        return {name: weight.to("cpu", torch.float32) for name, weight in self._weights.items()}

    @property
    def precision(self) -> str:
        """The type whose tolerance its results are held to."""
        return self.compute_type

    @abstractmethod
    def batches_to_check(self) -> list[list[int]]:
        """The live rows of each step, for batches that take `run_lstm` through all that it has."""

    def small_batches_to_check(self) -> list[tuple[int, list[int]]]:
        """The same for `run_small`: each batch's LSTM layers, and its sentences' lengths."""
        return []

    @abstractmethod
    def _build(self, weights: Weights) -> None: ...

    @abstractmethod
    def _load(self, weights: Weights) -> None: ...

    @abstractmethod
    def _apply(self, choices: Choices) -> None: ...
