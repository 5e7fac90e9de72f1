"""Capturing graphs beside other threads, and after a capture has failed."""

import gc
import shutil
import subprocess
from pathlib import Path

import pytest
import torch
import triton

from elmo_fast.backends import graphs
from elmo_fast.backends.graphs import GraphRecorder
from tests.support.simulated_gpu import CUDA, SimulatedGpu

pytestmark = pytest.mark.filterwarnings("error:elmo_fast")


@pytest.fixture
def gpu():
    with SimulatedGpu() as simulated:
        yield simulated


@pytest.fixture
def total(gpu):
    return torch.zeros(1, device=CUDA)


def test_a_graph_replays_on_the_current_stream_and_captures_with_no_collection(gpu, total):
    collecting = []

    def launch():
        collecting.append(gc.isenabled())
        total.add_(1)

    replay = GraphRecorder(CUDA).capture(launch)
    replay()
    assert total.item() == 2
    with gpu.stream(gpu.new_stream()):
        replay()
        assert (total.item(), gpu.replays) == (3, 2)
    assert [*collecting, gc.isenabled()] == [True, False, True]


def test_a_capture_that_another_thread_spoils_is_made_again(gpu, total):
    gpu.spoilt_captures = 2
    GraphRecorder(CUDA).capture(lambda: total.add_(1))()
    assert (total.item(), gpu.replays, gpu.driver.live_graphs) == (2, 1, 0)


def test_refused_graphs_give_plain_launches_and_one_warning(gpu, total):
    recorder, gpu.spoilt_captures = GraphRecorder(CUDA), 1000
    with pytest.warns(UserWarning, match="one by one.*error 901") as warnings:
        launches = [recorder.capture(lambda: total.add_(1)) for _ in range(2)]
    for launch in launches:
        launch()
    assert (total.item(), gpu.replays, len(warnings)) == (4, 0, 1)


def test_a_missing_driver_gives_plain_launches(gpu, total, monkeypatch):
    monkeypatch.setattr(graphs, "_driver", object)
    with pytest.warns(UserWarning, match="has no cuStreamCreate"):
        GraphRecorder(CUDA).capture(lambda: total.add_(1))()
    assert total.item() == 2


@pytest.mark.parametrize("error", [KeyboardInterrupt, torch.OutOfMemoryError])
@pytest.mark.parametrize("spoilt", [0, 1])
def test_a_capture_that_is_cut_short_leaves_nothing_behind(gpu, total, error, spoilt):
    def launch():
        if gpu.current.graph is not None:
            raise error

    recorder, gpu.spoilt_captures = GraphRecorder(CUDA), spoilt
    with pytest.raises(error):
        recorder.capture(launch, allocates=True)
    assert all(stream.graph is None for stream in gpu.streams)
    assert (gpu.current, gpu.pools_in_use, gpu.driver.live_graphs) == (gpu.streams[0], 0, 0)
    assert gc.isenabled()
    recorder.capture(lambda: total.add_(total + 1), allocates=True)()
    assert (total.item(), gpu.replays) == (3, 1)


def test_a_capture_stream_is_shared_with_no_other_live_graph(gpu):
    def capture():
        streams = []
        replay = GraphRecorder(CUDA).capture(lambda: streams.append(gpu.current))
        return replay, streams[-1]

    (first, first_stream), (second, second_stream) = capture(), capture()
    assert len({first_stream, second_stream, gpu.current}) == 3
    del first
    assert gpu.driver.live_graphs == 1
    assert capture()[1] is first_stream
    second()


@pytest.mark.skipif(not shutil.which("c++"), reason="needs a C++ compiler")
def test_the_calls_are_those_of_the_drivers_own_header():
    signatures = {
        "cuStreamCreate": "CUstream*, unsigned",
        "cuStreamBeginCapture_v2": "CUstream, CUstreamCaptureMode",
        "cuStreamEndCapture": "CUstream, CUgraph*",
        "cuGraphInstantiateWithFlags": "CUgraphExec*, CUgraph, unsigned long long",
        "cuGraphLaunch": "CUgraphExec, CUstream",
        "cuGraphDestroy": "CUgraph",
        "cuGraphExecDestroy": "CUgraphExec",
    }
    assert set(signatures) == set(graphs._HIP_NAMES)
    lines = [
        "#include <cuda.h>",
        f'static_assert(CU_STREAM_NON_BLOCKING == {graphs.STREAM_NON_BLOCKING}, "");',
        f'static_assert(CU_STREAM_CAPTURE_MODE_RELAXED == {graphs.CAPTURE_MODE_RELAXED}, "");',
        *(f"CUresult (*_{name})({types}) = {name};" for name, types in signatures.items()),
        *(f"#ifdef {name}\n#error {name} has a later version\n#endif" for name in signatures),
    ]
    headers = Path(triton.__file__).parent / "backends" / "nvidia" / "include"
    command = ["c++", "-fsyntax-only", f"-I{headers}", "-x", "c++", "-"]
    subprocess.run(command, input="\n".join(lines), text=True, check=True)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_on_a_gpu_another_threads_dropout_goes_on_during_a_capture():
    from concurrent.futures import ThreadPoolExecutor

    total = torch.zeros(1, device=CUDA)

    def launch():
        total.add_(1)
        other.submit(
            lambda: torch.dropout(torch.ones(9, device=CUDA), 0.5, True).sum().item()
        ).result()

    with ThreadPoolExecutor(1) as other:
        replay = GraphRecorder(CUDA).capture(launch)
    replay()
    assert (replay is not launch, total.item()) == (True, 2)


def test_an_allocator_without_pools_costs_only_the_graphs_that_allocate(gpu, total, monkeypatch):
    def launch():
        total.add_(1)

    with monkeypatch.context() as patches:
        patches.setattr(torch.cuda, "get_allocator_backend", lambda: "cudaMallocAsync")
        assert GraphRecorder(CUDA).capture(launch, allocates=True) is launch
        assert GraphRecorder(CUDA).capture(launch) is not launch
