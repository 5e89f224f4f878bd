"""What the parts of a blend have in common: their data, their folds and their result."""

from dataclasses import dataclass

import numpy as np

from fasmtfl.core.arrays import Floats, Indices
from fasmtfl.core.folds import Fold
from fasmtfl.core.forms import Function
from fasmtfl.core.scores import AdjustedScores
from fasmtfl.kernel.data import KernelData


@dataclass(frozen=True)
class Part:
    """A function fitted on all rows, and how its like did on the rows that they did not see."""

    function: Function
    held_out: Floats  # (rows, scores) predictions
    converged: bool = True


@dataclass(frozen=True)
class Validation:
    """The training data and the folds that all parts share."""

    data: KernelData
    scores: AdjustedScores
    folds: list[Fold]
    units: Indices  # each row's group, or its own number
    n_jobs: int | None

    def errors(self, held_out: Floats) -> tuple[Floats, Floats]:
        """Errors of (scores, models, rows) predictions of the residuals, and subjects by score.

        The error is 0 where the score is missing or any model has no prediction.
        """
        errors = held_out - self.scores.residuals[:, None]
        known = ~np.isnan(self.scores.Y.T + errors.sum(axis=1)) & (self.scores.scale > 0)[:, None]
        counts = [np.count_nonzero(np.bincount(self.units[rows])) for rows in known]
        np.copyto(errors, 0, where=~known[:, None])
        return errors, np.array(counts, dtype=np.float64)

    def part_errors(self, parts: list[Part]) -> tuple[Floats, Floats]:
        """`errors` of these parts."""
        return self.errors(np.stack([self.scores.adjust(p.held_out).T for p in parts], axis=1))
