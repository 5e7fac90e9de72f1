"""A back end that stands for an infinitely fast GPU, so that only the host's work takes time."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from math import prod
from typing import Any
from unittest.mock import patch

import numpy as np
import torch

from elmo_fast.backends.arrays import NumpyArrays
from elmo_fast.backends.base import Backend, Limits, PackedBatch, State
from elmo_fast.model.config import Config
from elmo_fast.model.vocabulary import TokenIds
from elmo_fast.model.weights import Weights

# What the `gpu` back end chooses for the original size in float16 on a card of 80 GB.
GPU_LIMITS = Limits(rows=1024, tokens=13_107, distinct_tokens=16_384, window_bytes=512 << 20)


class NoOpArray(np.ndarray):
    """One value in any shape. Writing, gathering and arithmetic take no time."""

    def __getitem__(self, key: Any) -> Any:
        parts = key if isinstance(key, tuple) else (key,)
        if not any(isinstance(part, np.ndarray) for part in parts):
            return super().__getitem__(key)
        # Gathering vectors of no width gives the shape, and still checks the rows.
        return _no_op_array((*np.asarray(self)[..., :0][key].shape[:-1], self.shape[-1]))

    def __setitem__(self, key: Any, values: Any) -> None:
        pass

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        if "out" in options:
            return options["out"][0]
        corners = [np.asarray(x)[(slice(1),) * np.ndim(x)] for x in inputs]
        value = np.asarray(getattr(ufunc, method)(*corners, **options))
        if method == "reduce":
            axes = options.get("axis", 0)
            reduced = np.arange(self.ndim) if axes is None else np.atleast_1d(axes) % self.ndim
            kept = [1 if axis in reduced else size for axis, size in enumerate(self.shape)]
            shape = tuple(kept if options.get("keepdims") else np.delete(kept, reduced))
        else:
            shape = np.broadcast_shapes(*map(np.shape, inputs))
        return np.broadcast_to(value, shape).view(NoOpArray)


def _no_op_array(shape: tuple[int, ...]) -> NoOpArray:
    return NoOpArray(shape, np.float32, np.zeros(1, np.float32), strides=(0,) * len(shape))


class NoOpArrays(NumpyArrays):
    """Only the first value of each vector reaches the host, unless `whole_vectors`."""

    def __init__(self, whole_vectors: bool) -> None:
        self._whole_vectors = whole_vectors
        self._host = np.zeros(0, np.float32)

    def empty(self, *shape: int) -> np.ndarray:
        return _no_op_array(shape)

    def zeros(self, *shape: int) -> np.ndarray:
        return _no_op_array(shape)

    def index(self, rows: np.ndarray) -> np.ndarray:
        return rows.astype(np.int64)  # the host's share of an upload

    def pool(self, values: np.ndarray, lengths: np.ndarray, how: str) -> np.ndarray:
        return _no_op_array((len(lengths), len(values), values.shape[2]))

    def to_numpy(self, array: np.ndarray) -> np.ndarray:
        if array.ndim < 2:
            return np.array(array)
        shape = array.shape if self._whole_vectors else (*array.shape[:-1], 1)
        if len(self._host) < prod(shape):
            self._host = np.full(prod(shape), 0, np.float32)
        return self._host[: prod(shape)].reshape(shape)

    def download(self, array: np.ndarray) -> Callable[[], np.ndarray]:
        return partial(self.to_numpy, array)


class StubBackend(Backend):
    name, compute_type, limits, queues_work = "gpu", "float16", GPU_LIMITS, True
    device = torch.device("cuda", 0)  # for the choices that the host makes; it is never used

    def __init__(self, arrays: NumpyArrays) -> None:
        self.arrays = arrays
        self.positions = 0  # that it was asked to run

    def encode_tokens(self, ids: TokenIds) -> np.ndarray:
        return self.arrays.empty(len(ids.characters), self.config.projection_dim)

    def run_lstm(
        self, vectors: np.ndarray, batch: PackedBatch, state: State, keep_state: bool
    ) -> tuple[np.ndarray, State | None]:
        self.positions += batch.tokens.shape[1]
        layers, rows = len(state.hidden), int(batch.step_rows[0])
        outputs = self.arrays.empty(layers, *batch.tokens.shape, self.config.projection_dim)
        outputs[:] = vectors[self.arrays.index(batch.tokens)]
        if not keep_state:
            return outputs, None
        return outputs, State(*(self.arrays.zeros(layers, 2, rows, x.shape[3]) for x in state))

    def weights(self) -> Weights:
        raise NotImplementedError("a stub has none")

    @contextmanager
    def installed(self) -> Iterator[None]:
        """Meanwhile, `backend="cpu"` gives this one."""

        def create(config: Config, *_: object) -> Backend:
            self.config = config
            return self

        with patch("elmo_fast.backends.cpu.CpuBackend", create):
            yield


class EchoBackend(StubBackend):
    """With real arrays. Every layer's vector of a token is the token's character ids, repeated."""

    def encode_tokens(self, ids: TokenIds) -> np.ndarray:
        columns = np.arange(self.config.projection_dim) % ids.characters.shape[1]
        return ids.characters[:, columns].astype(np.float32)
