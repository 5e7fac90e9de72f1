"""One writer at a time, with the system's locks and on disks that have none."""

import errno
import multiprocessing
import os
import signal
import threading
import time
from pathlib import Path

import pytest

from elmo_fast import locks
from elmo_fast.corpus.job import writing
from elmo_fast.corpus.job.partial_output import PartialOutput
from elmo_fast.training.folder import claimed
from elmo_fast.training.processes import Processes
from elmo_fast.training.settings import TrainingError
from tests.corpus.conftest import embed, small_batches
from tests.corpus.files import LINES, contents, write_lines
from tests.support.disks import move_to_another_host, remove_flock

__all__ = ["embed", "small_batches"]

LEASE = Path("out.h5.partial/.lock.lease")


def die_holding(path):
    def hold():
        with locks.exclusive(path):
            os.kill(os.getpid(), signal.SIGKILL)

    child = multiprocessing.get_context("fork").Process(target=hold)
    child.start()
    child.join()
    assert child.exitcode == -signal.SIGKILL


@pytest.mark.parametrize("code", [None, errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP])
def test_a_live_holder_is_refused_and_a_dead_one_is_not_waited_for(tmp_path, monkeypatch, code):
    if code:
        remove_flock(monkeypatch, code)
    path = tmp_path / "lock"
    die_holding(path)
    assert (tmp_path / ".lock.lease").exists() == bool(code)
    began = time.time()
    with locks.exclusive(path) as check:
        assert time.time() - began < locks.LEASE_SECONDS / 2
        with pytest.raises(BlockingIOError), locks.exclusive(path):
            pass
        check()
    assert set(os.listdir(tmp_path)) <= {"lock"}


def test_a_live_holder_on_another_host_is_refused_or_waited_for(tmp_path, monkeypatch):
    remove_flock(monkeypatch)
    path, events = tmp_path / "lock", []

    def wait():
        with locks.exclusive(path, wait=True):
            events.append("second")

    with locks.exclusive(path):
        move_to_another_host(tmp_path / ".lock.lease")
        with pytest.raises(BlockingIOError), locks.exclusive(path):
            pass
        (waiter := threading.Thread(target=wait)).start()
        time.sleep(0.5)
        events.append("first")
    waiter.join()
    assert events == ["first", "second"]


def test_a_dead_holder_on_another_host_is_taken_over_once_its_lease_has_run_out(
    tmp_path, monkeypatch
):
    remove_flock(monkeypatch, lease_seconds=0.5)
    path, lease = tmp_path / "lock", tmp_path / ".lock.lease"
    die_holding(path)
    move_to_another_host(lease)
    touched = lease.stat().st_mtime
    with locks.exclusive(path, wait=True):
        assert time.time() >= touched + 0.5


def test_other_failures_are_not_taken_for_a_disk_without_locks(tmp_path, monkeypatch):
    remove_flock(monkeypatch, errno.EIO)
    with pytest.raises(OSError, match="Input/output"), locks.exclusive(tmp_path / "lock"):
        pass


@pytest.fixture
def after_first_batch(small_batches, monkeypatch):
    def arrange(act):
        add = writing.Writing._add

        def adding(*arguments):
            monkeypatch.setattr(writing.Writing, "_add", add)
            add(*arguments)
            act()

        monkeypatch.setattr(writing.Writing, "_add", adding)

    return arrange


def test_a_job_without_flock_resumes_from_another_host(
    embed, after_first_batch, monkeypatch, caplog
):
    remove_flock(monkeypatch, lease_seconds=3)
    write_lines("in.txt", LINES)
    embed("in.txt whole.h5")
    after_first_batch(lambda: os.kill(os.getpid(), signal.SIGINT))
    embed("in.txt out.h5", 130)
    die_holding(LEASE.with_name("lock"))
    move_to_another_host(LEASE)
    assert "resumed after" in embed("in.txt out.h5 --resume")
    assert "seems dead" in caplog.text
    assert contents("out.h5") == contents("whole.h5")
    assert sorted(os.listdir()) == ["in.txt", "out.h5", "whole.h5"]


def test_a_second_job_or_training_run_is_refused_without_flock(embed, tmp_path, monkeypatch):
    remove_flock(monkeypatch)
    write_lines("in.txt", LINES[:2])
    with PartialOutput(Path("out.h5")).claimed():
        move_to_another_host(LEASE)
        assert "another process is writing" in embed("in.txt out.h5 --overwrite", 1)
    run = tmp_path / "run", Processes(None)
    with claimed(*run), pytest.raises(TrainingError, match="another run"), claimed(*run):
        pass


def test_a_job_whose_lease_was_taken_over_writes_no_more(embed, after_first_batch, monkeypatch):
    remove_flock(monkeypatch)
    write_lines("in.txt", LINES)
    vectors, kept = LEASE.with_name("vectors"), []

    def take_over():
        LEASE.unlink()
        LEASE.write_text("another's")
        kept.append(vectors.read_bytes())

    after_first_batch(take_over)
    assert "another process took over" in embed("in.txt out.h5", 1)
    assert [vectors.read_bytes()] == kept
    assert LEASE.read_text() == "another's"
