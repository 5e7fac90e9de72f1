"""`--resume`, after kills, full disks and Ctrl-C."""

import multiprocessing
import os
import resource
import shutil
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest

from benchmarks.seeded import seeded_model
from elmo_fast import __version__
from elmo_fast.corpus.job import job
from elmo_fast.corpus.job.embedding import Embedding
from elmo_fast.corpus.job.partial_output import PartialOutput
from tests.corpus import faults, files
from tests.corpus.files import LINES, contents, write_lines
from tests.support.models import TINY, write_folder

OUTPUTS = [
    "out.h5",
    "out.h5 --use-sentence-keys",
    "out.npy --pooling mean --use-sentence-keys",
    "out.parquet --top",
    "out.parquet --words words.txt",
]


@pytest.fixture(scope="module")
def processes():
    """Children of one process that has imported torch, and has never used it."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(
        [
            "elmo_fast.corpus.job.embedding",
            "elmo_fast.cli.embed",
            "chardet",
            "pytest",
            "pandas",
            "pyarrow.parquet",
        ]
    )
    return context


def strike(processes, fault, words, moment):
    if fault == "kill":
        child = processes.Process(target=faults.run_in, args=(os.getcwd(), words, fault, moment))
        child.start()
        child.join()
        return child.exitcode == -signal.SIGKILL
    return faults.run(words, fault, moment)[0] == 1


def check_moments(processes, tiny_folder, fault, output, choose):
    name = output.split()[0]
    words = f"embed in.txt {output} --model {tiny_folder} --resume --overwrite --quiet".split()
    write_lines("words.txt", ["w0", "absent"])
    write_lines("in.txt", ["an earlier run"])
    faults.run(words)
    earlier = {path: path.read_bytes() for path in Path().glob(f"{name}*")}
    write_lines("in.txt", LINES[:26])
    status, changes = faults.run(words)
    assert status == 0
    expected, listing = contents(name), files.names()
    read = {".h5": files.datasets, ".npy": np.load}.get(Path(name).suffix, pq.read_table)
    rows = len(read(name))
    assert rows >= 26 or "--words" in output

    struck = resumed = 0
    moments = choose(changes)
    for moment in moments:
        for path, data in earlier.items():
            path.write_bytes(data)
        struck += strike(processes, fault, words, moment)
        if Path(name).read_bytes() != earlier[Path(name)]:
            assert len(read(name)) == rows, f"an unfinished output at change {moment}"
        resumed += Path(f"{name}.partial/checkpoint").exists()
        if moment % 3 == 0:
            strike(processes, fault, words, moment % 17)  # again, while it recovers
        assert faults.run(words)[0] == 0
        assert contents(name) == expected, f"{fault} at change {moment}, {changes[moment]}"
        assert files.names() == listing
    assert struck > len(moments) // 2
    assert 0 < resumed < len(moments)


def some(changes):
    """Spread over the run, and on both sides of each rename."""
    renames = [moment for moment, name in enumerate(changes) if name == "replace"][-3:]
    spread = range(1, len(changes), len(changes) // 5)
    return sorted({*spread, *renames, *(moment + 1 for moment in renames), renames[0] + 3})


@pytest.mark.usefixtures("embed")
@pytest.mark.parametrize("fault", ["kill", "full disk"])
@pytest.mark.parametrize("output", [OUTPUTS[0], *OUTPUTS[2:]])
def test_a_fault_at_some_moments(processes, tiny_folder, fault, output):
    check_moments(processes, tiny_folder, fault, output, some)


@pytest.mark.slow
@pytest.mark.usefixtures("embed")
@pytest.mark.parametrize(
    ("fault", "output"), [*(("kill", output) for output in OUTPUTS[1:4]), ("full disk", OUTPUTS[0])]
)
def test_a_fault_at_every_moment(processes, tiny_folder, fault, output):
    check_moments(processes, tiny_folder, fault, output, lambda changes: range(len(changes)))


@pytest.fixture
def interrupted(embed, small_batches, monkeypatch):
    """Runs the command, and presses Ctrl-C during its third batch."""

    def run(words):
        batches, blocks = [], Embedding.blocks

        def interrupting(*arguments):
            for block in blocks(*arguments):
                batches.append(block.records)
                if len(batches) == 3:
                    signal.raise_signal(signal.SIGINT)
                yield block

        with monkeypatch.context() as patches:
            patches.setattr(Embedding, "blocks", interrupting)
            printed = embed(words, 130)
        kept = len(batches[0]) + len(batches[1])
        assert f"{kept} records are kept" in printed
        return kept

    write_lines("in.txt")
    return run


@pytest.mark.parametrize("flags", ["", "--backend torch", "--shard 1/2 --use-sentence-keys"])
def test_finished_batches_are_not_computed_again(embed, interrupted, monkeypatch, flags):
    embed(f"in.txt whole.h5 {flags}")
    kept = interrupted(f"in.txt out.h5 {flags}")
    assert not Path("out.h5").exists()

    seen, count_cut = [], Embedding.count_cut
    monkeypatch.setattr(
        Embedding, "count_cut", lambda e, t: seen.extend(t.lengths) or count_cut(e, t)
    )
    assert f"resumed after {kept} records" in embed(f"in.txt out.h5 {flags} --resume")
    assert len(seen) == len(files.datasets("out.h5")) - kept
    assert contents("out.h5") == contents("whole.h5")


def test_a_changed_job_is_refused_and_the_work_is_kept(embed, interrupted, tmp_path, tiny_folder):
    interrupted("in.txt out.h5")
    for flags in (
        "--top",
        "--warm-up",
        "--tokenizer chars",
        "--output-dtype float16",
        "--shard 0/2",
    ):
        assert "has changed from" in embed(f"in.txt out.h5 --resume --overwrite {flags}", 1)
    other = write_folder(seeded_model(TINY, seed=1), tmp_path / "other")
    assert "the model has changed" in embed("in.txt out.h5 --resume", 1, other)
    for lines in (["first", *LINES[1:]], [*LINES[:-1], "last"], [*LINES, ""], LINES[:3]):
        write_lines("changed.txt", lines)
        assert "the input has changed" in embed("changed.txt out.h5 --resume", 1)
    assert "add --resume" in embed("in.txt out.h5", 1)

    moved = shutil.copytree(tiny_folder, tmp_path / "moved")
    os.rename("in.txt", "moved.txt")
    assert "resumed after" in embed("moved.txt out.h5 --resume", model=moved)


def test_overwrite_alone_starts_again(embed, interrupted):
    interrupted("in.txt out.h5")
    assert "resumed" not in embed("in.txt out.h5 --overwrite --top")
    embed("in.txt whole.h5 --top")
    assert contents("out.h5") == contents("whole.h5")


def test_a_pipe_must_begin_as_it_did(embed, interrupted, monkeypatch):
    files.pipe(monkeypatch, LINES)
    interrupted("- out.h5")
    for lines in (["first", *LINES[1:]], LINES[:3]):
        files.pipe(monkeypatch, lines)
        assert "the input has changed" in embed("- out.h5 --resume", 1)
    for words, message in (("- out.h5", "resumed"), ("- out.h5", "already"), ("- whole.h5", "")):
        files.pipe(monkeypatch, LINES)
        assert message in embed(f"{words} --resume")
    assert contents("out.h5") == contents("whole.h5")


@pytest.mark.parametrize("output", OUTPUTS[:3:2])
def test_a_finished_job_is_left_alone(embed, output):
    write_lines("in.txt", LINES[:3])
    embed(f"in.txt {output} --resume")
    inode = os.stat(output.split()[0]).st_ino
    assert "already finished" in embed(f"in.txt {output} --resume")
    assert "already finished" in embed(f"in.txt {output} --resume --overwrite")
    assert "--layers has changed" in embed(f"in.txt {output} --resume --top", 1)
    assert os.stat(output.split()[0]).st_ino == inode


DAMAGE = {
    "cut short": lambda data: data[:50],
    "one bit": lambda data: data[:-9] + bytes([data[-9] ^ 1]) + data[-8:],
    "zeros": lambda data: data[: len(data) // 4] + bytes(len(data) - len(data) // 4),
}


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize("name", ["checkpoint", "vectors", "notes"])
@pytest.mark.parametrize("output", OUTPUTS[:3:2])
def test_a_damaged_partial_output_is_refused(embed, interrupted, output, name, damage):
    interrupted(f"in.txt {output}")
    path = Path(f"{output.split()[0]}.partial", name)
    path.write_bytes(DAMAGE[damage](path.read_bytes()))
    assert "delete it to start again" in embed(f"in.txt {output} --resume", 1)


def test_a_damaged_output_that_was_whole_is_not_moved_into_place(embed, monkeypatch):
    write_lines("in.txt")
    with monkeypatch.context() as patches:
        patches.setattr(PartialOutput, "publish", lambda _: None)
        embed("in.txt out.h5")
    path = Path("out.h5.partial/vectors")
    whole = path.read_bytes()
    path.write_bytes(DAMAGE["one bit"](whole))
    assert "the file vectors is damaged" in embed("in.txt out.h5 --resume", 1)
    path.write_bytes(whole)
    assert "already finished" in embed("in.txt out.h5 --resume")


def test_a_later_release_resumes_and_names_both(embed, interrupted, monkeypatch):
    interrupted("in.txt out.h5")
    monkeypatch.setattr(job, "__version__", "99")
    assert "resumed after" in embed("in.txt out.h5 --resume")
    made = files.record("out.h5")
    assert (made["release"], made["releases"]) == ("99", [__version__, "99"])


def test_a_file_that_changes_during_the_run(embed, monkeypatch):
    write_lines("in.txt")
    create = Embedding.__init__

    def edit_and_create(*arguments, **settings):
        write_lines("in.txt", LINES[1:])
        create(*arguments, **settings)

    monkeypatch.setattr(Embedding, "__init__", edit_and_create)
    assert "changed while it was being read" in embed("in.txt out.h5", 1)
    assert not Path("out.h5").exists()


# It signals itself during its third block, since a signal from outside could come too late.
_SIGNALS_ITSELF = """
import os, sys
from elmo_fast.cli import main
from elmo_fast.corpus.job.embedding import Embedding

def count_cut(self, text, seen=[], count=Embedding.count_cut):
    seen.append(text)
    if len(seen) == 3:
        os.kill(os.getpid(), int(sys.argv[1]))
    return count(self, text)

Embedding.count_cut, Embedding.batch_tokens = count_cut, 20_000
sys.exit(main(sys.argv[2:]))
"""


@pytest.mark.slow
def test_the_real_command_after_a_size_limit_a_kill_and_ctrl_c(embed, tiny_folder):
    write_lines("in.txt", [f"{line} {number} " * 9 for number, line in enumerate(LINES * 150)])
    command = [sys.executable, "-m", "elmo_fast", "embed", "in.txt", "out.h5", "--resume"]
    command += ["--model", str(tiny_folder)]
    embed("in.txt whole.h5")
    size = os.path.getsize("whole.h5")

    def limit_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (size // 4, size // 4))

    failed = subprocess.run(command, preexec_fn=limit_size, capture_output=True, text=True)
    assert failed.returncode == 1
    assert failed.stderr.endswith("cannot write out.h5: [Errno 27] File too large\n")
    for sign, status in (signal.SIGINT, 130), (signal.SIGTERM, 143), (signal.SIGKILL, -9):
        program = [sys.executable, "-c", _SIGNALS_ITSELF, str(int(sign)), *command[3:]]
        assert subprocess.run(program).returncode == status
        assert not Path("out.h5").exists()
    assert "resumed after" in embed("in.txt out.h5 --resume")
    assert contents("out.h5") == contents("whole.h5")


@pytest.mark.slow
@pytest.mark.usefixtures("embed")
def test_ctrl_c_while_standard_input_is_silent(tiny_folder):
    command = [sys.executable, "-m", "elmo_fast", "embed", "-", "out.h5", "--model", tiny_folder]
    with subprocess.Popen(command, stdin=subprocess.PIPE) as process:
        while process.poll() is None and not Path("out.h5.partial/notes").exists():
            time.sleep(0.01)
        # Python sees a signal that comes just before a read only after it, so press again.
        for _ in range(6):
            process.send_signal(signal.SIGINT)
            with suppress(subprocess.TimeoutExpired):
                process.wait(timeout=20)
                break
        assert process.poll() == 130
    assert files.names() == []
