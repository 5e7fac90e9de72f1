"""The named tokenizers, and where their tokens stand in the text."""

import pickle
import sys

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from elmo_fast.text import libraries, tokenizers
from elmo_fast.text.offsets import token_offsets
from elmo_fast.text.prose import split_text
from elmo_fast.text.quotes import plain_quotes
from elmo_fast.text.tokenizers import (
    choose_tokenizer,
    counter_of,
    make_tokenizer,
    name_of,
    residues,
)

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
        "moses": ("It isn’t R&D, no.", "It|isn|'t|R|&|D|,|no|."),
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


@pytest.mark.parametrize(
    ("stated", "own", "language", "for_tokens", "pooled"),
    [
        (None, None, None, "whitespace", "words"),
        (None, "words", None, "whitespace", "words"),
        (None, "whitespace", None, "whitespace", "whitespace"),
        (None, "moses", "de", "whitespace", "moses unless split"),
        (None, "spacy", "de", "whitespace", "spacy unless split"),
        (None, "spacy", "ja", "spacy unless split", "spacy unless split"),
        (None, "jieba", None, "jieba unless split", "jieba unless split"),
        (None, "protein", None, "protein", "protein"),
        (None, "chars", None, "chars", "chars"),
        ("whitespace", "protein", None, "whitespace", "whitespace"),
        ("words", "jieba", None, "words", "words"),
        (str.splitlines, "protein", None, "str.splitlines", "str.splitlines"),
    ],
)
def test_the_users_choice_wins_and_then_the_models(stated, own, language, for_tokens, pooled):
    for is_pooled, name in (False, for_tokens), (True, pooled):
        tokenizer = choose_tokenizer(stated, None, own, language, is_pooled)
        assert name_of(tokenizer) == name
        assert pickle.loads(pickle.dumps(tokenizer)) == tokenizer


def test_a_models_own_tokenizer_splits_raw_text_and_needs_no_library_for_split_text(monkeypatch):
    pytest.importorskip("jieba"), pytest.importorskip("spacy")
    chinese = choose_tokenizer(None, None, "jieba")
    german = choose_tokenizer(None, None, "spacy", "de", pooled=True)
    assert chinese("我们去银行， 好吗") == ["我们", "去", "银行", "，", "好", "吗"]
    assert chinese("我们去银行 你在家") == ["我们", "去", "银行", "你", "在家"]
    assert german("Tee bzw. Saft, bitte") == ["Tee", "bzw.", "Saft", ",", "bitte"]
    assert choose_tokenizer(None, "en", "spacy", "de", pooled=True)("bzw. Saft")[1] == "."
    monkeypatch.setattr(tokenizers, "_load", None)
    assert chinese("我们 去银行 。") == ["我们", "去银行", "。"]
    assert german("Ein (sehr) guter Tee .") == ["Ein", "(sehr)", "guter", "Tee", "."]


def test_a_counter_counts_only_what_the_tokenizer_would_split_at_spaces(tokenizer_name):
    split, raw = "It is n't a well-known one .", "It isn't."
    own = choose_tokenizer(None, None, tokenizer_name, pooled=True)
    for tokenizer in own, make_tokenizer(tokenizer_name):
        for text in split, raw:
            if counter_of(tokenizer)(text) != -1:
                assert tokenizer(text) == text.split()
                assert counter_of(tokenizer)(text) == len(text.split())
    if tokenizer_name in ("whitespace", "words", "moses", "spacy"):
        assert counter_of(own)(split) == 7


@pytest.mark.parametrize("mark", ["=", ".", "(", "'s", "a:", "中"])
def test_no_library_is_given_a_long_run_without_a_space(monkeypatch, mark):
    """Their time is quadratic in a run's length. `python -m benchmarks text` measures ours."""
    monkeypatch.setattr(libraries, "_jieba", lambda: str.split)
    pieces = libraries.load_library_tokenizer("jieba", "")(f"a {mark * 6000} b")
    assert max(map(len, pieces)) <= 256
    assert "".join(pieces) == f"a{mark * 6000}b"


def test_a_long_run_of_chinese_is_cut_only_at_its_marks():
    pytest.importorskip("jieba")
    jieba = make_tokenizer("jieba")
    assert jieba("我们去银行，" * 200) == jieba("我们去银行，") * 200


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
