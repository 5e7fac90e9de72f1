"""What works while a module cannot be imported, each in a new interpreter."""

import subprocess
import sys

_COMMANDS = """
import shlex, sys
sys.modules.update(dict.fromkeys(sys.argv[1].split()))
from elmo_fast.cli import main
for line in sys.argv[2:]:
    try:
        status = main(shlex.split(line))
    except SystemExit as stop:
        status = stop.code
    assert status == 0, line
"""


def run_without(modules, *lines):
    command = [sys.executable, "-c", _COMMANDS, modules, *lines]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_help_needs_no_torch():
    commands = ["", "embed", "score", "check", "convert", "info", "train"]
    output = run_without("torch", *(f"{command} --help" for command in commands))
    assert output.count("usage: elmo-fast") == len(commands)
