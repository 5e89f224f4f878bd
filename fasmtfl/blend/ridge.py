"""Ridge regression for a blend: averaged over its penalties, and shared among the scores."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from fasmtfl.blend.parts import Part, PartInputs
from fasmtfl.blend.weights import shared_weights
from fasmtfl.core.arrays import Floats
from fasmtfl.core.forms import Function
from fasmtfl.core.shared import Shared
from fasmtfl.kernel.kernels import Kernel, linear_kernel
from fasmtfl.kernel.ridge_choice import RidgeChoice, linear_choice_key
from fasmtfl.kernel.ridge_path import (
    KernelOfFold,
    RidgeValidation,
    falling_penalties,
    fit_ridge,
    penalty_grid,
    validate_ridge,
)


@dataclass(frozen=True)
class _Path:
    """A kernel's ridge fits to the scores' residuals, at the penalties that could be solved for."""

    held_out: Floats  # (scores, penalties, rows)
    coefficients: Floats  # (scores, penalties, kernel columns)

    @classmethod
    def of(cls, folds: RidgeValidation, coefficients: Floats) -> "_Path":
        """From the folds' fits, and those on all rows at the same penalties."""
        finite = [np.isfinite(a).all(axis=(0, 2)) for a in [coefficients, *folds.predictions]]
        solved = np.flatnonzero(np.all(finite, axis=0))
        return cls(folds.out_of_fold(solved[None]), coefficients[:, solved])

    def average(self, inputs: PartInputs) -> tuple[Floats, Floats]:
        """The kernel's coefficients and the (rows, scores) held-out predictions, in score units."""
        scores = inputs.scores
        weights = shared_weights(*inputs.errors(self.held_out), scores.residuals)
        solved = weights.average(self.coefficients) * scores.scale[:, None]
        return solved, scores.restore(weights.average(self.held_out).T)


def _fit_path(
    inputs: PartInputs, kernel: Kernel, penalties: Floats, by_fold: KernelOfFold | None = None
) -> tuple[RidgeValidation, Floats]:
    scores, folds = inputs.scores, inputs.folds
    fits = validate_ridge(by_fold or kernel, scores, penalties, folds, inputs.n_jobs)
    return fits, fit_ridge(kernel, scores, penalties)


def fit_averaged_ridge(
    inputs: PartInputs, kernel: Kernel, by_fold: KernelOfFold | None = None
) -> tuple[Floats, Floats]:
    """(scores, kernel columns) coefficients and (rows, scores) held-out predictions.

    Each fold is fitted in `kernel`, whose values are at most about 1, or in its own.
    """
    # A coarse grid will do, as the average fills in between its penalties.
    penalties = falling_penalties(len(kernel), len(kernel), decades_below=4, per_decade=2)
    return _Path.of(*_fit_path(inputs, kernel, penalties, by_fold)).average(inputs)


def fit_linear_ridge(inputs: PartInputs, shared: Shared) -> Part:
    """Ridge regression on the features' values."""
    data, scores = inputs.data, inputs.scores
    kernel = linear_kernel(data.features)
    folds, coefficients = _fit_path(inputs, kernel, penalty_grid(kernel))
    # Left for a `KernelRidgeCV` on the same data, whose work is now done.
    key = linear_choice_key(data.features, scores.Y, inputs.folds)
    shared.get(key, partial(RidgeChoice.of, folds, kernel, data.features, coefficients))
    path = _Path.of(folds, coefficients)
    del folds  # its predictions are as large as the path's, and so are the errors
    solved, held_out = path.average(inputs)
    of_design = scores.design_coefficients(solved @ kernel.matrix.T)
    form = data.linear_form(of_design, kernel.feature_weights(solved, data.features))
    return Part(Function(form), held_out)
