"""Packed weights and cached tokens follow the parameters, and are not rebuilt without cause."""

import copy
import gc
import io
import sys
import weakref
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.seeded import seeded_model
from elmo_fast.compat.runtime import freshness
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


def in_place(weight, at):
    weight[at] += 1


def by_an_optimizer(weight, at):
    weight.grad = -one_at(weight, at)
    torch.optim.SGD([weight], lr=1, fused=True).step()


def through_the_storage(weight, at):
    place = weight.storage_offset() + int(np.dot(at, weight.stride()))
    weight.untyped_storage()[4 * place + 3] ^= 0x81  # the sign, and a factor of 4


def one_at(weight, at):
    change = torch.zeros_like(weight)
    change[at] = 1
    return change


# Each of these is applied to a weight that has already been used.
WRITES = {
    "in place": in_place,
    "data": lambda w, at: in_place(w.data, at),
    "new data": lambda w, at: setattr(w, "data", w + one_at(w, at)),
    "set_": lambda w, at: w.set_(w + one_at(w, at)),
    "swap": lambda w, at: torch.utils.swap_tensors(w, torch.nn.Parameter(w + one_at(w, at), False)),
    "copy_": lambda w, at: w.data.copy_(w + one_at(w, at)),
    "out": lambda w, at: torch.add(w, one_at(w, at), out=w.data),
    "masked": lambda w, at: w.data.masked_fill_(one_at(w, at).bool(), 2),
    "foreach": lambda w, at: torch._foreach_add_([w.data], [one_at(w, at)]),
    "fused optimizer": by_an_optimizer,
    "storage": through_the_storage,
    "numpy": lambda w, at: in_place(w.numpy(), at),
    "dlpack": lambda w, at: in_place(torch.from_dlpack(w), at),
}


def backed_by_numpy(weight):
    array = weight.clone().numpy()
    weight.data = torch.from_numpy(array)
    return array


def in_shared_memory(weight):
    """A second mapping of it, such as another process has."""
    storage = weight.share_memory_().untyped_storage()
    mapping = torch.UntypedStorage._new_shared_fd_cpu(*storage._share_fd_cpu_())
    return torch.empty(0).set_(mapping, 0, weight.shape)


# Each of these is taken before the weight is used, and written to afterwards.
VIEWS = {
    "data": lambda w: w.data,
    "detach": lambda w: w.detach(),
    "slice": lambda w: w.data[:],
    "numpy": lambda w: w.numpy(),
    "asarray": lambda w: np.asarray(w.data),
    "from numpy": backed_by_numpy,
    "dlpack": torch.from_dlpack,
    "dlpack of data": lambda w: torch.from_dlpack(w.data),
    **({"shared memory": in_shared_memory} if sys.platform == "linux" else {}),
}


@pytest.fixture(params=["seals", "no private calls"])
def torch_version(request, monkeypatch):
    if request.param != "seals":
        monkeypatch.delattr(torch, "_lazy_clone")
        monkeypatch.delattr(torch._C, "_is_cow_tensor")
    freshness._torch_can_seal.cache_clear()
    assert freshness._torch_can_seal() == (request.param == "seals")
    yield
    freshness._torch_can_seal.cache_clear()


@pytest.mark.parametrize("way", [*WRITES, *(f"earlier {name}" for name in VIEWS)])
def test_a_write_of_one_value_is_seen(way, torch_version, tiny_model):
    def values(module):
        """The back end's own copy. One value need not move a sentence's vectors."""
        return module._elmo_lstm.current_engine().backend.weights()

    @settings(max_examples=4)
    @given(st.randoms(use_true_random=True), st.sampled_from(["cpu", "torch"]))
    def check(random, backend):
        elmo, fresh = (make_elmo(tiny_model, backend=backend) for _ in range(2))
        name, weight = random.choice(list(elmo._elmo_lstm.named_parameters()))
        view = None if way in WRITES else VIEWS[way.removeprefix("earlier ")](weight)
        for _ in range(2):  # the second write comes after the first has been noticed
            mix(elmo), mix(elmo)
            at, before = tuple(map(random.randrange, weight.shape)), values(elmo)[name].clone()
            WRITES[way](weight, at) if view is None else in_place(view, at)
            fresh.load_state_dict(elmo.state_dict())
            fresh.refresh()
            assert_close(mix(elmo), mix(fresh), "exact")
            assert torch.equal(values(elmo)[name], values(fresh)[name])
            assert values(elmo)[name][at] != before[at]

    check()


def test_zeroed_columns_of_the_demo():
    elmo, fresh = make_elmo("demo"), make_elmo("demo")
    before = mix(elmo)
    for module in elmo, fresh:
        module._elmo_lstm._elmo_lstm.forward_layer_0.state_projection.weight.data[:, 160:] = 0
    assert differ(mix(elmo), before)
    assert_close(mix(elmo), mix(fresh), "exact")


def test_two_models_that_share_a_weight_both_see_a_write(tiny_model):
    first, second = make_elmo(tiny_model), make_elmo(tiny_model)
    layer = second._elmo_lstm._token_embedder._projection = (
        first._elmo_lstm._token_embedder._projection
    )
    before, _ = mix(first), mix(second)
    layer.bias.data[0] += 1
    assert differ(mix(first), before)
    assert_close(mix(second), mix(first), "exact")


def test_the_same_memory_in_another_layout(tiny_model):
    elmo = make_elmo(tiny_model)
    weight = elmo._elmo_lstm._elmo_lstm.forward_layer_0.state_projection.weight

    def change():
        weight.data = weight.data.view(weight.shape[::-1]).T

    check_follows(elmo, change, tiny_model, "cpu")


def test_ordinary_use_compares_no_values(backend, tiny_model, packings, comparisons):
    elmo = make_elmo(tiny_model, backend=backend)
    state = elmo.state_dict()
    for module in elmo, copy.deepcopy(elmo):
        mix(module)
        sum(weight.norm() for weight in module.parameters())
        make_elmo(tiny_model).load_state_dict(state)
        mix(module)
    assert (len(packings), comparisons) == (2, [])


def test_saving_before_every_call_does_not_pack_every_time(tiny_model, packings, comparisons):
    elmo = make_elmo(tiny_model)
    for _ in range(4):
        torch.save(elmo.state_dict(), io.BytesIO())
        mix(elmo)
    assert len(packings) == 2
    del comparisons[:]
    mix(elmo)
    assert not comparisons


def test_a_kept_array_is_slow_only_while_it_lasts(packings, comparisons):
    elmo = make_elmo(seeded_model(replace(TINY, cell_dim=20_000)))
    array = elmo._elmo_lstm._elmo_lstm.forward_layer_0.input_linearity.weight.numpy()
    array[0, 0] = np.nan  # which must count as equal to itself
    mix(elmo)
    with pytest.warns(UserWarning, match="compares all its weights"):
        mix(elmo)
    del array
    mix(elmo), mix(elmo)
    assert (len(packings), len(comparisons)) == (1, 2)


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


@pytest.mark.parametrize("tuned", [True, False])
def test_only_a_tuned_back_end_is_offered_for_new_weights(tuned, tiny_model, packings):
    elmo = make_elmo(tiny_model)
    old = elmo._elmo_lstm.current_engine().backend
    old.tuning = {} if tuned else None  # only a GPU's back ends have one
    elmo._elmo_lstm._token_embedder._projection.bias.data[0] += 1
    mix(elmo)
    assert packings == [None, old if tuned else None]


def test_a_move_frees_the_packed_weights_at_once(backend, tiny_model):
    elmo = make_elmo(tiny_model, backend=backend)
    packed = weakref.ref(elmo._elmo_lstm.current_engine().backend)
    assert packed() is not None
    elmo.half()
    gc.collect()
    assert packed() is None
