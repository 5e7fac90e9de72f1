"""A model and a text that the interpreter gets through quickly."""

from contextlib import contextmanager
from dataclasses import replace

from elmo_fast import Encoder
from elmo_fast.backends.choice import create_backend
from tests.support.gpu import DEVICE
from tests.support.models import TINY

QUICK = replace(TINY, cell_dim=16, lstm_layers=1, token_width=5)
SHORT = [["Yes"], ["The", "old", "Zürich", "."], ["a", "a"]]


def gpu_encoder(model, compute_type="float16", **settings):
    """The type is named, because "auto" would have the interpreter run sentences to measure it."""
    return Encoder(model, backend="gpu", device=DEVICE, compute_type=compute_type, **settings)


def gpu_backend(model, compute_type="float16"):
    return create_backend(model.config, model.weights, "gpu", DEVICE, compute_type)


@contextmanager
def only_paths(encoder, *prefixes):
    """Meanwhile some LSTM step runs, and each on a path whose name has one of these prefixes."""
    paths = encoder._engine.backend.paths
    paths.clear()
    yield
    assert paths
    assert all(path.startswith(prefixes) for path in paths), paths
