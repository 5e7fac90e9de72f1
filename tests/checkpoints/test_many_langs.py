"""ELMoForManyLangs's folders as people have them, and broken ones. `test_parity` has numbers."""

import os
import pickle
from dataclasses import replace

import pytest
import torch

from elmo_fast import Encoder, ModelError
from elmo_fast.checkpoints import load_files, load_model
from elmo_fast.model.config import RELEASED_SIZES
from tests.checkpoints.editing import assert_same_model, edited_json, edited_state_dict
from tests.checkpoints.many_langs_models import (
    CHARACTERS,
    RELEASED_ARCHITECTURE,
    SENTENCES,
    WORDS,
    write_many_langs,
)
from tests.support.compare import assert_close
from tests.support.models import TINY


@pytest.fixture
def folder(many_langs_folder):
    return many_langs_folder


def replace_text(path, old, new):
    text = path.read_text("utf-8")
    assert old in text
    path.write_text(text.replace(old, new), "utf-8")


@pytest.mark.parametrize("missing", [[], ["config.json"]])
def test_without_its_architecture_only_a_released_shape_loads(folder, model, monkeypatch, missing):
    for name in RELEASED_ARCHITECTURE, *missing:
        (folder / name).unlink()
    with pytest.raises(ModelError, match=r"nothing records its activation.*`config_path`"):
        load_model(folder)
    monkeypatch.setitem(RELEASED_SIZES, "original", replace(TINY, highways=2, char_dim=16))
    assert_same_model(load_model(folder), model)


@pytest.mark.parametrize(
    ("stated", "place"),
    [
        ("mine.json", "mine.json"),
        ("../mine.json", "../mine.json"),
        ("{}/mine.json", "../mine.json"),
        ("/no/such/trainer/mine.json", "configs/mine.json"),
        ("D:\\elmo\\configs\\mine.json", "mine.json"),
    ],
)
def test_architecture_file_is_found(tmp_path, stated, place):
    folder = write_many_langs(tmp_path / "model", "odd")
    expected = load_model(folder)
    (folder / "configs").mkdir()
    (folder / RELEASED_ARCHITECTURE).rename(folder / place)
    with edited_json(folder / "config.json") as run:
        run["config_path"] = stated.format(tmp_path)
    assert_same_model(load_model(folder), expected)


def test_weights_saved_on_a_gpu(folder, model):
    for path in folder.glob("*.pkl"):
        content = path.read_bytes()
        assert b"X\3\0\0\0cpu" in content
        path.write_bytes(content.replace(b"X\3\0\0\0cpu", b"X\6\0\0\0cuda:3"))
    assert_same_model(load_model(folder), model)


def test_weights_saved_again_by_a_recent_torch(folder, model):
    for path in folder.glob("*.pkl"):
        with edited_state_dict(path) as state:
            state.update({name: tensor.double() for name, tensor in state.items()})
    assert_same_model(load_model(folder / "encoder.pkl"), model)


@pytest.mark.parametrize(
    ("encoding", "newline"), [("utf-8", "\r"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")]
)
def test_dictionaries_saved_by_an_editor(folder, model, encoding, newline):
    for path in folder.glob("*.dic"):
        path.write_text(path.read_text("utf-8") + "\n", encoding, newline=newline)
    assert_same_model(load_model(folder), model)


def test_ideographic_space_stripped_by_an_editor(folder, model):
    replace_text(folder / "char.dic", "\u3000\t", "")
    assert_same_model(load_model(folder), model)


def test_several_kinds_of_space_stay_apart(folder):
    replace_text(folder / "char.dic", "今\t", "\u2028\t")
    characters = load_model(folder).vocabulary.characters
    assert characters["\u2028"] == CHARACTERS.index("今")
    assert characters["\u3000"] == CHARACTERS.index("\u3000")


def test_an_entry_may_begin_with_the_character_of_a_byte_order_mark(folder):
    replace_text(folder / "word.dic", "今天\t", "\ufeffthe\t")
    words = load_model(folder).vocabulary.words
    assert (words["\ufeffthe"], words["the"]) == (WORDS.index("今天"), WORDS.index("the"))


def test_tokens_are_cut_by_characters(model):
    assert [model.vocabulary.is_cut("河" * length) for length in (48, 49)] == [False, True]


def test_encoder_pickles_without_the_files(folder):
    encoder = Encoder(folder, backend="torch")
    folder.rename(folder.with_name("gone"))
    copy = pickle.loads(pickle.dumps(encoder))
    assert_close(copy.embed([*SENTENCES, []]), encoder.embed([*SENTENCES, []]), "exact")


@pytest.mark.parametrize(
    ("name", "rows"), [("char.dic", len(CHARACTERS)), ("word.dic", len(WORDS))]
)
def test_dictionary_from_another_model_gives_both_sizes(folder, name, rows):
    replace_text(folder / name, "<oov>", f"猫\t{rows}\n<oov>")
    with pytest.raises(ModelError, match=f"{name}: has {rows + 1} entries, .* has {rows} rows"):
        load_model(folder)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("<bow>", "<BOW>", "there is no entry for <bow>"),
        ("今\t0", "今\t99", "'今' has id 99"),
        ("今\t0", "今 0", f"line {len(CHARACTERS)} is not a token, a tab and an id"),
    ],
)
def test_broken_dictionary(folder, old, new, message):
    replace_text(folder / "char.dic", old, new)
    with pytest.raises(ModelError, match=rf"char\.dic: {message}"):
        load_model(folder)


def test_dictionary_in_another_encoding(folder):
    (folder / "char.dic").write_text((folder / "char.dic").read_text("utf-8"), "gb18030")
    with pytest.raises(ModelError, match=r"char\.dic: not UTF-8"):
        load_model(folder)


@pytest.mark.parametrize("name", ["char.dic", "word.dic", "encoder.pkl", "token_embedder.pkl"])
def test_missing_file(folder, name):
    (folder / name).unlink()
    with pytest.raises(ModelError, match=f"ELMoForManyLangs model, but has no {name}"):
        load_model(folder)


@pytest.mark.parametrize("share", [0, 0.002, 0.5, 0.999])
def test_truncated_weights(folder, share):
    content = (folder / "encoder.pkl").read_bytes()
    (folder / "encoder.pkl").write_bytes(content[: int(share * len(content))])
    with pytest.raises(ModelError, match=r"encoder\.pkl: (not a whole|damaged)"):
        load_model(folder)


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("projection.bias", lambda t: t[1:], r"has shape \(15,\), but the model needs \(16,\)"),
        ("projection.bias", lambda t: t / 0, "holds NaN or infinity"),
        ("projection.bias", lambda t: t.long(), "holds torch.int64"),
        ("projection.bias", lambda t: t.to("meta"), "has no values"),
        ("projection.bias", lambda t: None, "is missing"),
        ("convolutions.0.weight", lambda t: None, "'cnn' token embedder"),
        ("extra.weight", lambda t: torch.ones(1), "has no place"),
    ],
)
def test_wrong_tensor(folder, name, change, message):
    with edited_state_dict(folder / "token_embedder.pkl") as state:
        state[name] = change(state.get(name))
    with pytest.raises(ModelError, match=rf"token_embedder\.pkl: .*{name}.*{message}"):
        load_model(folder)


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ({"dim": 10**12}, "sample.json: cell_dim is 1000000000000"),
        ({"dim": 32}, r"encoder.pkl: .* has shape \(256, 16\), but the model needs \(128, 16\)"),
        ({"n_layers": 1}, "encoder.pkl: holds backward_layer_1"),
    ],
)
def test_architecture_of_another_model(folder, setting, message):
    with edited_json(folder / RELEASED_ARCHITECTURE) as architecture:
        architecture["encoder"].update(setting)
    with pytest.raises(ModelError, match=message):
        load_model(folder)


def test_pickled_code_is_never_run(folder):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(folder / "ran"),)

    torch.save({"weight": MakesAFolder()}, folder / "encoder.pkl")
    with pytest.raises(ModelError, match="never unpickled"):
        load_model(folder)
    assert not (folder / "ran").exists()


def test_takes_no_options_file(folder):
    with pytest.raises(ModelError, match="has its own settings"):
        load_files(folder / "config.json", folder / "encoder.pkl")
