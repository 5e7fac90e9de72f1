"""Runs the code blocks of a page of the manual, in order, in the current folder.

`python manual.py PAGE` does so with any installation of the package.
"""

import io
import re
import shlex
import subprocess
import sys
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path

from elmo_fast.cli import main

BLOCK = re.compile(r"(?:<!-- not run: (.+?) -->\n)? *```(\w*)\n(.*?)```", re.DOTALL)
_SHELL_SYNTAX = re.compile(r"[|&;<>$*`]")
_TIMING = re.compile(r"[\d.]+ s, [\d,]+ tokens/s")


def blocks(page):
    """(reason not to run, language, code)"""
    return BLOCK.findall(page.read_text("utf-8"))


def run_page(page):
    """What each block printed, for the blocks that ran, and the text that follows each, or None."""
    names, results, found = {"__name__": "__main__"}, [], blocks(page)
    for (reason, kind, code), after in zip(found, [*found[1:], ("", "", "")], strict=True):
        if reason or kind == "text":
            continue
        printed = io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True)
        with redirect_stdout(printed):
            if kind == "python":
                exec(compile(code, page.name, "exec"), names)
            else:
                run_shell(code)
        results.append(
            (printed.buffer.getvalue().decode(), after[2] if after[1] == "text" else None)
        )
    return results


def run_shell(code):
    """Plain `elmo-fast` lines run in this process, which saves importing torch for each."""
    lines = [shlex.split(line, comments=True) for line in code.replace("\\\n", "").splitlines()]
    lines = list(filter(None, lines))
    if all(line[0] == "elmo-fast" and not _SHELL_SYNTAX.search(" ".join(line)) for line in lines):
        for line in lines:
            with redirect_stderr(io.StringIO()) as messages:
                status = main(line[1:])
            assert status == 0, (line, messages.getvalue())
            print(messages.getvalue(), end="")
    else:
        subprocess.run(["bash", "-euo", "pipefail", "-c", code], check=True)


def check_printed(page):
    """Each block prints the text that the page shows after it, or else nothing."""
    results = run_page(page)
    assert any(shown for _, shown in results)
    for printed, shown in results:
        assert _TIMING.sub("", printed) == _TIMING.sub("", shown or ""), printed


if __name__ == "__main__":
    check_printed(Path(sys.argv[1]))
