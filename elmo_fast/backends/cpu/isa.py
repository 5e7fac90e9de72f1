"""The choice of instruction set."""

import os

from elmo_fast.backends.cpu import amx, extension

VARIABLE = "ELMO_FAST_CPU_ISA"
WINOGRAD = "avx512_amd"  # the set that multiplies int16 by Winograd's inner product


def compiled() -> list[str]:
    """The instruction sets in this build, slowest first."""
    return list(extension.load().instruction_sets())


def supported() -> list[str]:
    """The instruction sets that this processor and its system can run, slowest first."""
    amx.enable()
    return _ready()


def chosen(compute_type: str = "float32") -> str:
    """The instruction set that the variable forces, or else the fastest for this compute type."""
    if forced := os.environ.get(VARIABLE):
        return _checked(forced)
    best = [name for name in _ready() if name != amx.NAME][-1]
    may_use_amx = compute_type in amx.COMPUTE_TYPES and amx.NAME in supported()
    return amx.NAME if may_use_amx and amx.is_better(best, compute_type) else best


def _ready() -> list[str]:
    """The sets that can run now. AMX is among them only once the system has been asked for it."""
    return [name for name, runs in extension.load().instruction_sets().items() if runs]


def _checked(name: str) -> str:
    available = supported()
    if name not in available:
        problem = "this processor lacks" if name in compiled() else "is not in this build"
        # A `BackendError` would only make `backend="auto"` move on to the next back end.
        raise ValueError(
            f"{VARIABLE} is {name!r}, which {problem}; choose from {', '.join(available)}"
        )
    return name
