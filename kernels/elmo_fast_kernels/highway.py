"""y = keep * x + (1 - keep) * relu(transform), where keep = sigmoid(gate) and
(transform, gate) = x @ weight.T + bias.

    x, y (N, W)    weight (2W, W)    bias (2W,) float32

`y` must not be `x`: other programs still read the columns that this one writes.
An infinity or NaN in `x` stays one in `y`, so that overflow can be found at the end.
"""

import torch
import triton
import triton.language as tl

from elmo_fast_kernels.tiles import Tile, add_product, sigmoid


@triton.jit(do_not_specialize=["count"])
def _highway(
    x, weight, bias, y, count, width, ROWS: tl.constexpr, COLUMNS: tl.constexpr, DEPTH: tl.constexpr
):
    UNITS: tl.constexpr = COLUMNS // 2  # half of the columns are transforms, and half their gates
    across = (width + UNITS - 1) // UNITS
    rows = tl.program_id(0) // across * ROWS + tl.arange(0, ROWS)
    first = tl.program_id(0) % across * UNITS
    lanes = tl.arange(0, COLUMNS)
    columns = lanes // UNITS * width + first + lanes % UNITS
    real = first + lanes % UNITS < width

    total = tl.full((ROWS, COLUMNS), 0, tl.float32)
    read_rows = tl.minimum(rows, count - 1)
    total = add_product(total, x, read_rows, weight, columns, real, width, 2 * width, DEPTH)
    total += tl.load(bias + columns, mask=real, other=0.0)[None, :]
    transform, gate = tl.split(tl.permute(tl.reshape(total, (ROWS, 2, UNITS)), (0, 2, 1)))

    units = first + tl.arange(0, UNITS)
    places = rows.to(tl.int64)[:, None] * width + units[None, :]
    inside = (rows < count)[:, None] & (units < width)[None, :]
    kept = tl.load(x + places, mask=inside, other=0.0).to(tl.float32)
    keep = sigmoid(gate)
    mixed = keep * kept + (1 - keep) * tl.maximum(transform, 0.0)
    tl.store(y + places, mixed.to(y.dtype.element_ty), mask=inside)


def highway(
    x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor, y: torch.Tensor, tile: Tile
) -> None:
    count, width = x.shape
    programs = triton.cdiv(count, tile.rows) * triton.cdiv(2 * width, tile.columns)
    _highway[(programs,)](x, weight, bias, y, count, width, **tile.options)
