"""Large matrix operations in pieces, so that Ctrl-C gets in and temporaries stay small."""

from collections.abc import Iterator

import numpy as np

from fasmtfl.base import Floats, Indices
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
    if len(left) * right.shape[1] <= min(_BLOCK_VALUES, _BLOCK_FLOPS / max(2 * len(right), 1)):
        return left @ right
    out = np.empty((len(left), right.shape[1]))
    for rows in blocks(len(out), out.shape[1], 2 * right.size):
        np.matmul(left[rows], right, out=out[rows])
    return out


def less_product(matrix: Floats, left: Floats, right: Floats) -> Floats:
    """matrix - left @ right, in row-major order"""
    out = np.empty(matrix.shape)
    for rows in blocks(len(matrix), matrix.shape[1], 2 * right.size):
        fit = left[rows] * right if len(right) == 1 else left[rows] @ right
        np.subtract(matrix[rows], fit, out=out[rows])
    return out


def squared_norms(rows: Floats) -> Floats:
    """The sum of squares of each row."""
    return np.vecdot(rows, rows)


def on_all_rows(vectors: Floats, rows: Indices, n_rows: int) -> Floats:
    """Vectors over some rows, spread over all with zeros; a repeated row gets its sum."""
    return np.array([np.bincount(rows, vector, n_rows) for vector in vectors])
