"""Packed weights and cached tokens follow the parameters, and are not rebuilt without cause."""

import gc
import weakref
from dataclasses import replace

import pytest
import torch

from benchmarks.seeded import seeded_model
from elmo_fast.compat.runtime.freshness import Stamp
from tests.compat.jobs import CALLS, WORDS, word_ids
from tests.compat.support import IDS, differ, make_elmo, mix
from tests.support.compare import assert_close
from tests.support.models import TINY


@pytest.fixture(scope="module")
def other_model():
    return seeded_model(TINY, seed=1)


def check_follows(elmo, change, model, backend):
    """After `change`, a used module gives what a new one with its parameters gives."""
    with torch.no_grad():
        before = mix(elmo)
    change()
    fresh = make_elmo(model, backend=backend)
    fresh.load_state_dict(elmo.state_dict())
    with torch.no_grad():
        assert elmo.backend == backend
        assert_close(mix(elmo), mix(fresh), "exact")
        assert differ(mix(elmo), before)


@pytest.mark.parametrize("assign", [False, True])
def test_load_state_dict_through_a_parent(assign, backend, tiny_model, other_model):
    elmo = make_elmo(tiny_model, backend=backend)
    state = torch.nn.Sequential(make_elmo(other_model)).state_dict()
    parent = torch.nn.Sequential(elmo)
    check_follows(elmo, lambda: parent.load_state_dict(state, assign=assign), tiny_model, backend)


@pytest.mark.parametrize("part", ["_token_embedder.char_conv_1", "_elmo_lstm.backward_layer_1"])
@pytest.mark.parametrize("how", ["in place", "new data", "through data"])
def test_one_changed_value(how, part, backend, tiny_model):
    elmo = make_elmo(tiny_model, backend=backend)
    weight = next(elmo._elmo_lstm.get_submodule(part).parameters())

    def change():
        if how == "in place":
            weight[1] += 1
        elif how == "new data":
            weight.data = weight.index_fill(0, torch.tensor(1), 1)
        else:
            weight.data[1] += 1

    check_follows(elmo, change, tiny_model, backend)


UNCOUNTED_WRITES = {
    "scaled": lambda weight: weight.data.mul_(0.9),
    "moving average": lambda weight: weight.data.lerp_(torch.ones_like(weight), 0.01),
    "numpy": lambda weight: weight.numpy().fill(0.01),
    "pruned": lambda weight: weight.data.mul_(weight.abs() > weight.abs().quantile(0.1)),
    "one gate": lambda weight: weight.data.chunk(4)[3].zero_(),
}


@pytest.fixture(scope="module")
def sampled_model():
    """Its LSTM's matrices are too large to be read whole."""
    return seeded_model(replace(TINY, projection_dim=64, cell_dim=256))


@pytest.mark.parametrize("write", UNCOUNTED_WRITES)
def test_a_write_that_torch_does_not_count(write, backend, sampled_model):
    elmo = make_elmo(sampled_model, backend=backend)
    weight = elmo._elmo_lstm._elmo_lstm.backward_layer_0.input_linearity.weight
    version = weight._version
    check_follows(elmo, lambda: UNCOUNTED_WRITES[write](weight), sampled_model, backend)
    assert weight._version == version


@pytest.mark.parametrize("shape", [(16384, 512), (512, 4096), (1024, 16, 7), (16384,), (262, 16)])
def test_a_write_to_any_sixtieth_of_a_tensor_is_seen(shape):
    weights = {"weight": torch.zeros(shape)}
    stamp = Stamp(weights)
    for part in weights["weight"].data.view(-1).tensor_split(60):
        assert stamp.matches(weights)
        part.fill_(1)
        assert not stamp.matches(weights)
        part.zero_()


def test_refresh_finds_what_the_sample_misses(sampled_model):
    elmo = make_elmo(sampled_model)
    before = mix(elmo)
    elmo._elmo_lstm._elmo_lstm.forward_layer_0.state_projection.weight.data[0, 20:100] = 1
    assert_close(mix(elmo), before, "exact")
    elmo.refresh()
    assert differ(mix(elmo), before)


def test_a_nan_weight_is_no_change():
    weights = {"weight": torch.full((3,), torch.nan)}
    assert Stamp(weights).matches(weights)


@pytest.mark.parametrize("kind", ["plain", "fused", "through data"])
def test_a_step_between_two_evaluations(kind, backend, tiny_model):
    elmo = make_elmo(tiny_model, backend=backend, requires_grad=True)
    mix(elmo).square().sum().backward()
    weights = list(elmo._elmo_lstm.parameters())

    def step():
        if kind == "through data":
            for weight in weights:
                weight.data.sub_(0.01 * weight.grad.sign())
        else:
            torch.optim.Adam(weights, lr=0.01, fused=kind == "fused").step()

    check_follows(elmo, step, tiny_model, backend)


def test_unfrozen_trained_and_frozen_again(backend, tiny_model):
    elmo = make_elmo(tiny_model, backend=backend)

    def train():
        elmo.requires_grad_(True)
        mix(elmo).square().sum().backward()
        torch.optim.Adam(elmo._elmo_lstm.parameters(), lr=0.01, fused=True).step()
        elmo.zero_grad()
        elmo.requires_grad_(False)

    check_follows(elmo, train, tiny_model, backend)


def test_a_round_trip_through_another_type(backend, tiny_model):
    elmo = make_elmo(tiny_model, backend=backend)
    check_follows(elmo, lambda: elmo.bfloat16().float(), tiny_model, backend)


def test_parameters_that_are_inference_tensors(backend, tiny_model, other_model):
    with torch.inference_mode():
        elmo = make_elmo(tiny_model, backend=backend)
        elmo.load_state_dict({k: v.clone() for k, v in elmo.state_dict().items()}, assign=True)
        assert next(elmo.parameters()).is_inference()
        state = make_elmo(other_model).state_dict()
        check_follows(elmo, lambda: elmo.load_state_dict(state), tiny_model, backend)


def test_cached_words_and_their_markers(backend, tiny_model, other_model):
    elmo, other = (
        make_elmo(model, backend=backend, vocab_to_cache=WORDS)
        for model in (tiny_model, other_model)
    )
    words = word_ids(CALLS[1])
    elmo(IDS, words)
    elmo.load_state_dict(other.state_dict())
    assert_close(elmo(IDS, words)["elmo_representations"][0], mix(other), "float32")


def test_training_the_mix_packs_once(backend, tiny_model, packings):
    elmo = make_elmo(tiny_model, backend=backend)
    optimizer = torch.optim.SGD(elmo.parameters(), lr=0.01)
    for _ in range(3):
        mix(elmo.to("cpu").train()).sum().backward()
        optimizer.step()
        with torch.inference_mode():
            mix(elmo.eval())
    assert len(packings) == 1
    assert elmo.scalar_mix_0.gamma.item() != 1


def test_a_move_frees_the_packed_weights_at_once(backend, tiny_model):
    elmo = make_elmo(tiny_model, backend=backend)
    packed = weakref.ref(elmo._elmo_lstm.current_engine().backend)
    assert packed() is not None
    elmo.half()
    gc.collect()
    assert packed() is None
