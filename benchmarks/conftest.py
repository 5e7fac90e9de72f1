import pytest
import torch

from benchmarks.loads import Loads
from benchmarks.workload import SIZES, load_text


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("elmo_fast")
    group.addoption("--text", help="a sentence a line (default: made-up words); write --text=FILE")
    group.addoption("--size", action="append", choices=SIZES, help="default: original; repeatable")
    group.addoption("--threads", type=int, help="default: torch's")


def pytest_configure(config: pytest.Config) -> None:
    if threads := config.getoption("--threads"):
        torch.set_num_threads(threads)


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    if "size" in metafunc.fixturenames:
        sizes = metafunc.config.getoption("--size") or ["original"]
        metafunc.parametrize("size", sizes, scope="module")


def pytest_terminal_summary(terminalreporter: pytest.TerminalReporter) -> None:
    """pytest-benchmark's table has times alone."""
    for report in terminalreporter.stats.get("passed", []):
        figures = ", ".join(f"{name} {value:.5g}" for name, value in report.user_properties)
        terminalreporter.write_line(f"{report.head_line}: {figures}")


@pytest.fixture(scope="session")
def loads(pytestconfig: pytest.Config) -> Loads:
    return Loads(load_text(pytestconfig.getoption("--text")))
