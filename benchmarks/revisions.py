"""Builds any git revision of elmo_fast, and runs functions under it in another process."""

import importlib
import io
import os
import subprocess
import sys
import tarfile
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from multiprocessing import get_context
from pathlib import Path
from typing import Any, TypeAlias

from benchmarks import ROOT
from benchmarks.cache import cache_folder, made_once

# call(function, *arguments) runs the function in another process, and returns its result.
Call: TypeAlias = Callable[..., Any]


class NoHistoryError(ValueError):
    """Git does not have the revision here: a source archive, say, or a shallow clone."""


def checkout(source: str | Path) -> Path:
    """A built checkout: `source` if it is one, or else that git revision, built once and kept."""
    if Path(source, "elmo_fast").is_dir():
        return Path(source).resolve()
    try:
        commit = _git("rev-parse", "--verify", f"{source}^{{commit}}").decode().strip()
    except (OSError, subprocess.CalledProcessError) as error:
        raise NoHistoryError(f"{source} is neither a checkout nor in this git history") from error

    def build(folder: Path) -> None:
        with tarfile.open(fileobj=io.BytesIO(_git("archive", commit))) as archive:
            archive.extractall(folder, filter="data")
        # A newer compiler's warnings must not stop an old revision.
        settings = {"ELMO_FAST_BUILD_CPU": "1", "ELMO_FAST_BUILD_CUDA": "0", "ELMO_FAST_WERROR": ""}
        command = [sys.executable, "setup.py", "--quiet", "build_ext", "--inplace"]
        subprocess.run(command, cwd=folder, env=_environment(folder) | settings, check=True)

    return made_once(
        cache_folder() / f"revision-{commit[:12]}-{sys.implementation.cache_tag}", build
    )


def _environment(folder: Path) -> dict[str, str]:
    """Variables under which Python, started outside any checkout, imports that one."""
    return os.environ | {"PYTHONPATH": os.pathsep.join(_source_roots(folder))}


@contextmanager
def process_in(folder: Path, variables: Mapping[str, str] | None = None) -> Iterator[Call]:
    """A fresh process with that checkout's elmo_fast, and with this one's benchmarks.

    The module of a function that it is to call must import under that checkout, and so must the
    main script. Arguments and results are pickled.
    """
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        pool.submit(_enter, folder, variables or {}).result()
        yield lambda function, *arguments: pool.submit(function, *arguments).result()


def _enter(folder: Path, variables: Mapping[str, str]) -> None:
    os.environ.update(variables)
    sys.path[:0] = _source_roots(folder)
    found = Path(importlib.import_module("elmo_fast").__path__[0]).resolve()
    if found != folder.resolve() / "elmo_fast":
        raise RuntimeError(f"elmo_fast came from {found}, and not from {folder}")


def _source_roots(folder: Path) -> list[str]:
    return [str(folder), str(folder / "kernels")]


def _git(*words: str) -> bytes:
    return subprocess.run(["git", *words], cwd=ROOT, capture_output=True, check=True).stdout
