"""The whole back end on simulated streams: graphs replay, and all work runs as late as it may."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from benchmarks.seeded import seeded_model
from elmo_fast import Encoder
from elmo_fast.backends import streams
from elmo_fast.backends.choice import create_backend
from elmo_fast.backends.gpu import input_products, small_batches, stepped
from elmo_fast.backends.gpu.backend import GpuBackend
from elmo_fast.backends.self_check import SelfCheck
from elmo_fast.engine import LayerSelection, Request, engine, token_table
from tests.gpu.models import QUICK, SHORT, only_paths
from tests.support.compare import assert_close
from tests.support.models import reference_vectors
from tests.support.simulated_gpu import CUDA

pytestmark = pytest.mark.slow

MODEL = seeded_model(QUICK)
EXPECTED = reference_vectors(MODEL, SHORT)
ALL = LayerSelection.parse("all", QUICK.num_layers)


@pytest.fixture
def gpu(simulated, monkeypatch):
    """Fewer graphs than a card has, since the simulator is slow to capture them."""
    monkeypatch.setattr(stepped, "GRAPH_STEPS", (2, 1))
    monkeypatch.setattr(small_batches, "STEP_BUCKETS", (4,))
    return simulated(kernels=True)


def on_card(model=MODEL, **settings):
    return Encoder(model, backend="gpu", device=CUDA, compute_type="float16", **settings)


@pytest.fixture
def encoder(gpu):
    return on_card()


def test_one_graph_serves_different_small_batches_that_are_all_in_flight(gpu, encoder):
    encoder._engine.limits = replace(encoder._engine.limits, window_bytes=1)
    with only_paths(encoder, "one graph"):
        assert_close(encoder.embed(SHORT), EXPECTED, "gpu float16")


@pytest.mark.parametrize(("method", "dtype"), [("embed", "float32"), ("embed_iter", "float16")])
def test_large_results_arrive_whole_through_chunks(encoder, monkeypatch, method, dtype):
    monkeypatch.setattr(streams, "SMALL_BYTES", 0)
    monkeypatch.setattr(streams, "CHUNK_BYTES", 400)
    monkeypatch.setattr("elmo_fast.encoder._SHARED_BYTES", 1000)
    encoder._engine.backend.small = None
    text = [*SHORT, [], *SHORT]
    with only_paths(encoder, "stepped"):
        results = list(getattr(encoder, method)(text, dtype=dtype))
    assert_close(results, reference_vectors(MODEL, text), "gpu float16")
    assert all(r.flags.c_contiguous and r.dtype == dtype for r in results)
    assert max(r.base.nbytes - r.nbytes for r in results) <= (1000 if method == "embed" else 0)


@pytest.mark.parametrize("small_bytes", [0, 1 << 20])
def test_pooled_results_go_straight_into_the_callers_array(encoder, monkeypatch, small_bytes):
    monkeypatch.setattr(streams, "SMALL_BYTES", small_bytes)
    pipeline, run = encoder._engine, encoder._engine._run

    def run_or_lack_memory(text, *rest):
        if len(text.lengths) > 2:
            raise torch.OutOfMemoryError
        return run(text, *rest)

    monkeypatch.setattr(pipeline, "_run", run_or_lack_memory)
    into = np.full((9, QUICK.num_layers, QUICK.dim), np.nan, np.float32)
    blocks = list(pipeline.embed(SHORT * 3, Request(ALL, "mean", block_tokens=10), into))
    assert len(blocks) > 3
    assert all(block.values.base is into for block in blocks)
    assert_close(into, np.stack([vectors.mean(1) for vectors in EXPECTED * 3]), "gpu float16")


def test_the_self_check_passes_on_graphs_that_were_captured_empty(gpu):
    check = SelfCheck(QUICK)
    backend = GpuBackend(QUICK, check.weights, CUDA, "float16", {"small_batches": True})
    check.everything(backend)
    assert backend.paths["one graph, stepped 64"]


def test_no_call_captures_a_graph_or_waits_for_more_than_its_results(gpu, encoder):
    graphs = gpu.graphs
    gpu.reset_counts()
    for text in SHORT[:1], SHORT * 20, [["a"] * 5], SHORT * 30:
        encoder.embed(text, 0)
        encoder.encode(text)
    assert gpu.graphs == graphs
    assert {wait.kind for wait in gpu.waits} == {"event"}


def test_a_known_sentence_is_one_upload_and_one_graph(gpu, encoder):
    encoder.embed(SHORT[1:2])
    gpu.reset_counts()
    assert_close(encoder.embed(SHORT[1:2]), EXPECTED[1:2], "gpu float16")
    assert (gpu.uploads, gpu.replays, gpu.launches) == (1, 1, [])


def test_the_device_has_the_next_window_while_the_host_waits_for_one(gpu, encoder):
    encoder._engine.limits = replace(encoder._engine.limits, window_bytes=1)
    gpu.reset_counts()
    encoder.embed(SHORT, convert_to_tensor=True)
    assert [wait.busy for wait in gpu.waits] == [True, True, False]


def test_new_weights_need_no_new_graphs(gpu, encoder):
    old, other, graphs = encoder._engine.backend, seeded_model(QUICK, seed=1), gpu.graphs
    new = create_backend(QUICK, other.weights, "gpu", CUDA, "float16", previous=old)
    assert (new, gpu.graphs) == (old, graphs)
    encoder._engine.start_after([])
    assert_close(encoder.embed(SHORT), reference_vectors(other, SHORT), "gpu float16")
    assert create_backend(QUICK, other.weights, "gpu", CUDA, "float32", previous=old) is not old


@pytest.mark.parametrize(
    ("free_bytes", "cache_bytes", "tokens"),
    [(80 << 30, None, 600), (2 << 20, None, 0), (2 << 20, 64 << 20, 600)],
)
def test_the_table_is_sized_from_free_memory_unless_told(gpu, free_bytes, cache_bytes, tokens):
    gpu.free_bytes = free_bytes
    encoder = on_card(cache_bytes=cache_bytes)
    encoder.embed([[f"w{number}"] for number in range(600)], 0)
    assert len(encoder._engine.table) == tokens


def test_refused_graphs_change_no_result(gpu):
    gpu.spoilt_captures = 1000
    with pytest.warns(UserWarning, match="one by one") as caught:
        encoder = on_card()
    with only_paths(encoder, "plain launches"):
        for _ in range(2):
            assert_close(encoder.embed(SHORT), EXPECTED, "gpu float16")
    assert ([w.category for w in caught].count(UserWarning), gpu.replays) == (1, 0)


def drop_the_table_while_another_stream_reads_it(gpu, encoder, small):
    """The table is made on one stream, whose next work may take its memory."""
    pipeline, text = encoder._engine, [["a", "a"]]
    pipeline.backend.small = pipeline.backend.small if small else None
    encoder.embed(text)
    with gpu.stream(gpu.new_stream()):
        values = pipeline._run(engine.NumberedText.of(text), ALL)
        pipeline.clear_cache()
        gpu.streams[0].run()
        assert_close(values, EXPECTED[2], "gpu float16")


@pytest.mark.parametrize("small", [True, False])
def test_a_dropped_table_lasts_until_other_streams_have_read_it(gpu, encoder, small):
    drop_the_table_while_another_stream_reads_it(gpu, encoder, small)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(("module", "small"), [(engine, True), (input_products, False)])
def test_without_that_care_the_numbers_are_wrong(gpu, encoder, monkeypatch, module, small):
    monkeypatch.setattr(module, "keep_until_read", lambda array: None)
    with pytest.raises(AssertionError, match="holds NaN"):
        drop_the_table_while_another_stream_reads_it(gpu, encoder, small)


@pytest.mark.parametrize("careful", [True, False])
def test_a_table_that_grows_on_another_stream_keeps_its_rows(gpu, encoder, monkeypatch, careful):
    if not careful:
        monkeypatch.setattr(token_table, "keep_until_read", lambda array: None)
    pipeline = encoder._engine
    encoder.embed(SHORT[:1], 0)
    with gpu.stream(gpu.new_stream()):
        sentences = pipeline._read(engine.NumberedText.of(SHORT), correct=False)
        gpu.streams[0].run()
        first = sentences.vectors[int(sentences.tokens[0])].cpu()
    assert bool(torch.isfinite(first).all()) == careful
    assert np.allclose(first, EXPECTED[0][0, 0, : len(first)], atol=1e-2) == careful
