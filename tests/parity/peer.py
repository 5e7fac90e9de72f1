"""Run test code on live AllenNLP, in its own interpreter.

A job is a function `job(library, *arguments)` that returns named arrays. `library` holds
AllenNLP's classes. The job's module must import without elmo_fast.
"""

import importlib
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from benchmarks.peers import allennlp_env

needs_allennlp = pytest.mark.skipif(
    not os.environ.get(allennlp_env.PYTHON_VARIABLE),
    reason=f"{allennlp_env.PYTHON_VARIABLE} is not set",
)


def run_on_allennlp(jobs):
    """{name: (function, arguments)} to {name: {key: array}}."""
    python = os.environ[allennlp_env.PYTHON_VARIABLE]
    request = {name: (f.__module__, f.__name__, args) for name, (f, args) in jobs.items()}
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "results.npz")
        subprocess.run(
            [python, "-m", __name__, path],
            input=json.dumps(request, default=os.fspath).encode(),
            env=allennlp_env.child_environment(),
            check=True,
        )
        return read_results(path)


def write_results(path, results):
    flat = {f"{name}/{key}": a for name, arrays in results.items() for key, a in arrays.items()}
    np.savez_compressed(path, **flat)


def read_results(path):
    results = {}
    with np.load(path) as file:
        for member in file:
            name, _, key = member.partition("/")
            results.setdefault(name, {})[key] = file[member]
    return results


def _serve(path):
    elmo = allennlp_env.import_elmo()
    embedders = importlib.import_module("allennlp.modules.token_embedders")
    library = SimpleNamespace(**vars(elmo), ElmoTokenEmbedder=embedders.ElmoTokenEmbedder)
    results = {
        name: getattr(importlib.import_module(module), function)(library, *arguments)
        for name, (module, function, arguments) in json.load(sys.stdin).items()
    }
    write_results(path, results)


if __name__ == "__main__":
    _serve(sys.argv[1])
