"""The spaCy component."""

import shutil
import subprocess
import sys

import numpy as np
import pytest

from benchmarks.seeded import seeded_model
from elmo_fast import Encoder, LanguageModel, ModelError
from elmo_fast.engine import Engine
from tests.support.compare import assert_close
from tests.support.models import TINY, write_folder

spacy = pytest.importorskip("spacy")

TEXTS = ["The bank flooded. It didn’t\n\nrain.", "", "One more"]
SENTENCES = [["The", "bank", "flooded", "."], ["It", "did", "n't", "rain", "."]]


def pipeline(folder, **config):
    nlp = spacy.blank("en")
    nlp.add_pipe("elmo", config={"model": str(folder), **config})
    return nlp


def with_word_vectors(nlp):
    nlp.vocab.set_vector("bank", np.ones(3, np.float32))
    return nlp


@pytest.mark.parametrize("prepare", [lambda nlp: nlp, with_word_vectors])
def test_tokens_spans_and_docs_have_the_encoders_vectors(tiny_folder, prepare):
    doc = prepare(pipeline(tiny_folder, layers="average", warm_up=True))(TEXTS[0])
    expected = np.concatenate(Encoder(tiny_folder, warm_up=True).embed(SENTENCES, "average"))
    assert_close(np.stack([t.vector for t in doc if not t.is_space]), expected, "exact")
    assert not doc[7].vector.any()
    assert_close(doc[1:3].vector, expected[1:3].mean(0), "float32")
    assert_close(doc.vector, expected.sum(0) / len(doc), "float32")
    assert doc[0].has_vector


@pytest.mark.parametrize("as_tensor", [False, True])
def test_embed_reads_no_whitespace_token_of_a_doc(tiny_folder, as_tensor):
    encoder, doc = Encoder(tiny_folder), spacy.blank("en")("The bank  shut\nits")
    [vectors] = encoder.embed_iter(iter([doc]), convert_to_tensor=as_tensor)
    assert encoder.tokenize(doc) == [token.text for token in doc]
    assert_close(vectors[:, [0, 1, 3, 5]], encoder.embed("The bank shut its"), "exact")
    assert not vectors[:, [2, 4]].any()
    assert_close(encoder.encode(doc), encoder.encode("The bank shut its"), "exact")
    with pytest.raises(ValueError, match="token of whitespace"):
        LanguageModel("demo").substitutes(doc, 3)


def test_the_pipelines_own_sentences_are_kept(tiny_folder):
    nlp = pipeline(tiny_folder)
    doc = nlp(spacy.tokens.Doc(nlp.vocab, ["a", ".", "b", "c"], sent_starts=[1, -1, -1, 1]))
    expected = Encoder(tiny_folder).embed([["a", ".", "b"], ["c"]], "top")
    assert_close(doc.tensor, np.concatenate(expected), "exact")


def test_pipe_runs_its_texts_together(tiny_folder, monkeypatch):
    nlp = pipeline(tiny_folder)
    alone = [nlp(text).tensor for text in TEXTS]
    sizes, run = [], Engine._run
    monkeypatch.setattr(
        Engine, "_run", lambda e, t, *a: sizes.append(len(t.lengths)) or run(e, t, *a)
    )
    assert_close([doc.tensor for doc in nlp.pipe(TEXTS)], alone, "exact")
    assert sizes == [3]


@pytest.mark.parametrize("used", [False, True])
def test_several_processes(tiny_folder, used):
    expected = [doc.tensor for doc in pipeline(tiny_folder).pipe(TEXTS * 2)]
    nlp = pipeline(tiny_folder)
    if used:
        nlp("a")
    docs = list(nlp.pipe(TEXTS * 2, n_process=2, batch_size=2))
    assert_close([doc.tensor for doc in docs], expected, "exact")
    assert_close(docs[0][1].vector, expected[0][1], "exact")


def test_word_vectors_never_stand_in_for_elmos_after_another_process(tiny_folder):
    with pytest.raises(ValueError, match="leave out n_process"):
        list(with_word_vectors(pipeline(tiny_folder)).pipe(TEXTS, n_process=2))


def test_a_saved_pipeline_holds_its_model(tiny_folder, tmp_path):
    folder = shutil.copytree(tiny_folder, tmp_path / "model")
    nlp = pipeline(folder, layers=1)
    expected = nlp(TEXTS[0]).tensor
    nlp.to_disk(tmp_path / "saved")
    assert str(tmp_path) not in (tmp_path / "saved/config.cfg").read_text()
    write_folder(seeded_model(TINY, seed=1), folder)
    with pytest.raises(ModelError, match="has changed"):
        nlp.to_disk(tmp_path / "stale")
    shutil.rmtree(folder)
    spacy.load(tmp_path / "saved").to_disk(tmp_path / "saved")
    assert_close(spacy.load(tmp_path / "saved")(TEXTS[0]).tensor, expected, "exact")


def test_mistakes_are_named(tiny_folder):
    with pytest.raises(ValueError, match="a spaCy token has one vector"):
        pipeline(tiny_folder, layers="all")("a")
    with pytest.raises(ValueError, match="choose from auto"):
        pipeline(tiny_folder, compute_type="fp16")
    nlp = pipeline(tiny_folder)
    nlp.add_pipe("tok2vec")
    with pytest.raises(ValueError, match="add 'elmo' after it"):
        nlp("a")


@pytest.mark.slow
def test_spacy_finds_it_with_no_import():
    program = (
        "import spacy; nlp = spacy.blank('en'); nlp.add_pipe('elmo', config={'model': 'demo'}); "
        "print(nlp('The bank')[1].vector.shape)"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "(256,)\n"
