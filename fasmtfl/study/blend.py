"""A weighted average of the sparse linear model and kernel models."""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from fasmtfl.base import Floats, ScoreRegressor
from fasmtfl.fas.estimators import FASMTFLCV
from fasmtfl.folds import make_folds
from fasmtfl.rvm.kernel_ridge import KernelRidgeCV
from fasmtfl.study.blend_weights import stacking_weights


class BlendCV(ScoreRegressor):
    """Tuned FAS-MTFL and kernel ridge models, averaged with weights learned for each score."""

    def __init__(
        self,
        *,
        covariates: Any = None,
        graph: Any = "correlation",
        standardize: bool = True,
        fas_params: Mapping[str, Any] | None = None,
        cv: Any = 5,
        n_jobs: int | None = None,
    ) -> None:
        self.covariates = covariates
        self.graph = graph
        self.standardize = standardize
        self.fas_params = fas_params
        self.cv = cv
        self.n_jobs = n_jobs

    def fit(self, X: ArrayLike, y: ArrayLike, groups: ArrayLike | None = None) -> Self:
        """Tune the parts and weigh them. NaN in y is a missing score; a group shares a fold."""
        self.fit_out_of_fold(X, y, groups)
        return self

    def fit_out_of_fold(
        self, X: ArrayLike, y: ArrayLike, groups: ArrayLike | None = None
    ) -> Floats:
        """Fit, and return the folds' blended (rows, scores) predictions."""
        data = self._check_training(X, y, groups=groups, check_finite=False)
        shared = {
            "covariates": data.covariates.tolist() or None,
            "standardize": self.standardize,
            "cv": make_folds(self.cv, len(data.Y), groups),
            "n_jobs": self.n_jobs,
        }
        self.linear_ = FASMTFLCV(graph=self.graph, **shared, **(self.fas_params or {}))
        self.kernels_ = [KernelRidgeCV(kernel=kernel, **shared) for kernel in ("linear", "rbf")]
        parts = [self.linear_, *self.kernels_]
        held_out = np.stack([part.fit_out_of_fold(data.X, data.Y, groups) for part in parts], -1)
        for part in parts:
            part.cv = len(shared["cv"])
        weights = stacking_weights(held_out, data.Y)
        self.components_ = ["fas", "ridge", "rbf"]
        self.weights_ = self._like_y(weights, axis=0)
        self.converged_ = self.linear_.converged_
        return np.vecdot(held_out, weights)

    def predict(self, X: ArrayLike) -> Floats:
        """Predicted scores: (rows, scores), or (rows,) after a fit on a 1-D y."""
        values = self._check_new_rows(X)
        parts = np.stack([part.predict(values) for part in [self.linear_, *self.kernels_]], -1)
        return self._like_y(np.vecdot(parts, self.weights_))
