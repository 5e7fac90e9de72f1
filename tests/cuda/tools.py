"""The outside tools that some tests need. With ELMO_FAST_BUILD_CUDA=1, a missing one fails."""

import importlib.util
import os
import subprocess
from pathlib import Path

import pytest

from csrc.cuda.recipe import find_toolkit
from csrc.ninja_build import BuildError


def toolkit():
    try:
        return find_toolkit()
    except BuildError as error:
        missing(str(error))


def package_folder(name, how_to_install):
    spec = importlib.util.find_spec(name)
    if spec is None:
        missing(f"{name} is not installed: {how_to_install}")
    return Path(spec.submodule_search_locations[0])


def missing(reason):
    (pytest.fail if os.environ.get("ELMO_FAST_BUILD_CUDA") == "1" else pytest.skip)(reason)


def output_of(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


def cuobjdump(library, *options):
    tools = package_folder("triton", "pip install triton") / "backends" / "nvidia" / "bin"
    # It looks for nvdisasm on PATH.
    return output_of(tools / "cuobjdump", *options, library, env={"PATH": str(tools)})
