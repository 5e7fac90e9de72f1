"""The extension and the Python that stands in for it number and spell tokens alike."""

import sys

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from elmo_fast import _text
from elmo_fast.model import vocabulary
from elmo_fast.text import numbering
from elmo_fast.text.numbering import NumberedText
from elmo_fast.text.words import count_if_split

SPACES = "".join(filter(str.isspace, map(chr, range(sys.maxunicode + 1))))
# Python stores a string in 1, 2 or 4 bytes a character, and equal tokens come in all three.
TEXTS = st.text(f"ab\0é東🙂\u200b{SPACES[:12]}\xa0\u3000", max_size=20) | st.just("a\ud800 a")
WAYS = {
    "native": (_text.count_tokens, _text.number_tokens),
    "python": (numbering.count_tokens_in_python, numbering.number_tokens_in_python),
}


def test_the_extension_is_the_one_in_use():
    assert (numbering.count_tokens, numbering.number_tokens) == WAYS["native"]
    assert vocabulary.spell_tokens is _text.spell_tokens
    assert numbering.TokenRows is _text.TokenRows


@pytest.mark.parametrize("way", WAYS)
@given(st.lists(TEXTS | st.lists(TEXTS, max_size=4), max_size=8))
@example(["x".join(SPACES), "x 東", "x 🙂"])
@example([" ".join(map(str, range(3000)))] * 2)
def test_numbers_lead_back_to_the_tokens(way, sentences):
    count_tokens, number_tokens = WAYS[way]
    expected = [each.split() if isinstance(each, str) else each for each in sentences]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(numbering, "number_tokens", number_tokens)
        text = NumberedText.of(sentences)
    assert text.sentences() == expected
    assert text.distinct == list(dict.fromkeys(token for each in expected for token in each))
    for each in filter(lambda each: isinstance(each, str), sentences):
        assert count_tokens(each) == len(each.split())


@given(st.lists(st.lists(st.text("a\0東", max_size=2) | st.sampled_from([b"", b"a"])), max_size=5))
@example([list(map(str, range(start, start + 900))) for start in (0, 500)])
def test_both_keep_the_same_rows(additions):
    native, python = _text.TokenRows(), numbering.TokenRowsInPython()
    every_key = [key for keys in additions for key in keys]
    for number, keys in enumerate(additions):
        for rows in native, python:
            rows.add(keys, 1000 * number)
        assert bytes(native.find(every_key)) == python.find(every_key).tobytes()


EDGES = "\0\x7f\x80\xff\u07ff\u0800\ud7ff\ud800\udfff\ue000\uffff\U00010000\U0010ffff"


@given(st.lists(st.text(max_size=20), max_size=6), st.integers(3, 20))
@example([*EDGES, EDGES, "", "<S>", "</S>", "<S>\0", "<", "<S>x"], 3)
@example([*EDGES, EDGES, "", "<S>", "</S>", "<S>\0", "<", "<S>x"], 50)
def test_both_spell_alike(tokens, width):
    native = np.frombuffer(_text.spell_tokens(tokens, width), np.int32).reshape(-1, width)
    assert native.tolist() == vocabulary.spell_tokens_in_python(tokens, width).tolist()


@pytest.mark.parametrize("sentences", [None, ("a",), [None], [("a",)], [["a", b"b"]]])
def test_the_extension_refuses_what_is_no_text(sentences):
    with pytest.raises(TypeError):
        _text.number_tokens(sentences)
    with pytest.raises(TypeError):
        _text.spell_tokens(sentences, 50)
    with pytest.raises(TypeError):
        _text.TokenRows().find(sentences)


@pytest.mark.parametrize("name", ["measure_run", "measure_run_in_python"])
@pytest.mark.parametrize(
    ("start", "tokens", "characters", "expected"),
    [
        (0, 99, 99, (2, 5, 10)),  # up to the raw string
        (0, 5, 10, (2, 5, 10)),
        (0, 4, 99, (1, 2, 4)),
        (0, 99, 9, (1, 2, 4)),
        (0, -3, 99, (0, 0, 0)),
        (3, 99, 99, (4, 1, 2)),  # up to the list
        (5, 99, 99, (5, 0, 0)),  # an empty string
        (6, 99, 99, (7, 1, 1)),
        (7, 99, 99, (7, 0, 0)),
    ],
)
def test_a_run_of_split_strings_ends_where_it_must(name, start, tokens, characters, expected):
    records = ["Hi .", "So , I", "Hi, you", "No", ["a"], "", "b"]
    measure = getattr(numbering, name)
    assert measure(records, start, count_if_split, tokens, characters) == expected
