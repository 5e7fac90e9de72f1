"""The errors that name a cause a user can act on."""

import re
from typing import Any

# torch, HDF5, threads and the loader report a lack of memory with plain errors, so only the words
# of the message tell.
NO_MEMORY = re.compile(
    "out of memory|allocate memory|memory allocation|bad_alloc|start new thread|failed to map", re.I
)


class ModelError(ValueError):
    """A model's files are damaged, inconsistent, or of a kind that is not supported."""


class DamagedFileError(ModelError):
    """A file is cut short, or is not what it should be. Another copy of it may be sound."""

    def __init__(self, message: str, may_be_cut: bool = False) -> None:
        super().__init__(message)
        self.may_be_cut = may_be_cut  # it begins as it should


class Float16RangeError(ModelError):
    """The vectors of a record are right in float32, but too large for the float16 asked for."""

    def __init__(self, message: str, record: Any = None) -> None:
        super().__init__(message)
        self.record = record


class BackendError(RuntimeError):
    """A back end cannot run here, or not with the settings asked for."""


class MissingExtraError(ImportError):
    """A feature's optional library is not installed."""
