"""The few array operations that numpy and torch spell differently.

The engine works on whichever kind its back end uses. The `cpu` back end uses numpy, because a
parallel torch operation hangs in a forked child and leaves threads spinning on our cores.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Protocol, TypeAlias

import numpy as np
import torch

from elmo_fast.backends.sentence_arrays import sentence_copies

# A numpy array or a torch tensor, as the back end chooses; never a mix.
Array: TypeAlias = Any

_PAGE_FLOATS = 1024


def upload(array: np.ndarray, device: torch.device) -> torch.Tensor:
    """A copy from pageable memory would wait for all that is queued on a GPU's stream."""
    tensor = torch.from_numpy(np.ascontiguousarray(array))
    if device.type != "cuda":
        return tensor.to(device)
    # torch keeps the pinned block from reuse until the copy is done.
    return tensor.pin_memory().to(device, non_blocking=True)


def keep_until_read(array: Array) -> None:
    """Call before dropping an array that another stream of a GPU may have allocated."""
    if isinstance(array, torch.Tensor) and array.is_cuda:
        array.record_stream(torch.cuda.current_stream(array.device))


class Arrays(Protocol):
    def empty(self, *shape: int) -> Array:
        """float32"""

    def zeros(self, *shape: int) -> Array:
        """float32"""

    def index(self, rows: np.ndarray) -> Array:
        """Row numbers, in the form that indexes an array."""

    def pool(self, values: Array, lengths: np.ndarray, how: str) -> Array:
        """(layers, tokens, dim) to (sentences, layers, dim); zeros for an empty sentence."""

    def cast(self, array: Array, dtype: str) -> Array:
        """The array itself, if it has that type."""

    def total(self, array: Array) -> Array:
        """One float32: the sum, which is not finite if any value is not."""

    def from_tensor(self, tensor: torch.Tensor) -> Array: ...

    def to_tensor(self, array: Array) -> torch.Tensor: ...

    def to_numpy(self, array: Array) -> np.ndarray: ...

    def download(self, array: Array) -> Callable[[], np.ndarray]:
        """Begin `to_numpy`. The function that it gives waits for the result."""

    def empty_on_host(self, shape: tuple[int, ...], dtype: str) -> np.ndarray:
        """For a caller's results."""
        return np.empty(shape, dtype)

    def download_into(self, array: Array, target: np.ndarray) -> Callable[[], np.ndarray]:
        """`download`, into a contiguous array of the same shape and type, which it then gives."""
        wait = self.download(array)

        def copy() -> np.ndarray:
            target[...] = wait()
            return target

        return copy

    def download_sentences(
        self, values: Array, lengths: np.ndarray, shared_bytes: int
    ) -> Callable[[], Iterable[np.ndarray]]:
        """`download`, into a contiguous array for each sentence, as `sentence_arrays` describes."""
        wait = self.download(values)
        if len(lengths) == 1:  # it may be huge, and it is already its own array
            return lambda: [wait()]
        return lambda: sentence_copies(wait(), lengths, shared_bytes)


class NumpyArrays(Arrays):
    def empty(self, *shape: int) -> np.ndarray:
        array = np.empty(shape, np.float32)
        # Claim the pages now, or a virtual machine would hand them back to its host meanwhile.
        array.reshape(-1)[::_PAGE_FLOATS] = 0
        return array

    def zeros(self, *shape: int) -> np.ndarray:
        return np.zeros(shape, np.float32)

    def index(self, rows: np.ndarray) -> np.ndarray:
        return rows

    def pool(self, values: np.ndarray, lengths: np.ndarray, how: str) -> np.ndarray:
        pooled = self.zeros(len(lengths), len(values), values.shape[2])
        for row, tokens in enumerate(np.split(values, np.cumsum(lengths)[:-1], axis=1)):
            if tokens.size:
                # A float32 sum over a long protein loses digits.
                pooled[row] = tokens.mean(1, np.float64) if how == "mean" else tokens.max(1)
        return pooled

    def cast(self, array: np.ndarray, dtype: str) -> np.ndarray:
        return array.astype(dtype, copy=False)

    def total(self, array: np.ndarray) -> np.ndarray:
        return array.sum(dtype=np.float32).reshape(1)

    def from_tensor(self, tensor: torch.Tensor) -> np.ndarray:
        return tensor.detach().float().cpu().numpy()

    def to_tensor(self, array: np.ndarray) -> torch.Tensor:
        return torch.from_numpy(array)

    def to_numpy(self, array: np.ndarray) -> np.ndarray:
        return array

    def download(self, array: np.ndarray) -> Callable[[], np.ndarray]:
        return lambda: array


@dataclass(frozen=True)
class TorchArrays(Arrays):
    device: torch.device

    def empty(self, *shape: int) -> torch.Tensor:
        return torch.empty(shape, dtype=torch.float32, device=self.device)

    def zeros(self, *shape: int) -> torch.Tensor:
        return torch.zeros(shape, dtype=torch.float32, device=self.device)

    def index(self, rows: np.ndarray) -> torch.Tensor:
        return upload(rows.astype(np.int64, copy=False), self.device)

    def pool(self, values: torch.Tensor, lengths: np.ndarray, how: str) -> torch.Tensor:
        sentence = self.index(np.repeat(np.arange(len(lengths)), lengths))
        by_token = values.transpose(0, 1)
        return self.zeros(len(lengths), *by_token.shape[1:]).scatter_reduce_(
            0,
            sentence[:, None, None].expand_as(by_token),
            by_token,
            "mean" if how == "mean" else "amax",
            include_self=False,
        )

    def cast(self, array: torch.Tensor, dtype: str) -> torch.Tensor:
        return array.to(getattr(torch, dtype))

    def total(self, array: torch.Tensor) -> torch.Tensor:
        return array.sum(dtype=torch.float32)

    def from_tensor(self, tensor: torch.Tensor) -> torch.Tensor:
        return tensor.detach().to(self.device, torch.float32)

    def to_tensor(self, array: torch.Tensor) -> torch.Tensor:
        return array

    def to_numpy(self, array: torch.Tensor) -> np.ndarray:
        return array.cpu().numpy()

    def download(self, array: torch.Tensor) -> Callable[[], np.ndarray]:
        return array.cpu().numpy
