"""The nonlinear parts of a blend: kernel ridge and the joint RVM in RBF kernels."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy.linalg import cholesky, solve_triangular

from fasmtfl.blend.landmarks import pooled_landmarks
from fasmtfl.blend.parts import Part, Validation
from fasmtfl.blend.ridge import RidgePath, fit_path
from fasmtfl.blend.weights import shared_weights
from fasmtfl.core.arrays import Floats, Indices, on_all_rows, squared_norms
from fasmtfl.core.chunks import product
from fasmtfl.core.columns import Columns
from fasmtfl.core.folds import Fold, pool_folds
from fasmtfl.core.forms import Function, KernelExpansion, LinearForm, rbf, rbf_chunks
from fasmtfl.core.memory import available_memory
from fasmtfl.core.parallel import run_tasks
from fasmtfl.core.patterns import scored_rows
from fasmtfl.core.rounding import round_means
from fasmtfl.core.scores import AdjustedScores
from fasmtfl.kernel.kernels import (
    FactoredKernel,
    FullKernel,
    Kernel,
    default_gamma,
    is_narrow,
    require_kernel_memory,
)
from fasmtfl.kernel.ridge_path import KernelOfFold, falling_penalties
from fasmtfl.kernel.solve import fit_rvm

_REACH = 0.5  # the exponent of the RBF kernel at the mean squared distance
# A kernel is taken through landmarks (Nystrom's method), so time grows in line with the rows. A
# kernel of the selected features has few dimensions.
_POOLS, _SELECTED_POOLS = 200, 70
_JITTER = 1e-8
_KERNELS_SHARE = 1 / 4  # of the available memory, up to which the folds' kernels are kept
_RVM_TOL, _RVM_ROUNDS = 1e-4, 1000
_MOST_CANDIDATES = 2000  # for relevance vectors; several times as many as a kernel has landmarks


@dataclass(frozen=True)
class _Basis:
    """An RBF kernel of the training rows, as that of some landmarks plus a linear one.

    The linear kernel stands in for the directions that too few landmarks cannot span.
    """

    kernel: Kernel
    features: Columns  # scaled so that gamma is 1
    landmarks: Floats
    whitening: Floats  # from the landmarks' kernel columns to `curved`
    curved: Floats  # (rows, landmarks)
    straight: Columns  # the features of the linear kernel

    @classmethod
    def of(cls, features: Columns, spread: Floats, units: Indices, most_pools: int) -> "_Basis":
        """`spread` is that of the columns of X."""
        n_rows, spread = len(features.X), spread[features.index]
        gamma = _REACH * default_gamma(2 * np.square(spread * features.factor).sum())
        features = replace(features, mean=round_means(features.mean, spread)).times(np.sqrt(gamma))
        landmarks = pooled_landmarks(features, spread * features.factor, units, most_pools)
        require_kernel_memory(n_rows, min(n_rows, len(landmarks) + len(features)))
        norms, identity = squared_norms(landmarks), np.eye(len(landmarks))
        among = rbf(landmarks @ landmarks.T, norms, norms, 1.0) + _JITTER * identity
        whitening = solve_triangular(cholesky(among, lower=True), identity, lower=True)
        # The RBF kernel's slope at a typical distance, times the share of directions left over.
        weight = 2 * np.exp(-_REACH) * (1 - len(landmarks) // 3 / (len(features) or 1))
        straight = features.times(np.sqrt(weight)) if weight > 0 else features.take(slice(0))
        narrow = is_narrow(n_rows, len(landmarks) + len(straight))
        factor = np.empty((n_rows, len(landmarks) + (len(straight) if narrow else 0)))
        curved = factor[:, : len(landmarks)]
        for rows, between in rbf_chunks(features, landmarks, 1.0):
            np.matmul(between, whitening.T, out=curved[rows])
            if narrow:
                factor[rows, len(landmarks) :] = straight.read(rows)
        if narrow:
            kernel: Kernel = FactoredKernel(factor)
        else:
            kernel = FullKernel(product(curved, curved.T) + straight.gram())
        return cls(kernel, features, landmarks, whitening, curved, straight)

    def function(self, validation: Validation, solved: Floats) -> Function:
        """The model with these (scores, kernel columns) coefficients."""
        if isinstance(self.kernel, FactoredKernel):
            of_curved, of_straight = np.split(solved, [len(self.landmarks)], axis=1)
        else:
            of_curved, of_straight = solved @ self.curved, self.straight.combine_rows(solved)
        of_design = validation.scores.design_coefficients(solved @ self.kernel.matrix.T)
        terms = (validation.data.covariates, of_design[:, 1:]), (self.straight, of_straight)
        form, dual = LinearForm.of_scaled(of_design[:, 0], *terms), of_curved @ self.whitening
        if not dual.any():
            return Function(form)
        return Function(
            form, KernelExpansion.single(self.features.scaling, self.landmarks, dual, 1)
        )


def _fit_rbf_ridge(
    validation: Validation, basis: _Basis, by_fold: KernelOfFold | None = None
) -> Part:
    n_rows = len(basis.kernel)
    # A coarse grid will do, as the average fills in between its penalties.
    penalties = falling_penalties(n_rows, n_rows, decades_below=4, per_decade=2)
    path = RidgePath.of(*fit_path(validation, basis.kernel, penalties, by_fold))
    weights = shared_weights(*validation.errors(path.held_out), validation.scores.residuals)
    solved, held_out = path.average(weights, validation.scores)
    return Part(basis.function(validation, solved), held_out)


def fit_rbf(validation: Validation, features: Columns, spread: Floats) -> Part:
    """RBF kernel ridge on centred `features` of an X whose columns have this `spread`."""
    basis = _Basis.of(features, spread, validation.units, _POOLS)
    return _fit_rbf_ridge(validation, basis)


def _selected_basis(validation: Validation, importance: Floats) -> _Basis:
    data = validation.data
    features = data.features.take(np.flatnonzero(importance[data.features.index]))
    stretch = importance[features.index] / (importance.max() or 1)
    scaled_spread = data.spread[features.index] * features.factor
    return _Basis.of(
        features.times(stretch / scaled_spread), data.spread, validation.units, _SELECTED_POOLS
    )


def fit_selected(validation: Validation, importances: Floats) -> tuple[Part, Part]:
    """Kernel ridge and the joint RVM, in an RBF kernel that stretches each feature by importance.

    `importances` is (folds + 1, columns of X). Each fold has its own, learned without its test
    rows, and the last is that of all rows.
    """
    basis = _selected_basis(validation, importances[-1])
    by_fold: KernelOfFold = partial(_selected_kernel, validation, importances)
    numbers = range(len(validation.folds))
    # Both models use each fold's kernel. Made twice it is the same, and only one is held.
    if len(numbers) * basis.kernel.matrix.nbytes < _KERNELS_SHARE * available_memory():
        by_fold = run_tasks(by_fold, numbers, n_jobs=validation.n_jobs).__getitem__
    ridge = _fit_rbf_ridge(validation, basis, by_fold)
    return ridge, _fit_rvm(validation, basis, by_fold, ridge)


def _selected_kernel(validation: Validation, importances: Floats, fold: int) -> Kernel:
    return _selected_basis(validation, importances[fold]).kernel


def _fit_rvm(validation: Validation, basis: _Basis, by_fold: KernelOfFold, ridge: Part) -> Part:
    """Each score's noise is fixed at the out-of-fold error of ridge in the same kernel."""
    scores = validation.scores
    errors = validation.part_errors([ridge])[0][:, 0]
    noise = np.vecdot(errors, errors) / np.maximum(np.count_nonzero(errors, axis=1), 1)
    rows = np.arange(len(basis.kernel))
    noise, folds = np.where(noise > 0, noise, 1), [*validation.folds, (rows, rows[:0])]

    def solve(number: int) -> tuple[Floats, Floats, bool]:
        kernel = by_fold(number) if number < len(validation.folds) else basis.kernel
        return _solve_rvm(scores, noise, kernel, folds[number])

    solved, predictions, converged = zip(
        *run_tasks(solve, range(len(folds)), n_jobs=validation.n_jobs), strict=True
    )
    function = basis.function(validation, solved[-1] * scores.scale[:, None])
    held_out = pool_folds(validation.folds, predictions[:-1], len(rows))
    return Part(function, scores.restore(held_out), all(converged))


def _solve_rvm(
    scores: AdjustedScores, noise: Floats, kernel: Kernel, fold: Fold
) -> tuple[Floats, Floats, bool]:
    """For the residuals: the kernel's coefficients, the test rows' predictions, and success."""
    train, test = fold
    Y = scores.as_scores()
    rows = train[scored_rows(Y[train])]
    if not len(rows):
        return np.zeros(0), np.zeros((len(test), len(noise))), True
    training = AdjustedScores(Y[rows], scores.design[rows], scores.design)
    candidates = slice(None, None, -(-len(rows) // _MOST_CANDIDATES))
    fit = fit_rvm(kernel.take(rows), training, noise, _RVM_TOL, _RVM_ROUNDS, candidates)
    solved = on_all_rows(fit.coefficients, kernel.columns_of(rows), kernel.matrix.shape[1])
    predicted = fit.predict(kernel.between(test, rows), scores.design[test])
    return solved, predicted, fit.posterior.status.converged
