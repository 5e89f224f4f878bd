"""Each score's ridge fit at its best penalty."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from fasmtfl.core.arrays import Floats, Indices
from fasmtfl.core.columns import Columns
from fasmtfl.kernel.kernels import Kernel
from fasmtfl.kernel.ridge_path import RidgeValidation, fit_ridge

_TIE = 1e-10  # relative difference of two validation errors


@dataclass(frozen=True)
class RidgeChoice:
    """In the scores' units."""

    penalties: Floats
    errors: Floats  # (scores, penalties)
    chosen: Indices  # (scores,) positions among the penalties
    weights: Floats  # (scores, features) if the kernel is linear, or else (scores, kernel columns)
    of_design: Floats  # (scores, design columns)
    held_out: Floats  # (rows, scores) predictions

    @classmethod
    def of(cls, validation: RidgeValidation, kernel: Kernel, features: Columns) -> Self:
        """Choose, and fit on all rows."""
        scores, penalties, errors = validation.scores, validation.penalties, validation.errors()
        # Of penalties that differ only by rounding, the strongest.
        chosen = np.argmax(errors <= errors.min(axis=1, keepdims=True) * (1 + _TIE), axis=1)
        distinct, position = np.unique(chosen, return_inverse=True)
        coefficients = fit_ridge(kernel, scores, penalties[distinct])
        solved = coefficients[np.arange(len(chosen)), position] * scores.scale[:, None]
        return cls(
            penalties,
            errors,
            chosen,
            kernel.feature_weights(solved, features) if kernel.linear else solved,
            scores.design_coefficients(solved @ kernel.matrix.T),
            scores.restore(validation.out_of_fold(chosen[:, None])[:, 0].T),
        )
