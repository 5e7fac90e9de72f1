"""What the engine does for a GPU: it halves its batches, and it runs a window ahead.

Neither depends on the kernels, so the quicker reference stands in for them.
"""

from dataclasses import replace

import pytest
import torch

from elmo_fast import Encoder
from elmo_fast.engine import LayerSelection, Request
from tests.support.compare import assert_close
from tests.support.models import SENTENCES, reference_vectors

MANY = SENTENCES * 6


@pytest.fixture
def encoder(tiny_model):
    return Encoder(tiny_model, backend="torch", device="cpu")


@pytest.fixture(scope="module")
def expected(tiny_model):
    return reference_vectors(tiny_model, SENTENCES) * 6


def run_out_of_memory(monkeypatch, owner, name, when):
    """Returns the list that collects the failed calls."""
    real, failures = getattr(owner, name), []

    def limited(*args):
        if when(*args):
            failures.append(args)
            raise torch.OutOfMemoryError("CUDA out of memory")
        return real(*args)

    monkeypatch.setattr(owner, name, limited)
    return failures


def test_the_token_budget_is_halved_and_stays_so(encoder, expected, monkeypatch):
    engine = encoder._engine
    failures = run_out_of_memory(
        monkeypatch, engine.backend, "run_lstm", lambda _, batch, *rest: batch.tokens.shape[1] > 150
    )
    assert_close(encoder.embed(MANY), expected, "float32")
    assert (engine.limits.tokens, len(failures)) == (128, 4)
    encoder.embed(MANY)
    assert len(failures) == 4


def test_a_failure_midway_adds_no_layer_twice(encoder, monkeypatch):
    engine = encoder._engine
    engine.limits = replace(engine.limits, tokens=128)
    text = engine.read_text(MANY)
    arguments = text, LayerSelection.parse("average", 3), engine.zero_state()
    values, state = engine.run_carrying(*arguments)

    calls = iter(range(1000))
    failures = run_out_of_memory(
        monkeypatch, engine.backend, "run_lstm", lambda *_: next(calls) == 1
    )
    assert_close(engine.run_carrying(*arguments), (values, state), "float32")
    assert len(failures) == 1


def test_the_token_encoder_gets_fewer_tokens(encoder, expected, monkeypatch):
    failures = run_out_of_memory(
        monkeypatch, encoder._engine.backend, "encode_tokens", lambda ids: len(ids.characters) > 16
    )
    assert_close(encoder.embed(MANY), expected, "float32")
    assert failures


def test_a_window_whose_results_do_not_fit_is_split(encoder, expected, monkeypatch):
    failures = run_out_of_memory(
        monkeypatch, encoder._engine, "_run", lambda text, *rest: len(text.tokens) > 50
    )
    assert_close(encoder.embed(MANY), expected, "float32")
    assert failures


def test_with_no_room_at_all_the_error_comes_out_and_the_budget_is_kept(encoder, monkeypatch):
    before = encoder._engine.limits
    run_out_of_memory(monkeypatch, encoder._engine.backend, "run_lstm", lambda *_: True)
    with pytest.raises(torch.OutOfMemoryError):
        encoder.embed(SENTENCES)
    assert encoder._engine.limits == before


@pytest.mark.parametrize(("queues_work", "ahead"), [(False, 1), (True, 2)])
def test_only_a_back_end_that_queues_runs_ahead(encoder, expected, monkeypatch, queues_work, ahead):
    engine = encoder._engine
    engine.backend.queues_work = queues_work
    engine.limits = replace(engine.limits, window_bytes=1)
    run, windows = engine._run, []
    monkeypatch.setattr(engine, "_run", lambda *args: windows.append(1) or run(*args))
    results = encoder.embed_iter(SENTENCES)
    first = next(results)
    assert len(windows) == ahead
    assert_close([first, *results], expected[: len(SENTENCES)], "float32")


@pytest.mark.parametrize(
    ("queues_work", "max_tokens", "sizes"),
    [(True, None, [4, 8, 16, 16]), (True, 16, [16, 16, 12]), (False, None, [16, 16, 12])],
)
def test_a_back_end_that_queues_starts_on_a_small_window(encoder, queues_work, max_tokens, sizes):
    engine = encoder._engine
    engine.backend.queues_work = queues_work
    engine.limits = replace(engine.limits, window_bytes=16 * 4 * encoder.dim)
    blocks = engine.embed(["a"] * 44, Request(LayerSelection(((0,),)), block_tokens=max_tokens))
    assert [len(block.text.tokens) for block in blocks] == sizes


def test_running_ahead_loses_no_result_to_a_later_error(encoder):
    encoder._engine.limits = replace(encoder._engine.limits, window_bytes=1)

    def count_results(queues_work):
        encoder._engine.backend.queues_work = queues_work
        results = []
        with pytest.raises(TypeError, match="sentence 3"):
            results.extend(encoder.embed_iter(["a", "b", "c", None]))
        return len(results)

    assert count_results(True) == count_results(False) > 0
