"""Telling models apart, whatever files they came from."""

import hashlib
import json
from dataclasses import asdict

import numpy as np

from elmo_fast.model import Model


def fingerprint(model: Model) -> str:
    """Jobs and pickles store it, so it must never change. It is no defence against forgery.

    It hashes the sums of each tensor's bits along every axis, which are many times quicker to get
    than a hash of all its bytes, and do not depend on its strides.
    """
    shape = json.dumps([asdict(model.config), vars(model.vocabulary)], sort_keys=True)
    digest = hashlib.sha256(shape.encode())
    for name in sorted(model.weights):
        bits = np.atleast_2d(model.weights[name].detach().numpy().view(np.uint32))
        for axis in range(bits.ndim):
            digest.update(bits.sum(axis, np.uint32).astype("<u4").tobytes())
    return digest.hexdigest()
