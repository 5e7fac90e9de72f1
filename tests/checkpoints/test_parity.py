"""Every variation of both formats, on every back end, against the program that defines it."""

import os
from dataclasses import replace

import pytest

from elmo_fast import Encoder
from elmo_fast.checkpoints import load_model
from elmo_fast.model.config import Config
from tests.checkpoints.bilm_tf_models import BILM_TF
from tests.checkpoints.many_langs_models import CHARACTERS, MANY_LANGS, WORDS
from tests.support.compare import assert_close
from tests.support.models import reference_vectors

PEERS = {peer.name: peer for peer in (BILM_TF, MANY_LANGS)}
TOLERANCES = {"bilm_tf": "tensorflow", "many_langs": "peer"}
CASES = [f"{name}-{case}" for name, peer in PEERS.items() for case in peer.cases]


@pytest.fixture(scope="module", params=CASES)
def case(request, tmp_path_factory):
    name, case = request.param.split("-")
    peer = PEERS[name]
    folder = peer.write(tmp_path_factory.mktemp(name) / case, case)
    return folder, peer.sentences, peer.vectors(case), TOLERANCES[name]


def check_encoder(case, backend, **settings):
    folder, sentences, expected, tolerance = case
    encoder = Encoder(folder, backend=backend, compute_type="float32", **settings)
    assert encoder.backend == backend
    assert_close(encoder.embed(sentences), expected, tolerance)


def test_reference(case):
    folder, sentences, expected, tolerance = case
    assert_close(reference_vectors(load_model(folder), sentences), expected, tolerance)


def test_torch(case):
    check_encoder(case, "torch", device="cpu")


def test_cpu(case, cpu_isa):
    check_encoder(case, "cpu")


@pytest.mark.parametrize(
    "case",
    [
        name if name == "many_langs-smallest" else pytest.param(name, marks=pytest.mark.slow)
        for name in CASES
        if "many_langs" in name or "projection" in name
    ],
    indirect=True,
)
def test_gpu(case):
    """In Triton's interpreter, where there is no GPU."""
    pytest.importorskip("triton")
    check_encoder((*case[:-1], "gpu float32"), "gpu")


def live(name):
    if not os.environ.get(PEERS[name].variable):
        pytest.skip(f"{PEERS[name].variable} is not set")
    return PEERS[name]


@pytest.mark.slow
@pytest.mark.parametrize("name", PEERS)
def test_recording_is_what_the_peer_gives(name, tmp_path):
    peer = live(name)
    peer.run_cases(tmp_path / "live.npz")
    for case in peer.cases:
        assert_close(
            peer.vectors(case, tmp_path / "live.npz"), peer.vectors(case), TOLERANCES[name]
        )


@pytest.mark.slow
def test_many_langs_at_the_released_size_with_no_architecture_file(tmp_path):
    peer = live("many_langs")
    config = replace(
        Config(), char_count=len(CHARACTERS), char_dim=50, word_count=len(WORDS), word_dim=100
    )
    folder = peer.write(tmp_path / "model", config)
    next(folder.glob("cnn_*.json")).unlink()
    peer.run({"released": folder}, tmp_path / "live.npz")
    expected = peer.vectors("released", tmp_path / "live.npz")
    for backend in ("torch", "cpu"):
        check_encoder((folder, peer.sentences, expected, "peer"), backend, device="cpu")
