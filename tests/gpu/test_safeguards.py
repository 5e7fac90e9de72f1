"""Overflow and unsuitable devices are never silent."""

import sys
from dataclasses import replace
from unittest import mock

import numpy as np
import pytest
import torch

from benchmarks.seeded import seeded_model
from elmo_fast import Encoder
from elmo_fast.backends import choice
from elmo_fast.backends.float16 import float16_obstacle
from elmo_fast.backends.gpu import persistent, small_batches, support
from elmo_fast.backends.reference import ReferenceBackend
from elmo_fast.engine import Engine, LayerSelection
from elmo_fast.errors import BackendError
from elmo_fast.model import weights as names
from tests.gpu.models import QUICK, SHORT, gpu_backend, gpu_encoder
from tests.support.compare import assert_close
from tests.support.gpu import INTERPRETED
from tests.support.models import reference_vectors

# numpy's, from inside the interpreter
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

CUDA = torch.device("cuda", 0)


@pytest.fixture
def model():
    return seeded_model(QUICK)


def make_z_overflow(model, projection_scale):
    """The letter's pooled convolutions pass 65,504, though no weight does."""
    model.weights[names.CHAR_TABLE][ord("Z") + 1] *= 2e4
    model.weights[names.convolution_names(2).weight].mul_(10)
    model.weights[names.TOKEN_PROJECTION.weight].mul_(projection_scale)


def test_a_token_that_overflows_is_marked_and_can_be_redone_in_float32(model):
    make_z_overflow(model, 1e-3)
    backend = gpu_backend(model, "float16")
    ids = model.vocabulary.ids(["a", "Z", "b"])
    assert backend.encode_tokens(ids).isnan().any(1).tolist() == [False, True, False]
    reference = ReferenceBackend(model.config, model.weights, torch.device("cpu"), "float32")
    assert_close(backend.encode_tokens_in_float32(ids), reference.encode_tokens(ids), "float32")


@pytest.mark.parametrize(
    ("cache_bytes", "small", "reruns"), [(None, True, 1), (None, False, 1), (0, False, 2)]
)
def test_an_overflow_is_found_with_the_results_and_run_again(model, cache_bytes, small, reruns):
    make_z_overflow(model, 1e-3)
    encoder = gpu_encoder(model, compute_type="float16", cache_bytes=cache_bytes)
    backend = encoder._engine.backend
    backend.small = backend.small if small else None
    redone = backend.encode_tokens_in_float32 = mock.Mock(wraps=backend.encode_tokens_in_float32)
    text = [["Z", "a"], ["Z"]]  # frequent enough for its products to be kept
    expected = reference_vectors(model, text)
    top = np.stack([vectors[-1].max(0) for vectors in expected])
    assert_close(encoder.encode(text, "top", "max"), top, "gpu float16")
    assert_close(encoder.embed(text), expected, "gpu float16")
    assert [len(call.args[0].characters) for call in redone.call_args_list] == [1] * reruns


def test_an_overflow_never_reaches_a_carried_state(model):
    make_z_overflow(model, 1e-3)
    engine = Engine(gpu_backend(model, "float16"))
    arguments = engine.read_text([["Z"]]), LayerSelection(((1,),)), engine.zero_state()
    assert all(part.isfinite().all() for part in engine.run_carrying(*arguments)[1])


def test_a_vector_beyond_float16_is_an_error(model):
    make_z_overflow(model, 10)
    encoder = gpu_encoder(model, compute_type="float16")
    for _ in range(2):  # the table holds the token by now
        with pytest.raises(BackendError, match="use compute_type='float32'"):
            encoder.embed("a Z", 0)


def test_weights_beyond_float16(model):
    model.weights[names.CHAR_TABLE][ord("Z") + 1] = -1e5
    with pytest.raises(BackendError, match=r"_char_embedding_weights.*compute_type='float32'"):
        gpu_backend(model, "float16")
    assert gpu_backend(model, "auto").compute_type == "float32"


def test_an_unclipped_lstm_that_could_pass_float16():
    model = seeded_model(replace(QUICK, projection_clip=None))
    assert float16_obstacle(model.config, model.weights) is None
    model.weights[names.lstm_names(0, 1).projection][3] = 5e3
    assert "LSTM's outputs" in float16_obstacle(model.config, model.weights)
    assert float16_obstacle(QUICK, model.weights) is None


@pytest.mark.parametrize("compute_type", ["bfloat16", "int8"])
def test_other_compute_types_are_refused(model, compute_type):
    with pytest.raises(BackendError, match="choose from float16, float32"):
        gpu_encoder(model, compute_type=compute_type)


def test_a_call_from_a_signal_handler_cannot_spoil_the_one_that_it_interrupts(model, monkeypatch):
    encoder, real = gpu_encoder(model), small_batches.write_request

    def interrupted(*args):
        with pytest.raises(BackendError, match="in the middle of a call"):
            encoder.embed("a")
        return real(*args)

    monkeypatch.setattr(small_batches, "write_request", interrupted)
    assert_close(encoder.embed(SHORT[:1]), reference_vectors(model, SHORT[:1]), "gpu float16")


@pytest.fixture
def card(monkeypatch):
    """Makes `check_device` see a compiling Triton, and one card of the given capability."""

    def install(capability, hip=None):
        monkeypatch.setattr("elmo_fast_kernels.tiles.INTERPRETED", False)
        monkeypatch.setattr(torch.version, "hip", hip)
        monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
        monkeypatch.setattr(torch.cuda, "get_device_name", lambda device: "Card")
        monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: capability)
        monkeypatch.setattr(persistent, "describe", lambda config, device: f"{config.cell_dim}")

    return install


def test_an_old_card_is_refused_with_the_reason(model, card):
    card((7, 5))
    with pytest.raises(BackendError, match=r"Card has compute capability 7\.5.*need 8\.0"):
        choice.create_backend(model.config, model.weights, "gpu", CUDA)
    assert support.describe()[0].startswith(
        "not available, because Card has compute capability 7.5"
    )


def test_an_amd_card_is_refused(card):
    card((9, 4), hip="6.4")
    with pytest.raises(BackendError, match="AMD"):
        support.check_device(CUDA)


def test_describe_names_the_card_and_each_plan(card):
    card((8, 0))
    first, *plans = support.describe()
    assert "cuda:0, Card, compute capability 8.0" in first
    assert plans == ["LSTM, small: 1024", "LSTM, medium: 2048", "LSTM, original: 4096"]


def test_the_cpu_is_refused_without_the_interpreter(model, card):
    card((9, 0))
    with pytest.raises(BackendError, match=r"without CUDA|sees no GPU|choose device='cuda'"):
        Encoder(model, backend="gpu", device="cpu")


@pytest.mark.skipif(not INTERPRETED, reason="needs the interpreter")
def test_the_interpreter_is_refused_on_a_gpu():
    with pytest.raises(BackendError, match="TRITON_INTERPRET is set"):
        support.check_device(CUDA)


def test_a_missing_or_old_triton_is_named(model, monkeypatch):
    monkeypatch.setattr("triton.__version__", "3.5.1")
    assert "Triton is 3.5.1" in support.describe()[0]
    monkeypatch.setitem(sys.modules, "triton", None)
    assert "pip install triton" in support.describe()[0]
    with pytest.raises(BackendError, match="pip install triton"):
        gpu_encoder(model)
