"""A model that was trained with its state always carried is scored from a warm state."""

import json
import pickle
import random
from dataclasses import replace

import numpy as np
import pytest

from elmo_fast import LanguageModel
from elmo_fast.checkpoints import load_model, native
from elmo_fast.cli import main
from elmo_fast.engine import Engine
from elmo_fast.model.softmax import SPECIAL_WORDS
from elmo_fast.text.warm_up import WARM_UP_TEXT
from elmo_fast.training.batches import Batch, Batches
from tests.support.compare import assert_close
from tests.support.models import SENTENCES
from tests.support.softmaxes import reference_scores, with_softmax

ENGLISH = [line.split() for line in WARM_UP_TEXT]
RESIDUES = "ACDEFGHIKLMNPQRSTVWY"


def carried(model, words):
    return replace(with_softmax(model, [*SPECIAL_WORDS, *words]), carried_state=True)


def scores_as_trained(model, sentences, warm_up):
    """Each direction reads its first marker and then the words, for one sentence after another."""
    before = [token for tokens in warm_up for token in (*tokens, "<S>")]
    after = [token for tokens in reversed(warm_up) for token in ("</S>", *tokens)]
    results = []
    for tokens in sentences:
        forward, backward = reference_scores(model, [before + tokens, tokens + after])
        own = backward[1, [*range(len(tokens)), -1]]
        results.append(np.stack([forward[0, len(before) :], own]))
    return results


def test_an_english_model_starts_after_the_built_in_text(tiny_model, tmp_path, capsys):
    model = carried(tiny_model, sorted({word for tokens in ENGLISH for word in tokens}))
    expected = scores_as_trained(model, SENTENCES, ENGLISH)
    assert_close(LanguageModel(model).score(SENTENCES), expected, "scores")
    cold = reference_scores(model, SENTENCES)
    assert_close(LanguageModel(model, warm_up=False).score(SENTENCES), cold, "scores")

    native.save(model, tmp_path / "model.safetensors")
    (tmp_path / "in.jsonl").write_text(json.dumps(SENTENCES[1]))
    assert main(["score", f"{tmp_path}/in.jsonl", f"--model={tmp_path}/model.safetensors"]) == 0
    row = json.loads(capsys.readouterr().out)
    assert_close(np.array([row["forward"], row["backward"]]), expected[1].sum(1), "scores")


def test_any_other_starts_after_its_own_words(tiny_model, monkeypatch):
    texts, start_after = [], Engine.start_after
    monkeypatch.setattr(
        Engine, "start_after", lambda e, t, *a, **k: texts.append(t) or start_after(e, t, *a, **k)
    )
    model, text = carried(tiny_model, RESIDUES), [list("MKV")]
    lm = LanguageModel(model)
    assert set() < {word for tokens in texts[-1] for word in tokens} <= set(RESIDUES)
    expected = scores_as_trained(model, text, texts[-1])
    for each in (
        lm,
        pickle.loads(pickle.dumps(lm)),
        LanguageModel(model, backend="torch", device="cpu"),
    ):
        assert_close(each.score(text), expected, "scores")


@pytest.mark.slow
def test_it_beats_zero_state_and_english_on_a_model_of_proteins(tiny_folder, tmp_path, monkeypatch):
    draw = Batches.__next__

    def never_restarting(batches):
        """After a window of one step, no row begins its sentence again."""
        batches._unroll = 1
        steps = [draw(batches) for _ in range(20)]
        inputs, targets, _ = (
            np.concatenate(part, min(1, part[0].ndim - 1)) for part in zip(*steps, strict=True)
        )
        return Batch(inputs, targets, np.zeros(inputs.shape[2], bool))

    monkeypatch.setattr(Batches, "__next__", never_restarting)
    chance = random.Random(0)
    motifs = ["GAG", "LLE", "DTP", "SRY", "NQI"]
    proteins = [
        f"MS{''.join(chance.choices(motifs, k=chance.randint(2, 8)))}KW" for _ in range(400)
    ]
    (tmp_path / "in.fasta").write_text("".join(f">{n}\n{p}\n" for n, p in enumerate(proteins)))
    train = f"train {tmp_path}/in.fasta {tmp_path}/out --options {tiny_folder}/options.json"
    assert main(f"{train} --steps 100 --batch-size 8 --learning-rate 0.02".split()) == 0
    model = replace(load_model(tmp_path / "out", with_softmax=True), carried_state=True)
    own, english, zero = (
        np.mean(LanguageModel(model, warm_up=each).perplexity(proteins[:50])[:2])
        for each in (None, True, False)
    )
    assert own < min(english, zero)
