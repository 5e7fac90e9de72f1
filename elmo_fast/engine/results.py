"""From a window's vectors to one contiguous array for each sentence."""

from collections.abc import Iterator

import numpy as np

# Large enough for numpy to ask for huge pages, which are several times quicker to fill.
SHARED_BLOCK_BYTES = 32 << 20


def sentence_copies(
    values: np.ndarray, lengths: np.ndarray, block_bytes: int
) -> Iterator[np.ndarray]:
    """Cut (..., tokens, dim). Neighbours share an allocation of up to `block_bytes`."""
    block, left = np.empty(0, values.dtype), values.size
    for part in np.split(values, np.cumsum(lengths)[:-1], axis=-2):
        if part.size > len(block) or not len(block):  # even an empty view holds a used-up block
            size = max(part.size, min(left, block_bytes // values.itemsize))
            block = np.empty(size, values.dtype)
        copy, block = block[: part.size].reshape(part.shape), block[part.size :]
        copy[...] = part
        left -= part.size
        yield copy
