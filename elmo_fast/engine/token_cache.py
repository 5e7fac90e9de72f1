"""The vectors of recently seen tokens, within a fixed number of bytes."""

import os
import sys
import threading
import weakref
from collections import OrderedDict
from collections.abc import Callable, Hashable, Sequence

import numpy as np
import torch

from elmo_fast.backends.arrays import Array, Arrays, keep_until_read

# Keys count against the budget too. A larger one is rare, and is not kept.
_MAX_KEY_BYTES = 256
_BOOKKEEPING_BYTES = _MAX_KEY_BYTES + 192


class TokenCache:
    """The least recently used token leaves first. Safe to share among threads."""

    def __init__(self, arrays: Arrays, width: int, max_bytes: int) -> None:
        self._arrays = arrays
        self._width = width
        self._capacity = max_bytes // (4 * width + _BOOKKEEPING_BYTES)
        self._reset()
        _caches.add(self)

    def __len__(self) -> int:
        return len(self._slots)

    def _reset(self) -> None:
        self._lock = threading.Lock()
        self._forget()

    def _forget(self) -> None:
        self._slots: OrderedDict[Hashable, int] = OrderedDict()
        self._vectors: Array = self._arrays.empty(0, self._width)

    def clear(self) -> None:
        with self._lock:
            self._forget()

    def vectors(self, keys: Sequence[Hashable], encode: Callable[[np.ndarray], Array]) -> Array:
        """One row for each of the distinct `keys`. `encode` gets the places of the unknown ones."""
        index = self._arrays.index
        vectors = self._arrays.empty(len(keys), self._width)
        with self._lock:
            slots = np.array([self._slots.get(key, -1) for key in keys], np.int64)
            known = np.flatnonzero(slots >= 0)
            for place in known.tolist():
                self._slots.move_to_end(keys[place])
            if len(known):
                vectors[index(known)] = self._vectors[index(slots[known])]

        unknown = np.flatnonzero(slots < 0)
        if len(unknown):
            vectors[index(unknown)] = encode(unknown)
            with self._lock:
                try:
                    self._remember(keys, unknown.tolist(), vectors)
                except BaseException:  # Ctrl-C here would leave keys with no vector
                    self._forget()
                    raise
        return vectors

    def _remember(self, keys: Sequence[Hashable], places: list[int], vectors: Array) -> None:
        places = [
            place
            for place in places
            if keys[place] not in self._slots and sys.getsizeof(keys[place]) <= _MAX_KEY_BYTES
        ][: self._capacity]
        if not places:
            return
        self._reserve(min(self._capacity, len(self._slots) + len(places)))
        slots = []
        for place in places:
            full = len(self._slots) == self._capacity
            slots.append(self._slots.popitem(last=False)[1] if full else len(self._slots))
            self._slots[keys[place]] = slots[-1]
        index = self._arrays.index
        self._vectors[index(np.array(slots))] = vectors[index(np.array(places))]

    def _reserve(self, rows: int) -> None:
        if rows > len(self._vectors):
            # A tensor made in inference mode could not be written to outside it.
            with torch.inference_mode(False):
                grown = self._arrays.empty(min(self._capacity, 2 * rows), self._width)
            grown[: len(self._vectors)] = self._vectors
            keep_until_read(self._vectors)
            self._vectors = grown


_caches: weakref.WeakSet[TokenCache] = weakref.WeakSet()


def _reset_caches_in_use() -> None:
    """A forked child lacks the thread that held a cache's lock."""
    for cache in _caches:
        if cache._lock.locked():
            cache._reset()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_caches_in_use)
