"""Making the covariates safe to fit without a penalty."""

from dataclasses import dataclass
from typing import Annotated, Self

import numpy as np

from fasmtfl.core.arrays import Features, Floats, Indices, Mask, reciprocal
from fasmtfl.core.patterns import find_patterns
from fasmtfl.core.scores import score_moments
from fasmtfl.core.stored import Key
from fasmtfl.study.data import Study
from fasmtfl.study.preparation.step import Step

# A covariate of which those before it leave less than this share of variance adds only noise,
# which an unpenalised fit would magnify in any row where they disagree.
_REDUNDANT = 0.01
_ROWS_PER_SLOPE = 3  # complete rows that it takes to fill one covariate from the others
_SINGULAR = 1e-6


@dataclass(frozen=True)
class CovariateFilling(Step, kind="covariate_filling"):
    """Fills a covariate's gaps with what the row's other covariates suggest.

    A level that training never saw counts as a gap. A covariate that repeats others becomes 0.
    A site that is not known is the average one, whatever the other covariates are.
    """

    columns: Annotated[Indices, Key("columns", "covariates", indexes="columns")]
    mean: Annotated[Floats, Key("mean", "covariates")]
    spread: Annotated[Floats, Key("spread", "covariates")]
    correlations: Annotated[Floats, Key("correlations", "covariates covariates")]
    redundant: Annotated[Mask, Key("redundant", "covariates")]
    factor: Annotated[Indices, Key("factor", "covariates")]  # as `Study.factors` numbers them
    is_site: Annotated[Mask, Key("is_site", "covariates")]

    @classmethod
    def fit(cls, training: Study) -> Self:
        Z = training.X[:, training.covariates].astype(np.float64)
        complete = Z[training.complete_rows()]
        if len(complete) > _ROWS_PER_SLOPE * Z.shape[1]:
            mean, spread = score_moments(complete)
            scaled = (complete - mean) * reciprocal(spread)
            correlations = scaled.T @ scaled / len(scaled)
        else:
            mean, spread = score_moments(Z)
            correlations = np.diag(np.sign(spread))
        factor, is_site = training.factors(), np.isin(training.covariates, training.site_columns)
        redundant = _find_redundant(correlations, factor, is_site)
        return cls(training.covariates, mean, spread, correlations, redundant, factor, is_site)

    def apply(self, X: Features) -> None:
        if not len(self.columns):
            return
        Z = X[:, self.columns].astype(np.float64)
        self._forget_unseen_levels(Z)
        Z = np.where(np.isnan(Z) & self.is_site, self.mean, Z)
        observed, pattern = find_patterns(Z.T)
        for number, known in enumerate(observed):
            if not known.all():
                rows = pattern == number
                Z[np.ix_(rows, ~known)] = self._expected(Z[np.ix_(rows, known)], known)
        Z[:, self.redundant] = 0
        X[:, self.columns] = Z

    def _forget_unseen_levels(self, Z: Floats) -> None:
        for number in range(self.factor.max() + 1):
            own = self.factor == number
            # The last level is the reference, which has no column.
            shares = np.append(self.mean[own], 1 - self.mean[own].sum())
            levels = np.column_stack([Z[:, own], 1 - Z[:, own].sum(axis=1)])
            Z[np.ix_((levels[:, shares < _SINGULAR**2] > 0).any(axis=1), own)] = np.nan

    def _expected(self, values: Floats, known: Mask) -> Floats:
        inverse = np.linalg.pinv(self.correlations[known][:, known], _SINGULAR, hermitian=True)
        scaled = (values - self.mean[known]) * reciprocal(self.spread[known])
        expected = scaled @ inverse @ self.correlations[known][:, ~known]
        return self.mean[~known] + expected * self.spread[~known]


def _find_redundant(correlations: Floats, factor: Indices, is_site: Mask) -> Mask:
    """Sites and levels come first. A small level is nearly redundant, so it must be exactly so."""
    left, redundant = correlations.copy(), np.zeros(len(factor), dtype=bool)
    for j in np.lexsort([factor < 0, ~is_site]):
        if left[j, j] >= (_REDUNDANT if factor[j] < 0 else _SINGULAR):
            left -= np.outer(left[j], left[j]) / left[j, j]
        else:
            redundant[j] = correlations[j, j] > 0
    return redundant


def site_numbers(X: Features, columns: Indices) -> Indices:
    """For filled rows, 0 at the first site, k at that of the k-th column, and -1 if unknown."""
    marks = X[:, columns]
    is_known = ((marks == 0) | (marks == 1)).all(axis=1)
    return np.where(is_known, marks @ np.arange(1, len(columns) + 1), -1).astype(np.intp)
