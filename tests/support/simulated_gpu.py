"""A GPU for torch, on the CPU, whose streams run their work as late as CUDA allows.

Inside `SimulatedGpu`, the device "cuda:0" exists. Its memory is the host's, and starts as NaN. A
torch operation, a Triton launch or a graph is only queued, and runs when something waits for it.
So a missing wait reads NaN or stale numbers, every time. Memory that is freed is overwritten in its
own stream's order, as its next owner would. The simulator also counts what the host does.

It serves the thread that entered it.
"""

import weakref
from collections import defaultdict, deque
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, nullcontext
from functools import cache, partial
from itertools import count
from types import SimpleNamespace
from typing import NamedTuple
from unittest import mock

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only

from elmo_fast.backends import graphs, streams

CUDA = torch.device("cuda", 0)
_CPU = torch.device("cpu")
aten = torch.ops.aten
_UNWRITTEN = (aten.empty, aten.empty_like, aten.empty_strided, aten.new_empty)


class Wait(NamedTuple):
    kind: str  # "event", or "stream" for a call that waits for all that the stream has
    busy: bool  # whether the device still had work afterwards


class Stream:
    def __init__(self, gpu):
        self._gpu, self._queue = gpu, deque()
        self.queued = self.done = 0
        self.last_work = 0  # the count at the last entry that is not bookkeeping
        self.graph = None  # that is being captured
        self.cuda_stream = len(gpu.streams)
        gpu.streams.append(self)

    def put(self, work, bookkeeping=False):
        if self.graph is not None:
            self.graph.append(work)
            return
        self._queue.append(work)
        self.queued += 1
        if not bookkeeping:
            self.last_work = self.queued

    def run(self, until=None):
        """The device gets this far. Tests call it to let one stream overtake another."""
        with _plain():
            while self.done < (self.queued if until is None else until):
                self.done += 1
                self._queue.popleft()()

    def synchronize(self):
        self.run()
        self._gpu.count_wait("stream")

    def record_event(self):
        event = Event(self._gpu)
        event.record(self)
        return event

    def wait_stream(self, other):
        other.record_event().wait(self)


class Event:
    def __init__(self, gpu):
        self._gpu, self._stream, self._place = gpu, gpu.streams[0], 0

    def record(self, stream=None):
        self._stream = stream or self._gpu.current
        self._place = self._stream.queued

    def wait(self, stream=None):
        source, place = self._stream, self._place
        (stream or self._gpu.current).put(lambda: source.run(place), bookkeeping=True)

    def query(self):
        return self._stream.done >= self._place

    def synchronize(self):
        self._stream.run(self._place)
        self._gpu.count_wait("event")


class Driver:
    """The calls of CUDA's driver that capture and replay graphs. Each returns 0 or an error."""

    def __init__(self, gpu):
        self._gpu, self._graphs, self._executables = gpu, {}, {}
        self._handles = count(1)

    def cuStreamCreate(self, handle, flags):
        assert flags.value == 1, "the stream would block the default one"
        handle._obj.value = Stream(self._gpu).cuda_stream
        return 0

    def cuStreamBeginCapture_v2(self, handle, mode):
        stream = self._gpu.streams[handle.value]
        assert stream is self._gpu.current
        assert stream.graph is None, "the last capture was never ended"
        stream.graph = []
        return 0

    def cuStreamEndCapture(self, handle, graph):
        stream = self._gpu.streams[handle.value]
        work, stream.graph = stream.graph, None
        if self._gpu.spoilt_captures:
            self._gpu.spoilt_captures -= 1
            return 901
        graph._obj.value = next(self._handles)
        self._graphs[graph._obj.value] = work
        return 0

    def cuGraphInstantiateWithFlags(self, executable, graph, flags):
        executable._obj.value = next(self._handles)
        self._executables[executable._obj.value] = self._graphs[graph.value]
        self._gpu.graphs += 1
        return 0

    def cuGraphLaunch(self, executable, stream):
        self._gpu.replays += 1
        graph = self._executables[executable.value]
        self._gpu.streams[stream.value or 0].put(lambda: [work() for work in graph])
        return 0

    def cuGraphDestroy(self, graph):
        del self._graphs[graph.value]
        return 0

    def cuGraphExecDestroy(self, executable):
        self._executables.pop(executable.value, None)
        return 0

    @property
    def live_graphs(self):
        return len(self._graphs) + len(self._executables)


class _LateThreads(ThreadPoolExecutor):
    """A task that is submitted runs only once something waits for it. `map` uses real threads."""

    def map(self, function, *iterables):
        return [task.result() for task in list(map(partial(super().submit, function), *iterables))]

    def submit(self, function, *args):
        return SimpleNamespace(result=cache(partial(function, *args)))


class _Block(NamedTuple):
    memory: Tensor  # bytes, through a storage that only the simulator holds
    stream: Stream | None  # that allocated it; none for pinned memory
    users: set  # the streams that `record_stream` named


class SimulatedGpu(ExitStack):
    """With `kernels=False`, Triton's launches do nothing, and memory starts as zeros."""

    def __init__(self, kernels=True, memory_bytes=4 << 30):
        super().__init__()
        self.streams = []
        self.current = Stream(self)
        self.driver = Driver(self)
        self.spoilt_captures = 0  # so many of the next captures fail
        self.pools_in_use = 0
        self.free_bytes = self._memory_bytes = memory_bytes
        self.graphs = self.pinned_bytes = 0
        self._kernels, self._blocks, self._freed = kernels, {}, []
        self._destination = None  # of the call in hand: CUDA, "pinned", _CPU, or its inputs' place
        self.reset_counts()

    def reset_counts(self):
        self.operations, self.launches, self.waits = [], [], []
        self.uploads = self.replays = self.most_pinned_bytes = 0

    def count_wait(self, kind):
        assert self.current.graph is None, "a wait during a capture"
        self.waits.append(Wait(kind, any(s.done < s.last_work for s in self.streams)))

    def new_stream(self, device=None, priority=0):
        return Stream(self)

    @contextmanager
    def stream(self, stream):
        before, self.current = self.current, stream
        try:
            yield
        finally:
            self.current = before

    @contextmanager
    def _use_pool(self, pool, device):
        self.pools_in_use += 1
        try:
            yield
        finally:
            self.pools_in_use -= 1

    def __enter__(self):
        from triton.runtime.jit import KernelInterface

        super().__enter__()
        cuda = {
            "Stream": self.new_stream,
            "Event": lambda: Event(self),
            "ExternalStream": lambda handle, device: self.streams[handle],
            "MemPool": object,
            "get_allocator_backend": lambda: "native",
            "use_mem_pool": self._use_pool,
            "stream": self.stream,
            "current_stream": lambda device=None: self.current,
            "synchronize": lambda device=None: [s.synchronize() for s in self.streams],
            "device": nullcontext,
            "device_count": lambda: 1,
            "current_device": lambda: 0,
            "mem_get_info": lambda device: (self.free_bytes, self._memory_bytes),
            "get_device_properties": lambda _: SimpleNamespace(
                name="Simulated", multi_processor_count=4, total_memory=self._memory_bytes
            ),
        }
        real = KernelInterface.__getitem__

        def launcher(kernel, grid):
            def launch(*args, **kwargs):
                tensors = [arg for arg in args if isinstance(arg, Tensor)]
                assert all(map(self.on_device, tensors)), "a kernel's operand is on the host"
                self.launches.append(kernel.fn.__name__)
                if self._kernels:
                    self.queue(real(kernel, grid), *args, **kwargs)
                else:
                    self.current.put(lambda: None)

            return launch

        def record_stream(tensor, stream):
            self.operations.append("record_stream")
            self._block(tensor).users.add(stream)

        self.enter_context(mock.patch.object(Tensor, "record_stream", record_stream))
        self.enter_context(mock.patch.multiple(torch.cuda, **cuda))
        self.enter_context(mock.patch.object(KernelInterface, "__getitem__", launcher))
        driver = {"_driver": lambda: self.driver, "_spare_streams": defaultdict(list)}
        self.enter_context(mock.patch.multiple(graphs, **driver, refusing_devices=set()))
        self.enter_context(mock.patch.object(streams, "ThreadPoolExecutor", _LateThreads))
        self.enter_context(_Calls(self._call))
        self.enter_context(_Operations(self._operation))
        return self

    def queue(self, function, *args, **kwargs):
        """Call `function` when the current stream gets there. Its tensors are not kept alive."""
        with _plain():
            args, kwargs = tree_map_only(Tensor, self._alias, (args, kwargs))
        self.current.put(lambda: function(*args, **kwargs))

    def on_device(self, tensor):
        block = self._block(tensor)
        return block is not None and block.stream is not None

    def _block(self, tensor):
        with torch._C.DisableTorchFunction():
            return self._blocks.get(tensor.untyped_storage()._cdata)

    def _alias(self, tensor):
        if (block := self._block(tensor)) is None:
            return tensor
        return _view(block.memory, tensor, tensor.storage_offset())

    def _allocate(self, like, pinned=False):
        assert self.current.graph is None or self.pools_in_use, "a graph holds unprotected memory"
        size = like.untyped_storage().nbytes()
        memory = torch.full((size + 8 - size % 8,), 255 * self._kernels, dtype=torch.uint8)
        tensor = _view(torch.from_numpy(memory.numpy()), like, 0)
        storage = tensor.untyped_storage()
        self._blocks[storage._cdata] = _Block(memory, None if pinned else self.current, set())
        weakref.finalize(storage, self._free, storage._cdata).atexit = False
        self.pinned_bytes += pinned * len(memory)
        self.most_pinned_bytes = max(self.most_pinned_bytes, self.pinned_bytes)
        return tensor

    def _free(self, key):
        memory, stream, users = self._blocks.pop(key)
        if stream is None:  # torch keeps pinned memory from reuse until its copies are done
            with _plain():
                self.pinned_bytes -= len(memory)
        elif self._kernels:
            self._freed.append(memory)  # a kernel may still hold its address
            for user in users - {stream}:
                stream.wait_stream(user)
            stream.put(lambda: memory.fill_(255), bookkeeping=True)

    def _call(self, function, args, kwargs):
        """Turns "cuda" into the CPU, and notes where the result belongs."""
        name = getattr(function, "__name__", "")
        if name == "__get__" and function.__self__.__name__ in ("device", "is_cuda"):
            if self.on_device(args[0]):
                return CUDA if function.__self__.__name__ == "device" else True
        elif name in ("numpy", "tolist", "__array__") and self.on_device(args[0]):
            if name != "tolist":
                raise TypeError("can't convert cuda:0 device type tensor to numpy")
            return self._call(Tensor.cpu, args, {}).tolist()

        destination = None
        if name == "pin_memory":
            function, destination = Tensor.clone, "pinned"
        elif name in ("to", "cpu"):
            source, copy = args[0], kwargs.pop("copy", False)
            if name == "cpu":
                device, dtype, non_blocking = _CPU, None, False
            else:
                device, dtype, non_blocking, _ = torch._C._nn._parse_to(*args[1:], **kwargs)
                if args[1:] and isinstance(args[1], Tensor) and self.on_device(args[1]):
                    device = CUDA
            if device is not None and (device.type == "cuda") != self.on_device(source):
                destination = CUDA if device.type == "cuda" else "pinned" if non_blocking else _CPU
            function, args = Tensor.to, (source, dtype or source.dtype)
            kwargs = {"copy": copy or destination is not None, "non_blocking": non_blocking}
        elif kwargs.get("device") is not None:
            destination = CUDA if torch.device(kwargs["device"]).type == "cuda" else _CPU
            destination = "pinned" if kwargs.pop("pin_memory", False) else destination
            kwargs["device"] = _CPU
            if name == "tensor" and destination == CUDA:
                return self._call(Tensor.to, (function(*args, **kwargs), CUDA), {})
        self._destination = destination
        try:
            return function(*args, **kwargs)
        finally:
            self._destination = None

    def _operation(self, operation, args, kwargs):
        self.operations.append(operation.overloadpacket.__name__)
        tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, Tensor)]
        reads_device = any(map(self.on_device, tensors))
        destination = self._destination or (CUDA if reads_device else _CPU)
        if operation.is_view or (destination == _CPU and not reads_device):
            return operation(*args, **kwargs)
        if operation in (aten._local_scalar_dense.default, aten.equal.default):
            self.current.synchronize()
            return operation(*args)
        if operation is aten.copy_.default:
            return self._copy(*args, **kwargs)
        if operation is aten._to_copy.default or (destination == "pinned" and tensors):
            like = torch.empty_like(args[0], dtype=kwargs.get("dtype"))
            target = like if destination == _CPU else self._allocate(like, destination == "pinned")
            if operation.overloadpacket in _UNWRITTEN:
                return target
            return self._copy(target, args[0], kwargs.get("non_blocking", False))

        if reads_device:
            assert all(self.on_device(t) or not t.dim() for t in tensors), f"{operation} on both"
        shapes = operation(*tree_map(_on_meta, args), **tree_map(_on_meta, kwargs))
        if operation._schema.is_mutable:
            self.queue(operation, *args, **kwargs)
            return kwargs.get("out", args[0])
        if operation is aten._unsafe_view.default:
            return operation(*args)
        results = tree_map_only(Tensor, lambda t: self._allocate(t, destination != CUDA), shapes)
        if operation.overloadpacket not in _UNWRITTEN:
            self.queue(_compute_into, results, operation, args, kwargs)
        return results

    def _copy(self, target, source, non_blocking=False):
        if not self.on_device(target) and not self.on_device(source):
            return target.copy_(source)
        self.queue(Tensor.copy_, target, source)
        for side in target, source:
            if not self.on_device(side) and not (non_blocking and self._block(side)):
                self.current.synchronize()  # pageable memory, or a blocking copy
        self.uploads += not self.on_device(source)
        return target


class _Calls(TorchFunctionMode):
    def __init__(self, handle):
        super().__init__()
        self._handle = handle

    def __torch_function__(self, function, types, args=(), kwargs=None):
        return self._handle(function, args, dict(kwargs or {}))


class _Operations(TorchDispatchMode):
    def __init__(self, handle):
        super().__init__()
        self._handle = handle

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        with torch._C.DisableTorchFunction():
            return self._handle(operation, args, kwargs or {})


@contextmanager
def _plain():
    with torch._C.DisableTorchFunction(), _disable_current_modes():
        yield


def _view(memory, like, offset):
    empty = torch.empty(0, dtype=like.dtype)
    return empty.set_(memory.untyped_storage(), offset, like.shape, like.stride())


def _on_meta(value):
    if isinstance(value, Tensor):
        return torch.empty_strided(value.shape, value.stride(), dtype=value.dtype, device="meta")
    return torch.device("meta") if isinstance(value, torch.device) else value


def _compute_into(results, operation, args, kwargs):
    computed = tree_leaves(operation(*args, **kwargs))
    for result, values in zip(tree_leaves(results), computed, strict=True):
        result.copy_(values)
