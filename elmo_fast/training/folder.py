"""A run's output folder: the checkpoint that resumes it, the bilm-tf files and the softmax."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import torch

from elmo_fast import migrations
from elmo_fast.checkpoints import bilm_tf, softmax_file
from elmo_fast.checkpoints.reading import read_torch, reading
from elmo_fast.files import replacing
from elmo_fast.locks import exclusive
from elmo_fast.model import Model
from elmo_fast.sources.folders import refuse_to_hide_a_model
from elmo_fast.sources.formats import OPTIONS_FILE, SOFTMAX_FILE, WEIGHTS_FILE
from elmo_fast.training.processes import Processes
from elmo_fast.training.settings import TrainingError

CHECKPOINT = "checkpoint.pt"
_LOCK = ".train.lock"
FILES = CHECKPOINT, OPTIONS_FILE, WEIGHTS_FILE, SOFTMAX_FILE, _LOCK
_VERSION = 3


@contextmanager
def claimed(folder: Path, processes: Processes) -> Iterator[None]:
    """Keep other runs out of the folder, until the block ends or the first process dies."""
    if folder.exists() and not folder.is_dir():
        raise TrainingError(f"{folder} is a file; the last argument is the folder to write to")
    if not (folder / CHECKPOINT).exists():
        for name in WEIGHTS_FILE, OPTIONS_FILE, SOFTMAX_FILE:
            if (folder / name).exists():
                raise TrainingError(
                    f"{folder} holds {name}, which training would replace, and no {CHECKPOINT} "
                    "to resume from; choose another folder"
                )
        refuse_to_hide_a_model(folder, folder / WEIGHTS_FILE)
    folder.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        taken = False
        try:
            if processes.rank == 0:
                stack.enter_context(exclusive(folder / _LOCK))
        except BlockingIOError:
            taken = True
        if any(processes.gather(taken)):
            raise TrainingError(f"another run is training in {folder}; stop it, or choose another")
        yield


def read_checkpoint(folder: Path, *, lazily: bool = False) -> Mapping[str, Any] | None:
    """None if no run has saved one here."""
    if not (path := folder / CHECKPOINT).exists():
        return None
    saved = read_torch(path, mmap=lazily)
    if not {"version", "run", "trainer"} <= saved.keys():
        raise TrainingError(f"{path}: not a checkpoint of `elmo-fast train`")
    if saved["version"] > _VERSION:
        raise TrainingError(f"{path}: written by a later elmo_fast; upgrade to resume it")
    with reading(path, "checkpoint"):
        return migrations.training_checkpoint(saved)


def read_command(folder: Path) -> dict[str, Any]:
    """The shape, the settings and the other arguments of the run that is saved here, if one is."""
    if (saved := read_checkpoint(folder, lazily=True)) is None:
        return {}
    run = {name: value for name, value in saved["run"].items() if name != "corpus"}  # a checksum
    return {**run, **saved["command"]}


def write_checkpoint(folder: Path, **parts: Mapping[str, Any]) -> None:
    with _replacing(folder / CHECKPOINT) as path, path.open("wb") as file:
        torch.save({"version": _VERSION, **parts}, file)


def write_model(folder: Path, model: Model) -> None:
    """All the files are written before any is moved into place."""
    with ExitStack() as stack:
        if model.softmax is not None:
            softmax_file.save(model, stack.enter_context(_replacing(folder / SOFTMAX_FILE)))
        weights = stack.enter_context(_replacing(folder / WEIGHTS_FILE))
        bilm_tf.save(model, stack.enter_context(_replacing(folder / OPTIONS_FILE)), weights)


@contextmanager
def _replacing(path: Path) -> Iterator[Path]:
    try:
        with replacing(path, locked=True) as new:
            yield new
    except (OSError, RuntimeError) as error:  # torch wraps a full disk's OSError
        reason = error.__context__ if isinstance(error.__context__, OSError) else error
        raise TrainingError(f"{path} cannot be written, and is as it was: {reason}") from error
