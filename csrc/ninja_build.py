"""Builds a shared library through ninja, from a plain description of its commands."""

import os
import shlex
import shutil
import subprocess
import sys
import sysconfig
from dataclasses import dataclass
from pathlib import Path


class BuildError(Exception):
    """Says why an extension could not be built."""


@dataclass(frozen=True)
class Unit:
    name: str  # of the object file; one source may be compiled several times
    source: Path
    command: list[str]  # a compiler that takes gcc's -c, -o and -MD, and its flags


@dataclass(frozen=True)
class Recipe:
    units: list[Unit]
    linker: list[str]  # goes before the objects
    libraries: list[str]  # go after them


def compiler() -> list[str]:
    return shlex.split(os.environ.get("CXX") or "c++")


def warnings_are_errors() -> bool:
    return os.environ.get("ELMO_FAST_WERROR") == "1"


def cxx_command() -> list[str]:
    flags = ["-std=c++17", "-O3", "-fPIC", "-fvisibility=hidden", "-pthread", "-Wall", "-Wextra"]
    flags += ["-Werror"] * warnings_are_errors()
    return [*compiler(), *flags, *shlex.split(os.environ.get("CXXFLAGS", ""))]


def binding_flags() -> list[str]:
    import pybind11

    # The bindings are not hot, and are the slowest unit to optimise.
    return ["-O1", "-isystem", pybind11.get_include(), "-isystem", sysconfig.get_path("include")]


def link_command() -> list[str]:
    flags = ["-shared", "-pthread"]
    flags += ["-undefined", "dynamic_lookup"] * (sys.platform == "darwin")
    return [*compiler(), *flags, *shlex.split(os.environ.get("LDFLAGS", ""))]


def build(recipe: Recipe, folder: Path, target: Path) -> None:
    """Compile in `folder`, redoing only what has changed, and put the library at `target`."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "build.ninja").write_text(_ninja_file(recipe), "utf-8")
    jobs = ["-j", os.environ["MAX_JOBS"]] if os.environ.get("MAX_JOBS") else []
    done = subprocess.run(
        [_ninja(), *jobs],
        cwd=folder,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
    )
    print(done.stdout, end="")
    if done.returncode:
        raise BuildError(_first_error(done.stdout, recipe))
    target.parent.mkdir(parents=True, exist_ok=True)
    # A running process may have the old library mapped, so that file must not be written to.
    os.replace(shutil.copy(folder / "library", f"{target}.partial"), target)


def _ninja() -> str:
    found = shutil.which("ninja") or shutil.which("ninja", path=sysconfig.get_path("scripts"))
    if found is None:
        raise BuildError("ninja is not installed")
    return found


def _ninja_file(recipe: Recipe) -> str:
    def words(command: list[str]) -> str:
        return shlex.join(command).replace("$", "$$")

    lines = [
        "rule compile",
        "  command = $compiler -MD -MF $out.d -c $in -o $out",
        "  depfile = $out.d",
        "  deps = gcc",
        "  description = compiling $out",
        "rule link",
        f"  command = {words(recipe.linker)} $in {words(recipe.libraries)} -o $out",
        "  description = linking",
    ]
    for unit in recipe.units:
        source = str(unit.source.resolve()).replace("$", "$$").replace(" ", "$ ").replace(":", "$:")
        lines += [f"build {unit.name}.o: compile {source}", f"  compiler = {words(unit.command)}"]
    lines.append("build library: link " + " ".join(f"{unit.name}.o" for unit in recipe.units))
    return "\n".join(lines) + "\n"


def _first_error(output: str, recipe: Recipe) -> str:
    for line in output.splitlines():
        if "error:" in line.lower() or "not found" in line:
            return line.strip()
    return f"the compiler ({recipe.units[0].command[0]}) failed"
