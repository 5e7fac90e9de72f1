"""Every shipped kernel, compiled for each generation of GPU with no GPU at hand."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from elmo_fast_kernels.lstm_step import TILINGS

pytestmark = pytest.mark.slow

# The most that a block may ask for, from the CUDA programming guide's table of capabilities
SHARED_BYTES = {80: 163 << 10, 89: 99 << 10, 90: 227 << 10}
PRODUCTS = {"_char_cnn", "_highway", "_linear", "_gates", "_project"}


def compiled(capability, compute_type, *models):
    environment = {name: value for name, value in os.environ.items() if name != "TRITON_INTERPRET"}
    process = subprocess.run(
        [sys.executable, "-m", "tests.gpu.offline", str(capability), compute_type, *models],
        cwd=Path(__file__).parents[2],
        env=environment,
        capture_output=True,
        text=True,
    )
    assert process.returncode == 0, process.stderr
    assert "Warning" not in process.stderr
    kernels = json.loads(process.stdout.splitlines()[-1])
    assert {kernel["kernel"] for kernel in kernels} == {*PRODUCTS, "_pool"}
    for kernel in kernels:
        assert kernel["shared_bytes"] <= SHARED_BYTES[capability], kernel
        assert kernel["scratch_bytes"] == 0, kernel  # a graph's launches may allocate nothing
        assert not kernel["tf32"], kernel
        wanted = compute_type == "float16" and kernel["kernel"] in PRODUCTS
        assert bool(kernel["tensor_cores"]) == wanted, kernel
    return kernels


@pytest.mark.parametrize("capability", SHARED_BYTES)
def test_the_released_models(capability, compute_type):
    kernels = compiled(capability, compute_type, "small", "medium", "original", "many_langs")
    for kernel in kernels:
        assert kernel["spilled_bytes"] == 0, kernel
        if kernel["kernel"] in PRODUCTS - {"_char_cnn"}:
            assert kernel["wide_copies"], kernel

    tilings = TILINGS[getattr(torch, compute_type)]
    gates = {(tiling.folded, tiling.gates) for tiling in tilings}
    projections = {tiling.projection for tiling in tilings}
    names = [kernel["kernel"] for kernel in kernels]
    # Each tile once: no size of model or batch compiles a step again.
    assert (names.count("_gates"), names.count("_project")) == (len(gates), len(projections))


@pytest.mark.parametrize(
    ("capability", "compute_type", "model"),
    [
        (89, "float16", "odd"),
        (89, "float32", "odd"),
        (90, "float16", "odd"),
        (90, "float16", "ones"),
    ],
)
def test_awkward_shapes(capability, compute_type, model):
    """Their narrow loads may spill, which costs only time."""
    compiled(capability, compute_type, model)
