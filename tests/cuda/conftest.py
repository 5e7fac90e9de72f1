import sys

import pytest

if sys.platform != "linux":
    collect_ignore_glob = ["test_*.py"]


@pytest.fixture
def emulator(monkeypatch):
    from tests.cuda.emulation import Emulator

    return Emulator(monkeypatch)
