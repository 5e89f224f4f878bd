"""Sparse matrices as the kernels read them."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fasmtfl import _edges
from fasmtfl.core.arrays import Features, Floats

_SPARSE = 0.12  # share of the cells; with fewer, reading only those that are not zero is quicker
_SAMPLED_ROWS = 16


class SparseRows(NamedTuple):
    """A matrix in compressed rows. A graph's edges are the rows of its lower triangle."""

    starts: NDArray[np.intc]
    columns: NDArray[np.intc]
    values: Floats

    @classmethod
    def of(cls, matrix: Any) -> "SparseRows":
        """From SciPy's compressed rows."""
        matrix.sum_duplicates()
        return cls(matrix.indptr.astype(np.intc), matrix.indices.astype(np.intc), matrix.data)

    def transposed(self, n_columns: int) -> "SparseRows":
        """The same matrix by columns."""
        return SparseRows(*_edges.transposed(self, n_columns))


@dataclass(frozen=True)
class Nonzero:
    """The cells of X that are not zero."""

    rows: SparseRows
    columns: SparseRows


def nonzero_cells(X: Features) -> Nonzero | None:
    """Those of a contiguous X that is mostly zeros; otherwise None."""
    sample = X[:: len(X) // _SAMPLED_ROWS + 1]
    if np.count_nonzero(sample) > 2 * _SPARSE * sample.size:
        return None
    stored = X if X.flags.c_contiguous else X.T
    found = _edges.nonzero(stored, int(min(_SPARSE * X.size, 2**31 - 2 - stored.shape[1])))
    if found is None:
        return None
    lines = SparseRows(*found)
    across = lines.transposed(stored.shape[1])
    return Nonzero(lines, across) if stored is X else Nonzero(across, lines)
