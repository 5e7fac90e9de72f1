"""What a job shows on standard error: its progress, and then its summary."""

import sys
from typing import Any

from tqdm import tqdm

from elmo_fast.corpus.job.job import Summary

_LOG_SECONDS = 10
_SHOWN_TOKENS = 20


class ProgressDisplay:
    """A bar on a terminal, lines if asked for, or else nothing."""

    def __init__(self, hidden: bool, as_lines: bool = False) -> None:
        self._as_lines, self._hidden = as_lines, hidden or not (as_lines or sys.stderr.isatty())
        self._bar: Any = None

    def show(self, done: int, total: int | None) -> None:
        if self._hidden:
            return
        if self._bar is None:
            style: dict[str, Any] = {"leave": False, "dynamic_ncols": True}
            if self._as_lines:
                style = {"file": _Lines(), "mininterval": _LOG_SECONDS, "ascii": True}
            self._bar = tqdm(total=total, initial=done, unit=" records", miniters=1, **style)
        self._bar.update(done - self._bar.n)

    def tell(self, message: str) -> None:
        self.close()
        print(f"elmo-fast: {message}", file=sys.stderr)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()


class _Lines:
    def write(self, text: str) -> None:
        if text.strip():
            print(text.strip(), file=sys.stderr, flush=True)


def how_it_was_read(summary: Summary) -> list[str]:
    """Lines that let the user see at a glance whether the input was understood."""
    lines = []
    if tokens := summary.first_tokens:
        shown = repr([token[:50] for token in tokens[:_SHOWN_TOKENS]])
        lines.append(f"first tokens: {shown}{' ...' * (len(tokens) > _SHOWN_TOKENS)}")
    if summary.skipped_rows:
        lines.append(f"skipped {counted(summary.skipped_rows, 'empty row')} of the table")
    return lines


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
