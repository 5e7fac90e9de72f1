"""Splitting and refusals as a user meets them: through `Encoder`, its adapters and the command."""

import io
import pickle
import sys
from dataclasses import replace

import h5py
import numpy as np
import pytest

from elmo_fast import Encoder, LanguageModel
from elmo_fast.checkpoints import native
from elmo_fast.cli import main
from elmo_fast.ray import Embedder
from elmo_fast.text.check import SAMPLE
from tests.support.compare import assert_close
from tests.text.samples import CHINESE, PROTEIN, ewt

RAW, TOKENS = "It isn’t a fine film.", ["It", "is", "n't", "a", "fine", "film", "."]

ENTRANCES = {
    "embed": lambda encoder, texts: encoder.embed(texts),
    "encode": lambda encoder, texts: encoder.encode(np.array(texts)),
    "embed_iter": lambda encoder, texts: list(encoder.embed_iter(iter(texts))),
    "occurrences": lambda encoder, texts: encoder.occurrences(texts, ["a"]),
    "embed_text": lambda encoder, texts: encoder.embed_text(texts),
}


@pytest.fixture(scope="module")
def encoder():
    return Encoder("demo", backend="cpu")


@pytest.fixture(scope="module")
def language_model():
    return LanguageModel("demo", backend="cpu")


@pytest.fixture
def embed_file(tmp_path):
    """Runs `elmo-fast embed` on a text, and gives its status and the first record's vectors."""

    def run(text, *options, model="demo", piped=None):
        source, output = tmp_path / "in.txt", tmp_path / "out.hdf5"
        source.write_text(text, "utf-8")
        if piped:
            piped.setattr(
                sys, "stdin", io.TextIOWrapper(io.BufferedReader(io.BytesIO(text.encode())))
            )
        status = main(
            ["embed", "-" if piped else str(source), str(output), f"--model={model}", *options]
        )
        if not output.exists():
            return status, None
        with h5py.File(output) as file:
            vectors = file["0"][()]
        output.unlink()
        return status, vectors

    return run


def test_pooled_results_split_raw_prose(encoder, language_model, embed_file):
    expected = encoder.encode([TOKENS])
    assert_close(encoder.encode([RAW, " ".join(TOKENS)]), expected.repeat(2, 0), "exact")
    assert_close(encoder.encode(RAW), expected[0], "exact")
    batch = Embedder("demo", pooling="mean", backend="cpu")({"text": np.array([RAW], object)})
    assert_close(batch["embedding"], expected, "exact")
    _, vectors = embed_file(RAW, "--pooling=mean", "--average", "--backend=cpu")
    assert_close(vectors, expected[0], "exact")
    assert language_model.perplexity([RAW]) == language_model.perplexity([TOKENS])


def test_the_vectorizer_splits_raw_prose(encoder):
    pytest.importorskip("sklearn")
    from elmo_fast.sklearn import ElmoVectorizer

    vectorizer = ElmoVectorizer("demo", backend="cpu")
    assert_close(vectorizer.fit_transform([RAW]), encoder.encode([TOKENS]), "exact")
    with pytest.raises(ValueError, match="tokenizer='jieba'"):
        vectorizer.transform(CHINESE)


def test_results_for_each_token_line_up_with_split(encoder, language_model, embed_file):
    assert encoder.tokenize(RAW) == RAW.split()
    assert_close(encoder.embed(RAW), encoder.embed([RAW.split()])[0], "exact")
    assert_close(language_model.score([RAW]), language_model.score([RAW.split()]), "exact")
    assert embed_file(RAW)[1].shape[1] == len(RAW.split())


def test_raw_sentences_of_ewt_are_close_to_their_annotated_tokens(encoder):
    raw, split = ewt()
    expected = encoder.encode([line.split() for line in split], normalize_embeddings=True)
    cosines = (encoder.encode(raw, normalize_embeddings=True) * expected).sum(1)
    assert (cosines < 0.9).mean() <= 0.03


@pytest.mark.parametrize(
    ("tokenizer", "text", "tokens"),
    [
        ("protein", "GILGfv-FTL", list("GILGFVFTL")),
        ("jieba", "我们去银行。", ["我们", "去", "银行", "。"]),
        ("jieba", "我们 去银行 。", ["我们", "去银行", "。"]),
    ],
)
def test_a_model_remembers_its_tokenizer(tiny_model, tmp_path, embed_file, tokenizer, text, tokens):
    if tokenizer == "jieba":
        pytest.importorskip("jieba")
    path = tmp_path / "model.safetensors"
    native.save(replace(tiny_model, tokenizer=tokenizer), path)
    encoder = pickle.loads(pickle.dumps(Encoder(path, backend="cpu")))
    [expected] = encoder.embed([tokens])
    assert encoder.tokenize(text) == tokens
    assert_close(encoder.embed(text), expected, "exact")
    assert_close(encoder.embed_text(text).vectors, expected, "exact")
    assert_close(encoder.encode(text), encoder.encode([tokens])[0], "exact")
    assert_close(embed_file(text, "--backend=cpu", model=path)[1], expected, "exact")


@pytest.mark.parametrize("entrance", ENTRANCES)
def test_every_method_refuses_every_time_unless_a_tokenizer_is_stated(encoder, entrance):
    if entrance == "embed_text":
        pytest.importorskip("spacy")
    enter = ENTRANCES[entrance]
    for _ in range(2):
        enter(encoder, ["It rained .", PROTEIN, "We left ."])
        with pytest.raises(ValueError, match=r"'GILGFVFTL' .*tokenizer='protein'"):
            enter(encoder, ["GILGFVFTL"])
    enter(Encoder("demo", tokenizer="whitespace"), ["GILGFVFTL"])


def test_the_language_model_and_ray_refuse_too(language_model):
    ray = Embedder("demo")
    for enter in language_model.score, language_model.perplexity, lambda s: ray({"text": s}):
        with pytest.raises(ValueError, match="tokenizer='jieba'"):
            enter(np.array(CHINESE, object))


def test_a_flat_list_of_words_is_refused(encoder):
    words = ["I", "sat", "down", "."]
    with pytest.raises(ValueError, match=r"\['I', 'sat', 'down', '.'\] looks like the words of"):
        encoder.embed(words)
    assert len(encoder.embed(words[:-1])) == 3


def test_padding_is_refused_wherever_it_is(encoder):
    with pytest.raises(ValueError, match=f"sentence {2 * SAMPLE} is padded with ''"):
        encoder.embed([TOKENS] * 2 * SAMPLE + [TOKENS + [""] * 10])


def test_a_spacy_doc_or_span_has_a_vector_for_each_token(encoder):
    document = pytest.importorskip("spacy").blank("en")(RAW)
    whole, part = encoder.embed([TOKENS, TOKENS[3:]])
    assert_close(encoder.embed(document), whole, "exact")
    assert_close(encoder.embed([document, document[3:]]), [whole, part], "exact")
    assert_close(encoder.encode(document[3:]), encoder.encode([TOKENS[3:]])[0], "exact")


@pytest.mark.parametrize(
    ("text", "fix"),
    [
        ("Bergen\tB-LOC\nwon\tO\n\nRain\tO\n", "--format conll"),
        (f">sp|P1|A one\n{PROTEIN}\n", "--format fasta"),
        ("id\tlabel\ttext\n1\t0\tRain fell\n", "--format tsv"),
        ("__label__rain Rain fell\n", "fastText"),
        ("(S (NP (NN Rain)) (VP (VBD fell)))\n", "bracketed tree"),
    ],
)
def test_the_command_refuses_a_file_that_is_not_plain_text(
    embed_file, capsys, monkeypatch, text, fix
):
    for piped in None, monkeypatch:
        status, vectors = embed_file(text, piped=piped)
        assert status != 0
        assert vectors is None
        assert fix in capsys.readouterr().err
    _, vectors = embed_file(text, "--format=text", "--tokenizer=whitespace")
    assert vectors.shape[1] == len(text.splitlines()[0].split())


def test_the_command_refuses_a_protein_and_names_its_flag(embed_file, capsys):
    assert embed_file(PROTEIN)[1] is None
    assert "--tokenizer protein" in capsys.readouterr().err
    assert embed_file(PROTEIN, "--tokenizer=protein")[1].shape[1] == len(PROTEIN)
