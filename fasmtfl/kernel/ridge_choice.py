"""Each score's ridge fit at its best penalty. A blend finds it on its way, and can pass it on."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from fasmtfl.core.arrays import Floats, Indices
from fasmtfl.core.columns import Columns
from fasmtfl.core.folds import Fold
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
    def of(
        cls,
        validation: RidgeValidation,
        kernel: Kernel,
        features: Columns,
        coefficients: Floats | None = None,
    ) -> Self:
        """Give `fit_ridge`'s `coefficients` for all the penalties, if they are known."""
        scores, penalties, errors = validation.scores, validation.penalties, validation.errors()
        # Of penalties that differ only by rounding, the strongest.
        chosen = position = np.argmax(
            errors <= errors.min(axis=1, keepdims=True) * (1 + _TIE), axis=1
        )
        if coefficients is None:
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


def linear_choice_key(features: Columns, Y: Floats, folds: Sequence[Fold]) -> Hashable:
    """Under which a `Shared` holds the choice for the linear kernel of these features."""
    tests = tuple(test.tobytes() for _, test in folds)
    return "linear ridge", features.factor.tobytes(), Y.tobytes(), tests
