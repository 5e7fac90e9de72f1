"""Imports the libraries that only some features need."""

import importlib
from typing import Any

from elmo_fast.errors import MissingExtraError

_PACKAGES = {
    "sklearn": "scikit-learn",
    "ray": '"ray[data]"',
}  # where pip's name is another


def require(module: str, extra: str, purpose: str) -> Any:
    """The module. The error names the library itself, which pip can install beside any build."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        name = module.partition(".")[0]
        raise MissingExtraError(
            f"{purpose} needs the {extra} extra ({error}): pip install {_PACKAGES.get(name, name)}"
        ) from error
