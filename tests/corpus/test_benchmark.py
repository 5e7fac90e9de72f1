import pytest

from benchmarks import command
from tests.corpus.files import LINES, write_lines


@pytest.mark.slow
def test_every_part_runs_and_checks_its_output(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("ELMO_FAST_BENCHMARK_CACHE", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    write_lines("text.txt", LINES)
    options = "--size toy --flat-size toy --long-tokens 900 --rounds 1"
    command.main(f"--text text.txt --large text.txt {options}".split())
    printed = capsys.readouterr().out.splitlines()
    assert tuple(line.split(":")[0] for line in printed if line[0] != " ") == command.PARTS
