"""The processes that `torchrun` starts to train together. Without it there is one."""

import importlib
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from elmo_fast.errors import BackendError
from elmo_fast.training.settings import TrainingError


@dataclass(frozen=True)
class Processes:
    device: torch.device
    rank: int = 0
    count: int = 1

    def average(self, tensors: Sequence[Tensor]) -> None:
        """Replace each tensor, in place, by its mean over the processes."""
        if self.count > 1:
            flat = torch.cat([tensor.flatten() for tensor in tensors]) / self.count
            dist.all_reduce(flat)
            parts = flat.split([tensor.numel() for tensor in tensors])
            for tensor, part in zip(tensors, parts, strict=True):
                tensor.copy_(part.view_as(tensor))

    def gather(self, value: Any) -> list[Any]:
        """Every process's value, by rank."""
        values = [value] * self.count
        if self.count > 1:
            dist.all_gather_object(values, value)
        return values


@contextmanager
def join(device_name: str) -> Iterator[Processes]:
    """Join the other processes, if there are any. The device is auto, cpu, cuda or cuda:N."""
    device = _own_device(device_name)
    if device.type == "cuda":
        torch.cuda.set_device(device)
    if int(os.environ.get("WORLD_SIZE", 1)) == 1:
        yield Processes(device)
        return
    # The optimizers import this module, whose default arguments hold on to any group that exists
    # by then. That group's threads would outlive the interpreter and could abort a finished run,
    # so we import it before there is a group.
    importlib.import_module("torch.distributed.nn")
    dist.init_process_group("nccl" if device.type == "cuda" else "gloo")
    try:
        yield Processes(device, dist.get_rank(), dist.get_world_size())
    finally:
        dist.destroy_process_group()


def _own_device(name: str) -> torch.device:
    if not re.fullmatch(r"auto|cpu|cuda(:[0-9]{1,2})?", name):
        raise TrainingError(f"--device is {name}; training runs on auto, cpu, cuda or cuda:N")
    if name == "cpu" or (name == "auto" and not torch.cuda.is_available()):
        return torch.device("cpu")
    if not torch.cuda.is_available():
        raise BackendError(f"--device is {name}, but torch finds no GPU")
    stated, gpus = name.partition(":")[2], torch.cuda.device_count()
    if stated and int(os.environ.get("WORLD_SIZE", "1")) > 1:
        raise TrainingError("each of torchrun's processes takes its own GPU; pass --device cuda")
    if (index := int(stated or os.environ.get("LOCAL_RANK", "0"))) < gpus:
        return torch.device("cuda", index)
    if stated:
        raise BackendError(f"--device is {name}, but the last GPU here is cuda:{gpus - 1}")
    raise TrainingError(
        f"there are more processes than the {gpus} GPUs here; "
        "lower torchrun's --nproc-per-node, or pass --device cpu"
    )
