"""What a card without Triton gets, and each way of falling back, on the simulated GPU."""

import warnings
from dataclasses import replace

import pytest
import torch

from benchmarks.seeded import seeded_model
from elmo_fast import Encoder
from elmo_fast.backends import choice, pytorch, tuning_store
from elmo_fast.backends.gpu import support
from elmo_fast.backends.pytorch import backend, lstm, token_encoder
from elmo_fast.backends.pytorch.backend import TunedBackend
from elmo_fast.backends.reference import ReferenceBackend
from elmo_fast.backends.tuning import Tuner
from elmo_fast.errors import BackendError
from elmo_fast.model import weights as names
from tests.compat.support import make_elmo
from tests.support import simulated_gpu
from tests.support.compare import assert_close
from tests.support.gpu import empty_the_tuning_store
from tests.support.models import SENTENCES, TINY, random_sentences, reference_vectors

pytest.importorskip("triton")  # the simulator's own need

pytestmark = pytest.mark.filterwarnings("error:elmo_fast")


@pytest.fixture
def model():
    return seeded_model(replace(TINY, cell_dim=16, lstm_layers=1))


@pytest.fixture(autouse=True)
def card(monkeypatch, tmp_path):
    """A T4."""

    def too_old():
        raise BackendError("its kernels need 8.0 or later")

    monkeypatch.setattr(support, "check_triton", too_old)
    empty_the_tuning_store(monkeypatch, tmp_path)
    monkeypatch.setattr(choice, "_warned", set())
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: (7, 5))
    with simulated_gpu.SimulatedGpu() as simulated:
        yield simulated


@pytest.fixture
def one_bucket(monkeypatch):
    """The simulator is slow, and each bucket has its graphs and its check."""
    for module in lstm, backend:
        monkeypatch.setattr(module, "GRAPH_ROWS", (8,))


def on_card(model, backend="torch", **settings):
    return Encoder(model, backend=backend, device="cuda", **settings)


def assert_right(encoder, model, kind):
    assert type(encoder._engine.backend) is kind
    tolerance = {"float32": "float32", "float16": "gpu float16"}[encoder.compute_type]
    assert_close(encoder.embed(SENTENCES[:3]), reference_vectors(model, SENTENCES[:3]), tolerance)


def test_auto_takes_float16_and_a_fixed_set_of_graphs(model, card):
    with pytest.warns(UserWarning, match=r"torch back end.*8\.0 or later") as caught:
        encoder = on_card(model, "auto")
    assert len(caught) == 1
    assert (encoder.backend, encoder.compute_type) == ("torch", "float16")
    assert_right(encoder, model, TunedBackend)

    graphs = card.graphs
    encoder.embed(random_sentences(150, 9))
    assert card.graphs == graphs
    card.reset_counts()
    encoder.embed([["new"] * 21])
    assert card.replays == 6
    assert {wait.kind for wait in card.waits} == {"event"}  # for the results, and nothing else


@pytest.mark.usefixtures("one_bucket")
class TestChoice:
    @pytest.mark.parametrize("cause", ["no tensor cores", "a huge weight"])
    def test_auto_stays_in_float32(self, model, monkeypatch, cause):
        if cause == "no tensor cores":
            monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: (6, 0))
        else:
            model.weights[names.CHAR_TABLE][0] = 1e5
        with pytest.warns(UserWarning, match="torch back end"):
            assert on_card(model, "auto").compute_type == "float32"

    def test_elmo_under_bfloat16_takes_float16(self, model):
        elmo = make_elmo(model).bfloat16()
        with pytest.warns(UserWarning, match="torch back end"):
            assert (elmo.to("cuda").backend, elmo.compute_type) == ("torch", "float16")

    def test_asked_for_by_name_it_is_float32(self, model):
        encoder = on_card(model)
        assert encoder.compute_type == "float32"
        assert_right(encoder, model, TunedBackend)

    def test_the_cpu_keeps_the_reference(self, model):
        assert_right(Encoder(model, backend="torch", device="cpu"), model, ReferenceBackend)


@pytest.mark.usefixtures("one_bucket")
@pytest.mark.slow
class TestFallingBack:
    def test_a_failed_capture_gives_one_warning(self, model, card):
        card.spoilt_captures = 1000
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            assert_right(on_card(model), model, TunedBackend)
        assert ["CUDA graph failed" in str(warning.message) for warning in caught] == [True]
        assert not tuning_store.folder().exists()  # its graphs have not been checked
        assert card.replays == 0

    def test_graphs_that_replay_wrongly_are_dropped(self, model, card, monkeypatch):
        monkeypatch.setattr(card.driver, "cuGraphLaunch", lambda graph, stream: 0)
        with pytest.warns(UserWarning, match="without its CUDA graphs: its LSTM failed"):
            encoder = on_card(model)
        assert_right(encoder, model, TunedBackend)

    @pytest.mark.parametrize(
        ("module", "name", "spoilt", "reason"),
        [
            (lstm, "run_steps", lambda *arguments: None, "its LSTM failed"),
            (lstm, "_last_positions", lambda rows: 0 * rows[: rows[0]], "final state failed"),
            (token_encoder.torch, "lerp", lambda a, b, weight: a, "its token encoder failed"),
            (token_encoder.torch, "lerp", lambda *parts: torch.ones(2).view(3), "is invalid"),
        ],
    )
    def test_anything_else_leads_to_the_reference(
        self, model, monkeypatch, module, name, spoilt, reason
    ):
        monkeypatch.setattr(module, name, spoilt)
        with pytest.warns(UserWarning, match=f"runs the plain reference.*{reason}"):
            encoder = on_card(model, compute_type="float16")
        assert encoder.compute_type == "float32"
        assert_right(encoder, model, ReferenceBackend)

    def test_float16_for_a_model_beyond_it(self, model):
        model.weights[names.CHAR_TABLE][ord("Y") + 1] = 1e5
        with pytest.warns(UserWarning, match="in float32.*float16 would overflow"):
            encoder = on_card(model, compute_type="float16")
        assert_right(encoder, model, ReferenceBackend)


@pytest.mark.parametrize("rows", lstm.GRAPH_ROWS)
@pytest.mark.parametrize("steps", lstm.GRAPH_STEPS)
def test_the_check_reaches_every_graph(model, monkeypatch, rows, steps):
    def run_steps(layer, gates, step_rows, *buffers):
        wrong = step_rows == [rows] * steps
        real(layer._replace(recurrent=layer.input) if wrong else layer, gates, step_rows, *buffers)

    real = lstm.run_steps
    monkeypatch.setattr(lstm, "run_steps", run_steps)
    with pytest.warns(UserWarning, match="without its CUDA graphs"):
        Tuner(model.config, model.weights, torch.device("cpu")).create(
            [pytorch.contender()], "float32"
        )
