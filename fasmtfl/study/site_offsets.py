"""What a row's site adds to its prediction.

An estimator fits each site's offset freely, so that its slopes come from within the sites. At a
small site that offset is mostly noise, and it is then shrunk as a random intercept would be.
"""

from dataclasses import dataclass
from typing import Annotated

import numpy as np

from fasmtfl.core.arrays import Floats, Indices, reciprocal
from fasmtfl.core.estimator import ScoreRegressor
from fasmtfl.core.folds import Fold, pool_folds
from fasmtfl.core.stored import Key, Stored
from fasmtfl.study.calibration import Calibration, votes
from fasmtfl.study.data import Study
from fasmtfl.study.preparation.covariates import site_numbers


@dataclass(frozen=True)
class SiteOffsets(Stored, kind="site_offsets"):
    """A correction for each site, and the calibration for rows whose site is new or not known."""

    columns: Annotated[Indices, Key("columns", "marks", indexes="columns")]
    corrections: Annotated[Floats, Key("corrections", "sites scores")]  # the last is 0, for those
    elsewhere: Annotated[Calibration | None, Key("elsewhere")]

    def __post_init__(self) -> None:
        if len(self.corrections) != len(self.columns) + 2:
            raise ValueError("the offsets are for another number of sites")


@dataclass(frozen=True)
class Shrinkage:
    """Changes to an estimator's predictions."""

    corrections: Floats  # as in `SiteOffsets`
    of_held_out: Floats  # (rows, scores): the same out of fold, where offsets came from fewer rows
    noise: Floats  # (rows, scores): how far each row's offset in its fold was from the whole fit's


def shrink_offsets(
    estimator: ScoreRegressor, study: Study, held_out: Floats, folds: list[Fold]
) -> Shrinkage:
    """For an estimator that was fitted on this prepared study, and is linear in the sites."""
    marks = study.site_columns
    sites, probes = site_numbers(study.X, marks), study.X[[0]].repeat(len(marks) + 1, axis=0)
    probes[:, marks] = np.eye(len(marks) + 1)[:, 1:]
    at_sites = estimator.predict_checked(probes)
    found = [
        _shrink_score(offsets, sites, errors, study.units, folds)
        for offsets, errors in zip(at_sites.T, (study.Y - held_out).T, strict=True)
    ]
    return Shrinkage(*(np.column_stack(each) for each in zip(*found, strict=True)))


def _shrink_score(
    offsets: Floats, sites: Indices, errors: Floats, units: Indices, folds: list[Fold]
) -> tuple[Floats, Floats, Floats]:
    is_known, length = (sites >= 0) & ~np.isnan(errors), len(offsets) + 1
    errors, people = np.where(is_known, errors, 0), np.zeros(len(sites))
    people[is_known] = votes(units[is_known])

    def by_site(values: Floats, rows: Indices | slice = slice(None)) -> Floats:
        """With a last entry of 0, which the rows without a site read."""
        return np.bincount(sites[rows].clip(0), (values * is_known)[rows], length).astype(float)

    def in_fold(test: Indices) -> Floats:
        # A site's offset is the mean of its residuals, so a fold's differs by its test errors.
        change = -by_site(errors, test) * reciprocal(n_rows)
        return np.column_stack([change, sizes - by_site(people, test)])[sites[test]]

    n_rows, sizes = by_site(np.ones(len(sites))), by_site(people)
    offsets = np.append(offsets - offsets @ n_rows[:-1] / (n_rows.sum() or 1), 0)
    by_fold = [in_fold(test) for _, test in folds]
    noise, fold_sizes = np.nan_to_num(pool_folds(folds, by_fold, len(sites))).T
    residuals = errors + noise
    residuals -= (by_site(residuals) * reciprocal(n_rows))[sites]
    n_sites = np.count_nonzero(sizes)
    within = residuals**2 @ is_known / max(n_rows.sum() - n_sites, 1)
    # The method of moments of a one-way analysis of variance.
    excess = sizes @ offsets**2 - (n_sites - 1) * within
    between = max(excess, 0) / (sizes.sum() - sizes @ sizes / sizes.sum()) if n_sites > 1 else 0

    def doubt(size: Floats) -> Floats:
        return within * reciprocal(within + between * size)

    return -doubt(sizes) * offsets, -doubt(fold_sizes) * (offsets[sites] + noise), noise
