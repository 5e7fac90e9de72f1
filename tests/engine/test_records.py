"""Records go through the engine, and come back with their results."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from elmo_fast.engine import Engine, LayerSelection, Record, Request
from elmo_fast.settings import Settings
from tests.support.compare import assert_close
from tests.support.models import random_sentences, reference_vectors

SENTENCES = [[*tokens, "."] for tokens in random_sentences(12, 9)]
GROUPS = [SENTENCES[:1], SENTENCES[1:6], [[]], [[], *SENTENCES[6:8]], SENTENCES[8:]]
TOP = LayerSelection.parse("top", 3)


@pytest.fixture(params=["cpu", "torch"])
def engine(request, tiny_model):
    return Engine.of(tiny_model, Settings(backend=request.param, device="cpu"))


@pytest.fixture(scope="module")
def expected(tiny_model):
    return [np.concatenate(reference_vectors(tiny_model, group), 1)[2] for group in GROUPS]


def results(engine, records, request):
    blocks = list(engine.embed(records, request))
    assert [record for block in blocks for record in block.records] == records
    return [values for block in blocks for values in block.views()], len(blocks)


@pytest.mark.parametrize("block_tokens", [1, 30, None])
def test_a_record_is_never_split_between_blocks(engine, expected, block_tokens):
    records = [Record(object(), group) for group in GROUPS]
    request = Request(TOP, block_tokens=block_tokens)
    assert_close(results(engine, records, request)[0], expected, "float32")
    means = [each.sum(0) / max(1, len(each)) for each in expected]
    assert_close(results(engine, records, request._replace(pooling="mean"))[0], means, "float32")


def test_only_the_kept_tokens_come_back_or_are_pooled(engine, expected):
    records = [Record(None, GROUPS[1], keep=[5, 0]), Record(None, GROUPS[4], keep=range(1, 4))]
    kept = [expected[1][[5, 0]], expected[4][1:4]]
    assert_close(results(engine, records, Request(TOP))[0], kept, "float32")
    largest = [each.max(0) for each in kept]
    assert_close(results(engine, records, Request(TOP, "max"))[0], largest, "float32")


def test_a_window_that_does_not_fit_is_halved_between_records(engine, expected, monkeypatch):
    run = engine._run

    def cramped(text, *arguments):
        if len(text.lengths) > 5:
            raise torch.OutOfMemoryError
        return run(text, *arguments)

    monkeypatch.setattr(engine, "_run", cramped)
    values, blocks = results(engine, [Record(n, g) for n, g in enumerate(GROUPS)], Request(TOP))
    assert blocks > 2
    assert_close(values, expected, "float32")


def test_what_a_payload_holds_bounds_the_reading_ahead(engine):
    engine.limits = replace(engine.limits, window_bytes=1 << 30)
    records = [Record(number, ["a"], characters=1_500_000) for number in range(6)]
    assert results(engine, records, Request(TOP))[1] == 3
