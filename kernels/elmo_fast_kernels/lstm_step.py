"""One step of a projected LSTM layer, for both directions, in two launches.

    i, f, j, o = x @ input.T + bias + h @ recurrent.T
    c = clip(sigmoid(i) tanh(j) + sigmoid(f) c)      gated = sigmoid(o) tanh(c)         `_gates`
    h = clip(gated @ projection.T)                   output = h + residual              `_project`

P is the projection's width and C the cell's. A batch has R rows and N positions, laid out step
after step; a step's live rows are the first ones.

A CUDA graph replays fixed arguments. So all that varies is read from int64s on the device: a
*descriptor* has the addresses and sizes of the `Buffers`, and step t has the positions from
`bounds[t]` to `bounds[t + 1]`. One graph then serves every batch, and holds no batch's memory.
"""

import math
from typing import NamedTuple

import torch
import triton
import triton.language as tl

from elmo_fast_kernels.tiles import (
    Tile,
    add_product,
    aligned,
    hardware_tanh,
    load_address,
    sigmoid,
    tanh,
)


class Layer(NamedTuple):
    """Both directions' weights. The matrices are `arranged`."""

    input: torch.Tensor  # (2, 4C, P)
    recurrent: torch.Tensor  # (2, 4C, P)
    bias: torch.Tensor  # (2, 4C) float32
    projection: torch.Tensor  # (2, P, C)
    cell_clip: float | None
    projection_clip: float | None


class Buffers(NamedTuple):
    """Contiguous, and of the weights' type unless marked."""

    inputs: torch.Tensor | None  # (2, N, P): x, read by a folded tiling
    products: torch.Tensor  # (2, N) int64, for the others: the address of each x @ input.T + bias
    operand: torch.Tensor  # (2, R, P): h as the product takes it, updated
    hidden: torch.Tensor  # (2, R, P) float32: h, updated
    cell: torch.Tensor  # (2, R, C) float32, updated
    gated: torch.Tensor  # (2, R, C): scratch
    residual: torch.Tensor | None  # (2, N, P) float32
    outputs: torch.Tensor  # (2, N, P) float32


class Tiling(NamedTuple):
    most_rows: int  # that a launch has programs for
    folded: bool  # the step computes its own input products
    gates: Tile  # a quarter of its columns for each gate
    projection: Tile


MOST_ROWS = 1024
# A step of more rows is bound by arithmetic. It folds its input products in, which spares writing
# and reading 8C numbers a token.
_MOST_UNFOLDED_ROWS = 256

# A descriptor: the addresses of the `Buffers`, then R and N.
_INPUTS, _PRODUCTS, _OPERAND, _HIDDEN, _CELL, _GATED, _RESIDUAL, _OUTPUTS, _R, _N = map(
    tl.constexpr, range(10)
)
DESCRIPTOR_SIZE = 10


def tilings_for(tiles: dict[str, Tile]) -> tuple[Tiling, ...]:
    """From the narrowest to the widest."""
    return tuple(
        Tiling(rows, rows > _MOST_UNFOLDED_ROWS, tiles[f"gates {rows}"], tiles[f"project {rows}"])
        for rows in sorted(int(name.split()[1]) for name in tiles if name.startswith("gates"))
    )


def describe(buffers: Buffers) -> list[int]:
    """It holds bare addresses: keep `buffers` alive until its launches are on the stream."""
    addresses = [0 if part is None else part.data_ptr() for part in buffers]
    if not all(part is None or part.is_contiguous() for part in buffers):
        raise ValueError("an LSTM step's buffers must be contiguous")
    if aligned(buffers.hidden.shape[2], buffers.cell.shape[2]) and any(a % 16 for a in addresses):
        raise ValueError("an LSTM step's buffers must be aligned to 16 bytes")
    return [*addresses, buffers.cell.shape[1], buffers.outputs.shape[1]]


@triton.jit
def _clip(x, limit):
    """Keeps NaN, which a minimum and a maximum would hide."""
    return tl.where(x > limit, limit, tl.where(x < -limit, -limit, x))


@triton.jit
def _gated_tanh(gate, x, TYPE: tl.constexpr):
    """sigmoid(gate) tanh(x)"""
    if TYPE.is_fp16():
        y = (0.5 * hardware_tanh(0.5 * gate) + 0.5) * hardware_tanh(x)
    else:
        y = sigmoid(gate) * tanh(x)
    return y


@triton.jit(do_not_specialize=["step"])
def _gates(
    descriptor,
    bounds,
    step,
    input_weight,
    recurrent_weight,
    bias,
    P,
    C,
    limit,
    FOLDED: tl.constexpr,
    ALIGNED: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    DEPTH: tl.constexpr,
):
    TYPE: tl.constexpr = recurrent_weight.dtype.element_ty
    CELLS: tl.constexpr = COLUMNS // 4
    place = tl.load(bounds + step)
    live = (tl.load(bounds + step + 1) - place).to(tl.int32)
    if tl.program_id(0) * ROWS >= live:
        return
    direction = tl.program_id(2).to(tl.int64)
    first_position = direction * tl.load(descriptor + _N) + place
    first_row = direction * tl.load(descriptor + _R)

    rows = tl.program_id(0) * ROWS + tl.arange(0, ROWS)
    read_rows = tl.minimum(rows, live - 1)
    lanes = tl.arange(0, COLUMNS)
    lane_cells = tl.program_id(1) * CELLS + lanes % CELLS
    columns = lanes // CELLS * C + lane_cells
    real = lane_cells < C
    matrix = direction * 4 * C * P

    h = load_address(descriptor + _OPERAND, TYPE, ALIGNED) + first_row * P
    total = tl.full((ROWS, COLUMNS), 0, tl.float32)
    total = add_product(
        total, h, read_rows, recurrent_weight + matrix, columns, real, P, 4 * C, DEPTH
    )
    if FOLDED:
        x = load_address(descriptor + _INPUTS, TYPE, ALIGNED) + first_position * P
        total = add_product(
            total, x, read_rows, input_weight + matrix, columns, real, P, 4 * C, DEPTH
        )
        total += tl.load(bias + direction * 4 * C + columns, mask=real, other=0.0)[None, :]
    else:
        slots = load_address(descriptor + _PRODUCTS, tl.int64, False) + first_position + read_rows
        products = load_address(slots, TYPE, ALIGNED)[:, None]
        total += tl.load(products + columns[None, :], mask=real[None, :], other=0.0).to(tl.float32)

    even, odd = tl.split(tl.permute(tl.reshape(total, (ROWS, 2, 2, CELLS)), (0, 3, 1, 2)))
    i, j = tl.split(even)
    f, o = tl.split(odd)

    cells = tl.program_id(1) * CELLS + tl.arange(0, CELLS)
    places = (first_row + rows)[:, None] * C + cells[None, :]
    inside = (rows < live)[:, None] & (cells < C)[None, :]
    cell = load_address(descriptor + _CELL, tl.float32, ALIGNED) + places
    # The forget gate is always exact: its error would compound from step to step.
    kept = sigmoid(f) * tl.load(cell, mask=inside, other=0.0)
    c = _clip(_gated_tanh(i, j, TYPE) + kept, limit)
    tl.debug_barrier()  # the threads that read a cell need not be the one that writes it
    tl.store(cell, c, mask=inside)
    gated = load_address(descriptor + _GATED, TYPE, ALIGNED) + places
    tl.store(gated, _gated_tanh(o, c, TYPE).to(TYPE), mask=inside)


@triton.jit(do_not_specialize=["step"])
def _project(
    descriptor,
    bounds,
    step,
    weight,
    P,
    C,
    limit,
    ALIGNED: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    DEPTH: tl.constexpr,
):
    TYPE: tl.constexpr = weight.dtype.element_ty
    place = tl.load(bounds + step)
    live = (tl.load(bounds + step + 1) - place).to(tl.int32)
    if tl.program_id(0) * ROWS >= live:
        return
    direction = tl.program_id(2).to(tl.int64)
    first_row = direction * tl.load(descriptor + _R)
    first_position = direction * tl.load(descriptor + _N) + place

    rows = tl.program_id(0) * ROWS + tl.arange(0, ROWS)
    columns = tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)
    total = add_product(
        tl.full((ROWS, COLUMNS), 0, tl.float32),
        load_address(descriptor + _GATED, TYPE, ALIGNED) + first_row * C,
        tl.minimum(rows, live - 1),
        weight + direction * P * C,
        columns,
        columns < P,
        C,
        P,
        DEPTH,
    )
    h = _clip(total, limit)

    places = rows[:, None] * P + columns[None, :]
    inside = (rows < live)[:, None] & (columns < P)[None, :]
    hidden = load_address(descriptor + _HIDDEN, tl.float32, ALIGNED) + first_row * P
    operand = load_address(descriptor + _OPERAND, TYPE, ALIGNED) + first_row * P
    residual = load_address(descriptor + _RESIDUAL, tl.float32, ALIGNED) + first_position * P
    outputs = load_address(descriptor + _OUTPUTS, tl.float32, ALIGNED) + first_position * P
    tl.store(hidden + places, h, mask=inside)
    tl.store(operand + places, h.to(TYPE), mask=inside)
    if tl.load(descriptor + _RESIDUAL) != 0:
        h += tl.load(residual + places, mask=inside, other=0.0)
    tl.store(outputs + places, h, mask=inside)


def lstm_step(
    descriptor: torch.Tensor, bounds: torch.Tensor, step: int, layer: Layer, tiling: Tiling
) -> None:
    """Launch one step, whose rows the tiling must cover. A step with no rows reads no buffer."""
    _, width, cells = layer.projection.shape
    rows = tiling.most_rows
    tile = tiling.gates
    _gates[triton.cdiv(rows, tile.rows), triton.cdiv(4 * cells, tile.columns), 2](
        descriptor,
        bounds,
        step,
        layer.input,
        layer.recurrent,
        layer.bias,
        width,
        cells,
        float(layer.cell_clip or math.inf),
        FOLDED=tiling.folded,
        ALIGNED=aligned(width, cells),
        **tile.options,
    )
    tile = tiling.projection
    _project[triton.cdiv(rows, tile.rows), triton.cdiv(width, tile.columns), 2](
        descriptor,
        bounds,
        step,
        layer.projection,
        width,
        cells,
        float(layer.projection_clip or math.inf),
        ALIGNED=aligned(width, cells),
        **tile.options,
    )
