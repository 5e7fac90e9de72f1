"""float32 holds a step's weights in three bytes, but only where that keeps its accuracy."""

import copy
from functools import cache

import numpy as np
import pytest
import torch

from elmo_fast import Encoder
from elmo_fast.backends.cpu import backend, extension, isa
from elmo_fast.checkpoints import load_model
from elmo_fast.model.weights import lstm_names
from tests.support.compare import assert_close
from tests.support.models import reference_vectors

TEXT = [
    sentence.split()
    for sentence in (
        "The bank raised its rates again , and the markets fell .",
        "We sat on the bank of the river until it was dark .",
        "Nobody knows why the old clock stopped at noon , or who had wound it .",
    )
]


# The other sets with AVX2 or AVX-512 have the same float32 kernels as the first two.
@pytest.fixture(autouse=True, params=["avx2", "avx512", "avx512_amd"])
def _instruction_set(request, monkeypatch):
    if request.param not in isa.supported():
        pytest.skip(f"this processor or this build lacks {request.param}")
    monkeypatch.setenv(isa.VARIABLE, request.param)


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def pack(weights, precision="float24"):
    return extension.load().Packer(isa.chosen()).pack(weights, None, precision, 1, 2)


def bytes_each(weights):
    return 4 * pack(weights).weight_bytes() / pack(weights, "float32").weight_bytes()


@pytest.mark.parametrize("shape", [(128, 512), (70, 1100), (21, 40)])
def test_ordinary_weights_take_three_bytes_and_move_by_half_a_step(shape):
    weights = normal(*shape) * np.float32(10) ** normal(shape[0], 1).clip(-1, 1)
    weights[1] = 0
    assert bytes_each(weights) == 3
    moved = np.abs(pack(weights).unpack(1) - weights).max(axis=1)
    # Half a step is at most 2^-23 of the largest weight, and float32's own rounding half of that.
    assert (moved <= 1.5 * 2.0**-23 * np.abs(weights).max(axis=1)).all()


@pytest.mark.parametrize("count", [1, 2, 5, 6, 7, 13, 14, 50])
def test_the_bits_are_those_of_the_rounded_weights_in_four_bytes(count):
    weights = normal(150, 600)
    weights[70, 3] = 1e4  # so that the matrix has blocks of both kinds
    assert 3 < bytes_each(weights) < 3.5
    matrix, rows = pack(weights), normal(count, 600, seed=1)
    assert_close(matrix.multiply(rows), pack(matrix.unpack(1), "float32").multiply(rows), "exact")


@pytest.mark.parametrize(
    ("place", "factor"),
    [
        (np.s_[5, 7], 1e4),
        (np.s_[:, 7], 1e4),
        (np.s_[:, ::10], 1e4),
        (np.s_[:, 7], 1e-4),  # that input's values may be larger by as much
        (np.s_[:], 1e-30),
        (np.s_[:], 1e30),
        (np.s_[5, 7], np.inf),
        (np.s_[5, 7], np.nan),
    ],
)
def test_weights_that_need_four_bytes_stay_exact(place, factor):
    weights = normal(32, 512)
    weights[place] *= factor
    assert bytes_each(weights) == 4
    assert np.array_equal(pack(weights).unpack(1), weights, equal_nan=True)


@pytest.mark.parametrize("largest", [1, 1 + 2**-23, 2 - 2**-23, 1.5])
def test_rounding_again_changes_nothing(largest):
    """A pickle holds the rounded weights. Their scale changes where they pass a power of two."""
    weights = normal(256, 100).clip(-largest, largest)
    once = pack(weights).unpack(1)
    assert np.abs(once - weights).max() < 1e-6
    assert np.array_equal(pack(once).unpack(1), once)


@cache
def demo_with_outliers(factor):
    model, random = copy.deepcopy(load_model("demo")), np.random.default_rng(0)
    for names in (lstm_names(layer, direction) for layer in range(2) for direction in range(2)):
        for weights in model.weights[names.recurrent], model.weights[names.projection]:
            places = (torch.from_numpy(random.integers(size, size=8)) for size in weights.shape)
            weights[tuple(places)] *= factor
    return model, np.concatenate(reference_vectors(model, TEXT), axis=1)


def error_on_demo(factor):
    model, expected = demo_with_outliers(factor)
    actual = np.concatenate(Encoder(model, backend="cpu").embed(TEXT), axis=1)
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


def test_demo_is_held_in_three_bytes_and_stays_within_a_millionth():
    model, _ = demo_with_outliers(1)
    held, names = Encoder(model, backend="cpu")._engine.backend._packed, lstm_names(1, 0)
    for name, size in (names.recurrent, 3), (names.projection, 3), (names.input, 4):
        assert held[name].weight_bytes() == size * model.weights[name].numel()
    assert error_on_demo(1) < 1e-6


@pytest.mark.parametrize("factor", [30, 10_000])
def test_outliers_at_most_double_the_error_of_exact_weights(monkeypatch, factor):
    rounded = error_on_demo(factor)
    monkeypatch.setitem(backend._STEP_TYPES, "float32", "float32")
    assert rounded <= 2 * error_on_demo(factor)
