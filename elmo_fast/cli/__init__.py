"""The `elmo-fast` command. Each subcommand is a module with `add_arguments` and `run`."""

import argparse
import importlib
import re
import signal
import sys
import threading
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext

from elmo_fast._version import __version__
from elmo_fast.cli.streams import lasting_streams
from elmo_fast.errors import NO_MEMORY, BackendError, MissingExtraError

_COMMANDS = {
    "embed": "write the vectors of a corpus to a file",
    "score": "write the log probability of each sentence of a corpus",
    "info": "show which back ends work here, and why any is missing",
    "check": "measure the error and the speed of each back end on a model",
    "convert": "write a model in another format",
    "train": "train a biLM on a corpus, or continue one",
    "as-allennlp": "run a program that imports AllenNLP's ELMo, on elmo_fast's",
}
_DEVICE_FAULT = re.compile(
    r"(CUDA( driver)?|cuDNN|HIP) error|Could not run '.*' with arguments from"
)


def main(argv: Sequence[str] | None = None) -> int:
    argv = sys.argv[1:] if argv is None else list(argv)
    parser = argparse.ArgumentParser(prog="elmo-fast", description="ELMo vectors, fast.")
    parser.add_argument("--version", action="version", version=f"elmo-fast {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, summary in _COMMANDS.items():
        # An abbreviation that works today would break when a later flag shares its prefix.
        command = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        if argv[:1] == [name]:
            module = importlib.import_module(f"{__name__}.{name.replace('-', '_')}")
            module.add_arguments(command)
            command.set_defaults(run=module.run)
    arguments = parser.parse_args(argv)

    # A program that `as-allennlp` runs decides for itself what a signal means.
    signals = nullcontext() if argv[0] == "as-allennlp" else _signals_interrupt()
    with warnings.catch_warnings(), lasting_streams(), signals:
        warnings.showwarning = _show_warning
        try:
            status = arguments.run(arguments)
            sys.stdout.flush()
            return int(status or 0)
        except KeyboardInterrupt as interrupt:
            print("elmo-fast: interrupted", file=sys.stderr)
            return 128 + int(getattr(interrupt, "signal_number", signal.SIGINT))
        except Exception as error:
            if (cause := _cause(error)) is None:
                raise
            print(f"elmo-fast: error: {cause}", file=sys.stderr)
            return 1


class _Stopped(KeyboardInterrupt):
    signal_number: int


@contextmanager
def _signals_interrupt() -> Iterator[None]:
    """`kill` and a closed terminal end a command as Ctrl-C does, with its work saved or removed."""

    def stop(number: int, frame: object) -> None:
        stopped = _Stopped()
        stopped.signal_number = number
        raise stopped

    numbers = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]
    # `nohup` ignores a signal on purpose, and only the main thread can handle one.
    numbers = [number for number in numbers if signal.getsignal(number) == signal.SIG_DFL]
    numbers = numbers if threading.current_thread() is threading.main_thread() else []
    for number in numbers:
        signal.signal(number, stop)
    try:
        yield
    finally:
        for number in numbers:
            signal.signal(number, signal.SIG_DFL)


def _cause(error: Exception) -> str | None:
    """None for an error that is a fault of ours, and so deserves its traceback."""
    if isinstance(error, OSError) and error.filename is not None and error.filename2 is None:
        return f"{error.filename}: {error.strerror}"
    if isinstance(error, ValueError | OSError | BackendError | MissingExtraError):
        return str(error)
    line = str(error).strip().partition("\n")[0]
    if isinstance(error, MemoryError) or NO_MEMORY.search(line):
        return f"out of memory ({line})" if line else "out of memory"
    if isinstance(error, ImportError):
        return f"this Python lacks a module that the command needs ({line})"
    return f"the device cannot do the work ({line})" if _DEVICE_FAULT.search(line) else None


def _show_warning(message: Warning | str, *_: object, **__: object) -> None:
    print(f"elmo-fast: warning: {message}", file=sys.stderr)
