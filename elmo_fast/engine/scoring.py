"""The exact softmax, a block of words at a time. No matrix of tokens by words is ever held."""

from collections.abc import Callable
from functools import partial
from itertools import repeat

import numpy as np
import torch
from torch import Tensor

from elmo_fast.backends.arrays import Array, Arrays, NumpyArrays
from elmo_fast.backends.cpu import extension, isa
from elmo_fast.backends.cpu.threads import thread_count
from elmo_fast.errors import ModelError
from elmo_fast.model.softmax import UNKNOWN, Softmax

_TARGETS_AT_ONCE = 4096
# (vectors, words) of a block of logits: one that fits a processor's cache, or that fills a GPU.
_HOST_BLOCK, _DEVICE_BLOCK = (512, 2048), (4096, 8192)


class Scorer:
    """A softmax in a back end's own arrays. It is float32, whatever the biLM's compute type."""

    def __init__(self, softmax: Softmax, arrays: Arrays) -> None:
        self._arrays = arrays
        self._log_sum_exp: Callable[[Array, Array, Array], Array] = _log_sum_exp_in_torch
        if isinstance(arrays, NumpyArrays):
            self._log_sum_exp = partial(_log_sum_exp_natively, isa.chosen())
        self._numbers = {word: number for number, word in enumerate(softmax.words)}
        self._parts = softmax.parts
        self._cutoffs = np.array(softmax.cutoffs, np.int64)
        self._weight, self._bias, self._cluster_weight, self._cluster_bias = (
            arrays.from_tensor(tensor.contiguous())
            for tensor in (
                softmax.weight,
                softmax.bias,
                softmax.cluster_weight,
                softmax.cluster_bias,
            )
        )

    def numbers(self, words: list[str]) -> np.ndarray:
        """Each word's row of the softmax, or else that of `<UNK>`."""
        found = map(self._numbers.get, words, repeat(self._numbers[UNKNOWN]))
        return np.fromiter(found, np.int64, len(words))

    def log_probabilities(
        self, vectors: Array, rows: np.ndarray, targets: np.ndarray
    ) -> np.ndarray:
        """Of each target word, after its row of `vectors`."""
        weight, bias = self._weight, self._bias
        with np.errstate(over="ignore", invalid="ignore"):
            scores = self._logits(vectors, rows, weight, bias, targets)
            scores -= self._head_normalizers(vectors)[rows]
            clusters = np.searchsorted(self._cutoffs, targets, side="right") - 1
            for cluster, part in enumerate(self._parts[1:]):
                if not (inside := clusters == cluster).any():
                    continue
                own = rows[inside]
                scores[inside] += self._logits(
                    vectors, own, self._cluster_weight, self._cluster_bias, clusters[inside]
                )
                chosen = vectors[self._arrays.index(own)]
                scores[inside] -= self._normalizers(chosen, weight[part], bias[part])
        # A logit and its normaliser round differently, which could lift a certainty above 1.
        return _finite(scores).clip(max=0).astype(np.float32)

    def log_distributions(self, vectors: Array) -> np.ndarray:
        """(rows, words) float32: every word's log probability, but for a constant in each row."""
        with np.errstate(over="ignore", invalid="ignore"), _own_precision(vectors):
            scores = _finite(self._arrays.to_numpy(vectors @ self._weight.T + self._bias))
            for cluster, part in enumerate(self._parts[1:]):
                share = vectors @ self._cluster_weight[cluster] + self._cluster_bias[cluster]
                own = scores[:, part]
                own -= own.max(1, keepdims=True)
                own += (self._to_host(share) - np.log(np.exp(own).sum(1)))[:, None]
        return _finite(scores)

    def _head_normalizers(self, vectors: Array) -> np.ndarray:
        head = self._parts[0]
        totals = self._normalizers(vectors, self._weight[head], self._bias[head])
        if not len(self._cutoffs):
            return totals
        clusters = self._normalizers(vectors, self._cluster_weight, self._cluster_bias)
        return np.logaddexp(totals, clusters)

    def _normalizers(self, vectors: Array, weight: Array, bias: Array) -> np.ndarray:
        return self._to_host(self._log_sum_exp(vectors, weight, bias))

    def _logits(
        self, vectors: Array, rows: np.ndarray, weight: Array, bias: Array, targets: np.ndarray
    ) -> np.ndarray:
        logits = self._arrays.empty(len(targets))
        for first in range(0, len(targets), _TARGETS_AT_ONCE):
            part = slice(first, first + _TARGETS_AT_ONCE)
            row, target = self._arrays.index(rows[part]), self._arrays.index(targets[part])
            logits[part] = (vectors[row] * weight[target]).sum(1) + bias[target]
        return self._to_host(logits)

    def _to_host(self, array: Array) -> np.ndarray:
        return self._arrays.to_numpy(array).astype(np.float64)


def _log_sum_exp_natively(
    instruction_set: str, vectors: np.ndarray, weight: np.ndarray, bias: np.ndarray
) -> np.ndarray:
    vectors = np.ascontiguousarray(vectors)
    return extension.load().log_sum_exp(instruction_set, vectors, weight, bias, thread_count())


def _log_sum_exp_in_torch(vectors: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    rows, words = _HOST_BLOCK if vectors.device.type == "cpu" else _DEVICE_BLOCK
    results = []
    with _own_precision(vectors):
        for some in vectors.detach().split(rows):
            largest, total = some.new_full((len(some),), -torch.inf), some.new_zeros(len(some))
            for block, block_bias in zip(weight.split(words), bias.split(words), strict=True):
                logits = torch.addmm(block_bias, some, block.T)
                before, largest = largest, torch.maximum(largest, logits.amax(1))
                total *= (before - largest).exp()
                total += logits.sub_(largest[:, None]).exp_().sum(1)
            results.append(largest + total.log())
    return torch.cat(results)


def _own_precision(array: Array) -> torch.autocast:
    """Whatever autocast the caller is in."""
    return torch.autocast(array.device.type if isinstance(array, Tensor) else "cpu", enabled=False)


def _finite(scores: np.ndarray) -> np.ndarray:
    if not np.isfinite(scores).all():
        raise ModelError(
            "the softmax's values overflow, so its weights may be damaged or its training may "
            "have diverged"
        )
    return scores
