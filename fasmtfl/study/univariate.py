"""Each feature against each score by itself: the second paper's voxel-wise maps."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import stats

from fasmtfl.core.arrays import Features, Floats, Indices, Mask
from fasmtfl.core.checks import check_level
from fasmtfl.core.chunks import column_chunks
from fasmtfl.core.cohort import AnyCohort
from fasmtfl.core.parallel import single_threaded_blas
from fasmtfl.core.patterns import find_patterns
from fasmtfl.study.association import FEWEST_ROWS, Association, covariate_basis
from fasmtfl.study.data import Study, gappy_columns
from fasmtfl.study.inputs import check_study


@dataclass(frozen=True)
class CorrelationMaps:
    """DataFrames with a row for each column of X, in order, and a column for each score.

    They hold NaN for covariates, and where a feature or score is constant.

    Attributes
    ----------
    r : the correlation, partial if there are covariates.
    t : its t statistic, with a standard error that allows for skew and for unequal noise.
    p : the two-sided p-value.
    q : the p-value adjusted for the false discovery rate over a score's features
        (Benjamini and Hochberg).
    """

    r: pd.DataFrame
    t: pd.DataFrame
    p: pd.DataFrame
    q: pd.DataFrame

    def significant(self, fdr: float = 0.05) -> pd.DataFrame:
        """The t statistics that survive this false discovery rate, and 0 elsewhere."""
        return self.t.where(self.q <= check_level(fdr), 0.0)


def correlation_maps(
    X: ArrayLike | AnyCohort,
    Y: ArrayLike | None = None,
    *,
    groups: ArrayLike | None = None,
    covariates: Any = None,
) -> CorrelationMaps:
    """Correlate every feature with every score, over the rows in which both are observed.

    Parameters
    ----------
    X, Y : as for `evaluate`.
    groups : a label per row. With groups or repeated ids, t treats each group as one observation.
    covariates : columns of X, by name or index, to regress out of the features and the scores,
        with their curves and interactions. Rows that lack one are left out.

    Returns
    -------
    `CorrelationMaps`.
    """
    return correlate(check_study(X, Y, groups, covariates))


def correlate(study: Study) -> CorrelationMaps:
    """`correlation_maps`, for a checked study."""
    complete = study.complete_rows()
    maps = np.full((3, len(study.features), len(study.scores)), np.nan)
    with single_threaded_blas:
        basis = covariate_basis(study.without_features().take(complete))
        feature_patterns = _feature_patterns(study)
        for score_rows, scores in _patterns(study.Y):
            usable = score_rows[complete]
            if usable.sum() < FEWEST_ROWS:
                continue
            rows = complete[usable]
            whole, Y = Association(basis[usable], study.units[rows]), study.Y[np.ix_(rows, scores)]
            for feature_rows, columns in feature_patterns:
                gaps = np.flatnonzero(~feature_rows[rows])
                if len(rows) - len(gaps) >= FEWEST_ROWS:
                    found = _correlate(whole.without(gaps), study.X, rows, columns, Y)
                    maps[:, columns[:, None], scores] = found
    r, t, p = maps
    q = p.copy()
    for column, tested in zip(q.T, ~np.isnan(p.T), strict=True):
        column[tested] = stats.false_discovery_control(column[tested])
    tables = (pd.DataFrame(m, index=study.features, columns=study.scores) for m in (r, t, p, q))
    return CorrelationMaps(*tables)


def _patterns(values: Features) -> list[tuple[Mask, Indices]]:
    """(observed rows, columns) for the columns that have the same gaps."""
    observed, pattern = find_patterns(values)
    return [(rows, np.flatnonzero(pattern == k)) for k, rows in enumerate(observed)]


def _feature_patterns(study: Study) -> list[tuple[Mask, Indices]]:
    measures = np.setdiff1d(np.arange(len(study.features)), study.covariates)
    gaps = np.intersect1d(measures, gappy_columns(study.X))
    partly = [(rows, gaps[at]) for rows, at in _patterns(study.X[:, gaps])]
    return [(np.ones(len(study.X), dtype=bool), np.setdiff1d(measures, gaps)), *partly]


def _correlate(
    association: Association, X: Features, rows: Indices, columns: Indices, Y: Floats
) -> Floats:
    """r, t and p as (3, columns, scores). Y holds only the `rows`."""
    maps = np.full((3, len(columns), Y.shape[1]), np.nan)
    if association.freedom < 1:
        return maps
    Y = association.residuals(Y)
    for part in column_chunks(len(columns), len(rows)):
        x = association.residuals(X[:, columns[part]].T.take(rows, axis=1).T)
        varies = x.any(axis=0)
        for k in np.flatnonzero(Y.any(axis=0)):
            maps[:, part, k] = np.where(varies, association.test(x, Y[:, k, None]), np.nan)
    return maps
