"""Keeps compilers and tracers out of code whose work depends on the values of its inputs."""

import functools
import sys
import warnings
from collections.abc import Callable
from typing import ParamSpec, TypeVar

import torch

from elmo_fast.compat.runtime.fork import avoid_lost_threads

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")


def eager(function: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
    """`torch.compile` runs the decorated function as it is, and `torch.jit.trace` is refused."""

    @functools.wraps(function)
    def call(*args: _Arguments.args, **kwargs: _Arguments.kwargs) -> _Result:
        # As a decorator, `disable` would import the compiler for everybody, which is slow.
        compiling = "torch._dynamo" in sys.modules
        return (torch.compiler.disable(checked) if compiling else checked)(*args, **kwargs)

    def checked(*args: _Arguments.args, **kwargs: _Arguments.kwargs) -> _Result:
        if torch.jit.is_tracing():
            raise RuntimeError(
                "ELMo cannot be traced: the trace would hold one batch's vectors. Use "
                "torch.export.export, or torch.onnx.export without dynamo=False"
            )
        avoid_lost_threads()
        return function(*args, **kwargs)

    return call


def exporting() -> bool:
    """Whether `torch.export` or `torch.onnx.export` is recording this call."""
    if not torch.compiler.is_compiling():
        return False
    from elmo_fast.compat.runtime import tracing  # late, as it imports the compiler

    return tracing.is_exporting()


def warn(message: str) -> None:
    """`warnings.warn`, in a way that does not make `torch.compile` split its graph."""
    if torch.compiler.is_compiling():
        from elmo_fast.compat.runtime import tracing

        tracing.warn(message)
    else:
        warnings.warn(message, stacklevel=3)
