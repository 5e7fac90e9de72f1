"""Finding the model from what the user typed."""

import shutil
from pathlib import Path

import h5py
import pytest
import torch

from elmo_fast import ModelError
from elmo_fast.checkpoints import load_files, load_model, native
from elmo_fast.sources import DEMO_FOLDER
from tests.checkpoints.bilm_tf_models import write_bilm_tf
from tests.checkpoints.editing import assert_same_model, contents, zipped

NAME = "elmo_2x4096_512_2048cnn_2xhighway"


def move(folder, options, weights):
    for old, new in (("options.json", options), ("weights.hdf5", weights)):
        (folder / new).parent.mkdir(parents=True, exist_ok=True)
        (folder / old).rename(folder / new)


@pytest.mark.parametrize(
    ("options", "weights"),
    [
        ("options.json", "model.hdf5"),
        ("uniref50_v2/options.json", "uniref50_v2/weights.hdf5"),
        ("seqvec/uniref50_v2/options.json", "seqvec/uniref50_v2/weights.hdf5"),
        (f"{NAME}_options.json", f"{NAME}_weights.hdf5"),
        (f"{NAME}_options.json", f"{NAME}_weights_PubMed_only.hdf5"),
        ("options.json", "slovenian-elmo.hdf5"),
        ("seqvec/options_file", "seqvec/weights_file"),  # as bio_embeddings saves them
        ("Options.JSON", "Weights.H5"),
        ("модель [1]/options.json", "модель [1]/weights.hdf5"),
    ],
)
def test_layouts(folder, model, options, weights):
    move(folder, options, weights)
    assert_same_model(load_model(folder), model)
    assert_same_model(load_model(str(folder / weights)), model)


def test_other_files_are_passed_over(folder, model):
    move(folder, "options.json", "model.hdf5")
    h5py.File(folder / "vectors.hdf5", "w").close()
    for name in ("meta.json", "options_old.json", "vocab.txt", "._model.hdf5"):
        (folder / name).write_text("{}")
    write_bilm_tf(folder / "checkpoint", "tanh")
    assert_same_model(load_model(folder), model)


def test_two_models_in_a_folder_need_naming(folder, model, tmp_path):
    move(folder, "a_options.json", "a_weights.hdf5")
    other = write_bilm_tf(tmp_path / "other", "tanh")
    move(other, "b_options.json", "b_weights.hdf5")
    shutil.copytree(other, folder, dirs_exist_ok=True)
    with pytest.raises(ModelError, match=r"more than one model \(a_weights.hdf5, b_weights.hdf5"):
        load_model(folder)
    assert_same_model(load_model(folder / "a_weights.hdf5"), model)
    assert load_model(folder / "b_weights.hdf5").config.activation == "tanh"


def test_weights_with_no_options(folder):
    (folder / "options.json").unlink()
    with pytest.raises(ModelError, match=r"no options\.json beside weights\.hdf5"):
        load_model(folder)
    with pytest.raises(ModelError, match="Name both files"):
        load_model(folder / "weights.hdf5")


def test_content_decides_the_kind_of_file(folder, model, tmp_path):
    (tmp_path / "zip").write_bytes(zipped(contents(folder)))
    native.save(model, tmp_path / "safetensors")
    move(folder, "options.json", "weights.bin")
    for path in (tmp_path / "zip", tmp_path / "safetensors", folder / "weights.bin"):
        assert_same_model(load_model(path), model)


@pytest.mark.parametrize("name", ["small", "demo"])
def test_a_name_never_hides_a_model_in_a_folder(folder, model, monkeypatch, name):
    monkeypatch.chdir(folder.rename(folder.with_name(name)).parent)
    with pytest.raises(ModelError, match=rf"Write \./{name} for that one, or else rename it"):
        load_model(name)
    assert_same_model(load_model(f"./{name}"), model)
    assert_same_model(load_model(Path(name)), model)


@pytest.mark.parametrize("save", [native.save, lambda model, path: torch.save(model.weights, path)])
def test_a_name_never_hides_a_model_in_a_file(model, tmp_path, monkeypatch, save):
    monkeypatch.chdir(tmp_path)
    save(model, tmp_path / "demo")
    with pytest.raises(ModelError, match=r"Write \./demo"):
        load_model("demo")


def test_a_folder_with_no_other_model_leaves_the_name_alone(tmp_path, monkeypatch):
    (tmp_path / "demo").mkdir()
    for name in "notes.txt", "vectors.h5":
        (tmp_path / "demo" / name).write_text("results")
    torch.save({"classifier.weight": torch.ones(3)}, tmp_path / "demo" / "best.pt")
    for place in tmp_path, DEMO_FOLDER.parent:
        monkeypatch.chdir(place)
        assert load_model("demo").files[0].parent == DEMO_FOLDER


def test_home_folder(folder, model, monkeypatch):
    monkeypatch.setenv("HOME", str(folder.parent))
    assert_same_model(load_model("~/model"), model)
    assert_same_model(load_files("~/model/options.json", "~/model/weights.hdf5"), model)


@pytest.mark.parametrize("source", ["orignal", "5.5B", "", "s3://bucket/model"])
def test_unknown_source_lists_the_names(source):
    with pytest.raises(FileNotFoundError, match=r"small, medium, original, 5\.5b, pubmed"):
        load_model(source)


def test_what_is_not_a_model(folder, tmp_path):
    (tmp_path / "empty").mkdir()
    with pytest.raises(ModelError, match="empty: no model is here"):
        load_model(tmp_path / "empty")
    with pytest.raises(ModelError, match=r"options\.json: not a model"):
        load_model(folder / "options.json")
    with pytest.raises(TypeError, match="expected a name, a path or a URL"):
        load_model(None)


def test_demo_needs_no_download(cache):
    assert load_model("demo").config.lstm_layers == 2
    assert not cache.exists()
