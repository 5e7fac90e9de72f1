"""`train --from`, and the softmax that training saves."""

import json
import re
from dataclasses import replace

import numpy as np
import pytest
import torch

from elmo_fast import Encoder, LanguageModel
from elmo_fast.checkpoints import load_model
from elmo_fast.cli import main
from elmo_fast.model import LearnedMix
from elmo_fast.training import softmaxes
from elmo_fast.training.trainer import Trainer
from tests.checkpoints.many_langs_models import write_many_langs
from tests.support.compare import assert_close
from tests.support.models import write_folder
from tests.support.outside_data import outside_path
from tests.support.softmaxes import with_softmax
from tests.training.runs import LINES, SENTENCES, contents, weights_of

QUICK = "--batch-size=8", "--unroll=5", "--device=cpu"


@pytest.fixture
def train(capsys):
    """The held-out perplexities that the command reports, in order, or else its error."""

    def run(*arguments, status=0):
        assert main(["train", *map(str, arguments)]) == status
        said = capsys.readouterr().err
        pairs = re.findall(r"perplexity (\S+) forward and (\S+) backward", said.replace(",", ""))
        return said if status else np.array(pairs, float)

    return run


def test_the_saved_softmax_gives_the_trainers_perplexity(trained):
    trainer, output = trained
    held_out = [SENTENCES[number] for number in trainer._text.held_out]
    found = LanguageModel(output, compute_type="float32").perplexity(held_out)
    assert_close(np.log(found[:2]), np.log(trainer.held_out_perplexity()), "scores")


def test_demo_scores_as_the_trainer_evaluates_it(corpus, tmp_path, monkeypatch, train):
    scores, evaluate = [], Trainer.held_out_perplexity
    monkeypatch.setattr(
        Trainer, "held_out_perplexity", lambda own: scores.append(evaluate(own)) or scores[-1]
    )
    train(corpus, tmp_path / "out", "--from=demo", "--held-out", corpus, "--steps=1", *QUICK)
    found = LanguageModel("demo", compute_type="float32").perplexity(LINES)
    assert_close(np.log(found[:2]), np.log(scores[0]), "scores")


def test_freezing_gives_probabilities_and_changes_no_vector(tiny_folder, corpus, tmp_path, train):
    flags = "--from", tiny_folder, "--freeze", "--steps=30", "--learning-rate=0.1"
    before, after = train(corpus, tmp_path / "out", *flags, *QUICK)
    assert (after < before).all()
    vectors = (Encoder(folder).embed(LINES) for folder in (tiny_folder, tmp_path / "out"))
    assert_close(*vectors, "exact")
    assert LanguageModel(tmp_path / "out").perplexity(LINES).unknown == 0


def test_a_new_softmax_is_fitted_first_with_the_bilm_frozen(
    trained, corpus, tmp_path, train, monkeypatch
):
    start, moved, step = weights_of(load_model(trained[1])), [], Trainer.step

    def noting(trainer, total):
        loss = step(trainer, total)
        moved.append(not all(map(torch.equal, weights_of(trainer.model), start)))
        return loss

    monkeypatch.setattr(Trainer, "step", noting)
    flags = "--from", trained[1], "--new-softmax", "--softmax-steps=3", "--steps=2"
    train(corpus, tmp_path / "out", *flags, *QUICK)
    assert moved == [False] * 3 + [True] * 2


def test_a_run_resumes_from_its_folder_alone(trained, tmp_path, train, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = [json.dumps({"body": line.replace(" ", "")}) for line in LINES]
    (tmp_path / "in.jsonl").write_text("\n".join(rows))
    flags = "--from", trained[1], "--new-softmax", "--column=body", "--tokenizer=chars", "--seed=5"
    flags += "--softmax-steps=2", "--steps=6", "--checkpoint-every=2", "--dropout=0", *QUICK
    train("in.jsonl", "unbroken", *flags)
    step = Trainer.step

    def interrupted(trainer, total):
        if trainer.steps_done == 5:
            raise KeyboardInterrupt
        return step(trainer, total)

    with monkeypatch.context() as patch:
        patch.setattr(Trainer, "step", interrupted)
        train("in.jsonl", "broken", *flags, status=130)
    monkeypatch.chdir("broken")
    train(".", "--device=cpu")
    broken, unbroken = (load_model(tmp_path / n, with_softmax=True) for n in ("broken", "unbroken"))
    assert_close(weights_of(broken), weights_of(unbroken), "exact")
    assert_close(broken.softmax.weight, unbroken.softmax.weight, "exact")
    assert "z" in broken.softmax.words


def test_refusals_change_nothing(trained, tiny_model, corpus, tmp_path, train):
    output = trained[1]
    before = contents(output)
    other = write_folder(tiny_model, tmp_path / "other")
    assert "both the input and the output" in train(corpus, output, "--from", output, status=1)
    assert "another model" in train(corpus, output, "--from", other, status=1)
    assert "goes with --from" in train(corpus, tmp_path / "new", "--freeze", status=1)
    assert "give CORPUS" in train(tmp_path / "new", status=1)
    assert contents(output) == before


@pytest.mark.parametrize(
    ("first", "then", "message"),
    [
        (None, ["--from={}", "--vocabulary-size=5"], "--vocabulary-size is for a new softmax"),
        (["--from={}"], ["--vocabulary-size=50000"], "--vocabulary-size is for a new softmax"),
        (["--from={}"], ["--new-softmax"], "--new-softmax cannot change that"),
        (["--from={}"], ["--from={}", "--new-softmax"], "--new-softmax cannot change that"),
        (["--from={}"], ["--options-file={}/options.json"], "--options-file goes with --from"),
        (["--options={}/options.json"], ["--new-softmax"], "--new-softmax goes with --from"),
        (None, ["--softmax-steps=0"], "--softmax-steps goes with --from"),
    ],
)
def test_a_flag_that_would_have_no_effect_is_refused(
    trained, corpus, tmp_path, train, first, then, message
):
    def run(flags, **keywords):
        flags = [flag.format(trained[1]) for flag in flags]
        return train(corpus, tmp_path / "out", *flags, *QUICK, **keywords)

    if first:
        run([*first, "--steps=1"])
    assert message in run([*then, "--steps=2"], status=1)


def test_the_same_command_resumes_a_run_with_a_new_softmax(trained, corpus, tmp_path, train):
    flags = "--from", trained[1], "--new-softmax", "--vocabulary-size=9", "--softmax-steps=1"
    for steps in 1, 2:
        train(corpus, tmp_path / "out", *flags, f"--steps={steps}", *QUICK)
    assert len(load_model(tmp_path / "out", with_softmax=True).softmax.words) == 10


def test_a_folders_model_is_never_hidden(corpus, tmp_path, train):
    assert main(["convert", "demo", str(tmp_path / "m")]) == 0
    before = contents(tmp_path / "m")
    for start in ["--from", tmp_path / "m"], []:
        assert "already holds the model" in train(corpus, tmp_path / "m", *start, status=1)
    assert contents(tmp_path / "m") == before


def test_a_model_with_dictionaries_is_refused_for_that(corpus, tmp_path, train):
    error = train(corpus, tmp_path / "out", "--from", write_many_langs(tmp_path / "zhs"), status=1)
    assert "Only models that read bytes can be trained" in error
    assert "safetensors" not in error


@pytest.mark.parametrize("freeze", [True, False])
def test_what_the_result_inherits(tiny_model, corpus, tmp_path, train, freeze):
    mixes = (LearnedMix("mix", (0.5, 0.25, 0.25), False),)
    source = replace(tiny_model, mixes=mixes, sentence_markers=False, carried_state=True)
    flags = "--from", write_folder(source, tmp_path / "source"), "--softmax-steps=0", "--steps=1"
    train(corpus, tmp_path / "out", *flags, *["--freeze"] * freeze, *QUICK)
    train(tmp_path / "out", "--steps=2", "--device=cpu")
    result = load_model(tmp_path / "out", with_softmax=True)
    assert result.carried_state
    assert (result.mixes, result.sentence_markers) == ((mixes, False) if freeze else ((), True))


def test_a_new_model_knows_the_zero_state(trained):
    assert not load_model(trained[1]).carried_state


def test_a_sampled_softmax_estimates_the_whole_one(tiny_model, monkeypatch):
    words = ["<S>", "</S>", "<UNK>", *map(str, range(3_000))]
    softmax = softmaxes.FullSoftmax(with_softmax(tiny_model, words).softmax)
    monkeypatch.setattr(softmaxes, "_MOST_UNSAMPLED", 100)
    monkeypatch.setattr(softmaxes, "_SAMPLES", 2_000)
    torch.manual_seed(0)
    top, targets = torch.randn(50, 16) / 9, torch.arange(50) * 60
    exact = softmax.eval().losses(top, targets)
    draws = torch.stack([softmax.train().losses(top, targets) for _ in range(100)])
    assert (draws.std(0) > 0).all()
    assert (draws.mean(0) - exact).abs().max() < 0.03


@pytest.mark.slow
def test_demo_learns_web_text(tmp_path, train):
    ewt = outside_path("ewt")
    flags = "--from=demo", "--held-out", ewt / "dev.txt", "--steps=25", "--batch-size=32"
    before, after = train(ewt / "train.txt", tmp_path, *flags, "--device=cpu")
    assert (after < 0.9 * before).all()
