"""Bulk speed and one sentence's time under pytest-benchmark: `pytest benchmarks --text=FILE`."""

import pytest
from pytest_benchmark.fixture import BenchmarkFixture

from benchmarks.expected import Expected, checked_sentences
from benchmarks.jobs import encoder
from benchmarks.workload import CPU_TYPES, count_tokens, even_sentences, load_text, model_folder


@pytest.mark.parametrize("compute_type", CPU_TYPES)
@pytest.mark.parametrize(("load", "rounds"), [("bulk", 3), ("sentence", 20)])
def test_embed(
    benchmark: BenchmarkFixture,
    pytestconfig: pytest.Config,
    load: str,
    rounds: int,
    compute_type: str,
) -> None:
    model = model_folder(pytestconfig.getoption("--size"))
    text = load_text(pytestconfig.getoption("--text"))
    text = text if load == "bulk" else even_sentences(text, 1)
    checked = checked_sentences(text)
    job = encoder.bulk(model, compute_type, text, checked)
    error = Expected(model, checked).check(checked, next(job).result, compute_type).error
    benchmark.group = load
    benchmark.extra_info.update(tokens=count_tokens(text), error=error)
    benchmark.pedantic(job.__next__, rounds=rounds)
