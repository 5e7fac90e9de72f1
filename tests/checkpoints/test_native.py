"""Our own format. The files in `data` are version 1 as released: never write them again."""

import json
import os

import numpy as np
import pytest
from safetensors import safe_open
from safetensors.numpy import save_file

from elmo_fast import Encoder, ModelError
from elmo_fast.checkpoints import load_model, native
from elmo_fast.model.weights import TOKEN_PROJECTION
from tests.checkpoints.bilm_tf_models import BILM_TF
from tests.checkpoints.many_langs_models import MANY_LANGS
from tests.checkpoints.peers import DATA
from tests.support.compare import assert_close

BIAS = TOKEN_PROJECTION.bias
BYTES, DICTIONARIES = (DATA / f"version_1_{kind}.safetensors" for kind in ("bytes", "dictionaries"))


@pytest.mark.parametrize(
    ("path", "peer", "case"),
    [(BYTES, BILM_TF, "released_settings"), (DICTIONARIES, MANY_LANGS, "smallest")],
)
def test_version_1_gives_the_vectors_of_the_model_it_was_converted_from(path, peer, case):
    assert_close(Encoder(path, backend="torch").embed(peer.sentences), peer.vectors(case), "peer")


def test_saved_file_has_the_usual_permissions(model, tmp_path):
    native.save(model, tmp_path / "saved")
    (tmp_path / "usual").touch()
    assert (tmp_path / "saved").stat().st_mode == (tmp_path / "usual").stat().st_mode


def test_model_does_not_depend_on_its_file_once_loaded(model, tmp_path):
    native.save(model, tmp_path / "saved")
    loaded = load_model(tmp_path / "saved")
    with (tmp_path / "saved").open("r+b") as file:
        file.write(bytes(os.path.getsize(file.name)))
    assert_close(loaded.weights[BIAS], model.weights[BIAS], "exact")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda d, t: d.update(version=4, config=None), "written by a later elmo_fast"),
        (lambda d, t: d.pop("version"), "the key 'version' is missing"),
        (lambda d, t: d["config"].update(cell_dim=10**12), "cell_dim is 1000000000000"),
        (lambda d, t: d["config"].update(colour="red"), "the settings are malformed"),
        (lambda d, t: d["config"].update(lstm_layers=1), "holds .*layer_1.* has no place"),
        (lambda d, t: d["vocabulary"].update(kind="bytes"), "'bytes' does not fit"),
        (lambda d, t: d["vocabulary"]["words"].update(cat=99), "words: 'cat' has id 99"),
        (lambda d, t: d["vocabulary"]["characters"].pop("<pad>"), "no entry for <pad>"),
        (lambda d, t: t.pop(BIAS), rf"{BIAS}, of shape \(4,\), is missing"),
        (lambda d, t: t.update({BIAS: t[BIAS][1:]}), r"\(3,\), but the model needs \(4,\)"),
        (lambda d, t: t.update({BIAS: t[BIAS] + np.inf}), f"{BIAS} holds NaN or infinity"),
        (lambda d, t: t.update({BIAS: t[BIAS].astype(np.int32)}), f"{BIAS} holds I32"),
    ],
)
def test_inconsistent_file(tmp_path, change, message):
    with safe_open(DICTIONARIES, framework="numpy") as file:
        description = json.loads(file.metadata()["elmo_fast"])
        tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    change(description, tensors)
    save_file(tensors, tmp_path / "model.safetensors", {"elmo_fast": json.dumps(description)})
    with pytest.raises(ModelError, match=rf"model\.safetensors: .*{message}"):
        load_model(tmp_path / "model.safetensors")


def test_safetensors_from_another_program(tmp_path):
    save_file({"weight": np.ones(3)}, tmp_path / "model.safetensors")
    with pytest.raises(ModelError, match="holds no ELMo biLM"):
        load_model(tmp_path)


@pytest.mark.parametrize("length", [0, 100, -1])
def test_truncated_file(tmp_path, length):
    (tmp_path / "model.safetensors").write_bytes(BYTES.read_bytes()[:length])
    with pytest.raises(ModelError, match=r"model\.safetensors: not a whole safetensors file"):
        load_model(tmp_path)
