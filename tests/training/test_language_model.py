"""The objective."""

import h5py
import numpy as np
import pytest
import torch

from elmo_fast.training import folder
from elmo_fast.training.batches import Batch
from elmo_fast.training.language_model import LanguageModel
from elmo_fast.training.start import Start
from tests.support.compare import assert_close
from tests.support.models import reference_vectors
from tests.training.runs import CONFIG, SETTINGS

# Enough for several softmax clusters and token groups. Some are too long to be read whole.
TOKENS = ["<S>", "</S>", *(f"{number}{'é' * (number % 30)}" for number in range(1_600))]


@pytest.fixture
def model():
    torch.manual_seed(0)
    return LanguageModel(CONFIG, SETTINGS.dropout, TOKENS, Start(["<UNK>", *TOKENS[:-2]])).eval()


def batch_of(*sentences):
    """Sentences of one length, as token numbers without markers."""
    forward = np.array([[0, *sentence, 1] for sentence in sentences]).T
    both = np.stack([forward, forward[::-1]])
    return Batch(both[:, :-1], both[:, 1:], np.ones(len(sentences), bool))


def losses_of(model, batch):
    return model(batch, model.zero_state(len(batch.fresh)))[0]


@torch.no_grad()
def test_neither_direction_sees_the_token_that_it_predicts(model):
    """Only then do the probabilities of all that could fill a gap add up to one."""
    # The last two tokens share the class of the unknown, so one of them stands for both.
    batch = batch_of(*([5, 6, filler, 7] for filler in range(len(TOKENS) - 1)))
    losses = losses_of(model, batch)
    for direction, gap in ((0, 2), (1, 1)):
        assert_close((-losses[direction, gap]).exp().sum(), 1.0, "float32")
        assert losses[direction, gap + 1].std() > 1e-4  # one step on, it has been read


def test_the_loss_reaches_every_parameter(model):
    losses_of(model, batch_of([5, 600, 1_550])).mean().backward()
    assert all(parameter.grad.any() for parameter in model.parameters())


def test_state_is_carried_without_its_gradient_unless_the_row_is_fresh(model):
    whole = batch_of([5, 6, 7, 8, 9], [9, 8, 7, 6, 5])
    first = Batch(whole.inputs[:, :3], whole.targets[:, :3], whole.fresh)
    second = Batch(whole.inputs[:, 3:], whole.targets[:, 3:], np.array([False, True]))
    _, state = model(first, model.zero_state(2))
    assert not any(part.requires_grad for part in state)
    losses, _ = model(second, state)
    assert_close(losses[..., 0], losses_of(model, whole)[:, 3:, 0], "float32")
    assert_close(losses[..., 1], losses_of(model, second)[..., 1], "exact")


def test_grouping_and_cutting_tokens_changes_no_vector(model):
    numbers = np.random.default_rng(0).permutation(np.arange(2, 602))
    layers, _ = model.read(batch_of(*numbers[:, None]), model.zero_state(600))
    (expected,) = reference_vectors(model.export(), [[TOKENS[n] for n in numbers]])
    assert_close(layers[0][0, 600:], expected[0, :, : CONFIG.projection_dim], "float32")


def test_a_new_highway_layer_mostly_keeps_its_input(model, tmp_path):
    folder.write_model(tmp_path, model.export())
    with h5py.File(tmp_path / "weights.hdf5") as file:
        assert (file["CNN_high_0/b_carry"][...] == -2).all()
