"""Tuned kernel ridge regression: the dense baseline."""

from collections.abc import Iterable, Iterator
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
from fasmtfl.core.shared import Shared
from fasmtfl.core.stored import Key
from fasmtfl.core.training import Training
from fasmtfl.kernel.base import KernelRegressor
from fasmtfl.kernel.data import KernelData
from fasmtfl.kernel.kernels import Kernel, linear_kernel, rbf_kernel
from fasmtfl.kernel.ridge_choice import RidgeChoice, linear_choice_key
from fasmtfl.kernel.ridge_path import penalty_grid, validate_ridge

_SCORES_AT_ONCE = 128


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

    def fit_sharing(
        self, X: ArrayLike, y: ArrayLike, groups: ArrayLike | None, shared: Shared
    ) -> Floats:
        training = self._start_fit(X, y, self.covariates, groups)
        with single_threaded_blas:
            (data, folds), Y = self._split(training), training.Y
            if self.kernel == "linear":
                key = linear_choice_key(data.features, Y, folds)
                gamma = 0.0
                choice = shared.get(
                    key, lambda: self._choose(data, folds, linear_kernel(data.features), Y)
                )
            else:
                kernel, gamma = self._make_kernel(data)
                choice = self._choose(data, folds, kernel, Y)
            self._keep([self], [Y], data, gamma, choice)
        return choice.held_out.copy()

    def fit_each(
        self, X: ArrayLike, ys: Iterable[ArrayLike], groups: ArrayLike | None = None
    ) -> Iterator[Self]:
        """Yield a fitted clone for each y, sharing what depends on X alone."""
        remaining, batch_size, kernel = iter(ys), 1, None
        while batch := list(islice(remaining, batch_size)):
            models = [clone(self) for _ in batch]
            checked = [
                model._start_fit(X, y, self.covariates, groups)
                for model, y in zip(models, batch, strict=True)
            ]
            with single_threaded_blas:
                if kernel is None:
                    data, folds = self._split(checked[0])
                    kernel, gamma = self._make_kernel(data)
                Ys = [training.Y for training in checked]
                self._keep(
                    models, Ys, data, gamma, self._choose(data, folds, kernel, np.hstack(Ys))
                )
            yield from models
            batch_size = max(1, _SCORES_AT_ONCE // models[0].n_scores_)

    def _split(self, training: Training) -> tuple[KernelData, list[Fold]]:
        self._check_kernel("linear", "rbf")
        data = KernelData.of(training, self.standardize)
        return data, make_folds(self.cv, len(training.Y), training.groups, seed=self.random_state)

    def _make_kernel(self, data: KernelData) -> tuple[Kernel, float]:
        """With an RBF kernel's gamma, on the scaled features."""
        if self.kernel == "linear":
            return linear_kernel(data.features), 0
        return rbf_kernel(data.features, self._scaled_gamma(data), False)

    def _choose(
        self, data: KernelData, folds: list[Fold], kernel: Kernel, Y: Floats
    ) -> RidgeChoice:
        scores = AdjustedScores(Y, data.design)
        validation = validate_ridge(kernel, scores, penalty_grid(kernel), folds, self.n_jobs)
        return RidgeChoice.of(validation, kernel, data.features)

    def _keep(
        self,
        models: list[Self],
        Ys: list[Floats],
        data: KernelData,
        gamma: float,
        choice: RidgeChoice,
    ) -> None:
        """Give each model its scores' part of a choice for them all."""
        grid, chosen = choice.penalties, choice.chosen
        solved, of_design = choice.weights, choice.of_design
        if self.kernel == "linear":
            grid = grid * data.unit**2
        else:
            scaling, vectors = data.features.scaling, data.features.read()
        owned = np.split(
            np.arange(len(chosen)), np.cumsum([Y.shape[1] for Y in Ys[:-1]], dtype=int)
        )
        for model, Y, own in zip(models, Ys, owned, strict=True):
            model.alpha_ = model._like_y(grid[chosen[own]])
            model.cv_results_ = {"alpha": grid, "mean_error": choice.errors[own]}
            if self.kernel == "linear":
                model._keep_linear(data, data.linear_form(of_design[own], solved[own]), Y)
            else:
                expansion = KernelExpansion.single(scaling, vectors, solved[own], gamma)
                model._keep_nonlinear(data.linear_form(of_design[own]), expansion)
                slopes = model.function_.mean_slopes(data.features.X)
                model.feature_weights_ = standardize_coef(slopes, data.spread, score_spread(Y))
                model.gamma_ = gamma / data.unit**2
            model.converged_ = True
