"""From an estimator's predictions to final ones and their intervals, learned out of fold."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Self

import numpy as np
from scipy.special import expit

from fasmtfl.core.arrays import Floats, Indices, Mask
from fasmtfl.core.rounding import round_to
from fasmtfl.core.stored import Key, Stored
from fasmtfl.study.data import Study
from fasmtfl.study.outcomes import Cut, is_diagnosis
from fasmtfl.study.score_scale import ScoreScale

# A model keeps its intervals at these levels, and not a residual for each subject.
LEVELS = np.r_[np.arange(1, 100) / 100, 0.975, 0.995, 0.999]
_ROUNDING = 1e-9
_MISSES = expit(np.linspace(7, -14, 421))  # the shares that a score's model may be asked to miss
_QUARTERS = np.array([1, 3, 5, 7]) / 8
_POOLED_PEOPLE = 40  # the whole cohort counts as so many more in each quarter


class Calibration(Stored, ABC):
    """The last part of a pipeline. Its methods take an estimator's (rows, scores) predictions."""

    levels: Floats  # those at which it has intervals, rising

    @classmethod
    @abstractmethod
    def fit(cls, study: Study, held_out: Floats, levels: Floats) -> Self:
        """Learn from out-of-fold predictions, which are NaN where there is none."""

    @abstractmethod
    def predict(self, predicted: Floats) -> Floats:
        """The final predictions."""

    def chances(self, predicted: Floats, cuts: Sequence[Cut]) -> Floats:
        """(rows, cuts) probabilities; NaN from a calibration that has no distribution."""
        return np.full((len(predicted), len(cuts)), np.nan)

    @abstractmethod
    def interval(self, predicted: Floats, level: float) -> tuple[Floats, Floats]:
        """Lower and upper bounds, at the first of the levels that reaches `level`."""

    def _position(self, level: float) -> int:
        position = int(np.searchsorted(self.levels, level - _ROUNDING))
        if position == len(self.levels):
            highest = self.levels[-1]
            raise ValueError(f"This model has intervals up to level {highest:g}, not {level:g}.")
        return position


@dataclass(frozen=True)
class ConstantWidths(Calibration, kind="constant_widths"):
    """Leaves predictions as they are, and gives all of a score's the same interval."""

    levels: Annotated[Floats, Key("levels", "levels")]
    widths: Annotated[Floats, Key("widths", "levels scores")]

    @classmethod
    def fit(cls, study: Study, held_out: Floats, levels: Floats) -> Self:
        widths = np.empty((len(levels), study.Y.shape[1]))
        for k, residuals in enumerate(np.abs(study.Y - held_out).T):
            rows = ~np.isnan(residuals)
            widths[:, k] = conformal_quantiles(residuals[rows], votes(study.units[rows]), levels)
        return cls(levels, widths)

    def predict(self, predicted: Floats) -> Floats:
        return predicted

    def interval(self, predicted: Floats, level: float) -> tuple[Floats, Floats]:
        widths = self.widths[self._position(level)]
        return predicted - widths, predicted + widths


@dataclass(frozen=True)
class ScaleCalibration(Calibration, kind="scale_calibration"):
    """Puts each score on its `ScoreScale`, whose intervals are then widened or narrowed.

    That is done for each quarter of the predictions, so that none is covered at another's cost.
    """

    scales: Annotated[list[ScoreScale], Key("scales", "scores")]
    levels: Annotated[Floats, Key("levels", "levels")]
    centres: Annotated[Floats, Key("centres", "scores quarters")]  # of the predictions
    # Minus the log of the share that the scale's interval should be asked to miss.
    widths: Annotated[Floats, Key("widths", "levels scores quarters")]
    # Where a score is an event by a later horizon than the score before it, and so no less likely.
    rising: Annotated[Mask, Key("rising", "scores")]

    @classmethod
    def fit(cls, study: Study, held_out: Floats, levels: Floats) -> Self:
        scales, centres = [], np.zeros((study.Y.shape[1], len(_QUARTERS)))
        widths = np.empty((len(levels), *centres.shape))
        for k, rows in enumerate(~np.isnan(study.Y.T)):
            y, units = study.Y[rows, k], study.units[rows]
            predicted = np.nan_to_num(held_out[rows, k], nan=y.mean())
            scales.append(ScoreScale.fit(y, predicted, units))
            if study.courses:
                scales[-1] = _for_dropouts(scales[-1], study, k, predicted)
            if len(levels):
                centres[k] = round_to(np.quantile(predicted, _QUARTERS), predicted.std() / 10)
                needed = _needed_widths(scales[-1], y, predicted)
                for q, weights in enumerate(_quarter_votes(predicted, centres[k], votes(units))):
                    widths[:, k, q] = conformal_quantiles(needed, weights, levels)
        rising = np.zeros(len(scales), dtype=bool)
        if courses := study.courses:
            rising = np.outer(courses.is_event, np.arange(len(courses.horizons)) > 0).ravel()
        return cls(scales, levels, centres, widths, rising)

    def predict(self, predicted: Floats) -> Floats:
        pairs = zip(self.scales, predicted.T, strict=True)
        found = np.column_stack([scale.predict(own) for scale, own in pairs])
        for k in np.flatnonzero(self.rising):
            found[:, k] = np.maximum(found[:, k], found[:, k - 1])
        return found

    def chances(self, predicted: Floats, cuts: Sequence[Cut]) -> Floats:
        found = [self.scales[cut.score].chance(predicted[:, cut.score], cut) for cut in cuts]
        return np.reshape(found, (len(cuts), len(predicted))).T

    def interval(self, predicted: Floats, level: float) -> tuple[Floats, Floats]:
        lower, upper = np.full(predicted.shape, -np.inf), np.full(predicted.shape, np.inf)
        for k, widths in enumerate(self.widths[self._position(level)]):
            if np.isfinite(widths).all():
                miss = np.exp(-np.interp(predicted[:, k], self.centres[k], widths))
                lower[:, k], upper[:, k] = self.scales[k].bounds(predicted[:, k], miss)
        point = self.predict(predicted)
        return np.minimum(lower, point), np.maximum(upper, point)


def _for_dropouts(scale: ScoreScale, study: Study, k: int, predicted: Floats) -> ScoreScale:
    """Those who stay to a horizon have a narrower range of scores, and another rate of events."""
    courses, y = study.courses, study.Y[:, k]
    assert courses is not None
    score, known = k // len(courses.horizons), ~np.isnan(y)
    if is_diagnosis(y):
        weights = courses.weights[known, k]
        return scale.at_rate(np.average(y[known], weights=weights), predicted, weights)
    if courses.is_event[score]:
        return scale
    values = np.column_stack([courses.first[:, score], courses.values[..., score]])
    seen = ~np.isnan(values)
    return scale.reaching(values[seen], study.units[np.nonzero(seen)[0]])


def _needed_widths(scale: ScoreScale, y: Floats, predicted: Floats) -> Floats:
    """For each score, by bisection, the narrowest interval that holds it; or else the widest."""
    low, high = np.zeros(len(y), dtype=np.intp), np.full(len(y), len(_MISSES) - 1)
    while (low < high).any():
        middle = (low + high) // 2
        lower, upper = scale.bounds(predicted, _MISSES[middle])
        inside = (lower <= y) & (y <= upper)
        low = np.where(inside, low, np.minimum(middle + 1, high))
        high = np.where(inside, middle, high)
    return -np.log(_MISSES[high])


def _quarter_votes(predicted: Floats, centres: Floats, shares: Floats) -> Floats:
    """(quarters, rows) votes, each with the same sum, that favour the rows near a centre."""
    nearness = np.array([np.interp(predicted, centres, own) for own in np.eye(len(centres))])
    weights = shares * (nearness + _POOLED_PEOPLE / shares.sum())
    return weights * shares.sum() / weights.sum(axis=1, keepdims=True)


def votes(units: Indices) -> Floats:
    """Each unit (a subject or a family) has one vote, which its rows share."""
    return 1 / np.bincount(units)[units]


def conformal_quantiles(sizes: Floats, weights: Floats, levels: Floats) -> Floats:
    """For each level, a size that a new row stays within that often.

    The row to come has one more vote, at infinity. With a vote for each row, that gives the
    ceil(level * (n + 1))-th smallest size; where there are too few for a level, it is infinite.
    """
    order = np.argsort(sizes)
    needed = levels * (weights.sum() + 1) - _ROUNDING * len(sizes)
    return np.append(sizes[order], np.inf)[np.searchsorted(np.cumsum(weights[order]), needed)]
