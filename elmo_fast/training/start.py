"""What a run starts from: the words that it predicts, and any weights that it continues."""

import hashlib
import json
import warnings
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from elmo_fast.model import Model
from elmo_fast.model.softmax import CLOSING, OPENING, UNKNOWN, Softmax
from elmo_fast.model.weights import Weights, weight_shapes
from elmo_fast.training.softmaxes import unigram_softmax
from elmo_fast.training.text import Text


class Start(NamedTuple):
    words: Sequence[str]
    weights: Weights | None = None  # None: random ones
    softmax: Softmax | None = None  # of `words`. None: a random one, of low rank

    def describe(self) -> dict[str, Any]:
        """What a checkpoint needs, to make parameters of the same shapes again."""
        return {
            "words": json.dumps(list(self.words)),
            "cutoffs": self.softmax and self.softmax.cutoffs,
        }


def first_start(text: Text, vocabulary_size: int, model: Model | None) -> Start:
    if model is None:
        return Start(_commonest(text, vocabulary_size, least_count=1)[0])
    softmax = model.softmax
    if softmax is None:
        # Words that occur once stand for those that never do, so `<UNK>` gets a fair probability.
        words, counts = _commonest(text, vocabulary_size, least_count=2)
        softmax = unigram_softmax(words, counts, model.config.projection_dim)
    return Start(softmax.words, model.weights, softmax)


def resumed_start(saved: Mapping[str, Any], text: Text) -> Start:
    """A start with the checkpoint's words and shapes, into which its values are then loaded."""
    if saved["start"]["words"] is None:
        known = np.argsort(-text.counts, kind="stable")[: saved["run"]["vocabulary_size"]]
        words = [UNKNOWN, *(text.tokens[number] for number in known)]
    else:
        words = json.loads(saved["start"]["words"])
    if (cutoffs := saved["start"]["cutoffs"]) is not None:
        width = saved["run"]["projection_dim"]
        return Start(words, None, unigram_softmax(words, np.ones(len(words)), width, cutoffs))
    if UNKNOWN in words[1:] or not {OPENING, CLOSING} <= set(words):
        warnings.warn(
            f"this run's words lack a sentence marker or repeat {UNKNOWN}, so its softmax is not "
            "saved. When it ends, fit one with --from and --freeze",
            stacklevel=1,
        )
    return Start(words)


def fingerprint(model: Model) -> str:
    digest = hashlib.sha256()
    for name in weight_shapes(model.config):
        digest.update(model.weights[name].contiguous().numpy().data)
    return digest.hexdigest()


def _commonest(text: Text, size: int, least_count: int) -> tuple[list[str], np.ndarray]:
    """`<UNK>` and the commonest words, always with the sentence markers, and their counts."""
    ranked = np.argsort(-text.counts, kind="stable")
    ranked = ranked[text.counts[ranked] >= least_count]
    is_marker = np.isin(ranked, [text.tokens.index(OPENING), text.tokens.index(CLOSING)])
    is_word = ~is_marker & np.array([text.tokens[n] != UNKNOWN for n in ranked.tolist()])
    known = ranked[is_marker | (is_word & (is_word.cumsum() <= size - 2))]
    counts = text.counts[known]
    words = [UNKNOWN, *(text.tokens[number] for number in known)]
    return words, np.array([text.counts.sum() - counts.sum(), *counts])
