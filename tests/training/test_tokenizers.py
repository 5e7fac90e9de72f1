"""A trained model knows how its text was split."""

import random

import pytest

from elmo_fast import Encoder
from elmo_fast.checkpoints import load_model
from elmo_fast.cli import main
from tests.training.runs import LINES

QUICK = "--batch-size=4", "--unroll=5", "--device=cpu"
PROSE = [line.replace(" .", ".") for line in LINES]


def train(*arguments):
    assert main(["train", *map(str, arguments)]) == 0


def words_of(folder):
    return set(load_model(folder, with_softmax=True).softmax.words)


def tokenizer_of(folder):
    model = load_model(folder)
    return model.tokenizer, model.language


@pytest.fixture
def proteins(tmp_path):
    draw = random.Random(0)
    sequences = ("".join(draw.choices("ACDEFGHIKLMNPQRSTVWY", k=30)) for _ in range(20))
    path = tmp_path / "p.fasta"
    path.write_text("".join(f">p{n}\n{sequence}\n" for n, sequence in enumerate(sequences)))
    return path


def test_a_model_of_proteins_splits_a_peptide(proteins, tiny_flags, tmp_path):
    train(proteins, tmp_path / "out", *tiny_flags, "--steps=1")
    assert tokenizer_of(tmp_path / "out") == ("protein", None)
    assert Encoder(tmp_path / "out").embed("GILGFVFTL").shape[1] == 9


@pytest.mark.parametrize(
    ("flags", "stored"),
    [
        ([], (None, None)),
        (["--tokenizer=whitespace"], ("whitespace", None)),
        (["--tokenizer=moses", "--language=de"], ("moses", "de")),
    ],
)
def test_it_is_stored_and_kept(corpus, tiny_flags, tmp_path, flags, stored):
    train(corpus, tmp_path / "a", *tiny_flags, *flags, "--steps=1")
    train(tmp_path / "a", "--steps=2", "--device=cpu")
    train(corpus, tmp_path / "b", "--from", tmp_path / "a", "--steps=1", *QUICK)
    assert tokenizer_of(tmp_path / "a") == tokenizer_of(tmp_path / "b") == stored


def test_a_continued_models_tokenizer_splits_the_corpus(corpus, tiny_flags, tmp_path):
    train(corpus, tmp_path / "a", *tiny_flags, "--tokenizer=words", "--steps=1")
    corpus.write_text("\n".join(PROSE), "utf-8")
    flags = "--from", tmp_path / "a", "--new-softmax", "--softmax-steps=1", "--steps=1", *QUICK
    train(corpus, tmp_path / "b", *flags)
    train(tmp_path / "b", "--steps=2", "--device=cpu")  # which must split in the same way
    assert words_of(tmp_path / "b") == words_of(tmp_path / "a")

    train(corpus, tmp_path / "c", *flags, "--tokenizer=whitespace")
    assert "mice." in words_of(tmp_path / "c")
    assert tokenizer_of(tmp_path / "c") == ("whitespace", None)


def test_a_treebank_keeps_its_own_tokens_and_the_models_tokenizer(corpus, tiny_flags, tmp_path):
    train(corpus, tmp_path / "a", *tiny_flags, "--tokenizer=words", "--steps=1")
    treebank = tmp_path / "tags.conll"
    sentences = ("".join(f"{word}\tO\n" for word in line.split()) for line in PROSE)
    treebank.write_text("\n".join(sentences), "utf-8")
    flags = "--from", tmp_path / "a", "--new-softmax", "--softmax-steps=1", "--steps=1", *QUICK
    train(treebank, tmp_path / "b", *flags)
    assert "mice." in words_of(tmp_path / "b")
    assert tokenizer_of(tmp_path / "b") == ("words", None)


def test_proteins_need_a_new_softmax_from_an_english_model(proteins, tmp_path, capsys):
    arguments = proteins, tmp_path / "out", "--from=demo", "--steps=1", *QUICK
    assert main(["train", *map(str, arguments)]) == 1
    assert "Pass --new-softmax" in capsys.readouterr().err
    assert not (tmp_path / "out" / "checkpoint.pt").exists()
    train(*arguments, "--new-softmax", "--softmax-steps=1")
    assert tokenizer_of(tmp_path / "out") == ("protein", None)
