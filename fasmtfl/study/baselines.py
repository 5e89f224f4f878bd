"""The first paper's single-score lasso, and the model that uses no brain measure."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import Annotated, Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import clone
from sklearn.utils import Tags

from fasmtfl.core.arrays import Floats
from fasmtfl.core.columns import Columns
from fasmtfl.core.estimator import FunctionRegressor, TunedRegressor
from fasmtfl.core.folds import Fold, make_folds
from fasmtfl.core.forms import Function, LinearForm, standardize_coef
from fasmtfl.core.moments import column_moments
from fasmtfl.core.parallel import single_threaded_blas
from fasmtfl.core.scores import AdjustedScores, score_spread
from fasmtfl.core.shared import Shared
from fasmtfl.core.stored import Key
from fasmtfl.core.training import Training
from fasmtfl.fas.estimators import FASMTFLCV
from fasmtfl.fas.params import NO_GRAPH_OR_RIDGE
from fasmtfl.fas.tuner import Tuner


class CovariateRegression(FunctionRegressor, kind="CovariateRegression"):
    """Least squares on the `covariates` (names or indices), and the mean if there are none.

    Fitting sets `intercept_`, and `coef_` and `standardized_coef_`, which are 0 in other columns.
    """

    def __init__(self, *, covariates: Any = None) -> None:
        self.covariates = covariates

    def fit(self, X: ArrayLike, y: ArrayLike, groups: ArrayLike | None = None) -> Self:
        """Fit each score on its observed rows. Nothing is tuned, so `groups` has no effect."""
        data = self._start_fit(X, y, self.covariates, groups)
        moments = column_moments(data.X)
        covariates = Columns.centred(data.X, moments).take(data.covariates)
        with single_threaded_blas:
            fit = AdjustedScores(data.Y, covariates.read_design()).baseline
        form = LinearForm.of_scaled(fit[:, 0], (covariates, fit[:, 1:]))
        self.function_ = Function(form)
        self.feature_weights_ = standardize_coef(form.coef, moments.spread, score_spread(data.Y))
        self.converged_ = True
        return self

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.regressor_tags.poor_score = True
        return tags


class SeparateLassoCV(FunctionRegressor, TunedRegressor, kind="SeparateLassoCV"):
    """A lasso for each score, with its own penalty tuned by cross-validation.

    The arguments are those of `FASMTFLCV`. Fitting sets `coef_`, `standardized_coef_`,
    `intercept_`, `lambda1_` (one per score) and `converged_`.
    """

    lambda1_: Annotated[Floats, Key("lambda1", "y")]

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

    def tuned_settings(self) -> dict[str, Any]:
        return {"lambda1": self.lambda1_}

    def fit_sharing(
        self, X: ArrayLike, y: ArrayLike, groups: ArrayLike | None, shared: Shared
    ) -> Floats:
        data = self._start_fit(X, y, self.covariates, groups)
        inner = Tuner.of(shared, data, self.cv, self.n_jobs).folds
        pairs = [(self._lasso(data), _tunable(score, inner)) for score in data.Y.T]
        folds = [lasso.fit_folds(data.X, score, data.groups, shared) for lasso, score in pairs]
        self._keep([lasso for lasso, _ in pairs])
        return np.hstack([each.predictions for each in folds])

    def fit_each(
        self, X: ArrayLike, ys: Iterable[ArrayLike], groups: ArrayLike | None = None
    ) -> Iterator[Self]:
        """Yield a fitted clone for each y, sharing what depends on X alone."""
        pairs = [(clone(self), y) for y in ys]
        checked = [model._start_fit(X, y, self.covariates, groups) for model, y in pairs]
        inner = make_folds(self.cv, len(checked[0].Y), checked[0].groups)
        scores = (_tunable(y, inner) for data in checked for y in data.Y.T)
        lassos = self._lasso(checked[0]).fit_each(checked[0].X, scores, groups)
        for model, _ in pairs:
            model._keep(list(islice(lassos, model.n_scores_)))
            yield model

    def _lasso(self, data: Training) -> FASMTFLCV:
        settings = {"standardize": self.standardize, "cv": self.cv, "n_jobs": self.n_jobs}
        return FASMTFLCV(covariates=data.covariates, **settings, **NO_GRAPH_OR_RIDGE)

    def _keep(self, fits: Sequence[FASMTFLCV]) -> None:
        coef, intercept = zip(*((fit.coef_, fit.intercept_) for fit in fits), strict=True)
        self.function_ = Function(LinearForm(np.array(coef), np.array(intercept)))
        self.feature_weights_ = np.array([fit.standardized_coef_ for fit in fits])
        self.lambda1_ = self._like_y(np.array([fit.lambda1_ for fit in fits]))
        self.converged_ = all(fit.converged_ for fit in fits)


def _tunable(y: Floats, folds: list[Fold]) -> Floats:
    """The score; or its mean in every row, if no fold has values both to learn from and to test."""
    observed = ~np.isnan(y)
    if any(observed[train].any() and observed[test].any() for train, test in folds):
        return y
    return np.full(len(y), y[observed].mean())
