"""Reduction to a tridiagonal matrix: the first third of an eigendecomposition."""

import numpy as np
from scipy.linalg import eigh_tridiagonal

from fasmtfl import _rvm_linalg
from fasmtfl.core.arrays import Floats
from fasmtfl.core.chunks import chunks
from fasmtfl.kernel.reduction import Reduction

_PANEL = 24


class Tridiagonal(Reduction):
    """The matrix, which must be C-contiguous, is overwritten."""

    def __init__(self, matrix: Floats) -> None:
        self.size = len(matrix)
        self._reflectors = matrix
        self._off_diagonal, self._tau = np.zeros((2, self.size))
        for rows in chunks(self.size, 1, 8 * matrix.size, _PANEL):
            _rvm_linalg.tridiagonalise(matrix, rows.start, rows.stop, self._off_diagonal, self._tau)
        self._diagonal = matrix.diagonal().copy()

    def _rotate(self, rows: Floats, back: bool = False) -> Floats:
        rows = np.array(rows, order="C")
        for part in chunks(len(rows), 1, 2 * self.size**2):
            _rvm_linalg.rotate(self._reflectors, self._tau, back, rows[part])
        return rows

    def _factor(self, penalties: Floats) -> Floats:
        return _rvm_linalg.factor_shifts(self._diagonal, self._off_diagonal, penalties)

    def _solve_reduced(self, rows: Floats, penalties: Floats) -> Floats:
        return _rvm_linalg.solve_shifts(self._factor(penalties), rows).transpose(0, 2, 1)

    def quadratic_forms(self, rows: Floats, penalties: Floats) -> Floats:
        """row @ solve(matrix + penalty * I, row) as (rows, penalties)."""
        factors = self._factor(penalties)
        return np.concatenate(
            [
                _rvm_linalg.quadratic_forms(factors, self._rotate(rows[part]))
                for part in chunks(len(rows), self.size, 2 * self.size**2)
            ]
        )

    def leading(self, count: int) -> tuple[Floats, Floats]:
        """The `count` largest eigenvalues, falling, and their eigenvectors as rows."""
        values, vectors = eigh_tridiagonal(
            self._diagonal,
            self._off_diagonal[:-1],
            select="i",
            select_range=(self.size - count, self.size - 1),
            lapack_driver="stemr",
        )
        return values[::-1], self._rotate(vectors.T[::-1], back=True)
