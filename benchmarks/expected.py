"""The float64 reference's vectors, which every result must match before its time counts."""

import json
import zlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from benchmarks.workload import Text, made_once
from elmo_fast.backends.tolerances import ERROR_BOUNDS
from elmo_fast.checkpoints import load_model
from elmo_fast.diagnostics.accuracy import Distance, distance, exact_vectors

# One sentence in so many is checked, in order of length, so that each sorted batch holds one.
_STRIDE = 32


class WrongResultError(RuntimeError):
    pass


def checked_sentences(text: Text) -> Text:
    """The sentences of a text to have the reference for. On all of them it would take too long."""
    return sorted(text, key=len)[min(_STRIDE, len(text)) // 2 :: _STRIDE]


class Expected:
    """Computed once, and kept beside the model's folder."""

    def __init__(self, model: Path, sentences: Text) -> None:
        distinct = list(dict.fromkeys(map(tuple, sentences)))

        def write(folder: Path) -> None:
            exact = exact_vectors(load_model(model), distinct)
            np.save(folder / "vectors.npy", np.concatenate(exact, axis=1))

        stamp = zlib.crc32(json.dumps(distinct).encode())
        folder = made_once(model.with_name(f"{model.name}-reference-{stamp:08x}"), write)
        ends = np.cumsum([len(sentence) for sentence in distinct])
        parts = np.split(np.load(folder / "vectors.npy"), ends[:-1], axis=1)
        self._vectors = dict(zip(distinct, parts, strict=True))

    def vectors(self, sentence: list[str]) -> np.ndarray:
        """(layers, tokens, dim)"""
        return self._vectors[tuple(sentence)]

    def distance(self, sentences: Text, results: Sequence[np.ndarray]) -> Distance:
        """Over the sentences that have a reference. The others must be whole and finite."""
        layers, _, dim = next(iter(self._vectors.values())).shape
        if [result.shape for result in results] != [(layers, len(s), dim) for s in sentences]:
            raise WrongResultError("the results do not have the sentences' shapes")
        if not all(np.isfinite(result).all() for result in results):
            raise WrongResultError("the results hold NaN or infinity")
        known = {
            key: result
            for key, result in zip(map(tuple, sentences), results, strict=True)
            if key in self._vectors
        }
        if not known:
            raise WrongResultError("none of these sentences has a reference")
        return distance(list(known.values()), [self._vectors[key] for key in known])

    def check(self, sentences: Text, results: Sequence[np.ndarray], compute_type: str) -> Distance:
        found, bound = self.distance(sentences, results), ERROR_BOUNDS[compute_type]
        if not found.error <= bound:
            raise WrongResultError(f"the relative error is {found.error:.2g}, above {bound:g}")
        return found


def check_close(
    found: Sequence[np.ndarray], expected: Sequence[np.ndarray], compute_type: str = "float32"
) -> None:
    """For results that are derived from the layers, such as a mix or a pooled vector."""
    if [part.shape for part in found] != [part.shape for part in expected]:
        raise WrongResultError("the results do not have the reference's shapes")
    ours, exact = (np.concatenate([p.ravel() for p in parts]) for parts in (found, expected))
    error, bound = np.linalg.norm(ours - exact) / np.linalg.norm(exact), ERROR_BOUNDS[compute_type]
    if not error <= bound:
        raise WrongResultError(f"the relative error is {error:.2g}, above {bound:g}")
