"""The flags that follow from `Settings`, for every command that runs a model."""

import argparse
import os
from collections.abc import Container
from dataclasses import fields
from typing import Any
from urllib.parse import urlsplit

from elmo_fast.settings import Settings

RUNNING = ("backend", "device", "compute_type")


def add_settings(group: argparse._ActionsContainer, names: Container[str] = RUNNING) -> None:
    """A flag that is not given is None, so that a command can tell."""
    for setting in fields(Settings):
        if setting.name in names:
            kind: dict[str, Any] = {"choices": setting.metadata["choices"]}
            if "bool" in str(setting.type):
                kind = {"action": argparse.BooleanOptionalAction}
            flag = f"--{setting.name.replace('_', '-')}"
            group.add_argument(flag, help=setting.metadata["summary"], **kind)


def settings_from(arguments: argparse.Namespace) -> Settings:
    given = {each.name: getattr(arguments, each.name, None) for each in fields(Settings)}
    return Settings(**{name: value for name, value in given.items() if value is not None})


def public_name(source: str) -> str:
    """What outputs call a model. They are passed around, and a path or a URL can be private."""
    if source.startswith("hf://"):
        return source
    return os.path.basename(urlsplit(source).path if "://" in source else os.path.abspath(source))
