"""Whatever a user does to the modules inside an `Elmo` takes effect."""

import copy

import pytest
import torch
from torch import nn
from torch.nn.utils import parametrize, prune

from benchmarks.seeded import seeded_model
from elmo_fast import BackendError, batch_to_ids
from elmo_fast.compat import ElmoLstm
from elmo_fast.compat.modules import parameters
from tests.compat.jobs import CALLS, WORDS, word_ids
from tests.compat.support import IDS, Tagger, differ, gradients_of, make_elmo, mix
from tests.support.compare import assert_close
from tests.support.models import CONFIGS

CELL = "_elmo_lstm.backward_layer_1"
PARTS = [
    "_token_embedder",
    "_token_embedder.char_conv_1",
    "_token_embedder._highways",
    "_token_embedder._highways._layers.0",
    "_token_embedder._projection",
    "_elmo_lstm",
    CELL,
    f"{CELL}.input_linearity",
    f"{CELL}.state_linearity",
    f"{CELL}.state_projection",
]


def negated(module, inputs, output):
    if isinstance(output, dict):
        return output | {"token_embedding": -output["token_embedding"]}
    return (-output[0], output[1]) if isinstance(output, tuple) else -output


@pytest.mark.parametrize("part", PARTS)
def test_a_hook_changes_the_result_until_it_is_removed(part, tiny_model):
    elmo = make_elmo(tiny_model)
    before = mix(elmo)
    with elmo._elmo_lstm.get_submodule(part).register_forward_hook(negated):
        assert elmo.backend == "torch"
        assert differ(mix(elmo), before)
    assert elmo.backend == "cpu"
    assert_close(mix(elmo), before, "exact")


@pytest.mark.parametrize("kind", ["forward_pre_hook", "full_backward_hook"])
def test_other_kinds_of_hook_run(kind, tiny_model):
    elmo, calls = make_elmo(tiny_model, requires_grad=True), []
    layer = elmo._elmo_lstm._token_embedder._projection
    getattr(layer, f"register_{kind}")(lambda *_: calls.append(kind))
    mix(elmo).sum().backward()
    assert calls == [kind]


@pytest.mark.parametrize("config", CONFIGS)
def test_calling_every_layer_gives_the_same_values_state_and_gradients(config):
    plain = make_elmo(seeded_model(CONFIGS[config]), requires_grad=True, stateful=True)
    hooked, called = copy.deepcopy(plain), set()
    layers = [module for module in hooked.modules() if isinstance(module, nn.Linear | nn.Conv1d)]
    for layer in layers:
        layer.register_forward_pre_hook(lambda module, _: called.add(module))
    for ids in map(batch_to_ids, CALLS[:4]):
        results = mix(hooked, ids), mix(plain, ids)
        assert_close(*results, "float32")
        sum(result.square().mean() for result in results).backward()
    assert called == set(layers)
    assert_close(gradients_of(hooked), gradients_of(plain), "peer")


def test_where_torch_lists_hooks_elsewhere_every_layer_is_called(tiny_model, monkeypatch):
    elmo = make_elmo(tiny_model)
    before = mix(elmo)
    monkeypatch.setattr(parameters, "_HOOKS", ("_renamed_hooks", *parameters._HOOKS[1:]))
    assert elmo.backend == "torch"
    assert_close(mix(elmo), before, "float32")


@pytest.mark.parametrize("part", ["_elmo_lstm", "scalar_mix_0"])
def test_a_hook_on_the_bilm_or_a_mix_sees_padded_batches(part, tiny_model):
    elmo, seen = make_elmo(tiny_model, do_layer_norm=True), []
    before = mix(elmo)
    elmo.get_submodule(part).register_forward_hook(lambda *call: seen.append(call[-1]))
    assert_close(mix(elmo), before, "float32")
    layer = seen[0]["activations"][0] if part == "_elmo_lstm" else seen[0]
    assert layer.shape == (len(IDS), IDS.shape[1] + 2, elmo.get_output_dim())


def test_a_named_back_end_refuses_a_hook(tiny_model):
    elmo = make_elmo(tiny_model, backend="cpu")
    elmo._elmo_lstm.get_submodule(CELL).register_forward_hook(negated)
    with pytest.raises(BackendError, match="cpu back end cannot run hooks"):
        mix(elmo)


CHANGES = {
    "replaced layer": lambda encoder, cell: setattr(
        encoder, "_projection", nn.Sequential(encoder._projection, nn.Tanh())
    ),
    "no bias": lambda encoder, cell: setattr(encoder._projection, "bias", None),
    "new bias": lambda encoder, cell: setattr(
        cell.state_projection, "bias", nn.Parameter(torch.ones(cell.hidden_size), False)
    ),
    "dilation": lambda encoder, cell: setattr(encoder.char_conv_2, "dilation", (2,)),
    "activation": lambda encoder, cell: setattr(encoder._highways, "_activation", torch.tanh),
    "clip": lambda encoder, cell: setattr(cell, "memory_cell_clip_value", 0.1),
    "pruned": lambda encoder, cell: prune.l1_unstructured(cell.state_linearity, "weight", 0.5),
    "parametrized": lambda encoder, cell: parametrize.register_parametrization(
        cell.state_projection, "weight", nn.ReLU()
    ),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_changed_layer_takes_effect(change, tiny_model):
    elmo = make_elmo(tiny_model)
    before, bilm = mix(elmo), elmo._elmo_lstm
    CHANGES[change](bilm._token_embedder, bilm.get_submodule(CELL))
    assert differ(mix(elmo), before)


def test_recurrent_dropout_acts_in_training_only(tiny_model):
    elmo = make_elmo(tiny_model)
    before = mix(elmo)
    elmo._elmo_lstm._elmo_lstm.recurrent_dropout_probability = 0.5
    assert differ(mix(elmo), mix(elmo))
    assert elmo.eval().backend == "cpu"
    assert_close(mix(elmo), before, "exact")


@pytest.mark.filterwarnings("ignore:.*deprecated")
def test_quantize_dynamic(tiny_model):
    model = Tagger(make_elmo(tiny_model)).eval()
    quantize = torch.ao.quantization.quantize_dynamic
    with pytest.warns(UserWarning, match="compute_type='int8'"):
        result = quantize(model, {nn.Linear})(IDS)
    exact = model(IDS)
    assert differ(result, exact)
    assert torch.cosine_similarity(result.flatten(), exact.flatten(), dim=0) > 0.99
    assert quantize(model, {"head"}).elmo.backend == "cpu"


def test_cached_words_need_no_token_encoder(tiny_model, engine_runs):
    elmo, words = make_elmo(tiny_model, vocab_to_cache=WORDS), word_ids(CALLS[1])
    expected = mix(elmo)
    del elmo._elmo_lstm._token_embedder
    assert_close(elmo(words, words)["elmo_representations"][0], expected, "float32")
    assert engine_runs == ["cpu"]
    with pytest.raises(ValueError, match="word_inputs"):
        elmo(IDS)
    with pytest.raises(ValueError, match=r"word_inputs holds the id 99, but vocab_to_cache"):
        elmo(IDS, torch.full_like(words, 99))


def test_word_ids_in_place_of_characters_name_word_inputs(tiny_model):
    with pytest.raises(ValueError, match="vocab_to_cache go in word_inputs"):
        make_elmo(tiny_model, vocab_to_cache=WORDS)(word_ids(CALLS[1]))


def test_an_lstm_alone_loads_a_files_weights(tiny_model, tiny_folder):
    lstm = ElmoLstm(16, 16, 64, 2, memory_cell_clip_value=3, state_projection_clip_value=3)
    lstm.load_weights(tiny_folder / "weights.hdf5")
    bilm = make_elmo(tiny_model)._elmo_lstm
    tokens = bilm._token_embedder(IDS)
    layers = lstm(tokens["token_embedding"], tokens["mask"])
    assert_close(list(layers), bilm(IDS)["activations"][1:], "float32")
    assert not layers.requires_grad
    with pytest.raises(ValueError, match="W_0"):
        ElmoLstm(16, 16, 32, 2).load_weights(tiny_folder / "weights.hdf5")
