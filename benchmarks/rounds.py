"""Times a benchmark's cases and prints their table, alone or beside any git revision.

A shared machine's speed drifts by more than many a difference that is worth knowing. So every case
has a process of its own, the processes take turns in short rounds, and a ratio is always taken
between two times of the same round.
"""

import argparse
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

import numpy as np

from benchmarks import ROOT, jobs, machine, revisions
from benchmarks.jobs import Round
from benchmarks.options import parser_for, positive
from benchmarks.timer import alternating


class Case(NamedTuple):
    label: str
    job: Callable[[], Iterator[Round]]  # a `partial` of a function in `benchmarks.jobs`
    check: Callable[[Any], object]  # is given every round's result, and raises if it is wrong
    variables: Mapping[str, str] = {}  # for its process
    warms_up: bool = True  # False keeps the first round's time too, for work that takes minutes


def parser_with_rounds(name: str, description: str | None, rounds: int) -> argparse.ArgumentParser:
    parser = parser_for(name, description)
    add = parser.add_argument
    add("--against", metavar="REVISION", help="also time this git revision, or built checkout")
    add("--rounds", type=positive, default=rounds, help="default: %(default)s")
    add("--threads", type=positive, help="default: torch's")
    add("--busy", type=positive, metavar="N", help="keep N other processes busy on the same cores")
    return parser


def run(cases: Sequence[Case], options: argparse.Namespace, beside_first: bool = False) -> None:
    """`beside_first` adds each case's speed as a multiple of the first case's."""
    checkouts = [ROOT]
    if options.against:
        try:
            checkouts.append(revisions.checkout(options.against))
        except revisions.NoHistoryError as error:
            raise SystemExit(f"error: {error}") from error
    about = machine.describe()
    threads = {"OMP_NUM_THREADS": str(options.threads)} if options.threads else {}
    cases = [case._replace(variables={**threads, **case.variables}) for case in cases]
    with ExitStack() as stack:
        if options.busy:
            cores = options.threads or about["cores"]
            stack.enter_context(machine.busy_neighbour(cores, options.busy))
        rounds = measure(cases, checkouts, options.rounds)
    print(f"{about['processor']}, {about['cores']} cores. Medians of {options.rounds} rounds.\n")
    print(table(rounds, options.against, beside_first))


def measure(
    cases: Sequence[Case], checkouts: Sequence[Path], rounds: int
) -> dict[str, list[list[Round]]]:
    """For each case's label, and then for each checkout, its rounds."""

    def checked_round(case: Case, call: revisions.Call) -> Round:
        done = call(jobs.next_round)
        case.check(done.result)
        return done._replace(result=None)

    with ExitStack() as stack:
        sides = {}
        for case in cases:
            for number, checkout in enumerate(checkouts):
                call = stack.enter_context(revisions.process_in(checkout, case.variables))
                call(jobs.start, case.job)
                if case.warms_up:
                    checked_round(case, call)
                sides[case.label, number] = partial(checked_round, case, call)
        found = alternating(sides, rounds)
    return {case.label: [found[case.label, n] for n in range(len(checkouts))] for case in cases}


def table(rounds: Mapping[str, list[list[Round]]], against: str | None, beside_first: bool) -> str:
    headings = ["", "This checkout"]
    headings += ["Speed beside the first row (quartiles)"] if beside_first else []
    headings += [Path(against).name, "Speed beside it (quartiles)"] if against else []
    rows, first = [headings, ["---"] + ["--:"] * (len(headings) - 1)], next(iter(rounds.values()))
    for label, (ours, *others) in rounds.items():
        rows.append([label, _figure(ours)])
        rows[-1] += [_ratio(ours, first[0])] if beside_first else []
        for theirs in others:
            rows[-1] += [_figure(theirs), _ratio(ours, theirs)]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def _speeds(rounds: Sequence[Round]) -> np.ndarray:
    return np.array([(each.tokens or 1) / each.seconds for each in rounds])


def _figure(rounds: Sequence[Round]) -> str:
    speed, peak = median(_speeds(rounds)), max(each.peak_bytes or 0 for each in rounds)
    figure = f"{speed:,.0f} tokens/s" if rounds[0].tokens else f"{1e3 / speed:,.4g} ms"
    return f"{figure} in {peak / 1e6:,.0f} MB" if peak else figure


def _ratio(ours: Sequence[Round], theirs: Sequence[Round]) -> str:
    low, middle, high = np.percentile(_speeds(ours) / _speeds(theirs), [25, 50, 75])
    return f"{middle:.2f} ({low:.2f} to {high:.2f})"
