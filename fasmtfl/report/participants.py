"""Who was studied: the flow of exclusions, and the table of participants."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pandas as pd

from fasmtfl.io.cohort import Cohort
from fasmtfl.io.recipe import indicator_names
from fasmtfl.report.wording import significant

EVERYONE, AT_SCAN = "All", " at the scan"
_COLUMNS = ["group", "variable", "level", "n", "missing", "share", "mean", "sd", "min", "max"]
_MOST_GROUPS = 10  # side by side; the file has all
_MOST_LEVELS = 12


def flow(cohort: Cohort) -> list[tuple[str, int, int]]:
    """Each step's description, the rows that it took, and the rows that were left."""
    left = len(cohort.X) + sum(n for _, n in cohort.exclusions)
    steps = [("With features", 0, left)]
    for reason, n in cohort.exclusions:
        left -= n
        steps.append((reason[:1].upper() + reason[1:], n, left))
    return steps


def characteristics(cohort: Cohort) -> pd.DataFrame:
    """The covariates, subgroups and scores, over all rows and at each site.

    A number has a row with its mean; a category has a row for each level, with its `n` and `share`.
    """
    variables = pd.DataFrame(dict(_at_the_scan(cohort)) | dict(_scores(cohort)))
    parts = [(EVERYONE, variables)]
    if cohort.site:
        parts += variables.drop(columns=cohort.site).groupby(variables[cohort.site], observed=True)
    return _long(parts)


def participant_table(cohort: Cohort) -> pd.DataFrame:
    """`characteristics` as text, with a column for each group."""
    table = characteristics(cohort)
    return _wide(table[table.variable != cohort.site])


def compare_groups(cohort: Cohort, groups: pd.Categorical) -> pd.DataFrame:
    """The same for the covariates and first scores alone, in these groups."""
    variables = dict(_at_the_scan(cohort))
    if courses := cohort.courses:
        first = zip(courses.scores, courses.first.T, courses.is_event, strict=True)
        variables |= {name + AT_SCAN: values for name, values, is_event in first if not is_event}
    # The groups are a variable too, so that there is one to count the rows of.
    table = _long(
        pd.DataFrame(variables | {EVERYONE: 0.0}, range(len(groups))).groupby(groups, observed=True)
    )
    wide = _wide(table[table.variable != cohort.site])
    return wide[(wide.index != EVERYONE) & ~wide.index.str.endswith(", range")]


def _long(parts: Iterable[tuple[Any, pd.DataFrame]]) -> pd.DataFrame:
    rows = [
        {"group": group, "variable": name, "missing": values.isna().sum()} | row
        for group, part in parts
        for name, values in part.items()
        for row in _describe(values)
    ]
    return pd.DataFrame(rows, columns=_COLUMNS)


def _wide(table: pd.DataFrame) -> pd.DataFrame:
    groups = [part for _, part in table.groupby((table.group != table.group.shift()).cumsum())]
    if len(groups) > _MOST_GROUPS + 1:
        groups = groups[:1]
    sizes = groups[0].groupby("variable").size()
    shown = sizes.index[sizes <= _MOST_LEVELS]
    columns = [pd.Series(dict(_cells(part, shown)), name=part.group.iloc[0]) for part in groups]
    return pd.concat(columns, axis=1).fillna("0")


def _at_the_scan(cohort: Cohort) -> Iterator[tuple[str, Any]]:
    recipe = cohort.recipe
    for name, levels in (recipe.covariates or dict.fromkeys(cohort.covariates)).items():
        label = name + AT_SCAN if name in recipe.target_columns() else name
        if levels is None:
            yield label, cohort.X[name].to_numpy(dtype=np.float64)
        elif name != recipe.site:
            marks = cohort.X[indicator_names(name, levels)].to_numpy()
            codes = np.nan_to_num(marks @ np.arange(1, len(levels)), nan=-1).astype(int)
            yield label, pd.Categorical.from_codes(codes, levels)
    numbers = [name for name, levels in recipe.covariates.items() if levels is None]
    yield from ((name, own) for name, own in cohort.subgroups.items() if name not in numbers)


def _scores(cohort: Cohort) -> Iterator[tuple[str, Any]]:
    for name, values in cohort.Y.items():
        if sides := cohort.recipe.diagnoses.get(name):
            codes = values.fillna(-1).to_numpy(dtype=int)
            yield name, pd.Categorical.from_codes(codes, [" or ".join(side) for side in sides])
        else:
            yield name, values.to_numpy()


def _describe(values: pd.Series) -> list[dict[str, Any]]:
    if values.dtype == "category":
        counts = values.value_counts(sort=False)
        return [
            {"level": level, "n": n, "share": n / (counts.sum() or np.nan)}
            for level, n in counts.items()
        ]
    return [
        {
            "n": values.count(),
            "mean": values.mean(),
            "sd": values.std(),
            "min": values.min(),
            "max": values.max(),
        }
    ]


def _cells(part: pd.DataFrame, shown: pd.Index) -> Iterator[tuple[str, str]]:
    first = part[part.variable == part.variable.iloc[-1]]
    yield "Rows", f"{first.n.sum() + first.missing.iloc[0]:,}"
    for name, rows in part[part.variable.isin(shown)].groupby("variable", sort=False):
        for row in rows.itertuples():
            if pd.notna(row.level):
                yield f"{name}: {row.level}", f"{row.n:,} ({row.share:.0%})" if row.n else "0"
            elif row.n:
                yield name, f"{significant(row.mean)} ({significant(row.sd)})"
                yield f"{name}, range", f"{_short(row.min)} to {_short(row.max)}"
            else:
                yield from [(name, "none"), (f"{name}, range", "none")]
        if missing := rows.missing.iloc[0]:
            yield f"{name}, missing", f"{missing:,}"


def _short(value: float) -> str:
    return f"{value:,.0f}" if value.is_integer() else significant(value)
