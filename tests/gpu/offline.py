"""Compile for a GPU that is not there: `python -m tests.gpu.offline CAPABILITY TYPE MODEL...`.

The real back end runs on CPU tensors, with every launch cut short after its compilation. So the
compiler sees the arguments of a real launch, specialised as Triton would. Prints JSON.
The model "candidates" is the original, with each of the tiles that tuning may choose.
"""

import io
import json
import re
import subprocess
import sys
from contextlib import redirect_stdout
from dataclasses import replace
from tempfile import NamedTemporaryFile
from types import SimpleNamespace
from unittest import mock

import numpy as np
import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.backends.nvidia.compiler import CUDABackend

from benchmarks import ROOT
from elmo_fast.backends.base import PackedBatch, State
from elmo_fast.backends.gpu.backend import GpuBackend
from elmo_fast.model.config import RELEASED_SIZES, Config
from elmo_fast.model.vocabulary import TokenIds
from elmo_fast.model.weights import weight_shapes
from elmo_fast_kernels.tile_table import CANDIDATES
from tests.gpu.bank_conflicts import worst_conflicts
from tests.support.models import ODD

MODELS = {
    **RELEASED_SIZES,
    "many_langs": replace(RELEASED_SIZES["small"], char_dim=50, word_count=9, word_dim=100),
    "odd": replace(ODD, activation="tanh"),
    # Triton turns an argument of 1 into a constant.
    "ones": Config(projection_dim=1, cell_dim=1, filters=((1, 1),), char_dim=1, token_width=3),
}


def launch_everything(config, compute_type, tiles=None):
    weights = {name: torch.zeros(()).expand(shape) for name, shape in weight_shapes(config).items()}
    choices = {"small_batches": True, **(tiles or {})}
    backend = GpuBackend(config, weights, torch.device("cpu"), compute_type, choices)
    widths = config.projection_dim, config.cell_dim
    state = State(*(torch.zeros(config.lstm_layers, 2, 1, width) for width in widths))
    for count in 1, 16, 21:
        words = np.zeros(count, np.int32) if config.word_dim else None
        ids = TokenIds(np.zeros((count, config.token_width), np.int32), words)
        vectors = backend.encode_tokens(ids)
    for step_rows in [1], [16], backend.batches_to_check()[-1]:
        batch = PackedBatch(np.int32(step_rows), np.zeros((2, sum(step_rows)), np.int32))
        backend.run_lstm(vectors, batch, state, False)
    for rows, layers in (1, config.num_layers), (17, 1):
        mix = np.eye(layers, dtype=np.float32)
        backend.run_small(vectors, np.zeros(rows, np.int32), np.ones(rows, np.int64), state, mix)
    for how, lengths in ("mean", [2, 3]), ("max", [2, 3]), ("mean", [5]), ("max", [5]):
        backend.arrays.pool(torch.zeros(1, 5, config.dim), np.array(lengths), how)


def launch_candidates(compute_type):
    candidates = CANDIDATES[getattr(torch, compute_type)]
    for index in range(max(map(len, candidates.values()))):
        tiles = {name: own[index % len(own)].label for name, own in candidates.items()}
        launch_everything(MODELS["original"], compute_type, tiles)


def keep_ptxas_log():
    """In each kernel's metadata, and so in the cache, which is therefore one of our own."""
    make_cubin = CUDABackend.make_cubin

    def logged(backend, source, metadata, *rest):
        with redirect_stdout(io.StringIO()) as log:
            cubin = make_cubin(backend, source, metadata, *rest)
        metadata["ptxas_log"] = log.getvalue()
        return cubin

    CUDABackend.make_cubin = logged
    triton.knobs.nvidia.dump_ptxas_log = True
    triton.knobs.cache.dir = str(ROOT / "build" / "compile-gates")


def disassemble(kernel):
    with NamedTemporaryFile() as file:
        file.write(kernel.asm["cubin"])
        file.flush()
        return subprocess.check_output(
            [triton.knobs.nvidia.nvdisasm.path, "-c", file.name], text=True
        )


def inspect(kernel, compute_type):
    ptx, log = kernel.asm["ptx"], kernel.metadata.ptxas_log
    names = kernel.src.fn.arg_names
    is_float32_product = compute_type == "float32" and "tt.dot" in kernel.asm["ttir"]
    threads = 32 * kernel.metadata.num_warps
    return {
        "bank_conflicts": worst_conflicts(disassemble(kernel), threads)
        if is_float32_product
        else {},
        "kernel": kernel.name,
        "constants": {names[path[0]]: value for path, value in kernel.src.constants.items()},
        "warps": kernel.metadata.num_warps,
        "registers": int(re.search(r"Used (\d+) registers", log)[1]),
        "spilled_bytes": int(re.search(r"(\d+) bytes stack frame", log)[1]),
        "tensor_memory_columns": getattr(kernel.metadata, "tmem_size", 0) or 0,
        "shared_bytes": kernel.metadata.shared,
        "scratch_bytes": kernel.metadata.global_scratch_size,
        "ptxas_log": log,
        "tensor_cores": sorted(set(re.findall(r"\b(?:mma\.sync|wgmma|tcgen05\.mma)\b", ptx))),
        "tf32": "tf32" in ptx,
        "hardware_tanh": "tanh.approx" in ptx,
        "keeps_nan": "max.NaN" in ptx,
        "narrow_loads": bool(re.search(r"ld\.global\.[bu]16", ptx)),
        "wide_copies": bool(re.search(r"cp\.async\.cg\.shared\.global .*, 0x10\b", ptx)),
    }


def main(capability, compute_type, *models):
    triton.runtime.driver.set_active(
        SimpleNamespace(
            get_current_target=lambda: GPUTarget("cuda", int(capability), 32),
            get_current_device=lambda: 0,
            get_current_stream=lambda device: 0,
        )
    )
    keep_ptxas_log()
    run, kernels = triton.JITFunction.run, {}

    def compile_only(function, *args, grid, warmup, **kwargs):
        assert min(grid) > 0
        assert max(grid[1:], default=1) <= 65535
        kernel = run(function, *args, grid=grid, warmup=True, **kwargs)
        kernels[kernel.hash] = kernel

    with mock.patch.object(triton.JITFunction, "run", compile_only):
        for name in models:
            if name == "candidates":
                launch_candidates(compute_type)
            else:
                launch_everything(MODELS[name], compute_type)
    print(json.dumps([inspect(kernel, compute_type) for kernel in kernels.values()]))


if __name__ == "__main__":
    main(*sys.argv[1:])
