"""The classes on the `gpu` back end: on a GPU where there is one, else in Triton's interpreter."""

import copy

import pytest

from elmo_fast import ElmoEmbedder, batch_to_ids
from tests.compat.jobs import WORDS, word_ids
from tests.compat.support import make_elmo
from tests.support.compare import assert_close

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


def test_embedder_is_float32_by_default(tiny_model):
    fast = ElmoEmbedder(None, tiny_model, -1 if INTERPRETED else 0, backend="gpu")
    assert (fast.elmo_bilm.backend, fast.elmo_bilm.compute_type) == ("gpu", "float32")
    expected = ElmoEmbedder(None, tiny_model, backend="torch").embed_batch(BATCHES[1])
    assert_close(fast.embed_batch(BATCHES[1]), expected, "gpu float32")
