"""Sentences that are read with no <S> and </S>."""

import pytest

from elmo_fast import Encoder
from tests.support.compare import assert_close
from tests.support.models import SENTENCES, reference_vectors


@pytest.mark.parametrize("backend", ["cpu", "torch"])
@pytest.mark.parametrize("warm_up", [[], SENTENCES[:2]])
def test_without_markers(tiny_model, backend, warm_up):
    encoder = Encoder(tiny_model, backend=backend, device="cpu", compute_type="float32")
    encoder._engine.start_after([[], *warm_up], markers=False)
    expected = reference_vectors(tiny_model, SENTENCES, warm_up, markers=False)
    assert_close(encoder.embed(SENTENCES), expected, "float32")
