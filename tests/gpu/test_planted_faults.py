"""The check that runs on a card catches a fault wherever it hides, and nothing runs unchecked.

The check, the back end and the batches are the real ones, at their full sizes. For speed, most
tests run stand-ins for the kernels, and plant a fault in what a launch has written.
"""

import importlib.util
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import pytest
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import make_backend
from triton.runtime.jit import create_function_from_signature

from benchmarks.seeded import seeded_model
from elmo_fast import Encoder
from elmo_fast.backends.gpu.backend import GpuBackend
from elmo_fast.backends.self_check import SelfCheck
from elmo_fast.backends.streams import Host
from elmo_fast.errors import BackendError
from elmo_fast.model import weights as names
from elmo_fast_kernels import highway, lstm_step, small_batch
from tests.gpu.models import QUICK
from tests.support.gpu import DEVICE
from tests.support.models import random_sentences

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")  # numpy's, about the check's NaN

CONFIG = replace(QUICK, lstm_layers=2)
EVERY_PATH = {"small_batches": True, "persistent_rows": 8}
check_of = cache(SelfCheck)


@pytest.fixture
def run_check(stand_ins, monkeypatch):
    stand_ins.add_persistent_lstm(monkeypatch)

    def run(compute_type="float16", config=CONFIG):
        check = check_of(config)
        choices = EVERY_PATH if compute_type == "float16" else {"small_batches": True}
        check.everything(GpuBackend(config, check.weights, DEVICE, compute_type, choices))

    return run


def live(k, step):
    return k.bounds[step + 1] - k.bounds[step] if step + 1 < len(k.bounds) else 0


def last_row(name, when=lambda k: True, least=1):
    """Spoils the last row of what a kernel wrote, if it wrote at least so many."""

    def spoil(k):
        if k.wrote[name].shape[-2] >= least and when(k):
            k.wrote[name][..., -1, :] *= -1

    return spoil


def ends_here(k):
    """Whether the last live row has no further step. A graph's bounds may stop before the batch."""
    known = k.kernel == "persistent" or k.step + 2 < len(k.bounds)
    return known and live(k, k.step + 1) < live(k, k.step)


def late_tokens_of_the_longest(k):
    ends = np.cumsum(lengths := k.request[small_batch._LENGTHS.value : small_batch._TOKENS.value])
    if lengths.max() > 200:
        last = ends[lengths.argmax()] - 1
        if k.kernel == "_unpack":
            k.wrote["result"][:, last] *= -1
        else:
            k.inputs[0, k.places[0, last]] *= -1


def pool_forgets_late_tokens(k):
    if k.bounds is not None and k.MEAN:
        k.y[-1] = k.x[:, k.bounds[-2] : k.bounds[-1]][:, :32].mean(1)


def is_half(k):
    return k.y.dtype == np.float16


FAULTS = {
    "char_cnn, late rows": ("_char_cnn", last_row("y", is_half, 300), "its token encoder"),
    "highway, late rows": ("_highway", last_row("y", is_half, 300), "its token encoder"),
    "linear, late tokens": ("_linear", last_row("y", lambda k: k.limit, 300), "its token encoder"),
    "linear, late positions": ("_linear", last_row("y", least=5000), "its LSTM"),
    "linear, late in a small batch": (
        "_linear",
        last_row("y", lambda k: k.live is not None, 1000),
        "its small batch",
    ),
    **{
        f"{kernel[1:]}, late rows in the float32 rescue": (
            kernel,
            last_row("y", lambda k: not is_half(k) and not getattr(k, "limit", None), 300),
            "its float32 token encoder",
        )
        for kernel in ("_char_cnn", "_highway", "_linear")
    },
    "pool, late rows": ("_pool", last_row("y", least=80), "its pooling"),
    "pool, late tokens": ("_pool", pool_forgets_late_tokens, "its pooling"),
    "pool, the mean of one sentence": (
        "_pool",
        last_row("y", lambda k: k.bounds is None and k.MEAN),
        "its pooling",
    ),
    "pool, a lost NaN": ("_pool", lambda k: np.nan_to_num(k.y, copy=False), "a NaN was lost"),
    "pack, late rows": ("_pack", last_row("inputs", least=1000), "its small batch"),
    "pack, late steps": ("_pack", late_tokens_of_the_longest, "its small batch"),
    "pack, the state's late rows": ("_pack", last_row("cell", least=64), "its small batch"),
    "unpack, late rows": ("_unpack", last_row("result", least=1000), "its small batch"),
    "unpack, late steps": ("_unpack", late_tokens_of_the_longest, "its small batch"),
}
for kernel, output, state, rows, step in (
    ("_gates", "gated", "cell", 1024, 63),
    ("_project", "outputs", "hidden", 1024, 63),
    ("persistent", "outputs", "cell", 8, 255),
):
    FAULTS |= {
        f"{kernel}, late rows": (kernel, last_row(output, least=rows), "its LSTM failed"),
        f"{kernel}, late steps": (
            kernel,
            last_row(output, lambda k: k.step == 15),
            "its LSTM failed",
        ),
        f"{kernel}, a small batch's last step": (
            kernel,
            last_row(output, lambda k, step=step: k.step == step),
            "its small batch",
        ),
        f"{kernel}, the final state": (kernel, last_row(state, ends_here), "final state"),
    }


def test_with_no_fault_the_check_passes(run_check, compute_type):
    run_check(compute_type)


QUICKLY_FOUND = ("token encoder", "pooling", "final state")  # these come early in the check


@pytest.mark.parametrize(
    "fault",
    [
        pytest.param(name, marks=() if part.endswith(QUICKLY_FOUND) else pytest.mark.slow)
        for name, (_, _, part) in FAULTS.items()
    ],
)
def test_a_fault_is_caught(run_check, stand_ins, fault):
    kernel, spoil, part = FAULTS[fault]
    stand_ins.watchers.append(lambda k: k.kernel == kernel and k.wrote and spoil(k))
    with pytest.raises(BackendError, match=part):
        run_check()


@pytest.mark.slow
@pytest.mark.parametrize("fault", [f for f in FAULTS if f.startswith(("_gates", "_project"))])
def test_a_fault_is_caught_in_float32(run_check, stand_ins, fault):
    kernel, spoil, part = FAULTS[fault]
    stand_ins.watchers.append(lambda k: k.kernel == kernel and k.wrote and spoil(k))
    with pytest.raises(BackendError, match=part):
        run_check("float32")


@pytest.mark.parametrize(
    ("module", "kernel", "right", "wrong", "part"),
    [
        (highway, "_highway", "sigmoid(gate)", "sigmoid(gate) * (rows < 256)[:, None]", "encoder"),
        (lstm_step, "_project", "hidden + places, h,", "hidden + places, -h,", "final state"),
    ],
)
def test_a_fault_in_a_kernels_own_source_is_caught(
    run_check, stand_ins, monkeypatch, tmp_path, module, kernel, right, wrong, part
):
    source = Path(module.__file__).read_text("utf-8")
    assert source.count(right) == 2 - (module is lstm_step)  # the highway's docstring has it too
    (tmp_path / "faulty.py").write_text(source.replace(right, wrong), "utf-8")
    spec = importlib.util.spec_from_file_location(module.__name__, tmp_path / "faulty.py")
    spec.loader.exec_module(faulty := importlib.util.module_from_spec(spec))
    monkeypatch.setattr(module, kernel, getattr(faulty, kernel))
    stand_ins.real.add(kernel)
    with pytest.raises(BackendError, match=part):
        run_check("float32")


@pytest.mark.slow
def test_the_real_kernels_pass_the_check(compute_type):
    """The interpreter has time for one tiling, and for the graphs of one small batch."""
    check = check_of(CONFIG)
    backend = GpuBackend(CONFIG, check.weights, DEVICE, compute_type, {"small_batches": True})
    first, small = backend.batches_to_check()[0], backend.small_batches_to_check()[2]
    backend.batches_to_check, backend.small_batches_to_check = lambda: [first], lambda: [small]
    check.everything(backend)


@cache
def _binder(function):
    """Triton's own function from a launch's arguments to all that selects a compiled kernel."""
    compiled = triton.JITFunction(function.fn, **function.kwargs)
    backend = make_backend(GPUTarget("cuda", 90, 32))
    return create_function_from_signature(compiled.signature, compiled.params, backend)


def use_in_every_way(encoder):
    for count, longest in (1, 9), (3, 9), (12, 4), (17, 5), (40, 30), (300, 3), (1100, 2), (2, 300):
        text = random_sentences(count, longest, words=500, seed=count)
        for layers in "all", 0, 1:
            encoder.embed(text, layers)
        for layers, pooling in ("top", "mean"), ("concat", "max"):
            encoder.encode(text, layers, pooling)
    encoder.embed([["Z", "a"]], 0)  # it overflows float16


@pytest.mark.parametrize(
    ("config", "compute_type"),
    [
        pytest.param(CONFIG, "float16", marks=pytest.mark.slow),
        pytest.param(CONFIG, "float32", marks=pytest.mark.slow),
        (
            replace(CONFIG, projection_dim=5, cell_dim=7, filters=((2, 3), (1, 2), (3, 4))),
            "float16",
        ),
    ],
)
def test_no_variant_and_no_graph_can_run_unchecked(
    run_check, stand_ins, monkeypatch, config, compute_type
):
    variants, captured, replayed = set(), [], set()

    def note(k):
        if k.kernel != "persistent":
            _, specialization, options = _binder(k.function)(**k.given)
            variants.add((k.kernel, str(specialization), str(options)))

    def capture(host, launch):
        captured.append(launch)
        return lambda: (replayed.add(launch), launch())

    stand_ins.watchers.append(note)
    monkeypatch.setattr(Host, "capture", capture)
    monkeypatch.setenv("ELMO_FAST_PERSISTENT_ROWS", "8")
    run_check(compute_type, config)
    assert set(captured) == replayed
    checked, checked_graphs = variants.copy(), len(captured)
    assert len({kernel for kernel, *_ in checked}) == 8

    model = seeded_model(config)
    model.weights[names.CHAR_TABLE][ord("Z") + 1] *= 2e4
    model.weights[names.convolution_names(2).weight].mul_(10)
    model.weights[names.TOKEN_PROJECTION.weight].mul_(1e-3)
    variants.clear()
    encoder = Encoder(model, backend="gpu", device=DEVICE, compute_type=compute_type)
    graphs = len(captured)
    use_in_every_way(encoder)
    assert variants - checked == set()
    # The calls did reach all the rest, but for the pooling of a width that this model never has.
    assert {kernel for kernel, *_ in checked - variants} <= (
        {"_pool"} if config.dim % 16 else set()
    )
    assert len(captured) == graphs == 2 * checked_graphs
