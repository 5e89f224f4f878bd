"""Ridge regression for a blend: averaged over its penalties, and shared among the scores."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from fasmtfl.blend.parts import Part, Validation
from fasmtfl.blend.weights import PenaltyWeights, separate_weights, shared_weights
from fasmtfl.core.arrays import Floats
from fasmtfl.core.forms import Function
from fasmtfl.core.scores import AdjustedScores
from fasmtfl.core.shared import Shared
from fasmtfl.kernel.kernels import Kernel, linear_kernel
from fasmtfl.kernel.ridge_choice import RidgeChoice, linear_choice_key
from fasmtfl.kernel.ridge_path import (
    KernelOfFold,
    RidgeValidation,
    fit_ridge,
    penalty_grid,
    validate_ridge,
)


@dataclass(frozen=True)
class RidgePath:
    """A kernel's ridge fits to the scores' residuals, at the penalties that could be solved for."""

    held_out: Floats  # (scores, penalties, rows)
    coefficients: Floats  # (scores, penalties, kernel columns)

    @classmethod
    def of(cls, folds: RidgeValidation, coefficients: Floats) -> "RidgePath":
        """From the folds' fits, and those on all rows at the same penalties."""
        finite = [np.isfinite(a).all(axis=(0, 2)) for a in [coefficients, *folds.predictions]]
        solved = np.flatnonzero(np.all(finite, axis=0))
        return cls(folds.out_of_fold(solved[None]), coefficients[:, solved])

    def average(self, weights: PenaltyWeights, scores: AdjustedScores) -> tuple[Floats, Floats]:
        """The kernel's coefficients and the (rows, scores) held-out predictions, in score units."""
        solved = weights.average(self.coefficients) * scores.scale[:, None]
        return solved, scores.restore(weights.average(self.held_out).T)


def fit_path(
    validation: Validation, kernel: Kernel, penalties: Floats, by_fold: KernelOfFold | None = None
) -> tuple[RidgeValidation, Floats]:
    """Fit each fold in `kernel` or in its own, and all rows in `kernel`."""
    scores, folds = validation.scores, validation.folds
    fits = validate_ridge(by_fold or kernel, scores, penalties, folds, validation.n_jobs)
    return fits, fit_ridge(kernel, scores, penalties)


def fit_ridges(validation: Validation, shared: Shared) -> tuple[Part, Part]:
    """Linear ridge regression for each score alone, and with strength shared among the scores."""
    data, scores = validation.data, validation.scores
    kernel = linear_kernel(data.features)
    folds, coefficients = fit_path(validation, kernel, penalty_grid(kernel))
    # Left for a `KernelRidgeCV` on the same data, whose work is now done.
    key = linear_choice_key(data.features, scores.Y, validation.folds)
    shared.get(key, partial(RidgeChoice.of, folds, kernel, data.features, coefficients))
    path = RidgePath.of(folds, coefficients)
    del folds  # its predictions are as large as the path's, and so are the errors
    errors, counts = validation.errors(path.held_out)

    def fit(weights: PenaltyWeights) -> Part:
        solved, held_out = path.average(weights, scores)
        of_design = scores.design_coefficients(solved @ kernel.matrix.T)
        form = data.linear_form(of_design, kernel.feature_weights(solved, data.features))
        return Part(Function(form), held_out)

    return (
        fit(separate_weights(errors, counts)),
        fit(shared_weights(errors, counts, scores.residuals)),
    )
