"""The `words` tokenizer, and its test for text that is already split."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from elmo_fast.text.quotes import plain_quotes
from elmo_fast.text.words import count_if_split_in_python, split_words
from tests.text.samples import ewt

PIECES = [
    *" \t\n\x00\x85\xa0\u3000.,:!?'\"()-/@_’é中😂٣²",
    *["a", "B", "7", " ", " ", " .", " , ", "n't", "'s", "'ll", "http://", "https://", "Mr."],
]
TEXTS = st.lists(st.sampled_from(PIECES), max_size=10).map("".join)


@pytest.mark.parametrize(
    ("raw", "expected"),
    [
        ("A fine film.", "A fine film ."),
        ("It didn't work (twice).", "It did n't work ( twice ) ."),
        ("I'm sure they'll say we've WON'T", "I 'm sure they 'll say we 've WO N'T"),
        ("“Don’t,” she said—‘no’.", "\" Do n't , \" she said — ' no ' ."),
        ("The dogs' bowls, at five o'clock", "The dogs ' bowls , at five o'clock"),
        ("Mr. J. Lee left the U.S. So did I.", "Mr. J. Lee left the U.S. So did I ."),
        ("It cost $1,000.50, or 5%, at 9:30.", "It cost $ 1,000.50 , or 5 % , at 9:30 ."),
        ("Wait...what?! No--really;yes", "Wait ... what ?! No -- really ; yes"),
        ("A well-known and/or R&D e-mail!", "A well-known and/or R&D e-mail !"),
        ("See (http://a.example/b?c=1,2).", "See ( http://a.example/b?c=1,2 ) ."),
        ("Write to <jo.lee@a.example>, now", "Write to < jo.lee@a.example > , now"),
        ("@jo loved it😂😂 #rain, really:)", "@jo loved it 😂😂 #rain , really :)"),
        ("So good 🙂.", "So good 🙂 ."),
        ("The <unk> sat on [MASK] today.", "The <unk> sat on [MASK] today ."),
        ("Well - it's fine , really.", "Well - it 's fine , really ."),
        ("Well . . . I don't know.", "Well . . . I do n't know ."),
        ("¿Qué pasó, señor?", "¿ Qué pasó , señor ?"),
        ("Он сказал: «Нет».", "Он сказал : « Нет » ."),
        ("यह घर है।", "यह घर है ।"),
        ('צה"ל אמר: "לא".', 'צה"ל אמר : " לא " .'),
        ("ماذا حدث؟", "ماذا حدث ؟"),
    ],
)
def test_it_splits_raw_prose_and_then_leaves_it(raw, expected):
    assert split_words(raw) == expected.split()
    assert split_words(expected) == expected.split()


@pytest.mark.parametrize(
    "split",
    [
        "Gov. Lee of Calif. met Yahoo! staff .",
        "`` It is n't , '' he said -LRB- twice -RRB-",
        "It isn 't so",
        "It isn &apos;t &quot; so &quot;",
        "a well @-@ known <unk> of 1 @,@ 000",
        "it's a good film , really .",
        "“ We do n’t ” , he said .",
        "",
    ],
)
def test_text_that_other_tools_have_split_stays_as_it_is(split):
    assert split_words(split) == split.split()


@settings(max_examples=200)
@given(TEXTS)
def test_the_native_test_is_the_python_one_and_no_character_is_lost(text):
    native = pytest.importorskip("elmo_fast._text")
    assert native.count_if_split(text) == count_if_split_in_python(text)
    assert plain_quotes("".join(split_words(text))) == plain_quotes("".join(text.split()))


def test_it_changes_almost_no_split_sentence_of_ewt():
    _, split = ewt()
    assert sum(split_words(line) != line.split() for line in split) <= 0.003 * len(split)
    # The rest cost a call of the tokenizer.
    assert sum(count_if_split_in_python(line) < 0 for line in split) <= 0.01 * len(split)
