"""`Encoder.occurrences`."""

from dataclasses import replace

import numpy as np
import pytest

from elmo_fast import Encoder
from tests.corpus.files import LINES
from tests.support.compare import assert_close


@pytest.fixture
def encoder(tiny_model):
    return Encoder(tiny_model, backend="cpu")


@pytest.mark.parametrize("layers", ["top", "all", "concat"])
def test_each_use_has_embeds_bits(encoder, layers):
    encoder._engine.limits = replace(encoder._engine.limits, window_bytes=8000)
    found = encoder.occurrences(iter(LINES), ["w7", "w0", "absent"], layers)
    expected = [
        (token, number, position)
        for number, line in enumerate(LINES)
        for position, token in enumerate(line.split())
        if token in ("w7", "w0")
    ]
    assert list(zip(found.word, found.sentence, found.position, strict=True)) == expected
    whole = encoder.embed(LINES, layers)
    assert_close(list(found.vectors), [whole[n][..., p, :] for _, n, p in expected], "exact")


def test_only_sentences_with_a_word_reach_the_model(encoder):
    encoder.occurrences(["a b", "c d", "e a"], "a")
    assert len(encoder._engine.table) == len({"a", "b", "e"})


def test_raw_prose_and_case(encoder):
    text = ["I sat on the bank.", "Banks? The BANK didn’t."]
    assert encoder.occurrences(text, ["bank"]).tokens == [["I", "sat", "on", "the", "bank", "."]]
    found = encoder.occurrences(text, ["Bank", "n’t"], ignore_case=True)
    assert found.word.tolist() == ["Bank", "Bank", "n’t"]
    assert [t[p] for t, p in zip(found.tokens, found.position, strict=True)] == [
        "bank",
        "BANK",
        "n't",
    ]
    assert_close(found.vectors[1], encoder.embed([found.tokens[1]], "top")[0][3], "exact")


def test_an_accent_matches_however_it_is_stored(encoder):
    assert encoder.occurrences(["a cafe\u0301 here"], ["caf\u00e9"]).position.tolist() == [1]


def test_no_use(encoder):
    found = encoder.occurrences(["a b", ""], ["c"], "all", dtype="float16")
    assert (len(found), found.vectors.shape, found.vectors.dtype) == (0, (0, 3, 32), np.float16)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([], "list of words is empty"),
        (["New York"], "not one word"),
        (["a", "A"], "would match the same tokens"),
        ([3], "expected strings"),
    ],
)
def test_bad_words(encoder, words, message):
    with pytest.raises((ValueError, TypeError), match=message):
        encoder.occurrences(["a"], words, ignore_case=True)
