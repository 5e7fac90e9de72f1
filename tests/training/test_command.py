"""`elmo-fast train`, as it is typed."""

import gzip
import json
import signal
import subprocess
import sys

import pytest
import torch

from elmo_fast.checkpoints import load_model
from elmo_fast.cli import main
from elmo_fast.training.folder import claimed
from elmo_fast.training.settings import SIZES
from tests.support.compare import assert_close
from tests.training.runs import ALONE, LINES, contents, run, weights_of


def train(*arguments):
    return main(["train", *map(str, arguments)])


def test_shards_however_saved_train_as_the_plain_corpus_does(tmp_path, tiny_flags, capsys):
    shards = [tmp_path / name for name in ("windows.txt", "packed.gz", "old.txt")]
    shards[0].write_bytes("\r\n\r\n".join(LINES[:20]).encode("utf-16"))
    shards[1].write_bytes(gzip.compress("\n".join(LINES[20:40]).encode("utf-8-sig")))
    shards[2].write_bytes("\n".join(LINES[40:]).replace(" ", "\t ").encode("cp1252"))
    flags = "--format=text", "--encoding=cp1252", "--steps=3"
    assert train(*shards, tmp_path / "out", *tiny_flags, *flags) == 0
    assert "step 3 of 3: loss" in capsys.readouterr().err
    assert contents(tmp_path / "out").keys() == {
        "checkpoint.pt",
        "options.json",
        "weights.hdf5",
        "softmax.safetensors",
    }
    run(tmp_path / "plain", 3)
    assert_close(*(weights_of(load_model(tmp_path / name)) for name in ("out", "plain")), "exact")


def test_a_folder_is_read_in_sorted_order(tmp_path, tiny_flags):
    (texts := tmp_path / "texts").mkdir()
    for name, lines in ("b.txt", LINES[20:]), ("a.txt", LINES[:20]):
        (texts / name).write_text("\n".join(lines), "utf-8")
    assert train(texts, tmp_path / "out", *tiny_flags, "--steps=3") == 0
    run(tmp_path / "plain", 3)
    assert_close(*(weights_of(load_model(tmp_path / name)) for name in ("out", "plain")), "exact")


def test_the_output_may_not_lie_in_the_corpus(corpus, tmp_path, tiny_flags, capsys):
    assert train(tmp_path, tmp_path / "out", *tiny_flags) == 1
    assert "is inside the corpus" in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


def test_the_least_corpus_trains_the_default_size_for_the_default_passes(tmp_path, capsys):
    (tmp_path / "two.txt").write_text("Hello there\nGoodbye\n")
    assert train(tmp_path / "two.txt", tmp_path / "out", "--batch-size=3", "--device=cpu") == 0
    assert "held-out perplexity" in capsys.readouterr().err
    assert load_model(tmp_path / "out").config == SIZES["demo"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "the corpus is empty"),
        (b"\n \t\r\n", "the corpus is empty"),
        (b"All on one line . Though it is two .", "only one sentence"),
        (b"Fine .\nCaf\xe9 .\n", "line 2"),
    ],
)
def test_a_bad_corpus_leaves_the_checkpoint(trained, corpus, tiny_flags, capsys, content, message):
    _, output = trained
    before = contents(output)
    corpus.write_bytes(content)
    assert train(corpus, output, *tiny_flags) == 1
    assert message in capsys.readouterr().err
    assert contents(output) == before


@pytest.mark.parametrize(
    ("paths", "message"),
    [
        (["corpus.txt", "missing.txt", "out"], "missing.txt does not exist"),
        (["corpus.txt", "corpus.txt"], "is a file"),
        (["corpus.txt", "."], "holds options.json"),
    ],
)
def test_wrong_paths_change_nothing(corpus, tmp_path, capsys, paths, message):
    (tmp_path / "options.json").write_text("{}")
    before = contents(tmp_path)
    assert train(*(tmp_path / path for path in paths)) == 1
    assert message in capsys.readouterr().err
    assert contents(tmp_path) == before


@pytest.mark.parametrize("way", ["name", "link", "standard input", "options"])
def test_an_input_is_never_written_over(corpus, tiny_flags, tmp_path, capsys, monkeypatch, way):
    output = tmp_path / "out"
    assert train(corpus, output, *tiny_flags, "--steps=1") == 0
    options = output / "options.json"
    options.write_text(json.dumps(json.loads(options.read_text()) | {"n_epochs": 10}))
    (tmp_path / "link").symlink_to(options)
    before = contents(output)
    source = {"name": options, "link": tmp_path / "link", "standard input": "-"}.get(way, corpus)
    flags = [f"--options={options}"] if way == "options" else []
    with options.open() as redirected:
        monkeypatch.setattr(sys, "stdin", redirected)
        assert train(source, output, *tiny_flags, *flags, "--steps=2") == 1
    assert "both the input and the output" in capsys.readouterr().err
    assert contents(output) == before


def test_a_run_resumes_from_the_options_that_it_wrote(corpus, tiny_flags, tmp_path):
    for steps, flags in ((1, []), (2, [f"--options={tmp_path / 'out' / 'options.json'}"])):
        assert train(corpus, tmp_path / "out", *tiny_flags, *flags, f"--steps={steps}") == 0


def test_a_folder_takes_one_run_at_a_time(corpus, tiny_flags, tmp_path, capsys):
    arguments = corpus, tmp_path / "out", *tiny_flags, "--steps=1"
    with claimed(tmp_path / "out", ALONE):
        assert train(*arguments) == 1
    assert "another run is training" in capsys.readouterr().err
    assert contents(tmp_path / "out") == {}
    assert train(*arguments) == 0


@pytest.mark.parametrize(
    "flag",
    ["--steps=0", "--batch-size=99999", "--unroll=2.5", "--learning-rate=nan", "--dropout=1"],
)
def test_a_setting_out_of_range_is_named(corpus, tmp_path, capsys, flag):
    with pytest.raises(SystemExit):
        train(corpus, tmp_path / "out", flag)
    name, value = flag.split("=")
    assert f"{name}: '{value}' is not" in capsys.readouterr().err


def test_the_suffix_names_the_format_unless_a_flag_does(corpus, tiny_flags, capsys):
    arguments = corpus.rename(corpus.with_name("a.conllu")), corpus.with_name("out"), *tiny_flags
    assert train(*arguments) == 1
    assert "--format" in capsys.readouterr().err
    assert train(*arguments, "--steps=1", "--format=text") == 0


def test_a_missing_gpu_is_named(corpus, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert train(corpus, tmp_path / "out", "--device=cuda") == 1
    assert "no GPU" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("device", "processes", "message"),
    [("mps", 1, "training runs on"), ("cuda:2", 1, "is cuda:1"), ("cuda:1", 2, "its own GPU")],
)
def test_a_device_that_cannot_be_used(corpus, capsys, monkeypatch, device, processes, message):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setenv("WORLD_SIZE", str(processes))
    assert train(corpus, corpus.with_name("out"), "--device", device) == 1
    assert message in capsys.readouterr().err


@pytest.mark.slow
def test_a_killed_run_resumes_to_the_same_model(trained, corpus, tiny_flags, tmp_path):
    command = [sys.executable, "-m", "elmo_fast", "train", corpus, tmp_path / "out", *tiny_flags]
    command += ["--steps=80", "--checkpoint-every=1"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        next(line for line in process.stderr if line.startswith("step 5 "))
        process.send_signal(signal.SIGSTOP)
        second = train(corpus, tmp_path / "out", *tiny_flags, "--steps=80")
        process.kill()
    assert second == 1
    assert process.returncode == -signal.SIGKILL
    load_model(tmp_path / "out")
    again = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "resuming after step" in again.stderr
    expected = weights_of(load_model(trained[1]))
    assert_close(weights_of(load_model(tmp_path / "out")), expected, "exact")
