"""Reduction to a band, for a matrix too large for the processor's cache.

A tridiagonal reduction reads the whole matrix once for each row. This reads it once for each
panel of rows, and so runs at the speed of a matrix product.
"""

from collections.abc import Iterator

import numpy as np
from scipy.linalg.lapack import dgeqrt, dpbtrf, dpbtrs

from fasmtfl.core.arrays import Floats
from fasmtfl.core.parallel import checkpoint
from fasmtfl.kernel.reduction import Reduction

_BAND = 64  # diagonals below the main one, and columns in a panel
_STRIP = 256  # rows


class Banded(Reduction):
    """The matrix is overwritten. Each panel's reflectors are `I - vectors @ mixing @ vectors.T`."""

    def __init__(self, matrix: Floats) -> None:
        self.size = len(matrix)
        self._reflectors: list[tuple[Floats, Floats]] = []
        for start in range(_BAND, self.size - 1, _BAND):
            panel = matrix[start:, start - _BAND : start]
            packed, mixing, _ = dgeqrt(min(panel.shape), panel)
            vectors = np.tril(packed[:, : len(mixing)], -1)
            np.fill_diagonal(vectors, 1)
            panel[:_BAND] = np.triu(packed[:_BAND])
            _reflect(matrix[start:, start:], vectors, mixing)
            self._reflectors.append((vectors, mixing))
        self._band = np.zeros((_BAND + 1, self.size), order="F")
        for below, row in enumerate(self._band[: self.size]):
            row[: self.size - below] = matrix.diagonal(-below)

    def _rotate(self, rows: Floats, back: bool = False) -> Floats:
        rows = np.array(rows, order="C")
        for vectors, mixing in reversed(self._reflectors) if back else self._reflectors:
            checkpoint()
            tail = rows[:, -len(vectors) :]
            tail -= tail @ vectors @ (mixing.T if back else mixing) @ vectors.T
        return rows

    def _solve_reduced(self, rows: Floats, penalties: Floats) -> Floats:
        out = np.full((len(rows), len(penalties), self.size), np.nan)
        for k, penalty in enumerate(penalties):
            checkpoint()
            shifted = self._band.copy(order="F")
            shifted[0] += penalty
            factor, failed = dpbtrf(shifted, lower=True, overwrite_ab=True)
            if not failed:
                out[:, k] = dpbtrs(factor, rows.T, lower=True)[0].T
        return out


def _reflect(matrix: Floats, vectors: Floats, mixing: Floats) -> None:
    """matrix = H.T @ matrix @ H for one panel's H, in the `_strips` alone."""
    moved = np.zeros(vectors.shape)
    for rows, strip in _strips(matrix):
        moved[rows] += strip @ vectors[: rows.stop]
        moved[: rows.start] += strip[:, : rows.start].T @ vectors[rows]
    moved = moved @ mixing
    moved -= vectors @ (mixing.T @ (vectors.T @ moved) / 2)
    left, right = np.hstack([vectors, moved]), np.hstack([moved, vectors])
    for rows, strip in _strips(matrix):
        strip -= left[rows] @ right[: rows.stop].T


def _strips(matrix: Floats) -> Iterator[tuple[slice, Floats]]:
    """The lower triangle, with whole squares on the diagonal that are the same for every panel."""
    for stop in range(len(matrix), 0, -_STRIP):
        checkpoint()
        rows = slice(max(stop - _STRIP, 0), stop)
        yield rows, matrix[rows, :stop]
