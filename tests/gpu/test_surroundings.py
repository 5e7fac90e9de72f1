"""The check and the copies work whatever else the user's program has done."""

import concurrent.futures.thread

import numpy as np
import pytest
import torch

from elmo_fast.backends import streams
from elmo_fast.backends.reference import ReferenceBackend
from elmo_fast.backends.trials import explain
from elmo_fast.engine import Engine, LayerSelection, Request
from tests.support.compare import assert_close
from tests.support.models import SENTENCES, reference_vectors
from tests.support.simulated_gpu import CUDA, SimulatedGpu


def test_the_checks_reference_is_not_rounded_by_torchs_setting(tiny_model, request):
    expected = reference_vectors(tiny_model, SENTENCES)
    products, before = torch.backends.mkldnn.matmul, torch.backends.mkldnn.matmul.fp32_precision
    request.addfinalizer(lambda: setattr(products, "fp32_precision", before))
    products.fp32_precision = "bf16"
    engine = Engine(ReferenceBackend.to_check_with(tiny_model.config, tiny_model.weights))
    assert {weight.dtype for weight in engine.backend._weights.values()} == {torch.float64}
    engine.start_after([])
    [block] = engine.embed(SENTENCES, Request(LayerSelection.parse("all", 3)))
    assert_close(list(block.views()), expected, "float32")


@pytest.mark.parametrize(
    "text", ["Triton Error [CUDA]: out of memory", "CUBLAS_STATUS_ALLOC_FAILED"]
)
def test_a_lack_of_memory_is_not_held_against_a_kernel(text):
    with pytest.raises(torch.OutOfMemoryError):
        explain(RuntimeError(text))


def test_a_result_crosses_after_the_main_thread_has_ended(monkeypatch):
    part = np.zeros(100, np.float32)
    with SimulatedGpu(), monkeypatch.context() as patches:
        patches.setattr(streams, "ThreadPoolExecutor", concurrent.futures.ThreadPoolExecutor)
        patches.setattr(concurrent.futures.thread, "_shutdown", True)
        streams.Streams(CUDA).download_parts(torch.ones(100, device=CUDA), [part])()
    assert part.tolist() == [1] * 100
