import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch

from elmo_fast import BackendError
from elmo_fast.backends import cpu
from elmo_fast.cli import check, main
from elmo_fast.diagnostics import published, speed
from elmo_fast.diagnostics.survey import Setting, settings
from elmo_fast.engine import Engine
from elmo_fast.settings import Settings
from tests.support.compare import TOLERANCES
from tests.support.models import TINY, reference_vectors, write_folder

ONE_ROW = "--backend", "cpu", "--compute-type", "float32"


@pytest.fixture
def run(capsys):
    def run(*arguments):
        status = main(["check", "--seconds", "1e-6", "--device", "cpu", *map(str, arguments)])
        return status, "".join(capsys.readouterr())

    return run


def table(output):
    rows = [line.split() for line in output.splitlines() if line.startswith(("cpu ", "torch "))]
    return {(row[0], row[2]): row[3:] for row in rows}


def test_every_back_end_and_compute_type_gets_its_own_error(run, tiny_folder):
    status, output = run(tiny_folder)
    errors = {key: float(cells[0]) for key, cells in table(output).items()}
    assert status == 0
    assert list(errors) == [
        *(("cpu", kind) for kind in ("float32", "bfloat16", "int16", "int8")),
        *(("torch", kind) for kind in ("float32", "bfloat16")),
    ]
    assert 0 < errors["cpu", "float32"] < TOLERANCES["float32"].bound < errors["cpu", "bfloat16"]
    assert errors["cpu", "int8"] < TOLERANCES["int8"].bound
    assert errors["cpu", "int16"] < TOLERANCES["int16"].bound
    assert "published" not in output
    assert output.split("\n\n")[-1].startswith("Recommended: --backend")


@pytest.mark.parametrize(
    ("name", "content", "flags", "tokens"),
    [
        ("a.csv", "id,text\n1,Hello there\n2,Go\n", ["--column=text"], 3),
        ("a.fasta", ">p\nGILGFVFTL\n", [], 9),
        ("a.txt", "It's late.\n", ["--tokenizer=words"], 4),
    ],
)
def test_the_text_is_read_as_embed_reads_it(
    run, tiny_folder, tmp_path, name, content, flags, tokens
):
    (tmp_path / name).write_text(content)
    status, output = run(tiny_folder, tmp_path / name, *flags, *ONE_ROW)
    assert status == 0
    assert f"on {tokens} tokens" in output


@pytest.mark.parametrize("flag", ["--encoding=cp1252", "--tokenizer=words", "--no-header"])
def test_an_option_about_the_text_needs_one(run, tiny_folder, flag):
    status, output = run(tiny_folder, flag)
    assert status == 1
    assert f"{flag.partition('=')[0]} goes with a text" in output


def test_a_model_with_no_sentence_markers_passes(run, tiny_model, tmp_path):
    status, output = run(
        write_folder(replace(tiny_model, sentence_markers=False), tmp_path), *ONE_ROW
    )
    assert status == 0
    assert float(table(output)["cpu", "float32"][0]) < TOLERANCES["float32"].bound


def test_the_users_text_is_measured(run, tiny_folder, tmp_path):
    (tmp_path / "a.txt").write_bytes("Ärzte zahlen\r\n\r\n5 € heute".encode("cp1252"))
    status, output = run(tiny_folder, tmp_path / "a.txt", "--encoding", "cp1252", *ONE_ROW)
    assert (status, table(output)["cpu", "float32"][-1]) == (0, "5")
    assert "on 5 tokens" in output


def test_one_endless_line_is_cut(run, tiny_folder, tmp_path):
    (tmp_path / "a.txt").write_text("a b " * 200_000)
    status, output = run(tiny_folder, tmp_path / "a.txt", *ONE_ROW)
    assert status == 0
    assert "on 400 tokens" in output


@pytest.mark.parametrize(
    ("factor", "compute_type", "expected"),
    [(1.01, "float32", 1), (1.01, "int8", 0), (float("nan"), "int8", 1)],
)
def test_a_wrong_back_end_fails(run, tiny_folder, monkeypatch, factor, compute_type, expected):
    encode = cpu.CpuBackend.encode_tokens
    monkeypatch.setattr(cpu.CpuBackend, "encode_tokens", lambda *a: factor * encode(*a))
    status, output = run(tiny_folder, "--backend", "cpu", "--compute-type", compute_type)
    assert (status, "FAILED" in output) == (expected, bool(expected))


def test_vectors_that_are_not_finite_fail_their_row_alone(run, tiny_folder, monkeypatch):
    encode = cpu.CpuBackend.encode_tokens

    def overflowing(backend, *arguments):
        return encode(backend, *arguments) * (np.nan if backend.compute_type == "bfloat16" else 1)

    monkeypatch.setattr(cpu.CpuBackend, "encode_tokens", overflowing)
    status, output = run(tiny_folder, "--backend", "cpu")
    failed = {kind: "FAILED:" in cells for (_, kind), cells in table(output).items()}
    assert (status, failed) == (
        1,
        {"float32": False, "bfloat16": True, "int16": False, "int8": False},
    )
    assert "not finite" in output


def test_a_missing_back_end_is_explained_once(run, tiny_folder, monkeypatch):
    def refuse(*_):
        raise BackendError("it was not built")

    monkeypatch.setattr(cpu, "CpuBackend", refuse)
    status, output = run(tiny_folder)
    assert (status, output.count("it was not built")) == (0, 1)
    assert {backend for backend, _ in table(output)} == {"torch"}
    status, output = run(tiny_folder, "--backend", "cpu")
    assert (status, output.count("it was not built")) == (1, 1)


@pytest.mark.parametrize(
    ("content", "flags", "message"),
    [
        (b"a", ["--column", "2"], "--column goes with"),
        (b"a", ["--seconds", "nan"], "--seconds"),
        (b"a", ["--device", "abacus"], "abacus"),
        (b"a", ["--backend", "torch", "--compute-type", "int8"], "no back end has"),
    ],
)
def test_bad_input_is_refused_before_the_model_is_read(run, tmp_path, content, flags, message):
    (tmp_path / "a.txt").write_bytes(content)
    status, output = run(tmp_path / "no model", tmp_path / "a.txt", *flags)
    assert status == 1
    assert message in output


@pytest.mark.parametrize(
    ("content", "message"), [(b" \n", "holds no tokens"), (b"fine\ncaf\xe9\n", "line 2")]
)
def test_a_bad_text_is_named(run, tiny_folder, tmp_path, content, message):
    (tmp_path / "a.txt").write_bytes(content)
    status, output = run(tiny_folder, tmp_path / "a.txt")
    assert status == 1
    assert message in output


def test_auto_measures_what_embed_would_choose(run, tiny_folder):
    _, output = run(tiny_folder, "--backend", "auto", "--compute-type", "auto")
    assert list(table(output)) == [("cpu", "float32")]


def test_a_gpu_comes_first_where_there_is_one(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    assert settings(None, None, "float32") == [
        Setting(backend, device, "float32")
        for backend, device in [
            ("gpu", "cuda"),
            ("cpu", "cpu"),
            ("torch", "cuda"),
            ("torch", "cpu"),
        ]
    ]


def test_float16_on_a_cpu_is_measured_when_asked_for(run, tiny_folder):
    assert list(table(run(tiny_folder, "--compute-type", "float16")[1])) == [("torch", "float16")]


def test_every_timed_call_is_cold(tiny_model, monkeypatch):
    engine, known = Engine.of(tiny_model, Settings()), []
    embed = engine.embed
    monkeypatch.setattr(engine, "embed", lambda *a: known.append(len(engine.table)) or embed(*a))
    text = [["a", "b", "c"]] * 1000
    speed.latency(engine, text, seconds=0)
    assert speed.throughput(engine, text, seconds=1e6)[1] == 3000
    assert known == [0] * 5


class TestPublishedFigures:
    """The released weights are not at hand, so a tiny model stands in for the original."""

    @pytest.fixture(autouse=True)
    def tiny_is_the_originals_shape(self, monkeypatch):
        monkeypatch.setattr(check, "RELEASED_SIZES", {"original": TINY})

    def test_the_originals_weights_match(self, run, tiny_model, tiny_folder, monkeypatch):
        breakfast, currency = "I ate a carrot for breakfast", "1 mxn to usd"
        first = reference_vectors(tiny_model, [breakfast.split(), currency.split()])
        second = reference_vectors(tiny_model, [currency.split()], warm_up=[currency.split()])
        values = [*first[0][2, 0, :3], first[1].mean(0).sum(), second[0].mean(0).sum()]
        assert abs(values[-1] - values[-2]) > 10 * published.FIGURES[-1].tolerance
        figures = [f._replace(value=v) for f, v in zip(published.FIGURES, values, strict=True)]
        monkeypatch.setattr(published, "FIGURES", figures)
        status, output = run(tiny_folder, *ONE_ROW)
        assert (status, output.splitlines()[-1]) == (0, "They match.")

    def test_other_weights_of_that_shape_are_no_failure(self, run, tiny_folder):
        status, output = run(tiny_folder, *ONE_ROW)
        assert status == 0
        assert "other weights" in output

    def test_other_weights_under_its_name_fail(self, run, tiny_folder, tmp_path):
        shutil.copy(tiny_folder / "options.json", tmp_path)
        weights = tmp_path / "elmo_2x4096_512_2048cnn_2xhighway_weights.hdf5"
        shutil.copy(tiny_folder / "weights.hdf5", weights)
        for source in (weights, tmp_path):
            status, output = run(source, *ONE_ROW)
            assert status == 1
            assert "-3.263432" in output
