"""`LanguageModel`, against a float64 softmax over the reference's outputs."""

import pickle
import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
import torch

from benchmarks.seeded import seeded_model
from elmo_fast import Encoder, LanguageModel, ModelError
from elmo_fast.checkpoints import softmax_file
from elmo_fast.engine import scoring, sentence_scores
from elmo_fast.model.softmax import SPECIAL_WORDS
from tests.support.compare import assert_close
from tests.support.models import CONFIGS, SENTENCES, random_sentences
from tests.support.softmaxes import WORDS, reference_distributions, reference_scores, with_softmax

TEXT = [[], *SENTENCES, [], [], ["w3", "w29", "w17"], []]
CUTOFFS = 9, 20, len(WORDS) - 1
on_both = pytest.mark.parametrize("backend", ["cpu", "torch"])


def build(model, backend="cpu", **settings):
    lm = LanguageModel(model, backend=backend, compute_type="float32", **settings)
    assert lm.backend == backend
    return lm


@on_both
@pytest.mark.parametrize("config", CONFIGS)
def test_scores(backend, config):
    model = with_softmax(seeded_model(CONFIGS[config]))
    scores = build(model, backend).score(TEXT)
    assert {each.dtype for each in scores} == {np.dtype("float32")}
    assert_close(scores, reference_scores(model, TEXT), "scores")


@on_both
def test_adaptive_softmax_after_a_warm_up_in_small_blocks(tiny_model, backend, monkeypatch):
    monkeypatch.setattr(sentence_scores, "_BLOCK_TOKENS", 12)
    monkeypatch.setattr(scoring, "_TARGETS_AT_ONCE", 5)
    monkeypatch.setattr(scoring, "_HOST_BLOCK", (7, 4))
    model, text = with_softmax(tiny_model, cutoffs=CUTOFFS), TEXT + random_sentences(8, 9)
    scores = build(model, backend, warm_up=SENTENCES[:2]).score(iter(text))
    assert_close(scores, reference_scores(model, text, SENTENCES[:2]), "scores")


@pytest.mark.slow
def test_gpu(tiny_model):
    """In Triton's interpreter, where there is no GPU."""
    pytest.importorskip("triton")
    model, text = with_softmax(tiny_model, cutoffs=CUTOFFS), [["w3", "x", "w29"], [], ["a"]]
    lm = build(model, "gpu")
    assert_close(lm.score(text), reference_scores(model, text), "scores")
    found, expected = (dict(each.substitutes(text[0], 1)) for each in (lm, build(model)))
    assert list(found) == list(expected)
    assert_close(list(found.values()), list(expected.values()), "scores")


def test_the_cpu_back_end_uses_the_native_softmax(model, monkeypatch):
    monkeypatch.setattr(scoring, "_log_sum_exp_in_torch", None)
    assert_close(build(model).score(TEXT), reference_scores(model, TEXT), "scores")


@on_both
@pytest.mark.parametrize("cutoffs", [(), CUTOFFS])
@pytest.mark.parametrize("position", [0, 1, 2])
def test_neither_direction_sees_the_word_that_it_predicts(tiny_model, backend, cutoffs, position):
    """Each word in turn stands at one place. If it were seen, its chances would not add up to 1."""
    lm = build(with_softmax(tiny_model, cutoffs=cutoffs), backend)
    context = ["The", "old", "bank"]
    scores = np.stack(lm.score([[*context[:position], w, *context[position + 1 :]] for w in WORDS]))
    assert_close(np.exp(scores[:, :, position]).sum(0), np.ones(2), "scores")
    # What a direction predicts earlier stays as it is, and what it predicts later does not.
    moved = np.ptp(scores, axis=0) > 1e-4
    assert moved[0].tolist() == [column >= position for column in range(4)]
    assert moved[1].tolist() == [*(column <= position for column in range(3)), True]


@on_both
def test_empty_and_lone_inputs(model, backend):
    lm = build(model, backend)
    assert lm.score([]) == []
    assert_close(lm.score([[], ""]), reference_scores(model, [[], []]), "scores")
    assert_close([lm.score("The old bank")], lm.score([["The", "old", "bank"]]), "exact")
    with pytest.raises(ValueError, match="no tokens"):
        lm.perplexity(["", []])


def test_perplexity(model):
    tokens = [token for sentence in TEXT for token in sentence]
    expected = np.exp(-np.concatenate(reference_scores(model, filter(None, TEXT)), 1).mean(1))
    forward, backward, unknown = build(model).perplexity(TEXT)
    assert_close(np.array([forward, backward]), expected, "float32")
    assert 0 < unknown == sum(token not in WORDS for token in tokens) / len(tokens)


@on_both
@pytest.mark.parametrize("cutoffs", [(), CUTOFFS])
@pytest.mark.parametrize("position", [0, 2, -1])
def test_substitutes(tiny_model, backend, cutoffs, position):
    model, tokens = with_softmax(tiny_model, cutoffs=cutoffs), SENTENCES[1]
    products = np.exp(reference_distributions(model, tokens)[:, :-1][:, position].sum(0))
    expected = {w: p for w, p in zip(WORDS, products, strict=True) if w not in SPECIAL_WORDS}
    expected = {word: p * (rank + 2.7) for rank, (word, p) in enumerate(expected.items(), 1)}
    lm = build(model, backend)
    found = lm.substitutes(" ".join(tokens), position, k=1000)
    assert [word for word, _ in found] == sorted(expected, key=expected.get, reverse=True)
    shares = np.array([expected[word] for word, _ in found]) / sum(expected.values())
    assert_close(np.log([share for _, share in found]), np.log(shares), "scores")
    assert lm.substitutes(tokens, position=position) == found[:10]


@on_both
@pytest.mark.parametrize("cutoffs", [(), CUTOFFS])
def test_substitutes_of_many_sentences_are_those_of_each(tiny_model, backend, cutoffs, monkeypatch):
    monkeypatch.setattr(sentence_scores, "_BLOCK_TOKENS", 30)
    monkeypatch.setattr(sentence_scores, "_SCORES_AT_ONCE", 3 * len(WORDS))
    lm = build(with_softmax(tiny_model, cutoffs=cutoffs), backend)
    text = [tokens for tokens in random_sentences(20, 9) if tokens]
    positions = [(7 * n) % (2 * len(tokens)) - len(tokens) for n, tokens in enumerate(text)]
    together = lm.substitutes(iter(text), np.array(positions), k=4)
    for found, tokens, position in zip(together, text, positions, strict=True):
        alone = dict(lm.substitutes(tokens, position, k=4))
        assert [word for word, _ in found] == list(alone)
        assert_close(np.log([p for _, p in found]), np.log(list(alone.values())), "scores")
    assert lm.substitutes([], []) == []
    assert lm.words == WORDS


def test_a_frequent_word_is_not_everyones_substitute():
    found = LanguageModel("demo").substitutes("They play football on Sunday .", 1, k=3)
    assert "the" not in dict(found)


def test_perplexity_splits_raw_prose_and_score_does_not(model):
    lm = build(model)
    assert lm.perplexity(["The old bank."]) == lm.perplexity([["The", "old", "bank", "."]])
    assert lm.score("The old bank.").shape == (2, len(lm.tokenize("The old bank.")) + 1) == (2, 4)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        (("a b", 2), IndexError, "position is 2, but the sentence has 2 tokens"),
        (("a b", -3), IndexError, "position is -3"),
        (("", 0), IndexError, "has 0 tokens"),
        (("a b", 0, 0), ValueError, "k is 0"),
        (("a b", "a"), TypeError, "position is 'a'"),
        ((["a b", "c"], [1, 1]), IndexError, "position is 1, but sentence 1 has 1 tokens"),
        ((["a b", "c"], [1]), ValueError, "2 sentences, but 1 positions"),
        (("a b",), TypeError, "give one position"),
    ],
)
def test_bad_arguments_of_substitutes(model, arguments, error, message):
    with pytest.raises(error, match=message):
        build(model).substitutes(*arguments)


def test_settings_are_encoders_and_survive_a_pickle(tiny_model):
    model = with_softmax(tiny_model, cutoffs=CUTOFFS)
    lm = pickle.loads(pickle.dumps(build(model, tokenizer=list, warm_up=["ab"])))
    assert_close(lm.score(["a.a"]), reference_scores(model, [list("a.a")], [list("ab")]), "scores")
    with pytest.raises(ValueError, match="needs its sentence markers"):
        LanguageModel(model, sentence_markers=False)


def test_no_matrix_of_tokens_by_words(tiny_model):
    model = with_softmax(tiny_model, [*WORDS, *map(str, range(50_000))])
    text = random_sentences(100, 20)
    matrix_bytes = 4 * 50_000 * sum(map(len, text))
    lm, in_torch = build(model), build(model, "torch", device="cpu")
    tracemalloc.start()
    scores = lm.score(text)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    with torch.profiler.profile(profile_memory=True) as profile:
        assert_close(in_torch.score(text), scores, "scores")
    largest = max(event.self_cpu_memory_usage for event in profile.events())
    assert 0 < peak < matrix_bytes / 20
    assert 0 < largest < matrix_bytes / 20


@on_both
def test_overflow_is_an_error(model, backend):
    weight = torch.full_like(model.softmax.weight, 3e38) * model.softmax.weight.sign()
    lm = build(replace(model, softmax=replace(model.softmax, weight=weight)), backend)
    for call in lambda: lm.score(SENTENCES), lambda: lm.substitutes(SENTENCES[0], 3):
        with pytest.raises(ModelError, match="overflow"):
            call()


def test_a_model_with_no_softmax_says_where_to_find_one(tiny_model, tiny_folder, monkeypatch):
    monkeypatch.setenv("ELMO_FAST_MIRROR", "offline:")
    for source in tiny_model, tiny_folder, "original":
        with pytest.raises(ModelError, match=r"no softmax.*training checkpoint.*--freeze"):
            LanguageModel(source)


def test_encoder_never_loads_a_softmax(model_file, monkeypatch):
    monkeypatch.setattr(softmax_file, "_read", lambda *_: pytest.fail("a softmax was read"))
    for source in model_file, "demo":
        Encoder(source)
    with pytest.raises(pytest.fail.Exception):
        LanguageModel(model_file)
