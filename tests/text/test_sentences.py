"""What counts as a sentence: lists of tokens without padding, and spaCy's objects."""

import numpy as np
import pytest

from elmo_fast.text.sentences import is_one_sentence, tokenized, tokens_of

TOKENS = ["Rain", "fell", "."]


@pytest.mark.parametrize(
    "padded",
    [
        TOKENS + [""] * 10,
        ["", "", *TOKENS],
        np.array([*TOKENS, "", ""]),
        [*TOKENS, "<pad>", "<pad>"],
        ["", ""],
    ],
)
def test_padding_is_refused_except_where_allennlp_takes_it(padded):
    with pytest.raises(ValueError, match=r"sentence 7 is padded with '(<pad>)?': \['.*own length"):
        tokens_of(padded, 7, None)
    assert tokenized([padded], None) == [list(padded)]


@pytest.mark.parametrize("tokens", [[""], ["", "won"], ["Bergen", ""], ["a", "", "", "b"]])
def test_a_blank_word_is_no_padding(tokens):
    assert tokens_of(tokens, 0, None)[0] == tokens


def test_a_callers_tokenizer_may_give_empty_tokens():
    assert tokens_of("a  ", 0, lambda text: text.split(" "))[0] == ["a", "", ""]


def test_a_spacy_doc_or_span_is_one_sentence_of_its_own_tokens_but_whitespace():
    document = pytest.importorskip("spacy").blank("en")("We  don’t know.")
    assert tokens_of(document, 0, None)[0] == ["We", "do", "n't", "know", "."]
    assert tokens_of(document[4:], 0, None)[0] == ["know", "."]
    assert all(map(is_one_sentence, ["We know", document, document[4:]]))
    assert not any(map(is_one_sentence, [["We"], [document], document[0], None]))
