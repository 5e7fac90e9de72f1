"""The work that the engine gives a back end."""

from dataclasses import replace
from unittest import mock

import numpy as np
import pytest

from elmo_fast import Encoder
from elmo_fast.backends.arrays import NumpyArrays
from elmo_fast.engine.results import sentence_copies
from elmo_fast.engine.token_cache import TokenCache
from tests.support.compare import assert_close
from tests.support.models import random_sentences, reference_vectors

TEXT = random_sentences(20, 9) + random_sentences(1, 150)
TOKENS = [token for sentence in TEXT for token in sentence]


@pytest.fixture(params=["cpu", "torch"])
def encoder(request, tiny_model):
    encoder = Encoder(tiny_model, backend=request.param, device="cpu")
    backend = encoder._engine.backend
    backend.encode_tokens = mock.Mock(wraps=backend.encode_tokens)
    backend.run_lstm = mock.Mock(wraps=backend.run_lstm)
    return encoder


def encoded(encoder):
    calls = encoder._engine.backend.encode_tokens.call_args_list
    return sum(len(call.args[0].characters) for call in calls)


def batches(encoder):
    return [call.args[1] for call in encoder._engine.backend.run_lstm.call_args_list]


def test_a_token_is_encoded_once_within_and_across_calls(encoder):
    encoder.embed(TEXT)
    assert encoded(encoder) == len(set(TOKENS))
    encoder.embed([*TEXT, ["new"]])
    assert encoded(encoder) == len(set(TOKENS)) + 1


def test_batches_keep_to_the_budget_and_hold_no_padding(encoder, tiny_model):
    encoder._engine.limits = replace(encoder._engine.limits, rows=8, tokens=25, distinct_tokens=7)
    assert_close(encoder.embed(TEXT), reference_vectors(tiny_model, TEXT), "float32")
    assert max(batch.step_rows[0] for batch in batches(encoder)) == 8
    assert max(batch.step_rows.sum() for batch in batches(encoder)) == 25
    assert sum(batch.step_rows.sum() for batch in batches(encoder)) == len(TOKENS)


def test_layers_above_those_asked_for_do_not_run(encoder):
    run_lstm = encoder._engine.backend.run_lstm
    encoder.embed(TEXT, 0)
    run_lstm.assert_not_called()
    encoder.embed(TEXT, [0, 1])
    assert {len(call.args[2].hidden) for call in run_lstm.call_args_list} == {1}


def test_the_cache_is_bounded_and_drops_the_least_recently_used():
    width, budget = 1000, 13_500
    cache = TokenCache(NumpyArrays(), width, budget)

    def missing(keys):
        asked = []

        def encode(places):
            asked.extend(keys[place] for place in places)
            return np.array([[ord(keys[place])] * width for place in places], np.float32)

        assert cache.vectors(keys, encode)[:, 0].tolist() == [ord(key) for key in keys]
        assert cache._vectors.nbytes <= budget
        return "".join(asked)

    assert missing("abc") == "abc"
    assert missing("ad") == "d"
    assert missing("acdb") == "b"
    assert missing("uvwxyz") == "uvwxyz"
    assert len(cache) == 3


@pytest.mark.parametrize("block_bytes", [0, 100, 10_000])
def test_a_result_holds_on_to_one_block_at_most(block_bytes):
    values, lengths = (
        np.arange(72, dtype=np.float32).reshape(2, 12, 3),
        np.array([0, 1, 2, 7, 0, 2]),
    )
    parts = list(sentence_copies(values, lengths, block_bytes))
    assert [part.shape[1] for part in parts] == lengths.tolist()
    assert_close(np.concatenate(parts, axis=1), values, "exact")
    for part in filter(np.size, parts):
        assert part.flags.c_contiguous
        assert part.base.nbytes <= max(part.nbytes, min(block_bytes, values.nbytes))


def test_embed_shares_blocks_and_embed_iter_does_not(encoder):
    def held_bytes(array):
        return array.nbytes if array.base is None else array.base.nbytes

    together, lazily = encoder.embed(TEXT), list(encoder.embed_iter(TEXT))
    assert together[0].nbytes < held_bytes(together[0])
    assert list(map(held_bytes, lazily)) == [part.nbytes for part in together]
