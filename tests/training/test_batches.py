"""What the model is shown, and what it is asked to predict."""

from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from elmo_fast.training.batches import Batches
from elmo_fast.training.text import Text


@pytest.fixture(scope="module")
def text_of(tmp_path_factory):
    """Sentences of these lengths, in which no word occurs twice."""
    scratch = tmp_path_factory.mktemp("text")
    return lambda lengths: Text(
        ([f"{number}.{place}" for place in range(size)] for number, size in enumerate(lengths)),
        scratch,
    )


def pairs_of(text, numbers):
    return {pair for number in numbers for pair in pairwise(text.sentence(number).tolist())}


@given(
    lengths=st.lists(st.integers(1, 30), min_size=2, max_size=12),
    rows=st.integers(1, 4),
    unroll=st.integers(1, 12),
)
def test_each_direction_learns_every_neighbour_and_nothing_held_out(text_of, lengths, rows, unroll):
    text = text_of(lengths)
    batches = Batches(text, text.training, rows, unroll, seed=0)
    forward, backward = set(), set()
    for _ in range(2 + 2 * text.predictions(text.training) // unroll):
        inputs, targets, _ = next(batches)
        forward.update(zip(inputs[0].flat, targets[0].flat, strict=True))
        backward.update(zip(targets[1].flat, inputs[1].flat, strict=True))
    assert forward == backward == pairs_of(text, text.training)
    assert not forward & pairs_of(text, text.held_out)


def test_a_row_goes_on_where_it_stopped_or_starts_a_sentence_from_zero_state(text_of):
    text = text_of(range(1, 40))
    opening, closing = text.sentence(0)[[0, -1]]
    batches = Batches(text, text.training, 6, 8, seed=0)
    stream = [next(batches) for _ in range(30)]
    assert stream[0].fresh.all()
    assert 0 < np.mean([batch.fresh for batch in stream[1:]]) < 1
    for before, after in pairwise(stream):
        expected = np.where(after.fresh, [[opening], [closing]], before.targets[:, -1])
        assert (after.inputs[:, 0] == expected).all()


def test_processes_share_each_pass_and_each_pass_has_its_own_order(text_of):
    text = text_of([1] * 41)
    passes = [[], []]
    for rank in range(2):
        batches = Batches(text, text.training, 1, 2, seed=0, rank=rank, processes=2)
        for words in passes:
            words += [next(batches).targets[0, 0, 0] for _ in range(20)]
    assert sorted(passes[0]) == sorted(passes[1]) == [text.sentence(n)[1] for n in text.training]
    assert passes[0] != passes[1]
