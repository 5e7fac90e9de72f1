"""The biLM out of a state dict, `weights.th` or `model.tar.gz`."""

import copy
import json
import pickle
import tarfile
from dataclasses import replace
from pathlib import Path

import pytest
import safetensors.torch
import torch

from benchmarks.seeded import seeded_model
from elmo_fast import Elmo, ElmoTokenEmbedder, Encoder, ModelError, batch_to_ids
from elmo_fast.checkpoints import load_model
from elmo_fast.checkpoints.bilm_tf_options import options_from_config
from elmo_fast.model.config import RELEASED_SIZES
from tests.compat.jobs import CALLS, WORDS, move_trainable_head, word_ids
from tests.compat.support import IDS, Tagger, differ, make_elmo, mix
from tests.support.compare import assert_close
from tests.support.models import CONFIGS, SENTENCES, TINY
from tests.support.outside_data import outside_path

PREFIX = "text_field_embedder.token_embedder_elmo._elmo."
UNUSUAL = replace(CONFIGS["tanh_deep"], cell_clip=1.0, projection_clip=None)
OPTIONS = options_from_config(TINY)
NO_OPTIONS = "nothing records its activation and clips.*--options-file"
NO_LAYER_NORM = "nothing records whether.*do_layer_norm=True"


def state_of(model, prefix=PREFIX, **arguments):
    """As AllenNLP gives it, with no record of any setting."""
    return dict(make_elmo(model, **arguments).state_dict(prefix=prefix))


def write_archive(folder, state, embedders, files=()):
    """As AllenNLP archives a model."""
    contents = folder / "contents"
    (contents / "fta").mkdir(parents=True)
    torch.save(state, contents / "weights.th", _use_new_zipfile_serialization=False)
    config = {"model": {"text_field_embedder": {"token_embedders": embedders}}}
    for name, value in {"config.json": config, **dict(files)}.items():
        (contents / name).write_text(json.dumps(value))
    with tarfile.open(folder / "model.tar.gz", "w:gz") as archive:
        for path in contents.iterdir():
            archive.add(path, path.name)
    return folder / "model.tar.gz"


def check_encoder(encoder, model):
    assert_close(encoder.embed(SENTENCES), Encoder(model).embed(SENTENCES), "float32")


@pytest.mark.parametrize("prefix", ["", "elmo.", PREFIX])
def test_an_elmo_with_its_mixes_and_cached_words(prefix, tiny_model):
    source = Elmo(None, tiny_model, 2, dropout=0, vocab_to_cache=WORDS)
    move_trainable_head(source)
    state = source.state_dict(prefix=prefix) | {"head.weight": torch.ones(3)}
    elmo = Elmo.from_state_dict(
        {"epoch": 3, "model": state}, OPTIONS, dropout=0, do_layer_norm=False
    )
    assert list(elmo.state_dict()) == list(source.state_dict())
    ours, theirs = (m(IDS, word_ids(CALLS[1]))["elmo_representations"] for m in (elmo, source))
    assert_close(ours, theirs, "exact")
    assert not {p.data_ptr() for p in elmo.parameters()} & {t.data_ptr() for t in state.values()}


def test_a_bare_bilm_with_the_callers_arguments(tiny_model):
    arguments = {"scalar_mix_parameters": [1, 0, 2], "dropout": 0, "requires_grad": True}
    for state in (tiny_model.weights, make_elmo(tiny_model).state_dict()):
        elmo = Elmo.from_state_dict(state, OPTIONS, num_output_representations=2, **arguments)
        assert len(elmo._scalar_mixes) == 2
        assert_close(mix(elmo), mix(make_elmo(tiny_model, **arguments)), "exact")


def through_a_file(save):
    def kept(state, path):
        save(state, path)
        return path

    return kept


KEEPS_THE_RECORD = {
    "as it is": lambda state, _: state,
    "nested": lambda state, _: {"epoch": 3, "models": [copy.deepcopy(state)]},
    "torch.save": through_a_file(torch.save),
    "beside other objects": through_a_file(lambda s, path: torch.save([Path("a"), s], path)),
    "pickle": through_a_file(lambda state, path: path.write_bytes(pickle.dumps(state))),
}
LOSES_THE_RECORD = {
    "renamed": lambda state, _: {name.removeprefix("elmo."): t for name, t in state.items()},
    "safetensors": through_a_file(safetensors.torch.save_file),
}


@pytest.fixture(scope="module")
def unusual_tagger():
    """All that changes its numbers and is not a tensor is far from the default."""
    arguments = {"do_layer_norm": True, "keep_sentence_boundaries": True}
    tagger = Tagger(make_elmo(seeded_model(replace(UNUSUAL, residual=False)), **arguments))
    move_trainable_head(tagger.elmo)
    return tagger


@pytest.mark.parametrize("way", KEEPS_THE_RECORD)
@pytest.mark.parametrize("whole", [True, False], ids=["parent", "alone"])
def test_our_state_dict_records_its_settings(way, whole, unusual_tagger, tmp_path):
    state = (unusual_tagger if whole else unusual_tagger.elmo).state_dict()
    elmo = Elmo.from_state_dict(KEEPS_THE_RECORD[way](state, tmp_path / "last.ckpt"))
    for _ in range(2):
        assert_close(mix(elmo), mix(unusual_tagger.elmo), "exact")


@pytest.mark.parametrize("way", LOSES_THE_RECORD)
def test_without_the_record_each_setting_is_asked_for(way, unusual_tagger, tmp_path):
    saved = LOSES_THE_RECORD[way](unusual_tagger.state_dict(), tmp_path / "model.safetensors")
    options = options_from_config(replace(UNUSUAL, residual=False))
    with pytest.raises(ModelError, match=NO_OPTIONS):
        Elmo.from_state_dict(saved, do_layer_norm=True)
    with pytest.raises(ModelError, match=NO_LAYER_NORM):
        Elmo.from_state_dict(saved, options)
    elmo = Elmo.from_state_dict(saved, options, do_layer_norm=True, keep_sentence_boundaries=True)
    assert_close(mix(elmo.eval()), mix(unusual_tagger.elmo), "exact")


def test_the_record_holds_what_was_changed_after_construction(tiny_model):
    source = Elmo(None, tiny_model, 2, dropout=0)
    source.scalar_mix_1.do_layer_norm = True
    lstm = source._elmo_lstm._elmo_lstm
    lstm.forward_layer_0.memory_cell_clip_value = 0.1
    with pytest.raises(ModelError, match=r"cell_clip is \[0.1, 3.0\]"):
        Elmo.from_state_dict(source.state_dict())
    for cell in lstm.children():
        cell.memory_cell_clip_value = 0.1
    loaded = Elmo.from_state_dict(source.state_dict())
    assert_close(*(elmo(IDS)["elmo_representations"] for elmo in (loaded, source)), "float32")


def test_keywords_beat_the_record(unusual_tagger):
    elmo = Elmo.from_state_dict(unusual_tagger.state_dict(), do_layer_norm=False, stateful=True)
    assert not elmo.scalar_mix_0.do_layer_norm
    assert differ(mix(elmo), mix(elmo))


def test_a_newer_record_is_refused(unusual_tagger):
    state = unusual_tagger.state_dict()
    state._metadata["elmo._elmo_lstm"]["elmo_fast"]["version"] += 1
    with pytest.raises(ModelError, match="a newer elmo_fast"):
        Elmo.from_state_dict(state)


def test_a_released_models_shapes_need_no_options():
    model = seeded_model(RELEASED_SIZES["small"])
    elmo = Elmo.from_state_dict(model.weights, dropout=0)
    assert_close(mix(elmo), mix(make_elmo(model)), "exact")


def test_options_may_be_given_or_lie_beside_the_weights(tmp_path):
    unusual = seeded_model(UNUSUAL)
    options, weights = tmp_path / "settings.json", tmp_path / "best.th"
    options.write_text(json.dumps(options_from_config(UNUSUAL)))
    torch.save(state_of(unusual), weights)
    with pytest.raises(ModelError, match=NO_OPTIONS):
        Encoder(weights)
    elmo = Elmo.from_state_dict(str(weights), str(options), dropout=0, do_layer_norm=False)
    assert_close(mix(elmo), mix(make_elmo(unusual)), "exact")
    check_encoder(Encoder.from_files(options, weights), unusual)
    options.rename(tmp_path / "options.json")
    check_encoder(Encoder(weights), unusual)


def test_an_archive_gives_its_options_and_its_arguments(tmp_path):
    model = seeded_model(UNUSUAL)
    archive = write_archive(
        tmp_path,
        state_of(model),
        {"elmo": {"options_file": "/home/a/options.json", "do_layer_norm": True, "dropout": 0}},
        {"fta/model.text_field_embedder.elmo.options_file": options_from_config(UNUSUAL)},
    )
    check_encoder(Encoder(archive), model)
    expected = mix(make_elmo(model, do_layer_norm=True))
    assert_close(mix(Elmo.from_state_dict(archive)), expected, "exact")


def test_a_damaged_file_beside_the_weights_matters_only_where_it_is_needed(tiny_model, tmp_path):
    torch.save(state_of(tiny_model), tmp_path / "weights.th")
    (tmp_path / "options.json").write_text(json.dumps(OPTIONS), "utf-16")
    (tmp_path / "config.json").write_text('{"model": {"elmo": {"do_layer_norm": tr')
    check_encoder(Encoder(tmp_path), tiny_model)
    with pytest.raises(ModelError, match=r"config.json: not a JSON file.*do_layer_norm=True"):
        Elmo.from_state_dict(tmp_path)
    (tmp_path / "options.json").write_text('{"lstm": {"cell_cl')
    with pytest.raises(ModelError, match=r"options.json: not a JSON file"):
        Encoder(tmp_path)
    elmo = Elmo.from_state_dict(tmp_path, OPTIONS, do_layer_norm=False, dropout=0)
    assert_close(mix(elmo), mix(make_elmo(tiny_model)), "exact")


@pytest.mark.parametrize(
    ("saved", "layer_norms"),
    [
        (lambda tagger: tagger, [False, True]),
        (lambda tagger: tagger.state_dict(), [False, True]),
        (lambda tagger: dict(tagger.state_dict()), [None, None]),
    ],
    ids=["pickled", "recorded", "bare"],
)
def test_a_model_has_the_learned_mixes(saved, layer_norms, tiny_model, tmp_path):
    elmo = Elmo(None, tiny_model, 2, dropout=0)
    move_trainable_head(elmo)
    elmo.scalar_mix_1.do_layer_norm = True
    torch.save(saved(Tagger(elmo)), tmp_path / "tagger.pt")
    (tmp_path / "options.json").write_text(json.dumps(OPTIONS))
    mixes = load_model(tmp_path / "tagger.pt").mixes
    assert [(each.name, each.layer_norm) for each in mixes] == [
        *zip("01", layer_norms, strict=True)
    ]
    [vectors] = Encoder(tiny_model).embed(SENTENCES[:1], layer_weights=mixes[0].weights)
    assert_close(vectors, mix(elmo, batch_to_ids(SENTENCES[:1]))[0], "float32")


def test_the_mixes_of_two_elmos_that_share_a_bilm(tiny_model, tmp_path):
    first = make_elmo(tiny_model)
    second = Elmo(None, None, 1, module=first._elmo_lstm)
    model = torch.nn.Sequential(torch.nn.ModuleDict({"input": first, "output": second}))
    for saved in model, model.state_dict():
        torch.save(saved, tmp_path / "a.pt")
        assert [each.name for each in load_model(tmp_path / "a.pt").mixes] == [
            "input.0",
            "output.0",
        ]


def test_several_bilms(tiny_model, tmp_path):
    other = seeded_model(TINY, seed=1)
    second = PREFIX.replace("_elmo._elmo", "_elmo_2._elmo")
    named, files = {"options_file": "options.json", "dropout": 0}, {"fta/options_file": OPTIONS}
    embedders = {"elmo": named, "elmo_2": named | {"do_layer_norm": True}}
    different = write_archive(
        tmp_path / "a", state_of(tiny_model) | state_of(other, second), embedders, files
    )
    for read in (Encoder, Elmo.from_state_dict):
        with pytest.raises(ModelError, match=r"model.tar.gz.*prefix.*") as error:
            read(different)
        assert second in str(error.value)
    for name, expected in (
        ("elmo", make_elmo(tiny_model)),
        ("elmo_2", make_elmo(other, do_layer_norm=True)),
    ):
        elmo = Elmo.from_state_dict(different, prefix=f"text_field_embedder.token_embedder_{name}")
        assert_close(mix(elmo), mix(expected), "exact")

    twice = state_of(tiny_model) | state_of(tiny_model, second)
    model = load_model(write_archive(tmp_path / "b", twice, embedders, files))
    check_encoder(Encoder(model), tiny_model)
    assert {m.name: m.layer_norm for m in model.mixes} == {"elmo.0": False, "elmo_2.0": True}


BIAS = f"{PREFIX}_elmo_lstm._elmo_lstm.forward_layer_1.state_linearity.bias"
FILTER = f"{PREFIX}_elmo_lstm._token_embedder.char_conv_1.weight"


@pytest.mark.parametrize(
    ("name", "value", "cause"),
    [
        (BIAS, None, "is missing"),
        (FILTER, None, "is missing"),
        (BIAS, torch.zeros(7), r"has shape \(7,\), but the model needs \(256,\)"),
        (FILTER, torch.zeros(7), r"has shape \(7,\)"),
        (BIAS, torch.full([256], torch.nan), "holds NaN"),
        (f"{PREFIX}scalar_mix_0.scalar_parameters.2", None, "is missing"),
    ],
)
def test_a_damaged_tensor_is_named(name, value, cause, tiny_model):
    with pytest.raises(ModelError, match=f"{name}.* {cause}"):
        Elmo.from_state_dict(state_of(tiny_model) | {name: value}, OPTIONS, do_layer_norm=False)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"lstm_layers": 1}, "has no such layer"),
        ({"cell_dim": 32}, r"shape \(256, 16\).*\(128, 16\)"),
    ],
)
def test_another_models_options_are_refused(change, cause, tiny_model):
    with pytest.raises(ModelError, match=cause):
        Elmo.from_state_dict(state_of(tiny_model), options_from_config(replace(TINY, **change)))


def test_files_that_hold_no_bilm(tiny_model, tmp_path):
    path = tmp_path / "weights.th"
    torch.save({"head.weight": torch.ones(3)}, path)
    with pytest.raises(ModelError, match=r"weights.th: holds no ELMo biLM"):
        Encoder(path)
    with pytest.raises(ModelError, match="no biLM is under 'encoder'"):
        Elmo.from_state_dict(state_of(tiny_model), prefix="encoder")
    with pytest.raises(TypeError, match="state_dict"):
        Elmo.from_state_dict(make_elmo(tiny_model))


def test_a_tagger_that_allennlp_archived(tmp_path):
    folder = outside_path("allennlp-fixture")
    archive, files = (
        folder / "tagger-model.tar.gz",
        (folder / "options.json", folder / "lm_weights.hdf5"),
    )
    with tarfile.open(archive) as opened:
        (tmp_path / "weights.th").write_bytes(opened.extractfile("weights.th").read())
    state = torch.load(tmp_path / "weights.th")
    owner = PREFIX.removesuffix("_elmo.")
    embedder = ElmoTokenEmbedder(*files).eval()
    embedder.load_state_dict({k.removeprefix(owner): v for k, v in state.items() if owner in k})

    with pytest.raises(ModelError, match=NO_OPTIONS):  # it names a file on the trainer's machine
        Encoder(archive)
    encoder = Encoder.from_files(files[0], archive)
    elmo = Elmo.from_state_dict(archive, files[0]).eval()
    assert_close(encoder.embed(SENTENCES), Encoder.from_files(*files).embed(SENTENCES), "float32")
    assert_close(mix(elmo), embedder(IDS), "exact")
    assert elmo.scalar_mix_0.gamma.item() != 1
