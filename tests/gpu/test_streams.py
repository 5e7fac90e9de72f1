"""Ordering, on simulated streams that run their work as late as they may."""

import threading
import tracemalloc
from pathlib import Path
from types import ModuleType
from unittest import mock

import numpy as np
import pytest
import torch

from elmo_fast.backends import host_buffers
from elmo_fast.backends import streams as real_module
from tests.support.compare import assert_close
from tests.support.simulated_gpu import CUDA, SimulatedGpu

SOURCE = Path(real_module.__file__).read_text("utf-8")


@pytest.fixture
def gpu():
    with SimulatedGpu() as simulated:
        yield simulated


@pytest.fixture
def module(monkeypatch):
    monkeypatch.setattr(real_module, "SMALL_BYTES", 64)
    monkeypatch.setattr(real_module, "CHUNK_BYTES", 256)
    return real_module


def arrays_of(module):
    return module.CudaArrays(CUDA, module.Streams(CUDA))


def in_parts(module, flat, sizes, kind=list):
    parts = [np.full(size, np.nan, np.float32) for size in sizes]
    return module.Streams(CUDA).download_parts(flat, kind(parts)), parts


def counting(count):
    """0, 1, 2... once the current stream gets that far."""
    return torch.arange(count, dtype=torch.float32, device=CUDA)


def test_a_holder_of_the_lock_sees_the_last_ones_work_on_any_stream(gpu, module):
    streams = module.Streams(CUDA)

    def fail_after_work():
        with gpu.stream(gpu.new_stream()), streams.device_lock(), streams.device_lock():
            shared.append(counting(3))
            raise KeyError

    shared = []
    with pytest.raises(KeyError):
        fail_after_work()
    with streams.device_lock():
        doubled = 2 * shared[0]
    assert not gpu.waits
    assert_close(doubled, np.array([0, 2, 4]), "exact")


def test_an_upload_does_not_overwrite_one_that_is_on_its_way(gpu, module):
    target = torch.zeros(2, device=CUDA)
    upload, seen = module.Streams(CUDA).uploader(target), []
    for value in 1, 2, 3:
        upload(np.full(2, value))
        seen.append(target.clone())
    assert (gpu.uploads, gpu.waits) == (3, [])
    assert_close(torch.stack(seen), np.array([[1, 1], [2, 2], [3, 3]]), "exact")


def test_a_small_download_waits_for_its_result_and_no_later_work(gpu, module):
    wait = arrays_of(module).download(counting(6).view(2, 3))
    counting(1)
    assert not gpu.waits
    assert_close(wait(), np.arange(6).reshape(2, 3), "exact")
    assert gpu.waits == [("event", True)]


def test_a_large_download_waits_for_its_result_and_no_later_work(gpu, module):
    wait = arrays_of(module).download(counting(1000).view(10, 100))
    counting(1000)  # it may take the memory of a result that was let go
    assert not gpu.waits
    assert_close(wait(), np.arange(1000).reshape(10, 100), "exact")
    assert set(gpu.waits) == {("event", True)}
    assert gpu.most_pinned_bytes < 4 * module.CHUNK_BYTES


@pytest.mark.parametrize("threads", [1, 3, 100])
@pytest.mark.parametrize("sizes", [[0], [1], [64, 64], [0, 5, 0, 0, 200, 1, 50, 0]])
def test_parts_are_whole_wherever_the_chunks_end(gpu, module, monkeypatch, threads, sizes):
    monkeypatch.setattr(torch, "get_num_threads", lambda: threads)
    wait, parts = in_parts(module, counting(sum(sizes)), sizes)
    wait()
    assert np.concatenate(parts).tolist() == list(range(sum(sizes)))


def test_several_threads_copy_a_chunk_out_at_once(gpu, module, monkeypatch):
    together = threading.Barrier(3, timeout=30)

    class Parts(list):
        def __getitem__(self, index):  # as each thread is about to copy
            together.wait()
            return super().__getitem__(index)

    monkeypatch.setattr(torch, "get_num_threads", lambda: 3)
    wait, (part,) = in_parts(module, counting(60), [60], Parts)
    wait()
    assert_close(part, np.arange(60), "exact")


@pytest.mark.parametrize(
    ("wait", "nothing", "test"),
    [
        (
            "self._last_work.wait(stream)",
            "pass",
            test_a_holder_of_the_lock_sees_the_last_ones_work_on_any_stream,
        ),
        ("sent.query()", "True", test_an_upload_does_not_overwrite_one_that_is_on_its_way),
        (
            "copied.synchronize()",
            "pass",
            test_a_small_download_waits_for_its_result_and_no_later_work,
        ),
        (
            "computed.wait(self._copy_stream)",
            "pass",
            test_a_large_download_waits_for_its_result_and_no_later_work,
        ),
    ],
)
def test_without_any_one_wait_the_numbers_are_wrong(gpu, wait, nothing, test):
    assert SOURCE.count(wait) == 1
    changed = ModuleType(real_module.__name__)
    exec(SOURCE.replace(wait, nothing), vars(changed))
    changed.ThreadPoolExecutor = real_module.ThreadPoolExecutor  # the simulator's
    changed.SMALL_BYTES, changed.CHUNK_BYTES = 64, 256
    with pytest.raises(AssertionError, match=r"holds NaN|is above"):
        test(gpu, changed)


def test_a_large_result_crosses_before_anyone_asks_for_it(monkeypatch):
    crossed = threading.Event()
    stream = mock.Mock()
    stream.record_event.return_value.synchronize = crossed.set
    monkeypatch.setattr(torch, "cuda", mock.MagicMock(current_stream=lambda device: stream))
    wait, parts = in_parts(real_module, torch.arange(5.0), [2, 3])
    assert crossed.wait(60)
    wait()
    assert [part.tolist() for part in parts] == [[0, 1], [2, 3, 4]]


HOLDERS = {
    "the array": lambda array: array,
    "a view of a view": lambda array: array.reshape(10, -1)[0].T[1:],
    "another type": lambda array: array.view(np.int32).view(np.float32)[1:],
    "a tensor": lambda array: torch.from_numpy(array[1:]),
    "a memoryview": lambda array: memoryview(array[1:]),
}


@pytest.mark.parametrize("holder", HOLDERS)
def test_a_results_memory_is_reused_but_never_while_it_is_held(gpu, module, monkeypatch, holder):
    monkeypatch.setattr(host_buffers, "LEAST_BYTES", 64)
    download = arrays_of(module).download
    first = download(counting(1000))()
    address, held = first.ctypes.data, HOLDERS[holder](first)
    before = held.tolist()
    del first
    second = download(-counting(1000))()
    assert (second.ctypes.data != address, held.tolist()) == (True, before)
    del held
    elsewhere = np.empty(4096, np.uint8)  # it would get the memory if that had been freed
    assert download(counting(990))().ctypes.data == address != elsewhere.ctypes.data


def test_idle_buffers_are_bounded(monkeypatch):
    monkeypatch.setattr(host_buffers, "MOST_IDLE_BYTES", 1 << 20)
    buffers = host_buffers.HostBuffers()
    tracemalloc.start()
    try:
        for size in [*range(200, 1500, 100), 300, 400]:
            buffers.empty(size << 10, np.dtype("uint8"))
        assert 100 << 10 < tracemalloc.get_traced_memory()[0] < 1100 << 10
    finally:
        tracemalloc.stop()
