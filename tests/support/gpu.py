"""Where the `gpu` back end's tests run: on a GPU if there is one, else in Triton's interpreter."""

import os

import torch

from elmo_fast.backends import tuning_store

INTERPRETED = os.environ.get("TRITON_INTERPRET") == "1"
DEVICE = torch.device("cpu") if INTERPRETED else torch.device("cuda", 0)


def empty_the_tuning_store(monkeypatch, folder):
    """As on a machine where nothing has been tuned, and in a new process."""
    monkeypatch.setenv("ELMO_FAST_CACHE", str(folder))
    monkeypatch.setattr(tuning_store, "_in_this_process", {})
