"""What the kernels share: a tile's shape, the product that fills it, and the activations."""

from typing import NamedTuple

import torch
import triton
import triton.language as tl


class Tile(NamedTuple):
    """One program's share of a product. `tile_table.py` lists the candidates."""

    rows: int
    columns: int
    depth: int
    warps: int
    stages: int  # copies of (rows + columns) x depth operands in shared memory
    registers: int | None = None  # a cap for each thread, so that more programs run at once

    @property
    def label(self) -> str:
        return f"{self.rows}x{self.columns}x{self.depth} on {self.warps} warps"

    @property
    def options(self) -> dict[str, int | None]:
        return {
            "ROWS": self.rows,
            "COLUMNS": self.columns,
            "DEPTH": self.depth,
            "num_warps": self.warps,
            "num_stages": self.stages,
            "maxnreg": self.registers,
            "enable_fp_fusion": True,  # Triton's default is changing, and it warns if not told
        }


def arranged(weight: torch.Tensor) -> torch.Tensor:
    """`weight`, (..., outputs, inputs), with its numbers in the order that the kernels expect.

    Tensor cores take float16 one output after another. A float32 product runs on ordinary cores,
    where neighbouring threads work on neighbouring outputs. Those must be neighbours in shared
    memory too, or all the threads of a warp would queue for the same bank.
    """
    return weight.mT.contiguous().mT if weight.dtype == torch.float32 else weight.contiguous()


@triton.jit
def locate_weights(weight, k, columns, inside, depth, outputs):
    """The addresses of weight[columns, k].T in an arranged (outputs, depth) matrix.

    Also gives a mask of the columns that may be loaded, which covers all those `inside`, and the
    distance from one k to the next.
    """
    if weight.dtype.element_ty.is_fp32():
        addresses = weight + k.to(tl.int64)[:, None] * outputs + columns[None, :]
        loaded, stride = inside[None, :], outputs
    else:
        addresses = weight + tl.where(inside, columns, 0).to(tl.int64)[None, :] * depth + k[:, None]
        loaded, stride = tl.full((1, 1), True, tl.int1), 1
    return addresses, loaded, stride


@triton.jit
def add_product(total, x, rows, weight, columns, inside, depth, outputs, DEPTH: tl.constexpr):
    """total + x[rows] @ weight[columns].T, for matrices `depth` wide. The rows are in range."""
    k = tl.arange(0, DEPTH)
    left = x + rows.to(tl.int64)[:, None] * depth + k[None, :]
    right, loaded, stride = locate_weights(weight, k, columns, inside, depth, outputs)
    for done in range(0, depth, DEPTH):
        a = tl.load(left, mask=k[None, :] < depth - done, other=0.0)
        b = tl.load(right, mask=(k[:, None] < depth - done) & loaded, other=0.0)
        total = tl.dot(a, b, total, input_precision="ieee")
        left += DEPTH
        right += DEPTH * stride
    return total


# Whether TRITON_INTERPRET was set when the kernels were defined.
INTERPRETED = not isinstance(add_product, triton.JITFunction)
_HAS_ASSEMBLY = tl.constexpr(not INTERPRETED)


@triton.jit
def sigmoid(x):
    return 1 / (1 + tl.exp(-x))


@triton.jit
def tanh(x):
    """The interpreter has no libdevice."""
    return 2 / (1 + tl.exp(-2 * x)) - 1


@triton.jit
def hardware_tanh(x):
    """One instruction, with a relative error of up to 2^-11: as much as rounding to float16.

    The interpreter makes all of that error, always towards zero, so that tests see the worst.
    """
    if _HAS_ASSEMBLY:
        y = tl.inline_asm_elementwise("tanh.approx.f32 $0, $1;", "=f,f", [x], tl.float32, True, 1)
    else:
        y = tanh(x) * (1 - 1 / 2048)
    return y


@triton.jit
def load_address(slot, TYPE: tl.constexpr, ALIGNED: tl.constexpr):
    """The pointers that int64s on the device hold. A graph's own arguments cannot change."""
    address = tl.load(slot).to(tl.pointer_type(TYPE))
    if ALIGNED:
        address = tl.multiple_of(address, 16)  # or every access would be a narrow one
    return address


def aligned(*widths: int) -> bool:
    """Whether rows of these widths start at multiples of 16 bytes, as far as Triton can tell."""
    return not any(width % 16 for width in widths)
