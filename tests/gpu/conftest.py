import importlib.util

import pytest

from tests.gpu.guards import Guards

# Triton exists for Linux only.
collect_ignore_glob = [] if importlib.util.find_spec("triton") else ["test_*.py"]


@pytest.fixture(params=["float32", "float16"])
def compute_type(request):
    return request.param


@pytest.fixture
def guards(monkeypatch):
    made = Guards(monkeypatch)
    yield made
    made.assert_bands_are_whole()
