"""What the kernels share: a tile's shape, and the product that fills it."""

from typing import NamedTuple

import triton
import triton.language as tl


class Tile(NamedTuple):
    """One program's share of a product.

    The tables of these are fixed: autotuning would cost minutes on first use, and could pick a
    tile that no test has seen. Each fits the 99 KiB of shared memory of the smallest chips, which
    holds `stages` copies of (rows + columns) x depth operands, and spills no register.
    """

    rows: int
    columns: int
    depth: int
    warps: int
    stages: int

    @property
    def options(self) -> dict[str, int]:
        return {
            "ROWS": self.rows,
            "COLUMNS": self.columns,
            "DEPTH": self.depth,
            "num_warps": self.warps,
            "num_stages": self.stages,
            "enable_fp_fusion": True,  # Triton's default is changing, and it warns if not told
        }


@triton.jit
def add_product(total, x, rows, weight, columns, depth, DEPTH: tl.constexpr):
    """total + x[rows] @ weight[columns].T, for matrices `depth` wide. The indices are in range."""
    k = tl.arange(0, DEPTH)
    left = x + rows.to(tl.int64)[:, None] * depth + k[None, :]
    right = weight + columns.to(tl.int64)[None, :] * depth + k[:, None]
    for done in range(0, depth, DEPTH):
        a = tl.load(left, mask=k[None, :] < depth - done, other=0.0)
        b = tl.load(right, mask=k[:, None] < depth - done, other=0.0)
        total = tl.dot(a, b, total, input_precision="ieee")
        left += DEPTH
        right += DEPTH
    return total


@triton.jit
def sigmoid(x):
    return 1 / (1 + tl.exp(-x))


@triton.jit
def tanh(x):
    """The interpreter has no libdevice."""
    return 2 / (1 + tl.exp(-2 * x)) - 1


# Whether TRITON_INTERPRET was set when the kernels were defined.
INTERPRETED = not isinstance(add_product, triton.JITFunction)
