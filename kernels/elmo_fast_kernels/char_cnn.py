"""y[n, c] = activation(bias[c] + max over p of weight[c] . table[ids[n, p : p + widths[c]]])

    ids (N, W) int32, in range    y (N, channels)    the rest: see `Filters`

Every filter runs in one launch, and the maximum is a running one, so no window's value is ever
written. A token ends in a run of one id, its filler. All windows inside that run are equal, so a
program stops at the first such window of its longest token.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
import triton
import triton.language as tl

from elmo_fast_kernels.tiles import Tile, arranged, locate_weights, tanh

_LOOPED_DEPTH = 64  # where a window takes several passes, a deeper tile would spill
_PIECE = 16  # embeddings are gathered in pieces of so many numbers


class Filters(NamedTuple):
    table: torch.Tensor  # (characters, E), E padded with zeros to whole pieces
    weight: torch.Tensor  # (channels, widest * E), tap after tap; zeros past a filter's own width
    bias: torch.Tensor  # (channels,) float32
    widths: torch.Tensor  # (channels,) int32


def pack_filters(
    table: torch.Tensor, weights: Sequence[torch.Tensor], biases: Sequence[torch.Tensor]
) -> Filters:
    """From `conv1d`'s weights, each (channels, E, width)."""
    spare = -table.shape[1] % _PIECE
    widest = max(weight.shape[2] for weight in weights)
    padded = torch.cat([F.pad(w, (0, widest - w.shape[2], 0, spare)) for w in weights])
    widths = [weight.shape[2] for weight in weights for _ in range(len(weight))]
    return Filters(
        F.pad(table, (0, spare)).contiguous(),
        arranged(padded.transpose(1, 2).flatten(1)),
        torch.cat(list(biases)).float(),
        torch.tensor(widths, dtype=torch.int32, device=table.device),
    )


@triton.jit
def _filler_start(spellings, length):
    """The first position from which each of these tokens only repeats its last id."""
    last = tl.load(spellings + (length - 1))
    start = 0
    for first in range(0, length, 32):
        places = tl.minimum(first + tl.arange(0, 32), length - 1)[None, :]
        differs = tl.load(spellings[:, None] + places) != last[:, None]
        start = tl.maximum(start, tl.max(tl.where(differs, places + 1, 0)))
    return start


@triton.jit(do_not_specialize=["count"])
def _char_cnn(
    ids,
    table,
    weight,
    bias,
    widths,
    y,
    count,
    length,
    channels,
    EMBEDDING: tl.constexpr,
    WINDOW: tl.constexpr,
    PIECE: tl.constexpr,
    TANH: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    DEPTH: tl.constexpr,
):
    across = (channels + COLUMNS - 1) // COLUMNS
    rows = tl.program_id(0) // across * ROWS + tl.arange(0, ROWS)
    columns = tl.program_id(0) % across * COLUMNS + tl.arange(0, COLUMNS)
    spellings = ids + tl.minimum(rows, count - 1).to(tl.int64) * length
    inside = columns < channels
    filters = tl.minimum(columns, channels - 1)
    last_window = length - tl.load(widths + filters)[None, :]

    best = tl.full((ROWS, COLUMNS), float("-inf"), tl.float32)
    for position in range(_filler_start(spellings, length) + 1):
        total = tl.full((ROWS, COLUMNS), 0, tl.float32)
        for done in range(0, WINDOW, DEPTH):
            pieces = done + tl.arange(0, DEPTH // PIECE) * PIECE
            # A place past the token's end meets a zero weight, or is in a window left out below.
            places = tl.minimum(position + pieces // EMBEDDING, length - 1)
            characters = tl.load(spellings[:, None] + places[None, :]).to(tl.int64)
            starts = characters * EMBEDDING + (pieces % EMBEDDING)[None, :]
            if DEPTH == PIECE:  # Triton 3.6 gives an axis of length 1 a layout with bank conflicts
                a = tl.load(table + starts + tl.arange(0, PIECE)[None, :])
            else:
                a = tl.load(table + starts[:, :, None] + tl.arange(0, PIECE)[None, None, :])
            k = done + tl.arange(0, DEPTH)
            taps, loaded, _ = locate_weights(weight, k, columns, inside, WINDOW, channels)
            b = tl.load(taps, mask=(k < WINDOW)[:, None] & loaded, other=0.0)
            total = tl.dot(tl.reshape(a, (ROWS, DEPTH)), b, total, input_precision="ieee")
        best = tl.where(position <= last_window, tl.maximum(best, total), best)

    best += tl.load(bias + filters)[None, :]
    best = tanh(best) if TANH else tl.maximum(best, 0.0)
    tl.store(
        y + rows.to(tl.int64)[:, None] * channels + columns[None, :],
        best.to(y.dtype.element_ty),
        mask=(rows < count)[:, None] & inside[None, :],
    )


def char_cnn(
    ids: torch.Tensor, filters: Filters, activation: str, y: torch.Tensor, tile: Tile
) -> None:
    count, length = ids.shape
    channels, window = filters.weight.shape
    if window > tile.depth:
        tile = tile._replace(depth=min(tile.depth, _LOOPED_DEPTH))
    programs = triton.cdiv(count, tile.rows) * triton.cdiv(channels, tile.columns)
    _char_cnn[(programs,)](
        ids,
        *filters,
        y,
        count,
        length,
        channels,
        EMBEDDING=filters.table.shape[1],
        WINDOW=window,
        PIECE=_PIECE,
        TANH=activation == "tanh",
        **tile.options,
    )
