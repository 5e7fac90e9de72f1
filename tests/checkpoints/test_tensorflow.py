"""Checkpoints that TensorFlow wrote, read without it."""

import gzip
import json
import os
import shutil

import numpy as np
import pytest

from elmo_fast import Encoder, LanguageModel, ModelError
from elmo_fast.checkpoints import bilm_tf, load_files, load_model, tensorflow
from elmo_fast.checkpoints.bilm_tf_options import read_options
from elmo_fast.checkpoints.reading import check_shape
from elmo_fast.checkpoints.tensor_bundle import TensorBundle
from elmo_fast.cli import main
from elmo_fast.model import LearnedMix
from elmo_fast.model.config import RELEASED_SIZES
from elmo_fast.model.weights import weight_shapes
from tests.checkpoints import peers
from tests.checkpoints.editing import assert_same_model, contents, tarred
from tests.support.compare import assert_close
from tests.support.models import SENTENCES, reference_vectors
from tests.support.outside_data import outside_path

DATA_FILE = "model.ckpt-1250.data-00000-of-00001"


@pytest.fixture(scope="module", params=["recorded", pytest.param("live", marks=pytest.mark.slow)])
def written(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("tensorflow")
    if request.param == "recorded":
        shutil.unpack_archive(peers.TENSORFLOW_RECORDING, folder)
    elif peers.TENSORFLOW_VARIABLE in os.environ:
        peers.write_tensorflow_checkpoints(folder)
    else:
        pytest.skip(f"{peers.TENSORFLOW_VARIABLE} is not set")
    return folder


@pytest.fixture
def copies(tmp_path):
    shutil.unpack_archive(peers.TENSORFLOW_RECORDING, tmp_path / "copies")
    return tmp_path / "copies"


@pytest.fixture
def released(copies, monkeypatch):
    """Makes the recorded Hub modules' shape count as a released one."""
    monkeypatch.setitem(RELEASED_SIZES, "original", from_hdf5(copies).config)


def from_hdf5(folder, name="training"):
    return load_files(folder / name / "options.json", folder / f"{name}.hdf5")


@pytest.mark.parametrize("name", ["training", "sharded", "one_layer"])
def test_a_training_folder_equals_its_hdf5_file_and_scores_as_bilm_tf(written, name):
    assert_same_model(load_model(written / name), from_hdf5(written, name))
    assert (len(list((written / name).glob("*.data-*"))) > 1) == (name == "sharded")
    theirs = json.loads((written / name / "losses.json").read_text())
    from_zero = LanguageModel(written / name, compute_type="float32", warm_up=False)  # as theirs
    scores = from_zero.score([theirs["sentence"]])
    assert_close(list(-scores[0].mean(1)), theirs["losses"], "tensorflow")


@pytest.mark.parametrize(("name", "markers"), [("google", False), ("deeppavlov", True)])
def test_a_hub_module_adds_markers_as_its_own_program_did(written, released, name, markers):
    model = from_hdf5(written)
    assert_same_model(load_model(written / name), model)
    for asked, used in (None, markers), (not markers, not markers):
        encoder = Encoder(written / name, compute_type="float32", sentence_markers=asked)
        expected = reference_vectors(model, SENTENCES, markers=used)
        assert_close(encoder.embed(SENTENCES), expected, "float32")


@pytest.mark.parametrize("name", ["google", "deeppavlov"])
def test_a_hub_module_of_another_shape_needs_its_options(copies, name):
    with pytest.raises(ModelError, match=r"nothing records its activation.*--options-file"):
        load_model(copies / name)
    options = copies / "training" / "options.json"
    assert_same_model(load_model(copies / name, options), from_hdf5(copies))
    shutil.copy(options, copies / name / "variables")
    assert_same_model(load_model(copies / name), from_hdf5(copies))


@pytest.mark.parametrize("name", ["google", "deeppavlov"])
def test_a_hub_modules_mix(copies, released, monkeypatch, name):
    assert load_model(copies / name).mixes == (LearnedMix("aggregation", (1 / 3,) * 3, False),)
    read, trained = TensorBundle.read, {(3,): np.log([1, 3, 4]), (): np.array(2.0)}

    def with_a_trained_mix(bundle, name, shape):
        return trained[shape] if name.startswith("aggregation") else read(bundle, name, shape)

    monkeypatch.setattr(TensorBundle, "read", with_a_trained_mix)
    assert load_model(copies / name).mixes[0].weights == pytest.approx((0.25, 0.75, 1))


def test_other_ways_to_name_one(copies):
    folder, expected = copies / "training", from_hdf5(copies)
    (copies / "run.tar.gz").write_bytes(tarred(contents(folder, "run/")))
    shutil.copy(folder / "model.ckpt-1250.index", folder / "model.ckpt-900.index")  # an earlier one
    for source in folder, folder / "model.ckpt-1250", copies / "run.tar.gz":
        model = load_model(source, with_softmax=True)
        assert_same_model(model, expected)
        assert "Ärzte" in model.softmax.words


def test_hdf5_weights_find_the_softmax_of_their_own_checkpoint(copies):
    shutil.copy(copies / "training.hdf5", copies / "training" / "model.hdf5")
    model = load_model(copies / "training", with_softmax=True)
    assert copies / "training" / "model.hdf5" in model.files
    assert len(model.softmax.words) == 8


@pytest.mark.parametrize("flags", [[], ["--format", "bilm-tf"]])
def test_convert_carries_the_softmax(copies, flags):
    def convert(*more):
        return main(["convert", str(copies / "training"), str(copies / "out"), *flags, *more])

    assert convert() == 0
    scores = [LanguageModel(copies / name).score(SENTENCES) for name in ("out", "training")]
    assert_close(*scores, "scores")
    assert load_model(copies / "out", with_softmax=True).carried_state
    assert convert("--no-softmax", "--overwrite") == 0
    assert load_model(copies / "out", with_softmax=True).softmax is None


@pytest.mark.parametrize("file_format", ["safetensors", "bilm-tf"])
def test_convert_keeps_a_modules_mix_and_its_lack_of_markers(copies, released, capsys, file_format):
    assert (
        main(["convert", str(copies / "google"), str(copies / "a"), "--format", file_format]) == 0
    )
    converted = load_model(copies / "a")
    assert (converted.sentence_markers, converted.carried_state) == (False, True)
    assert converted.mixes == load_model(copies / "google").mixes
    assert ("bilm-tf cannot run" in capsys.readouterr().err) == (file_format == "bilm-tf")


def flipped(data, place):
    return data[:place] + bytes([data[place] ^ 1]) + data[place + 1 :]


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        (DATA_FILE, lambda data: data[: len(data) // 2], "may be truncated"),
        (DATA_FILE, lambda data: flipped(data, 20), "does not match its checksum"),
        ("model.ckpt-1250.index", lambda data: data[:-1], "may be truncated"),
        ("model.ckpt-1250.index", lambda data: flipped(data, 40), "does not match its checksum"),
        ("vocab.txt", lambda data: data + b"more\n", "has 8 words, but .* has 9"),
        ("vocab.txt", lambda data: data.replace(b"<UNK>", b"unk"), "lack <UNK>"),
        ("options.json", lambda data: data.replace(b'"dim": 5', b'"dim": 6'), "has shape"),
    ],
)
def test_a_wrong_file_is_named(copies, name, change, message):
    path = copies / "training" / name
    path.write_bytes(change(path.read_bytes()))
    with pytest.raises(ModelError, match=message) as error:
        LanguageModel(path.parent)
    assert name in str(error.value)


def test_a_missing_file_is_named(copies):
    (copies / "training" / "vocab.txt").unlink()
    Encoder(copies / "training")
    with pytest.raises(ModelError, match=r"as vocab\.txt"):
        LanguageModel(copies / "training")
    shard = max((copies / "sharded").glob("*.data-*"), key=lambda path: path.stat().st_size)
    shard.unlink()
    with pytest.raises(ModelError, match=f"{shard.name} is missing"):
        LanguageModel(copies / "sharded")


@pytest.mark.parametrize("archived", [False, True])
def test_a_vocabulary_compressed_as_nlpl_has_it(copies, archived):
    path = copies / "training" / "vocab.txt"
    source, words = path.parent, load_model(path.parent, with_softmax=True).softmax.words
    path.with_name("vocab.txt.gz").write_bytes(gzip.compress(path.read_bytes()))
    path.unlink()
    if archived:
        (source := copies / "run.tar.gz").write_bytes(tarred(contents(path.parent)))
    assert load_model(source, with_softmax=True).softmax.words == words


def test_a_vocabulary_saved_on_windows(copies):
    path = copies / "training" / "vocab.txt"
    words = load_model(path.parent, with_softmax=True).softmax.words
    path.write_bytes((path.read_text("utf-8") + "\n").replace("\n", "\r\n").encode("utf-8-sig"))
    assert load_model(path.parent, with_softmax=True).softmax.words == words


def test_a_real_index_maps_onto_its_options(monkeypatch):
    folder = outside_path("tf-checkpoint")
    bundle, config = (
        TensorBundle(folder / "model.ckpt.index"),
        read_options(folder / "options.json"),
    )
    assert len(bundle.entries) == 80
    assert sum(entry.size for entry in bundle.entries.values()) == 856_954_760
    unread = {name for name in bundle.entries if name.startswith("lm/") and "Adagrad" not in name}

    def zeros(name, shape):
        check_shape(name, bundle.entries[name].shape, shape)
        unread.remove(name)
        return np.zeros(shape, np.float32)

    monkeypatch.setattr(bundle, "read", zeros)
    model = bilm_tf.read_variables(tensorflow.CheckpointVariables(bundle), config)
    assert {name: w.shape for name, w in model.weights.items()} == weight_shapes(config)
    assert unread == {"lm/softmax/W", "lm/softmax/b"}
