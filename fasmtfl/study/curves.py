"""What the covariates do to the scores beyond a straight line.

Every named model is fitted to what these curves leave, so none has to borrow a curve from the
features, and none is set against a baseline that knows more of the covariates than it does.
"""

from dataclasses import dataclass
from typing import Annotated

import numpy as np

from fasmtfl.core.arrays import Features, Floats, Indices, reciprocal
from fasmtfl.core.folds import make_folds
from fasmtfl.core.scores import AdjustedScores, score_spread
from fasmtfl.core.stored import Key, Stored
from fasmtfl.kernel.kernels import FactoredKernel
from fasmtfl.kernel.ridge_path import falling_penalties, fit_ridge, validate_ridge
from fasmtfl.study.covariate_terms import Terms
from fasmtfl.study.data import Study

_FOLDS = 5
_FEWEST_PEOPLE = 20
_SMOOTHNESS = 1.5  # a term is scaled down by this power of its order
_CLEAR_GAIN = 4  # in twice the log likelihood out of fold; chance seldom gives as much


@dataclass(frozen=True)
class Curves(Stored, kind="curves"):
    """A smooth function of the covariates for each score; 0 for one that shows no curve."""

    covariates: Annotated[Indices, Key("covariates", "covariates", indexes="columns")]
    terms: Annotated[Terms, Key("terms")]
    coef: Annotated[Floats, Key("coef", "scores terms")]
    spread_left: Annotated[Floats, Key("spread_left", "scores")]  # as a share of the score's

    def predict(self, X: Features) -> Floats:
        """(rows, scores) values, for prepared rows."""
        return self.terms.read(X[:, self.covariates]) @ self.coef.T


def fit_curves(training: Study, rows: Indices, Ys: list[Floats]) -> list[Curves | None]:
    """For each of `Ys` in place of the scores, by ridge regression. None if no score has a curve.

    `training` is prepared, and only these `rows` of it are used.
    """
    if not len(training.covariates):
        return [None] * len(Ys)
    study = training.without_features().take(rows)
    if study.n_units < _FEWEST_PEOPLE:
        return [None] * len(Ys)
    terms, Y = Terms.fit(study), np.hstack(Ys)[rows]
    values, linear = terms.read(study.X), terms.orders <= 1
    if linear.all():
        return [None] * len(Ys)
    scores, weights = AdjustedScores(Y, values[:, linear]), terms.orders[~linear] ** -_SMOOTHNESS
    kernel = FactoredKernel(values[:, ~linear] * weights, linear=True)
    penalties = falling_penalties(kernel.trace, len(weights), decades_below=3, per_decade=2)
    folds = make_folds(_FOLDS, len(Y), study.groups, seed=0)
    errors = validate_ridge(kernel, scores, penalties, folds).errors()
    counts = np.array([len(np.unique(study.units[rows])) for rows in ~np.isnan(Y.T)])
    is_curved = errors[:, 0] > errors.min(axis=1) * np.exp(_CLEAR_GAIN / np.maximum(counts, 1))
    if not is_curved.any():
        return [None] * len(Ys)
    solved = fit_ridge(kernel, scores, penalties)[np.arange(len(errors)), errors.argmin(axis=1)]
    solved = np.where(is_curved[:, None], solved * scores.scale[:, None], 0)
    # The straight line stays for the estimator to fit.
    straight = scores.design_coefficients(solved @ kernel.matrix.T) - scores.baseline
    coef = np.hstack([straight, solved * weights])
    left = score_spread(Y - values @ coef.T) * reciprocal(score_spread(Y))
    return [
        Curves(training.covariates, terms, coef[own], left[own]) if is_curved[own].any() else None
        for own in np.split(np.arange(len(coef)), len(Ys))
    ]
