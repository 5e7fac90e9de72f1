"""The one command at the toy size. Most rows run in this process, to save importing torch."""

import json
import os
import shutil
import subprocess
import sys
from xml.etree import ElementTree

import pytest

from benchmarks import limits, machine
from benchmarks.compare import __main__ as command
from benchmarks.compare import rows, tables, worker
from benchmarks.compare.engines import ENGINES, ElmoFast
from benchmarks.compare.results import Results
from benchmarks.peers.allennlp_env import PYTHON_VARIABLE

pytest.importorskip("matplotlib")

QUICK = ["--size", "toy", "--threads", "1", "--latency-seconds", "0", "--bulk-seconds", "0"]
OURS, PEER = ENGINES["elmo_fast-float32"], ENGINES["pytorch-float32"]


def run_here(*arguments):
    """With one probe of the peak where a real run takes many."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(rows, "_run_worker", lambda _, job: worker.measure(job))
        patch.setattr(limits, "peak_rate", lambda kind, *_: limits.multiply_add_rate(kind))
        return command.main(list(map(str, arguments)))


@pytest.fixture(scope="module")
def first_run(text_file, tmp_path_factory):
    folder = tmp_path_factory.mktemp("results")
    assert run_here(text_file, *QUICK, "--engine", OURS.name, PEER.name, "--output", folder) == 0
    return folder


@pytest.fixture
def output(first_run, tmp_path):
    return shutil.copytree(first_run, tmp_path / "benchmarks" / "results")


def read(folder):
    return Results.read(folder / "results.json")


def test_a_run_writes_json_tables_and_a_plot(output, loads):
    results, report = read(output), (output / "results.md").read_text("utf-8")
    plotted = " ".join(ElementTree.parse(output / "speed.svg").getroot().itertext())
    for engine in (OURS, PEER):
        row = results.get("toy", engine)
        assert set(row) == {"error", "load", "latency", "bulk", "protein", "versions"}
        assert set(row["latency"]) >= {"1", "8", "32"}
        assert row["bulk"]["tokens"] == results.setup["text"]["tokens"]
        assert f"{row['bulk']['tokens_per_second']:,.0f}" in report
        assert f"{row['bulk']['tokens_per_second']:,.0f}" in plotted
        assert results.throughput_share("toy", engine) > 0
        assert results.latency_multiple("toy", engine) > 0
    assert [results.get("toy", e, "protein", "sampled") for e in (OURS, PEER)] == [False, True]


def test_a_later_run_replaces_only_what_it_measures(output, text_file):
    before = read(output)
    only = "--engine", OURS.name, "--scenario", "protein", "--output", output
    assert run_here(text_file, *QUICK, *only) == 0
    after = read(output)
    assert after.get("toy", PEER) == before.get("toy", PEER)
    assert after.get("toy", OURS, "bulk") == before.get("toy", OURS, "bulk")
    assert after.get("toy", OURS, "protein") != before.get("toy", OURS, "protein")


def test_rows_of_another_text_are_never_mixed_in(output, capsys):
    before = read(output)
    assert run_here(*QUICK, "--output", output) == 1
    assert "was measured with text" in capsys.readouterr().err
    assert read(output) == before


def test_a_failed_row_is_reported_and_its_old_figures_go(output, text_file, monkeypatch, capsys):
    monkeypatch.setattr(sys, "executable", shutil.which("false"))
    only = "--engine", OURS.name, "--scenario", "load", "--output", str(output)
    assert command.main([str(text_file), *QUICK, *only]) == 1
    assert f"these rows failed: toy {OURS.name}" in capsys.readouterr().err
    assert set(read(output).rows["toy"]) == {PEER.name}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--engine", "tensorflow"], "matches none of"),
        (["missing.txt"], "missing.txt"),
        (["--redraw"], "results.json"),
    ],
)
def test_bad_arguments_name_their_cause(arguments, message, tmp_path, capsys):
    assert run_here(*arguments, "--output", tmp_path) == 1
    assert message in capsys.readouterr().err


@pytest.mark.parametrize("content", ["{", "[]", '{"version": 2}'])
def test_results_that_cannot_be_read_are_left_alone(content, tmp_path, capsys):
    (tmp_path / "results.json").write_text(content)
    assert run_here(*QUICK, "--output", tmp_path) == 1
    assert "not results that can be read" in capsys.readouterr().err
    assert (tmp_path / "results.json").read_text() == content


def test_publishing_rewrites_the_marked_regions_alone(output, tmp_path, monkeypatch):
    monkeypatch.setattr(command, "ROOT", tmp_path)
    (tmp_path / "docs").mkdir()
    readme, page = tmp_path / "README.md", tmp_path / "docs" / "performance.md"
    for path in (readme, page):
        path.write_text("Before\n<!-- benchmarks -->\nstale\n<!-- /benchmarks -->\nAfter\n")
    assert run_here("--redraw", "--publish") == 0
    for path, expected in ((readme, "(benchmarks/results/speed.svg)"), (page, "### Throughput")):
        before, inside, after = path.read_text("utf-8").split("benchmarks -->")
        assert (before, after) == ("Before\n<!-- ", "\nAfter\n")
        assert expected in inside
        assert "stale" not in inside


def test_the_published_documents_show_the_committed_results():
    path = command.ROOT / "benchmarks" / "results" / "results.json"
    if not path.exists():
        pytest.skip("no results are committed")
    results = Results.read(path)
    assert tables.overview(results) in (command.ROOT / "docs/performance.md").read_text("utf-8")
    assert tables.details(results) in path.with_suffix(".md").read_text("utf-8")
    assert tables.headline(results) in (command.ROOT / "README.md").read_text("utf-8")


def test_ratios_take_the_highest_peak_and_the_best_peer(output):
    results = read(output)
    slow_peer = ENGINES["onnxruntime-float32"]
    results.update("toy", slow_peer, json.loads(json.dumps(results.get("toy", PEER))))
    for engine, rate, peak in ((OURS, 600, 1e9), (PEER, 400, 2e9), (slow_peer, 100, 1e9)):
        figures = {"tokens_per_second": rate, "peak_rate": peak, "flop_per_token": 2e6}
        results.get("toy", engine, "bulk").update(figures)
    assert results.throughput_share("toy", OURS) == pytest.approx(0.6)
    assert "| toy | float32 | 1.50 |" in tables.report(results)


def test_all_engines_are_ranked_together_even_with_amx(output):
    results, fastest = read(output), ENGINES["pytorch-bfloat16"]
    results.update("toy", fastest, json.loads(json.dumps(results.get("toy", PEER))))
    results.setup["machine"]["amx"] = True
    for engine, rate in (OURS, 200), (PEER, 100), (fastest, 300):
        results.get("toy", engine, "bulk")["tokens_per_second"] = rate
    ranked = [line.split(" | ")[2] for line in tables.headline(results).splitlines()[2:5]]
    assert ranked == ["300", "200", "100"]


def test_a_disturbed_timing_is_marked(output):
    results = read(output)
    for other_cores in (0.0, 0.5):
        for row in results.rows["toy"].values():
            for scenario in ("load", "latency", "bulk", "protein"):
                row[scenario]["other_cores"] = other_cores
        assert ("‡" in tables.headline(results)) == bool(other_cores)


def test_the_trained_model_gives_errors_and_no_times(text_file, tmp_path):
    engine = ENGINES["elmo_fast-int8"]
    only = "--size", "demo", "--threads", "1", "--engine", "elmo_fast-int8*", "--output", tmp_path
    assert run_here(text_file, *only) == 0
    assert set(read(tmp_path).rows["demo"]) == {engine.name}
    assert set(read(tmp_path).get("demo", engine)) == {"error", "versions"}
    assert "Error on trained weights" in (tmp_path / "results.md").read_text("utf-8")


def test_our_cache_can_be_emptied(toy):
    runner = ElmoFast(toy, "float32")
    runner.embed([["a", "b"]])
    assert len(runner._encoder._engine.table) == 2
    runner.clear_cache()
    assert len(runner._encoder._engine.table) == 0


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")
def test_the_busy_neighbour_shares_our_cores_and_ends(monkeypatch):
    started, start = [], subprocess.Popen
    monkeypatch.setattr(
        subprocess, "Popen", lambda *a, **k: started.append(start(*a, **k)) or started[0]
    )
    allowed = os.sched_getaffinity(0)
    with machine.busy_neighbour(1):
        assert os.sched_getaffinity(started[0].pid) == os.sched_getaffinity(0) == {min(allowed)}
    assert started[0].poll() is not None
    assert os.sched_getaffinity(0) == allowed


def test_a_row_runs_in_a_process_of_its_own(text_file, tmp_path):
    engine = ENGINES["elmo_fast-int16"]
    only = "--engine", engine.name, "--scenario", "latency", "--output", str(tmp_path)
    assert command.main([str(text_file), *QUICK, *only]) == 0
    assert read(tmp_path).get("toy", engine, "latency", "1", "calls") == 3


@pytest.mark.slow
def test_every_engine_runs(text_file, tmp_path):
    pytest.importorskip("onnxruntime")
    if not os.environ.get(PYTHON_VARIABLE):
        pytest.skip(f"{PYTHON_VARIABLE} is not set")
    assert command.main([str(text_file), *QUICK, "--output", str(tmp_path)]) == 0
    available = {name for name, engine in ENGINES.items() if not rows.unavailable_reason(engine)}
    assert set(read(tmp_path).rows["toy"]) == available
