"""ComBat (Johnson, Li and Rabinovic): removing each site's shift and scale from the features.

A feature is its covariates' line, plus a site's shift, plus noise on the site's scale. Shifts and
scales are shrunk towards those of the site's other features, by empirical Bayes.
"""

from dataclasses import dataclass
from typing import Annotated, Self

import numpy as np

from fasmtfl.core.arrays import Features, Floats, Indices, Mask, reciprocal
from fasmtfl.core.chunks import column_chunks
from fasmtfl.core.columns import standardized
from fasmtfl.core.patterns import Projection
from fasmtfl.core.stored import Key
from fasmtfl.study.data import Study
from fasmtfl.study.preparation.covariates import site_numbers
from fasmtfl.study.preparation.step import Step

_FEWEST_FEATURES = 3  # to learn a prior from
_CONSTANT = 1e-12  # a site's variance, as a share of the feature's mean square
_ROUNDS = 30


@dataclass(frozen=True)
class Harmonization(Step, kind="harmonization"):
    """Keeps the covariates' effects, and never reads a score. An unknown site stays as it is.

    A cell becomes line + (cell - line - shift) * factor, where the line is that of the covariates.
    """

    site_columns: Annotated[Indices, Key("site_columns", "marks", indexes="columns")]
    covariates: Annotated[Indices, Key("covariates", "kept", indexes="columns")]
    intercepts: Annotated[Floats, Key("intercepts", "columns")]
    slopes: Annotated[Floats, Key("slopes", "kept columns")]
    shifts: Annotated[Floats, Key("shifts", "sites columns")]  # the last is for unknown sites
    factors: Annotated[Floats, Key("factors", "sites columns")]

    @classmethod
    def fit(cls, training: Study) -> Self:
        marks, n_columns = training.site_columns, len(training.features)
        kept = np.setdiff1d(training.covariates, marks)
        numbers = site_numbers(training.X, marks)
        sites = np.unique(numbers[numbers >= 0])
        lines = np.zeros((1 + len(kept), n_columns))
        shifts = np.zeros((len(marks) + 2, n_columns))
        factors = np.ones((len(marks) + 2, n_columns))
        if len(sites) > 1:
            rows = np.flatnonzero(numbers >= 0)
            regression = _Regression(
                numbers[rows] == sites[:, None], training.X[np.ix_(rows, kept)]
            )
            found = np.empty((4, len(sites), n_columns))
            for part in column_chunks(n_columns, len(rows)):
                lines[:, part], found[..., part] = regression.describe(training.X[rows, part])
            # A feature that is constant at a site, as a rare lesion is, has no scale there.
            varies = (found[2] > 0).all(axis=0)
            varies[training.covariates] = False
            cells = sites[:, None], np.flatnonzero(varies)
            shifts[cells], factors[cells] = _shrink(*found[..., varies])
        return cls(marks, kept, lines[0], lines[1:], shifts, factors)

    def __post_init__(self) -> None:
        if len(self.shifts) != len(self.site_columns) + 2:
            raise ValueError("the harmonization is for another number of sites")

    def apply(self, X: Features) -> None:
        numbers, Z = site_numbers(X, self.site_columns), X[:, self.covariates]
        for part in column_chunks(X.shape[1], len(X)):
            shifts, factors = self.shifts[numbers, part], self.factors[numbers, part]
            left = X[:, part] - self.intercepts[part] - Z @ self.slopes[:, part]
            X[:, part] += left * (factors - 1) - shifts * factors


class _Regression:
    """Least squares of features on the sites and covariates. `members` is (sites, rows)."""

    def __init__(self, members: Mask, Z: Features) -> None:
        self._members, self._Z = members.astype(np.float64), Z.astype(np.float64)
        scaled = standardized(np.column_stack([self._members[1:].T, self._Z]))
        inverse = Projection(scaled.read_design()).inverse[1:] * scaled.factor[:, None]
        self._to_slopes = inverse[len(members) - 1 :]

    def describe(self, X: Features) -> tuple[Floats, Floats]:
        """The lines; and by site the counts, means, sums of squares and the pooled variance."""
        members, observed = self._members, ~np.isnan(X)
        X, counts = np.where(observed, X, 0).astype(np.float64), members @ observed
        # For the slopes alone, a gap is its site's mean.
        slopes = self._to_slopes @ np.where(
            observed, X, members.T @ (members @ X * reciprocal(counts))
        )
        left = (X - self._Z @ slopes) * observed
        means, share = members @ left * reciprocal(counts), reciprocal(counts.sum(axis=0))
        squares = members @ np.square((left - members.T @ means) * observed)
        raw = members @ np.square(X)
        squares *= raw - np.square(members @ X) * reciprocal(counts) > _CONSTANT * raw
        intercepts, pooled = left.sum(axis=0) * share, squares.sum(axis=0) * share
        by_site = np.broadcast_arrays(counts, means - intercepts, squares, pooled)
        return np.vstack([intercepts, slopes]), np.array(by_site)


def _shrink(
    counts: Floats, means: Floats, squares: Floats, pooled: Floats
) -> tuple[Floats, Floats]:
    """(sites, features) shifts and factors, under a normal and an inverse gamma prior."""
    unit = np.sqrt(pooled)
    own_shifts, squares = means / unit, squares / pooled
    shifts, variances = own_shifts, squares / (counts - 1)
    if counts.shape[1] >= _FEWEST_FEATURES:
        (centre, spread), (typical, scatter) = _prior(shifts), _prior(variances)
        # The prior's shape and scale, both times `scatter`, which may be 0.
        shape, scale = 2 * scatter + typical**2, typical * (scatter + typical**2)
        for _ in range(_ROUNDS):
            weight = spread * counts
            shifts = (weight * own_shifts + variances * centre) / (weight + variances)
            about_shifts = squares + counts * (own_shifts - shifts) ** 2
            variances = (scatter * about_shifts / 2 + scale) / (scatter * (counts / 2 - 1) + shape)
    return shifts * unit, variances**-0.5


def _prior(values: Floats) -> tuple[Floats, Floats]:
    return values.mean(axis=1, keepdims=True), values.var(axis=1, ddof=1, keepdims=True)
