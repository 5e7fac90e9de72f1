"""Whether a model can take the persistent LSTM on a device."""

import os
import warnings

import torch

from elmo_fast.backends.gpu.persistent import extension
from elmo_fast.backends.gpu.persistent.launcher import PersistentLstm
from elmo_fast.backends.gpu.persistent.planner import Choice, Gpu, choose_plan
from elmo_fast.errors import BackendError
from elmo_fast.model.config import Config
from elmo_fast.model.weights import Weights

ROWS_VARIABLE = "ELMO_FAST_PERSISTENT_ROWS"


def create(config: Config, weights: Weights, device: torch.device) -> PersistentLstm | None:
    """None where the stepped path runs alone. Warns if that is because something is broken."""
    try:
        plan, _ = _prepare(config, device)
    except BackendError as error:
        warnings.warn(f"elmo_fast runs without its persistent LSTM: {error}", stacklevel=2)
        return None
    return plan and PersistentLstm(config, weights, device, plan)


def fits(config: Config, device: torch.device) -> bool:
    """Whether there is a plan for this model and card. Raises if the extension is broken."""
    return _prepare(config, device).plan is not None


def describe(config: Config, device: torch.device) -> str:
    """One line: the plan for a model on a device, or why the stepped path runs alone."""
    try:
        plan, reason = _prepare(config, device)
    except BackendError as error:
        plan, reason = None, str(error)
    except ValueError as error:
        return f"none, because {error}"
    if plan is None:
        return f"stepped, because {reason}"
    return f"persistent for few rows, {reason}"


def _prepare(config: Config, device: torch.device) -> Choice:
    if rows_setting() == 0:
        return Choice(None, f"{ROWS_VARIABLE} is 0")
    module = extension.load()
    if module is None:
        return Choice(None, extension.why_missing())
    if not extension.is_gpu(device):
        return Choice(None, f"the CUDA extension is built, but '{device}' is no NVIDIA GPU here")
    with extension.backend_errors(), extension.on_device(device) as (index, _):
        choice = choose_plan(config, Gpu(*module.device_properties(index)))
        if choice.plan:
            module.prepare(index, choice.plan)
    return choice


def rows_setting() -> int | None:
    """The crossover that the user has set, or None to have it timed."""
    text = os.environ.get(ROWS_VARIABLE, "").strip()
    if text in ("", "auto"):
        return None
    if not text.isdecimal() or int(text) > PersistentLstm.max_rows:
        raise ValueError(
            f"{ROWS_VARIABLE} is {text!r}; expected auto, or a whole number from 0 (never) "
            f"to {PersistentLstm.max_rows}"
        )
    return int(text)
