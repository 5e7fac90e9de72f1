"""A run's output folder: the checkpoint that resumes it, and the model as bilm-tf files."""

import os
import pickle
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch

from elmo_fast.checkpoints import bilm_tf
from elmo_fast.model import Model
from elmo_fast.training.settings import TrainingError

CHECKPOINT, OPTIONS, WEIGHTS = "checkpoint.pt", "options.json", "weights.hdf5"
_VERSION = 1


def prepare(folder: Path) -> None:
    if folder.exists() and not folder.is_dir():
        raise TrainingError(f"{folder} is a file; the last argument is the folder to write to")
    folder.mkdir(parents=True, exist_ok=True)


def read_checkpoint(folder: Path) -> dict[str, Any] | None:
    """None if no run has saved one here."""
    path = folder / CHECKPOINT
    if not path.exists():
        for name in (WEIGHTS, OPTIONS):
            if (folder / name).exists():
                raise TrainingError(
                    f"{folder} holds {name}, which training would replace, and no {CHECKPOINT} "
                    "to resume from; choose another folder"
                )
        return None
    with path.open("rb") as file:
        try:
            saved = torch.load(file, map_location="cpu", weights_only=True)
        except (pickle.UnpicklingError, RuntimeError, EOFError, OSError, LookupError) as error:
            raise TrainingError(f"{path}: damaged, or not a checkpoint") from error
    if not isinstance(saved, dict) or not {"version", "run", "trainer"} <= saved.keys():
        raise TrainingError(f"{path}: not a checkpoint of `elmo-fast train`")
    if saved["version"] > _VERSION:
        raise TrainingError(f"{path}: written by a later elmo_fast; upgrade to resume it")
    return saved


def write_checkpoint(folder: Path, run: dict[str, Any], trainer: dict[str, Any]) -> None:
    with _replacing(folder / CHECKPOINT) as path, path.open("wb") as file:
        torch.save({"version": _VERSION, "run": run, "trainer": trainer}, file)


def write_model(folder: Path, model: Model) -> None:
    with _replacing(folder / WEIGHTS) as weights, _replacing(folder / OPTIONS) as options:
        bilm_tf.save(model, options, weights)


@contextmanager
def _replacing(path: Path) -> Iterator[Path]:
    """Whenever the process dies, `path` is whole: the old file or the new one."""
    partial = path.with_name(f".{path.name}.partial")
    try:
        yield partial
        with partial.open("rb+") as file:
            os.fsync(file.fileno())
        partial.replace(path)
    except (OSError, RuntimeError) as error:  # torch and h5py wrap a full disk's OSError
        reason = error.__context__ if isinstance(error.__context__, OSError) else error
        raise TrainingError(f"{path} cannot be written, and is as it was: {reason}") from error
    finally:
        partial.unlink(missing_ok=True)
