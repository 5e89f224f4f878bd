"""Kernel ridge regression for a blend: averaged over its penalties, and shared among the scores."""

import numpy as np

from fasmtfl.blend.parts import Validation
from fasmtfl.blend.weights import shared_weights
from fasmtfl.core.arrays import Floats
from fasmtfl.kernel.kernels import Kernel
from fasmtfl.kernel.ridge_path import KernelOfFold, falling_penalties, fit_ridge, validate_ridge


def fit_averaged_ridge(
    validation: Validation, kernel: Kernel, by_fold: KernelOfFold | None = None
) -> tuple[Floats, Floats]:
    """(scores, kernel columns) coefficients and (rows, scores) held-out predictions.

    Each fold is fitted in `kernel`, whose values are at most about 1, or in its own.
    """
    scores, n_rows = validation.scores, len(kernel)
    # A coarse grid will do, as the average fills in between its penalties.
    penalties = falling_penalties(n_rows, n_rows, decades_below=4, per_decade=2)
    folds = validate_ridge(
        by_fold or kernel, scores, penalties, validation.folds, validation.n_jobs
    )
    coefficients = fit_ridge(kernel, scores, penalties)
    finite = [np.isfinite(a).all(axis=(0, 2)) for a in [coefficients, *folds.predictions]]
    solvable = np.flatnonzero(np.all(finite, axis=0))
    held_out = folds.out_of_fold(solvable[None])
    del folds  # its predictions are as large as those, and so are the errors
    weights = shared_weights(*validation.errors(held_out), scores.residuals)
    solved = weights.average(coefficients[:, solvable]) * scores.scale[:, None]
    return solved, scores.restore(weights.average(held_out).T)
