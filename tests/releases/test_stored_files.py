"""Whatever a release stored opens whole, and gives the results that the release gave."""

import io
import pickle
import re
import shutil
import socket
import tarfile
from pathlib import Path

import numpy as np
import pytest
import torch

import elmo_fast
from elmo_fast.checkpoints import load_model
from tests.checkpoints.editing import assert_same_model
from tests.releases import cases
from tests.releases.store import DATA
from tests.sources.server import Server
from tests.support.compare import assert_close

VERSIONS = ["0.1.0", "0.2.0"]


def each(table):
    """Runs a test for every case that every release stored."""
    stored = [
        pytest.param(version, name, case, id=f"{version}-{name}")
        for version in VERSIONS
        for name, case in cases.up_to(version, table).items()
    ]
    return pytest.mark.parametrize(("version", "name", "case"), stored)


class _Unpickler(pickle.Unpickler):
    def find_class(self, module, name):
        """The releases ran under numpy 2, whose arrays name a module that numpy 1 calls `core`."""
        if np.__version__.startswith("1."):
            module = module.replace("numpy._core", "numpy.core")
        return super().find_class(module, name)


def unpickle(path):
    return _Unpickler(io.BytesIO(Path(path).read_bytes())).load()


def assert_kept(new, old, tolerance="float32", place="the result"):
    """A dict may gain keys. All else is equal, and floats in arrays are within the tolerance."""
    assert type(new) is type(old), f"{place} is {new!r}, and was {old!r}"
    if isinstance(old, dict):
        for key, value in old.items():
            assert key in new, f"{place} has lost {key!r}"
            assert_kept(new[key], value, tolerance, f"{place}[{key!r}]")
    elif isinstance(old, list | tuple):
        assert len(new) == len(old), f"{place} has {len(new)} items, and had {len(old)}"
        for index, pair in enumerate(zip(new, old, strict=True)):
            assert_kept(*pair, tolerance, f"{place}[{index}]")
    elif isinstance(old, np.ndarray):
        assert (new.dtype, new.shape) == (old.dtype, old.shape), place
        if old.dtype.kind == "f" and old.any():
            try:
                assert_close(new, old, tolerance)
            except AssertionError as error:
                raise AssertionError(f"{place}: {error}") from None
        else:
            assert np.array_equal(new, old), place
    else:
        assert new == old, f"{place} is {new!r}, and was {old!r}"


def tolerance_of(case):
    """That of the narrowest type which a case's name or command mentions."""
    names = {"int8": "int8", "float16": "bfloat16", "int16": "int16"}
    return next((tolerance for word, tolerance in names.items() if word in case), "float32")


@pytest.fixture(scope="session")
def unpacked(tmp_path_factory):
    folder = tmp_path_factory.mktemp("releases")
    for version in VERSIONS:
        with tarfile.open(DATA / f"{version}.tar.xz") as archive:
            archive.extractall(folder / version, filter="data")
    return folder


@pytest.fixture
def results(version, unpacked, monkeypatch):
    """Enters the release's folder. Each test changes only the files of its own case."""
    monkeypatch.chdir(unpacked / version)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)  # as for the release
    return unpickle("results.pickle")


@each(cases.MODELS)
def test_a_saved_model_gives_the_same_results(results, name, case):
    assert_kept(cases.use_model(name), results["models"][name])
    assert_same_model(load_model(name), load_model(case.split()[1]))


@each(cases.PICKLES)
@pytest.mark.filterwarnings("ignore:Trying to unpickle estimator")  # of another scikit-learn
def test_a_pickled_object_goes_on_where_it_was(results, name, case):
    _, use = case
    expected = results["pickles"][name]
    if "LanguageModel" in name:
        expected.pop("substitutes", None)  # 0.3.0 changed their ranking on purpose.
    opened = unpickle(f"{name}.pickle")
    stored_again = pickle.loads(pickle.dumps(opened))
    for each_object in opened, stored_again:
        assert_kept(cases.plain(use(each_object)), expected, tolerance_of(name))


@each(cases.JOBS)
def test_resume_knows_a_finished_output(results, name, case):
    before = Path(name).read_bytes()
    assert "already finished" in cases.run_command(cases.embed_command(case, name) + " --resume")
    assert Path(name).read_bytes() == before


@each(cases.JOBS)
def test_a_killed_job_resumes_to_an_unbroken_runs_output(results, version, name, case):
    output = Path(f"killed-{name}")
    assert not output.exists()
    messages = cases.run_command(cases.embed_command(case, output) + " --resume")
    content, record = cases.read_output(output)
    expected, unbroken = cases.read_output(Path(name))
    kept = int(re.search(r"resumed after (\d+) record", messages)[1])
    assert 0 < kept < record["counts"]["records"]
    assert_kept(content, expected, tolerance_of(case))
    assert_kept(record["counts"], unbroken["counts"])
    assert record["releases"] == list(dict.fromkeys([version, elmo_fast.__version__]))
    assert not Path(f"{output}.partial").exists()
    assert "already finished" in cases.run_command(cases.embed_command(case, output) + " --resume")


@each(cases.TRAINING)
def test_killed_training_resumes_to_an_unbroken_runs_weights(results, version, name, case):
    commands = {f"killed-{name}": cases.train_command(case, f"killed-{name}")}
    if version != "0.1.0":  # whose checkpoints do not hold their command
        shutil.copytree(f"killed-{name}", f"alone-{name}")
        commands[f"alone-{name}"] = f"train alone-{name} --device cpu"
    for output, command in commands.items():
        assert "resuming after step 2" in cases.run_command(command)
        assert_same_model(load_model(output), load_model(name), "float32")
        if version != "0.1.0":  # which kept no softmax
            resumed, unbroken = (load_model(m, with_softmax=True).softmax for m in (output, name))
            assert list(resumed.words) == list(unbroken.words)
            assert_close(resumed.weight, unbroken.weight, "float32")


@pytest.fixture
def server(results, monkeypatch):
    """A server with no files, as the mirror, the Hub and the proxy. No other host is reached."""
    resolve = socket.getaddrinfo

    def loopback_only(host, *arguments, **keywords):
        assert host == "127.0.0.1", f"a test tried to reach {host}"
        return resolve(host, *arguments, **keywords)

    monkeypatch.setattr(socket, "getaddrinfo", loopback_only)
    with Server() as server:
        for name, value in cases.download_variables(server).items():
            monkeypatch.setenv(name, value)
        yield server


@pytest.mark.parametrize("version", VERSIONS)
@pytest.mark.parametrize("source", cases.DOWNLOADS)
def test_the_download_cache_opens_with_no_request(results, server, source):
    assert_kept(cases.use_model(source), results["models"]["model"])
    assert not server.requests


@pytest.mark.parametrize("version", VERSIONS)
def test_an_unfinished_download_is_finished(results, server, version):
    content = server.files[cases.UNFINISHED_DOWNLOAD] = Path("model.zip").read_bytes()
    assert_kept(cases.use_model(cases.UNFINISHED_DOWNLOAD), results["models"]["model"])
    kept = 0 if version == "0.1.0" else len(content) // 2  # 0.1.0 made no note of what it held.
    assert server.sent_bytes == len(content) - kept


@pytest.mark.parametrize(
    "today", [[], [np.ones(3)] * 2, (np.ones(3),), [np.ones(3, "f4")], [np.full(3, 1.001)]]
)
def test_the_comparison_notices_a_changed_result(today):
    with pytest.raises(AssertionError):
        assert_kept({"vectors": today}, {"vectors": [np.ones(3)]})
