"""People's scores at their visits after a scan, and what that makes them at each horizon."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from fasmtfl.core.arrays import Floats, Indices, Mask, reciprocal

WIDEST_WINDOW = 6  # months on either side of a horizon
WINDOW_SHARE = 1 / 3  # of the horizon, where that is less
REACH = 1.5  # times the last horizon: how late a visit can be and still help to fit it


@dataclass(frozen=True)
class Courses:
    """A row for each person. Times are months after the person's scan."""

    scores: list[str]
    horizons: list[float]  # rising
    is_event: Mask  # by score: whether it is a diagnosis, which counts once it has been made
    first: Floats  # (rows, scores): the values at the scan
    months: Floats  # (rows, visits), rising; NaN after a person's last
    values: Floats  # (rows, visits, scores)

    @property
    def names(self) -> list[str]:
        """Such as `ADAS13@24`, with a score's horizons side by side."""
        return [f"{score}@{horizon:g}" for score in self.scores for horizon in self.horizons]

    def take(self, rows: Indices | Mask) -> Self:
        """These people alone."""
        return replace(
            self, first=self.first[rows], months=self.months[rows], values=self.values[rows]
        )

    def with_horizons_only(self, Y: Floats) -> Self:
        """The courses of people who had these (rows, scores x horizons) values, and no others."""
        values = Y.reshape(len(Y), len(self.scores), -1).swapaxes(1, 2)
        months, no_events = np.tile(self.horizons, (len(Y), 1)), np.zeros_like(self.is_event)
        return replace(self, is_event=no_events, months=months, values=values)

    def at_horizons(self) -> Floats:
        """(rows, scores x horizons): each score as measured; whether each event has happened."""
        columns = []
        for k, is_event in enumerate(self.is_event):
            if is_event:
                first_event, last_free = self._event_times(k)
                known = [np.where(last_free >= horizon, 0, np.nan) for horizon in self.horizons]
                columns += [
                    np.where(first_event <= h, 1, own)
                    for h, own in zip(self.horizons, known, strict=True)
                ]
            else:
                times = self._times(k)
                columns += [
                    np.fmax.reduce(np.where(times == h, self.values[..., k], np.nan), axis=1)
                    for h in self.horizons
                ]
        return np.column_stack(columns)

    @cached_property
    def weights(self) -> Floats:
        """Like `at_horizons`: for how many people each value stands, relative to the others.

        An early event stays known when the person leaves, and its absence does not. Each is
        weighted by the inverse of the chance of being followed for as long as it took to know it.
        """
        weights = np.ones((len(self.first), len(self.scores), len(self.horizons)))
        for k in np.flatnonzero(self.is_event).tolist():
            first_event, last_free = self._event_times(k)
            for h, horizon in enumerate(self.horizons):
                weights[:, k, h] = _inverse_chances(first_event, last_free, horizon)
        return weights.reshape(len(weights), -1)

    def yearly_change(self, Y: Floats) -> Floats:
        """From (rows, scores x horizons) values, their change per year since the first."""
        by_score = Y.reshape(len(Y), len(self.scores), -1)
        change = (by_score - self.first[..., None]) / (np.array(self.horizons) / 12)
        return np.where(self.is_event[:, None], np.nan, change).reshape(Y.shape)

    def _times(self, k: int) -> Floats:
        """When score k was measured. The visit that stands for a horizon gets exactly its time."""
        months = np.where(np.isnan(self.values[..., k]), np.nan, self.months)
        distances = np.nan_to_num(np.abs(months[..., None] - self.horizons), nan=np.inf)
        nearest, rows = distances.argmin(axis=2), np.arange(len(months))
        for h, horizon in enumerate(self.horizons):
            own = np.where(nearest == h, distances[..., h], np.inf)
            visit = own.argmin(axis=1)
            is_near = own[rows, visit] < min(WIDEST_WINDOW, WINDOW_SHARE * horizon)
            months[rows[is_near], visit[is_near]] = horizon
        return months

    def _event_times(self, k: int) -> tuple[Floats, Floats]:
        """The first visit with the event, or infinity; and the last before it, or 0."""
        times, values = self._times(k), self.values[..., k]
        first_event = np.where(values == 1, times, np.inf).min(axis=1)
        return first_event, np.where(times < first_event[:, None], times, 0).max(axis=1)


def _inverse_chances(first_event: Floats, last_free: Floats, horizon: float) -> Floats:
    """By Kaplan and Meier's estimate for leaving. Their mean over the known values is 1."""
    ends = np.where(first_event <= horizon, first_event, np.minimum(last_free, horizon))
    has_left = (first_event > horizon) & (last_free < horizon)
    times, leaving = np.unique(ends[has_left], return_counts=True)
    staying = len(ends) - np.searchsorted(np.sort(ends), times, side="right")
    chances = np.append(1, np.cumprod(staying / (staying + leaving)))
    weights = reciprocal(chances[np.searchsorted(times, ends)])
    if has_left.all():
        return np.ones(len(ends))
    return np.where(has_left, 1, weights / weights[~has_left].mean())
