"""The tiles that each kernel may use. Where there are several, timing on the user's card decides.

The first tile of each kernel fits the smallest chips, which have 100 KiB of shared memory.

An LSTM step's tiles are named for the most rows that they cover. A step of few rows spends its time
reading weights, so it takes narrow tiles, which give every multiprocessor a share to read. A wide
step spends its time on arithmetic, so its tiles let two programs share a multiprocessor: one
multiplies while the other applies its gates.
"""

import torch

from elmo_fast_kernels.tiles import Tile

_WIDE = (Tile(128, 128, 32, 4, 4), Tile(128, 128, 64, 8, 3, 128), Tile(128, 128, 64, 4, 3))
_HALF_WIDE = Tile(128, 64, 32, 4, 4)  # for kernels whose wider tiles spill registers on some chips
_WIDE_FLOAT32 = (Tile(64, 64, 16, 4, 3), Tile(64, 128, 16, 4, 3))

CANDIDATES: dict[torch.dtype, dict[str, tuple[Tile, ...]]] = {
    torch.float16: {
        # This depth holds the released models' widest filter, 7 x 16, so its weights load once.
        "char_cnn": (Tile(64, 64, 128, 4, 2),),
        "highway": (_HALF_WIDE, _WIDE[1], Tile(128, 128, 32, 8, 4, 128)),
        "linear": (_HALF_WIDE, *_WIDE[:2]),
        "gates 16": (Tile(16, 128, 64, 4, 4),),
        "gates 64": (Tile(64, 128, 64, 4, 3),),
        "gates 256": (Tile(64, 128, 64, 4, 3),),
        "gates 512": _WIDE,
        "gates 1024": _WIDE,
        "project 16": (Tile(16, 16, 256, 2, 4),),
        "project 64": (Tile(32, 32, 128, 4, 4),),
        "project 256": (Tile(64, 64, 64, 4, 5),),
        "project 512": (Tile(64, 64, 64, 4, 5),),
        "project 1024": (Tile(64, 128, 64, 4, 4), Tile(64, 64, 64, 4, 5), Tile(128, 128, 64, 8, 3)),
    },
    torch.float32: {
        "char_cnn": (Tile(32, 32, 16, 4, 2),),
        "highway": _WIDE_FLOAT32,
        "linear": _WIDE_FLOAT32,
        "gates 16": (Tile(16, 128, 32, 4, 3),),
        "gates 64": (Tile(16, 128, 32, 4, 3),),
        "gates 1024": _WIDE_FLOAT32,
        "project 16": (Tile(16, 16, 64, 4, 3),),
        "project 64": (Tile(16, 16, 64, 4, 3),),
        "project 1024": _WIDE_FLOAT32,
    },
}


def first_tiles(dtype: torch.dtype) -> dict[str, Tile]:
    return {name: tiles[0] for name, tiles in CANDIDATES[dtype].items()}
