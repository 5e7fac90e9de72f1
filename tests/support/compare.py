"""The one comparison, and the one table of tolerances. NaN and infinity always fail."""

from typing import NamedTuple

import numpy as np
import torch

from elmo_fast.backends.tolerances import ERROR_BOUNDS


class Tolerance(NamedTuple):
    kind: str  # "absolute": the largest difference; "relative": L2, over the whole result
    bound: float


TOLERANCES = {
    "exact": Tolerance("absolute", 0.0),
    "tensorflow": Tolerance("absolute", 1e-5),
    "peer": Tolerance("absolute", 1e-4),  # AllenNLP and ELMoForManyLangs
    "scores": Tolerance("absolute", 1e-4),  # natural logs of probabilities
    **{name: Tolerance("relative", bound) for name, bound in ERROR_BOUNDS.items()},
    "gpu float32": Tolerance("absolute", 1e-4),
    "gpu float16": Tolerance("relative", ERROR_BOUNDS["float16"]),
}


def assert_close(actual, expected, tolerance):
    """Compare two arrays or tensors, or two lists of them, under a name from `TOLERANCES`."""
    kind, bound = TOLERANCES[tolerance]
    actual, expected = _parts(actual), _parts(expected)
    assert [part.shape for part in actual] == [part.shape for part in expected]
    actual, expected = (np.concatenate([p.ravel() for p in ps]) for ps in (actual, expected))
    assert actual.size, "there is nothing to compare"
    assert np.isfinite(actual).all(), "the result holds NaN or infinity"
    assert np.isfinite(expected).all(), "the expected value holds NaN or infinity"
    if kind == "absolute":
        error = np.abs(actual - expected).max()
    else:
        error = np.linalg.norm(actual - expected) / np.linalg.norm(expected)
    assert error <= bound, f"{kind} error {error:.3g} is above {bound:g} ({tolerance})"


def _parts(value):
    if isinstance(value, list | tuple):
        return [part for item in value for part in _parts(item)]
    if isinstance(value, torch.Tensor):
        value = value.detach().double().cpu().numpy()
    return [np.asarray(value, np.float64)]
