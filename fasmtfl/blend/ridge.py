"""Ridge regression for a blend: averaged over its penalties, and shared among the scores."""

from dataclasses import dataclass

import numpy as np

from fasmtfl.blend.parts import Part, Validation
from fasmtfl.blend.weights import PenaltyWeights, separate_weights, shared_weights
from fasmtfl.core.arrays import Floats
from fasmtfl.core.forms import Function
from fasmtfl.core.scores import AdjustedScores
from fasmtfl.kernel.kernels import Kernel, linear_kernel
from fasmtfl.kernel.ridge_path import KernelOfFold, fit_ridge, penalty_grid, validate_ridge


@dataclass(frozen=True)
class RidgePath:
    """A kernel's ridge fits to the scores' residuals, at the penalties that could be solved for."""

    held_out: Floats  # (scores, penalties, rows)
    errors: Floats  # the same, with 0 where there is none
    counts: Floats  # (scores,) independent subjects
    coefficients: Floats  # (scores, penalties, kernel columns)

    @classmethod
    def of(
        cls,
        validation: Validation,
        kernel: Kernel,
        penalties: Floats,
        by_fold: KernelOfFold | None = None,
    ) -> "RidgePath":
        """Fit all rows in `kernel`, and each fold in the same or in its own."""
        scores = validation.scores
        folds = validate_ridge(
            by_fold or kernel, scores, penalties, validation.folds, validation.n_jobs
        )
        coefficients = fit_ridge(kernel, scores, penalties)
        finite = [np.isfinite(a).all(axis=(0, 2)) for a in [coefficients, *folds.predictions]]
        solved = np.flatnonzero(np.all(finite, axis=0))
        held_out = folds.out_of_fold(solved[None])
        del folds  # its predictions are as large as `held_out`, and so are the errors
        return cls(held_out, *validation.errors(held_out), coefficients[:, solved])

    def average(self, weights: PenaltyWeights, scores: AdjustedScores) -> tuple[Floats, Floats]:
        """The kernel's coefficients and the (rows, scores) held-out predictions, in score units."""
        solved = weights.average(self.coefficients) * scores.scale[:, None]
        return solved, scores.restore(weights.average(self.held_out).T)


def fit_ridges(validation: Validation) -> tuple[Part, Part]:
    """Linear ridge regression for each score alone, and with strength shared among the scores."""
    data, scores = validation.data, validation.scores
    kernel = linear_kernel(data.features)
    path = RidgePath.of(validation, kernel, penalty_grid(kernel))

    def fit(weights: PenaltyWeights) -> Part:
        solved, held_out = path.average(weights, scores)
        of_design = scores.design_coefficients(solved @ kernel.matrix.T)
        form = data.linear_form(of_design, kernel.feature_weights(solved, data.features))
        return Part(Function(form), held_out)

    return (
        fit(separate_weights(path.errors, path.counts)),
        fit(shared_weights(path.errors, path.counts, scores.residuals)),
    )
