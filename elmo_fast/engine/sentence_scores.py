"""From a block of top-layer vectors to the probabilities of its sentences' words."""

from itertools import chain
from typing import NamedTuple

import numpy as np

from elmo_fast.backends.arrays import Array
from elmo_fast.engine.blocks import Block
from elmo_fast.engine.engine import Engine
from elmo_fast.engine.layers import LayerSelection
from elmo_fast.engine.request import Request
from elmo_fast.engine.scoring import Scorer
from elmo_fast.model.softmax import SPECIAL_WORDS, Softmax
from elmo_fast.text.sentences import Tokenizer
from elmo_fast.text.warm_up import warm_up_sentences

# A large softmax takes a minute over so many tokens, so more at once would gain nothing.
_BLOCK_TOKENS = 8192
_SCORES_AT_ONCE = 1 << 21  # in each direction: a position has one for every word
# A word's frequency falls roughly as 1 / (its rank + 2.7): Mandelbrot's form of Zipf's law.
_RANK_OFFSET = 2.7
_COMMON_WORDS = 2000  # from which a warm-up text is drawn


class Perplexity(NamedTuple):
    forward: float
    backward: float
    unknown: float  # the share of the tokens that were scored as <UNK>


class Scores(NamedTuple):
    """Of consecutive sentences."""

    values: np.ndarray  # (2, tokens + sentences): each sentence's columns in turn
    lengths: np.ndarray  # (sentences,) in tokens
    unknown: np.ndarray  # (sentences,) the tokens that were scored as <UNK>

    def split(self) -> list[np.ndarray]:
        return [part.copy() for part in np.split(self.values, np.cumsum(self.lengths + 1)[:-1], 1)]


class Totals:
    """What a perplexity is made from. A blank line is no sentence, and so does not count."""

    def __init__(self) -> None:
        self.sentences = self.tokens = self._unknown = 0
        self._sums = np.zeros(2)

    def add(self, scores: Scores) -> None:
        counted = np.repeat(scores.lengths > 0, scores.lengths + 1)
        self._sums += scores.values[:, counted].sum(1, np.float64)
        self.sentences += int(np.count_nonzero(scores.lengths))
        self.tokens += int(scores.lengths.sum())
        self._unknown += int(scores.unknown.sum())

    def perplexity(self) -> Perplexity:
        if not self.tokens:
            raise ValueError("the sentences have no tokens, and so no perplexity")
        forward, backward = np.exp(-self._sums / (self.tokens + self.sentences)).tolist()
        return Perplexity(forward, backward, self._unknown / self.tokens)


class SentenceScorer:
    """Reads the blocks that the engine gives for this scorer's `request`."""

    def __init__(self, engine: Engine, softmax: Softmax) -> None:
        self._engine, self._words = engine, softmax.words
        with engine.backend.device_lock():
            self._scorer = Scorer(softmax, engine.arrays)
        special = self._scorer.numbers(list(SPECIAL_WORDS))
        self._opening, self._closing, self._unknown = special
        # Every softmax lists its ordinary words from the most frequent to the least.
        is_ordinary = ~np.isin(np.arange(len(self._words)), special)
        self._ordinary_words = int(is_ordinary.sum())
        inverse_prior = np.log(is_ordinary.cumsum() + _RANK_OFFSET)
        self._log_inverse_prior = np.where(is_ordinary, inverse_prior, -np.inf).astype(np.float32)

    def request(self, tokenizer: Tokenizer) -> Request:
        top = LayerSelection.parse("top", self._engine.config.num_layers)
        return Request(top, tokenizer=tokenizer, on_device=True, block_tokens=_BLOCK_TOKENS)

    def warm_up(self) -> None:
        """Start the engine after a fixed text of the model's own words.

        A model whose state was always carried from sentence to sentence has never seen zero state.
        Real text suits it best, so the built-in one is taken if the model knows most of its words.
        Otherwise words are drawn by their frequency. A state depends most on the last word read, so
        each sentence then begins and ends as the model thinks likeliest.
        """
        text = warm_up_sentences(True)
        if np.mean(self._scorer.numbers(list(chain.from_iterable(text))) == self._unknown) > 0.5:
            common = np.flatnonzero(np.isfinite(self._log_inverse_prior))[:_COMMON_WORDS]
            shares = np.exp(-self._log_inverse_prior[common], dtype=np.float64)
            # Unlike Generator's, RandomState's stream is the same in every release of numpy.
            drawn = np.random.RandomState(0).choice(common, (4, 16), p=shares / shares.sum())
            text = [[self._words[number] for number in row] for row in drawn]
            self._engine.start_after(text, as_trained=True)
            with self._engine.backend.device_lock():
                directions, targets = np.repeat([0, 1], len(common)), np.tile(common, 2)
                top = self._engine.top_at_start()
                scores = self._scorer.log_probabilities(top, directions, targets).reshape(2, -1)
            first, last = (self._words[number] for number in common[scores.argmax(1)])
            text = [[first, *words, last] for words in text]
        self._engine.start_after(text, as_trained=True)

    def scores(self, block: Block) -> Scores:
        lengths = block.text.lengths
        ends = np.cumsum(lengths)
        words = self._scorer.numbers(block.text.distinct)[block.text.tokens]
        targets = np.concatenate(
            [np.insert(words, ends, end) for end in (self._closing, self._opening)]
        )
        with self._engine.backend.device_lock():
            rows = _predicting_rows(lengths).ravel()
            values = self._scorer.log_probabilities(self._vectors(block), rows, targets)
        sentence = np.repeat(np.arange(len(lengths)), lengths)
        unknown = np.bincount(sentence[words == self._unknown], minlength=len(lengths))
        return Scores(values.reshape(2, -1), lengths, unknown)

    def substitutes(
        self, block: Block, positions: np.ndarray, k: int
    ) -> list[list[tuple[str, float]]]:
        """The `k` likeliest words at one position of each sentence, best first.

        Each direction's probability already holds the word's own frequency, so their product is
        divided by that frequency to count it once.
        """
        lengths, index = block.text.lengths, self._engine.arrays.index
        rows = _predicting_rows(lengths)[:, np.cumsum(lengths + 1) - lengths - 1 + positions]
        step, k = max(1, _SCORES_AT_ONCE // len(self._words)), min(k, self._ordinary_words)
        results = []
        with self._engine.backend.device_lock():
            vectors = self._vectors(block)
        for first in range(0, len(positions), step):
            with self._engine.backend.device_lock():
                both = vectors[index(rows[:, first : first + step].ravel())]
                forward, backward = np.split(self._scorer.log_distributions(both), 2)
            scores = forward - forward.max(1, keepdims=True) + backward
            scores += self._log_inverse_prior
            scores -= scores.max(1, keepdims=True)
            totals = np.exp(scores).sum(1, np.float64)
            for row, best, total in zip(scores, _largest(scores, k), totals, strict=True):
                shares = np.exp(row[best], dtype=np.float64) / total
                words = map(self._words.__getitem__, best.tolist())
                results.append(list(zip(words, shares.tolist(), strict=True)))
        return results

    def _vectors(self, block: Block) -> Array:
        """The top layer's forward half and then its backward half: the markers', each token's."""
        width = self._engine.config.projection_dim
        vectors = self._engine.arrays.empty(2 + 2 * len(block.values), width)
        vectors[:2], vectors[2:] = self._engine.top_at_start(), block.values.reshape(-1, width)
        return vectors


def _largest(scores: np.ndarray, k: int) -> np.ndarray:
    """The columns of each row's `k` largest, best first. Only those are sorted."""
    columns = np.sort(np.argpartition(scores, -k, axis=1)[:, scores.shape[1] - k :], axis=1)
    order = np.argsort(-np.take_along_axis(scores, columns, 1), axis=1, kind="stable")
    return np.take_along_axis(columns, order, 1)


def _predicting_rows(lengths: np.ndarray) -> np.ndarray:
    """For each direction and each column of the scores, the row of `_vectors` that predicts it."""
    ends = np.cumsum(lengths)
    starts, forward = ends - lengths, 2 + 2 * np.arange(ends[-1])
    before = np.insert(forward, starts, 0)
    # Each backward row predicts the token before its own. The first predicts <S>, which goes last.
    after = np.insert(forward + 1, ends, 1)
    sentences = np.arange(len(lengths))
    turned = np.roll(after, -1)
    turned[ends + sentences] = after[starts + sentences]
    return np.stack([before, turned])
