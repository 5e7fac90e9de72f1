"""y[g] = x[g] @ weight[g].T + bias[g], for each of G groups.

    x (G, N, K)    weight (G, M, K)    bias (G, M) float32    y (G, N, M), float16 or float32

The token encoder's projection is one group, and an LSTM layer's input products are two.
The groups of `x` may lie any distance apart.
"""

import torch
import triton
import triton.language as tl

from elmo_fast_kernels.tiles import Tile, add_product

_TILES = {torch.float16: Tile(128, 128, 64, 8, 3), torch.float32: Tile(64, 64, 16, 4, 3)}


@triton.jit(do_not_specialize=["count"])
def _linear(
    x,
    weight,
    bias,
    y,
    count,
    group_stride,
    inputs,
    outputs,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    DEPTH: tl.constexpr,
):
    across = (outputs + COLUMNS - 1) // COLUMNS
    rows = tl.program_id(0) // across * ROWS + tl.arange(0, ROWS)
    columns = tl.program_id(0) % across * COLUMNS + tl.arange(0, COLUMNS)
    group = tl.program_id(1).to(tl.int64)

    total = add_product(
        tl.full((ROWS, COLUMNS), 0, tl.float32),
        x + group * group_stride,
        tl.minimum(rows, count - 1),
        weight + group * outputs * inputs,
        tl.minimum(columns, outputs - 1),
        inputs,
        DEPTH,
    )
    total += tl.load(bias + group * outputs + columns, mask=columns < outputs, other=0.0)[None, :]
    tl.store(
        y + (group * count + rows)[:, None] * outputs + columns[None, :],
        total.to(y.dtype.element_ty),
        mask=(rows < count)[:, None] & (columns < outputs)[None, :],
    )


def linear(x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor, y: torch.Tensor) -> None:
    groups, count, inputs = x.shape
    outputs = weight.shape[1]
    tile = _TILES[x.dtype]
    programs = triton.cdiv(count, tile.rows) * triton.cdiv(outputs, tile.columns)
    stride = x.stride(0) if groups > 1 else 0
    _linear[programs, groups](x, weight, bias, y, count, stride, inputs, outputs, **tile.options)
