"""Windows over sentences: an endless shuffled stream to train on, and one pass to score."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from elmo_fast.training.text import Text


class Batch(NamedTuple):
    inputs: np.ndarray  # (2, unroll, rows): token numbers, in each direction's reading order
    targets: np.ndarray  # the same shape: the token that follows each input in that order
    fresh: np.ndarray  # (rows,) bool: the rows that start from zero state


class Batches:
    """Each row reads one sentence after another, and the backward direction reverses each.

    A row that has only just begun a sentence when a window ends begins it again, from zero state.
    A model that only ever saw carried state would be at a loss with the zero state of inference.

    Attributes:
        position: all that a checkpoint needs: how many sentences were drawn, then each row's
            sentence, then each row's offset in that sentence.
    """

    def __init__(
        self,
        text: Text,
        sentences: np.ndarray,
        rows: int,
        unroll: int,
        seed: int,
        rank: int = 0,
        processes: int = 1,
    ) -> None:
        self._text, self._sentences = text, sentences
        self._rows, self._unroll = rows, unroll
        self._seed, self._rank, self._processes = seed, rank, processes
        self._epoch, self._order = -1, sentences
        self.position = np.zeros(1 + 2 * rows, np.int64)
        self.position[1 : 1 + rows] = [self._draw() for _ in range(rows)]

    def _draw(self) -> int:
        drawn = int(self.position[0]) * self._processes + self._rank
        self.position[0] += 1
        epoch, place = divmod(drawn, len(self._sentences))
        if epoch != self._epoch:
            # Unlike Generator's, RandomState's stream is the same in every release of numpy.
            shuffler = np.random.RandomState([self._seed, epoch])
            self._epoch, self._order = epoch, shuffler.permutation(self._sentences)
        return int(self._order[place])

    def __next__(self) -> Batch:
        sentences, offsets = self.position[1:].reshape(2, self._rows)
        fresh = offsets <= self._unroll // 4
        offsets[fresh] = 0
        inputs, targets = np.empty((2, 2, self._unroll, self._rows), np.int64)
        for row in range(self._rows):
            step, offset = 0, int(offsets[row])
            while step < self._unroll:
                tokens = self._text.sentence(sentences[row])
                size = min(self._unroll - step, len(tokens) - 1 - offset)
                for direction, ordered in enumerate((tokens, tokens[::-1])):
                    window = ordered[offset : offset + size + 1]
                    inputs[direction, step : step + size, row] = window[:-1]
                    targets[direction, step : step + size, row] = window[1:]
                step, offset = step + size, offset + size
                if offset == len(tokens) - 1:
                    sentences[row], offset = self._draw(), 0
            offsets[row] = offset
        return Batch(inputs, targets, fresh)


def each_alone(
    text: Text, sentences: np.ndarray, rows: int, unroll: int
) -> Iterator[tuple[Batch, np.ndarray]]:
    """Every sentence once, from zero state, for the held-out score.

    Each batch comes with a mask, (steps, rows), that is false at padding. A batch that is not
    fresh continues the first rows of the batch before it.
    """
    longest_first = sorted(map(text.sentence, sentences), key=len, reverse=True)
    for first in range(0, len(longest_first), rows):
        group = longest_first[first : first + rows]
        for offset in range(0, len(group[0]) - 1, unroll):
            group = [tokens for tokens in group if len(tokens) - 1 > offset]
            sizes = np.array([min(unroll, len(tokens) - 1 - offset) for tokens in group])
            windows = np.zeros((2, sizes[0] + 1, len(group)), np.int64)
            for row, (tokens, size) in enumerate(zip(group, sizes, strict=True)):
                span = slice(offset, offset + size + 1)
                windows[:, : size + 1, row] = tokens[span], tokens[::-1][span]
            batch = Batch(windows[:, :-1], windows[:, 1:], np.full(len(group), offset == 0))
            yield batch, np.arange(sizes[0])[:, None] < sizes
