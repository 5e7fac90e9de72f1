"""Threads, forks, workers and signals."""

import multiprocessing
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from threading import Event, Thread, main_thread

import numpy as np
import pytest
from torch.utils.data import DataLoader

from benchmarks.seeded import seeded_model
from elmo_fast import Encoder
from elmo_fast.backends.base import PackedBatch
from tests.support.compare import assert_close
from tests.support.models import BLOCKS, ODD, random_sentences

TEXT = random_sentences(80, 12, words=200)


@pytest.fixture
def encoder(set_threads):
    set_threads(2)
    return Encoder(seeded_model(ODD), backend="cpu", cache_bytes=30_000)


def test_four_threads_share_an_encoder(encoder):
    parts = [TEXT[start::8] for start in range(8)] * 8
    expected = [encoder.embed(part) for part in parts]
    with ThreadPoolExecutor(4) as pool:
        assert_close(list(pool.map(encoder.embed, parts)), expected, "exact")


def test_a_child_forked_while_another_thread_embeds(encoder):
    expected, stop = encoder.embed(TEXT), Event()

    def keep_busy():
        while not stop.is_set():
            encoder.embed(TEXT)

    def in_child():
        assert_close(encoder.embed(TEXT), expected, "exact")

    busy = Thread(target=keep_busy)
    busy.start()
    try:
        for _ in range(5):
            child = multiprocessing.get_context("fork").Process(target=in_child, daemon=True)
            child.start()
            child.join(60)
            assert child.exitcode == 0
    finally:
        stop.set()
        busy.join()


@pytest.mark.parametrize("start_method", ["fork", "spawn"])
def test_data_loader_workers(encoder, start_method):
    expected = encoder.embed(TEXT)
    loader = DataLoader(
        TEXT,
        batch_size=20,
        collate_fn=encoder.embed,
        num_workers=1,
        multiprocessing_context=start_method,
        timeout=120,
    )
    assert_close([vectors for batch in loader for vectors in batch], expected, "exact")


def test_a_signal_is_handled_inside_a_native_call():
    """A handler that had to wait for the call's end would find its results already made."""
    encoder = Encoder(seeded_model(BLOCKS), backend="cpu")
    expected, backend = encoder.embed(TEXT[:3]), encoder._engine.backend
    steps = 40_000
    batch = PackedBatch(np.ones(steps, np.int32), np.zeros((2, steps), np.int32))
    arguments = (backend.arrays.zeros(1, BLOCKS.projection_dim), batch.step_rows, batch.tokens)
    arguments += (*encoder._engine.zero_state(), False, 2)
    results, may_send = [], Event()

    def send():
        may_send.wait()
        signal.pthread_kill(main_thread().ident, signal.SIGUSR1)

    sender = Thread(target=send)
    sender.start()
    handler = signal.signal(signal.SIGUSR1, signal.default_int_handler)
    interval = sys.getswitchinterval()
    # Python now never takes the GIL away, so the sender runs only once the native call lets it go.
    sys.setswitchinterval(1000)
    try:
        calls = map(backend._bilstm.run, *([argument] for argument in arguments))
        may_send.set()
        with pytest.raises(KeyboardInterrupt):
            results.extend(calls)  # no bytecode runs between the call's return and the append
    finally:
        sys.setswitchinterval(interval)
        sender.join()
        signal.signal(signal.SIGUSR1, handler)
    assert not results
    assert_close(encoder.embed(TEXT[:3]), expected, "exact")


def test_exit_while_a_daemon_thread_is_in_the_extension():
    script = """
import itertools, sys, threading, time
from elmo_fast import _cpu

class SlowExit:
    def __del__(self, sleep=time.sleep):
        sleep(0.5)

sys.slow_exit = SlowExit()
# No bytecode runs between these calls, so the thread can only be ended inside one.
calls = map(_cpu.multiply_add_rate, itertools.repeat("portable"), itertools.repeat("float32"))
threading.Thread(target=sum, args=[calls], daemon=True).start()
"""
    assert subprocess.run([sys.executable, "-c", script], timeout=120).returncode == 0


def test_pinned_threads_get_a_warning(tiny_model, monkeypatch, set_threads):
    set_threads(2)
    monkeypatch.setenv("OMP_PROC_BIND", "true")
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0}, raising=False)
    with pytest.warns(UserWarning, match="2 threads are held to 1 .* unset OMP_PROC_BIND"):
        Encoder(tiny_model, backend="cpu")
