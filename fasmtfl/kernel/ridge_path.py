"""Ridge regression along a grid of penalties: fits, validation, and the noise that it implies."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from fasmtfl.core.arrays import Floats, Indices, squared_norms
from fasmtfl.core.chunks import chunks
from fasmtfl.core.folds import Fold, make_folds, pool_folds
from fasmtfl.core.parallel import run_tasks
from fasmtfl.core.scores import AdjustedScores
from fasmtfl.kernel.kernels import FactoredKernel, FullKernel, Kernel
from fasmtfl.kernel.ridge import ridges
from fasmtfl.kernel.tridiagonal import Tridiagonal

KernelOfFold = Callable[[int], Kernel]  # from a fold's number to its kernel of all rows

_DECADES_ABOVE = 2  # the trace; such a penalty fits nothing
_NOISE_FOLDS = 10


def falling_penalties(trace: float, rank: int, decades_below: int, per_decade: int) -> Floats:
    """From a penalty that fits nothing to some decades below the mean eigenvalue."""
    decades = _DECADES_ABOVE + np.log10(max(rank, 1)) + decades_below
    steps = np.arange(int(decades * per_decade) + 1)
    return (trace if trace > 0 else 1.0) * 10 ** (_DECADES_ABOVE - steps / per_decade)


def penalty_grid(kernel: Kernel) -> Floats:
    """The penalties among which one is chosen."""
    return falling_penalties(kernel.trace, min(kernel.matrix.shape), decades_below=6, per_decade=4)


def fit_ridge(kernel: Kernel, scores: AdjustedScores, penalties: Floats) -> Floats:
    """(scores, penalties, kernel columns) coefficients for `scores.residuals`."""
    out = np.zeros((len(scores.scale), len(penalties), kernel.matrix.shape[1]))
    for ridge in ridges(kernel, scores, np.arange(len(kernel))) if out.size else []:
        columns = kernel.columns_of(ridge.targets.rows)
        place = np.ix_(ridge.targets.scores, np.arange(len(penalties)), columns)
        out[place] = ridge.coefficients(penalties)
    return out


@dataclass(frozen=True)
class RidgeValidation:
    """Each fold's predictions of `scores.residuals`. NaN marks a penalty too small to solve for."""

    scores: AdjustedScores
    penalties: Floats
    folds: Sequence[Fold]
    predictions: list[Floats]  # (scores, penalties, test rows)

    def errors(self) -> Floats:
        """(scores, penalties) mean squared errors; infinite where there is no solution."""
        observed = ~np.isnan(self.scores.Y.T)
        errors, counts = np.zeros(self.predictions[0].shape[:2]), np.zeros((len(observed), 1))
        for (_, test), predicted in zip(self.folds, self.predictions, strict=True):
            misses = predicted - self.scores.residuals[:, None, test]
            misses *= observed[:, None, test]
            errors += squared_norms(misses)
            counts += observed[:, test].sum(axis=1, keepdims=True)
        return np.where(np.isnan(errors), np.inf, errors / np.maximum(counts, 1))

    def least_errors(self) -> Floats:
        """Each score's error at its best penalty; 1 if none could be solved for."""
        return np.nan_to_num(self.errors().min(axis=1), posinf=1)

    def out_of_fold(self, penalties: Indices) -> Floats:
        """(scores, chosen, rows) predictions at the (scores, chosen) positions on the grid."""
        n_scores, n_rows = len(self.scores.scale), len(self.scores.Y)
        out = np.empty((n_scores, penalties.shape[1], n_rows))
        penalties = np.broadcast_to(penalties, out.shape[:2])
        for part in chunks(n_scores, out[0].size):
            scores = np.arange(n_scores)[part, None]
            chosen = [fold[scores, penalties[part]].T for fold in self.predictions]
            out[part] = pool_folds(self.folds, chosen, n_rows).T
        return out


def validate_ridge(
    kernels: Kernel | KernelOfFold,
    scores: AdjustedScores,
    penalties: Floats,
    folds: Sequence[Fold],
    n_jobs: int | None = None,
) -> RidgeValidation:
    """Cross-validate in one kernel, or in each fold's own."""
    if isinstance(kernels, FactoredKernel):
        kernels.remember_gaps([pattern.observed for pattern in scores.varying_patterns()])
    predict = partial(_predict_fold, kernels, scores, penalties)
    predictions = run_tasks(predict, list(enumerate(folds)), n_jobs=n_jobs)
    return RidgeValidation(scores, penalties, folds, predictions)


def _predict_fold(
    kernels: Kernel | KernelOfFold,
    scores: AdjustedScores,
    penalties: Floats,
    task: tuple[int, Fold],
) -> Floats:
    number, (train, test) = task
    kernel = kernels if isinstance(kernels, Kernel) else kernels(number)
    if not kernel.matrix.size:
        kernel = FactoredKernel(np.zeros((len(kernel), 1)))
    out = np.zeros((len(scores.scale), len(penalties), len(test)))
    between, design = kernel.between(test, train), scores.design[test]
    for ridge in ridges(kernel, scores, train):
        if isinstance(kernel, FullKernel) and len(ridge.targets.rows) != len(train):
            own = kernel.between(test, ridge.targets.rows)
        else:
            own = between
        out[ridge.targets.scores] = ridge.predict(own, design, penalties)
    return out


def noise_folds(n_rows: int, groups: Indices | None) -> list[Fold]:
    """Up to ten folds, of whole groups if there are several. Needs two rows."""
    n_groups = 1 if groups is None else len(np.unique(groups))
    if n_groups == 1:
        groups, n_groups = None, n_rows
    return make_folds(min(_NOISE_FOLDS, n_groups), n_rows, groups, seed=0)


def held_out_noise(kernel: Kernel, scores: AdjustedScores, groups: Indices | None = None) -> Floats:
    """For each of `scores.residuals`, the least mean squared error of ridge on rows left out.

    Rows are left out one by one, or in folds of whole groups if any group has several.
    """
    noise, penalties = np.ones(len(scores.scale)), penalty_grid(kernel)
    if groups is not None and 1 < len(np.unique(groups)) < len(kernel):
        folds = noise_folds(len(kernel), groups)
        return validate_ridge(kernel, scores, penalties, folds).least_errors()
    rows = np.arange(len(kernel))
    for ridge in ridges(kernel, scores, rows, Tridiagonal) if kernel.matrix.size else []:
        noise[ridge.targets.scores] = np.fmin.reduce(ridge.leave_one_out_errors(penalties), axis=1)
    return np.where(np.isfinite(noise), noise, 1)
