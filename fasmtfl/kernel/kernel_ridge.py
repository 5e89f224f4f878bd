"""Tuned kernel ridge regression: the dense baseline."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Annotated, Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import clone

from fasmtfl.core.arrays import Floats
from fasmtfl.core.estimator import TunedRegressor
from fasmtfl.core.folds import Fold, make_folds
from fasmtfl.core.forms import KernelExpansion, standardize_coef
from fasmtfl.core.parallel import single_threaded_blas
from fasmtfl.core.scores import AdjustedScores, score_spread
from fasmtfl.core.stored import Key
from fasmtfl.core.training import Training
from fasmtfl.kernel.base import KernelRegressor
from fasmtfl.kernel.data import KernelData
from fasmtfl.kernel.kernels import Kernel, linear_kernel, rbf_kernel
from fasmtfl.kernel.ridge_path import fit_ridge, penalty_grid, validate_ridge

_SCORES_AT_ONCE = 128
_TIE = 1e-10  # relative difference of two validation errors


@dataclass(frozen=True)
class _Shared:
    """All that depends on X alone."""

    data: KernelData
    folds: list[Fold]
    kernel: Kernel
    gamma: float  # of an RBF kernel, on the scaled features


class KernelRidgeCV(KernelRegressor, TunedRegressor, kind="KernelRidgeCV"):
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

    alpha_: Annotated[Floats, Key("alpha", "y")]
    cv_results_: Annotated[dict[str, Floats], Key("cv_results")]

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

    @property
    def training_vectors_(self) -> Floats:
        """(rows, features): the scaled features of the training subjects."""
        return self._expansion.vectors

    @property
    def dual_coef_(self) -> Floats:
        """(scores, rows) weights of the kernel's columns."""
        return self._like_y(self._expansion.dual[0], axis=0)

    def tuned_settings(self) -> dict[str, Any]:
        return {"alpha": self.alpha_} | super().tuned_settings()

    def fit_out_of_fold(
        self, X: ArrayLike, y: ArrayLike, groups: ArrayLike | None = None
    ) -> Floats:
        """Fit, and return the folds' (rows, scores) predictions at the chosen penalties."""
        training = self._start_fit(X, y, self.covariates, groups)
        with single_threaded_blas:
            return self._fit_together([self], [training.Y], self._share(training))

    def fit_each(
        self, X: ArrayLike, ys: Iterable[ArrayLike], groups: ArrayLike | None = None
    ) -> Iterator[Self]:
        """Yield a fitted clone for each y, sharing what depends on X alone."""
        remaining, batch_size, shared = iter(ys), 1, None
        while batch := list(islice(remaining, batch_size)):
            models = [clone(self) for _ in batch]
            checked = [
                model._start_fit(X, y, self.covariates, groups)
                for model, y in zip(models, batch, strict=True)
            ]
            with single_threaded_blas:
                shared = shared or self._share(checked[0])
                self._fit_together(models, [training.Y for training in checked], shared)
            yield from models
            batch_size = max(1, _SCORES_AT_ONCE // models[0].n_scores_)

    def _share(self, training: Training) -> _Shared:
        self._check_kernel("linear", "rbf")
        data = KernelData.of(training, self.standardize)
        folds = make_folds(self.cv, len(training.Y), training.groups, seed=self.random_state)
        if self.kernel == "linear":
            return _Shared(data, folds, linear_kernel(data.features), 0)
        return _Shared(data, folds, *rbf_kernel(data.features, self._scaled_gamma(data), False))

    def _fit_together(self, models: list[Self], Ys: list[Floats], shared: _Shared) -> Floats:
        """Fit each model to its scores; return the out-of-fold predictions of them all."""
        data, kernel, folds = shared.data, shared.kernel, shared.folds
        scores, grid = AdjustedScores(np.hstack(Ys), data.design), penalty_grid(kernel)
        validation = validate_ridge(kernel, scores, grid, folds, self.n_jobs)
        errors = validation.errors()
        # Of penalties that differ only by rounding, the strongest.
        chosen = np.argmax(errors <= errors.min(axis=1, keepdims=True) * (1 + _TIE), axis=1)
        distinct, position = np.unique(chosen, return_inverse=True)
        solved = fit_ridge(kernel, scores, grid[distinct])[np.arange(len(chosen)), position]
        solved *= scores.scale[:, None]
        of_design = scores.design_coefficients(solved @ kernel.matrix.T)
        if kernel.linear:
            solved, grid = kernel.feature_weights(solved, data.features), grid * data.unit**2
        else:
            scaling, vectors = data.features.scaling, data.features.read()
        owned = np.split(
            np.arange(len(chosen)), np.cumsum([Y.shape[1] for Y in Ys[:-1]], dtype=int)
        )
        for model, Y, own in zip(models, Ys, owned, strict=True):
            model.alpha_ = model._like_y(grid[chosen[own]])
            model.cv_results_ = {"alpha": grid, "mean_error": errors[own]}
            if kernel.linear:
                model._keep_linear(data, data.linear_form(of_design[own], solved[own]), Y)
            else:
                expansion = KernelExpansion.single(scaling, vectors, solved[own], shared.gamma)
                model._keep_nonlinear(data.linear_form(of_design[own]), expansion)
                slopes = model.function_.mean_slopes(data.features.X)
                model.feature_weights_ = standardize_coef(slopes, data.spread, score_spread(Y))
                model.gamma_ = shared.gamma / data.unit**2
            model.converged_ = True
        return scores.restore(validation.out_of_fold(chosen[:, None])[:, 0].T)
