"""The results as Markdown, and the marked regions of the documents that show them."""

import re
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from benchmarks.compare.engines import ENGINES, OURS, Engine
from benchmarks.compare.results import QUIET_CORES, Results, ratio
from benchmarks.loads import LATENCY_SENTENCES
from benchmarks.workload import DEMO, SIZES

_RATE = "bulk", "tokens_per_second"
_LATENCY = "latency", "1", "median"


def report(results: Results) -> str:
    """Every table that has a row."""
    return _sections(results, _main_tables(results) | _other_tables(results))


def overview(results: Results) -> str:
    """The part of the report that the manual shows."""
    return _sections(results, _main_tables(results))


def details(results: Results) -> str:
    """The rest of it."""
    return _sections(results, _other_tables(results))


def _main_tables(results: Results) -> dict[str, str]:
    return {"Throughput": _throughput(results), "Error on trained weights": _trained_error(results)}


def _other_tables(results: Results) -> dict[str, str]:
    return {
        "Latency": _latency(results),
        "Lead over the peers": _leads(results),
        "Loading, memory and error": _footprint(results),
        "The limits": _limits(results),
    }


def _sections(results: Results, sections: dict[str, str]) -> str:
    parts = [f"### {title}\n\n{table}" for title, table in sections.items() if table]
    return "\n\n".join([_setup(results) + _notes("".join(parts)), *parts])


def headline(results: Results) -> str:
    """Every engine on the largest size, fastest first."""
    size = next(iter(sizes(results)), "")
    allennlp = results.get(size, ENGINES["allennlp-float32"], *_RATE)
    headings = "Tokens/s", "Times AllenNLP", "Of the limit", "One sentence, ms"
    table = _engine_table(
        results,
        [size],
        "bulk",
        headings,
        lambda size, engine: (
            _rate(results, size, engine, "bulk"),
            _number(ratio(results.get(size, engine, *_RATE), allennlp), ".1f"),
            _number(results.throughput_share(size, engine), ".0%"),
            _milliseconds(results.get(size, engine, *_LATENCY)),
        ),
        ranked=True,
    )
    return f"{table}\n\n{caption(results, size)}.{_notes(table)}" if table else ""


def caption(results: Results, size: str) -> str:
    setup = results.setup
    return f"The {size} size, {setup['threads']} threads, {setup['machine']['processor']}"


def summary(results: Results, size: str, engine: Engine) -> str:
    """A row in a few words, for watching a run."""
    parts = {
        "{} tokens/s": _rate(results, size, engine, "bulk"),
        "{} of the limit": _number(results.throughput_share(size, engine), ".0%"),
        "{} ms": _milliseconds(results.get(size, engine, *_LATENCY)),
        "{} times the limit": _number(results.latency_multiple(size, engine), ".2f"),
        "error {}": _number(results.get(size, engine, "error", "error"), ".1e"),
        "{} the machine was not quiet": _mark(results, size, engine),
    }
    return ", ".join(words.format(value) for words, value in parts.items() if value)


def sizes(results: Results) -> list[str]:
    """The seeded sizes that were measured, largest first."""
    measured = [size for size in SIZES if size in results.rows]
    return sorted(measured, key=lambda size: -SIZES[size].cell_dim)


def fill_region(path: Path, name: str, content: str) -> bool:
    """Replace what lies between `<!-- name -->` and `<!-- /name -->`, if the file has them."""
    opening, closing = f"<!-- {name} -->", f"<!-- /{name} -->"
    text, found = re.subn(
        f"{re.escape(opening)}.*?{re.escape(closing)}",
        lambda _: f"{opening}\n{content}\n{closing}",
        path.read_text("utf-8") if path.is_file() else "",
        flags=re.DOTALL,
    )
    if found:
        path.write_text(text, "utf-8")
    return bool(found)


def _setup(results: Results) -> str:
    machine, text = results.setup["machine"], results.setup["text"]
    versions = {
        f"{package} {number}"
        for rows in results.rows.values()
        for row in rows.values()
        for package, number in row["versions"].items()
    }
    return (
        f"Measured on: {machine['processor']}, {machine['cores']} cores, "
        f"{results.setup['threads']} of them used, instruction set `{results.setup['isa']}`; "
        f"{', '.join(sorted(versions))}.\n"
        f"Text: `{text['name']}`, {text['sentences']:,} sentences, {text['tokens']:,} tokens, "
        f"{text['distinct']:,} distinct."
    )


def _throughput(results: Results) -> str:
    def cells(size: str, engine: Engine) -> Sequence[str]:
        bulk = results.get(size, engine, "bulk") or {}
        return (
            _rate(results, size, engine, "bulk"),
            _number(results.throughput_share(size, engine), ".0%"),
            _number(bulk.get("tokens"), ","),
            _number(bulk.get("batch_size"), "d"),
            _number(bulk.get("threads"), "d"),
            _rate(results, size, engine, "protein"),
        )

    headings = "Tokens/s", "Of the limit", "Tokens timed", "Batch", "Threads", "Proteins, tokens/s"
    return _engine_table(results, sizes(results), "bulk protein", headings, cells)


def _latency(results: Results) -> str:
    def cells(size: str, engine: Engine) -> Sequence[str]:
        timings = [results.get(size, engine, "latency", str(n)) for n in LATENCY_SENTENCES]
        return (
            *(f"{_milliseconds(t['median'])} ({_milliseconds(t['p95'])})" for t in timings),
            _number(results.latency_multiple(size, engine), ".2f"),
            " / ".join(str(timing["calls"]) for timing in timings),
            " / ".join(str(timing["threads"]) for timing in timings),
        )

    counts = [f"{n} sentence{'s' * (n > 1)}" for n in LATENCY_SENTENCES]
    headings = *counts, "1 sentence / limit", "Calls", "Threads"
    table = _engine_table(results, sizes(results), "latency", headings, cells)
    return table and f"Milliseconds: the median, and in brackets the 95th percentile.\n\n{table}"


def _leads(results: Results) -> str:
    def lead(size: str, ours: Engine, *keys: str) -> str:
        own = results.get(size, ours, *keys)
        leads = [
            ratio(*((own, theirs) if keys[-1] == "tokens_per_second" else (theirs, own)))
            for peer in results.engines(size, keys[0])
            if peer.library != OURS and peer.compute_type == ours.compute_type
            if (theirs := results.get(size, peer, *keys))
        ]
        return _number(min(filter(None, leads), default=None), ".2f")

    rows = [
        (
            size,
            engine.compute_type,
            lead(size, engine, *_RATE),
            lead(size, engine, "protein", "tokens_per_second"),
            *(lead(size, engine, "latency", str(n), "median") for n in LATENCY_SENTENCES),
        )
        for size in sizes(results)
        for engine in results.engines(size, "load")
        if engine.library == OURS
    ]
    headings = "Size", "Type", "Text", "Proteins", *(f"Latency, {n}" for n in LATENCY_SENTENCES)
    table = _table(headings, [row for row in rows if any(row[2:])], labels=2)
    intro = "Our speed over that of the best peer of the same type. Below 1, the peer is ahead."
    return table and f"{intro}\n\n{table}"


def _footprint(results: Results) -> str:
    def cells(size: str, engine: Engine) -> Sequence[str]:
        sampled = "†" if results.get(size, engine, "bulk", "sampled") else ""
        return (
            _number(results.get(size, engine, "load", "seconds"), ".2f"),
            _number(ratio(results.get(size, engine, "load", "bytes"), 1e6), ",.0f"),
            _number(ratio(results.get(size, engine, "bulk", "peak_bytes"), 1e6), ",.0f") + sampled,
            _number(results.get(size, engine, "error", "error"), ".1e"),
        )

    headings = "Load, s", "Loaded, MB", "Peak on the text, MB", "Relative error"
    return _engine_table(results, sizes(results), "load", headings, cells)


def _trained_error(results: Results) -> str:
    def cells(size: str, engine: Engine) -> Sequence[str]:
        error = results.get(size, engine, "error")
        return f"{error['error']:.1e}", f"{error['top_error']:.1e}", f"{error['least_cosine']:.6f}"

    headings = "Relative error", "Of the top layer", "Least cosine of a token"
    table = _engine_table(results, [DEMO], "error", headings, cells)
    return table and f"The `{DEMO}` model.\n\n{table}"


def _limits(results: Results) -> str:
    rows = [
        (
            size,
            engine.compute_type,
            _number(ratio(results.peak_rate(engine), 1e9), ",.0f"),
            _number(ratio(results.get(size, engine, "bulk", "flop_per_token"), 1e6), ".1f"),
            _number(results.throughput_limit(size, engine), ",.0f"),
            _milliseconds(results.get(size, engine, "latency", "1", "limit")),
        )
        for size in sizes(results)
        for engine in results.engines(size, "load")
        if engine.library == OURS
    ]
    headings = "Size", "Type", "Peak, Gop/s", "MFLOP a token", "Tokens/s", "1 sentence, ms"
    return _table(headings, [row for row in rows if any(row[2:])], labels=2)


def _engine_table(
    results: Results,
    of_sizes: Sequence[str],
    scenarios: str,
    headings: Sequence[str],
    cells: Callable[[str, Engine], Sequence[str]],
    ranked: bool = False,
) -> str:
    """A row for each engine that has any of the scenarios."""
    labels = ("Size", "Engine", "Type")[len(of_sizes) == 1 :]
    rows = []
    for size in of_sizes:
        engines = results.engines(size, "error")
        if ranked:
            engines.sort(key=lambda engine: -(results.get(size, engine, *_RATE) or 0))
        for engine in engines:
            if any(results.get(size, engine, scenario) for scenario in scenarios.split()):
                title = f"**{engine.title}**" if engine.library == OURS else engine.title
                names = size, title + _mark(results, size, engine), engine.compute_type
                rows.append((*names[-len(labels) :], *cells(size, engine)))
    return _table((*labels, *headings), rows, len(labels))


def _table(headings: Sequence[str], rows: Iterable[Sequence[str]], labels: int) -> str:
    """The first so many columns are labels, and the others numbers. Empty columns are left out."""
    rule = ["---"] * labels + ["--:"] * (len(headings) - labels)
    columns = [column for column in zip(headings, rule, *rows, strict=True) if any(column[2:])]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in zip(*columns, strict=True))


def _notes(table: str) -> str:
    notes = {
        "†": "Timed on a sample.",
        "‡": f"Other work took over {QUIET_CORES:.0%} of a core meanwhile.",
    }
    return "".join(f"\n{mark} {note}" for mark, note in notes.items() if mark in table)


def _mark(results: Results, size: str, engine: Engine) -> str:
    return "‡" if results.disturbed(size, engine) else ""


def _rate(results: Results, size: str, engine: Engine, scenario: str) -> str:
    figures = results.get(size, engine, scenario)
    return f"{figures['tokens_per_second']:,.0f}{'†' * figures['sampled']}" if figures else ""


def _milliseconds(seconds: float | None) -> str:
    if seconds is None:
        return ""
    return format(1e3 * seconds, ".2f" if seconds < 0.01 else ".1f" if seconds < 0.1 else ",.0f")


def _number(value: float | None, style: str) -> str:
    return "" if value is None else format(value, style)
