"""A model that holds an `Elmo`, through `torch.export` and to ONNX."""

import os
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch

import elmo_fast
from elmo_fast import Encoder, batch_to_ids
from elmo_fast.checkpoints import native
from elmo_fast.cli import main
from tests.compat.support import Tagger, make_elmo
from tests.support.compare import assert_close
from tests.support.models import SENTENCES

pytestmark = pytest.mark.slow

EXAMPLE = batch_to_ids([["I", "ate", "it"], ["Yes"]])
OTHERS = [batch_to_ids(batch) for batch in ([*SENTENCES, []], [["Yes"]], [[], ["a", "b"], []])]
SHAPES = [{0: torch.export.Dim.DYNAMIC, 1: torch.export.Dim.DYNAMIC}]


def run_onnx(path, ids):
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    return session.run(None, {session.get_inputs()[0].name: ids.numpy()})


@pytest.mark.parametrize("do_layer_norm", [False, True])
def test_a_tagger_runs_on_other_shapes(tiny_model, tmp_path, do_layer_norm):
    tagger = Tagger(make_elmo(tiny_model, do_layer_norm=do_layer_norm)).eval()
    program = torch.export.export(tagger, (EXAMPLE,), dynamic_shapes=SHAPES).module()
    torch.onnx.export(tagger, (EXAMPLE,), tmp_path / "a.onnx", dynamic_shapes=SHAPES)
    assert tagger.elmo.backend == "cpu"
    for ids in OTHERS:
        assert_close(program(ids), tagger(ids), "peer")
        assert_close(run_onnx(tmp_path / "a.onnx", ids), tagger(ids), "peer")


def test_without_torchs_private_scan(tiny_model, tmp_path, monkeypatch):
    tagger = Tagger(make_elmo(tiny_model)).eval()
    monkeypatch.delattr(torch._higher_order_ops, "scan")
    monkeypatch.setitem(sys.modules, "torch._higher_order_ops.scan", None)
    program = torch.export.export(tagger, (EXAMPLE,), dynamic_shapes=SHAPES)
    monkeypatch.undo()
    assert "while_loop" in program.graph_module.code
    torch.onnx.export(program, f=tmp_path / "a.onnx")
    for ids in OTHERS:
        assert_close(program.module()(ids), tagger(ids), "peer")
        assert_close(run_onnx(tmp_path / "a.onnx", ids), tagger(ids), "peer")


@pytest.mark.parametrize("warm_up", [[], SENTENCES[2:4]], ids=["zero", "warm"])
def test_an_export_depends_on_no_earlier_call(tiny_model, warm_up):
    tagger = Tagger(make_elmo(tiny_model, stateful=True)).eval()
    tagger(batch_to_ids(SENTENCES[:2]))
    before = tagger.elmo._elmo_lstm._elmo_lstm._states
    if warm_up:
        tagger.elmo.warm_up_exports(warm_up)
    program = torch.export.export(tagger, (EXAMPLE,), dynamic_shapes=SHAPES)
    assert_close(tagger.elmo._elmo_lstm._elmo_lstm._states, before, "exact")
    unclipped = torch.cat([part[part.abs() < 3] for part in before])
    for shipped in program.constants.values():
        assert torch.isin(unclipped, shipped.float()).float().mean() < 0.01
    alone = Encoder(tiny_model, warm_up=warm_up or False).embed(SENTENCES, "average")
    expected = [tagger.head(torch.from_numpy(vectors)) for vectors in alone]
    for _ in range(2):
        rows = zip(program.module()(batch_to_ids(SENTENCES)), SENTENCES, strict=True)
        assert_close([row[: len(tokens)] for row, tokens in rows], expected, "peer")


@pytest.mark.parametrize("markers", [True, False])
def test_convert_writes_the_bilm_alone(tiny_model, tmp_path, markers):
    model, sentences = replace(tiny_model, sentence_markers=markers), [*SENTENCES, []]
    native.save(model, tmp_path / "model.safetensors")
    assert main(["convert", str(tmp_path), str(tmp_path / "out.onnx")]) == 0
    layers, mask = run_onnx(tmp_path / "out.onnx", batch_to_ids(sentences))
    found = [row[:, present] for row, present in zip(layers, mask, strict=True)]
    assert_close(found, Encoder(model).embed(sentences), "peer")
    assert not np.any(layers.swapaxes(1, 2)[~mask])
    written = (tmp_path / "out.onnx").read_bytes()
    for local in tmp_path, Path(elmo_fast.__file__).parent, Path(torch.__file__).parent:
        assert os.fsencode(local) not in written
    assert b'.py"' not in written
