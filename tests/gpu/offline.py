"""Compile for a GPU that is not there: `python -m tests.gpu.offline CAPABILITY TYPE MODEL...`.

The real back end runs on CPU tensors, with every launch cut short after its compilation. So the
compiler sees the arguments of a real launch, specialised as Triton would. Prints JSON.
"""

import json
import re
import subprocess
import sys
import tempfile
from dataclasses import replace
from types import SimpleNamespace
from unittest import mock

import numpy as np
import torch
import triton
from triton.backends.compiler import GPUTarget

from elmo_fast.backends.base import PackedBatch
from elmo_fast.backends.gpu import backend as backend_module
from elmo_fast.backends.gpu.self_check import every_tiling
from elmo_fast.engine import Engine
from elmo_fast.model.config import RELEASED_SIZES, Config
from elmo_fast.model.vocabulary import TokenIds
from elmo_fast.model.weights import weight_shapes
from tests.support.models import ODD

MODELS = {
    **RELEASED_SIZES,
    "many_langs": replace(RELEASED_SIZES["small"], char_dim=50, word_count=9, word_dim=100),
    "odd": replace(ODD, activation="tanh"),
    # Triton turns an argument of 1 into a constant.
    "ones": Config(projection_dim=1, cell_dim=1, filters=((1, 1),), char_dim=1, token_width=3),
}


def launch_everything(config, compute_type):
    weights = {name: torch.zeros(()).expand(shape) for name, shape in weight_shapes(config).items()}
    backend = backend_module.GpuBackend(config, weights, torch.device("cpu"), compute_type)
    state = Engine(backend).zero_state()
    for count in 1, 16, 21:
        words = np.zeros(count, np.int32) if config.word_dim else None
        ids = TokenIds(np.zeros((count, config.token_width), np.int32), words)
        vectors = backend.token_encoder(ids)
    for step_rows in [1], [16], every_tiling(backend):
        batch = PackedBatch(np.int32(step_rows), np.zeros((2, sum(step_rows)), np.int32))
        backend.run_lstm(vectors, batch, state, False)
    for how in "mean", "max":
        backend.arrays.pool(torch.zeros(1, 5, config.dim), np.array([2, 3]), how)


def inspect(kernel):
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(kernel.asm["cubin"])
        file.flush()
        usage = subprocess.check_output(
            [triton.knobs.nvidia.cuobjdump.path, "-res-usage", file.name], text=True
        )
        sass = subprocess.check_output(
            [triton.knobs.nvidia.nvdisasm.path, file.name], text=True, stderr=subprocess.DEVNULL
        )
    numbers = {name: int(value) for name, value in re.findall(r"([A-Z]+):(\d+)", usage)}
    names = kernel.src.fn.arg_names
    return {
        "kernel": kernel.name,
        "constants": {names[path[0]]: value for path, value in kernel.src.constants.items()},
        "registers": numbers["REG"],
        "spilled_bytes": numbers["STACK"] + numbers["LOCAL"],
        "shared_bytes": kernel.metadata.shared + numbers["SHARED"],
        "scratch_bytes": kernel.metadata.global_scratch_size,
        "tensor_cores": sorted(set(re.findall(r"\bHG?MMA\b", sass))),
        "tf32": "tf32" in kernel.asm["ptx"],
        "wide_copies": bool(re.search(r"LDGSTS\S*\.128", sass)),
    }


def main(capability, compute_type, *models):
    triton.runtime.driver.set_active(
        SimpleNamespace(
            get_current_target=lambda: GPUTarget("cuda", int(capability), 32),
            get_current_device=lambda: 0,
            get_current_stream=lambda device: 0,
        )
    )
    run, kernels = triton.JITFunction.run, {}

    def compile_only(function, *args, grid, warmup, **kwargs):
        assert min(grid) > 0
        assert max(grid[1:], default=1) <= 65535
        kernel = run(function, *args, grid=grid, warmup=True, **kwargs)
        kernels[kernel.hash] = kernel

    with (
        mock.patch.object(triton.JITFunction, "run", compile_only),
        mock.patch.multiple(backend_module, check_device=mock.DEFAULT, self_check=mock.DEFAULT),
    ):
        for name in models:
            launch_everything(MODELS[name], compute_type)
    print(json.dumps([inspect(kernel) for kernel in kernels.values()]))


if __name__ == "__main__":
    main(*sys.argv[1:])
