"""Keeps compilers and tracers out of code whose work depends on the values of its inputs."""

import functools
import sys
from collections.abc import Callable
from typing import ParamSpec, TypeVar

import torch

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")


def eager(function: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
    @functools.wraps(function)
    def call(*args: _Arguments.args, **kwargs: _Arguments.kwargs) -> _Result:
        if torch.jit.is_tracing():
            raise RuntimeError("ELMo cannot be traced: the trace would hold one batch's vectors")
        # As a decorator, `disable` would import the compiler for everybody, which is slow.
        compiling = "torch._dynamo" in sys.modules
        return (torch.compiler.disable(function) if compiling else function)(*args, **kwargs)

    return call
