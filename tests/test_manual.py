"""The manual's examples run, and its links lead somewhere."""

import re
import shlex
import shutil
from pathlib import Path

import h5py
import pytest

from elmo_fast.cli import main

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), ROOT / "elmo_fast/demo/README.md"]


@pytest.mark.parametrize("page", ["README.md", "docs/api.md"])
def test_python_examples(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    examples = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL)
    exec(compile("\n".join(examples), page, "exec"), {})
    assert re.search(r"\(\d+, 6, \d+\)", capsys.readouterr().out)


def test_the_first_command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = Path(shutil.copy(ROOT / "README.md", tmp_path)).read_text("utf-8")
    arguments = shlex.split(re.search(r"elmo-fast (embed .*)", text)[1], comments=True)
    assert main(arguments) == 0
    with h5py.File(arguments[2]) as file:
        tokens = [file[str(line)].shape[1] for line in range(text.count("\n"))]
    assert tokens == [len(line.split()) for line in text.splitlines()]


def test_links():
    links = [
        (page, target)
        for page in PAGES
        for target in re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text("utf-8"))
    ]
    assert links
    assert [(page.name, to) for page, to in links if not (page.parent / to).exists()] == []
