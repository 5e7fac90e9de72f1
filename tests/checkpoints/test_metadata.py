"""What a model knows beside its weights: how its text is split, and how it was trained."""

import gzip
import json
from dataclasses import replace

import pytest
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

from elmo_fast import ModelError
from elmo_fast.checkpoints import load_model, native, tensor_files
from elmo_fast.checkpoints.metadata import metadata_of
from elmo_fast.model import LearnedMix
from tests.checkpoints.editing import contents, edited_json, zipped
from tests.checkpoints.many_langs_models import WORDS
from tests.support.models import write_folder
from tests.support.softmaxes import with_softmax

SPECIAL = ["<S>", "</S>", "<UNK>"]
RESIDUES = list("LAGVSERIDTKPFNQYMHWCXBUZO")
CHINESE = ["的", "，", "。", "在", "中国", "了", "是", "和", "发展", "2020", "经济", "GDP", "我们"]
JAPANESE = ["の", "、", "。", "日本", "東京", "食べる", "学校", "年", "月", "する"]


def test_demo():
    model = load_model("demo", with_softmax=True)
    assert (model.tokenizer, model.carried_state, model.mixes) == ("words", False, ())


@pytest.mark.parametrize("file_format", ["safetensors", "bilm-tf"])
def test_every_value_is_stored(model, tmp_path, file_format):
    mixes = LearnedMix("a", (0.1, 0.2, 1 / 3), None), LearnedMix("b", (1.0, 0.0, -2.0), True)
    changes = {"sentence_markers": False, "carried_state": not model.carried_state}
    model = replace(model, tokenizer="spacy", language="nl", mixes=mixes, **changes)
    if file_format == "safetensors":
        native.save(model, tmp_path / "saved")
    else:
        write_folder(model, tmp_path / "saved")
    loaded = load_model(tmp_path / "saved")
    assert (metadata_of(loaded), loaded.mixes) == (metadata_of(model), mixes)


def test_other_programs_models_always_carried_their_state(folder, many_langs_folder):
    with edited_json(folder / "options.json") as options:
        options.pop("elmo_fast", None)
    assert load_model(folder).carried_state
    assert load_model(many_langs_folder).carried_state


@pytest.mark.parametrize(("words", "carried"), [(SPECIAL, True), (SPECIAL[::-1], False)])
def test_a_softmax_of_version_2_tells_who_trained_it(model, tmp_path, words, carried):
    native.save(with_softmax(model, words), path := tmp_path / "model.safetensors")
    with safe_open(path, "numpy") as file:
        description = json.loads(file.metadata()["elmo_fast"]) | {"version": 2}
    del description["metadata"]
    description["checksum"] = tensor_files._checksum(description)
    save_file(load_file(path), tmp_path / "old", {"elmo_fast": json.dumps(description)})
    assert load_model(tmp_path / "old", with_softmax=True).carried_state == carried


@pytest.mark.parametrize(
    ("words", "tokenizer"),
    [
        (SPECIAL + RESIDUES, "protein"),
        (SPECIAL + list("的一是不了"), "chars"),
        (SPECIAL + CHINESE, "jieba"),
        (SPECIAL + JAPANESE, None),
        ([*SPECIAL, "the", ",", "A", "I", "中国"], None),
        (["B", "I", "O"], None),  # a tagger's labels, not the model's words
    ],
)
def test_the_vocabulary_beside_the_weights_is_asked(folder, tmp_path, words, tokenizer):
    text = "\r\n".join(words) + "\r\n\r\n"
    (folder / "vocab.txt").write_bytes(text.encode("utf-16"))
    assert load_model(folder).tokenizer == tokenizer
    (folder / "vocab.txt").unlink()
    (folder / "vocab.txt.gz").write_bytes(gzip.compress(text.encode()))
    (tmp_path / "212.zip").write_bytes(zipped(contents(folder)))
    assert load_model(tmp_path / "212.zip").tokenizer == tokenizer


def test_another_models_vocabulary_is_not_asked(folder, model):
    (folder / "vocab.txt").write_text("\n".join(SPECIAL + RESIDUES))
    native.save(model, folder / "english.safetensors")
    assert load_model(folder / "english.safetensors").tokenizer is None
    (folder / "catelmo_options.json").write_text("{}")
    assert load_model(folder / "weights.hdf5").tokenizer is None


def test_a_damaged_vocabulary_does_not_stop_the_vectors(folder):
    (folder / "vocab.txt.gz").write_bytes(gzip.compress("\n".join(SPECIAL).encode())[:20])
    assert load_model(folder).tokenizer is None


@pytest.mark.parametrize(("size", "tokenizer"), [(23, "protein"), (28, "protein"), (793471, None)])
def test_the_size_of_the_vocabulary_is_asked(folder, size, tokenizer):
    with edited_json(folder / "options.json") as options:
        options.pop("elmo_fast", None)
        options["n_tokens_vocab"] = size
    assert load_model(folder).tokenizer == tokenizer


def test_a_dictionary_is_asked(many_langs_folder):
    assert load_model(many_langs_folder).tokenizer == "jieba"
    words = [*WORDS[:4], *["der", "die", "das", "und", "in", "von"]]
    lines = [f"{word}\t{row}\n" for row, word in enumerate(words)]
    (many_langs_folder / "word.dic").write_text("".join(lines))
    assert load_model(many_langs_folder).tokenizer is None


def test_a_stored_tokenizer_beats_the_vocabulary(folder):
    (folder / "vocab.txt").write_text("\n".join(SPECIAL + RESIDUES))
    with edited_json(folder / "options.json") as options:
        options["elmo_fast"] = {"tokenizer": "whitespace"}
    assert load_model(folder).tokenizer == "whitespace"


@pytest.mark.parametrize(
    ("metadata", "message"),
    [
        ({"version": 2}, "written by a later elmo_fast"),
        ({"sentence_markers": "false"}, "sentence_markers is 'false'; expected true or false"),
        ({"mixes": [{"name": "a", "weights": [1], "layer_norm": None}]}, "needs 3 finite weights"),
        ("words", "malformed"),
    ],
)
def test_wrong_metadata_is_named(folder, metadata, message):
    with edited_json(folder / "options.json") as options:
        options["elmo_fast"] = metadata
    with pytest.raises(ModelError, match=rf"options\.json: .*{message}"):
        load_model(folder)
