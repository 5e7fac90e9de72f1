"""The AMX kernels give VNNI's bits, and are taken only where they are allowed, right and faster.

Each case runs in a process of its own. On a processor without AMX, emulated_amx.cpp is preloaded.
"""

import ctypes
import itertools
import multiprocessing
import os
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch

from benchmarks.seeded import seeded_model
from csrc.ninja_build import compiler
from elmo_fast import Encoder
from elmo_fast.backends.cpu import amx, extension, isa
from tests.cpu.test_products import extreme
from tests.support.compare import assert_close
from tests.support.models import ODD, random_sentences

VNNI = "avx512_bf16"
pytestmark = pytest.mark.skipif(
    sys.platform != "linux" or VNNI not in isa.supported() or amx.NAME not in isa.compiled(),
    reason="needs Linux, AVX-512 with bfloat16, and an assembler that knows AMX",
)
HAS_AMX = bool(torch.cpu.get_capabilities().get("amx_int8"))
only_emulated = pytest.mark.skipif(HAS_AMX, reason="a real tile instruction does not trap")


@pytest.fixture(scope="module")
def emulator(tmp_path_factory):
    library = tmp_path_factory.mktemp("amx") / "emulated_amx.so"
    source = Path(__file__).with_name("emulated_amx.cpp")
    flags = "-std=c++17", "-O2", "-shared", "-fPIC", "-ldl"
    subprocess.run([*compiler(), source, *flags, "-o", library], check=True)
    return library


@pytest.fixture(scope="module")
def process(emulator):
    """Runs a function of this file where AMX can be asked for."""
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv(isa.VARIABLE, raising=False)
        if not HAS_AMX:
            patch.setenv("LD_PRELOAD", f"{os.environ.get('LD_PRELOAD', '')} {emulator}")
        pool = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), report_amx)
        pool.submit(int).result()
    with pool:
        yield lambda function, *arguments: pool.submit(function, *arguments).result()


def report_amx():
    torch.cpu.get_capabilities = lambda: {"amx_int8": True}


def tile_products():
    return ctypes.CDLL(None).emulated_products()


def both_products(precision, rows, weights):
    """AMX's, VNNI's, and whether the first took tile instructions."""
    assert amx.NAME in isa.supported()
    bias = np.arange(len(weights), dtype=np.float32) * weights[:, 0]
    before = HAS_AMX or tile_products()
    ours, theirs = (
        extension.load().Packer(name).pack(weights, bias, precision, 1, 1).multiply(rows)
        for name in (amx.NAME, VNNI)
    )
    return ours, theirs, HAS_AMX or tile_products() > before


def embed(compute_type, forced):
    os.environ[isa.VARIABLE] = forced
    try:
        encoder = Encoder(seeded_model(ODD), backend="cpu", compute_type=compute_type)
    finally:
        del os.environ[isa.VARIABLE]
    before = HAS_AMX or tile_products()
    return encoder.embed(random_sentences(70, 5, words=90)), HAS_AMX or tile_products() > before


def choice(compute_type, mode, amx_seconds):
    """The set that an `Encoder` takes, if AMX's trials take so long and VNNI's take a second."""
    ticks = itertools.accumulate(itertools.cycle([0, amx_seconds, 0, 1]))
    amx.is_better.cache_clear()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("EMULATED_AMX", mode)
        patch.setattr(amx, "perf_counter", ticks.__next__)
        patch.setattr(amx, "_TRIALS", 1)  # each takes a second when it is emulated
        encoder = Encoder(seeded_model(ODD), backend="cpu", compute_type=compute_type)
    assert np.isfinite(encoder.embed("It runs")).all()
    return encoder._engine.backend.isa


def without_amx():
    return [name for name in isa.supported() if name != amx.NAME][-1]


@only_emulated
def test_a_refused_permission_leads_to_vnni(emulator):
    """This needs a fresh process, because AMX is kept once it has been granted."""
    script = (
        "from tests.cpu import test_amx as t; t.report_amx()\n"
        "print(t.choice('int8', 'refuses', 0.5), t.tile_products())"
    )
    variables = {"LD_PRELOAD": f"{os.environ.get('LD_PRELOAD', '')} {emulator}", isa.VARIABLE: ""}
    printed = subprocess.check_output(
        [sys.executable, "-c", script], env=os.environ | variables, cwd=Path(__file__).parents[2]
    )
    assert printed.decode().split() == [without_amx(), "0"]


@pytest.mark.parametrize("precision", amx.COMPUTE_TYPES)
@pytest.mark.parametrize(
    ("count", "inputs", "outputs"),
    [(12, 1, 1), (16, 64, 64), (17, 33, 65), (31, 65, 7), (33, 511, 130), (77, 1030, 70)],
)
def test_the_bits_are_vnnis_on_any_shape(process, precision, count, inputs, outputs):
    random = np.random.default_rng(0)
    rows, weights = (random.standard_normal((n, inputs), np.float32) for n in (count, outputs))
    ours, theirs, used_tiles = process(both_products, precision, rows, weights)
    assert used_tiles
    assert_close(ours, theirs, "exact")


@pytest.mark.parametrize("precision", amx.COMPUTE_TYPES)
@pytest.mark.parametrize("inputs", [5, 512, 600])
def test_the_bits_are_vnnis_on_extreme_values(process, precision, inputs):
    values = np.concatenate([extreme(inputs, 1, 0), extreme(inputs, -3, 0)])
    rows = values.copy()
    rows[-1, 0] = np.nan
    ours, theirs, used_tiles = process(both_products, precision, rows, values)
    assert used_tiles
    assert np.isnan(ours[-1]).all()
    assert_close(ours[:-1], theirs[:-1], "exact")


@only_emulated
@pytest.mark.parametrize("precision", amx.COMPUTE_TYPES)
@pytest.mark.parametrize("count", [1, 7, 11])
def test_few_rows_stay_on_vnni(process, precision, count):
    values = np.random.default_rng(0).standard_normal((70, 530), np.float32)
    ours, theirs, used_tiles = process(both_products, precision, values[:count], values)
    assert not used_tiles
    assert_close(ours, theirs, "exact")


@pytest.mark.parametrize("compute_type", amx.COMPUTE_TYPES)
def test_a_whole_model_gives_vnnis_bits(process, compute_type):
    ours, used_tiles = process(embed, compute_type, amx.NAME)
    assert used_tiles
    assert_close(ours, process(embed, compute_type, VNNI)[0], "exact")


@pytest.mark.parametrize("compute_type", amx.COMPUTE_TYPES)
def test_it_is_taken_only_if_it_is_faster(process, compute_type):
    assert process(choice, compute_type, "right", 0.5) == amx.NAME
    assert process(choice, compute_type, "right", 1.5) == without_amx()


@only_emulated
@pytest.mark.parametrize("compute_type", amx.COMPUTE_TYPES)
def test_a_wrong_result_leads_to_vnni(process, compute_type):
    assert process(choice, compute_type, "wrong", 0.5) == without_amx()


def test_float32_does_not_take_it(process):
    assert process(choice, "float32", "right", 0.5) == without_amx()


@pytest.mark.slow
def test_its_peak_can_be_measured(process):
    assert process(peak_rate) > 0


def peak_rate():
    assert amx.NAME in isa.supported()
    return extension.load().multiply_add_rate(amx.NAME, "int8")
