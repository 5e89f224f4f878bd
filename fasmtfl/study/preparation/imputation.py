"""Filling the gaps in X."""

from dataclasses import dataclass
from typing import Annotated, Self

import numpy as np

from fasmtfl.core.arrays import Features, Floats
from fasmtfl.core.chunks import column_chunks
from fasmtfl.core.moments import Moments, column_moments
from fasmtfl.core.rounding import round_means
from fasmtfl.core.stored import Key
from fasmtfl.study.data import Study, gappy_columns
from fasmtfl.study.preparation.step import Step


def observed_moments(X: Features) -> Moments:
    """Each column's moments over its observed cells; a mean of NaN if it has none."""
    gaps = gappy_columns(X)
    if not len(gaps):
        return column_moments(X)
    moments = Moments(*np.empty((2, X.shape[1])))
    for part in column_chunks(X.shape[1], len(X)):
        cells = X[:, part]
        # Measured from one of its own values, a constant column has exactly that for its mean.
        origin, counts = np.fmin.reduce(cells), np.maximum((~np.isnan(cells)).sum(axis=0), 1)
        shifted: Floats = np.nan_to_num(cells - np.asarray(origin, np.float64))
        shift, squares = shifted.sum(axis=0) / counts, np.einsum("ij,ij->j", shifted, shifted)
        moments.mean[part] = origin + shift
        moments.spread[part] = np.sqrt(np.maximum(squares / counts - shift**2, 0))
    return moments


@dataclass(frozen=True)
class Imputation(Step, kind="imputation"):
    """Replaces NaN by the column's training mean. A column that had no value becomes 0."""

    means: Annotated[Floats, Key("means", "columns")]

    @classmethod
    def fit(cls, training: Study) -> Self:
        return cls(observed_moments(training.X).mean)

    def apply(self, X: Features) -> None:
        X[:, np.isnan(self.means)] = 0
        gaps = gappy_columns(X)
        for part in column_chunks(len(gaps), len(X)):
            cells = X[:, gaps[part]]
            X[:, gaps[part]] = np.where(np.isnan(cells), self.means[gaps[part]], cells)


@dataclass(frozen=True)
class RoundedImputation(Imputation, kind="rounded_imputation"):
    """The same with rounded means, which a shared model file can hold."""

    @classmethod
    def fit(cls, training: Study) -> Self:
        return cls(round_means(*observed_moments(training.X)))
