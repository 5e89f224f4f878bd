"""What the kernel estimators share: their settings, and the attributes of an RBF fit."""

import warnings
from typing import Annotated, Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from fasmtfl.core.arrays import Floats, Indices
from fasmtfl.core.checks import check_choice, check_count, check_flag, check_number
from fasmtfl.core.estimator import FunctionRegressor
from fasmtfl.core.forms import Function, KernelExpansion, LinearForm
from fasmtfl.core.stored import Key
from fasmtfl.kernel.data import KernelData
from fasmtfl.kernel.solve import Status

_LEAST_TOL, _MOST_ROUNDS = 1e-12, 1e9


class KernelRegressor(FunctionRegressor):
    """A kernel function of the features, plus an intercept and a line in each covariate."""

    kernel: str
    gamma: float | None

    gamma_: Annotated[float, Key("gamma", optional=True)]

    @property
    def covariate_coef_(self) -> Floats:
        """(scores, covariates) slopes."""
        return self._like_y(self.function_.linear.coef[:, self.covariate_columns_], axis=0)

    @property
    def _expansion(self) -> KernelExpansion:
        if not isinstance(self.function_.expansion, KernelExpansion):
            raise AttributeError("Only a model with the RBF kernel has this attribute.")
        return self.function_.expansion

    def tuned_settings(self) -> dict[str, Any]:
        return {"gamma": self.gamma_} if self.kernel == "rbf" else {}

    def _check_kernel(self, *choices: str) -> None:
        check_choice("kernel", self.kernel, choices)
        if self.gamma is not None and check_number("gamma", self.gamma) == 0:
            raise ValueError("gamma must be above 0, or None.")

    def _scaled_gamma(self, data: KernelData) -> float | None:
        """The user's gamma, for the features as `data` scales them."""
        return None if self.gamma is None else float(self.gamma) * data.unit**2

    def _keep_linear(self, data: KernelData, form: LinearForm, Y: Floats) -> None:
        self.function_, self.feature_weights_ = Function(form), data.standardized(form, Y)

    def _keep_nonlinear(self, form: LinearForm, expansion: KernelExpansion | None) -> None:
        self.function_, self.feature_weights_ = Function(form, expansion), None


class RelevanceRegressor(KernelRegressor):
    """The settings of the solver, which the single model and the ensemble share."""

    joint: bool
    noise: str
    tol: float
    max_iter: int

    n_iter_: Annotated[int, Key("n_iter")]

    @property
    def relevance_vectors_(self) -> Floats:
        """(relevance vectors, features): the scaled features of those subjects."""
        return self._expansion.vectors

    def _check_solver(self) -> None:
        check_choice("noise", self.noise, ("loo", "evidence"))
        check_number("tol", self.tol, _LEAST_TOL)
        check_number("max_iter", check_count("max_iter", self.max_iter), 1, _MOST_ROUNDS)
        check_flag("joint", self.joint)

    def _score_sets(self) -> list[Indices]:
        """The scores that are modelled together."""
        return list(np.arange(self.n_scores_).reshape(1 if self.joint else self.n_scores_, -1))

    def _record_convergence(self, statuses: list[Status]) -> None:
        self.n_iter_ = max(1, *(status.n_rounds for status in statuses))
        self.converged_ = all(status.converged for status in statuses)
        if not self.converged_:
            warnings.warn(
                f"The evidence had not peaked after {self.n_iter_} rounds "
                f"(max_iter={self.max_iter}).",
                ConvergenceWarning,
                stacklevel=3,
            )
