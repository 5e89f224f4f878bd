"""How predictions agree with scores, in the rows as they are or in many resamples at once.

Every measure but the AUC follows from a few sums over the rows, so a thousand resamples take one
matrix product.
"""

from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from fasmtfl.core.arrays import Floats, Indices

# Variances this far below the squares that they come from are what rounding leaves of a constant.
_OF_VALUES, _OF_SQUARES = 1e-26, 1e-12


def ratio(top: ArrayLike, bottom: ArrayLike) -> Floats:
    """top / bottom, with NaN where the bottom is not positive."""
    return np.divide(top, np.where(np.asarray(bottom) > 0, bottom, np.nan))


class Agreement:
    """Sums for each column, by sample. Each measure is (samples, columns), or NaN if undefined."""

    def __init__(self, sums: Floats, origins: Floats) -> None:
        self._sums, self._origins = sums, origins  # (samples, terms, columns) and (2, columns)

    @classmethod
    def by_row(cls, Y: Floats, P: Floats, weights: Floats | float = 1.0) -> Self:
        """With each row as a sample. A cell counts, by its weight, where Y is not NaN."""
        observed = ~np.isnan(Y)
        pair = np.where(observed, [Y, P], 0)
        origins = pair.sum(axis=1) / np.maximum(observed.sum(axis=0), 1)
        (y, p), error = pair - origins[:, None], pair[0] - pair[1]
        terms = np.stack([observed, y, p, y * y, p * p, y * p, error**2, np.abs(error)], axis=1)
        terms *= np.where(observed, weights, 0)[:, None]
        return cls(terms, origins)

    def pooled(self, draws: Floats | sparse.csr_array | None = None) -> Self:
        """New samples that hold these so many times: (new, these). By default, one with all."""
        if draws is None:
            return type(self)(self._sums.sum(axis=0, keepdims=True), self._origins)
        sums = draws @ self._sums.reshape(len(self._sums), -1)
        return type(self)(sums.reshape(-1, *self._sums.shape[1:]), self._origins)

    @property
    def count(self) -> Floats:
        return self._sums[:, 0]

    @property
    def squared_error(self) -> Floats:
        return self._mean(6)

    @property
    def absolute_error(self) -> Floats:
        return self._mean(7)

    @property
    def offset(self) -> Floats:
        """The mean of the scores less that of the predictions."""
        return self._centre(0) - self._centre(1)

    @property
    def variance(self) -> Floats:
        """Of the scores."""
        return self._variance(0)

    @property
    def correlation(self) -> Floats:
        return ratio(self._covariance(), np.sqrt(self._variance(0) * self._variance(1))).clip(-1, 1)

    @property
    def slope(self) -> Floats:
        """Of the least-squares line of the scores on the predictions."""
        return ratio(self._covariance(), self._variance(1))

    @property
    def intercept(self) -> Floats:
        """Of that line."""
        return self._centre(0) - self.slope * self._centre(1)

    def _mean(self, term: int) -> Floats:
        return ratio(self._sums[:, term], self.count)

    def _centre(self, side: int) -> Floats:
        return self._origins[side] + self._mean(1 + side)

    def _variance(self, side: int) -> Floats:
        squares = self._mean(3 + side)
        variance = squares - self._mean(1 + side) ** 2
        rounding = _OF_VALUES * self._origins[side] ** 2 + _OF_SQUARES * squares
        return variance * (variance > rounding)

    def _covariance(self) -> Floats:
        return self._mean(5) - self._mean(1) * self._mean(2)


def concordance(
    y: Floats, p: Floats, weights: Floats | None = None, strata: Indices | None = None
) -> Floats:
    """The AUC: how often an event (y = 1) has a higher p than a non-event (y = 0); ties count half.

    `weights` is (rows, samples), and there is a value for each sample. With `strata`, only pairs
    within one count.
    """
    weights = np.ones((len(y), 1)) if weights is None else weights
    starts = np.zeros(len(y), dtype=np.intp) if strata is None else strata * len(y)
    keys = starts + np.unique(p, return_inverse=True)[1]
    events, others = np.flatnonzero(y == 1), np.flatnonzero(y == 0)
    others = others[np.argsort(keys[others])]
    below = np.zeros((len(others) + 1, weights.shape[1]))
    np.cumsum(weights[others], axis=0, out=below[1:])

    def pairs_below(limits: Indices) -> Floats:
        places = np.searchsorted(keys[others], limits[events])
        return np.einsum("ij,ij->j", weights[events], below[places])

    first = pairs_below(starts)
    wins = (pairs_below(keys) + pairs_below(keys + 1)) / 2
    return ratio(wins - first, pairs_below(starts + len(y)) - first)
