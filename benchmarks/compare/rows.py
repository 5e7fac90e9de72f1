"""From a size and an engine to a row of figures: set-up, a worker, and probes of the limits."""

import json
import subprocess
import sys
import tempfile
from dataclasses import asdict
from pathlib import Path

from benchmarks import limits, machine
from benchmarks.compare.engines import OURS, Engine
from benchmarks.compare.scenarios import Effort, Figures
from benchmarks.compare.worker import Job
from benchmarks.loads import Loads
from benchmarks.peers import allennlp_env
from benchmarks.timer import Stopwatch
from benchmarks.workload import SIZES, Text, cache_folder, model_folder

# Huge pages, and freed buffers kept for the next step: what a tuned deployment would set.
_TUNED_ALLOCATOR = (
    "glibc.malloc.hugetlb=1:glibc.malloc.mmap_threshold=33554432:"
    "glibc.malloc.trim_threshold=268435456"
)


class RowError(RuntimeError):
    pass


def unavailable_reason(engine: Engine) -> str | None:
    """Why this machine cannot run the engine, if it cannot."""
    from elmo_fast.training.muon import has_bfloat16

    needs_onednn = (engine.library, engine.compute_type) == ("pytorch", "bfloat16")
    if needs_onednn and not has_bfloat16():
        return "oneDNN has no bfloat16 on this processor"
    return None


def prepare(size: str, engine: Engine, text: Text) -> list[Path]:
    """Make all that is missing from the cache. Returns the folders that the engine will read."""
    folders = [model_folder(size)]
    Loads(text).expected(folders[0])
    _interpreter(engine)
    if engine.library == "onnxruntime":
        from benchmarks.peers.onnx_runtime import exported

        folders.append(exported(folders[0], engine.compute_type))
    return folders


def measure(size: str, engine: Engine, text: Text, scenarios: list[str], effort: Effort) -> Figures:
    folders = prepare(size, engine, text)
    for path in folders[-1].iterdir():  # loading is timed from the system's file cache
        with path.open("rb") as file:
            while file.read(1 << 20):
                pass

    def peak() -> float:
        return limits.peak_rate(engine.compute_type, effort.threads)

    peak_before = peak() if "bulk" in scenarios else 0.0
    watch, others = Stopwatch(), machine.others_seconds()
    figures = _run_worker(engine, Job(engine.name, str(folders[0]), text, scenarios, effort))
    other_cores = max(0.0, machine.others_seconds() - others) / watch.seconds

    if "bulk" in scenarios:
        figures["bulk"]["peak_rate"] = max(peak_before, peak())
        figures["bulk"]["flop_per_token"] = limits.flop_per_token(SIZES[size], text)
    if "latency" in scenarios and engine.library == OURS:
        figures["latency"]["1"]["limit"] = limits.latency_limit(
            SIZES[size], engine.compute_type, effort.threads
        )
    for timed in {"load", *scenarios} & set(figures):
        figures[timed]["other_cores"] = other_cores
    return figures


def _interpreter(engine: Engine) -> Path:
    if engine.library == "allennlp":
        return allennlp_env.interpreter(cache_folder() / "allennlp")
    return Path(sys.executable)


def _run_worker(engine: Engine, job: Job) -> Figures:
    variables = allennlp_env.child_environment() | {"OMP_NUM_THREADS": str(job.effort.threads)}
    if engine.library in ("pytorch", "onnxruntime"):
        variables["GLIBC_TUNABLES"] = _TUNED_ALLOCATOR
    with tempfile.TemporaryDirectory() as folder:
        source, target = Path(folder, "job.json"), Path(folder, "figures.json")
        source.write_text(json.dumps(asdict(job)), "utf-8")
        command = _interpreter(engine), "-m", "benchmarks.compare.worker", source, target
        ended = subprocess.run(command, env=variables, capture_output=True, text=True)
        if ended.returncode:
            raise RowError(f"its process ended with status {ended.returncode}:\n{ended.stderr}")
        return json.loads(target.read_text("utf-8"))
