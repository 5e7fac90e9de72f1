"""`benchmarks/gpu_check`, at toy size."""

import os
import re
import subprocess
import sys
from importlib import metadata

import pytest
from packaging.utils import canonicalize_name

from benchmarks import ROOT, gpu_host
from benchmarks.gpu_stages import command
from benchmarks.gpu_stages.stages import STAGES
from tests.support.gpu import INTERPRETED

# All that the first machine with a GPU is sure to have, with what those need themselves.
AT_HAND = {"torch", "triton", "numpy", "filelock", "ninja", "pybind11", "setuptools", "h5py"}
AT_HAND |= {"safetensors", "tqdm", "pytest", "pytest-benchmark"}


def without_other_libraries(folder):
    """Variables under which no other library that the project names can be imported."""
    named = {re.match(r"[\w-]+", line)[0] for line in metadata.requires("elmo-fast")}
    absent = {canonicalize_name(name) for name in named} - AT_HAND - {"elmo-fast"}
    modules = [
        module
        for module, owners in metadata.packages_distributions().items()
        if absent.issuperset(map(canonicalize_name, owners))
    ]
    assert {"chardet", "hypothesis"} <= set(modules)
    (folder / "sitecustomize.py").write_text(
        f"import sys\nsys.modules.update(dict.fromkeys({modules}))"
    )
    paths = os.pathsep.join(filter(None, [str(folder), os.environ.get("PYTHONPATH")]))
    return os.environ | {"PYTHONPATH": paths, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}


@pytest.mark.slow
def test_every_stage_runs_with_few_libraries(tmp_path):
    path = tmp_path / "new folder" / "report.md"
    process = subprocess.run(
        [sys.executable, ROOT / "benchmarks" / "gpu_check", "--size", "toy", "--report", path],
        cwd=tmp_path,
        env=without_other_libraries(tmp_path),
        capture_output=True,
        text=True,
    )
    assert process.returncode == 0, process.stdout + process.stderr
    text = path.read_text("utf-8")
    statuses = dict(re.findall(r"^## (\S+): (\w+)", text, re.MULTILINE))
    assert statuses == dict.fromkeys(STAGES, "passed")
    for line in (
        "gpu in float32: relative error",
        "gpu, which took gpu: ",
        "1 threads: ",
        "2 passed",
    ):
        assert line in text


def test_a_stage_that_fails_or_hangs_keeps_what_it_printed(monkeypatch):
    status, output = command.run_apart([sys.executable, "-c", "print('a row'); 1 / 0"], {})
    assert (status, "a row" in output, "ZeroDivisionError" in output) == ("failed", True, True)
    monkeypatch.setattr(command, "STAGE_SECONDS", 0.1)
    hang = [sys.executable, "-c", "import signal; signal.pause()"]
    assert command.run_apart(hang, {})[0] == "timed out"


@pytest.mark.parametrize(
    ("statuses", "ran"),
    [(["timed out"], ["build"]), (["passed", "failed", "passed"], ["build", "speed", "cpu"])],
)
def test_a_failure_sets_the_exit_status_and_only_the_builds_stops_the_rest(
    monkeypatch, tmp_path, statuses, ran
):
    outcomes, path = iter(statuses), tmp_path / "report.md"
    monkeypatch.setattr(command, "run_apart", lambda *args: (next(outcomes), ""))
    assert command.main(["--size", "toy", "--report", str(path), "--stages", "speed", "cpu"]) == 1
    assert re.findall(r"## (\w+)", path.read_text("utf-8")) == ran


@pytest.mark.slow
def test_the_host_benchmark_runs_the_real_back_end(capsys, monkeypatch, tmp_path):
    monkeypatch.setenv("ELMO_FAST_BENCHMARK_CACHE", str(tmp_path))
    gpu_host.main(["--size", "toy", "--sentences", "3000", "--rounds", "1"])
    assert re.search(r"`Encoder.encode` \| [\d,]+ tokens/s", capsys.readouterr().out)


@pytest.mark.skipif(not INTERPRETED, reason="needs a machine with no GPU")
def test_a_real_size_needs_a_gpu(capsys):
    with pytest.raises(SystemExit):
        command.main([])
    assert "sees no GPU" in capsys.readouterr().err
