"""The sufficient statistics of one fit, and the way back from the solver's weights."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fasmtfl.core.arrays import Features, Floats, Indices, Mask, reciprocal
from fasmtfl.core.forms import LinearForm, standardize_coef
from fasmtfl.core.moments import Moments, products
from fasmtfl.core.scores import score_moments
from fasmtfl.fas.stand_in import StandIn
from fasmtfl.fas.training_set import Patterns, TrainingSet

_ROUNDING = 1e-11  # of a correlation


@dataclass(frozen=True)
class Problem:
    """Scaled scores on scaled columns, with the intercept and covariates projected out."""

    X: Features
    training: TrainingSet
    patterns: Patterns
    stand_in: StandIn | None
    pattern: Indices  # of each score
    scores: Moments
    score_unit: Floats  # what the scores were divided by
    explained: Floats  # (scores, covariates): the scores on the covariates' part of the basis
    correlations: Floats  # (scores, columns): X'Y
    sum_of_squares: float  # ||Y||^2
    null_objective: float  # half the squared norm of the centred scores: the unit of `tol`
    lambda_max: float  # the least lambda1 that selects nothing, when there is no graph term

    @property
    def learned(self) -> Mask:
        """The scores that have a value among the training rows."""
        return self.patterns.totals[self.pattern] > 0

    @cached_property
    def _units(self) -> Floats:
        return self.score_unit[:, None] * self.training.features.factor

    @cached_property
    def _means(self) -> Floats:
        return self.patterns.means[self.pattern]

    def forms(self, weights: Floats) -> LinearForm:
        """The models in original units, stacked like the (points, scores, columns) `weights`."""
        coefs = weights * self._units
        patterns, pattern = self.patterns, self.pattern
        if len(self.training.covariates):
            by_features = np.einsum("kqj,ikj->ikq", patterns.loadings[pattern], coefs)
            left = self.explained * self.score_unit[:, None] - by_features
            coefs[..., self.training.covariates.index] = np.einsum(
                "kcq,ikq->ikc", patterns.to_slopes[pattern], left
            )
        return LinearForm.through(coefs, self._means, self.scores.mean)

    def weights(self, coef: Floats) -> Floats:
        """The solver's weights for (scores, columns) coefficients."""
        return coef * reciprocal(self._units)

    def standardized(self, coefs: Floats) -> Floats:
        """Coefficients in standard deviations of the score per standard deviation of the column."""
        return standardize_coef(coefs, self.training.spread, self.scores.spread)


def build_problem(
    X: Features,
    training: TrainingSet,
    patterns: Patterns,
    stand_in: StandIn | None,
    pattern: Indices,
    Y: Floats,
    standardize: bool,
) -> Problem:
    """Add the scores to what is known of X."""
    moments = score_moments(Y, training.weights)
    unit = moments.spread if standardize else np.sign(moments.spread)
    roots = patterns.roots[pattern]
    scores = np.subtract(Y.T, moments.mean[:, None], order="C")
    scores[np.isnan(scores)] = 0
    scores *= reciprocal(unit)[:, None]
    scores *= roots
    null_objective = float(np.vdot(scores, scores)) / 2

    # Centring again removes the mean's rounding error, which the uncentred X would magnify.
    basis = patterns.basis[pattern]
    explained = basis @ scores[:, :, None]
    scores -= (explained.mT @ basis)[:, 0]
    sum_of_squares = float(np.vdot(scores, scores))
    scores *= roots
    correlations = products(scores, X)
    correlations *= training.features.factor
    if len(training.covariates):
        # What is left of a feature that the covariates explain is rounding error, not signal.
        least = _ROUNDING**2 * null_objective * training.squared_norms
        correlations[np.square(correlations) < least] = 0
    lambda_max = math.sqrt(np.square(correlations).sum(axis=0).max())
    return Problem(
        X, training, patterns, stand_in, pattern, moments, unit, explained[:, 1:, 0],
        correlations, sum_of_squares, null_objective, lambda_max,
    )  # fmt: skip
