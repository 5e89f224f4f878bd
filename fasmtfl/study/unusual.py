"""Values that are unlike the rest: gross cells in a study, and new rows unlike a model's own."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from fasmtfl.core.arrays import Features, Floats, Mask
from fasmtfl.core.chunks import column_chunks
from fasmtfl.study.preparation.bounds import GROSS, Bounds, Ranges

_OTHER_UNITS = 5  # a factor beyond the whole range of a positive column
_FAR = 0.5  # widths of the training range beyond it
_MOST_ROWS = 0.8
_FEWEST_ROWS, _FEWEST_COLUMNS = 5, 3  # from which a pattern is no accident
_MANY_COLUMNS = 0.2
_SHRUNK, _ROWS_TO_SHRINK = 30, 10
_MOST_CELLS = 10_000  # that are listed
_NAMED = 5


def gross_cells(X: Features, ids: pd.Index, columns: pd.Index) -> pd.DataFrame:
    """`id, column, value, low, high` for each cell far beyond its column's usual range."""
    ranges = Ranges.of(X)
    reach = np.where(ranges.mostly_tied, np.inf, GROSS * (ranges.high - ranges.low))
    return _cells(X, ids, columns, ranges.low, ranges.high, reach)


def describe_gross(cells: pd.DataFrame) -> list[str]:
    """A sentence that names them, if there are any."""
    if cells.empty:
        return []
    start = "1 value lies" if len(cells) == 1 else f"{len(cells):,} values lie"
    return [
        f"{start} far beyond the rest of a column: {_name(cells)}. "
        "The named models clip such values; check them at their source."
    ]


@dataclass(frozen=True)
class Novelty:
    """How new rows differ from those that a model was trained on."""

    cells: pd.DataFrame  # as for `gross_cells`, with the training range
    rescaled: list[str]  # sentences on columns that are off as a whole

    @classmethod
    def of(cls, X: Features, ids: pd.Index, columns: pd.Index, bounds: Bounds) -> "Novelty":
        """Compare X with a model's bounds."""
        low, high = bounds.low, bounds.high
        reach = np.where(high > low, _FAR * (high - low), np.inf)
        rescaled = [
            f"{columns[j]} is about {_typical(X[:, j]):.4g}, against {low[j]:.4g} to {high[j]:.4g}"
            for j in np.flatnonzero(_rescaled(X, low, high, reach))[:_MOST_CELLS]
        ]
        return cls(_cells(X, ids, columns, low, high, reach), rescaled)

    def sentences(self) -> list[str]:
        """What to tell the user."""
        if self.rescaled:
            others = len(self.rescaled) - _NAMED
            more = f"; and so on in {others:,} more" if others > 0 else ""
            return [
                "These data lie far outside the model's training data, as if in other units: "
                f"{'; '.join(self.rescaled[:_NAMED])}{more}."
            ]
        if self.cells.empty:
            return []
        return [
            f"Some values lie far outside the model's training data: {_name(self.cells)}. "
            "They were clipped to its range, so treat those predictions with care."
        ]


def _is_far(X: Features, low: Floats, high: Floats, reach: Floats) -> Mask:
    # A value in larger units is near zero, which is only about one width from the range.
    shrunk = (low > 0) & np.isfinite(reach) & (low / _OTHER_UNITS > X)
    return (low - reach > X) | (high + reach < X) | shrunk


def _cells(
    X: Features, ids: pd.Index, columns: pd.Index, low: Floats, high: Floats, reach: Floats
) -> pd.DataFrame:
    rows, at = [np.empty(0, dtype=np.intp)], [np.empty(0, dtype=np.intp)]
    for part in column_chunks(X.shape[1], len(X)):
        found = np.nonzero(_is_far(X[:, part], low[part], high[part], reach[part]))
        rows.append(found[0][:_MOST_CELLS])
        at.append(found[1][:_MOST_CELLS] + part.start)
    i, j = np.concatenate(rows), np.concatenate(at)
    excess = np.maximum(X[i, j] - high[j], low[j] - X[i, j]) / reach[j]
    worst = np.argsort(-excess, kind="stable")[:_MOST_CELLS]
    i, j = i[worst], j[worst]
    cells = {"id": ids.to_flat_index()[i], "column": columns[j], "value": X[i, j]}
    return pd.DataFrame(cells | {"low": low[j], "high": high[j]})


def _rescaled(X: Features, low: Floats, high: Floats, reach: Floats) -> Mask:
    """The columns that show a file to be in other units. Zeros say nothing either way."""
    far, by_factor, nonzero, largest = np.empty((4, X.shape[1]))
    for part in column_chunks(X.shape[1], len(X)):
        values = np.where(np.isnan(X[:, part]), 0, X[:, part])
        is_far = _is_far(values, low[part], high[part], reach[part]) & (values != 0)
        is_factor = (values < low[part] / _OTHER_UNITS) | (values > high[part] * _OTHER_UNITS)
        far[part], nonzero[part] = is_far.sum(axis=0), (values != 0).sum(axis=0)
        by_factor[part], largest[part] = (
            (is_far & is_factor).sum(axis=0),
            np.abs(values).max(axis=0),
        )
    n_varying = int(np.isfinite(reach).sum())
    # Most subjects are off in a column; or there are few, and they are off by a factor in several.
    for_most = far >= max(_FEWEST_ROWS, _MOST_ROWS * len(X))
    scaled = (low > 0) & (by_factor > _MOST_ROWS * len(X))
    # Columns of mostly zeros, such as lesion loads, show it only together.
    grown = far > nonzero / 2
    shrunk = (largest > 0) & (largest < high / _SHRUNK) & (len(X) >= _ROWS_TO_SHRINK)
    return (
        for_most
        | scaled & (scaled.sum() >= min(_FEWEST_COLUMNS, n_varying))
        | grown & (grown.sum() >= max(_FEWEST_COLUMNS, _MANY_COLUMNS * n_varying))
        | shrunk & (shrunk.sum() > _MOST_ROWS * np.count_nonzero(largest))
    )


def _typical(values: Features) -> float:
    return float(np.median(values[np.nan_to_num(values) != 0]))


def _name(cells: pd.DataFrame) -> str:
    named = [
        f"{cell.column} of {cell.id} is {cell.value:.6g}, against {cell.low:.4g} to {cell.high:.4g}"
        for cell in cells.head(_NAMED).itertuples()
    ]
    others = cells["id"].iloc[_NAMED:]
    if len(others):
        subjects = ", ".join(map(str, others.unique()[: 4 * _NAMED]))
        named.append(
            f"{len(others):,} more, in {subjects}"
            + (" and others" if others.nunique() > 4 * _NAMED else "")
        )
    return "; ".join(named)
