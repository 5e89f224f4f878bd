"""Which scans a study used and, in a prognosis, who was followed for how long."""

from dataclasses import replace

import numpy as np
import pandas as pd

from fasmtfl.core.courses import Courses
from fasmtfl.io.cohort import Cohort
from fasmtfl.io.messages import option
from fasmtfl.report.participants import AT_SCAN, compare_groups
from fasmtfl.report.wording import enumeration, significant

_GROUPS = ("Followed to the last horizon", "Left before it", "No later score")


def scans_used(cohort: Cohort | None) -> str:
    """A sentence for the answer of any study with visits."""
    if cohort is None:
        return ""
    if cohort.visits is None and cohort.n_people == len(cohort.X) and not cohort.courses:
        return ""
    counts = pd.Series(cohort.visits, dtype=object).replace("", np.nan).value_counts()
    which = enumeration((f"{visit} for {n:,}" for visit, n in counts.items()), 5)
    which = f" (visit {counts.index[0] if len(counts) == 1 else which})" if which else ""
    if cohort.courses:
        scan = f"the person's first usable scan{which}"
        return f"Each prediction is from {scan} and what was known by then."
    return (
        f"Each score was paired with the scan of the same visit{which}. That is no forecast; "
        f"{option('horizons')} predicts later scores from the first scan."
    )


def followed_table(cohort: Cohort) -> pd.DataFrame:
    """For each score and horizon, how many of those with a usable scan have a value."""
    courses, everybody = _parts(cohort)
    values = cohort.Y.to_numpy().reshape(len(cohort.Y), len(courses.scores), -1)
    rows = {}
    for k, score in enumerate(courses.scores):
        at_risk = (everybody.iloc[:, 1 + k] != 1).sum() if courses.is_event[k] else len(everybody)
        rows[score] = [f"{at_risk:,}"]
        for own in values[:, k].T:
            events = f", {np.nansum(own):,.0f} with the event" if courses.is_event[k] else ""
            n = np.count_nonzero(~np.isnan(own))
            rows[score].append(f"{n:,} ({n / at_risk:.0%}){events}")
    columns = ["At the scan", *(f"{horizon:g} months" for horizon in courses.horizons)]
    return pd.DataFrame.from_dict(rows, orient="index", columns=columns)


def dropout_table(cohort: Cohort) -> pd.DataFrame:
    """What was known at the scan of those who stayed, who left, and who never came back."""
    courses, everybody = _parts(cohort)
    # An event is known at every later horizon, so it is the visits that tell who stayed.
    last = replace(courses, is_event=np.zeros_like(courses.is_event)).at_horizons()
    stayed = ~np.isnan(last[:, len(courses.horizons) - 1 :: len(courses.horizons)]).all(axis=1)
    stayed |= (courses.months >= courses.horizons[-1]).any(axis=1)
    table = compare_groups(cohort, pd.Categorical.from_codes(1 - stayed, _GROUPS[:2]))
    lost = everybody.iloc[:, 1:].loc[~everybody.index.isin(cohort.X.index), ~courses.is_event]
    if len(lost):
        lost = lost.add_suffix(AT_SCAN)
        cells = {
            name: f"{significant(own.mean())} ({significant(own.std())})"
            for name, own in lost.items()
        }
        table[_GROUPS[2]] = pd.Series({"Rows": f"{len(lost):,}"} | cells)
    return table.fillna("").rename({"Rows": "Subjects"})


def _parts(cohort: Cohort) -> tuple[Courses, pd.DataFrame]:
    assert cohort.courses is not None
    assert cohort.follow_up is not None
    return cohort.courses, cohort.follow_up
