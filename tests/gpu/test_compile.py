"""Every shipped kernel, compiled for each generation of GPU with no GPU at hand."""

import json
import os
import re
import subprocess
import sys

import pytest
import torch

from benchmarks import ROOT
from elmo_fast_kernels.tile_table import CANDIDATES, first_tiles
from tests.gpu.bank_conflicts import worst_conflicts

pytestmark = pytest.mark.slow

# A multiprocessor's, from the CUDA programming guide's table of capabilities. sm_86 is as sm_89.
SHARED_BYTES = {80: 164 << 10, 89: 100 << 10, 90: 228 << 10, 100: 228 << 10, 120: 100 << 10}
RESERVED_BYTES = 1 << 10  # for each block
REGISTERS, TENSOR_MEMORY_COLUMNS = 1 << 16, 512
MOST_SPILLED_BYTES = 16
PRODUCTS = {"_char_cnn", "_highway", "_linear", "_gates", "_project"}


def blocks_on_a_multiprocessor(kernel, capability):
    return min(
        REGISTERS // (-(-kernel["registers"] // 8) * 8 * 32 * kernel["warps"]),
        SHARED_BYTES[capability] // (kernel["shared_bytes"] + RESERVED_BYTES),
        TENSOR_MEMORY_COLUMNS // max(1, kernel["tensor_memory_columns"]),
    )


def shapes_of(kernels, name):
    own = [kernel["constants"] for kernel in kernels if kernel["kernel"] == f"_{name}"]
    return [(constants["ROWS"], constants["COLUMNS"], constants["DEPTH"]) for constants in own]


def compiled(capability, compute_type, *models):
    environment = {name: value for name, value in os.environ.items() if name != "TRITON_INTERPRET"}
    process = subprocess.run(
        [sys.executable, "-m", "tests.gpu.offline", str(capability), compute_type, *models],
        cwd=ROOT,
        env=environment,
        capture_output=True,
        text=True,
    )
    assert process.returncode == 0, process.stderr
    assert "Warning" not in process.stderr
    kernels = json.loads(process.stdout.splitlines()[-1])
    assert {kernel["kernel"] for kernel in kernels} == {*PRODUCTS, "_pool", "_pack", "_unpack"}
    for kernel in kernels:
        assert blocks_on_a_multiprocessor(kernel, capability) >= 1, kernel
        assert "warning" not in kernel["ptxas_log"], kernel
        assert kernel["scratch_bytes"] == 0, kernel  # a graph's launches may allocate nothing
        assert not kernel["tf32"], kernel
        wanted = compute_type == "float16" and kernel["kernel"] in PRODUCTS
        assert bool(kernel["tensor_cores"]) == wanted, kernel
        assert kernel["hardware_tanh"] == (wanted and kernel["kernel"] == "_gates"), kernel
        if kernel["kernel"] == "_pool" and not kernel["constants"]["MEAN"]:
            assert kernel["keeps_nan"], kernel
    return kernels


def assert_fast(kernels):
    for kernel in kernels:
        assert kernel["spilled_bytes"] <= MOST_SPILLED_BYTES, kernel
        # ptxas gives some losses of speed as numbered remarks, such as C7515.
        assert not re.search(r"\bC\d{4}\b", kernel["ptxas_log"]), kernel
        assert not kernel["narrow_loads"], kernel
        if kernel["kernel"] in PRODUCTS - {"_char_cnn"}:
            assert kernel["wide_copies"], kernel
        if kernel["kernel"] in PRODUCTS and not kernel["tensor_cores"]:
            assert {"LDS", "LDGSTS"} <= set(kernel["bank_conflicts"]), kernel
            assert max(kernel["bank_conflicts"].values()) <= 2, kernel


# float32 uses no tensor cores, and so differs little between generations.
@pytest.mark.parametrize(
    ("capability", "compute_type"),
    [*((c, "float16") for c in SHARED_BYTES), (80, "float32"), (90, "float32"), (120, "float32")],
)
def test_the_released_models(capability, compute_type):
    kernels = compiled(capability, compute_type, "small", "medium", "original", "many_langs")
    assert_fast(kernels)
    tiles = first_tiles(getattr(torch, compute_type))
    if compute_type == "float16":
        # These do nearly all of a bulk job's work. One block multiplies while another finishes.
        hot = {"_gates": "gates 1024", "_highway": "highway", "_linear": "linear"}
        wide = [k for k in kernels if k["kernel"] in hot]
        wide = [k for k in wide if k["constants"]["ROWS"] == tiles[hot[k["kernel"]]].rows]
        assert {kernel["kernel"] for kernel in wide} == set(hot)
        for kernel in wide:
            assert blocks_on_a_multiprocessor(kernel, capability) >= 2, kernel

    # No size of model or batch compiles a step again, but for a folded twin of the wide ones.
    for name, twins in ("gates", 1), ("project", 0):
        shapes = {tile[:3] for key, tile in tiles.items() if key.startswith(name)}
        assert set(shapes_of(kernels, name)) == shapes
        assert len(shapes_of(kernels, name)) == len(shapes) + twins


def test_every_candidate_tile(compute_type):
    kernels = compiled(90, compute_type, "candidates")
    assert_fast(kernels)
    for name, tiles in CANDIDATES[getattr(torch, compute_type)].items():
        assert {tile[:3] for tile in tiles} <= set(shapes_of(kernels, name.split()[0]))


@pytest.mark.parametrize(
    ("load", "stride", "turns"),
    [
        ("LDS", 4, 1),
        ("LDS", 0, 1),
        ("LDS", 8, 2),
        ("LDS", 128, 32),
        ("LDS.128", 16, 1),
        ("LDS.128", 64, 4),
    ],
)
def test_bank_conflicts_are_counted_as_the_programming_guide_has_them(load, stride, turns):
    lines = "S2R R0, SR_TID.X", f"IMAD R1, R0, {stride:#x}, RZ", f"{load} R4, [R1+UR4+0x100]"
    assembly = "\n".join(f"/*0000*/ {line} ;" for line in lines)
    assert worst_conflicts(assembly, 64) == {"LDS": turns}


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
    """Their narrow loads may spill, or draw a remark from ptxas, which costs only time."""
    compiled(capability, compute_type, model)
