"""Which of the measured settings to use, in a sentence or two."""

from collections.abc import Mapping

from elmo_fast.diagnostics.survey import Measurement, Setting

# Relative errors. The first is about float16's. At the second, a tagger was still as accurate.
_CLOSE, _USABLE = 3e-3, 2e-2
# A short timing is not steadier than this, and a smaller gain is not worth a larger error.
_WORTHWHILE = 1.15


def recommendation(measured: Mapping[Setting, Measurement]) -> str:
    """The fastest that is close to exact, and a rougher one if it is much faster still.

    Empty where there was nothing to choose between.
    """
    close, rough = _fastest(measured, _CLOSE), _fastest(measured, _USABLE)
    if close is None or rough is None or len(measured) < 2:
        return ""
    advice = f"Recommended: {_keywords(close)}, {_error(measured[close])}"
    exact = close._replace(compute_type="float32")
    if exact != close and exact in measured:
        advice += f" at {_gain(measured[close], measured[exact]):.1f} times float32's speed"
    if (gain := _gain(measured[rough], measured[close])) >= _WORTHWHILE:
        advice += (
            f".\nIf your task can bear {_error(measured[rough])}, {_keywords(rough)} "
            f"is {gain:.1f} times as fast as that"
        )
    return f"{advice}."


def _fastest(measured: Mapping[Setting, Measurement], bound: float) -> Setting | None:
    """Of those within the bound that are about as fast as any, the most exact."""
    fit = {s: m for s, m in measured.items() if _largest_error(m) <= bound}
    best = max((m.tokens_per_second for m in fit.values()), default=0)
    fast = [s for s, m in fit.items() if m.tokens_per_second * _WORTHWHILE > best]
    return min(fast, key=lambda setting: _largest_error(fit[setting]), default=None)


def _largest_error(measurement: Measurement) -> float:
    return max(measurement.distance.error, measurement.distance.top_error)


def _gain(this: Measurement, other: Measurement) -> float:
    return this.tokens_per_second / other.tokens_per_second


def _error(measurement: Measurement) -> str:
    return f"an error of {_largest_error(measurement):.0e}"


def _keywords(setting: Setting) -> str:
    return " ".join(f"--{k.replace('_', '-')} {v}" for k, v in setting._asdict().items())
