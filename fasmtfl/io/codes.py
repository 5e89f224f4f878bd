"""Telling codes for a missing value, such as -4 and 9999, from real values."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fasmtfl.core.arrays import Floats
from fasmtfl.io.cells import parse_number
from fasmtfl.io.names import column_key

# One digit over and over, as in 88 and 9999.9999; and the last few below a power of ten.
_FILLERS = [
    *(float(f"{d * n}.{d * k}") for d in "56789" for n in range(2, 10) for k in range(7)),
    *(10**n - k for n in range(2, 7) for k in range(2, 6)),
    32767,
]
_LARGE_CODES = np.array([*_FILLERS, *(-code for code in _FILLERS), -32768])
_SMALL_CODES = [-1, -4, -4.4, -9]
_RATING_CODES = [8, 9]  # on a scale that ends at _TOP_RATING or before
_TOP_RATING = 4
_SURE_CODE = 99  # smaller fillers are also common ages and percentages
_FEWEST_STEPS = 5  # distinct values, before one beyond them counts as an outlier


def other_values(column: Floats, codes: Sequence[float]) -> Floats:
    """The values of a column that are neither missing nor one of the codes."""
    return column[~np.isnan(column) & ~np.isin(column, codes)]


def is_code(text: str) -> bool:
    """Whether a cell among words would be a code."""
    number = parse_number(text)
    if number is None:
        return text in (".", "?")
    return number in _LARGE_CODES or (number < 0 and number.is_integer())


def may_hold_codes(values: Floats, low: Floats, high: Floats) -> Any:
    """Which columns, given their extremes, need a closer look. Nearly all do not."""
    odd = (low < 0) & (low == np.round(low))
    odd |= np.isin(low, [*_LARGE_CODES, *_SMALL_CODES])
    odd |= np.isin(high, [*_LARGE_CODES, *_RATING_CODES])
    # An extreme that lies far out may hide a code.
    extreme = np.fmax(high, -low)
    large = np.flatnonzero(~odd & (extreme > _SURE_CODE))
    first_rows = np.sort(np.abs(values[:9, large]), axis=0)
    far = large[~(extreme[large] <= 3 * first_rows[len(first_rows) // 2])]
    odd[far] = np.isin(values[:, far], _LARGE_CODES).any(axis=0)
    return odd


def is_real_value(code: float, column: Floats, codes: Sequence[float]) -> bool:
    """Whether a code is an ordinary step on this column's scale, as -1 is among z-scores."""
    if not (occurrences := np.count_nonzero(column == code)):
        return False
    steps, counts = np.unique(other_values(column, codes), return_counts=True)
    if len(steps) < 2 or steps[0] >= 0 or code < 2 * steps[0] - steps[1]:
        return False
    return bool(occurrences <= 2 * counts[steps == np.round(steps)].max(initial=0))


def suspected_codes(
    column: Floats, known_range: Sequence[float] | None, may_be_rating: bool
) -> list[float]:
    """The values of a column that look like codes, given the range of training data if known."""
    steps = np.unique(column[~np.isnan(column)])
    signed = known_range[0] < 0 if known_range else _is_signed(steps)
    candidates = np.isin(steps, [*_LARGE_CODES, *_SMALL_CODES])
    if not signed:
        candidates |= (steps < 0) & (steps == np.round(steps))
    if may_be_rating and _is_rating(other_values(steps[~candidates], _RATING_CODES), known_range):
        candidates |= np.isin(steps, _RATING_CODES)
    if known_range:
        low, high = known_range
    elif candidates.all():
        return steps[steps < 0].tolist()
    else:
        low, high = _robust_range(steps[~candidates], steps[candidates])
    return steps[candidates & ((steps < low) | (steps > high))].tolist()


def _is_rating(steps: Floats, known_range: Sequence[float] | None) -> bool:
    """Whether these distinct values are those of a short scale, such as 0 to 3."""
    if known_range:
        return known_range[1] <= 1.5 * _TOP_RATING
    return len(steps) > 1 and steps[-1] <= _TOP_RATING and not (steps % 0.5).any()


def _is_signed(steps: Floats) -> bool:
    """Whether a column with these distinct values really goes below zero."""
    real = other_values(steps, [*_LARGE_CODES, -4.4])
    negative = real[real < 0]
    if (negative % 1).any() or (negative < -9).sum() > 1:
        return True
    # A change runs through zero, and about as far down as up. Codes -1 and -2 do not.
    runs_through_zero = np.isin([-2, -1, 0], steps).all() and not (real % 1).any()
    return bool(runs_through_zero and real[-1] <= -5 * real[0])


def _robust_range(ordinary: Floats, candidates: Floats) -> tuple[float, float]:
    """Where values may be expected, going by neither the candidates for codes nor an outlier."""
    ordinary = _without_top_outliers(-_without_top_outliers(-ordinary[::-1])[::-1])
    low, high = ordinary[0], ordinary[-1]
    near = (candidates > 0) & (candidates < _SURE_CODE)
    near &= candidates <= high + max(high - low, high / 4)
    bottom, top = _plausible_range(low, candidates[near].max(initial=high))
    # No volume in the thousands is 99.
    return low / 10 if low > 10 * _SURE_CODE else bottom, top


def _without_top_outliers(steps: Floats) -> Floats:
    """Ascending values without the last one or two, if a gap of twice their range comes first."""
    for end in range(max(len(steps) - 2, _FEWEST_STEPS), len(steps)):
        if steps[end] - steps[end - 1] > 2 * (steps[end - 1] - steps[0]):
            return steps[:end]
    return steps


def _plausible_range(low: Any, high: Any) -> Floats:
    """Where further values may be expected, for columns with these extremes."""
    spread = high - low
    return np.stack([np.where(low < 0, low - spread, 0), high + spread / 2], axis=-1)


def rounded_ranges(names: Sequence[str], values: Floats) -> dict[str, list[float]]:
    """Each column's plausible range by key, widened to one digit so that it is nobody's value."""
    extremes = np.clip([np.fmin.reduce(values), np.fmax.reduce(values)], -1e300, 1e300)
    ranges = _plausible_range(*extremes)
    units = 10 ** np.floor(np.log10(np.abs(ranges).clip(1)))
    outwards = np.array([-1, 1])
    rounded = outwards * np.ceil(outwards * ranges / units) * units
    return dict(zip(map(column_key, names), rounded.tolist(), strict=True))
