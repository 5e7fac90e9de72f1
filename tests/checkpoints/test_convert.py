import multiprocessing
import os
import re
import resource
import sys

import h5py
import pytest

from benchmarks.seeded import seeded_model
from elmo_fast import Encoder
from elmo_fast.checkpoints import load_model
from elmo_fast.cli import main
from tests.checkpoints.bilm_tf_models import BILM_TF, CASES, write_bilm_tf
from tests.checkpoints.editing import assert_same_model, contents, zipped
from tests.checkpoints.many_langs_models import MANY_LANGS
from tests.support.compare import assert_close
from tests.support.models import write_folder
from tests.support.outside_data import outside_path

BILM_TF_FORMAT = "--format=bilm-tf"
each_format = pytest.mark.parametrize("file_format", ["--format=safetensors", BILM_TF_FORMAT])


def convert(*arguments):
    return main(["convert", *map(str, arguments)])


@pytest.fixture
def out(tmp_path):
    return tmp_path / "new" / "out"


@pytest.mark.parametrize("case", BILM_TF.cases)
def test_bilm_tf_round_trip_is_exact(tmp_path, out, case):
    source = write_bilm_tf(tmp_path / "source", case)
    assert convert(source, tmp_path / "middle.safetensors") == 0
    assert convert(tmp_path / "middle.safetensors", out, BILM_TF_FORMAT) == 0
    for converted in (tmp_path / "middle.safetensors", out):
        assert_same_model(load_model(converted), load_model(source))


@pytest.mark.parametrize("case", MANY_LANGS.cases)
def test_many_langs_to_safetensors(tmp_path, out, capsys, case):
    source = MANY_LANGS.write(tmp_path / "source", case)
    assert convert(source, out) == 0
    assert capsys.readouterr() == (f"{out / 'model.safetensors'}\n", "")
    assert list(contents(out)) == ["model.safetensors"]
    assert_same_model(load_model(out), load_model(source))


def test_tensorflows_file_comes_back(tensorflow_set, out):
    assert convert(tensorflow_set.folder, out, BILM_TF_FORMAT) == 0
    files = []
    for path in (out / "weights.hdf5", tensorflow_set.folder / "lm_weights.hdf5"):
        with h5py.File(path, "r") as file:
            names = []
            file.visit(names.append)
            files.append({n: file[n][...] for n in names if isinstance(file[n], h5py.Dataset)})
    assert list(files[0]) == list(files[1])
    assert_close(*(list(tensors.values()) for tensors in files), "float32")


@each_format
def test_from_an_archived_allennlp_model(out, file_format):
    archive = outside_path("allennlp-fixture", "tagger-model.tar.gz")
    options = archive.with_name("options.json")
    assert convert(archive, out, file_format, "--options-file", options) == 0
    encoders = Encoder(out, backend="torch"), Encoder.from_files(options, archive, backend="torch")
    vectors = (encoder.embed(BILM_TF.sentences, "learned") for encoder in encoders)
    assert_close(*vectors, "float32")


def test_from_a_url(server, folder, model, out):
    server.files["/212.zip"] = zipped(contents(folder))
    assert convert(f"{server.url}/212.zip", out) == 0
    assert_same_model(load_model(out), model)


def test_options_file(folder, model, out):
    options = (folder / "options.json").rename(folder.with_name("settings.txt"))
    assert convert(folder / "weights.hdf5", out, "--options-file", options) == 0
    assert_same_model(load_model(out), model)


def test_bilm_tf_cannot_hold_dictionaries(many_langs_folder, out, capsys):
    assert convert(many_langs_folder, out, BILM_TF_FORMAT) == 1
    assert "cannot hold a model with its own dictionaries" in capsys.readouterr().err
    assert not out.parent.exists()


@pytest.mark.filterwarnings("always")
@pytest.mark.parametrize(
    ("case", "unable"),
    [
        ("released_settings", []),
        ("no_token_projection", []),
        ("no_lstm_projection", []),
        ("width_20", ["AllenNLP"]),
        ("no_residuals", ["AllenNLP"]),
    ],
)
def test_warning_names_the_programs_that_cannot_run_the_result(tmp_path, out, capsys, case, unable):
    assert convert(write_bilm_tf(tmp_path / "source", case), out, BILM_TF_FORMAT) == 0
    assert [line.split()[2] for line in capsys.readouterr().err.splitlines()] == unable


def test_warning_about_a_projection_that_bilm_tf_would_skip(tmp_path, out, capsys):
    source = write_folder(seeded_model(CASES["no_token_projection"]), tmp_path / "source")
    assert convert(source, out, BILM_TF_FORMAT) == 0
    assert "warning: bilm-tf cannot run these files" in capsys.readouterr().err


@each_format
@pytest.mark.parametrize("depth", [0, 1])
def test_a_folders_model_is_never_hidden(folder, many_langs_folder, capsys, file_format, depth):
    output = many_langs_folder
    if depth:
        (output := folder.with_name("models")).mkdir()
        many_langs_folder.rename(output / "zhs")
    before = set(output.rglob("*"))
    assert convert(folder, output, file_format, "--overwrite") == 1
    assert "already holds the model" in capsys.readouterr().err
    assert set(output.rglob("*")) == before


def test_a_file_may_be_named_in_the_models_own_folder(folder, model):
    assert convert(folder, folder / "copy.safetensors") == 0
    assert_same_model(load_model(folder / "copy.safetensors"), model)


def test_a_folder_named_like_its_format(tmp_path):
    assert convert("demo", tmp_path / "my.bilm-tf", BILM_TF_FORMAT) == 0
    assert list(contents(tmp_path / "my.bilm-tf")) == [
        "options.json",
        "softmax.safetensors",
        "weights.hdf5",
    ]
    assert_same_model(load_model(tmp_path / "my.bilm-tf"), load_model("demo"))


@each_format
def test_the_tokenizer_is_stored_kept_and_changed(folder, tmp_path, file_format):
    def stored(source, name, *flags):
        assert convert(source, tmp_path / name, file_format, *flags) == 0
        model = load_model(tmp_path / name)
        return model.tokenizer, model.language

    assert stored(folder, "none") == (None, None)
    assert stored(folder, "a", "--tokenizer=moses", "--language=de") == ("moses", "de")
    assert stored(tmp_path / "a", "b") == ("moses", "de")
    assert stored(tmp_path / "b", "c", "--language=fr") == ("moses", "fr")
    assert stored(tmp_path / "c", "d", "--tokenizer=protein") == ("protein", None)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--language=de"], "--language goes with --tokenizer"),
        (["--tokenizer=moses", "--language=klingon"], "has no language 'klingon'"),
        (["--format=onnx", "--tokenizer=words"], "leave out --tokenizer"),
    ],
)
def test_an_option_that_would_have_no_effect_is_refused(folder, out, capsys, flags, message):
    assert convert(folder, out, *flags) == 1
    assert message in capsys.readouterr().err
    assert not out.parent.exists()


@each_format
def test_existing_output_needs_overwrite(folder, model, out, capsys, file_format):
    assert convert(write_bilm_tf(out.with_name("first"), "tanh"), out, file_format) == 0
    before = contents(out)
    assert convert(folder, out, file_format) == 1
    assert "add --overwrite" in capsys.readouterr().err
    assert contents(out) == before
    assert convert(folder, out, file_format, "--overwrite") == 0
    assert_same_model(load_model(out), model)


@each_format
@pytest.mark.parametrize("link", [None, os.symlink, os.link])
def test_the_model_is_never_written_over(folder, out, capsys, file_format, link):
    assert convert(folder, out, file_format) == 0
    before, source = contents(out), out.with_name("linked") if link else out
    if link:
        source.mkdir()
        for path in out.iterdir():
            link(path, source / path.name)
    assert convert(source, out, file_format, "--overwrite") == 1
    assert "both the input and the output" in capsys.readouterr().err
    assert contents(out) == before


def test_the_options_file_is_never_written_over(folder, out, capsys):
    assert convert(folder, out, BILM_TF_FORMAT) == 0
    flags = BILM_TF_FORMAT, "--overwrite", "--options-file", out / "options.json"
    assert convert(folder / "weights.hdf5", out, *flags) == 1
    assert "options.json is both the input and the output" in capsys.readouterr().err


@each_format
def test_full_disk_leaves_the_existing_output(folder, out, capfd, file_format):
    def convert_with_little_room():
        resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))
        sys.exit(convert(folder, out, file_format, "--overwrite"))

    assert convert(write_bilm_tf(out.with_name("first"), "tanh"), out, file_format) == 0
    before = contents(out)
    process = multiprocessing.get_context("fork").Process(target=convert_with_little_room)
    process.start()
    process.join()
    assert process.exitcode == 1
    assert re.fullmatch("elmo-fast: error: .*could not be written.*", capfd.readouterr().err, re.S)
    assert contents(out) == before


@pytest.mark.parametrize(
    "arguments",
    [
        *([name] for name in ("out.hdf5", "out.pt", "out.ONNX", "out.tar.gz")),
        *([name, BILM_TF_FORMAT] for name in ("out.hdf5", "out.safetensors", "out.zip")),
    ],
)
def test_output_that_does_not_fit_the_format(folder, tmp_path, capsys, arguments):
    assert convert(folder, tmp_path / arguments[0], *arguments[1:]) == 1
    assert "expected a folder" in capsys.readouterr().err
