"""Whether two things go together beyond the covariates: the statistic behind every test.

Both are regressed on a flexible basis of the covariates, so a mistake needs the basis to miss the
same curve in both. Their slope is then set against the larger of two standard errors. The usual
one fails where some people are noisier than others; the sandwich fails where skewed values are
rare, as the sample has often seen none.
"""

from copy import copy
from typing import Self

import numpy as np
from scipy import sparse, special

from fasmtfl.core.arrays import Features, Floats, Indices, Mask, reciprocal, squared_norms
from fasmtfl.core.columns import standardized
from fasmtfl.core.patterns import Projection
from fasmtfl.study.covariate_terms import Terms
from fasmtfl.study.data import Study

FEWEST_ROWS = 4
# What is left of a column, relative to its spread, when the covariates explain all of it.
_EXPLAINED = 1e-9
_SINGLED_OUT = 1 - 1e-6  # the leverage of a unit that has a covariate to itself
_LEAST_FREE = 0.01  # of a unit's residual that a fit leaves, so that no correction is infinite
_LEAST_KEPT = 1e-4  # of a direction of the basis, below which an update would lose digits


def covariate_basis(study: Study) -> Floats:
    """(rows, 1 + terms): ones, then standardised terms. No covariate may have a gap."""
    if not len(study.covariates) or len(study.Y) < FEWEST_ROWS:
        return np.ones((len(study.Y), 1))
    terms = Terms.fit(study).read(study.X)
    return standardized(terms[:, 1:]).read_design()


class Association:
    """Tests on one set of rows, whose independent `units` may each have several."""

    def __init__(self, basis: Floats, units: Indices) -> None:
        self._design, self._units = basis, np.unique(units, return_inverse=True)[1]
        self._sum = sparse.csr_array((np.ones(len(units)), (self._units, np.arange(len(units)))))
        self._rows_are_units = np.array_equal(self._units, np.arange(len(units)))
        self._kept: Mask = np.ones(len(units), dtype=bool)
        self._project()
        self._weigh_units()

    def without(self, gaps: Indices) -> Self:
        """The tests on the other rows. Values keep their places, and the `gaps` are not read.

        Each feature can lack rows of its own, so the projection is updated and not made anew.
        """
        if not len(gaps):
            return self
        other = copy(self)
        other._kept = np.ones(len(self._units), dtype=bool)
        other._kept[gaps] = False
        directions, lost, _ = np.linalg.svd(self._basis[:, gaps], full_matrices=False)
        if 1 - lost[0] ** 2 < _LEAST_KEPT:
            other._project()
        else:
            other._stretch = directions * lost / np.sqrt(1 - lost**2)
            gained = np.square(np.dot(other._stretch.T, self._basis)).sum(axis=0)
            other._row_leverage = (self._row_leverage + gained) * other._kept
            other._row_freedom = self._row_freedom - len(gaps)
        other._weigh_units()
        return other

    def _project(self) -> None:
        """On the kept rows, the hat matrix is basis.T @ (I + stretch @ stretch.T) @ basis."""
        projection = Projection(self._design, self._kept)
        self._basis, self._stretch = projection.basis, np.empty((len(projection.basis), 0))
        self._row_leverage, self._row_freedom = projection.leverages(), projection.freedom

    def _weigh_units(self) -> None:
        self._leverage, self._pairs = self._row_leverage, 0.0
        n_units = n_rows = int(np.count_nonzero(self._kept))
        if not self._rows_are_units:
            sizes = self._sum @ self._kept
            # What the basis takes of a unit's common residual, or of its rows' where it takes all.
            sums = self._sum @ (self._basis * self._kept).T
            common = (squared_norms(sums) + squared_norms(sums @ self._stretch)) * reciprocal(sizes)
            by_row = self._sum @ self._row_leverage * reciprocal(sizes)
            self._leverage = np.where(common < _SINGLED_OUT, common, by_row)
            n_units, self._pairs = int(np.count_nonzero(sizes)), sizes @ (sizes - 1) / n_rows
        self.freedom = min(self._row_freedom - 1, n_units - 1)

    def residuals(self, values: Features) -> Floats:
        """What the covariates leave of each column, at unit length; 0 if nothing is left."""
        # Subtracting a row first makes a constant column exactly zero.
        rows = np.subtract(values, values[np.argmax(self._kept)], dtype=np.float64, order="F").T
        gaps = np.flatnonzero(~self._kept)
        rows[:, gaps] = 0
        before, coordinates = squared_norms(rows), rows @ self._basis.T
        rows -= np.dot(coordinates + coordinates @ self._stretch @ self._stretch.T, self._basis)
        rows[:, gaps] = 0
        after = squared_norms(rows)
        rows *= reciprocal(np.sqrt(after) * (after > _EXPLAINED**2 * before))[:, None]
        return rows.T

    def contributions(self, x: Floats, y: Floats) -> tuple[Floats, Floats]:
        """The correlations r of `residuals` x and y, and each unit's share of their error.

        x is (rows, columns), and y has one column or as many. The shares are (units, columns),
        and their norm is the standard error of r as a slope.
        """
        r, shares, usual, _ = self._errors(x, y)
        return r, shares * np.sqrt(np.maximum(usual * reciprocal(squared_norms(shares.T)), 1))

    def test(self, x: Floats, y: Floats) -> tuple[Floats, Floats, Floats]:
        """r, its t statistic, and the two-sided p-value.

        A column that rests on a few units has only as many degrees of freedom (Satterthwaite's).
        """
        r, shares, usual, squares = self._errors(x, y)
        sandwich = squared_norms(shares.T)
        t = r / np.maximum(np.sqrt(np.maximum(usual * (sandwich > 0), sandwich)), _EXPLAINED)
        freedom = np.clip(reciprocal(squared_norms(squares.T)), 1, self.freedom)
        return r.clip(-1, 1), t, 2 * special.stdtr(freedom, -np.abs(t))

    def _errors(self, x: Floats, y: Floats) -> tuple[Floats, Floats, Floats, Floats]:
        """r, each unit's term of the sandwich, the usual variance, and each unit's share of x."""
        shares, squares = self._per_unit(x * y), self._per_unit(x * x)
        r = shares.sum(axis=0)
        free = 1 - squares
        free *= 1 - self._leverage[:, None]
        shares -= r * squares
        shares /= np.sqrt(np.maximum(free, _LEAST_FREE**2, out=free), out=free)
        usual = (1 - np.minimum(r**2, 1)) / self._row_freedom * self._design_effect(x, y)
        return r, shares, usual, squares

    def _per_unit(self, values: Floats) -> Floats:
        return values if self._rows_are_units else self._sum @ values

    def _design_effect(self, x: Floats, y: Floats) -> Floats | float:
        """The growth in variance if y is equally correlated between any two rows of a unit."""
        if not self._pairs:
            return 1.0
        within = ((np.square(self._sum @ y).sum(axis=0) - 1) / self._pairs).clip(0, 1)
        return 1 + within * (np.square(self._sum @ x).sum(axis=0) - 1)
