import pytest

from benchmarks.workload import SIZES


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("elmo_fast")
    group.addoption("--text", help="a sentence a line (default: made-up words); write --text=FILE")
    group.addoption("--size", choices=SIZES, default="original", help="default: original")
