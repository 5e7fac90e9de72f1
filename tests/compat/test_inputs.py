"""Input on which AllenNLP fails or misleads: it works here, or the error names the cause."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.seeded import seeded_model
from elmo_fast import Elmo, ElmoEmbedder, Encoder, ModelError, ScalarMix, batch_to_ids
from elmo_fast.compat import ELMoCharacterMapper, _ElmoBiLm
from elmo_fast.engine import Engine
from tests.compat.jobs import CALLS, WORDS, word_ids
from tests.compat.support import IDS, differ, make_elmo, mix
from tests.support.compare import assert_close
from tests.support.models import CONFIGS, SENTENCES, TINY, reference_vectors

PATHS = {
    "cpu": {"backend": "cpu"},
    "torch": {"backend": "torch"},
    "training": {"requires_grad": True},
}


@pytest.fixture(params=PATHS)
def path(request):
    return PATHS[request.param]


@pytest.mark.parametrize("do_layer_norm", [False, True])
@pytest.mark.parametrize("batch", [[], [[]], [[], []]], ids=str)
def test_empty_input(batch, do_layer_norm, path, tiny_model):
    elmo = make_elmo(tiny_model, stateful=True, do_layer_norm=do_layer_norm, **path)
    output = elmo(batch_to_ids(batch))
    [vectors] = output["elmo_representations"]
    assert (vectors.shape, vectors.dtype) == ((len(batch), 0, TINY.dim), torch.float32)
    assert (output["mask"].shape, output["mask"].dtype) == ((len(batch), 0), torch.bool)
    vectors.sum().backward()
    assert elmo.scalar_mix_0.gamma.grad == 0
    assert (elmo._elmo_lstm._elmo_lstm._states is None) == (not batch)


@pytest.mark.parametrize("name", CONFIGS)
def test_models_of_every_shape(name, path):
    model = seeded_model(CONFIGS[name])
    layers = torch.stack(_ElmoBiLm(None, model, **path)(batch_to_ids(SENTENCES))["activations"], 1)
    rows = [row[:, 1 : 1 + len(s)] for row, s in zip(layers, SENTENCES, strict=True)]
    assert_close(rows, reference_vectors(model, SENTENCES), "float32")


@pytest.mark.parametrize("width", [10, 64])
def test_ids_are_respelled_for_the_models_width(width, path, monkeypatch):
    elmo = make_elmo(seeded_model(replace(TINY, token_width=width)), **path)
    batch = [["x" * length for length in range(12)], ["<S>", "ééééé"]]
    respelled = mix(elmo, ids := batch_to_ids(batch))
    assert torch.equal(ids, batch_to_ids(batch))
    monkeypatch.setattr(ELMoCharacterMapper, "max_word_length", width)
    assert batch_to_ids(batch).shape[2] == width
    assert_close(respelled, mix(elmo, batch_to_ids(batch)), "exact")


def test_markers_are_kept_under_more_axes_of_a_strided_tensor(path, tiny_model):
    elmo = make_elmo(tiny_model, keep_sentence_boundaries=True, **path)
    output = elmo(IDS.unflatten(0, (2, 2)).transpose(0, 1).int())
    assert output["mask"].shape == (2, 2, IDS.shape[1] + 2)
    assert_close(
        output["elmo_representations"][0].transpose(0, 1).flatten(0, 1), mix(elmo), "float32"
    )


def test_without_state_a_batch_may_grow(path, tiny_model):
    elmo = make_elmo(tiny_model, **path)
    for ids in map(batch_to_ids, CALLS):
        assert_close(mix(elmo, ids), mix(make_elmo(tiny_model, **path), ids), "float32")


def test_a_second_call_differs_until_the_state_is_reset(path, tiny_model):
    elmo = make_elmo(tiny_model, stateful=True, **path)
    first = mix(elmo)
    assert differ(mix(elmo), first)
    elmo._elmo_lstm._elmo_lstm.reset_states()
    assert_close(mix(elmo), first, "exact")


def test_a_saved_state_can_be_put_back(path, tiny_model):
    elmo = make_elmo(tiny_model, stateful=True, **path)
    lstm = elmo._elmo_lstm._elmo_lstm
    mix(elmo)
    saved = lstm._states
    second = mix(elmo, IDS[:1])
    lstm._states = saved
    assert_close(mix(elmo, IDS[:1]), second, "exact")

    lstm._states = saved[::-1]
    with pytest.raises(ValueError, match=r"_states has shapes .* expected \(2, rows, 32\)"):
        mix(elmo)
    with pytest.raises(ValueError, match="mask has 1 rows, but the stored state has 4"):
        lstm.reset_states(torch.tensor([True]))


def test_a_warm_encoder_gives_a_later_call(tiny_model):
    embedder = ElmoEmbedder(None, tiny_model)
    *_, last = embedder.embed_sentences(SENTENCES[:4], batch_size=1)
    assert_close(last, Encoder(tiny_model, warm_up=SENTENCES[:3]).embed([SENTENCES[3]]), "float32")


def test_padding_adds_nothing_to_a_pooled_vector(path, tiny_model):
    elmo = make_elmo(tiny_model, **path)
    alone, in_company = (mix(elmo, batch_to_ids(b))[0] for b in ([["a"]], [["a"], SENTENCES[0]]))
    assert_close(in_company.sum(0), alone.sum(0), "float32")


@pytest.mark.parametrize("value", [-1, 262, 2**32 + 5])
def test_ids_out_of_range_never_reach_a_back_end(value, path, tiny_model, monkeypatch):
    elmo = make_elmo(tiny_model, stateful=True, **path)
    monkeypatch.delattr(Engine, "read_characters")
    ids = IDS.clone()
    ids[2, 1, 7] = value
    with pytest.raises(ValueError, match=f"sentence 2, position 1: the character id {value} "):
        elmo(ids)
    assert elmo._elmo_lstm._elmo_lstm._states is None


@pytest.mark.parametrize(
    ("inputs", "error", "cause"),
    [
        (CALLS[0], TypeError, "batch_to_ids"),
        (IDS.float(), TypeError, "must be integers"),
        (IDS[0], ValueError, r"shape \(5, 50\); expected \(batch, tokens, 50\)"),
        (IDS[:, :, :20], ValueError, r"shape \(4, 5, 20\)"),
        (IDS.flip(1), ValueError, "sentence 0 has padding before a token"),
    ],
)
def test_other_bad_ids(inputs, error, cause, path, tiny_model):
    with pytest.raises(error, match=cause):
        make_elmo(tiny_model, **path)(inputs)


@pytest.mark.parametrize("word", [0, -1, len(WORDS)])
def test_a_word_outside_the_cache_falls_back_on_characters(word, path, tiny_model):
    elmo = make_elmo(tiny_model, vocab_to_cache=WORDS, **path)
    words = word_ids(CALLS[1])
    words[0, 0] = 1
    assert differ(elmo(IDS, words)["elmo_representations"][0], mix(elmo))
    words[0, 0] = word
    assert_close(elmo(IDS, words)["elmo_representations"][0], mix(elmo), "exact")


def test_word_inputs_without_a_cache_warn(tiny_model):
    with pytest.warns(UserWarning, match="no vocab_to_cache"):
        make_elmo(tiny_model)(IDS, word_ids(CALLS[1]))


@pytest.mark.filterwarnings("error")
def test_a_protein_may_be_a_string():
    proteins = ["MKV", "", "ACD-X*"]
    assert torch.equal(batch_to_ids(np.array(proteins)), batch_to_ids(map(list, proteins)))


@pytest.mark.parametrize("batch", [["MKV", "I ate"], ["I", "ate"], ["MKV", "M K V"]], ids=str)
def test_text_in_place_of_tokens_is_refused(batch):
    with pytest.raises(TypeError, match=r"sentence 1 is the string .* text.split\(\)"):
        batch_to_ids(batch)


def test_a_token_that_is_no_string_is_named():
    with pytest.raises(TypeError, match="sentence 1, position 2"):
        batch_to_ids([["a"], ["b", "c", float("nan")]])


@given(st.lists(st.lists(st.text(max_size=60), max_size=4), max_size=4))
def test_batch_to_ids_spells_each_token_in_bytes(batch):
    ids = batch_to_ids(map(tuple, batch))
    assert ids.dtype == torch.long
    for row, tokens in zip(ids, batch, strict=True):
        assert not row[len(tokens) :].any()
        for spelled, token in zip(row - 1, tokens, strict=False):
            assert bytes(spelled[spelled < 256].tolist()) == token.encode()[:48]


@pytest.mark.parametrize(
    ("build", "cause"),
    [
        (lambda model: Elmo(None, None, 1), "weight_file is None"),
        (lambda model: Elmo(None, model, 0), "num_output_representations is 0"),
        (lambda model: Elmo(None, model, 1, module=_ElmoBiLm(None, model)), "not both"),
        (
            lambda model: Elmo(None, None, 1, module=_ElmoBiLm(None, model), stateful=False),
            "to the module",
        ),
        (lambda model: Elmo(None, model, 1, scalar_mix_parameters=[1]), "1 scalar .* 3 layers"),
        (lambda model: Elmo(None, model, 1, compute_type="fp32"), "compute_type is 'fp32'"),
        (lambda model: ScalarMix(2)([IDS]), "1 tensors"),
        (lambda model: ScalarMix(1, True)([IDS]), "needs the mask"),
    ],
)
def test_bad_arguments(build, cause, tiny_model):
    with pytest.raises(ValueError, match=cause):
        build(tiny_model)


def test_a_model_with_dictionaries_is_sent_to_encoder():
    with pytest.raises(ModelError, match="use Encoder"):
        make_elmo(seeded_model(replace(TINY, word_count=5, word_dim=3)))


def test_a_model_without_sentence_markers_is_sent_to_encoder(tiny_model):
    with pytest.raises(ModelError, match=r"add <S> and </S>.*Use Encoder"):
        make_elmo(replace(tiny_model, sentence_markers=False))
