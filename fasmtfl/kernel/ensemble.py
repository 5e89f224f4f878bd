"""The joint relevance vector machine with feature elimination, averaged over folds."""

from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np
from numpy.typing import ArrayLike

from fasmtfl.core.arrays import Floats, Indices, Mask
from fasmtfl.core.checks import check_count, check_number
from fasmtfl.core.estimator import TunedRegressor
from fasmtfl.core.folds import Fold, make_folds, pool_folds
from fasmtfl.core.forms import KernelExpansion
from fasmtfl.core.memory import require_memory
from fasmtfl.core.parallel import single_threaded_blas
from fasmtfl.core.scores import AdjustedScores
from fasmtfl.core.shared import Shared
from fasmtfl.core.stored import Key
from fasmtfl.kernel.base import RelevanceRegressor
from fasmtfl.kernel.data import KernelData
from fasmtfl.kernel.elimination import (
    EliminationSettings,
    Level,
    descend,
    level_sizes,
    whole_kernel,
)
from fasmtfl.kernel.kernels import is_narrow
from fasmtfl.kernel.solve import Status

_TIE = 1e-9  # relative difference of two validation errors


@dataclass(frozen=True)
class _Choice:
    """The best level for some scores."""

    columns: Indices  # of Y
    level: Level
    errors: Floats  # (scores, levels)
    statuses: list[Status]


class JointRVMEnsemble(RelevanceRegressor, TunedRegressor, kind="JointRVMEnsemble"):
    """Relevance vector machines on recursively selected features, one per fold, averaged.

    Each fold ranks the features by its own model and drops the weakest, level by level. The
    level with the least validation error over all folds is kept.

    Parameters
    ----------
    kernel : "linear" or "rbf"
    cv : int, splitter or list of (train, test)
    step : float
        The share of the remaining features that each level drops.
    min_features : int
        The size of the last level.
    joint : bool
        Share relevance vectors and features among the scores, or treat each score alone.
    gamma : float, optional
        The RBF width at every level. The default adapts to each fold and level.
    noise, covariates, standardize, tol, max_iter
        As for `JointRVM`.
    n_jobs : int, optional
        Threads; they do not change the result.
    random_state : int or None
        Shuffles the rows when `cv` is a count; None keeps their order.

    Attributes
    ----------
    pattern_ : (scores, columns of X)
        The folds' mean weight (for RBF, ranking criterion), over its largest absolute value.
    n_selected_ : (scores,) features in each fold's model
    selection_frequency_ : (scores, columns of X) the share of folds that kept each feature
    cv_results_ : dict
        `n_features` (levels,) and `mean_error` (scores, levels): the validation mean squared
        error, as a share of the variance that the covariates leave.
    error_std_ : (scores,) root mean squared out-of-fold error
    intercept_, n_iter_, converged_
    coef_, standardized_coef_ : (scores, columns of X)
        Linear kernel only: weights in the original units, and in sd of score per sd of column.
    relevance_vectors_, dual_coef_, member_features_, covariate_coef_
        RBF kernel only. `relevance_vectors_` holds those subjects' scaled features.
    """

    pattern_: Annotated[Floats, Key("pattern", "y columns")]
    selection_frequency_: Annotated[Floats, Key("selection_frequency", "y columns")]
    n_selected_: Annotated[Indices, Key("n_selected", "y")]
    error_std_: Annotated[Floats, Key("error_std", "y")]
    cv_results_: Annotated[dict[str, Any], Key("cv_results")]

    def __init__(
        self,
        *,
        kernel: str = "linear",
        cv: Any = 10,
        step: float = 0.5,
        min_features: int = 10,
        joint: bool = True,
        gamma: float | None = None,
        noise: str = "loo",
        covariates: Any = None,
        standardize: bool = False,
        tol: float = 1e-4,
        max_iter: int = 1000,
        n_jobs: int | None = None,
        random_state: int | None = 0,
    ) -> None:
        self.kernel = kernel
        self.cv = cv
        self.step = step
        self.min_features = min_features
        self.joint = joint
        self.gamma = gamma
        self.noise = noise
        self.covariates = covariates
        self.standardize = standardize
        self.tol = tol
        self.max_iter = max_iter
        self.n_jobs = n_jobs
        self.random_state = random_state

    @property
    def dual_coef_(self) -> Floats:
        """(members, scores, relevance vectors) weights of the kernel's columns."""
        return self._expansion.dual

    @property
    def member_features_(self) -> Mask:
        """(members, features of `relevance_vectors_`): those that each member uses."""
        return self._expansion.masks

    def tuned_settings(self) -> dict[str, Any]:
        return {"n_selected": self.n_selected_}

    def fit_sharing(
        self, X: ArrayLike, y: ArrayLike, groups: ArrayLike | None, shared: Shared
    ) -> Floats:
        self._check_kernel("linear", "rbf")
        self._check_solver()
        if check_number("step", self.step, 0, 1) in (0, 1):
            raise ValueError(f"step must be a share above 0 and below 1, got {self.step!r}.")
        fewest = check_count("min_features", self.min_features)
        training = self._start_fit(X, y, self.covariates, groups)
        data, n_rows = KernelData.of(training, self.standardize), len(training.Y)
        folds = make_folds(self.cv, n_rows, training.groups, seed=self.random_state)
        sizes = level_sizes(len(data.features), self.step, fewest)
        self._require_memory(data, len(folds))
        with single_threaded_blas:
            scores = AdjustedScores(training.Y, data.design)
            choices = self._choose_levels(data, scores, folds, training.groups, sizes)
            self._keep(data, scores, choices)
        errors = np.vstack([choice.errors for choice in choices])
        self.cv_results_ = {"n_features": np.array(sizes), "mean_error": errors}
        by_set = [[member.predicted for member in choice.level.members] for choice in choices]
        out_of_fold = scores.restore(np.hstack([pool_folds(folds, own, n_rows) for own in by_set]))
        self.error_std_ = self._like_y(_root_mean_squares(training.Y - out_of_fold))
        self._record_convergence([status for choice in choices for status in choice.statuses])
        return out_of_fold

    def _require_memory(self, data: KernelData, n_folds: int) -> None:
        n_rows, width = len(data.design), len(data.features)
        side = width if self.kernel == "linear" and is_narrow(n_rows, width) else n_rows
        weights = n_folds * width * (self.n_scores_ if self.joint else 1)
        require_memory(
            8 * ((2 * n_folds + 5) * n_rows * side + 2 * weights),
            f"An ensemble of {n_folds} models of {n_rows:,} rows and {width:,} features",
            "Use fewer folds, rows or features.",
        )

    def _choose_levels(
        self,
        data: KernelData,
        scores: AdjustedScores,
        folds: list[Fold],
        groups: Indices | None,
        sizes: list[int],
    ) -> list[_Choice]:
        settings = EliminationSettings(
            linear=self.kernel == "linear",
            gamma=self._scaled_gamma(data),
            fixed_noise=self.noise == "loo",
            tol=self.tol,
            max_rounds=self.max_iter,
            n_jobs=self.n_jobs,
        )
        whole = whole_kernel(data.features, settings)
        # Each fold regresses the design out again on its own rows, so nothing leaks from this.
        targets = scores.as_scores()
        choices = []
        for columns in self._score_sets():
            best, errors, statuses = None, [], []
            for level in descend(
                data.features, whole, targets[:, columns], data.design, folds, groups, sizes,
                settings,
            ):  # fmt: skip
                if best is None or level.errors.sum() < best.errors.sum() * (1 - _TIE):
                    best = level
                errors.append(level.errors)
                statuses += [member.status for member in level.members]
            assert best is not None
            choices.append(_Choice(columns, best, np.transpose(errors), statuses))
        return choices

    def _keep(self, data: KernelData, scores: AdjustedScores, choices: list[_Choice]) -> None:
        weights, frequency = np.zeros((2, self.n_scores_, self.n_features_in_))
        coefficients, counts = scores.baseline.copy(), np.zeros(self.n_scores_, dtype=np.intp)
        for choice in choices:
            level, own = choice.level, choice.columns
            cells = np.ix_(own, data.features.index[level.positions])
            weights[cells], frequency[cells] = level.weights, level.kept.mean(axis=0)
            counts[own] = level.kept[0].sum()
            mean = np.mean([member.design_coefficients for member in level.members], axis=0)
            coefficients[own] += mean * scores.scale[own, None]
        largest = np.abs(weights).max(axis=1, keepdims=True)
        self.pattern_ = self._like_y(weights / np.where(largest, largest, 1), axis=0)
        self.selection_frequency_ = self._like_y(frequency, axis=0)
        self.n_selected_ = self._like_y(counts)
        if self.kernel == "linear":
            weights = weights[:, data.features.index] * scores.scale[:, None]
            self._keep_linear(data, data.linear_form(coefficients, weights), scores.Y)
        else:
            self._keep_nonlinear(data.linear_form(coefficients), _expansion(data, scores, choices))

    def predict(self, X: ArrayLike, return_std: bool = False) -> Any:
        """Predicted scores: (rows, scores), or (rows,) after a fit on a 1-D y.

        With `return_std`, also `error_std_` for each prediction.
        """
        mean = super().predict(X)
        return (mean, np.full(mean.shape, self.error_std_)) if return_std else mean


def _expansion(data: KernelData, scores: AdjustedScores, choices: list[_Choice]) -> KernelExpansion:
    """The mean of the RBF members, on the rows and features that any of them uses."""
    positions = np.unique(np.concatenate([choice.level.positions for choice in choices]))
    shape = len(choices), len(choices[0].level.members)
    masks = np.zeros((*shape, len(positions)), dtype=bool)
    dual = np.zeros((*shape, *scores.residuals.shape))
    for k, choice in enumerate(choices):
        masks[k][:, np.searchsorted(positions, choice.level.positions)] = choice.level.kept
        dual[k][:, choice.columns] = [member.dual for member in choice.level.members]
    dual = np.concatenate(dual) * scores.scale[:, None] / shape[1]
    rows, features = np.flatnonzero(dual.any(axis=(0, 1))), data.features.take(positions)
    gammas = np.array([member.gamma for choice in choices for member in choice.level.members])
    return KernelExpansion(
        features.scaling, features.read(rows), dual[:, :, rows], gammas, np.concatenate(masks)
    )


def _root_mean_squares(errors: Floats) -> Floats:
    known = [column[~np.isnan(column)] for column in np.abs(errors).T]
    return np.array([np.hypot.reduce(e) / np.sqrt(len(e)) if len(e) else np.inf for e in known])
