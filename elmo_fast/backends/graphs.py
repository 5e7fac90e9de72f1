"""CUDA graphs, captured through the driver itself.

`torch.cuda.CUDAGraph` is not safe in a library. While it captures, another thread's dropout raises,
because it takes over the random number generator. If a capture fails, torch 2.11 leaves both that
generator and its allocator unusable. The driver's own capture touches neither.
"""

import ctypes
import gc
import sys
import threading
import warnings
import weakref
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from ctypes import byref, c_uint, c_ulonglong, c_void_p
from functools import cache, cached_property
from typing import Any

import torch

# A capture on a blocking stream would make other threads' work on the default stream fail.
STREAM_NON_BLOCKING = 1
# In this mode a capture forbids no thread to allocate memory or to wait for its own events.
CAPTURE_MODE_RELAXED = 2
# Another thread that waits for the whole device spoils a capture, so one failure proves nothing.
_ATTEMPTS = 3

# AMD's runtime has the same calls under other names.
_HIP_NAMES = {
    "cuStreamCreate": "hipStreamCreateWithFlags",
    "cuStreamBeginCapture_v2": "hipStreamBeginCapture",
    "cuStreamEndCapture": "hipStreamEndCapture",
    "cuGraphInstantiateWithFlags": "hipGraphInstantiateWithFlags",
    "cuGraphLaunch": "hipGraphLaunch",
    "cuGraphDestroy": "hipGraphDestroy",
    "cuGraphExecDestroy": "hipGraphExecDestroy",
}


@cache
def _driver() -> Any:
    if torch.version.hip:  # this finds the very runtime that torch has loaded
        return ctypes.CDLL(torch._C.__file__)  # noqa: SLF001
    return ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")


def _call(name: str, *arguments: object) -> None:
    try:
        status = getattr(_driver(), _HIP_NAMES[name] if torch.version.hip else name)(*arguments)
    except (OSError, AttributeError) as error:
        raise RuntimeError(f"the GPU's driver has no {name} ({error})") from error
    if status:
        raise RuntimeError(f"{name} gave CUDA error {status}")


class _Graph:
    def __init__(self, handle: c_void_p, recorder: "GraphRecorder") -> None:
        self._handle, self._recorder = handle, recorder
        weakref.finalize(self, _destroy, handle).atexit = False

    def replay(self) -> None:
        stream = torch.cuda.current_stream(self._recorder.device)
        _call("cuGraphLaunch", self._handle, c_void_p(stream.cuda_stream))


def _destroy(handle: c_void_p) -> None:
    with suppress(RuntimeError):  # as in a forked child
        _call("cuGraphExecDestroy", handle)  # the driver lets a replay finish first


class _CaptureStream:
    """A stream that nothing else can work on. torch hands its own 32 out again and again.

    cuBLAS keeps a workspace for each stream for good, so a stream is passed on and never destroyed.
    """

    def __init__(self, device: torch.device) -> None:
        self.handle = c_void_p()
        _call("cuStreamCreate", byref(self.handle), c_uint(STREAM_NON_BLOCKING))
        self.stream = torch.cuda.ExternalStream(self.handle.value, device)

    @cached_property
    def pool(self) -> Any:
        """torch gives no tensor outside a capture this memory, and never frees it."""
        return torch.cuda.MemPool()


_spare_streams: defaultdict[torch.device, list[_CaptureStream]] = defaultdict(list)
_capturing = threading.RLock()
# Where capturing failed. It is not tried again, so no graph runs that the self-check did not see.
refusing_devices: set[torch.device] = set()


class GraphRecorder:
    """Captures one back end's graphs, which must never run at the same time as each other."""

    def __init__(self, device: torch.device) -> None:
        self.device = device

    def capture(self, launch: Callable[[], None], allocates: bool = False) -> Callable[[], None]:
        """A function that replays `launch` on the current stream. Both need the device lock.

        `launch` also runs once for real, here. The caller keeps all that it touches alive, and
        says if it `allocates` temporaries. If CUDA refuses the graph, the function is `launch`
        itself, and there is one warning.
        """
        launch()  # Triton compiles and loads a kernel on its first launch, which no graph can hold
        # cudaMallocAsync has no private pools. That says nothing of graphs that allocate nothing.
        lacks_pool = allocates and torch.cuda.get_allocator_backend() != "native"
        if lacks_pool or self.device in refusing_devices:
            return launch
        for _ in range(_ATTEMPTS):
            try:
                with _capturing, _no_collection():
                    return self._record(launch, allocates).replay
            except torch.OutOfMemoryError:
                raise
            except Exception as error:  # the launch works, so the capture was the cause
                reason = str(error)
        refusing_devices.add(self.device)
        message = f"elmo_fast launches kernels one by one, as a CUDA graph failed: {reason}"
        warnings.warn(message, stacklevel=2)
        return launch

    @cached_property
    def _own(self) -> _CaptureStream:
        spare = _spare_streams[self.device]
        own = spare.pop() if spare else _CaptureStream(self.device)
        weakref.finalize(self, spare.append, own)  # the graphs keep their recorder alive
        return own

    def _record(self, launch: Callable[[], None], allocates: bool) -> _Graph:
        own, graph, executable = self._own, c_void_p(), c_void_p()
        memory = torch.cuda.use_mem_pool(own.pool, self.device) if allocates else nullcontext()
        try:
            with torch.cuda.stream(own.stream), memory:
                _call("cuStreamBeginCapture_v2", own.handle, c_uint(CAPTURE_MODE_RELAXED))
                try:
                    launch()
                except BaseException:
                    with suppress(RuntimeError):  # this ends the capture even if it reports one
                        _call("cuStreamEndCapture", own.handle, byref(graph))
                    raise
                _call("cuStreamEndCapture", own.handle, byref(graph))
            _call("cuGraphInstantiateWithFlags", byref(executable), graph, c_ulonglong(0))
        finally:
            if graph:
                _call("cuGraphDestroy", graph)
        return _Graph(executable, self)


@contextmanager
def _no_collection() -> Iterator[None]:
    """Whatever some dead object's finalizer did on the device would become part of the graph."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()
