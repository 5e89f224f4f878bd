"""The variance of a relevance vector machine's predictions, beyond the noise."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated

import numpy as np

from fasmtfl.core.arrays import Features, Floats, Indices, squared_norms
from fasmtfl.core.columns import Columns, Scaling
from fasmtfl.core.forms import Function, KernelExpansion, rbf_chunks
from fasmtfl.core.stored import Key, Stored


@dataclass(frozen=True)
class DesignVariance(Stored, kind="design_variance"):
    """That of the intercept and the covariates' slopes."""

    covariates: Annotated[Scaling, Key("covariates")]
    covariance: Annotated[Floats, Key("covariance", "scores design design")]

    def predict(self, design: Floats) -> Floats:
        """(rows, scores)"""
        return np.einsum("ij,tjk,ik->it", design, self.covariance, design)


@dataclass(frozen=True)
class WeightVariance(Stored, kind="weight_variance"):
    """That of linear weights, as one variance for all directions.

    Their full covariance would give away the relevance vectors' features.
    """

    features: Annotated[Scaling, Key("features")]
    variance: Annotated[Floats, Key("variance", "scores")]

    def predict(self, X: Features, design: Floats, function: Function) -> Floats:
        """(rows, scores)"""
        return self.features.of(X).squared_norms()[:, None] * self.variance


@dataclass(frozen=True)
class BasisVariance(Stored, kind="basis_variance"):
    """That of the kernel columns' weights. A score's covariance is root.T @ root."""

    roots: Annotated[Floats, Key("roots", "scores vectors design_and_vectors")]
    columns: Annotated[Indices, Key("columns", "given", indexes="columns")]  # of a given kernel

    def predict(self, X: Features, design: Floats, function: Function) -> Floats:
        """(rows, scores)"""
        variance = np.zeros((len(X), len(self.roots)))
        for rows, basis in self._bases(X, function):
            for score, root in enumerate(self.roots):
                variance[rows, score] = squared_norms(np.hstack([design[rows], basis]) @ root.T)
        return variance

    def _bases(self, X: Features, function: Function) -> Iterator[tuple[slice, Floats]]:
        if not isinstance(expansion := function.expansion, KernelExpansion):
            return iter([(slice(None), Columns.unscaled(X).take(self.columns).read())])
        return rbf_chunks(expansion.points(X), expansion.vectors, expansion.gammas[0])
