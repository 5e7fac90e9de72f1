"""Mistakes are named, and leave everything as it was."""

import os
import shutil
import sys
import zipfile
from pathlib import Path

import pytest
import torch

from elmo_fast.backends.cpu import CpuBackend
from elmo_fast.cli import main
from elmo_fast.corpus.job.partial_output import PartialOutput
from elmo_fast.corpus.splitter import MAX_TOKENS
from tests.corpus import files
from tests.corpus.files import LINES, write_lines
from tests.support.models import overflowing_model, write_folder


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        ("missing.txt out.h5", 1, "missing.txt does not exist"),
        (". out.h5", 1, "out.h5 would be read as part of ."),
        ("in .", 1, "ordinary file"),
        ("in -", 1, "ordinary file"),
        ("in in --overwrite", 1, "both the input and the output"),
        ("in out.txt", 1, "not written as .txt"),
        ("in out.h5 --header", 1, "--header goes with conll, csv"),
        ("in out.h5 --format csv --header --no-header", 1, "not both"),
        ("in out.npy", 1, "add --pooling"),
        ("in out.h5 --column text", 1, "--column goes with conll, jsonl, csv, tsv"),
        ("in out.h5 --id-field 0", 1, "--id-field goes with fasta"),
        ("in out.h5 --format fasta --split-char :", 1, "--id-field"),
        ("in out.h5 --format conll --column word", 1, "numbered from 1"),
        ("in out.h5 --format fasta --tokenizer moses", 1, "its own tokens"),
        ("in out.h5 --language de", 1, "--tokenizer moses"),
        ("in out.h5 --tokenizer moses --language xx", 1, "no language 'xx'"),
        ("in out.h5 --encoding nonsense", 1, "not a known encoding"),
        ("in out.h5 --layers 3", 1, "no layer 3"),
        ("in out.h5 --weight-file w.hdf5", 1, "not both"),
        ("in out.h5 --warm-up-file missing.txt", 1, "error: missing.txt: No such file"),
        ("in out.h5 --device nonsense", 1, "device is 'nonsense'"),
        ("in out.h5 --device meta", 1, "device is 'meta', which torch cannot use"),
        ("in results/", 2, "names a folder"),
        ("in out.h5 --layers some", 2, "a list such as 0,2"),
        ("in out.h5 --all --top", 2, "not allowed with"),
        ("in out.h5 --shard 4/4", 2, "from 0 to N - 1"),
        ("in out.h5 --batch-size 0", 2, "1 or more"),
    ],
)
def test_a_mistake_in_the_command(embed, words, status, message):
    write_lines("in", LINES[:2])
    assert message in embed(words, status)
    assert files.names() == ["in"]


def test_a_named_model_takes_no_options(embed):
    write_lines("in", LINES[:2])
    assert "demo: has its own settings" in embed("in out.h5 --options-file in", 1, model="demo")


def test_moses_names_its_extra(embed, monkeypatch):
    monkeypatch.setitem(sys.modules, "sacremoses", None)
    assert "pip install sacremoses" in embed("in.txt out.h5 --tokenizer moses", 1)


def test_a_bad_last_line_is_found_before_the_model_is_loaded(embed):
    write_lines("in.txt")
    Path("in.txt").write_bytes(Path("in.txt").read_bytes() + b"caf\xe9\n")
    said = embed("in.txt out.h5", 1, model="no-such-model")
    assert "line 61: the bytes are not valid UTF-8 after 'caf'; give the file's encoding" in said
    assert files.names() == ["in.txt"]


def test_a_last_line_with_too_many_tokens_is_found_before_any_work(embed, small_batches):
    write_lines("in.txt", [*LINES, "a " * (MAX_TOKENS + 1)])
    said = embed("in.txt out.h5", 1)
    assert "line 61: the record has 250,001 tokens; the limit is 250,000" in said
    assert files.names() == ["in.txt"]  # work on the earlier lines would leave out.h5.partial


@pytest.mark.parametrize("existing", ["out.h5", "out.npy", "out.npy.json"])
def test_an_existing_output_needs_overwrite_and_outlives_a_failure(embed, monkeypatch, existing):
    output = f"{existing.removesuffix('.json')} --pooling mean"
    write_lines("in.txt", LINES[:2])
    Path(existing).write_text("precious")
    assert "--overwrite" in embed(f"in.txt {output}", 1)
    assert "--overwrite" in embed(f"in.txt {output} --resume", 1)
    files.pipe(monkeypatch, b"fine\n\xff\n")
    assert "standard input, line 2" in embed(f"- {output} --overwrite", 1)
    assert Path(existing).read_text() == "precious"
    embed(f"in.txt {output} --overwrite")
    assert files.record(output.split()[0])["counts"]["records"] == 2


def test_two_jobs_never_share_an_output(embed):
    write_lines("in.txt", LINES[:2])
    with PartialOutput(Path("out.h5")).claimed():
        assert "another process is writing" in embed("in.txt out.h5 --overwrite", 1)
    embed("in.txt out.h5")


def test_a_folder_of_the_users_is_left_alone(embed):
    write_lines("in.txt", LINES[:2])
    Path("out.h5.partial").mkdir()
    for name in ("notes", "thesis"):
        Path("out.h5.partial", name).write_text("precious")
    assert "in the way" in embed("in.txt out.h5 --overwrite", 1)
    assert Path("out.h5.partial/notes").read_text() == "precious"


@pytest.mark.parametrize(
    "words",
    [
        "in model/weights.hdf5 --model model",
        "in link.h5 --model model",
        "in hard.h5 --weight-file model/weights.hdf5 --options-file model/options.json",
        "in o.npy --pooling mean --weight-file model/weights.hdf5 --options-file o.npy.json",
        "in out.h5 --weight-file out.h5.partial/vectors --options-file model/options.json",
        "in warm --model model --warm-up-file warm",
        "- in --model model",
        "out.h5.partial/notes out.h5 --model model",
    ],
)
def test_nothing_that_is_read_is_written_over(embed, tiny_folder, monkeypatch, words):
    shutil.copytree(tiny_folder, "model")
    shutil.copy("model/options.json", "o.npy.json")
    os.symlink("model/weights.hdf5", "link.h5")
    os.link("model/weights.hdf5", "hard.h5")
    os.mkdir("out.h5.partial")
    shutil.copy("model/weights.hdf5", "out.h5.partial/vectors")
    for name in "in", "warm", "out.h5.partial/notes":
        write_lines(name, LINES[:2])
    before = {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}
    with open("in") as redirected:
        monkeypatch.setattr(sys, "stdin", redirected)
        assert "both the input and the output" in embed(f"{words} --overwrite", 1, model=None)
    assert {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()} == before


@pytest.mark.parametrize("output", ["out.h5", "out.npy --pooling max", "out.h5 --backend torch"])
def test_vectors_that_are_not_finite_are_never_written(embed, tmp_path, output):
    write_lines("in.txt", ["a", "b ~"])
    model = write_folder(overflowing_model(), tmp_path / "model")
    assert "the vectors of 'b ~' are not finite" in embed(f"in.txt {output}", 1, model)
    assert files.names() == ["in.txt", "model"]


def fail_with(error):
    def fail():
        raise error

    return fail


@pytest.mark.parametrize(
    ("fail", "cause"),
    [
        (lambda: bytes(2**60), "out of memory"),
        (lambda: torch.empty(2**58), "out of memory"),
        (fail_with(torch.OutOfMemoryError("CUDA out of memory.\nAdvice")), "out of memory"),
        (fail_with(RuntimeError("Unable to flush (memory allocation failed)")), "out of memory"),
        (fail_with(RuntimeError("CUDA error: no kernel image\nAdvice")), "no kernel image"),
    ],
    ids=["python", "torch", "gpu", "hdf5", "device"],
)
def test_a_lack_of_memory_or_a_faulty_device_gets_one_line(embed, monkeypatch, fail, cause):
    write_lines("in.txt", LINES[:2])
    monkeypatch.setattr(CpuBackend, "run_lstm", lambda *_: fail())
    [line] = embed("in.txt out.h5 --backend cpu", 1).splitlines()
    assert cause in line
    monkeypatch.setattr(CpuBackend, "run_lstm", lambda *_: fail_with(RuntimeError("a bug"))())
    with pytest.raises(RuntimeError, match="a bug"):
        embed("in.txt out.h5 --backend cpu")


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
def test_a_full_standard_output_gets_one_line(monkeypatch, capsys):
    with open("/dev/full", "w") as full, monkeypatch.context() as patches:
        patches.setattr(sys, "stdout", full)
        assert main(["info"]) == 1
    [line] = capsys.readouterr().err.splitlines()
    assert "No space left" in line


@pytest.mark.parametrize("name", ["-", "/dev/fd/{}"])
def test_the_warm_up_cannot_use_up_the_input(embed, monkeypatch, name):
    reading, writing = os.pipe()
    os.write(writing, b"a b\nc\n")
    os.close(writing)
    with open(reading) as pipe:
        monkeypatch.setattr(sys, "stdin", pipe)
        assert "one stream" in embed(f"- out.h5 --warm-up-file {name.format(reading)}", 1)
    assert files.names() == []
    write_lines("in", LINES[:2])
    assert "2 records" in embed("in out.h5 --warm-up-file in")


@pytest.mark.parametrize("words", ["- out.h5", "in out.h5 --warm-up-file -"])
def test_a_closed_standard_input_is_named(embed, monkeypatch, words):
    write_lines("in", LINES[:2])
    monkeypatch.setattr(sys, "stdin", None)
    assert "standard input is closed" in embed(words, 1)


def test_an_output_that_is_a_pipe_or_a_link_to_itself(embed):
    write_lines("in", LINES[:2])
    reading, writing = os.pipe()
    with open(reading), open(writing, "w"):  # as `>(gzip)` gives
        assert "ordinary file" in embed(f"in /dev/fd/{writing}", 1)
    os.symlink("out.h5", "out.h5")
    assert "2 records" in embed("in out.h5")


@pytest.mark.parametrize("model", ["weights.th", "model.zip"])
def test_a_lack_of_memory_is_not_blamed_on_the_model(embed, monkeypatch, model):
    write_lines("in.txt", LINES[:2])
    torch.save({}, model) if model == "weights.th" else Path(model).touch()
    monkeypatch.setattr(torch, "load", lambda *_, **__: torch.empty(2**58))
    monkeypatch.setattr(zipfile, "ZipFile", lambda _: bytes(2**60))
    [line] = embed("in.txt out.h5", 1, model).splitlines()
    assert "out of memory" in line
    assert "truncated" not in line
