"""`elmo-fast score`."""

import io
import json
import signal
import sys

import numpy as np
import pytest

from elmo_fast import LanguageModel
from elmo_fast.cli import main
from elmo_fast.corpus.job import writing
from elmo_fast.corpus.job.scoring import Scoring
from elmo_fast.engine import sentence_scores
from tests.support.compare import assert_close
from tests.support.softmaxes import WORDS, reference_scores

TEXT = [["The", "old", "bank"], [], ["東京", "w3", '"', "nowhere"]]
LINES = "".join(" ".join(tokens) + "\n" for tokens in TEXT)


@pytest.fixture
def score(model_file, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "in.txt").write_text(LINES, "utf-8")

    def run(*arguments, status=0):
        settings = "--model", str(model_file), "--compute-type", "float32"
        assert main(["score", *settings, *map(str, arguments)]) == status
        printed = capsys.readouterr()
        return [json.loads(line) for line in printed.out.splitlines()], printed.err

    return run


def test_a_line_for_each_record_and_then_the_perplexity(score, model):
    rows, report = score("in.txt")
    assert [(row["record"], row["tokens"], row["unknown"]) for row in rows] == [
        (number, len(tokens), sum(token not in WORDS for token in tokens))
        for number, tokens in enumerate(TEXT)
    ]
    found = [np.array([row["forward"], row["backward"]]) for row in rows]
    assert_close(found, [each.sum(1) for each in reference_scores(model, TEXT)], "scores")
    forward, backward, _ = LanguageModel(model, compute_type="float32").perplexity(TEXT)
    assert f"perplexity {forward:,.1f} forward and {backward:,.1f} backward" in report


def test_tokens_and_ids_from_a_table_into_a_file(score, model, tmp_path):
    (tmp_path / "in.csv").write_text(
        'key,text\n007,The old bank\n,\nb,"東京 w3 "" nowhere"\n', "utf-8"
    )
    options = "--column", "text", "--id-column", "key", "--per-token", "--quiet"
    assert score("in.csv", "out.jsonl", *options) == ([], "")
    rows = [json.loads(line) for line in (tmp_path / "out.jsonl").read_bytes().splitlines()]
    assert [(row["row"], row["id"], row["tokens"]) for row in rows] == [
        (0, "007", TEXT[0]),
        (2, "b", TEXT[2]),
    ]
    found = [np.array([row["forward"], row["backward"]]) for row in rows]
    assert_close(found, reference_scores(model, TEXT[::2]), "scores")


def test_standard_input(score, monkeypatch):
    monkeypatch.setattr(
        sys, "stdin", io.TextIOWrapper(io.BufferedReader(io.BytesIO(LINES.encode())))
    )
    assert score("-") == score("in.txt")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["missing.txt"], "missing.txt does not exist"),
        (["in.txt", "out.npy"], "the output is a .jsonl file"),
        (["in.txt", "old.jsonl"], "add --overwrite"),
        (["old.jsonl", "old.jsonl", "--overwrite"], "both the input and the output"),
        (["bad.jsonl", "old.jsonl", "--overwrite"], "bad.jsonl"),
        (["in.txt", "old.jsonl", "--overwrite", "--model", "small"], "'small' has no softmax"),
    ],
)
def test_a_refusal_changes_no_file(score, tmp_path, monkeypatch, arguments, message):
    monkeypatch.setenv("ELMO_FAST_MIRROR", "offline:")
    (tmp_path / "old.jsonl").write_text('{"text": "a"}\n')
    (tmp_path / "bad.jsonl").write_text('{"text": "a"}\n{"text": \n')
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    assert message in score(*arguments, status=1)[1]
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_a_bad_last_record_is_refused_before_any_work(score, tmp_path, monkeypatch):
    monkeypatch.setattr(Scoring, "blocks", None)
    (tmp_path / "bad.jsonl").write_text('{"text": "a"}\n' * 20_000 + '{"text": \n')
    rows, report = score("bad.jsonl", status=1)
    assert (rows, "line 20001" in report) == ([], True)


@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGHUP"])
def test_a_signal_leaves_nothing_behind(score, tmp_path, monkeypatch, name):
    number, blocks = getattr(signal, name), Scoring.blocks

    def signalling(*arguments):
        yield next(blocks(*arguments))
        signal.raise_signal(number)

    monkeypatch.setattr(Scoring, "blocks", signalling)
    monkeypatch.setattr(sentence_scores, "_BLOCK_TOKENS", 3)
    monkeypatch.setattr(writing, "_LEAST_SECONDS", 0)
    handler = signal.signal(signal.SIGHUP, signal.SIG_DFL)  # the tests may run under nohup
    try:
        score("in.txt", "out.jsonl", status=128 + number)
    finally:
        signal.signal(signal.SIGHUP, handler)
    assert [path.name for path in tmp_path.iterdir()] == ["in.txt"]


def test_each_sentence_of_running_text_has_a_line(score, tmp_path):
    (tmp_path / "in.txt").write_text("It rained. We left.\nNo.\n")
    rows, _ = score("in.txt", "--split-sentences", "--tokenizer", "words", "--per-token")
    expected = [(0, ["It", "rained", "."]), (0, ["We", "left", "."]), (1, ["No", "."])]
    assert [(row["record"], row["tokens"]) for row in rows] == expected
