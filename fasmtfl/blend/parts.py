"""What the parts of a blend have in common: their data, their folds and their result."""

from dataclasses import dataclass, replace

import numpy as np

from fasmtfl.blend.metric import Metric
from fasmtfl.core.arrays import Floats, Indices, Mask, reciprocal, squared_norms
from fasmtfl.core.columns import Columns
from fasmtfl.core.folds import Fold
from fasmtfl.core.forms import Function
from fasmtfl.core.rounding import round_means, round_to
from fasmtfl.core.scores import AdjustedScores
from fasmtfl.kernel.data import KernelData

_REACH = 1 / 4  # of a score's range: how far beyond it a part is believed, before rounding


@dataclass(frozen=True)
class Part:
    """A function fitted on all rows, and how its like did on the rows that they did not see."""

    function: Function
    held_out: Floats  # (rows, scores) predictions
    metric: Metric | None = None

    def within(self, limits: Floats) -> "Part":
        """With held-out predictions that keep to (2, scores) limits."""
        return replace(self, held_out=self.held_out.clip(*limits))


def prediction_limits(Y: Floats) -> Floats:
    """(2, scores) round values somewhat beyond the scores' range.

    An odd row can break a contrast among collinear features, and take a linear part far outside.
    """
    low, high = np.nanmin(Y, axis=0), np.nanmax(Y, axis=0)
    reach = _REACH * (high - low)
    return np.array(
        [round_to(low - reach, reach, np.floor), round_to(high + reach, reach, np.ceil)]
    )


@dataclass(frozen=True)
class View:
    """The features as a part reads them: their values, or their ranks."""

    features: Columns  # centred
    spread: Floats  # of all columns of their X

    @property
    def scaled_spread(self) -> Floats:
        """The features' standard deviations, as they are read."""
        return self.spread[self.features.index] * self.features.factor

    def take(self, positions: Indices) -> "View":
        """Some of the features."""
        return View(self.features.take(positions), self.spread)

    def times(self, multipliers: Floats | float) -> "View":
        """The features, each multiplied."""
        return View(self.features.times(multipliers), self.spread)

    def rounded(self) -> Columns:
        """The features about rounded means, which a model may keep."""
        mean = round_means(self.features.mean, self.spread[self.features.index])
        return replace(self.features, mean=mean)


@dataclass(frozen=True)
class PartInputs:
    """The training data and the folds that all parts share."""

    data: KernelData
    scores: AdjustedScores
    folds: list[Fold]
    units: Indices  # each row's group, or its own number
    people: Indices  # as `people_of` gives them
    n_jobs: int | None

    @property
    def n_people(self) -> int:
        """The number of people, or of families."""
        return int(self.people.max()) + 1

    def errors(self, held_out: Floats) -> tuple[Floats, Floats]:
        """Errors of (scores, models, rows) predictions of the residuals, and subjects by score.

        The error is 0 where the score is missing or any model has no prediction.
        """
        errors = held_out - self.scores.residuals[:, None]
        known = ~np.isnan(self.scores.Y.T + errors.sum(axis=1)) & (self.scores.scale > 0)[:, None]
        np.copyto(errors, 0, where=~known[:, None])
        best = errors[np.arange(len(errors)), squared_norms(errors).argmin(axis=1)]
        return errors, np.array([self._count(*each) for each in zip(best, known, strict=True)])

    def _count(self, errors: Floats, known: Mask) -> float:
        """How many independent subjects these rows are worth, by how alike a group's errors are."""
        units, n_rows = self.units[known], np.count_nonzero(known)
        of_groups = np.square(np.bincount(units, errors[known])).sum()
        worth = n_rows * squared_norms(errors) * reciprocal(of_groups)
        return float(np.clip(worth, np.count_nonzero(np.bincount(units)), n_rows))

    def part_errors(self, parts: list[Part]) -> tuple[Floats, Floats]:
        """`errors` of these parts."""
        return self.errors(np.stack([self.scores.adjust(p.held_out).T for p in parts], axis=1))
