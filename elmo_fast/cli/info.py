"""`elmo-fast info`: what works on this machine, and why anything is missing."""

import argparse
import platform
from collections.abc import Callable
from pathlib import Path

import elmo_fast
from elmo_fast.errors import BackendError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """It takes none."""


def run(arguments: argparse.Namespace) -> None:
    import torch  # late, for a quick --help

    from elmo_fast.backends import tuning_store
    from elmo_fast.backends.gpu import support

    print(f"elmo-fast {elmo_fast.__version__} in {Path(elmo_fast.__file__).parent}")
    print(f"Python {platform.python_version()}, torch {torch.__version__}, {platform.machine()}")
    _show("cpu", _describe_cpu)
    _show("gpu", support.describe)
    _show("torch", lambda: ["available: tuned PyTorch on a GPU, the reference elsewhere"])
    for index in range(torch.cuda.device_count()):
        lines = tuning_store.describe(torch.device("cuda", index))
        print(f"\ntuning of cuda:{index}, kept in {tuning_store.folder()}", *lines, sep="\n  ")


def _show(backend: str, describe: Callable[[], list[str]]) -> None:
    try:
        lines = describe()
    except (BackendError, ImportError) as error:
        lines = [f"not available: {error}"]
    print(f"\n{backend} back end", *lines, sep="\n  ")


def _describe_cpu() -> list[str]:
    from elmo_fast.backends.cpu import isa, threads

    supported = isa.supported()
    lacking = [name for name in isa.compiled() if name not in supported]
    lines = [
        f"available, on {threads.thread_count()} threads",
        f"instruction set: {' and '.join(dict.fromkeys(map(isa.chosen, ('float32', 'int8'))))} "
        f"({isa.VARIABLE} can force {', '.join(supported)})",
    ]
    return [*lines, f"this processor lacks: {', '.join(lacking)}"] if lacking else lines
