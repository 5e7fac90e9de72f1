"""Learning, exporting, resuming and failing."""

import errno
import math
from dataclasses import replace

import numpy as np
import pytest
import torch

from elmo_fast import Encoder, ModelError
from elmo_fast.checkpoints import load_model
from elmo_fast.model.weights import CHAR_TABLE
from elmo_fast.training import folder
from elmo_fast.training.batches import Batch
from elmo_fast.training.settings import TrainingError
from elmo_fast.training.text import Text
from elmo_fast.training.trainer import Trainer
from tests.parity.jobs import all_layers
from tests.parity.peer import needs_allennlp, run_on_allennlp
from tests.support.compare import assert_close
from tests.training.runs import SENTENCES, SETTINGS, contents, run, saved_state, weights_of


def own_vectors(trainer, sentences, scratch):
    """(layers, tokens, dim) for each of the corpus's first sentences, as training computes it."""
    text, model = Text(SENTENCES, scratch), trainer.model.eval()
    results = []
    for number in range(sentences):
        both = np.stack([text.sentence(number), text.sentence(number)[::-1]])[..., None]
        layers = torch.stack(
            model.read(Batch(both, both, np.ones(1, bool)), model.zero_state(1))[0]
        )
        results.append(torch.cat([layers[:, 0], layers[:, 1].flip(1)], dim=-1)[:, 1:-1])
    return results


def assert_learnt(trainer):
    # Word frequencies alone give about 13. Two free choices of four in nine tokens leave 1.36.
    assert all(1.2 < perplexity < 2.5 for perplexity in trainer.held_out_perplexity())


def test_the_loss_falls_in_both_directions(trained, tmp_path):
    assert min(run(tmp_path, 1).held_out_perplexity()) > 10
    assert_learnt(trained[0])


@pytest.mark.slow
def test_the_loss_falls_in_bfloat16(trained, tmp_path):
    trainer = run(tmp_path, 80, compute_type="bfloat16")
    assert_learnt(trainer)
    assert {weight.dtype for weight in weights_of(trainer.model)} == {torch.float32}
    assert trainer.held_out_perplexity() != trained[0].held_out_perplexity()


def test_the_exported_files_give_the_trainers_own_vectors(trained, tmp_path):
    trainer, output = trained
    exported = Encoder(output, backend="torch", device="cpu").embed(SENTENCES[:4])
    assert_close(exported, own_vectors(trainer, 4, tmp_path), "float32")


@pytest.mark.slow
@needs_allennlp
def test_allennlp_gives_the_trainers_own_vectors(trained, tmp_path):
    trainer, output = trained
    theirs = run_on_allennlp({"trained": (all_layers, [output, SENTENCES[:4]])})["trained"]
    assert_close(list(theirs.values()), own_vectors(trainer, 4, tmp_path), "peer")


def test_a_resumed_run_equals_an_unbroken_one(tmp_path, monkeypatch, capsys):
    unbroken = run(tmp_path / "unbroken", 16)
    step = Trainer.step

    def interrupted(trainer, total):
        if trainer.steps_done == 11:
            raise KeyboardInterrupt
        return step(trainer, total)

    with monkeypatch.context() as patch:
        patch.setattr(Trainer, "step", interrupted)
        with pytest.raises(KeyboardInterrupt):
            run(tmp_path / "broken", 16, checkpoint_every=3)
    resumed = run(tmp_path / "broken", 16, checkpoint_every=3)
    assert "resuming after step 9" in capsys.readouterr().err
    assert_close(list(resumed.model.parameters()), list(unbroken.model.parameters()), "exact")


def test_a_finished_run_restores_a_model_that_a_kill_left_unwritten(tmp_path):
    run(tmp_path, 2)
    expected = weights_of(load_model(tmp_path))
    (tmp_path / "weights.hdf5").unlink()
    run(tmp_path, 2)
    assert_close(weights_of(load_model(tmp_path)), expected, "exact")


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"sentences": SENTENCES[::-1]}, "another corpus"),
        ({"settings": replace(SETTINGS, unroll=6)}, r"unroll 5 \(not 6\)"),
    ],
)
def test_another_run_cannot_take_over_the_folder(trained, change, named):
    _, output = trained
    before = contents(output)
    with pytest.raises(TrainingError, match=named):
        run(output, 81, **change)
    assert contents(output) == before


@pytest.mark.parametrize(
    ("rate", "checkpoint_every", "cause"),
    [(1e25, 10, "the loss or its gradient"), (1e5, 1, "the held-out perplexity")],
)
def test_divergence_leaves_the_last_good_checkpoint(tmp_path, rate, checkpoint_every, cause):
    run(tmp_path, 2)
    before = contents(tmp_path)
    with pytest.raises(TrainingError, match=f"{cause} is no longer finite.*step 2 is intact"):
        run(tmp_path, 10, replace(SETTINGS, learning_rate=rate), checkpoint_every=checkpoint_every)
    assert contents(tmp_path) == before
    assert math.isfinite(sum(run(tmp_path, 4).held_out_perplexity()))
    assert saved_state(tmp_path)["steps_done"] == 4


def test_a_full_disk_leaves_the_last_checkpoint(tmp_path, monkeypatch):
    run(tmp_path, 1)
    before, save = contents(tmp_path), torch.save

    class Filling:
        def __init__(self, file):
            self.file, self.flush = file, file.flush

        def write(self, data):
            if self.file.tell() > 10_000:
                raise OSError(errno.ENOSPC, "No space left on device")
            return self.file.write(data)

    monkeypatch.setattr(torch, "save", lambda state, file: save(state, Filling(file)))
    with pytest.raises(TrainingError, match=r"checkpoint\.pt cannot be written.*No space left"):
        run(tmp_path, 2)
    assert contents(tmp_path) == before


def test_weights_that_no_loss_has_seen_are_checked_too(tmp_path, monkeypatch):
    run(tmp_path, 1)
    before, step = contents(tmp_path), Trainer.step

    def spoiling(trainer, total):
        loss = step(trainer, total)
        trainer.model.weights[CHAR_TABLE].data[1 + ord("#")] = math.inf  # not in the corpus
        return loss

    monkeypatch.setattr(Trainer, "step", spoiling)
    with pytest.raises(TrainingError, match=r"a weight is no longer finite.*step 1 is intact"):
        run(tmp_path, 2)
    assert contents(tmp_path) == before


def with_nan(path):
    saved = torch.load(path)
    saved["trainer"]["model"]["_registered.0"][0] = math.nan
    torch.save(saved, path)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda path: path.write_bytes(path.read_bytes()[:5_000]), "truncated"),
        (lambda path: path.write_bytes(b""), "truncated"),
        (lambda path: path.write_text("some notes"), "damaged|not a whole"),
        (lambda path: torch.save({"epoch": 3}, path), "not a checkpoint of"),
        (lambda path: torch.save(torch.load(path) | {"version": 4}, path), "later elmo_fast"),
        (lambda path: torch.save(torch.load(path) | {"trainer": {}}, path), "not a whole"),
        (with_nan, "no longer finite"),
    ],
)
def test_a_checkpoint_that_cannot_be_resumed_is_kept(trained, tmp_path, spoil, message):
    path = tmp_path / folder.CHECKPOINT
    path.write_bytes((trained[1] / folder.CHECKPOINT).read_bytes())
    spoil(path)
    before = contents(tmp_path)
    with pytest.raises((TrainingError, ModelError), match=message):
        run(tmp_path, 81)
    assert contents(tmp_path) == before
