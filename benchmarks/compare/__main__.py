"""Run elmo_fast and its peers side by side, and write JSON, tables and a plot.

Rows are saved as they finish. A later run on the same machine and text replaces the rows and
scenarios that it measures, and keeps the rest. docs/performance.md has the methods.
"""

import argparse
import sys
from collections.abc import Iterator, Sequence
from fnmatch import fnmatch
from pathlib import Path

import torch

from benchmarks import ROOT, machine
from benchmarks.compare import rows, tables
from benchmarks.compare.engines import ENGINES, Engine
from benchmarks.compare.results import FILE_NAME, Results, describe_text
from benchmarks.compare.scenarios import Effort
from benchmarks.options import parser_for, positive
from benchmarks.timer import Stopwatch
from benchmarks.workload import DEMO, SIZES, Text, cache_folder, load_text

_PUBLISHED = Path("benchmarks", "results")
_PLOT_NAME = "speed.svg"
_DEFAULT_SIZES = ["original", "medium", "small", DEMO]
_SCENARIOS = ["latency", "bulk", "protein", "load"]


def main(argv: Sequence[str] | None = None) -> int:
    arguments = _parser().parse_args(argv)
    folder = ROOT / _PUBLISHED if arguments.publish else arguments.output
    failures: list[str] = []
    try:
        if not arguments.redraw:
            plan, text = list(_plan(arguments)), load_text(arguments.text, arguments.encoding)
            if arguments.prepare:
                for size, engine, _ in plan:
                    rows.prepare(size, engine, text)
                print(f"Ready in {cache_folder()}")
                return 0
            failures = _measure(arguments, plan, text, folder / FILE_NAME)
        _draw(Results.read(folder / FILE_NAME), folder, arguments.publish)
    except (ValueError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    if failures:
        print(f"error: these rows failed: {', '.join(failures)}", file=sys.stderr)
    return int(bool(failures))


def _parser() -> argparse.ArgumentParser:
    parser = parser_for("compare", __doc__)
    add = parser.add_argument
    add("text", nargs="?", type=Path, help="a sentence a line (default: made-up words)")
    add("--encoding", help="the text's (default: UTF-8)")
    add("--threads", type=positive, default=torch.get_num_threads(), help="default: torch's")
    add("--size", nargs="+", choices=[*SIZES, DEMO], default=_DEFAULT_SIZES)
    add("--engine", nargs="+", default=["*"], help=f"names or patterns of: {', '.join(ENGINES)}")
    add("--scenario", nargs="+", choices=_SCENARIOS, default=_SCENARIOS)
    add("--latency-seconds", type=float, default=1.0, help="time for each latency (default: 1)")
    add("--bulk-seconds", type=float, default=3.0, help="repeat shorter passes (default: 3)")
    add("--whole", action="store_true", help="time the peers on whole loads, never on samples")
    step = parser.add_mutually_exclusive_group().add_argument
    step("--prepare", action="store_true", help="only fill the cache, and time nothing")
    step("--redraw", action="store_true", help="only write the tables and the plot again")
    place = parser.add_mutually_exclusive_group().add_argument
    place("--output", type=Path, default=cache_folder() / "results", help="default: %(default)s")
    place("--publish", action="store_true", help=f"write to {_PUBLISHED}, and update the docs")
    return parser


def _plan(arguments: argparse.Namespace) -> Iterator[tuple[str, Engine, list[str]]]:
    """The rows to measure, each with its scenarios. The trained model gives only its error."""
    for pattern in arguments.engine:
        if not any(fnmatch(name, pattern) for name in ENGINES):
            raise ValueError(f"--engine {pattern} matches none of {', '.join(ENGINES)}")
    for size in dict.fromkeys(arguments.size):
        for name, engine in ENGINES.items():
            if any(fnmatch(name, pattern) for pattern in arguments.engine):
                yield size, engine, [] if size == DEMO else arguments.scenario


def _measure(
    arguments: argparse.Namespace, plan: list[tuple[str, Engine, list[str]]], text: Text, path: Path
) -> list[str]:
    """Returns the rows that failed."""
    from elmo_fast.backends.cpu import isa

    setup = {
        "machine": machine.describe(),
        "isa": isa.chosen("int8"),
        "threads": arguments.threads,
        "text": describe_text(arguments.text.name if arguments.text else "generated", text),
    }
    results, failures = Results.continued(path, setup), []
    effort = Effort(
        arguments.threads, arguments.latency_seconds, arguments.bulk_seconds, arguments.whole
    )
    for number, (size, engine, scenarios) in enumerate(plan, 1):
        print(f"[{number}/{len(plan)}] {size} {engine.name}: ", end="", file=sys.stderr, flush=True)
        watch = Stopwatch()
        if reason := rows.unavailable_reason(engine):
            print(f"left out, as {reason}", file=sys.stderr)
            continue
        try:
            results.update(size, engine, rows.measure(size, engine, text, scenarios, effort))
            outcome = f"{tables.summary(results, size, engine)} ({watch.seconds:.0f} s)"
        except (rows.RowError, ImportError) as error:
            # Its earlier figures must not pass for current ones.
            results.rows.get(size, {}).pop(engine.name, None)
            failures.append(f"{size} {engine.name}")
            outcome = f"FAILED: {error}"
        results.write(path)
        print(outcome, file=sys.stderr)
    results.write(path)
    return failures


def _draw(results: Results, folder: Path, publish: bool) -> None:
    from benchmarks.compare import plot

    report, headline = tables.report(results), tables.headline(results)
    print(report)
    if sizes := tables.sizes(results):
        plot.draw(results, sizes[0], folder / _PLOT_NAME)
    (folder / "results.md").write_text(
        f"{tables.details(results) if publish else report}\n", "utf-8"
    )
    if not publish:
        return
    picture = f"![Throughput and latency beside the peers]({_PUBLISHED.as_posix()}/{_PLOT_NAME})"
    for path, content in (
        (ROOT / "docs" / "performance.md", tables.overview(results)),
        (ROOT / "README.md", f"{headline}\n\n{picture}"),
    ):
        if not tables.fill_region(path, "benchmarks", content):
            print(f"warning: {path} has no <!-- benchmarks --> region", file=sys.stderr)


if __name__ == "__main__":
    sys.exit(main())
