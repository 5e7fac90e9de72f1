"""The benchmark of the softmax checks its results."""

import pytest

from benchmarks import softmax
from benchmarks.expected import WrongResultError
from elmo_fast import Encoder, LanguageModel


def test_scores_in_the_wrong_place_stop_the_softmax_benchmark(tiny_model):
    tokens = ["a", "b", "c", "d"]
    model = softmax.with_softmax(tiny_model, 20, [tokens])
    [top], [scores] = Encoder(model).embed([tokens], "top"), LanguageModel(model).score([tokens])
    softmax.check(model.softmax, tokens, top, scores)
    with pytest.raises(WrongResultError):
        softmax.check(model.softmax, tokens, top, scores[::-1])
