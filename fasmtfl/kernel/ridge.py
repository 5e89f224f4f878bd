"""Kernel ridge regression with unpenalised covariates, for a whole grid of penalties at once."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from fasmtfl.core.arrays import Floats, Indices, on_all_rows
from fasmtfl.core.chunks import chunks, less_product, product
from fasmtfl.core.patterns import Projection
from fasmtfl.core.scores import AdjustedScores, Pattern
from fasmtfl.kernel.banded import Banded
from fasmtfl.kernel.kernels import FactoredKernel, Kernel
from fasmtfl.kernel.reduction import Reduction
from fasmtfl.kernel.tridiagonal import Tridiagonal

_SINGLED_OUT = 1 - 1e-8  # the leverage of a row that a covariate alone can fit
_BEYOND_CACHE = 2000  # rows of a square matrix

Reduce = Callable[[Floats], Reduction]


@dataclass(frozen=True)
class Targets:
    """One pattern's scores on the training rows that have them, split by the design."""

    scores: Indices
    rows: Indices
    projection: Projection  # on those rows
    baseline: Floats  # (scores, design columns)
    values: Floats  # (scores, rows), free of the design

    @classmethod
    def of(cls, scores: AdjustedScores, pattern: Pattern, train: Indices) -> "Targets":
        rows = train[pattern.observed[train]]
        projection = Projection(scores.design[rows], population=scores.design)
        values = scores.residuals[pattern.scores][:, rows]
        baseline = values @ projection.inverse.T
        return cls(pattern.scores, rows, projection, baseline, projection.residuals(values))


class Ridge(ABC):
    """The ridge problem of some targets, with the design projected out of the kernel."""

    targets: Targets
    _explained: Floats  # (design columns, kernel columns): the design's fit to the kernel's matrix
    _system: Reduction
    _sides: Floats  # (scores, kernel columns)

    def coefficients(self, penalties: Floats) -> Floats:
        """(scores, penalties, kernel columns)"""
        return self._system.solve(self._sides, penalties)

    def predict(self, between: Floats, design: Floats, penalties: Floats) -> Floats:
        """(scores, penalties, new rows), from `Kernel.between` those and the targets' rows."""
        # Whichever are fewer, the new rows or the solutions, pass through the reduction's basis.
        if len(between) < len(self._sides) * len(penalties):
            new_rows = less_product(between, design, self._explained)
            fitted = self._system.bilinear_forms(self._sides, new_rows, penalties)
        else:
            solved = self.coefficients(penalties).reshape(-1, between.shape[1])
            fitted = less_product(product(solved, between.T), solved @ self._explained.T, design.T)
            fitted = fitted.reshape(len(self._sides), len(penalties), -1)
        fitted += (self.targets.baseline @ design.T)[:, None]
        return fitted

    @abstractmethod
    def _leave_one_out(self, penalties: Floats) -> tuple[Floats, Floats]:
        """The left-out residuals' (scores, penalties, rows) tops and (rows, penalties) bottoms."""

    def _quadratic_forms(self, rows: Floats, penalties: Floats) -> Floats:
        assert isinstance(self._system, Tridiagonal)
        return self._system.quadratic_forms(rows, penalties)

    def leave_one_out_errors(self, penalties: Floats) -> Floats:
        """Mean squared leave-one-out residuals, as (scores, penalties). Needs `Tridiagonal`."""
        residuals, divisors = self._leave_one_out(penalties)
        # A row that a covariate singles out cannot be predicted from the others.
        rows = self.targets.projection.leverages() < _SINGLED_OUT
        divisors = np.where(divisors > 0, divisors, np.nan)[rows]
        return np.mean((residuals[:, :, rows] / divisors.T) ** 2, axis=2)


class PrimalRidge(Ridge):
    """Solves for the weights of a kernel's factor, in place, as that can be as large as X.

    `cross` is the factor's cross-product on the targets' rows. `products` has the factor's
    products with the projection's basis, and then with the targets' values.
    """

    def __init__(
        self,
        kernel: FactoredKernel,
        targets: Targets,
        cross: Floats,
        products: Floats,
        reduce: Reduce,
    ) -> None:
        self._kernel, self.targets, projection = kernel, targets, targets.projection
        on_basis, self._sides = np.split(products, [len(projection.basis)])
        self._explained = projection.inverse @ projection.basis.T @ on_basis
        self._system = reduce(less_product(cross, on_basis.T, on_basis))

    def _leave_one_out(self, penalties: Floats) -> tuple[Floats, Floats]:
        rows, values, projection = self.targets.rows, self.targets.values, self.targets.projection
        features = self._kernel.between(rows, rows)
        features = less_product(features, projection.design, self._explained)
        weights = self.coefficients(penalties).reshape(-1, features.shape[1])
        fitted = product(weights, features.T).reshape(len(values), len(penalties), -1)
        leverages = self._quadratic_forms(features, penalties)
        return values[:, None] - fitted, 1 - projection.leverages()[:, None] - leverages


class DualRidge(Ridge):
    """Solves for a weight per row."""

    def __init__(self, kernel: Kernel, targets: Targets, reduce: Reduce) -> None:
        self.targets, self._sides, kernel = targets, targets.values, kernel.take(targets.rows)
        design, inverse = targets.projection.design, targets.projection.inverse
        self._explained = product(inverse, kernel.matrix)
        # The design's directions get an ordinary eigenvalue. Left at zero, rounding in them would
        # be magnified by the smallest penalties.
        self._filler = max(kernel.trace / len(kernel), 0)
        half = self._explained - (self._explained @ inverse.T) @ design.T / 2
        half -= self._filler / 2 * inverse
        left, right = np.hstack([design, half.T]), np.vstack([half, design.T])
        self._system = reduce(less_product(kernel.matrix, left, right))

    def _leave_one_out(self, penalties: Floats) -> tuple[Floats, Floats]:
        divisors = self._quadratic_forms(np.eye(self._system.size), penalties)
        divisors -= self.targets.projection.leverages()[:, None] / (self._filler + penalties)
        return self.coefficients(penalties), divisors


def _quickest_reduction(matrix: Floats) -> Reduction:
    return Tridiagonal(matrix) if len(matrix) < _BEYOND_CACHE else Banded(matrix)


def ridges(
    kernel: Kernel, scores: AdjustedScores, train: Indices, reduce: Reduce = _quickest_reduction
) -> Iterator[Ridge]:
    """A solver for each pattern that has something to explain on the `train` rows."""
    patterns = [pattern for pattern in scores.varying_patterns() if pattern.observed[train].any()]
    if not isinstance(kernel, FactoredKernel):
        for pattern in patterns:
            yield DualRidge(kernel, Targets.of(scores, pattern, train), reduce)
        return
    crosses = kernel.crosses(train, [pattern.observed for pattern in patterns])
    # One pass over the factor serves many patterns.
    for part in chunks(len(patterns), scores.design.size + len(kernel)):
        batch = [Targets.of(scores, pattern, train) for pattern in patterns[part]]
        vectors = [
            on_all_rows(np.vstack([each.projection.basis, each.values]), each.rows, len(kernel))
            for each in batch
        ]
        ends = np.cumsum([len(own) for own in vectors])
        products = np.split(product(np.vstack(vectors), kernel.matrix), ends[:-1])
        for targets, own in zip(batch, products, strict=True):
            yield PrimalRidge(kernel, targets, next(crosses), own, reduce)
