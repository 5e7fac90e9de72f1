"""From `Encoder`, through interpreted Triton and the emulated kernel, to the vectors."""

import ctypes
from functools import partial

import pytest

from benchmarks.expected import WrongResultError
from benchmarks.gpu_stages import stages
from benchmarks.seeded import seeded_model
from elmo_fast import Encoder
from elmo_fast.backends.choice import create_backend
from elmo_fast.backends.gpu import support
from elmo_fast.backends.gpu.backend import GpuBackend
from elmo_fast.backends.self_check import SelfCheck
from elmo_fast.backends.trials import Trials
from elmo_fast_kernels.small_batch import MOST_STEPS
from tests.cuda.emulation import needs_interpreter
from tests.gpu.models import QUICK, gpu_encoder, only_paths
from tests.gpu.stand_ins import StandIns
from tests.support.compare import assert_close
from tests.support.gpu import DEVICE
from tests.support.models import reference_vectors
from tests.support.simulated_gpu import CUDA, SimulatedGpu

pytestmark = [needs_interpreter, pytest.mark.filterwarnings("error:.*persistent LSTM")]

SENTENCES = [["Yes"], ["The", "old", "bank", "of", "the", "river"], ["a", "b"], ["No"]]


def test_small_batches_and_tails_of_few_rows(emulator, monkeypatch, tiny_model, tiny_folder):
    monkeypatch.setenv("ELMO_FAST_PERSISTENT_ROWS", "2")
    encoder = gpu_encoder(tiny_folder)
    expected = reference_vectors(tiny_model, SENTENCES)
    layers = tiny_model.config.lstm_layers

    emulator.calls.clear()
    with only_paths(encoder, "plain launches, persistent"):
        assert_close(encoder.embed(SENTENCES[1:3]), expected[1:3], "gpu float16")
    assert emulator.calls == [[2, 2, 1, 1, 1, 1]] * layers

    # As in a larger batch: the first step has four rows, so it is the stepped path's.
    encoder._engine.backend.small = None
    emulator.calls.clear()
    assert_close(encoder.embed(SENTENCES), expected, "gpu float16")
    assert emulator.calls == [[2, 1, 1, 1, 1]] * layers


@pytest.mark.slow
def test_one_graph_replays_the_kernel_for_sentences_of_any_length(emulator, monkeypatch):
    model, gpu = seeded_model(QUICK), SimulatedGpu()
    monkeypatch.setattr(support, "check_device", lambda device: None)
    monkeypatch.setenv("ELMO_FAST_PERSISTENT_ROWS", "64")
    monkeypatch.setattr("elmo_fast.backends.gpu.stepped.GRAPH_STEPS", (1,))
    monkeypatch.setattr(emulator, "run_layer", partial(gpu.queue, emulator.run_layer))
    with gpu:
        encoder = Encoder(model, backend="gpu", device=CUDA, compute_type="float16")
        encoder.embed(SENTENCES)
        for sentence in SENTENCES[:3]:
            gpu.reset_counts()
            with only_paths(encoder, "one graph, persistent"):
                results = encoder.embed([sentence])
            assert (gpu.uploads, gpu.replays, gpu.launches) == (1, 1, [])
            assert emulator.calls[-1] == [1] * len(sentence)
            assert_close(results, reference_vectors(model, [sentence]), "gpu float16")


@pytest.mark.slow
def test_tensorflows_outputs_with_carried_state(emulator, monkeypatch, tensorflow_set):
    monkeypatch.setenv("ELMO_FAST_PERSISTENT_ROWS", "3")
    tensorflow_set.keep_first(3)
    model = tensorflow_set.model
    backend = create_backend(model.config, model.weights, "gpu", "cpu", "float16")
    emulator.calls.clear()
    actual = tensorflow_set.run_carrying_state(backend)
    assert_close(actual, tensorflow_set.expected, "gpu float16")
    assert [steps[0] for steps in emulator.calls] == [3] * len(actual) * model.config.lstm_layers


def test_the_sanitized_program_launches_each_instance(emulator, monkeypatch):
    StandIns(monkeypatch)
    stages.check_each_instance("cpu")
    assert emulator.machine.launches == 3
    monkeypatch.setattr("elmo_fast.backends.gpu.persistent.extension.load", lambda: None)
    with pytest.raises(WrongResultError, match="extension is not built"):
        stages.check_each_instance("cpu")


def test_new_weights_reach_the_kernel(emulator, monkeypatch):
    monkeypatch.setenv("ELMO_FAST_PERSISTENT_ROWS", "2")
    encoder, other = gpu_encoder(seeded_model(QUICK)), seeded_model(QUICK, seed=1)
    encoder._engine.backend.load(other.weights)
    encoder._engine.start_after([])
    with only_paths(encoder, "plain launches, persistent"):
        actual = encoder.embed(SENTENCES[2:])
    assert_close(actual, reference_vectors(other, SENTENCES[2:]), "gpu float16")


@pytest.mark.slow
@pytest.mark.parametrize("fault", [None, "one wrong number", "a refused launch"])
def test_the_self_check_on_the_emulated_kernel(emulator, monkeypatch, fault):
    run_layer, check = emulator.run_layer, SelfCheck(QUICK)

    def run_faulty(*arguments, **layer):
        if fault == "a refused launch":
            emulator.machine.usable_multiprocessors = 0
        run_layer(*arguments, **layer)
        ctypes.c_float.from_address(layer["cell"][0]).value += 1 if fault else 0

    monkeypatch.setattr(emulator, "run_layer", run_faulty)
    StandIns(monkeypatch)
    backend = GpuBackend(QUICK, check.weights, DEVICE, "float16", {})
    choices = {"persistent_rows": 9, "small_batches": True}
    reason = Trials(backend, check).fault(choices, check.everything)
    assert (reason is None) == (fault is None), reason
    assert fault or max(map(len, emulator.calls)) == MOST_STEPS


@pytest.mark.slow
def test_float32_stays_on_the_stepped_path(emulator, monkeypatch, tiny_folder):
    monkeypatch.setenv("ELMO_FAST_PERSISTENT_ROWS", "2")
    Encoder(tiny_folder, backend="gpu", device="cpu", compute_type="float32").embed("Yes")
    assert emulator.machine.calls == 0
