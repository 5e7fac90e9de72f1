"""Where sentences end."""

from itertools import accumulate

import pytest

from elmo_fast.text.prose import sentence_spans
from elmo_fast.text.tokenizers import make_tokenizer
from tests.text.samples import ewt


def sentences(text, tokenizer=str.split):
    return [text[start:end] for start, end in sentence_spans(text, tokenizer)]


@pytest.mark.parametrize(
    "marked",  # "|" stands where a sentence ends
    [
        "It rained.| We left!| Did you?| yes.",
        "Mr. Lee met Dr. J. R. Ames in the U.S. in May.| So did I.| It cost $3.50.",
        "“Stop!” she said.| “Why?”| (He knew.)| Then... nothing.",
        "A title|\n\nA line that\nwas wrapped.|\r\n \r\nThe end",
        "One\r\nsentence, at www.example.com/a.html?b=1 here",
        "今天天气很好。|他说：“走吧！”|我们就走了",
        "यह घर है।| वह नदी है।",
        "« Non ! » dit-il.| Il partit.",
        "It rained .| We left .",
        "Steps:|\n\n1. Open it.|\n2. Shut it.| It was 1999.| We left.",
    ],
)
def test_sentence_ends(marked):
    assert sentences(marked.replace("|", "")) == [part.strip() for part in marked.split("|")]


def test_the_abbreviations_of_words():
    marked = "Gov. Lee left Acme Inc. on Jan. 5.| He sold tea, etc.| Then he left."
    found = sentences(marked.replace("|", ""), make_tokenizer("words"))
    assert found == [part.strip() for part in marked.split("|")]


def test_a_languages_own_abbreviations():
    pytest.importorskip("spacy")
    text = "Am 3. Mai gab es Tee bzw. Kaffee. Dann gingen wir."
    assert len(sentences(text, make_tokenizer("spacy", "de"))) == 2


@pytest.mark.parametrize("name", ["whitespace", "words"])
def test_the_ends_that_it_finds_in_web_text_are_real(name):
    gold, _ = ewt()
    ends = [end - 1 for end in accumulate(len(sentence) + 1 for sentence in gold)]
    marked = {end for end, sentence in zip(ends, gold, strict=True) if sentence[-1] in ".!?"}
    found = {end for _, end in sentence_spans(" ".join(gold), make_tokenizer(name))}
    assert len(found & set(ends)) / len(found) > 0.97
    assert len(found & marked) / len(marked) > 0.95
