"""Throughput and latency of every engine, each against its limit."""

from pathlib import Path

from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from benchmarks.compare.engines import OURS, Engine
from benchmarks.compare.results import Results, ratio
from benchmarks.compare.tables import caption

_OUR_COLOUR, _PEER_COLOUR, _LIMIT_COLOUR = "#1f6fb4", "#b4b9bf", "#d1491c"
# Text stays text, and the same figures give the same bytes.
_STYLE = {"svg.fonttype": "none", "svg.hashsalt": OURS, "font.size": 10}


def draw(results: Results, size: str, path: Path) -> None:
    engines = results.engines(size, "load")
    with rc_context(_STYLE):  # type: ignore[arg-type]
        figure = Figure(figsize=(9.5, 1.3 + 0.33 * len(engines)), layout="constrained")
        left, right = figure.subplots(1, 2, sharey=True)
        rates = [results.get(size, e, "bulk", "tokens_per_second") for e in engines]
        _bars(left, engines, rates, [results.throughput_limit(size, e) for e in engines])
        left.set_title("Tokens a second (more is better)")
        times = [ratio(results.get(size, e, "latency", "1", "median"), 1e-3) for e in engines]
        _bars(right, engines, times, [ratio(results.latency_limit(size, e), 1e-3) for e in engines])
        right.set_title("One 20-token sentence, ms (less is better)")

        labels = [f"{engine.title}, {engine.compute_type}" for engine in engines]
        left.set_yticks(range(len(engines)), labels)
        left.invert_yaxis()
        figure.supxlabel(f"{caption(results, size)}. Red marks are the hardware's limits.", size=9)
        figure.savefig(path, metadata={"Date": None})


def _bars(
    axes: Axes, engines: list[Engine], values: list[float | None], limits: list[float | None]
) -> None:
    end = max(filter(None, values + limits), default=1)
    for row, (engine, value, limit) in enumerate(zip(engines, values, limits, strict=True)):
        if value is None:
            continue
        axes.barh(row, value, 0.7, color=_OUR_COLOUR if engine.library == OURS else _PEER_COLOUR)
        if limit:
            axes.vlines(limit, row - 0.5, row + 0.5, _LIMIT_COLOUR, linewidth=1.5)
        # The label steps over a limit that would run through it.
        place = limit if limit and 0 < limit - value < 0.15 * end else value
        label = format(value, ",.0f" if value >= 10 else ".1f")
        axes.text(place + 0.012 * end, row, label, verticalalignment="center")
    axes.set_xlim(0, 1.15 * end)
    axes.tick_params(axis="y", length=0)
    axes.spines[["top", "right"]].set_visible(False)
