"""`Encoder.embed_text`, and named tokenizers in an `Encoder`."""

import pickle
from dataclasses import replace

import numpy as np
import pytest
import torch

from elmo_fast import Document, Encoder
from tests.support.compare import assert_close

SENTENCES = ["Mr. Lee didn't pay $3.50 🙂.", '"Why not?" she asked!', "我们 去 银行。", "The end"]
PROSE = " Mr. Lee didn’t pay $3.50 🙂.  “Why not?” she\nasked!\n\n我们 去 银行。The end\n"


@pytest.fixture(scope="module")
def encoder(tiny_model):
    return Encoder(tiny_model, device="cpu", tokenizer="whitespace")


def test_a_paragraph_equals_its_sentences(tiny_model, tokenizer_name):
    encoder = Encoder(tiny_model, backend="cpu", tokenizer=tokenizer_name)
    document = pickle.loads(pickle.dumps(encoder)).embed_text(PROSE)
    parts = [document.vectors[:, first:end] for first, end in document.sentences]
    assert_close(parts, encoder.embed(SENTENCES), "exact")
    assert document.vectors.shape == (3, len(document.tokens), encoder.dim)
    assert [PROSE[start:end] for start, end in document.offsets] == document.tokens
    gaps = "." * (tokenizer_name == "protein")
    assert "".join(document.tokens) == "".join(PROSE.split()).replace(gaps, "")


def test_only_embed_text_defaults_to_spacy(tiny_model):
    pytest.importorskip("spacy")
    encoder = Encoder(tiny_model)
    assert encoder.embed_text("I can’t.").tokens == ["I", "ca", "n’t", "."]
    assert encoder.embed("I can’t.").shape[1] == 2
    assert Encoder(tiny_model, language="de").embed_text("Tee bzw. Saft").tokens[1] == "bzw."
    with pytest.raises(ValueError, match="jieba"):
        encoder.embed_text("今天天气真好，我们去公园玩吧。")


def test_a_callers_tokenizer(tiny_model, encoder):
    document = Encoder(tiny_model, tokenizer=lambda s: s.lower().split()).embed_text("The CAT")
    assert document.tokens == ["The", "CAT"]
    assert_close(document.vectors, encoder.embed("the cat"), "float32")


def test_texts_are_batched_together_and_may_cross_blocks(tiny_model, monkeypatch):
    encoder = Encoder(tiny_model, backend="cpu", tokenizer="whitespace")
    texts = ["One. Two.", "", PROSE, " \n", "Three"]
    alone = [encoder.embed_text(text, "top") for text in texts]
    engine, runs = encoder._engine, []
    run = engine.backend.run_lstm
    monkeypatch.setattr(engine.backend, "run_lstm", lambda *a: runs.append(a) or run(*a))
    together = encoder.embed_text(iter(texts), "top")
    assert len(runs) == 1
    engine.limits = replace(engine.limits, window_bytes=4 * encoder.dim * 6)
    in_blocks = encoder.embed_text(np.array(texts), "top")
    assert len(runs) > 3
    for documents in together, in_blocks:
        assert [document.text for document in documents] == texts
        assert_close([d.vectors for d in documents], [d.vectors for d in alone], "exact")


def test_a_text_with_no_token(encoder):
    document = encoder.embed_text(" ")
    assert isinstance(document, Document)
    assert document.vectors.shape == (3, 0, encoder.dim)
    assert document.offsets.shape == document.sentences.shape == (0, 2)
    assert encoder.embed_text([]) == []


@pytest.mark.parametrize("layers", ["all", "average"])
@pytest.mark.parametrize(
    ("start", "end", "tokens"),
    [(4, 8, [1]), (5, 6, [1]), (3, 9, [1]), (2, 5, [0, 1]), (9, 17, [2, 3]), (0, 20, range(4))],
)
def test_a_span_is_the_mean_of_the_tokens_that_it_touches(encoder, layers, start, end, tokens):
    document = encoder.embed_text("The bank shut. Today", layers)
    assert_close(document.span(start, end), document.vectors[..., tokens, :].mean(-2), "exact")


@pytest.mark.parametrize(("start", "end"), [(3, 4), (2, 2), (5, 4), (-1, 2), (4, 9)])
def test_a_span_with_no_token_or_beyond_the_text(encoder, start, end):
    with pytest.raises(ValueError, match=r"no token in ' '|expected 0 <= start < end <= 8"):
        encoder.embed_text("The bank").span(start, end)


def test_embeds_other_arguments(encoder, capsys):
    expected = encoder.embed_text(PROSE, "top").span(1, 8)
    options = {"dtype": "float16", "convert_to_tensor": True, "show_progress_bar": True}
    span = encoder.embed_text(PROSE, layer_weights=[0, 0, 1], **options).span(1, 8)
    assert span.dtype == torch.float16
    assert_close(span, expected, "gpu float16")
    assert "1/1" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("texts", "message"),
    [(["a", None], "text 1 is NoneType"), ([["a"]], "go to `embed`"), (b"a", "texts is bytes")],
)
def test_what_is_no_text_is_named(encoder, texts, message):
    with pytest.raises(TypeError, match=message):
        encoder.embed_text(texts)
