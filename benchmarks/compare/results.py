"""The JSON file of a comparison, and the ratios that follow from it."""

import json
import math
import os
import zlib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from benchmarks.compare.engines import ENGINES, OURS, Engine
from benchmarks.compare.scenarios import Figures
from benchmarks.workload import Text, count_tokens

FILE_NAME = "results.json"
QUIET_CORES = 0.1  # more of other work than this, and a timing is marked as disturbed
_VERSION = 1


def describe_text(name: str, text: Text) -> dict[str, Any]:
    return {
        "name": name,
        "sentences": len(text),
        "tokens": count_tokens(text),
        "distinct": len({token for sentence in text for token in sentence}),
        "crc32": zlib.crc32(json.dumps(text).encode()),
    }


@dataclass
class Results:
    setup: dict[str, Any]  # the machine, the threads and the text: what all rows share
    rows: dict[str, dict[str, Figures]] = field(default_factory=dict)  # by size, then by engine

    @classmethod
    def read(cls, path: Path) -> "Results":
        try:
            fields = json.loads(path.read_text("utf-8-sig"))
            if fields["version"] != _VERSION:
                raise ValueError(f"its version is {fields['version']}, not {_VERSION}")
            return cls(fields["setup"], fields["rows"])
        except (ValueError, KeyError, TypeError) as error:
            raise ValueError(f"{path}: not results that can be read here ({error})") from error

    @classmethod
    def continued(cls, path: Path, setup: dict[str, Any]) -> "Results":
        """The results at `path`, if there are any, for new rows to join."""
        results = cls.read(path) if path.exists() else cls(setup)
        for key, value in setup.items():
            if results.setup.get(key) != value:
                raise ValueError(
                    f"{path} was measured with {key} {results.setup.get(key)}, not {value}; "
                    "delete it, or choose another --output"
                )
        return results

    def write(self, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        partial = path.with_suffix(".partial")
        fields = {"version": _VERSION, "setup": self.setup, "rows": _rounded(self.rows)}
        partial.write_text(json.dumps(fields, indent=1) + "\n", "utf-8")
        os.replace(partial, path)

    def update(self, size: str, engine: Engine, figures: Figures) -> None:
        """The scenarios in `figures` replace the row's own, and its others stay."""
        self.rows.setdefault(size, {}).setdefault(engine.name, {}).update(figures)

    def engines(self, size: str, scenario: str) -> list[Engine]:
        """The engines that have figures for this scenario."""
        return [engine for engine in ENGINES.values() if self.get(size, engine, scenario)]

    def get(self, size: str, engine: Engine, *keys: str) -> Any:
        """A figure, or None if it was not measured."""
        value = self.rows.get(size, {}).get(engine.name)
        for key in keys:
            value = value and value.get(key)
        return value

    def peak_rate(self, engine: Engine) -> float | None:
        """The highest rate that any probe saw, because a low peak would flatter every engine."""
        rates = [
            self.get(size, other, "bulk", "peak_rate")
            for size in self.rows
            for other in self.engines(size, "bulk")
            if other.compute_type == engine.compute_type
        ]
        return max(rates, default=None)

    def throughput_limit(self, size: str, engine: Engine) -> float | None:
        if engine.compute_type == "bfloat16" and self.setup["machine"]["amx"]:
            return None  # our kernels cannot probe the peak of AMX in this type
        return ratio(self.peak_rate(engine), self.get(size, engine, "bulk", "flop_per_token"))

    def throughput_share(self, size: str, engine: Engine) -> float | None:
        rate = self.get(size, engine, "bulk", "tokens_per_second")
        return ratio(rate, self.throughput_limit(size, engine))

    def latency_limit(self, size: str, engine: Engine) -> float | None:
        return self.get(size, Engine(OURS, engine.compute_type), "latency", "1", "limit")

    def latency_multiple(self, size: str, engine: Engine) -> float | None:
        median = self.get(size, engine, "latency", "1", "median")
        return ratio(median, self.latency_limit(size, engine))

    def disturbed(self, size: str, engine: Engine) -> bool:
        parts = self.rows[size][engine.name].values()
        return any(part.get("other_cores", 0) > QUIET_CORES for part in parts)


def ratio(top: float | None, bottom: float | None) -> float | None:
    return top / bottom if top and bottom else None


def _rounded(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _rounded(item) for key, item in value.items()}
    return float(f"{value:.7g}") if isinstance(value, float) and math.isfinite(value) else value
