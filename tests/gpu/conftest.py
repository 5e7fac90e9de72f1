import importlib.util
from contextlib import ExitStack

import pytest

from elmo_fast.backends.gpu import support
from tests.gpu.guards import Guards
from tests.support.gpu import INTERPRETED
from tests.support.simulated_gpu import SimulatedGpu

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


@pytest.fixture
def stand_ins(monkeypatch):
    if not INTERPRETED:
        pytest.skip("the kernels' stand-ins need Triton's interpreter")
    from tests.gpu.stand_ins import StandIns

    return StandIns(monkeypatch)


@pytest.fixture
def simulated(monkeypatch, stand_ins):
    """Makes a `SimulatedGpu` for the `gpu` back end, whose kernels are stand-ins or do nothing."""

    def start(kernels, **settings):
        monkeypatch.setattr(support, "check_device", lambda device: None)
        return stack.enter_context(SimulatedGpu(kernels, **settings))

    with ExitStack() as stack:
        yield start
