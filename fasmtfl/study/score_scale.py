"""A score's distribution given its prediction: a cumulative-logit model on its own scale.

The model is P(score <= y) = sigmoid(threshold(y) - location), where the location rises with the
out-of-fold prediction. Thresholds lie far apart where scores are dense, so an interval of one
width about the location is narrow there, wide in a long tail, and ends where the scale does.
"""

from dataclasses import dataclass, replace
from typing import Annotated, Literal, Self

import numpy as np
from scipy.optimize import brentq
from scipy.special import expit, logit

from fasmtfl.core.arrays import Floats, Indices
from fasmtfl.core.rounding import round_to
from fasmtfl.core.stored import Key, Stored
from fasmtfl.study.ordinal import fit_ordinal
from fasmtfl.study.outcomes import Cut, is_diagnosis, ordered_levels

_PEOPLE_PER_BIN, _MOST_BINS = 12, 20
_TAIL = 0.3  # of a bin: a further knot this far from each end, where the scores thin out
_SHARED = 3  # people who must have a value before a model may keep it
_STEPPED = 0.5  # the share of scores at such values from which a scale counts as having steps
_STEP = 0.01  # of a standard deviation, to which means are rounded
# The gain, in twice the log likelihood, at which the model's mean is half believed. Chance gives
# a gain of several.
_DOUBT = 15
_FAR = 1e4  # on the logit's scale


@dataclass(frozen=True)
class ScoreScale(Stored, kind="score_scale"):
    """One score's model. Its knots cut the scores into bins, and the outermost end the scale."""

    knots: Annotated[Floats, Key("knots", "knots")]
    thresholds: Annotated[Floats, Key("thresholds", "knots")]
    bin_means: Annotated[Floats, Key("bin_means", "bins")]
    marginal: Annotated[Floats, Key("marginal", "knots")]  # the thresholds without a prediction
    slopes: Annotated[Floats, Key("slopes", "two")]  # of the location, on `_inputs`
    belief: Annotated[float, Key("belief")]
    steps: Annotated[Floats, Key("steps", "steps")]  # the usual values, if the score has such
    limits: Annotated[Floats, Key("limits", "two")]  # of a prediction

    def __post_init__(self) -> None:
        if len(self.bin_means) != len(self.knots) + 1:
            raise ValueError("a score's bins do not fit its knots")

    @classmethod
    def fit(cls, y: Floats, predicted: Floats, units: Indices) -> Self:
        """From the observed scores and their out-of-fold predictions."""
        n_people = int(np.count_nonzero(np.bincount(units)))
        knots = _knots(y, units, n_people)
        if knots[0] >= knots[-1]:
            value, zero = knots[:1], np.zeros(1)
            return cls(
                value, zero, value.repeat(2), zero, np.zeros(2), 0.0, value[:0], value.repeat(2)
            )
        # A score at either end of the scale is beyond that knot.
        used, bins = np.unique(np.searchsorted(knots, y) + (y == knots[-1]), return_inverse=True)
        counts = np.bincount(bins)
        marginal = logit(np.cumsum(counts)[:-1] / len(y))
        # Knots with no score between them share a threshold.
        shared = np.searchsorted(used, np.arange(len(knots) + 1), side="right") - 1
        inputs = _inputs(predicted, knots, marginal[shared[:-1]])
        thresholds, slopes = fit_ordinal(bins, inputs, marginal)
        means = round_to(np.bincount(bins, y) / counts, _STEP * y.std()).clip(*knots[[0, -1]])
        at_knots, steps = shared[:-1], _steps(y, units)
        model = cls(
            knots,
            thresholds[at_knots],
            means[shared],
            marginal[at_knots],
            slopes,
            1.0,
            steps,
            knots[[0, -1]],
        )
        if is_diagnosis(y):
            return replace(model, bin_means=(means[shared] > 0.5).astype(np.float64))
        before = np.square(y - predicted.clip(knots[0], knots[-1])).sum()
        after = np.square(y - model.predict(predicted)).sum()
        gain = n_people * np.log(before / after) if slopes.any() and before > after > 0 else 0
        return replace(model, belief=float((gain / np.hypot(gain, _DOUBT)) ** 2))

    def reaching(self, y: Floats, units: Indices) -> Self:
        """With limits that also take in these other values of the score."""
        ends = _knots(y, units, 0)[[0, -1]]
        return replace(
            self, limits=np.array([min(ends[0], self.limits[0]), max(ends[1], self.limits[1])])
        )

    def at_rate(self, rate: float, predicted: Floats, weights: Floats) -> Self:
        """A diagnosis's model, moved until its weighted mean probability is this rate."""
        location = self.location(predicted) - self.thresholds[0]
        shift = brentq(
            lambda by: np.average(expit(location - by), weights=weights) - rate, -_FAR, _FAR
        )
        return replace(self, thresholds=self.thresholds + shift)

    def location(self, predicted: Floats) -> Floats:
        """Where the thresholds are centred for these predictions."""
        return _inputs(predicted, self.knots, self.marginal) @ self.slopes

    def predict(self, predicted: Floats) -> Floats:
        """The prediction, moved towards the model's mean as far as that has shown a gain."""
        clipped = predicted.clip(*self.limits)
        above = expit(self.location(predicted)[:, None] - self.thresholds)
        mean = self.bin_means[0] + above @ np.diff(self.bin_means)
        return clipped + self.belief * (mean - clipped)

    def chance(self, predicted: Floats, cut: Cut) -> Floats:
        """The probability of passing a cut. The scale has none beyond its ends."""
        side: Literal["right", "left"] = "right" if cut.side == "above" else "left"
        place = int(np.searchsorted(self.knots, cut.value, side))
        threshold = np.inf if place else -np.inf
        if 0 < place < len(self.knots):
            threshold = np.interp(self._boundary(cut.value, side), self.knots, self.thresholds)
        higher = self.location(predicted) - threshold
        return expit(higher if cut.side == "above" else -higher)

    def _boundary(self, value: float, side: Literal["right", "left"]) -> float:
        """Between two steps there is no score, so all cuts there are the same one."""
        place = int(np.searchsorted(self.steps, value, side))
        if not 0 < place < len(self.steps):
            return value
        low, high = self.steps[place - 1 : place + 1]
        inside = self.knots[(self.knots > low) & (self.knots < high)]
        return float(inside.mean() if len(inside) else (low + high) / 2)

    def bounds(self, predicted: Floats, miss: Floats | float) -> tuple[Floats, Floats]:
        """The interval outside which the model expects a share `miss` of scores.

        Where it reaches one end of the scale it cannot miss there, and the other side may more.
        """
        location = self.location(predicted)
        at_floor = expit(self.thresholds[0] - location) / (miss / 2)
        at_ceiling = expit(location - self.thresholds[-1]) / (miss / 2)
        below = miss / 2 * (1 + np.clip(at_ceiling, 0, 1) ** 2)
        above = miss / 2 * (1 + np.clip(at_floor, 0, 1) ** 2)
        lower = np.interp(location + logit(below), self.thresholds, self.knots)
        return lower, np.interp(location - logit(above), self.thresholds, self.knots)


def _inputs(predicted: Floats, knots: Floats, marginal: Floats) -> Floats:
    """The prediction as it is, and on the scale that makes the scores symmetric."""
    straight = (predicted - knots[len(knots) // 2]) / (knots[-1] - knots[0] or 1)
    return np.column_stack([straight, np.interp(predicted, knots, marginal)])


def _knots(y: Floats, units: Indices, n_people: int) -> Floats:
    """Rising values that are nobody's own score, from one end of the scale to the other."""
    values = np.unique(y)
    if len(values) == 1:
        return values
    if is_diagnosis(y):
        return np.array([0, 0.5, 1])
    low, high = _end(y, values, units), -_end(-y, -values[::-1], units)
    n_bins = min(max(n_people // _PEOPLE_PER_BIN, 2), _MOST_BINS)
    shares = np.r_[_TAIL, np.arange(1, n_bins), n_bins - _TAIL] / n_bins
    quantiles = np.quantile(y, shares, method="lower")
    places = np.unique(np.minimum(np.searchsorted(values, quantiles), len(values) - 2))
    if len(ordered_levels(y)):
        places = np.arange(len(values) - 1)
    gaps = values[places + 1] - values[places]
    cuts = np.unique(round_to(values[places] + gaps / 2, gaps / 4))
    return np.r_[low, cuts[(cuts > low) & (cuts < high)], high]


def _steps(y: Floats, units: Indices) -> Floats:
    """The values that several people have, if most scores are one of those."""
    values, which = np.unique(y, return_inverse=True)
    stride = units.max() + 1
    is_shared = np.bincount(np.unique(which * stride + units) // stride) >= _SHARED
    return values[is_shared] if is_shared[which].mean() > _STEPPED else values[:0]


def _end(y: Floats, values: Floats, units: Indices) -> float:
    """The least of the distinct `values` if several people have it, or a round number above it."""
    if len(np.unique(units[y == values[0]])) >= _SHARED:
        return float(values[0])
    step = (values[: _SHARED + 1][-1] - values[0]) / (2 * _SHARED)
    return float(round_to(values[0], step, lambda steps: np.floor(steps) + 1))
