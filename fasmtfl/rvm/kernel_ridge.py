"""Tuned kernel ridge regression: the dense baseline."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from fasmtfl.base import Floats, check_choice
from fasmtfl.folds import make_folds
from fasmtfl.parallel import single_threaded_blas
from fasmtfl.rvm.kernels import Kernel, linear_kernel, rbf_kernel, rbf_predict
from fasmtfl.rvm.model import KernelRegressor, Prepared, pool_folds
from fasmtfl.rvm.ridge import cross_validate_ridge, fit_ridge, penalty_grid
from fasmtfl.rvm.scores import Scores


class KernelRidgeCV(KernelRegressor):
    """Ridge regression in a linear or RBF kernel, with one cross-validated penalty per score.

    Each score is fitted on its own observed rows, independently of the others.

    Parameters
    ----------
    kernel : "linear" or "rbf"
    gamma : float, optional
        The RBF kernel is exp(-gamma * squared distance). The default is one over the mean
        squared distance between training rows.
    covariates : list of names or indices, optional
        Columns of X that enter linearly, unpenalised and outside the kernel.
    standardize : bool
        Scale each feature to unit variance over the rows given to `fit`.
    cv : int, splitter or list of (train, test)
    n_jobs : int, optional
        Folds solved at once.
    random_state : int or None
        Shuffles the rows when `cv` is a count; None keeps their order.

    Attributes
    ----------
    alpha_ : (scores,)
        The chosen penalties, as scikit-learn's `Ridge` and `KernelRidge` define them.
    cv_results_ : dict
        `alpha` (penalties,) and `mean_error` (scores, penalties): the validation mean squared
        error, as a share of the variance that the covariates leave.
    coef_, standardized_coef_ : (scores, columns of X)
        Linear kernel only: weights in the original units, and in sd of score per sd of column.
    intercept_ : (scores,)
    dual_coef_, training_vectors_, gamma_, covariate_coef_
        RBF kernel only. `training_vectors_` holds every training subject's scaled features.
    """

    def __init__(
        self,
        *,
        kernel: str = "linear",
        gamma: float | None = None,
        covariates: Any = None,
        standardize: bool = True,
        cv: Any = 5,
        n_jobs: int | None = None,
        random_state: int | None = 0,
    ) -> None:
        self.kernel = kernel
        self.gamma = gamma
        self.covariates = covariates
        self.standardize = standardize
        self.cv = cv
        self.n_jobs = n_jobs
        self.random_state = random_state

    def fit(self, X: ArrayLike, y: ArrayLike, groups: ArrayLike | None = None) -> Self:
        """Tune and fit. NaN in y is a missing score; rows of one group share a fold."""
        self.fit_out_of_fold(X, y, groups)
        return self

    def fit_out_of_fold(
        self, X: ArrayLike, y: ArrayLike, groups: ArrayLike | None = None
    ) -> Floats:
        """Fit, and return the folds' (rows, scores) predictions at the chosen penalties."""
        check_choice("kernel", self.kernel, ("linear", "rbf"))
        data = self._prepare(X, y, groups)
        folds = make_folds(self.cv, len(data.Y), groups, seed=self.random_state)
        with single_threaded_blas:
            if self.kernel == "linear":
                kernel, units = linear_kernel(data.features), data.unit**2
            else:
                kernel, gamma = rbf_kernel(data.features, self._scaled_gamma(data))
                self.scaled_gamma_, self.gamma_, units = gamma, gamma / data.unit**2, 1
            scores, penalties = Scores(data.Y, data.design), penalty_grid(kernel)
            errors, predictions = cross_validate_ridge(
                kernel, scores, penalties, folds, self.n_jobs
            )
            # Of penalties that differ only by rounding, the strongest.
            chosen = np.argmax(errors <= errors.min(axis=1, keepdims=True) * (1 + 1e-10), axis=1)
            self._store(data, kernel, scores, fit_ridge(kernel, scores, penalties[chosen]))
        self.alpha_ = self._like_y(penalties[chosen] * units)
        self.cv_results_ = {"alpha": penalties * units, "mean_error": errors}
        at_chosen = [fold[np.arange(len(chosen)), chosen].T for fold in predictions]
        targets = pool_folds(folds, at_chosen, len(data.Y))
        return targets * scores.scale + data.design @ scores.baseline.T

    def _store(self, data: Prepared, kernel: Kernel, scores: Scores, solved: Floats) -> None:
        coefficients = scores.design_coefficients(solved @ kernel.matrix.T)
        if kernel.linear:
            weights = solved if kernel.factored else data.features.combine_rows(solved)
            self._store_linear(data, weights, coefficients)
        else:
            self._store_design(data, coefficients)
            self.dual_coef_ = self._like_y(solved, axis=0)
            self.training_vectors_ = data.features.read()

    def predict(self, X: ArrayLike) -> Floats:
        """Predicted scores: (rows, scores), or (rows,) after a fit on a 1-D y."""
        values = self._check_new_rows(X)
        with single_threaded_blas:
            if hasattr(self, "coef_"):
                return self._like_y(self._predict_linear(values))
            features, _ = self._columns(values)
            predicted = rbf_predict(
                features, self.training_vectors_, self.scaled_gamma_, np.atleast_2d(self.dual_coef_)
            )
            return self._like_y(predicted + self._predict_design(values))
