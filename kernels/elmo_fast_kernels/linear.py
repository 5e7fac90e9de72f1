"""y[g] = x[g] @ weight[g].T + bias[g], for each of G groups.

    x (G, N, K)    weight (G, M, K)    bias (G, M) float32    y (G, N, M), float16 or float32

The token encoder's projection is one group, and an LSTM layer's input products are two.
The groups of `x`, and those of `y`, may lie any whole number of rows apart.
"""

import torch
import triton
import triton.language as tl

from elmo_fast_kernels.tiles import Tile, add_product, aligned


# `x` and `y` are slices, whose addresses and strides change from batch to batch. Triton would
# compile the kernel again for each new alignment, so it is told once what all of them share.
@triton.jit(
    do_not_specialize=["count", "x_stride", "y_stride"], do_not_specialize_on_alignment=["x", "y"]
)
def _linear(
    x,
    weight,
    bias,
    y,
    live,
    count,
    x_stride,
    y_stride,
    inputs,
    outputs,
    limit,
    X_ALIGNED: tl.constexpr,
    Y_ALIGNED: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    DEPTH: tl.constexpr,
):
    if live is not None:
        count = tl.minimum(count, tl.load(live).to(tl.int32))
    across = (outputs + COLUMNS - 1) // COLUMNS
    if tl.program_id(0) // across * ROWS >= count:
        return
    rows = tl.program_id(0) // across * ROWS + tl.arange(0, ROWS)
    columns = tl.program_id(0) % across * COLUMNS + tl.arange(0, COLUMNS)
    group = tl.program_id(1).to(tl.int64)
    x += group * x_stride * inputs
    y += group * y_stride * outputs
    if X_ALIGNED:
        x = tl.multiple_of(x, 16)
    if Y_ALIGNED:
        y = tl.multiple_of(y, 16)

    total = add_product(
        tl.full((ROWS, COLUMNS), 0, tl.float32),
        x,
        tl.minimum(rows, count - 1),
        weight + group * outputs * inputs,
        columns,
        columns < outputs,
        inputs,
        outputs,
        DEPTH,
    )
    total += tl.load(bias + group * outputs + columns, mask=columns < outputs, other=0.0)[None, :]
    if limit is not None:
        total = tl.where(tl.abs(total) <= limit, total, float("nan"))
    tl.store(
        y + rows.to(tl.int64)[:, None] * outputs + columns[None, :],
        total.to(y.dtype.element_ty),
        mask=(rows < count)[:, None] & (columns < outputs)[None, :],
    )


def linear(
    x: torch.Tensor,
    weight: torch.Tensor,
    bias: torch.Tensor,
    y: torch.Tensor,
    tile: Tile,
    live: torch.Tensor | None = None,
    limit: float | None = None,
) -> None:
    """`live` is an int64 on the device. Only so many rows are done, so a graph serves any count.

    A result whose magnitude is beyond `limit` becomes NaN.
    """
    groups, count, inputs = x.shape
    outputs = weight.shape[1]
    if (aligned(inputs) and x.data_ptr() % 16) or (aligned(outputs) and y.data_ptr() % 16):
        raise ValueError("a product's rows must be aligned to 16 bytes")
    programs = triton.cdiv(count, tile.rows) * triton.cdiv(outputs, tile.columns)
    strides = x.stride(0) // inputs, y.stride(0) // outputs
    _linear[programs, groups](
        *(x, weight, bias, y, live, count, *strides, inputs, outputs, limit),
        X_ALIGNED=aligned(inputs),
        Y_ALIGNED=aligned(outputs),
        **tile.options,
    )
