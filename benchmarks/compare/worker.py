"""One row, in a process of its own: engines then share no threads, memory or environment.

python -m benchmarks.compare.worker JOB.json FIGURES.json
"""

import gc
import json
import sys
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

import torch

from benchmarks import machine
from benchmarks.compare.engines import ENGINES, LIBRARIES
from benchmarks.compare.scenarios import Effort, Figures, Scenarios
from benchmarks.loads import LATENCY_SENTENCES, Loads
from benchmarks.timer import timed
from benchmarks.workload import Text


@dataclass(frozen=True)
class Job:
    engine: str
    model: str  # a folder
    text: Text
    scenarios: list[str]  # besides the error, which is always measured
    effort: Effort


def measure(job: Job) -> Figures:
    engine, loads = ENGINES[job.engine], Loads(job.text)
    expected = loads.expected(Path(job.model))
    create = engine.runner_class()
    torch.set_num_threads(job.effort.threads)
    baseline = machine.resident_bytes()
    seconds, runner = timed(lambda: create(Path(job.model), engine.compute_type))
    gc.collect()
    load = {"seconds": seconds, "bytes": machine.resident_bytes() - baseline}

    scenarios = Scenarios(runner, engine.compute_type, loads, expected, job.effort)
    # Where nothing is timed, a large error is a finding and not a failure.
    figures = {"error": scenarios.error(enforce=bool(job.scenarios))}
    if job.scenarios:
        figures["load"] = load
    if set(job.scenarios) - {"load"}:
        scenarios.tune_threads()
    if "latency" in job.scenarios:
        figures["latency"] = scenarios.latency(LATENCY_SENTENCES)
    for name, scenario in ("protein", scenarios.protein), ("bulk", scenarios.bulk):
        if name in job.scenarios:
            figures[name] = scenario()
            figures[name]["peak_bytes"] -= baseline
    packages = "torch", *LIBRARIES[engine.library].packages
    return figures | {"versions": {package: version(package) for package in packages}}


if __name__ == "__main__":
    source, target = map(Path, sys.argv[1:])
    fields = json.loads(source.read_text("utf-8"))
    job = Job(**fields | {"effort": Effort(**fields["effort"])})
    target.write_text(json.dumps(measure(job)), "utf-8")
