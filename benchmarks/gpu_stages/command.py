"""Build for this machine's GPU, run the product's own check and tuning, time it, and report.

It needs no network. With no GPU, `--size toy` runs the same stages in Triton's interpreter, where
nothing is tuned and the times mean nothing.
"""

import os
import signal
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import torch

from benchmarks import ROOT
from benchmarks.gpu_stages.stages import STAGES, Setup
from benchmarks.options import parser_for
from benchmarks.timer import Stopwatch
from benchmarks.workload import SIZES

STAGE_SECONDS = 540


def main(arguments: Sequence[str] | None = None) -> int:
    parser = parser_for("gpu_check", __doc__)
    add, report = parser.add_argument, ROOT / "build" / "gpu_check.md"
    add("--size", choices=SIZES, default="original", help="default: %(default)s")
    add("--report", type=Path, default=report, help="default: %(default)s")
    add("--stages", nargs="+", choices=STAGES, default=list(STAGES), help="`build` always runs")
    add("--child", choices=STAGES, help="run one stage in this process, with no time limit")
    options = parser.parse_args(arguments)
    on_gpu = torch.cuda.is_available()
    if not on_gpu and options.size != "toy":
        parser.error("torch sees no GPU; only --size toy runs without one")
    if options.child:
        warnings.filterwarnings("error", "elmo_fast")  # where a user would get a slower path
        STAGES[options.child](Setup(torch.device("cuda:0" if on_gpu else "cpu"), options.size))
        return 0

    options.report.parent.mkdir(parents=True, exist_ok=True)
    failed = []
    # The stages share a store that starts empty, so that this card is checked and tuned anew.
    with options.report.open("w", encoding="utf-8") as file, tempfile.TemporaryDirectory() as store:
        paths = filter(None, [str(ROOT), str(ROOT / "kernels"), os.environ.get("PYTHONPATH")])
        variables = {"ELMO_FAST_CACHE": store, "PYTHONPATH": os.pathsep.join(paths)}
        variables |= {} if on_gpu else {"TRITON_INTERPRET": "1"}
        file.write(f"# GPU check of a seeded model of the {options.size} size\n")
        for name in dict.fromkeys(["build", *options.stages]):
            watch = Stopwatch()
            words = [
                str(ROOT / "benchmarks" / "gpu_check"),
                "--child",
                name,
                "--size",
                options.size,
            ]
            status, output = run_apart([sys.executable, "-u", *words], variables)
            section = f"\n## {name}: {status} ({watch.seconds:.0f} s)\n\n{STAGES[name].__doc__}\n"
            for stream in file, sys.stdout:
                print(f"{section}\n```\n{output}```", file=stream, flush=True)
            if status != "passed":
                failed.append(name)
                if name == "build":  # the others would check and time a part of the product
                    break
    print(f"Failed: {', '.join(failed) or 'nothing'}. See {options.report}")
    return 1 if failed else 0


def run_apart(command: Sequence[str], variables: dict[str, str]) -> tuple[str, str]:
    """Its status and all that it printed. A hang or a fault on the GPU costs only this process."""
    with tempfile.TemporaryFile("w+", encoding="utf-8", errors="replace") as log:
        process = subprocess.Popen(
            command,
            cwd=ROOT,
            env=os.environ | variables,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
        try:
            status = "failed" if process.wait(STAGE_SECONDS) else "passed"
        except subprocess.TimeoutExpired:
            status = "timed out"
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)  # with the compilers and tests it started
            process.wait()
        log.seek(0)
        return status, log.read()
