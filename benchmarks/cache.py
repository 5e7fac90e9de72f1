"""What the benchmarks keep between runs."""

import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from benchmarks import ROOT


def cache_folder() -> Path:
    """Where seeded models, exported models, peers' environments and built revisions are kept."""
    chosen = os.environ.get("ELMO_FAST_BENCHMARK_CACHE")
    return Path(chosen or ROOT / "build" / "benchmarks").resolve()


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """A temporary folder in the cache, since the system's own may be in memory."""
    cache_folder().mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=cache_folder()) as folder:
        yield Path(folder)


def made_once(folder: Path, write: Callable[[Path], None]) -> Path:
    """`folder`, which `write` fills unless it exists. An interrupted write leaves nothing."""
    if not folder.is_dir():
        partial = folder.with_name(f"{folder.name}.{os.getpid()}")
        partial.mkdir(parents=True, exist_ok=True)
        try:
            write(partial)
            if not folder.is_dir():  # another run may have been quicker
                partial.rename(folder)
        finally:
            shutil.rmtree(partial, ignore_errors=True)
    return folder
