"""Python that runs once, while a graph is recorded, and leaves nothing in it."""

import warnings

import torch


@torch.compiler.assume_constant_result
def is_exporting() -> bool:
    return torch.compiler.is_exporting()


@torch.compiler.assume_constant_result
def warn(message: str) -> None:
    warnings.warn(message, stacklevel=2)
