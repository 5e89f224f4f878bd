"""Reading when a visit took place, in months: from its code, a date or a number."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from fasmtfl.core.arrays import Floats
from fasmtfl.core.courses import REACH
from fasmtfl.io.cells import Texts, parse_number, respell
from fasmtfl.io.ids import visit_key
from fasmtfl.io.messages import listing, option
from fasmtfl.io.names import column_key, split_list

_DAY = 12 / 365.25
MONTHS_IN = {"days": _DAY, "weeks": 7 * _DAY, "months": 1.0, "years": 12.0}
_UNIT = r"(?P<unit>d|days?|w|wks?|weeks?|m|mos?|months?|y|yrs?|years?)"
_NUMBER, _AFTER = r"(?P<number>\d+(\.\d+)?)", r"([\W_]*(follow|fu|visit|post).*)?"
_CODES = [
    re.compile(rf"((fu|follow[\W_]?up)[\W_]*)?{a}[\W_]*{b}{_AFTER}")
    for a, b in [(_UNIT, _NUMBER), (_NUMBER, _UNIT)]
]
_BASELINE = re.compile(r"bl|sc|scmri|base|baseline.*|screening")
_UNIT_IN_NAME = re.compile(rf"(?<![a-z]){_UNIT}(?![a-z])")
# With every separator read as a slash.
_DATES = [
    f"{a}/{b}/{year}"
    for a, b in [("%d", "%m"), ("%m", "%d"), ("%d", "%b"), ("%b", "%d")]
    for year in ("%Y", "%y")
]
_CLOCK = re.compile(r"[ T]\d\d?:\d\d.*")
_MOST_HORIZONS, _LATEST = 30, 1200


def check_horizons(horizons: Any) -> list[float]:
    """Rising months, from numbers or from text such as "12,24"."""
    given = [] if horizons is None else np.ravel(horizons).tolist()
    months = [parse_number(part) for each in given for part in split_list(str(each))]
    found = sorted({month for month in months if month and 0 < month <= _LATEST})
    if len(found) < len(set(months)) or len(found) > _MOST_HORIZONS:
        raise ValueError(
            f"{option('horizons')} takes up to {_MOST_HORIZONS} numbers of months above 0, such as "
            f"12,24,36; got {listing(given)}."
        )
    return found


def split_time(time: str | None) -> tuple[str | None, str | None]:
    """The column and any unit in `COLUMN` or `COLUMN:years`."""
    column, _, unit = (time or "").rpartition(":")
    return (column, unit.lower()) if column and unit.lower() in MONTHS_IN else (time, None)


def months_of_codes(codes: Texts) -> Floats:
    """Such as `bl`, `m24`, `ses-M024` or `2_year_follow_up`; NaN for a code that has no time."""
    return respell(codes, _months_of_code).astype(np.float64)


def _months_of_code(code: str) -> float:
    key = visit_key(code)
    if found := next(filter(None, (form.fullmatch(key) for form in _CODES)), None):
        return float(found["number"]) * MONTHS_IN[_unit(found["unit"])]
    return 0.0 if _BASELINE.fullmatch(key) else np.nan


def _unit(word: str) -> str:
    return next(unit for unit in MONTHS_IN if unit[0] == word[0])


def unit_in_name(name: str) -> str | None:
    """The unit of a column such as `days_since_scan` or `Years_bl`."""
    found = _UNIT_IN_NAME.search(column_key(name))
    return _unit(found["unit"]) if found else None


def likely_unit(name: str, since_first: Floats, horizons: Sequence[float]) -> str:
    """The one unit in which the times from people's first visits are like the horizons."""
    later = since_first[since_first > 0]
    counts = {
        unit: np.count_nonzero((horizons[0] / 2 <= months) & (months <= REACH * horizons[-1]))
        for unit in ("days", "months", "years")
        for months in [later * MONTHS_IN[unit]]
    }
    *_, second, best = sorted(counts, key=counts.__getitem__)
    if counts[best] <= 2 * counts[second] and len(later):
        raise ValueError(f"Give the unit of {name!r} in {option('time')}, as in '{name}:months'.")
    return best


def months_of_dates(cells: Texts, where: str) -> Floats | None:
    """Months since 1970, with NaN for an empty cell; None unless every other cell is a date."""
    texts = pd.Series([_CLOCK.sub("", cell) or None for cell in cells], dtype=object)
    texts = texts.str.replace(r"[\W_]+", "/", regex=True)
    readings = [
        pd.to_datetime(texts, format=form, errors="coerce")
        for form in ("%Y/%m/%d", "%Y%m%d", *_DATES)
    ]
    whole = [
        dates
        for dates in readings
        if dates.count() == texts.count() > 0 and dates.dt.year.min() > 1900
    ]
    if not whole:
        return None
    if not all(dates.equals(whole[0]) for dates in whole):
        raise ValueError(f"{where} may have the day or the month first. Write it as YYYY-MM-DD.")
    return ((whole[0] - pd.Timestamp(0)).dt.days * _DAY).to_numpy(dtype=np.float64, na_value=np.nan)
