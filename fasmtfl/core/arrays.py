"""The array types, and arithmetic that every layer needs."""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Singles = NDArray[np.float32]
Indices = NDArray[np.intp]
Mask = NDArray[np.bool_]
Features = NDArray[np.float64] | NDArray[np.float32]


def reciprocal(values: Floats | np.float64) -> Floats:
    """1 / values, with zero for zero."""
    return 1 / np.where(values, values, np.inf)


def squared_norms(rows: Floats) -> Floats:
    """The sum of squares of each row."""
    return np.vecdot(rows, rows)


def on_all_rows(vectors: Floats, rows: Indices, n_rows: int) -> Floats:
    """Vectors over some rows, spread over all with zeros; a repeated row gets its sum."""
    return np.array([np.bincount(rows, vector, n_rows) for vector in vectors])
