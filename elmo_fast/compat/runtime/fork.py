"""Keeps a forked child from waiting for threads that only its parent has.

Once torch has used GNU OpenMP's threads, any large torch operation hangs in a forked child, unless
the child keeps to one thread. `DataLoader`'s workers do so for the same reason.
"""

import os
import warnings

import torch

_owner_of_threads: int | None = None  # the process that first ran these classes on several


def avoid_lost_threads() -> None:
    """Call before any torch operation that may be large."""
    global _owner_of_threads
    if torch.get_num_threads() == 1:
        return
    _owner_of_threads = _owner_of_threads or os.getpid()
    if _owner_of_threads != os.getpid():
        torch.set_num_threads(1)
        warnings.warn(
            "torch's threads would hang in this forked process, so it now has one thread. For "
            "more, start it with 'spawn'; to silence this, call torch.set_num_threads(1) in it",
            stacklevel=1,
        )
