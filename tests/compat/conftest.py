import pytest

from benchmarks.seeded import seeded_model
from elmo_fast.compat.runtime import engines, freshness
from elmo_fast.engine import Engine
from tests.compat.record import CONFIG, RECORDED
from tests.parity.peer import read_results
from tests.support.models import write_folder


@pytest.fixture(scope="session")
def recorded_folder(tmp_path_factory):
    return write_folder(seeded_model(CONFIG), tmp_path_factory.mktemp("recorded"))


@pytest.fixture(scope="session")
def recorded():
    return read_results(RECORDED)


@pytest.fixture(params=["cpu", "torch"])
def backend(request):
    return request.param


@pytest.fixture
def engine_runs(monkeypatch):
    """The back end's name for each batch that went through the engine."""
    runs, run = [], Engine.run_carrying

    def noted(engine, *arguments):
        runs.append(engine.backend.name)
        return run(engine, *arguments)

    monkeypatch.setattr(Engine, "run_carrying", noted)
    return runs


@pytest.fixture
def packings(monkeypatch):
    """For each time that weights were packed, the old back end that was offered, or None."""
    made, create = [], engines.create_backend

    def noted(*arguments, **keywords):
        made.append(keywords["previous"])
        return create(*arguments, **keywords)

    monkeypatch.setattr(engines, "create_backend", noted)
    return made


@pytest.fixture
def comparisons(monkeypatch):
    """The shape of each weight whose values were compared with a copy."""
    made, compare = [], freshness._same_bits

    def noted(copy, weight):
        made.append(weight.shape)
        return compare(copy, weight)

    monkeypatch.setattr(freshness, "_same_bits", noted)
    return made
