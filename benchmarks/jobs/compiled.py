"""Calls of a frozen `Elmo`, in eager mode or compiled."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from statistics import mean
from typing import Any

import torch

from benchmarks.jobs import Round
from benchmarks.timer import timed
from elmo_fast import Elmo, batch_to_ids

_CALLS = 3  # in a round


@torch.no_grad()
def calls(model: Path, text: list[list[str]], mode: str, part: str) -> Iterator[Round]:
    """A round's result is the first sentence's mix. After the first call, every token is cached."""
    elmo, ids = Elmo(None, model, 1, backend="cpu", stateful=False).eval(), batch_to_ids(text)
    run: Callable[..., Any] = torch.compile(elmo, fullgraph=True) if mode == "compiled" else elmo
    engines, checks = elmo._elmo_lstm._engines, []  # noqa: SLF001
    check = engines.clear_if_stale
    # It is timed inside real calls, which have pushed its data out of the processor's caches.
    engines.clear_if_stale = lambda weights: checks.append(timed(partial(check, weights))[0])
    run(ids)  # A second graph is compiled once there is a stored state.
    while True:
        mix = run(ids)["elmo_representations"][0][0].numpy()  # This one warms the caches.
        whole = [timed(partial(run, ids))[0] for _ in range(_CALLS)]
        yield Round(mean(whole if part == "A call" else checks[-_CALLS:]), None, mix)
