"""The classes on the `gpu` back end: on a GPU where there is one, else in Triton's interpreter."""

import copy

import pytest
import torch

from benchmarks.seeded import seeded_model
from elmo_fast import ElmoEmbedder, batch_to_ids
from elmo_fast.model.weights import CHAR_TABLE
from tests.compat.jobs import WORDS, word_ids
from tests.compat.support import differ, make_elmo, mix
from tests.support.compare import assert_close
from tests.support.models import TINY

pytest.importorskip("triton")

from tests.support.gpu import DEVICE, INTERPRETED

pytestmark = pytest.mark.slow

BATCHES = [[["Yes"], ["the", "river"]], [["a"], [], ["no", "."]], [["of"]]]


@pytest.mark.parametrize("compute_type", ["float32", "float16"])
def test_elmo_carries_state_and_trains_its_mix(compute_type, tiny_model, engine_runs):
    arguments = {"stateful": True, "vocab_to_cache": WORDS}
    fast = make_elmo(tiny_model, backend="gpu", compute_type=compute_type, **arguments).to(DEVICE)
    plain = make_elmo(tiny_model, backend="torch", **arguments)
    for number, batch in enumerate(BATCHES):
        inputs = batch_to_ids(batch), word_ids(batch) if number == 1 else None
        results = [elmo(*inputs)["elmo_representations"][0] for elmo in (fast, plain)]
        assert results[0].device.type == str(DEVICE).partition(":")[0]
        assert_close(*results, f"gpu {compute_type}")
        for result in results:
            result.square().mean().backward()
    assert engine_runs == ["gpu", "torch"] * len(BATCHES)
    assert_close(*(elmo.scalar_mix_0.gamma.grad for elmo in (fast, plain)), f"gpu {compute_type}")
    states = (elmo._elmo_lstm._elmo_lstm._states for elmo in (copy.deepcopy(fast), plain))
    assert_close(*states, f"gpu {compute_type}")


def test_a_write_of_one_value_is_seen(tiny_model):
    elmo = make_elmo(tiny_model, backend="gpu").to(DEVICE)
    ids = batch_to_ids(BATCHES[2])
    before = mix(elmo, ids)
    elmo._elmo_lstm._elmo_lstm.forward_layer_0.state_projection.weight.data[0, 0] += 5
    fresh = make_elmo(tiny_model, backend="torch")
    fresh.load_state_dict(elmo.state_dict())
    after = mix(elmo, ids)
    assert differ(after, before)
    assert_close(after, mix(fresh, ids), "gpu float32")


def test_embedder_is_float32_by_default(tiny_model):
    fast = ElmoEmbedder(None, tiny_model, -1 if INTERPRETED else 0, backend="gpu")
    assert (fast.elmo_bilm.backend, fast.elmo_bilm.compute_type) == ("gpu", "float32")
    expected = ElmoEmbedder(None, tiny_model, backend="torch").embed_batch(BATCHES[1])
    assert_close(fast.embed_batch(BATCHES[1]), expected, "gpu float32")


@pytest.mark.parametrize("how", ["autocast", "parameters"])
def test_bfloat16_is_served_by_the_float16_kernels(how, tiny_model, engine_runs):
    fast = make_elmo(tiny_model, backend="gpu").to(DEVICE)
    if how == "parameters":
        fast.bfloat16()
    ids = batch_to_ids(BATCHES[0])
    with torch.autocast(DEVICE.type, torch.bfloat16, enabled=how == "autocast"):
        [result] = fast(ids)["elmo_representations"]
        assert (fast.compute_type, engine_runs) == ("float16", ["gpu"])
    assert result.dtype == fast.scalar_mix_0.gamma.dtype
    [expected] = make_elmo(tiny_model, backend="torch")(ids)["elmo_representations"]
    assert_close(result, expected, "gpu float16" if how == "autocast" else "bfloat16")


def test_bfloat16_keeps_its_range_for_a_model_beyond_float16():
    model = seeded_model(TINY)
    model.weights[CHAR_TABLE][ord("Z") + 1] = 1e5
    elmo = make_elmo(model, backend="gpu").to(DEVICE)
    with torch.autocast(DEVICE.type, torch.bfloat16):
        assert (elmo.backend, elmo.compute_type) == ("gpu", "float32")
