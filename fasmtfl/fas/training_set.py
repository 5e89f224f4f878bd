"""One set of training rows: how it scales the columns, and how each missing pattern sees it."""

from dataclasses import dataclass

import numpy as np

from fasmtfl.core.arrays import Features, Floats, Mask
from fasmtfl.core.columns import Columns
from fasmtfl.core.moments import Moments, products
from fasmtfl.core.nonzero import Runs
from fasmtfl.core.patterns import Projection
from fasmtfl.core.scatter import Scatter

_NEVER_WIDE = 1024  # columns; up to here whole Gram matrices are cheap whatever the rows


def is_wide(X: Features) -> bool:
    """Whether a columns-by-columns matrix would be both large and larger than X."""
    return X.shape[1] > max(X.shape[0], _NEVER_WIDE)


@dataclass(frozen=True)
class TrainingSet:
    """Some rows of an X that all training sets share."""

    nonzero: Runs | None  # of X, if it is mostly zeros
    weights: Floats  # zero outside the training rows
    total: float
    spread: Floats  # of each column
    features: Columns  # all columns; covariates and constants read as zeros, and are never selected
    covariates: Columns  # standardised on all rows
    squared_norms: Floats  # each scaled column's weighted sum of squares

    @classmethod
    def of(
        cls,
        X: Features,
        nonzero: Runs | None,
        weights: Floats,
        moments: Moments,
        covariates: Columns,
        standardize: bool,
    ) -> "TrainingSet":
        """Describe the rows that have weight, given their columns' moments."""
        total, features = float(weights.sum()), Columns.centred(X, moments, standardize)
        features.factor[covariates.index] = 0
        norms = total * np.square(features.factor * moments.spread)
        return cls(nonzero, weights, total, moments.spread, features, covariates, norms)


@dataclass(frozen=True)
class Patterns:
    """The patterns' projections in the solver's layout. Every first axis is the pattern."""

    totals: Floats
    roots: Floats  # (patterns, rows)
    basis: Floats  # (patterns, 1 + covariates, rows)
    to_slopes: Floats  # (patterns, covariates, covariates), in the covariates' own units
    means: Floats  # (patterns, columns)
    loadings: Floats  # (patterns, covariates, columns): X on the covariates' part of the basis
    grams: Floats | None  # (patterns, columns, columns); the solver builds what it needs if None

    @classmethod
    def of(cls, training: TrainingSet, observed: Mask | Floats, with_grams: bool) -> "Patterns":
        """For (patterns, rows) masks or shares. Gram matrices are left to `fill_gram`."""
        X, design = training.features.X, training.covariates.read_design()
        projections = [Projection(design, training.weights * rows) for rows in observed]
        roots = np.array([each.roots for each in projections])
        basis = np.array([each.basis for each in projections])
        to_slopes = np.array([each.to_slopes for each in projections])
        means = training.features.mean[None]
        if not observed.all():
            means = products(np.array([each.shares for each in projections]), X)
        loadings = np.empty((len(observed), len(training.covariates), X.shape[1]))
        if loadings.size:
            directions = (basis[:, 1:] * roots[:, None]).reshape(-1, len(X))
            loadings = products(directions, X).reshape(loadings.shape)
            to_slopes *= training.covariates.factor[:, None]
        grams = np.empty((len(observed), X.shape[1], X.shape[1])) if with_grams else None
        totals = np.array([each.total for each in projections])
        return cls(totals, roots, basis, to_slopes, means, loadings, grams)

    def fill_gram(self, pattern: int, scatter: Scatter, factor: Floats, share: float) -> None:
        """Scale a `share` of a scatter, and take out what the covariates explain."""
        assert self.grams is not None
        gram = scatter.scaled(factor * np.sqrt(share), out=self.grams[pattern])
        if self.loadings.size:
            explained = self.loadings[pattern] * factor
            gram -= explained.T @ explained
