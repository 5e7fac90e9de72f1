"""The first layer's input products. They depend on the token alone, so each is made only once."""

from contextlib import suppress

import numpy as np
import torch
from torch import Tensor

from elmo_fast.backends.arrays import keep_until_read, upload
from elmo_fast_kernels.linear import linear
from elmo_fast_kernels.lstm_step import Layer
from elmo_fast_kernels.tiles import Tile

# A token is frequent once it has occurred twice. Both directions read it, so that is four readings.
_FREQUENT = 4


class InputProducts:
    """For one table of token vectors, whose rows never change. Call it under the device lock.

    A frequent token's products are kept, until `max_bytes` are taken. The others' are made once
    for each batch.
    """

    def __init__(self, layer: Layer, tile: Tile, max_bytes: int) -> None:
        self._layer, self._tile = layer, tile
        self._capacity = max_bytes // token_bytes(layer)
        self._kept: Tensor | None = None  # (2, capacity, 4C)
        self._size = 0
        # For each row of the table: its place in `_kept` or -1, its readings, and scratch.
        self._slots = self._readings = self._marks = np.empty(0, np.int32)

    def __len__(self) -> int:
        return self._size

    def addresses(self, vectors: Tensor, tokens: np.ndarray) -> tuple[np.ndarray, Tensor]:
        """Where the products of `tokens`, (2, N), are. Keep the tensor until they are read."""
        self._cover(len(vectors))
        tokens = tokens.astype(np.intp)
        if self._size < self._capacity:
            self._keep_frequent(vectors, tokens)
        slots = self._slots.take(tokens)
        if self._kept is None:
            addresses = np.empty(tokens.shape, np.int64)
        else:
            keep_until_read(self._kept)  # another thread may drop the table
            addresses = row_addresses(self._kept, slots)

        rare = [np.flatnonzero(own < 0) for own in slots]
        distinct = [
            self._distinct(own.take(places)) for own, places in zip(tokens, rare, strict=True)
        ]
        rows = np.full((2, max(len(own) for own, _ in distinct)), tokens[0, 0])
        scratch = self._layer.input.new_empty((*rows.shape, self._layer.bias.shape[1]))
        for direction, (own, numbers) in enumerate(distinct):
            rows[direction, : len(own)] = own
            addresses[direction, rare[direction]] = row_addresses(scratch, numbers)[direction]
        if rows.size:
            self._multiply(vectors, rows, scratch)
        return addresses, scratch

    def _distinct(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The distinct rows, and each row's number among them. `np.unique` would have to sort."""
        places = np.arange(len(rows), dtype=np.int32)
        self._marks[rows] = places  # of a row's several places, one is written last
        distinct = rows[self._marks.take(rows) == places]
        self._marks[distinct] = places[: len(distinct)]
        return distinct, self._marks.take(rows)

    def _keep_frequent(self, vectors: Tensor, tokens: np.ndarray) -> None:
        rows, numbers = self._distinct(tokens[self._slots.take(tokens) < 0])
        self._readings[rows] += np.bincount(numbers)
        rows = rows[self._readings[rows] >= _FREQUENT]
        rows = rows[np.argsort(-self._readings[rows], kind="stable")][: self._capacity - self._size]
        if not len(rows):
            return
        if self._kept is None:
            shape = 2, self._capacity, self._layer.bias.shape[1]
            with suppress(torch.OutOfMemoryError), torch.inference_mode(False):
                self._kept = self._layer.input.new_empty(shape)
            if self._kept is None:
                self._capacity = 0
                return
        first, end = self._size, self._size + len(rows)
        self._multiply(vectors, np.stack([rows, rows]), self._kept[:, first:end])
        # In this order, Ctrl-C leaves no slot without its products.
        self._size = end
        self._slots[rows] = np.arange(first, end)

    def _cover(self, rows: int) -> None:
        if (more := rows - len(self._slots)) > 0:
            self._slots, self._readings, self._marks = (
                np.pad(self._slots, (0, more), constant_values=-1),
                np.pad(self._readings, (0, more)),
                np.empty(rows, np.int32),
            )

    def _multiply(self, vectors: Tensor, rows: np.ndarray, products: Tensor) -> None:
        inputs = vectors[upload(rows, vectors.device)].to(products.dtype)
        linear(inputs, self._layer.input, self._layer.bias, products, self._tile)


def token_bytes(layer: Layer) -> int:
    """Of one token's products, in both directions."""
    return layer.bias.numel() * layer.input.itemsize


def row_addresses(products: Tensor, rows: np.ndarray) -> np.ndarray:
    """(2, N): the addresses of these rows of `products`, (2, M, 4C), in each direction."""
    direction, row = (stride * products.itemsize for stride in products.stride()[:2])
    return (
        products.data_ptr()
        + np.array([[0], [direction]], np.int64)
        + rows.astype(np.int64, copy=False) * row
    )
