"""The `cpu` back end: C++ with vector instructions that are chosen at run time."""

from elmo_fast.backends.cpu.backend import CpuBackend

__all__ = ["CpuBackend"]
