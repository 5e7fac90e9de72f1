"""The whole `gpu` back end, from `Encoder` to the kernels."""

import pickle
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
import torch

from benchmarks.seeded import seeded_model
from elmo_fast import Encoder
from elmo_fast.backends.base import State
from elmo_fast.backends.gpu.stepped import GRAPH_STEPS, plan_replays
from elmo_fast.backends.reference import ReferenceBackend
from elmo_fast.checkpoints import load_model
from elmo_fast.engine import Engine, LayerSelection
from elmo_fast.model.config import Config
from elmo_fast.model.vocabulary import TokenIds
from elmo_fast_kernels.lstm_step import MOST_ROWS, tilings_for
from elmo_fast_kernels.tile_table import first_tiles
from tests.gpu.models import QUICK, SHORT, gpu_backend, gpu_encoder, only_paths
from tests.support.compare import assert_close
from tests.support.gpu import DEVICE, INTERPRETED
from tests.support.models import CONFIGS, SENTENCES, TINY, reference_vectors

needs_gpu = pytest.mark.skipif(INTERPRETED, reason="needs a GPU")


@pytest.fixture(scope="module")
def quick_model():
    return seeded_model(QUICK)


@pytest.fixture(scope="module")
def quick_encoder(quick_model):
    return gpu_encoder(quick_model)


def on_both_paths(encoder, sentences):
    """As a small batch, and then as any larger one would run."""
    with only_paths(encoder, "plain launches" if INTERPRETED else "one graph"):
        small = encoder.embed(sentences)
    encoder._engine.backend.small = None
    with only_paths(encoder, "stepped", "persistent"):
        return small, encoder.embed(sentences)


def test_encoder_matches_the_reference(tiny_model, compute_type):
    encoder = gpu_encoder(tiny_model, compute_type=compute_type)
    assert (encoder.backend, encoder.compute_type) == ("gpu", compute_type)
    for results in on_both_paths(encoder, [*SHORT, []]):
        assert {result.dtype for result in results} == {np.dtype(np.float32)}
        assert_close(results, reference_vectors(tiny_model, [*SHORT, []]), f"gpu {compute_type}")


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in CONFIGS if name != "tiny"])
def test_any_shape_of_model(name, compute_type):
    model = seeded_model(CONFIGS[name])
    sentences = SHORT if INTERPRETED else SENTENCES
    for results in on_both_paths(gpu_encoder(model, compute_type=compute_type), sentences):
        assert_close(results, reference_vectors(model, sentences), f"gpu {compute_type}")


@pytest.mark.slow
def test_a_trained_model_keeps_the_tolerance_with_the_hardwares_tanh():
    """Trained weights feel it most. The interpreter's stand-in makes its largest error."""
    model = load_model("demo")
    sentences = SENTENCES[:2] if INTERPRETED else SENTENCES * 5
    results = gpu_encoder(model).embed(sentences, [1, 2])
    assert_close(results, [v[1:] for v in reference_vectors(model, sentences)], "gpu float16")


@pytest.mark.slow
def test_a_small_batch_gives_any_layers_from_a_warm_start(tiny_model):
    encoder = gpu_encoder(tiny_model, warm_up=SHORT[:1])
    (every,) = reference_vectors(tiny_model, SHORT[2:], warm_up=SHORT[:1])
    for layers, expected in (0, every[0]), ([1, 0], every[[1, 0]]), ("average", every.mean(0)):
        with only_paths(encoder, "plain launches" if INTERPRETED else "one graph"):
            assert_close(encoder.embed(SHORT[2:], layers), [expected], "gpu float16")


@pytest.mark.slow
def test_tensorflow_with_carried_state(tensorflow_set, compute_type):
    if INTERPRETED:
        tensorflow_set.keep_first(3)
    model = tensorflow_set.model
    backend = gpu_backend(model, compute_type)
    results = tensorflow_set.run_carrying_state(backend)
    assert_close(results, tensorflow_set.expected, f"gpu {compute_type}")


def test_word_vectors(compute_type):
    model = seeded_model(replace(QUICK, word_count=5, word_dim=3))
    ids = TokenIds(model.vocabulary.ids(["a", "bc", "a"]).characters, np.int32([4, 0, 1]))
    reference = ReferenceBackend(model.config, model.weights, torch.device("cpu"), "float32")
    actual, expected = (
        each.encode_tokens(ids) for each in (gpu_backend(model, compute_type), reference)
    )
    assert_close(actual, expected, f"gpu {compute_type}")


@pytest.mark.parametrize("pooling", ["mean", "max"])
def test_sentences_are_pooled_on_the_device(quick_model, quick_encoder, pooling):
    pooled = quick_encoder.encode([[], *SHORT], pooling=pooling, convert_to_tensor=True)
    assert pooled.device == DEVICE
    expected = [getattr(v.mean(0), pooling)(0) for v in reference_vectors(quick_model, SHORT)]
    assert_close(pooled, np.stack([np.zeros(QUICK.dim), *expected]), "gpu float16")


def test_kept_products_serve_later_calls_as_the_table_grows(quick_model):
    encoder = gpu_encoder(quick_model)
    encoder._engine.backend.small = encoder._engine.backend.persistent = None
    for text, kept in ([["a", "b"], ["a"]], 1), ([[*"cd"], [*"ab"], [*"ef"], [*"ga"]], 2):
        assert_close(encoder.embed(text), reference_vectors(quick_model, text), "gpu float16")
        assert len(encoder._engine.table.products) == kept


def test_new_weights_reach_every_kernel(quick_model, compute_type):
    backend, other = gpu_backend(quick_model, compute_type), seeded_model(QUICK, seed=1)
    backend.load(other.weights)
    assert_carries_as_the_reference(backend, other, [2, 1])


def test_nothing_to_embed(quick_encoder):
    assert quick_encoder.embed([]) == []
    assert quick_encoder.embed([[]])[0].shape == (2, 0, QUICK.dim)
    assert not quick_encoder.encode([[], []]).any()


def test_runs_repeat_in_any_mode_of_torch(quick_model):
    with torch.inference_mode():
        encoder = gpu_encoder(quick_model)
        first = encoder.embed(SHORT)
    with torch.autocast(DEVICE.type, torch.bfloat16):
        assert_close(encoder.embed(SHORT, convert_to_tensor=True), first, "exact")


def test_a_pickle_holds_the_weights_unrounded(quick_model, quick_encoder):
    for name, array in quick_encoder.__getstate__()["weights"].items():
        assert_close(array, quick_model.weights[name], "exact")
    copy = pickle.loads(pickle.dumps(quick_encoder))
    assert copy.backend == "gpu"
    assert_close(copy.embed("a b"), quick_encoder.embed("a b"), "exact")


def carry(backend, model, sentences, state, **limits):
    engine = Engine(backend, model.vocabulary)
    engine.limits = replace(engine.limits, **limits)
    state = State(*map(engine.arrays.from_tensor, state))
    before = [part.clone() for part in state]
    text = engine.read_text(sentences)
    selection = LayerSelection.parse("all", model.config.num_layers)
    values, final = engine.run_carrying(text, selection, state)
    assert_close(state, before, "exact")
    return values, *final


def assert_carries_as_the_reference(backend, model, lengths, **limits):
    config, random = model.config, np.random.default_rng(0)
    sentences = [random.choice(list("abcdef"), length).tolist() for length in lengths]
    state = [
        torch.from_numpy(random.uniform(-1, 1, (config.lstm_layers, 2, len(lengths), width)))
        for width in (config.projection_dim, config.cell_dim)
    ]
    reference = ReferenceBackend(config, model.weights, torch.device("cpu"), "float32")
    actual = carry(backend, model, sentences, state, **limits)
    for pair in zip(actual, carry(reference, model, sentences, state), strict=True):
        assert_close(*pair, f"gpu {backend.compute_type}")


def test_state_goes_in_and_out_through_chunks(quick_model, quick_encoder):
    backend = quick_encoder._engine.backend
    assert_carries_as_the_reference(backend, quick_model, [2, 5, 0, 3], rows=2, tokens=4)


@pytest.mark.slow
def test_a_batch_that_narrows_through_every_tiling_and_graph(compute_type):
    model = seeded_model(replace(TINY, cell_dim=32))
    backend = gpu_backend(model, compute_type)
    backend.persistent = None
    tilings = backend.stepped.tilings
    step_rows = [tiling.most_rows + 1 for tiling in tilings[-2::-1]] + [2] * sum(GRAPH_STEPS)
    replays = list(plan_replays(tilings, np.array(step_rows)))
    assert {replay.tiling for replay in replays} == set(tilings)
    assert {replay.steps for replay in replays} == set(GRAPH_STEPS)
    lengths = (np.array(step_rows)[:, None] > np.arange(step_rows[0])).sum(0)
    assert_carries_as_the_reference(backend, model, lengths)


@pytest.mark.parametrize("seed", range(5))
def test_replays_cover_each_step_once_with_the_narrowest_tiling(seed):
    tilings = tilings_for(first_tiles(torch.float16))
    edges = [tiling.most_rows + more for tiling in tilings for more in (0, 1)]
    step_rows = -np.sort(-np.random.default_rng(seed).choice([1, *edges[:-1]], 40 * seed))
    covered = [
        (replay.first + step, replay.tiling)
        for replay in plan_replays(tilings, step_rows)
        for step in range(replay.steps)
    ]
    narrowest = [next(t for t in tilings if rows <= t.most_rows) for rows in step_rows]
    assert covered == list(enumerate(narrowest))


def test_too_many_rows_are_refused():
    with pytest.raises(ValueError, match="the limit is 1024"):
        list(plan_replays(tilings_for(first_tiles(torch.float16)), np.array([MOST_ROWS + 1])))


def test_threads_share_an_encoder(quick_model, quick_encoder):
    def embed(sentence):
        if INTERPRETED:
            return quick_encoder.embed([sentence])[0]
        with torch.cuda.stream(torch.cuda.Stream()):
            return quick_encoder.embed([sentence])[0]

    sentences = SHORT if INTERPRETED else SENTENCES * 20
    with ThreadPoolExecutor(3) as threads:
        results = list(threads.map(embed, sentences))
    assert_close(results, reference_vectors(quick_model, sentences), "gpu float16")


@needs_gpu
@pytest.mark.parametrize("size", [Config(), replace(Config(), projection_dim=128, cell_dim=1024)])
def test_the_released_sizes(size, compute_type):
    model = seeded_model(size)
    encoder = gpu_encoder(model, compute_type)
    expected = reference_vectors(model, SENTENCES[:4], dtype=torch.float32)
    for copies in 1, 300:
        assert_close(
            encoder.embed(SENTENCES[:4] * copies), expected * copies, f"gpu {compute_type}"
        )


@needs_gpu
def test_no_call_waits_for_a_whole_stream(quick_model):
    quick_encoder = gpu_encoder(quick_model)
    torch.cuda.set_sync_debug_mode("error")
    try:
        quick_encoder.embed(SENTENCES * 30, convert_to_tensor=True)
        quick_encoder.encode(SENTENCES * 30)
        quick_encoder.embed(SENTENCES[:1])
    finally:
        torch.cuda.set_sync_debug_mode("default")


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_a_device_that_is_not_the_current_one(quick_model):
    encoder = Encoder(quick_model, backend="gpu", device="cuda:1")
    assert_close(encoder.embed(SHORT), reference_vectors(quick_model, SHORT), "gpu float16")
    assert encoder.encode(SHORT, convert_to_tensor=True).device == torch.device("cuda:1")
    assert torch.cuda.current_device() == 0
