"""Each stage prints what it finds, and fails by raising. Its docstring goes in the report."""

import importlib
import importlib.util
import os
import shutil
import subprocess
import sys
import sysconfig
from collections import deque
from collections.abc import Callable
from functools import partial
from itertools import product
from statistics import median
from typing import Any, NamedTuple

import numpy as np
import torch

from benchmarks import ROOT, timer
from benchmarks.expected import Expected, WrongResultError, check_close, checked_sentences
from benchmarks.seeded import seeded_model
from benchmarks.workload import (
    LATENCY_TOKENS,
    SIZES,
    Text,
    count_tokens,
    even_sentences,
    generated_text,
    model_folder,
)
from csrc import ninja_build
from elmo_fast import Elmo, Encoder, batch_to_ids, cli
from elmo_fast.backends.choice import create_backend
from elmo_fast.backends.cpu.threads import thread_count
from elmo_fast.backends.gpu import persistent
from elmo_fast.backends.self_check import SelfCheck
from elmo_fast.model.config import Config

_TYPES = ("float16", "float32")
_BATCH = 32
# One for each instance of the persistent kernel. They have few blocks, since racecheck is slow.
SANITIZED_SHAPES = tuple(
    Config(projection_dim=width, cell_dim=83, lstm_layers=1, filters=((1, 1),), highways=0)
    for width in (37, 200, 300)
)


class Setup(NamedTuple):
    device: torch.device
    size: str  # a key of `SIZES`

    @property
    def on_gpu(self) -> bool:
        return self.device.type == "cuda"

    def text(self, sentences: int) -> Text:
        return generated_text(sentences) if self.on_gpu else [["a", "toy"], ["text"]]

    def seconds(self, work: Callable[[], object]) -> float:
        """The median wall time of a call, until the device has done all that it queued."""

        def finished() -> None:
            work()
            if self.on_gpu:
                torch.cuda.synchronize(self.device)

        enough = (0.5, 3) if self.on_gpu else (0, 1)
        return median(timer.repeated(lambda: timer.timed(finished)[0], *enough))


def build(setup: Setup) -> None:
    """The extensions, built in place for this machine if they are missing or out of date."""
    if not setup.on_gpu:
        return print("There is no GPU to build for.")
    capability = torch.cuda.get_device_capability(setup.device)
    os.environ["TORCH_CUDA_ARCH_LIST"] = "{}.{}".format(*capability)
    for name in "text", "cpu", "cuda":
        target = ROOT / "elmo_fast" / f"_{name}{sysconfig.get_config_var('EXT_SUFFIX')}"
        sources = (ROOT / "csrc" / name).rglob("*.[ch]*")
        changed = max(path.stat().st_mtime for path in sources if path.suffix != ".pyc")
        if stale := not target.exists() or target.stat().st_mtime < changed:
            recipe = importlib.import_module(f"csrc.{name}.recipe").recipe()
            ninja_build.build(recipe, ROOT / "build" / "gpu-check" / name, target)
        print(f"{name}: {'built' if stale else 'up to date'}")


def tuning(setup: Setup) -> None:
    """The self-check, the tuning and the race, as at a user's first call, then `elmo-fast info`."""
    model, name = seeded_model(SIZES[setup.size]), "auto" if setup.on_gpu else "gpu"
    for compute_type in *_TYPES, "auto":
        create = partial(create_backend, model.config, model.weights, name, setup.device)
        for start in "first", "second":
            seconds, backend = timer.timed(partial(create, compute_type))
            taken = f"{backend.name} in {backend.compute_type}"
            print(f"{compute_type}, {start} start: {seconds:.2f} s, {taken}")
    cli.main(["info"])


def speed(setup: Setup) -> None:
    """Our kernels and tuned PyTorch, checked against float64 first. Bulk jobs start uncached."""
    folder, text = model_folder(setup.size), setup.text(16_000)
    sentence = even_sentences(text, 1, LATENCY_TOKENS)[0] if setup.on_gpu else text[0]
    sample = checked_sentences(text[:1200])
    expected = Expected(folder, [sentence, *sample])
    for name, compute_type in product(("gpu", "torch"), _TYPES):
        encoder = Encoder(folder, backend=name, device=setup.device, compute_type=compute_type)
        expected.check([sentence], encoder.embed([sentence]), compute_type)
        runs = [_uncached(encoder, partial(encoder.embed, text[:1200])) for _ in range(2)]
        error = expected.check(text[:1200], runs[0], compute_type).error
        if not all(map(np.array_equal, *runs)):
            raise WrongResultError("the same call gave different bits")
        print(f"\n{name} in {compute_type}: relative error {error:.2g}")
        seconds = setup.seconds(partial(encoder.embed, " ".join(sentence)))
        print(f"  one sentence of {len(sentence)} known tokens: {1e3 * seconds:.3g} ms")
        for label, call in {
            "all layers, left on the device": partial(_drain, encoder, text, True),
            "all layers, streamed to the host": partial(_drain, encoder, text, False),
            "pooled": partial(encoder.encode, text),
        }.items():
            _print_rate(label, text, setup.seconds(partial(_uncached, encoder, call)))


def drop_in(setup: Setup) -> None:
    """`Elmo` in float32 on batches of 32, from character ids. Its tokens are cached once seen."""
    folder, text = model_folder(setup.size), setup.text(50 * _BATCH)
    batches = [batch_to_ids(text[i : i + _BATCH]) for i in range(0, len(text), _BATCH)]
    batches = [ids.to(setup.device) for ids in batches]
    expected = Expected(folder, text[:1]).vectors(text[0]).mean(0)
    for name in "auto", "gpu", "torch":
        files = str(folder / "options.json"), str(folder / "weights.hdf5")
        elmo = Elmo(*files, 1, backend=name).to(setup.device).eval()
        with torch.inference_mode():
            first = elmo(batches[0])["elmo_representations"][0][0, : len(text[0])]
            check_close([first.cpu().numpy()], [expected])
            seconds = setup.seconds(lambda elmo=elmo: deque(map(elmo, batches), 0))  # type: ignore[misc]
        _print_rate(f"{name}, which took {elmo.backend}", text, seconds)


def cpu(setup: Setup) -> None:
    """The `cpu` back end in float32, on all layers of uncached text, by number of threads."""
    folder, text = model_folder(setup.size), setup.text(600)
    expected, encoder = Expected(folder, checked_sentences(text)), Encoder(folder, backend="cpu")
    for threads in 1, 2, 4, 8, 16:
        torch.set_num_threads(threads)
        if thread_count() < threads:
            return print(f"This process may use only {thread_count()} cores.")
        work = partial(_uncached, encoder, partial(encoder.embed, text))
        expected.check(text, work(), "float32")
        _print_rate(f"{threads} threads", text, setup.seconds(work))


def sanitizer(setup: Setup) -> None:
    """The self-check of each instance of the persistent LSTM, under compute-sanitizer."""
    toolkit = os.environ.get("CUDA_HOME") or "/usr/local/cuda"
    program = shutil.which("compute-sanitizer") or shutil.which(f"{toolkit}/bin/compute-sanitizer")
    if not setup.on_gpu or program is None:
        return print("Not run: it needs a GPU and compute-sanitizer.")
    options = ["--kernel-name", "kns=persistent_lstm", "--error-exitcode", "1"]
    # torch makes some calls that it expects to fail, and the extension checks its own.
    options += ["--report-api-errors", "no"]
    watched = f"from {__name__} import check_each_instance as f; f('{setup.device}')"
    for tool in "memcheck", "racecheck", "synccheck":
        # Within torch's cached blocks, memcheck would see no bounds.
        variables = os.environ | {"PYTORCH_NO_CUDA_MEMORY_CACHING": "1"}
        command = [program, "--tool", tool, *options, sys.executable, "-c", watched]
        subprocess.run(command, env=variables, check=True)


def check_each_instance(device: str) -> None:
    from elmo_fast.backends.gpu.backend import GpuBackend  # only now is TRITON_INTERPRET settled

    for config in SANITIZED_SHAPES:
        check, place = SelfCheck(config), torch.device(device)
        backend = GpuBackend(config, check.weights, place, "float16", {"persistent_rows": 11})
        check.lstm(backend, [11, 11, 8, 3, 2, 1])
        if set(backend.paths) != {"persistent"}:
            raise WrongResultError(f"the LSTM is {persistent.describe(config, place)}")


def tests(setup: Setup) -> None:
    """The tests of the kernels, of both back ends and of the drop-in, the slow ones too."""
    chosen = ["tests/gpu/test_kernels.py", "-k", "test_pool_keeps_nan"]
    if setup.on_gpu:
        chosen = [f"tests/gpu/test_{name}.py" for name in ("kernels", "backend", "graphs")]
        chosen += ["tests/pytorch/test_parity.py", "tests/compat/test_gpu.py", "-m", ""]
        if importlib.util.find_spec("xdist"):  # compiling for each awkward shape takes the time
            chosen += ["-n", "8"]
    command = [sys.executable, "-m", "pytest", "-q", "--tb=short", "-p", "no:cacheprovider"]
    subprocess.run([*command, *chosen], env=os.environ | {"OMP_NUM_THREADS": "2"}, check=True)


def _uncached(encoder: Encoder, call: Any) -> Any:
    encoder._engine.clear_cache()  # noqa: SLF001
    return call()


def _drain(encoder: Encoder, text: Text, on_device: bool) -> None:
    deque(encoder.embed_iter(text, convert_to_tensor=on_device), 0)


def _print_rate(label: str, text: Text, seconds: float) -> None:
    print(f"  {label}: {count_tokens(text) / seconds:,.0f} tokens/s")


STAGES = {stage.__name__: stage for stage in (build, tuning, speed, drop_in, cpu, sanitizer, tests)}
