"""The scores' means and spreads, and what the covariates leave of them."""

from dataclasses import dataclass

import numpy as np

from fasmtfl.core.arrays import Floats, Indices, Mask, reciprocal, squared_norms
from fasmtfl.core.moments import Moments, column_moments
from fasmtfl.core.patterns import Projection, find_patterns

# A spread this far below the values themselves is what rounding leaves of a constant.
_ROUNDING = 1e-13


def _beyond_rounding(spread: Floats, of: Moments) -> Floats:
    return spread * (spread > _ROUNDING * np.hypot(*of))


def score_moments(Y: Floats, weights: Floats | None = None) -> Moments:
    """Each score's mean and standard deviation over its observed rows; 0 for a constant's."""
    if not np.isnan(Y).any():
        moments = column_moments(Y, weights)
    else:
        observed, pattern = find_patterns(Y)
        moments = Moments(*np.zeros((2, Y.shape[1])))
        for number, rows in enumerate(observed):
            own = pattern == number
            if rows.any():
                found = column_moments(Y[:, own][rows], None if weights is None else weights[rows])
                moments.mean[own], moments.spread[own] = found
    return Moments(moments.mean, _beyond_rounding(moments.spread, moments))


def score_spread(Y: Floats) -> Floats:
    """The standard deviations of `score_moments`."""
    return score_moments(Y).spread


@dataclass(frozen=True)
class Pattern:
    """Scores that are observed on the same rows."""

    projection: Projection
    scores: Indices

    @property
    def observed(self) -> Mask:
        return self.projection.weights > 0


class AdjustedScores:
    """Training scores, split into a least-squares fit and residuals of unit variance.

    Y = design @ baseline.T + residuals.T * scale, on the observed cells. A score that the design
    explains wholly, such as a constant one, has a scale of 0. `population` is as for `Projection`.
    """

    def __init__(self, Y: Floats, design: Floats, population: Floats | None = None) -> None:
        self.Y, self.design = Y, design
        observed, pattern = find_patterns(Y)
        self.patterns = [
            Pattern(Projection(design, rows, population), np.flatnonzero(pattern == number))
            for number, rows in enumerate(observed)
            if rows.any()
        ]
        moments = score_moments(Y)
        centred = np.where(observed[pattern], Y.T - moments.mean[:, None], 0)
        self.baseline = np.zeros((Y.shape[1], design.shape[1]))
        self.residuals, variance = np.zeros(Y.T.shape), np.zeros(Y.shape[1])
        for each in self.patterns:
            projection, own = each.projection, each.scores
            self.baseline[own] = centred[own] @ projection.inverse.T
            if projection.freedom > 0:
                self.residuals[own] = projection.residuals(centred[own])
                variance[own] = squared_norms(self.residuals[own]) / projection.freedom
        self.baseline[:, 0] += moments.mean
        self.scale = _beyond_rounding(np.sqrt(variance), moments)
        self.residuals *= reciprocal(self.scale)[:, None]

    def varying_patterns(self) -> list[Pattern]:
        """The patterns, less the scores that leave a model nothing to explain."""
        return [
            Pattern(pattern.projection, varying)
            for pattern in self.patterns
            if len(varying := pattern.scores[self.scale[pattern.scores] > 0])
        ]

    def as_scores(self) -> Floats:
        """The residuals in the layout of Y, with its gaps."""
        return np.where(np.isnan(self.Y), np.nan, self.residuals.T)

    def restore(self, residuals: Floats) -> Floats:
        """(rows, scores) values on the scale of the residuals, in the scores' own units."""
        return residuals * self.scale + self.design @ self.baseline.T

    def adjust(self, values: Floats) -> Floats:
        """The inverse of `restore`."""
        return (values - self.design @ self.baseline.T) * reciprocal(self.scale)

    def design_coefficients(self, fitted: Floats) -> Floats:
        """(scores, design columns) that complete a function's (scores, rows) `fitted` values."""
        coefficients = self.baseline.copy()
        for pattern in self.patterns:
            coefficients[pattern.scores] -= fitted[pattern.scores] @ pattern.projection.inverse.T
        return coefficients
