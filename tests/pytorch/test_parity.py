"""The tuned path's numbers: on a GPU where there is one, and else the same code on the CPU."""

import pickle
from dataclasses import replace

import numpy as np
import pytest
import torch

from benchmarks.seeded import seeded_model
from elmo_fast import Encoder, batch_to_ids
from elmo_fast.backends import pytorch
from elmo_fast.backends.pytorch.backend import TunedBackend
from elmo_fast.backends.pytorch.lstm import GRAPH_ROWS
from elmo_fast.checkpoints import load_model
from elmo_fast.model import bilm
from elmo_fast.model import weights as names
from tests.compat.support import make_elmo
from tests.support.compare import assert_close
from tests.support.gpu import DEVICE
from tests.support.models import CONFIGS, SENTENCES, TINY, random_sentences, reference_vectors

# A graph that fails only warns.
pytestmark = pytest.mark.filterwarnings("error:elmo_fast")

TOLERANCE = {"float32": "float32", "float16": "gpu float16"}


@pytest.fixture(autouse=True)
def tuned_everywhere(monkeypatch):
    def create(tuner, compute_type):
        return tuner.build(TunedBackend, compute_type, {"graphs": True})

    monkeypatch.setattr(pytorch, "create", create)


@pytest.fixture(params=TOLERANCE)
def compute_type(request):
    return request.param


def tuned(model, compute_type, **settings):
    encoder = Encoder(model, backend="torch", device=DEVICE, compute_type=compute_type, **settings)
    assert isinstance(encoder._engine.backend, TunedBackend)
    assert encoder.compute_type == compute_type
    return encoder


@pytest.mark.parametrize("name", CONFIGS)
def test_every_kind_of_model(name, compute_type):
    model = seeded_model(CONFIGS[name])
    actual = tuned(model, compute_type, warm_up=SENTENCES[:2]).embed(SENTENCES)
    expected = reference_vectors(model, SENTENCES, SENTENCES[:2])
    assert_close(actual, expected, TOLERANCE[compute_type])


def test_trained_weights_on_a_long_sentence(compute_type):
    model, text = load_model("demo"), [[token for sentence in SENTENCES for token in sentence] * 3]
    actual = tuned(model, compute_type).embed(text)
    assert_close(actual, reference_vectors(model, text), TOLERANCE[compute_type])


def test_word_vectors_beside_the_characters(compute_type):
    model = seeded_model(replace(TINY, word_count=9, word_dim=5))
    ids = model.vocabulary.ids(["a", "a", "bank"])._replace(words=np.array([0, 8, 3], np.int32))
    actual = TunedBackend(model.config, model.weights, DEVICE, compute_type, {}).encode_tokens(ids)
    expected = bilm.encode_tokens(model.config, model.weights, *map(torch.from_numpy, ids))
    assert_close(actual, expected, TOLERANCE[compute_type])


@pytest.mark.parametrize("tokens", [None, 150])
def test_a_batch_that_narrows_through_every_bucket(tiny_model, compute_type, tokens):
    """With a limit on `tokens`, it is cut over time, and carries its state across the cuts."""
    text = [["a"] * 30, *random_sentences(200, 2)]
    for place, rows in enumerate(GRAPH_ROWS):
        text += [sentence + ["z"] * (24 - 5 * place) for sentence in random_sentences(rows // 2, 2)]
    encoder = tuned(tiny_model, compute_type)
    engine, replayed = encoder._engine, set()
    engine.limits = replace(engine.limits, tokens=tokens or engine.limits.tokens)
    graphs = engine.backend.lstm.graphs
    for key, graph in graphs.items():
        graphs[key] = graph._replace(replay=lambda k=key, g=graph: (replayed.add(k), g.replay()))

    actual = encoder.embed(text)
    assert {rows for _, rows, _ in replayed} == set(GRAPH_ROWS)
    distinct = list(map(list, dict.fromkeys(map(tuple, text[::5]))))
    expected = reference_vectors(tiny_model, distinct)
    assert_close([actual[text.index(s)] for s in distinct], expected, TOLERANCE[compute_type])


@pytest.mark.parametrize("layers", [0, 1, "average"])
def test_fewer_layers(tiny_model, layers):
    expected = Encoder(tiny_model, backend="cpu").embed(SENTENCES, layers)
    assert_close(tuned(tiny_model, "float32").embed(SENTENCES, layers), expected, "float32")


def test_elmo_carries_each_rows_state(tiny_model, compute_type):
    settings = {"backend": "torch", "compute_type": compute_type}
    fast = make_elmo(tiny_model, stateful=True, **settings).to(DEVICE)
    plain = make_elmo(tiny_model, stateful=True, backend="cpu")
    for batch in SENTENCES[:3], SENTENCES, random_sentences(140, 6):
        results = (elmo(batch_to_ids(batch))["elmo_representations"] for elmo in (fast, plain))
        assert_close(*results, TOLERANCE[compute_type])
        states = (elmo._elmo_lstm._elmo_lstm._states for elmo in (fast, plain))
        assert_close(*states, TOLERANCE[compute_type])


def test_the_callers_modes_change_nothing(tiny_model, compute_type):
    expected = tuned(tiny_model, compute_type).embed(SENTENCES)
    with torch.inference_mode(), torch.autocast(DEVICE.type, torch.bfloat16):
        encoder = tuned(tiny_model, compute_type, cache_bytes=0)
        assert_close(encoder.embed(SENTENCES), expected, "exact")
    assert_close(encoder.embed(SENTENCES), expected, "exact")


def test_new_weights_reach_the_graphs(tiny_model, compute_type):
    encoder, other = tuned(tiny_model, compute_type), seeded_model(TINY, seed=1)
    encoder._engine.backend.load(other.weights)
    encoder._engine.start_after([])
    assert_close(
        encoder.embed(SENTENCES), reference_vectors(other, SENTENCES), TOLERANCE[compute_type]
    )


def test_a_pickle_holds_the_weights_unrounded(tiny_model):
    copy = pickle.loads(pickle.dumps(tuned(tiny_model, "float16")))
    weights = copy._engine.backend.weights()
    assert_close([*weights.values()], [*tiny_model.weights.values()], "exact")


@pytest.mark.parametrize(
    ("filters", "projection"),
    [(10, 1e-4), (10, 10), (0.5, 10)],
    ids=["inside the encoder", "its vector too", "only its vector"],
)
def test_a_token_that_overflows_float16_still_gives_the_right_vectors(filters, projection):
    model = seeded_model(TINY)
    model.weights[names.CHAR_TABLE][ord("Z") + 1] *= 2e4
    model.weights[names.convolution_names(2).weight].mul_(filters)
    model.weights[names.TOKEN_PROJECTION.weight].mul_(projection)
    text = [["a", "Z", "b", "c"], ["b"]]
    encoder = tuned(model, "float16")
    ids = model.vocabulary.ids(text[0])
    overflowed = encoder._engine.backend.encode_tokens(ids).isnan().all(1)
    assert overflowed.tolist() == [False, True, False, False]

    # Layer by layer, or the one huge vector would hide every other error.
    for actual, expected in zip(encoder.embed(text), reference_vectors(model, text), strict=True):
        for layer in range(3):
            assert_close(actual[layer], expected[layer], "gpu float16")
