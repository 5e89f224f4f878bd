"""Every metric of one model's held-out predictions, however often each person counts."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.special import expit, logit

from fasmtfl.core.agreement import Agreement, concordance, ratio
from fasmtfl.core.arrays import Floats, Indices, Mask
from fasmtfl.metrics import average_scores, count_observed

ALL_SCORES = "all"  # the `score` of a metric that covers every score
SCORE_METRICS = ("CC", "rMSE", "R2", "MAE", "AUC", "Brier")
OVERALL_METRICS = ("wR", "nMSE", "nMSE_sd")
WITHIN = "_within"  # ends the name of a metric that leaves out the differences between sites
WITHIN_METRICS = tuple(name + WITHIN for name in ("CC", "rMSE", "R2", "AUC", "nMSE"))
CALIBRATION_METRICS = ("offset", "slope", "intercept")
FEWEST_FOR_CORRELATION = 3  # two points always give 1 or -1

_OF_DIAGNOSES = ("AUC", "Brier")
_CERTAIN = 1e-12  # a probability is kept this far from 0 and 1 for its logit
_MOST_STEPS, _SETTLED = 25, 1e-8


@dataclass(frozen=True)
class HeldOut:
    """Scores, and what a model that had not seen them predicted. Repeats list a row again."""

    scores: list[str]
    diagnoses: Mask  # by score
    Y: Floats  # (positions, scores)
    predicted: Floats
    rows: Indices  # the study's row at each position
    units: Indices
    sites: Indices | None = None  # -1 where it is not known
    site_means: Floats | None = None  # (positions, 2, scores), of scores and of predictions
    covered: Floats | None = None  # like Y: whether the score was in its interval
    weights: Floats | None = None  # like Y: for how many people each value stands
    variance: Floats | None = None  # what R2 and nMSE divide by, if not that of these scores
    variance_within: Floats | None = None

    def with_sites(self, sites: Indices | None) -> Self:
        """With each position's site. One that has a single row says nothing of what is within."""
        if sites is None:
            return self
        members = _members(sites + 1)
        pairs = np.stack([self.Y, self.predicted + 0 * self.Y], axis=1)
        observed = ~np.isnan(self.Y)
        counts = members @ observed * (members @ (observed * self.is_first[:, None]) > 1)
        counts[0] = 0
        totals = members @ np.nan_to_num(pairs).reshape(len(pairs), -1)
        means = ratio(totals.reshape(len(totals), 2, -1), counts[:, None])
        placed = replace(self, sites=sites, site_means=means[sites + 1])
        return replace(placed, variance_within=placed._within.pooled().variance[0])

    def take(self, positions: Indices | slice) -> Self:
        """These positions alone."""
        names = ("Y", "predicted", "rows", "units", "sites", "site_means", "covered", "weights")
        values = {name: getattr(self, name) for name in names}
        taken: dict[str, Any] = {k: v if v is None else v[positions] for k, v in values.items()}
        return replace(self, **taken)

    @property
    def n_units(self) -> int:
        return int(self._unit_numbers.max()) + 1

    def labels(self, metrics: Sequence[str]) -> list[tuple[str, str, int]]:
        """The score, the metric and the observed cells behind each value of `measure`."""
        names, counts = [*self.scores, ALL_SCORES], count_observed(self.Y[self.is_first]).tolist()
        counts.append(sum(counts))
        return [
            (names[k], metric, counts[k]) for metric in metrics for k in self._scores_of(metric)
        ]

    def measure(self, metrics: Sequence[str], draws: Floats | None = None) -> Floats:
        """(samples, labels) values, given how often each unit counts in each sample; or once."""
        found = self._errors(self._plain, draws, self.variance)
        wanted = {metric: own for metric in metrics if len(own := self._scores_of(metric))}
        if wanted.keys() & WITHIN_METRICS:
            within = self._errors(self._within, draws, self.variance_within)
            found |= {name + WITHIN: values for name, values in within.items()}
        if "slope" in wanted:
            line = self._line.pooled(draws)
            found |= {"slope": line.slope, "intercept": line.intercept}
        if "coverage" in wanted:
            found["coverage"] = self._coverage.pooled(draws).offset
        for name, strata in [("AUC", None), (f"AUC{WITHIN}", self.sites)]:
            if name in wanted:
                found[name] = self._concordance(draws, strata)
        return np.column_stack(
            [
                found[name] if found[name].ndim == 1 else found[name][:, own]
                for name, own in wanted.items()
            ]
        )

    def _scores_of(self, metric: str) -> Indices:
        """The scores that a metric is for. The one after the last is `ALL_SCORES`."""
        name = metric.removesuffix(WITHIN)
        if name != metric and self.sites is None:
            return np.empty(0, dtype=np.intp)
        if name in OVERALL_METRICS:
            return np.array([len(self.scores)])
        if name == "coverage":
            return np.flatnonzero(~self.diagnoses & (self.covered is not None))
        return np.flatnonzero(self.diagnoses | (name not in _OF_DIAGNOSES))

    def _errors(
        self, sums: Agreement, draws: Floats | None, scale: Floats | None
    ) -> dict[str, Floats]:
        found = sums.pooled(draws)
        squares, counts, variance = found.squared_error, found.count, found.variance
        # A constant prediction has r = 0, as leaving such folds out would flatter a weak model.
        has_r = (variance > 0) & (counts >= FEWEST_FOR_CORRELATION)
        r = np.where(has_r, np.nan_to_num(found.correlation), np.nan)
        if scale is not None:
            variance = scale if draws is None else scale * ratio(variance, sums.pooled().variance)
        return {
            "CC": r,
            "rMSE": np.sqrt(squares),
            "R2": 1 - ratio(squares, variance),
            "MAE": found.absolute_error,
            "Brier": squares,
            "offset": found.offset,
            "wR": average_scores(r, counts),
            "nMSE": average_scores(ratio(squares, variance), counts),
            "nMSE_sd": average_scores(ratio(squares, np.sqrt(variance)), counts),
        }

    def _concordance(self, draws: Floats | None, strata: Indices | None) -> Floats:
        counts = np.ones((len(self.Y), 1)) if draws is None else draws.T[self._unit_numbers]
        found = np.full((counts.shape[1], len(self.scores)), np.nan)
        Y = self.Y if strata is None else np.where(strata[:, None] < 0, np.nan, self.Y)
        for k in np.flatnonzero(self.diagnoses):
            weights = counts if self.weights is None else counts * self.weights[:, [k]]
            found[:, k] = concordance(Y[:, k], self.predicted[:, k], weights, strata)
        return found

    @cached_property
    def is_first(self) -> Mask:
        """For each position, whether its row has no earlier one."""
        return ~pd.Index(self.rows).duplicated()

    @cached_property
    def _unit_numbers(self) -> Indices:
        return pd.factorize(self.units)[0]

    def _by_unit(self, Y: Floats, P: Floats, weights: Floats | float = 1.0) -> Agreement:
        by_row = Agreement.by_row(Y, P, weights if self.weights is None else weights * self.weights)
        return by_row if self.n_units == len(Y) else by_row.pooled(_members(self._unit_numbers))

    @cached_property
    def _plain(self) -> Agreement:
        return self._by_unit(self.Y, self.predicted)

    @cached_property
    def _within(self) -> Agreement:
        assert self.site_means is not None
        return self._by_unit(self.Y - self.site_means[:, 0], self.predicted - self.site_means[:, 1])

    @cached_property
    def _coverage(self) -> Agreement:
        assert self.covered is not None
        return self._by_unit(self.covered + 0 * self.Y, np.zeros(self.Y.shape))

    @cached_property
    def _line(self) -> Agreement:
        """For a diagnosis the line is logistic, and a resample takes one step from its solution."""
        own = self.diagnoses
        Y, P, weights = self.Y.copy(), self.predicted.copy(), np.ones(self.Y.shape)
        P[:, own] = logit(P[:, own].clip(_CERTAIN, 1 - _CERTAIN))
        Y[:, own], weights[:, own] = _working_scores(
            Y[:, own], P[:, own], 1.0 if self.weights is None else self.weights[:, own]
        )
        return self._by_unit(Y, P, weights)


def _working_scores(Y: Floats, P: Floats, shares: Floats | float) -> tuple[Floats, Floats]:
    """Scores and weights whose least-squares line on P is the logistic regression of Y on P.

    They are NaN where that does not exist, as when P separates the events from the others.
    """
    fitted = np.zeros(Y.shape)
    for _ in range(_MOST_STEPS):
        chance = expit(fitted).clip(_CERTAIN, 1 - _CERTAIN)
        weights = chance * (1 - chance)
        working = fitted + (Y - chance) / weights
        line = Agreement.by_row(working, P, weights * shares).pooled()
        fitted, before = np.nan_to_num(line.intercept + line.slope * P), fitted
        if not (is_moving := np.abs(fitted - before).max(axis=0) > _SETTLED).any():
            break
    return np.where(is_moving, np.nan, working), weights


def _members(numbers: Indices) -> sparse.csr_array:
    """(numbers, rows), with a 1 for each row."""
    return sparse.csr_array((np.ones(len(numbers)), (numbers, np.arange(len(numbers)))))
