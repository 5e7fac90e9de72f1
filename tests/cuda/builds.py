"""Builds csrc/cuda against the emulator, with the C++ compiler alone."""

import fcntl
import importlib.util
from functools import cache
from pathlib import Path

from csrc.ninja_build import Recipe, Unit, binding_flags, build, compiler

EMULATOR = Path(__file__).parent / "emulator"
ROOT = Path(__file__).parents[2]
SOURCES = ROOT / "csrc" / "cuda"
KERNEL = SOURCES / "lstm.cu"
_BUILDS = ROOT / "build" / "cuda-tests"

# The emulator's folder comes first, to stand in for CUDA's headers and for intrinsics.cuh.
# A fortified `_longjmp` refuses to change stacks.
_COMMAND = [
    *compiler(),
    *["-std=c++17", "-fPIC", "-fvisibility=hidden", "-fno-strict-aliasing", "-U_FORTIFY_SOURCE"],
    *["-Wall", "-Wextra", "-Wno-unknown-pragmas", f"-I{EMULATOR}", f"-I{SOURCES}"],
]
_SANITIZERS = {
    "none": [],
    "address": ["-fsanitize=address,undefined", "-fno-sanitize-recover=all", "-DEMULATOR_ASAN"],
    "thread": ["-fsanitize=thread", "-DEMULATOR_TSAN"],
}


@cache
def emulated_module():
    """`elmo_fast._cuda`, with its own bindings and host code."""
    bindings = Unit("bindings", SOURCES / "bindings.cpp", [*_COMMAND, *binding_flags(), "-O0"])
    path = _BUILDS / "_cuda.so"
    build_once(
        "module", Recipe([bindings, *_units(KERNEL, [])], [*compiler(), "-shared"], []), path
    )
    spec = importlib.util.spec_from_file_location("emulated._cuda", path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def replay_program(folder, sanitizer="none", source=None):
    """emulator/replay.cpp, built in `folder`; with `source` in place of the kernel's, if given."""
    kernel = KERNEL
    if source is not None:
        kernel = folder / "lstm.cu"
        kernel.write_text(source, "utf-8")
    flags = ["-g1", *_SANITIZERS[sanitizer]]
    units = [Unit("replay", EMULATOR / "replay.cpp", [*_COMMAND, *flags]), *_units(kernel, flags)]
    build_once(sanitizer, Recipe(units, [*compiler(), *flags], []), folder / sanitizer)
    return folder / sanitizer


def _units(kernel, flags):
    # The scheduler's own data is shared by every fiber, and is none of the sanitizers' business.
    scheduler = [flag for flag in flags if not flag.startswith("-fsanitize")]
    return [
        # With no optimisation, a sanitizer sees even a load whose value goes unused.
        Unit("lstm", kernel, [*_COMMAND, *flags, "-O0" if flags else "-O1", "-x", "c++"]),
        Unit("device", EMULATOR / "device.cpp", [*_COMMAND, *scheduler, "-O2"]),
        Unit("runtime", SOURCES / "runtime.cpp", [*_COMMAND, *flags]),
        Unit("fake_runtime", EMULATOR / "fake_runtime.cpp", [*_COMMAND, *flags]),
    ]


def build_once(name, recipe, target):
    """Objects are kept between runs, and shared by pytest's workers."""
    _BUILDS.mkdir(parents=True, exist_ok=True)
    with open(_BUILDS / f"{name}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        build(recipe, _BUILDS / name, target)
