"""A symmetric matrix reduced once to a simple form, then solved for any number of penalties."""

from abc import ABC, abstractmethod

import numpy as np

from fasmtfl.core.arrays import Floats
from fasmtfl.core.chunks import chunks


class Reduction(ABC):
    """`matrix = Q @ T @ Q.T`, where Q is orthogonal and `T + penalty * I` is cheap to solve."""

    size: int

    @abstractmethod
    def _rotate(self, rows: Floats, back: bool = False) -> Floats:
        """rows @ (Q.T if back else Q)"""

    @abstractmethod
    def _solve_reduced(self, rows: Floats, penalties: Floats) -> Floats:
        """`solve` for T."""

    def solve(self, rows: Floats, penalties: Floats) -> Floats:
        """solve(matrix + penalty * I, row) as (rows, penalties, size); NaN where indefinite."""
        solutions = self._solve_reduced(self._rotate(rows), penalties)
        return self._rotate(solutions.reshape(-1, self.size), back=True).reshape(solutions.shape)

    def bilinear_forms(self, rows: Floats, others: Floats, penalties: Floats) -> Floats:
        """other @ solve(matrix + penalty * I, row) as (rows, penalties, others)."""
        out = np.empty((len(rows), len(penalties), len(others)))
        rows, others = np.split(self._rotate(np.vstack([rows, others])), [len(rows)])
        for part in chunks(len(rows), len(penalties) * self.size, 2 * len(penalties) * others.size):
            np.matmul(self._solve_reduced(rows[part], penalties), others.T, out=out[part])
        return out
