"""Sparse matrices as the kernels read them."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fasmtfl import _edges
from fasmtfl.core.arrays import Floats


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
