"""One value for a cell of the cohort that has several: in repeated rows, or in repeated columns."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fasmtfl.core.arrays import Indices
from fasmtfl.io.cells import SAME_NUMBER, Texts
from fasmtfl.io.messages import Notes, listing, option
from fasmtfl.io.source import Source


@dataclass(frozen=True)
class FileValues:
    """The values that one file has for some ascending rows and some columns of the cohort."""

    file: str
    places: Indices
    columns: list[int]
    values: NDArray[Any]


def average_scans(
    values: pd.DataFrame, source: Source, rows: Indices, ids: Texts, notes: Notes
) -> pd.DataFrame:
    """The mean of the source's `rows` at each place in the cohort, which indexes their `values`."""
    is_screening = pd.Series(source.screening[rows], values.index).groupby(level=0)
    both = is_screening.any() & ~is_screening.all()
    text = "preferred the baseline scan to the screening scan of {}"
    notes.add(source.table.name, "subjects", text, ids[both.index[both]], "person")
    values = _prefer_baseline(values, source.screening[rows])
    n_scans = values.notna().any(axis=1).groupby(level=0).sum()
    several = ids[n_scans.index[n_scans > 1]]
    notes.add(source.table.name, "subjects", "averaged the several scans of {}", several, "visit")
    return values.groupby(level=0).mean()


def merge_rows(values: pd.DataFrame, source: Source, rows: Indices, by_visit: bool) -> pd.DataFrame:
    """Like `average_scans`, but the rows of one place must agree wherever they have values."""
    values = _prefer_baseline(values, source.screening[rows])
    merged = values.groupby(level=0).first()
    differs = _differ(merged.loc[values.index].to_numpy(), values.to_numpy())
    if not differs.any():
        return merged
    row, column = np.argwhere(differs)[0]
    rivals = rows[values.index == values.index[row]]
    raise ValueError(
        f"{source.table.name}: rows {listing(source.table.cells.index[rivals])} have the same "
        f"id, {' or '.join(map(repr, pd.unique(source.ids[rivals])))}, but different values of "
        f"{values.columns[column]!r}. {_advice(source, rivals, by_visit)}"
    )


def sole_values(values: pd.Series) -> pd.Series:
    """By person, who indexes the values, the one value of each who never has another."""
    by_person = values.dropna().groupby(level=0)
    return by_person.first()[by_person.nunique() == 1]


def _prefer_baseline(values: pd.DataFrame, screening: NDArray[np.bool_]) -> pd.DataFrame:
    """Blank the values from screening where the baseline visit has its own."""
    if not screening.any():
        return values
    at_baseline = (values.notna() & ~screening[:, None]).groupby(level=0).transform("any")
    return values.mask(at_baseline.to_numpy() & screening[:, None])


def _advice(source: Source, rivals: Indices, by_visit: bool) -> str:
    if source.visits is not None and len(set(source.visits[rivals])) > 1:
        example = f"{source.visit_name}={source.visits[rivals[0]]}"
        return (
            "They are different visits, and the features do not say which they come from. "
            f"If all scans are of one, choose it with {option('where')}, such as '{example}'. "
            f"If not, give the features a column of visits, or use {option('id_pattern')}."
        )
    if by_visit:
        return f"They are the same visit: remove a row, or choose with {option('where')}."
    return (
        "If they are visits, each file needs a column that says which: name it with "
        f"{option('visit')}. Otherwise remove a row, or choose with {option('where')}."
    )


def merge_columns(
    parts: Sequence[FileValues], names: Sequence[str], ids: Texts, dtype: type
) -> NDArray[Any]:
    """A row for each id and a column for each name. Where parts overlap, they must agree."""
    if len(parts) == 1:
        (part,) = parts
        if len(part.places) == len(ids) and part.columns == list(range(len(names))):
            return np.require(part.values, requirements="W")  # the usual case; worth not copying
    merged: NDArray[Any] = np.full((len(ids), len(names)), np.nan, dtype=dtype, order="F")
    files: dict[int, list[str]] = defaultdict(list)
    for part in parts:
        for j, new in zip(part.columns, part.values.T, strict=True):
            files[j].append(part.file)
            if len(files[j]) == 1:
                merged[part.places, j] = new
                continue
            old = merged[part.places, j]
            if (differs := _differ(old, new)).any():
                row = np.argmax(differs)
                raise ValueError(
                    f"Column {names[j]!r} occurs more than once, in "
                    f"{listing(dict.fromkeys(files[j]))}, with different values: "
                    f"{ids[part.places[row]]} has {old[row]} and {new[row]}. "
                    "If these are two visits or two people, give them a visit column or different "
                    f"ids. Otherwise rename a column, or leave it out with {option('exclude')}."
                )
            merged[part.places, j] = np.where(pd.isna(old), new, old)
    return merged


def _differ(first: NDArray[Any], second: NDArray[Any]) -> NDArray[np.bool_]:
    """Where both have a value, and not the same one."""
    both = pd.notna(first) & pd.notna(second)
    if first.dtype == object:
        return both & (first != second)
    return both & ~np.isclose(first, second, rtol=SAME_NUMBER, atol=0)
