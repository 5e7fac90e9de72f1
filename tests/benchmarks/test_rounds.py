"""The benchmarks give true ratios, and give no time for a wrong result."""

import json
import subprocess
import sys

import numpy as np
import pytest

from benchmarks import ROOT, command, elmo, host, rounds
from benchmarks.__main__ import main
from benchmarks.expected import WrongResultError
from benchmarks.jobs import Round, stub
from benchmarks.workload import zipf_lines


def test_a_ratio_is_between_the_times_of_one_round():
    """The machine is twice as slow in the last round. The ratio of the medians would be 2.5."""
    ours, theirs = ([Round(s, 100) for s in seconds] for seconds in ([1, 2, 2], [2, 5, 4]))
    row = rounds.table({"x": [ours, theirs]}, "main", False).splitlines()[-1]
    assert row == "| x | 50 tokens/s | 25 tokens/s | 2.00 (2.00 to 2.25) |"


def test_the_text_follows_zipfs_law():
    _, counts = np.unique(" ".join(zipf_lines(10_000, words=1000)).split(), return_counts=True)
    counts = np.sort(counts)[::-1]
    assert len(counts) == 1000
    assert counts[0] / counts[[1, 9, 99]] == pytest.approx([2, 10, 100], rel=0.15)


def checked_round(case):
    case.check(next(case.job()).result)


@pytest.fixture
def host_cases(tmp_path):
    return host.bulk_cases(zipf_lines(50, words=1000), tmp_path)


@pytest.mark.parametrize("part", host.PARTS)
def test_the_stub_fits_the_engine_and_the_command(host_cases, part):
    checked_round(host_cases[part])


def test_tokens_in_the_wrong_place_stop_the_host_benchmark(host_cases, monkeypatch):
    encode = stub.EchoBackend.encode_tokens
    monkeypatch.setattr(stub.EchoBackend, "encode_tokens", lambda *both: encode(*both)[::-1])
    with pytest.raises(WrongResultError, match="other tokens"):
        checked_round(host_cases["embed"])


def test_skipped_work_stops_the_host_benchmark(host_cases, tmp_path):
    source = tmp_path / "in.txt"
    source.write_bytes(source.read_bytes().partition(b"\n")[2])
    with pytest.raises(WrongResultError, match="positions"):
        checked_round(host_cases["command"])


@pytest.mark.parametrize("rows", [[1, 0, 2], [0, 1]])
def test_rows_out_of_order_or_missing_stop_the_commands_benchmarks(tmp_path, rows):
    vectors, output = np.eye(3), tmp_path / "out.npy"
    np.save(output, vectors)
    command.check_and_delete(output, 3, {0: vectors[0]})
    np.save(output, vectors[rows])
    with pytest.raises(WrongResultError):
        command.check_and_delete(output, 3, {0: vectors[0]})


@pytest.mark.parametrize("result", [(1.0, 1e-3), (1.0, np.nan), (np.nan, 0.0)])
def test_wrong_gradients_stop_the_fine_tuning_benchmark(result):
    with pytest.raises(WrongResultError):
        elmo.check_step(result)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("words", "rows"),
    [
        (f"bulk --size=toy --tokens=200 --compute-types float32 int8 --against={ROOT}", 2),
        ("sentence --size=toy --busy=1", 1),
        ("callers --size=toy --callers=3", 1),
        ("elmo --size=toy --batches=2", 1),
        ("fine_tuning --size=toy", 1),
        ("command --size=toy --tokens=200", 2),
        ("scale --records=20 --formats=parquet", 2),
        ("host --sentences=50 --parts=encode", 1),
        ("gpu_sentence --calls=3", 4),
        ("softmax --size=toy --words=5000 --tokens=300", 1),
    ],
)
def test_each_benchmark_runs_in_miniature(words, rows, capsys):
    assert main([*words.split(), "--rounds=1", "--threads=1"]) == 0
    lines = capsys.readouterr().out.splitlines()
    assert len([line for line in lines if " tokens/s" in line or " ms |" in line]) == rows


@pytest.mark.slow
def test_the_pytest_benchmark_suite_runs(text_file, tmp_path, monkeypatch):
    monkeypatch.delenv("PYTEST_XDIST_WORKER", raising=False)  # It would turn the timing off.
    words = f"benchmarks -k int8 --size=toy --text={text_file} --benchmark-json={tmp_path}/out.json"
    subprocess.run([sys.executable, "-m", "pytest", *words.split()], cwd=ROOT, check=True)
    timed = json.loads((tmp_path / "out.json").read_text())["benchmarks"]
    assert [each["group"] for each in timed] == ["bulk", "sentence"]
