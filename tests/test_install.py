"""Installs outside the checkout, each in an environment of its own. They fetch the build tools."""

import os
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import h5py
import pytest

from elmo_fast import Encoder
from tests.support.compare import assert_close

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[1]
LINES = ["The bank raised its rates .", "", "Yes"]


def run(*command, cwd=None, **variables):
    inherited = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith("ELMO_FAST_BUILD") and name != "PYTHONPATH"
    }
    done = subprocess.run(
        command, cwd=cwd, env=inherited | variables, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The tracked files as they are now, in a repository of their own."""
    folder = tmp_path_factory.mktemp("source") / "elmo fast"
    for name in run("git", "ls-files", cwd=ROOT).stdout.splitlines():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, folder / name)
    author = ["-c", "user.name=test", "-c", "user.email=test@localhost"]
    for command in ["init"], ["add", "."], [*author, "commit", "-m", "Copy"]:
        run("git", *command, cwd=folder)
    return folder


@pytest.fixture(scope="module")
def distributions(repository, tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    run(sys.executable, "-m", "build", "--outdir", folder, repository)
    return folder


class Installation:
    def __init__(self, folder, requirement, **variables):
        self.folder, self.python = folder, folder / "env" / "bin" / "python"
        venv.create(folder / "env")
        pip = [sys.executable, "-m", "pip", "--python", self.python]
        run(*pip, "install", "--no-deps", "--no-cache-dir", requirement, **variables)
        # Lends it torch and the rest. The .pth files in there, the checkout's too, are not read.
        [packages] = folder.glob("env/lib/*/site-packages")
        (packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))

    def command(self, *arguments):
        return run(self.python.with_name("elmo-fast"), *arguments, cwd=self.folder)

    def check_embedding(self, *flags):
        (self.folder / "in.txt").write_text("\n".join(LINES))
        done = self.command("embed", "in.txt", "out.h5", "--model", "demo", "--all", *flags)
        with h5py.File(self.folder / "out.h5") as file:
            actual = [file[str(number)][...] for number in range(len(LINES))]
        assert_close(actual, Encoder("demo", backend="cpu").embed(LINES), "float32")
        return done


@pytest.mark.parametrize("kind", ["wheel", "sdist", "git"])
def test_installs_and_runs(kind, repository, distributions, tmp_path):
    requirement = {
        "wheel": next(distributions.glob("*.whl")),
        "sdist": next(distributions.glob("*.tar.gz")),
        "git": f"git+{repository.as_uri()}",
    }[kind]
    installed = Installation(tmp_path, requirement, ELMO_FAST_BUILD_CUDA="0")
    assert str(tmp_path) in installed.command("info").stdout
    installed.check_embedding("--backend", "cpu")

    [packages] = tmp_path.glob("env/lib/*/site-packages")
    typed = {path.parent.name for path in packages.glob("*/py.typed")}
    assert typed == {"elmo_fast", "elmo_fast_kernels"}
    assert not [name for name in ("kernels", "csrc", "tests") if (packages / name).exists()]
    if kind == "wheel" and shutil.which("nvcc"):
        run(installed.python, "-c", "import elmo_fast._cuda", cwd=tmp_path)


@pytest.mark.parametrize(
    ("cxx", "reason"), [("no-such-compiler", "no C++ compiler works"), ("false", "(false) failed")]
)
def test_installs_with_no_working_compiler(cxx, reason, distributions, tmp_path):
    installed = Installation(tmp_path, next(distributions.glob("*.tar.gz")), CXX=cxx)
    assert reason in installed.command("info").stdout
    warning = installed.check_embedding("--device", "cpu").stderr
    assert "torch back end" in warning
    assert reason in warning
