"""Large matrix operations in pieces, so that Ctrl-C gets in and temporaries stay small."""

from collections.abc import Iterator

import numpy as np

from fasmtfl.base import Floats
from fasmtfl.parallel import checkpoint

_BLOCK_FLOPS = 4e9  # about a tenth of a second
_BLOCK_VALUES = 1 << 22


def blocks(length: int, values: int, flops: float = 0, most: int | None = None) -> Iterator[slice]:
    """Slices that cover `length` items, each item holding `values` numbers and costing `flops`."""
    size = max(8, int(min(_BLOCK_VALUES / max(values, 1), _BLOCK_FLOPS / max(flops, 1))))
    size = min(size, most or size)
    for start in range(0, length, size):
        checkpoint()
        yield slice(start, min(start + size, length))


def product(left: Floats, right: Floats) -> Floats:
    """left @ right"""
    if 2 * len(left) * right.size <= _BLOCK_FLOPS:
        return left @ right
    out = np.empty((len(left), right.shape[1]))
    for rows in blocks(len(left), 1, 2 * right.size):
        np.matmul(left[rows], right, out=out[rows])
    return out


def squared_norms(rows: Floats) -> Floats:
    """The sum of squares of each row."""
    return np.vecdot(rows, rows)
