"""The first paper's single-score lasso, and the model that uses no brain measure."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from fasmtfl.base import Features, Floats, ScoreRegressor
from fasmtfl.fas.estimators import FASMTFLCV
from fasmtfl.parallel import single_threaded_blas


def least_squares(Z: Features, Y: Floats) -> tuple[Floats, Floats]:
    """Weights (scores, columns) and intercepts, each score fitted on its observed rows.

    Of equally good weights, it gives the smallest on standardised columns.
    """
    coef, intercept = np.zeros((Y.shape[1], Z.shape[1])), np.empty(Y.shape[1])
    for k, rows in enumerate(~np.isnan(Y.T)):
        design, y = Z[rows].astype(np.float64), Y[rows, k]
        centre, varies = design.mean(axis=0), np.ptp(design, axis=0) > 0
        if varies.any():
            centred = design[:, varies] - centre[varies]
            scale = centred.std(axis=0)
            coef[k, varies] = np.linalg.lstsq(centred / scale, y - y.mean(), rcond=1e-9)[0] / scale
        intercept[k] = y.mean() - centre @ coef[k]
    return coef, intercept


class _LinearModel(ScoreRegressor):
    coef_: Floats
    intercept_: Floats

    def predict(self, X: ArrayLike) -> Floats:
        """The predicted scores: (rows, scores), or (rows,) after a fit on a 1-D y."""
        values = self._check_new_rows(X)
        used = np.flatnonzero(np.atleast_2d(self.coef_).any(axis=0))
        return values[:, used] @ self.coef_[..., used].T + self.intercept_


class CovariateRegression(_LinearModel):
    """Least squares on the `covariates` (names or indices), and the mean if there are none.

    Fitting sets `coef_`, which is zero in every other column, and `intercept_`.
    """

    def __init__(self, *, covariates: Any = None) -> None:
        self.covariates = covariates

    def fit(self, X: ArrayLike, y: ArrayLike, groups: ArrayLike | None = None) -> Self:
        """Fit each score on its observed rows. Nothing is tuned, so `groups` has no effect."""
        data = self._check_training(X, y, groups=groups)
        coef = np.zeros((self.n_scores_, self.n_features_in_))
        with single_threaded_blas:
            coef[:, data.covariates], intercept = least_squares(data.X[:, data.covariates], data.Y)
        self.coef_, self.intercept_ = self._like_y(coef, 0), self._like_y(intercept)
        return self

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.regressor_tags.poor_score = True
        return tags


class SeparateLassoCV(_LinearModel):
    """A lasso for each score, with its own penalty tuned by cross-validation.

    The arguments are those of `FASMTFLCV`. Fitting sets `coef_`, `standardized_coef_`,
    `intercept_`, `lambda1_` (one per score) and `converged_`.
    """

    def __init__(
        self,
        *,
        covariates: Any = None,
        standardize: bool = True,
        cv: Any = 5,
        n_jobs: int | None = None,
    ) -> None:
        self.covariates = covariates
        self.standardize = standardize
        self.cv = cv
        self.n_jobs = n_jobs

    def fit(self, X: ArrayLike, y: ArrayLike, groups: ArrayLike | None = None) -> Self:
        """Tune and fit each score on its observed rows. No fold splits one of the `groups`."""
        data = self._check_training(X, y, groups=groups)
        lasso = FASMTFLCV(lambda2s=[0], ridges=[0], **self.get_params())
        lasso.set_params(covariates=data.covariates)
        fits = list(lasso.fit_each(data.X, list(data.Y.T), groups))
        for name in ("coef_", "standardized_coef_", "intercept_", "lambda1_"):
            setattr(self, name, self._like_y(np.array([getattr(fit, name) for fit in fits]), 0))
        self.converged_ = all(fit.converged_ for fit in fits)
        return self
