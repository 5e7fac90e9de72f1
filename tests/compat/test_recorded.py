"""Parity in a bare clone, through what AllenNLP gave for the same scripts."""

import numpy as np
import pytest
import torch

from elmo_fast import ElmoEmbedder, batch_to_ids
from elmo_fast.compat import _ElmoBiLm, remove_sentence_boundaries
from tests.compat import jobs
from tests.compat.record import CONFIG, FROZEN, OTHERS
from tests.compat.support import assert_same_results, our_library
from tests.support.compare import assert_close


@pytest.mark.parametrize("case", FROZEN)
def test_frozen_bilm(case, backend, recorded, recorded_folder, engine_runs):
    job, arguments = FROZEN[case]
    assert_same_results(job(our_library(backend), recorded_folder, *arguments), recorded[case])
    assert set(engine_runs) == {backend}


@pytest.mark.parametrize("case", OTHERS)
def test_training_and_parameters(case, recorded, recorded_folder, engine_runs):
    job, arguments = OTHERS[case]
    assert_same_results(job(our_library("auto"), recorded_folder, *arguments), recorded[case])
    assert not engine_runs


def test_the_record_reaches_both_clips_and_every_gradient(recorded):
    trained = recorded["trained"]
    assert np.abs(trained["4 cell"]).max() == CONFIG.cell_clip
    assert np.abs(trained["4 hidden"]).max() == CONFIG.projection_clip
    gradients = [values for name, values in trained.items() if name.startswith("grad")]
    assert len(gradients) == 31
    assert min(np.abs(values).max() for values in gradients) > 1e-3


@pytest.mark.parametrize("padded", [False, True])
def test_embedder(padded, backend, recorded, recorded_folder, engine_runs):
    embedder = ElmoEmbedder(*jobs.files(recorded_folder), backend=backend)
    for batch, layers in zip(jobs.CALLS, recorded["bilm"].values(), strict=True):
        expected = [row[:, 1 : 1 + len(s)] for row, s in zip(layers, batch, strict=True)]
        if padded:
            values, mask = embedder.batch_to_embeddings(batch)
            assert not values.transpose(1, 2)[~mask].any()
            actual = [row[:, present] for row, present in zip(values, mask, strict=True)]
        else:
            actual = embedder.embed_batch(batch)
        assert_close(actual, expected, "peer")
    assert engine_runs == [backend] * len(jobs.CALLS)


@pytest.mark.parametrize("path", ["cpu", "torch", "training"])
def test_all_ten_tensorflow_batches(path, tensorflow_set, engine_runs):
    folder, training = tensorflow_set.folder, path == "training"
    bilm = _ElmoBiLm(
        folder / "options.json",
        folder / "lm_weights.hdf5",
        requires_grad=training,
        backend="auto" if training else path,
    )
    for batch, expected in zip(tensorflow_set.batches, tensorflow_set.expected, strict=True):
        output = bilm(batch_to_ids(batch))
        top, mask = remove_sentence_boundaries(output["activations"][-1], output["mask"])
        assert_close(torch.split(top[mask], mask.sum(1).tolist()), expected, "tensorflow")
    assert engine_runs == ([] if training else [path] * 10)
