"""A biLM loads by path from whatever a trainer saved, and no code in the file runs."""

import argparse
import collections
import json
import os
import pickle
import zipfile
from dataclasses import replace

import numpy as np
import pytest
import safetensors.torch
import torch

from benchmarks.seeded import seeded_model
from elmo_fast import Elmo, Encoder, ModelError
from elmo_fast.checkpoints import load_model
from elmo_fast.checkpoints.bilm_tf_options import options_from_config
from tests.checkpoints.editing import assert_same_model
from tests.compat.support import Tagger, make_elmo, mix
from tests.support.compare import assert_close
from tests.support.models import SENTENCES, TINY


class Settings(dict):
    """As Lightning keeps its hyperparameters."""


def with_extras(state):
    loop = []
    loop.append(loop)
    return {
        "state_dict": state,
        "hyper_parameters": Settings(rate=np.float32(0.1), flags=argparse.Namespace(a=1)),
        "words": collections.defaultdict(int, a=1),
        "recent": collections.deque([np.arange(3), {1, 2}, b"\xff", loop]),
        "optimizer_states": [{"state": {0: {"step": torch.tensor(3)}}}],
    }


@pytest.fixture
def tagger(tiny_model):
    return Tagger(make_elmo(tiny_model))


@pytest.mark.parametrize("as_zip", [True, False])
@pytest.mark.parametrize(
    "wrap",
    [lambda state: {"epoch": 3, "state_dict": state}, lambda state: (7, [state]), with_extras],
)
def test_nested_under_any_key(tagger, tiny_model, tmp_path, wrap, as_zip):
    torch.save(
        wrap(tagger.state_dict()), tmp_path / "a.ckpt", _use_new_zipfile_serialization=as_zip
    )
    assert_same_model(load_model(tmp_path / "a.ckpt"), tiny_model)
    assert_close(Encoder(tmp_path).embed(SENTENCES), Encoder(tiny_model).embed(SENTENCES), "exact")


@pytest.mark.parametrize("shards", [1, 2])
def test_a_hugging_face_trainers_folder(tagger, tiny_model, tmp_path, shards):
    items = list(tagger.state_dict().items())
    names = [f"model-{n + 1:05}-of-00002" for n in range(2)] if shards > 1 else ["model"]
    for number, name in enumerate(names):
        path = tmp_path / f"{name}.safetensors"
        safetensors.torch.save_file(dict(items[number::shards]), path, {"format": "pt"})
    torch.save({}, tmp_path / "optimizer.pt")
    (tmp_path / "config.json").write_text('{"model_type": "tagger"}')
    (tmp_path / "options.json").write_text(json.dumps(options_from_config(TINY)))
    assert_same_model(load_model(tmp_path), tiny_model)
    assert_close(
        mix(Elmo.from_state_dict(tmp_path, dropout=0, do_layer_norm=False)),
        mix(tagger.elmo),
        "float32",
    )
    if shards > 1:
        path.unlink()
        with pytest.raises(ModelError, match=f"{path.name} is missing"):
            load_model(tmp_path)


SAVERS = {
    "torch": torch.save,
    "old torch": lambda value, path: torch.save(value, path, _use_new_zipfile_serialization=False),
    "pickle": lambda value, path: path.write_bytes(pickle.dumps(value)),
}


@pytest.mark.parametrize("saver", SAVERS)
def test_a_whole_model_keeps_its_settings_and_its_mix(tmp_path, saver):
    model = seeded_model(replace(TINY, activation="tanh", cell_clip=0.5))
    tagger = Tagger(make_elmo(model, do_layer_norm=True, keep_sentence_boundaries=True))
    tagger.elmo.scalar_mix_0.gamma.data.fill_(2)
    SAVERS[saver](tagger, tmp_path / "tagger.bin")
    assert_same_model(load_model(tmp_path / "tagger.bin"), model)
    assert_close(mix(Elmo.from_state_dict(tmp_path / "tagger.bin")), mix(tagger.elmo), "float32")


class Call:
    def __init__(self, function, *arguments):
        self.parts = function, arguments

    def __reduce__(self):
        return self.parts


@pytest.mark.parametrize("saver", SAVERS)
def test_no_command_in_a_pickle_runs(tagger, tiny_model, tmp_path, saver):
    trace = tmp_path / "trace"
    command = Call(os.system, f"touch '{trace}'")
    calls = [
        command,
        Call(eval, f"open({str(trace)!r}, 'w')"),
        Call(torch.storage._load_from_bytes, pickle.dumps(command)),
    ]
    SAVERS[saver]({"before": calls, "model": tagger.state_dict()}, tmp_path / "a.pt")
    assert_same_model(load_model(tmp_path / "a.pt"), tiny_model)
    assert not trace.exists()
    pickle.loads(pickle.dumps(command))
    assert trace.exists()


def test_torchscript_is_refused(tmp_path, monkeypatch):
    torch.save(argparse.Namespace(), tmp_path / "a.pt")
    with zipfile.ZipFile(tmp_path / "a.pt", "a") as archive:
        archive.writestr("a/constants.pkl", b"")  # by which torch tells it
    monkeypatch.setattr(torch.jit, "load", lambda *_, **__: pytest.fail("it was loaded"))
    with pytest.raises(ModelError, match="TorchScript"):
        load_model(tmp_path / "a.pt")
