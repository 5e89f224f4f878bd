"""The real prediction tasks on which the blend is judged, and their folds.

The blend was designed on the `DESIGN` cohorts; docs/measurements.md has the exceptions.
"""

import os
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd

from bench.cohorts import table_cohort
from fasmtfl.core.folds import make_folds

DESIGN = ("stroke", "qtim", "lifespan", "ms_tracts")
HELD_OUT = ("piop2", "children", "poststroke", "soil")
SITES = "lifespan, sites held out"
_FOLDS, _SUBSET = 5, 100
_REPEATS, _SUBSET_REPEATS = 2, 4
# The scores, and the column that names the person, of the cohorts whose two files match row by row.
_PLAIN = {
    "lifespan": ("age", None),
    "children": ("age theory_of_mind false_belief wppsi_block_design kbit_matrices dccs", None),
    "ms_tracts": ("pasat", "subject"),
    "poststroke": ("executive memory visuospatial language", "subject"),
    "soil": ("Nt Ciso CEC", None),
}


def task_names(cohorts):
    """Each cohort whole and as 100 people, and `lifespan` with whole sites held out."""
    names = [*cohorts, *(f"{name}, {_SUBSET} people" for name in cohorts)]
    return [*names, SITES] if "lifespan" in cohorts else names


def _table(cohort, stem):
    (path,) = (Path(os.environ["FASMTFL_DATA"]) / cohort).glob(f"{stem}.csv*")
    return pd.read_csv(path)


@cache
def load(task):
    """(X, Y, groups) of the rows that have a score."""
    cohort = task.split(",")[0]
    if cohort not in _PLAIN:
        return table_cohort(cohort)
    scores, person = _PLAIN[cohort]
    people, X = _table(cohort, "participants"), _table(cohort, "features")
    keys = X.columns.intersection(["id", "subject", "visit"])
    assert X[keys].equals(people[keys])
    X, Y = X.drop(columns=keys).to_numpy(float), people[scores.split()].to_numpy(float)
    rows, group = ~np.isnan(Y).all(axis=1), "site" if task == SITES else person
    return X[rows], Y[rows], pd.factorize(people[group][rows])[0] if group else None


def splits(task):
    """(train, test) rows of every repeat. A subset is drawn anew for each."""
    X, _, groups = load(task)
    units = np.arange(len(X)) if groups is None else pd.factorize(groups)[0]
    if task == SITES:
        return [(np.flatnonzero(units != s), np.flatnonzero(units == s)) for s in np.unique(units)]
    is_subset, found = task.endswith("people"), []
    for repeat in range(_SUBSET_REPEATS if is_subset else _REPEATS):
        rows = np.arange(len(X))
        if is_subset:
            # Twins are two people, but the visits of a patient are one.
            people = rows if task.startswith("qtim") else units
            drawn = np.random.default_rng(repeat).permutation(people.max() + 1)[:_SUBSET]
            rows = rows[np.isin(people, drawn)]
        folds = make_folds(_FOLDS, len(rows), units[rows], seed=100 * is_subset + repeat)
        found += [(rows[train], rows[test]) for train, test in folds]
    return found
