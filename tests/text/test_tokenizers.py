"""The named tokenizers, and where their tokens stand in the text."""

import pickle
import sys

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from elmo_fast.text import libraries
from elmo_fast.text.offsets import token_offsets
from elmo_fast.text.prose import split_text
from elmo_fast.text.tokenizers import make_tokenizer, plain_quotes, residues

PIECES = [
    *" \t\n\r\x00\x1f\x7f\x85\xa0\u200b\u2028\u3000\ufeff.,!?'\"`&<|-(’“”…。，",
    *["\n\n", "...", ". ", "n't", "can", "Mr.", "U.S.", "The", "e\u0301", "İ", "ß", "3.5", ":)"],
    *["今天天气", "です", "👩\u200d👩\u200d👧", "\ud83d", "http://a.example/b?c=1", "&amp;"],
]
TEXTS = st.lists(
    st.sampled_from(PIECES) | st.integers(0, sys.maxunicode).map(chr), max_size=25
).map("".join)
CONTROLS = dict.fromkeys(range(32))


@settings(max_examples=150)
@given(text=TEXTS)
@example(text="")
@example(text="a\x00b \x01 c\x1fd")
def test_offsets_are_in_order_and_slice_out_the_tokens(tokenizer_name, text):
    split = split_text(text, make_tokenizer(tokenizer_name))
    starts, ends = split.offsets.T
    assert (starts < ends).all()
    assert (ends[:-1] <= starts[1:]).all()
    sliced = [plain_quotes(text[start:end]) for start, end in split.offsets]
    whole = "".join(plain_quotes(text).split())
    if tokenizer_name == "moses":  # it drops control characters, even inside a word
        sliced, whole = [token.translate(CONTROLS) for token in sliced], whole.translate(CONTROLS)
    if tokenizer_name == "protein":
        sliced, whole = list(map(residues, sliced)), residues(whole).replace("*", "")
        assert "".join(sliced).replace("*", "") == whole
        return
    assert sliced == [token for sentence in split.sentences for token in sentence]
    assert "".join(sliced) == whole
    assert np.diff(split.sentence_bounds()).ravel().tolist() == list(map(len, split.sentences))


def test_what_each_gives_even_after_pickling(tokenizer_name):
    text, expected = {
        "whitespace": ("It isn’t\xa0so, no.", "It|isn’t|so,|no."),
        "words": ("It isn’t “so”,\nno.", 'It|is|n\'t|"|so|"|,|no|.'),
        "protein": ("--AYg\nG.i*", "A|Y|G|G|I"),
        "chars": ("MKT AY\n", "M|K|T|A|Y"),
        "moses": ("It isn't R&D, no.", "It|isn|'t|R|&|D|,|no|."),
        "spacy": ("It  isn’t “so”,\nno.", 'It|is|n\'t|"|so|"|,|no|.'),
        "jieba": ("我们去银行， 好吗", "我们|去|银行|，|好|吗"),
    }[tokenizer_name]
    tokenizer = pickle.loads(pickle.dumps(make_tokenizer(tokenizer_name)))
    assert tokenizer(text) == expected.split("|")


@pytest.mark.parametrize(("name", "library"), [("moses", "sacremoses"), ("spacy", "spacy")])
def test_the_language_counts(name, library):
    pytest.importorskip(library)
    assert make_tokenizer(name, "de")("Tee bzw. Kaffee") == ["Tee", "bzw.", "Kaffee"]
    assert make_tokenizer(name, "en")("Tee bzw. Kaffee") == ["Tee", "bzw", ".", "Kaffee"]
    with pytest.raises(ValueError, match="language 'klingon'"):
        make_tokenizer(name, "klingon")


@pytest.mark.parametrize(
    ("name", "library"), [("moses", "sacremoses"), ("spacy", "spacy"), ("jieba", "jieba")]
)
def test_a_missing_library_gives_the_line_to_install(monkeypatch, name, library):
    monkeypatch.setitem(sys.modules, library, None)
    with pytest.raises(ImportError, match=f"pip install {library}"):
        make_tokenizer(name)


def test_spacy_forgets_the_words_that_it_has_seen(monkeypatch):
    pytest.importorskip("spacy")
    tokenizer = libraries._Spacy("xx")
    most = len(tokenizer._pipeline.vocab) + 50
    monkeypatch.setattr(libraries, "_MOST_SPACY_WORDS", most)
    for number in range(70):
        assert tokenizer(f"word{number}!") == [f"word{number}", "!"]
    assert len(tokenizer._pipeline.vocab) <= most


@pytest.mark.parametrize(
    ("text", "tokens", "expected"),
    [
        ("The CAT", ["the", "cat"], ["The", "CAT"]),
        ('Say "no".', ["Say", "``", "no", "''", "."], ["Say", '"', "no", '"', "."]),
        ("in New York", ["in", "New York"], ["in", "New York"]),
        ("a b", ["a", " ", "b"], ["a", " ", "b"]),
    ],
)
def test_a_callers_tokenizer_may_change_case_and_quotes(text, tokens, expected):
    assert [text[start:end] for start, end in token_offsets(text, tokens)] == expected


def test_a_token_is_not_found_inside_a_dropped_word():
    assert token_offsets("the cat he saw", ["he", "saw"]).tolist() == [[8, 10], [11, 14]]
    assert token_offsets("another other", ["other"]).tolist() == [[8, 13]]


def test_a_token_that_is_not_in_the_text_is_named():
    with pytest.raises(ValueError, match="gave 'be', which is not in the text"):
        token_offsets("It was so", ["It", "be", "so"])
