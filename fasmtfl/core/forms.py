"""The functions that fitted models compute: a linear form, and perhaps a kernel expansion."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated, TypeVar

import numpy as np

from fasmtfl.core.arrays import Features, Floats, Mask, Singles, reciprocal, squared_norms
from fasmtfl.core.chunks import chunks
from fasmtfl.core.columns import Columns, Scaling
from fasmtfl.core.stored import Key, Stored

_SPARSE_SHARE = 1 / 4  # of the columns; below it, gathering those in use beats reading all
_EXP_COST = 64  # of an exponential, counted in values
_CUSP = 0.03  # the least distance, where typical ones are 1

Reals = TypeVar("Reals", Floats, Singles)  # either precision, kept throughout


@dataclass(frozen=True)
class LinearForm(Stored, kind="linear"):
    """X @ coef.T + intercept, in the units of X and of the scores."""

    coef: Annotated[Floats, Key("coef", "scores columns")]
    intercept: Annotated[Floats, Key("intercept", "scores")]

    @classmethod
    def through(cls, coef: Floats, point: Floats, value: Floats) -> "LinearForm":
        """The form with these slopes that has `value` at `point`."""
        return cls(coef, value - np.vecdot(coef, point))

    @classmethod
    def of_scaled(cls, constant: Floats, *terms: tuple[Columns, Floats]) -> "LinearForm":
        """A constant plus scaled columns of one X, each set with its (scores, columns) weights."""
        n_columns = terms[0][0].X.shape[1]
        coef, centre = np.zeros((len(constant), n_columns)), np.zeros(n_columns)
        for columns, weights in terms:
            coef[:, columns.index], centre[columns.index] = weights * columns.factor, columns.mean
        return cls.through(coef, centre, constant)

    def predict(self, X: Features) -> Floats:
        """(rows, scores) values."""
        used = np.flatnonzero(self.coef.any(axis=0))
        if X.dtype == np.float64 and len(used) > _SPARSE_SHARE * X.shape[1]:
            return X @ self.coef.T + self.intercept
        return Columns.unscaled(X).take(used).project(self.coef[:, used]) + self.intercept


def standardize_coef(coef: Floats, column_spread: Floats, score_spread: Floats) -> Floats:
    """Coefficients in standard deviations of the score per standard deviation of the column."""
    return coef * (reciprocal(score_spread)[:, None] * column_spread)


def rbf(products: Floats, row_norms: Floats, column_norms: Floats, gamma: float) -> Floats:
    """exp(-gamma * squared distance), from inner products (overwritten) and squared norms."""
    for rows in chunks(len(products), _EXP_COST * len(column_norms)):
        part = products[rows]
        part *= 2
        part -= row_norms[rows, None]
        part -= column_norms
        np.minimum(part, 0, out=part)
        part *= gamma
        np.exp(part, out=part)
    return products


def distances(points: Reals, others: Reals) -> Reals:
    """(points, others) Euclidean distances, rounded off near 0 so that they have a gradient."""
    squares = points @ others.T
    squares -= np.vecdot(points, points)[:, None] / 2
    squares -= (np.vecdot(others, others) + _CUSP**2) / 2
    squares *= -2
    return np.sqrt(np.maximum(squares, _CUSP**2, out=squares), out=squares)


def decay(distance: Reals) -> Reals:
    """The exponential kernel, exp(-distance)."""
    kernel = np.negative(distance)
    return np.exp(kernel, out=kernel)


def rbf_chunks(points: Columns, vectors: Floats, gamma: float) -> Iterator[tuple[slice, Floats]]:
    """Some rows of `points` at a time, and their RBF kernel with `vectors`."""
    norms = squared_norms(vectors)
    for rows in chunks(len(points.X), sum(vectors.shape), 2 * vectors.size):
        values = points.read(rows)
        yield rows, rbf(values @ vectors.T, squared_norms(values), norms, gamma)


@dataclass(frozen=True)
class KernelExpansion(Stored, kind="rbf"):
    """A sum of terms, each a weighted sum of RBF kernels centred on the `vectors`.

    A row is scaled, and projected on the `axes` if there are any. A term measures distance in the
    dimensions of its mask.
    """

    scaling: Annotated[Scaling, Key("scaling", "scaled")]
    vectors: Annotated[Floats, Key("vectors", "vectors dimensions")]
    dual: Annotated[Floats, Key("dual", "terms scores vectors")]
    gammas: Annotated[Floats, Key("gammas", "terms")]
    masks: Annotated[Mask, Key("masks", "terms dimensions")]
    axes: Annotated[Floats | None, Key("axes", "dimensions scaled")] = None

    def __post_init__(self) -> None:
        if self.axes is None and len(self.scaling) != self.vectors.shape[1]:
            raise ValueError("a kernel's vectors do not match its columns")

    @classmethod
    def single(
        cls,
        scaling: Scaling,
        vectors: Floats,
        dual: Floats,
        gamma: float,
        axes: Floats | None = None,
    ) -> "KernelExpansion":
        """One term, in all dimensions."""
        mask = np.ones((1, vectors.shape[1]), dtype=bool)
        return cls(scaling, vectors, dual[None], np.array([gamma], dtype=float), mask, axes)

    def points(self, X: Features) -> Columns:
        """The rows of X in the space of the vectors."""
        scaled = self.scaling.of(X)
        return scaled if self.axes is None else Columns.unscaled(scaled.project(self.axes))

    def predict(self, X: Features) -> Floats:
        """(rows, scores) values."""
        total = np.zeros((len(X), self.dual.shape[1]))
        for points, vectors, dual, gamma, _ in self._terms(X):
            for rows, kernel in rbf_chunks(points, vectors, gamma):
                total[rows] += kernel @ dual.T
        return total

    def mean_slopes(self, X: Features) -> Floats:
        """(scores, scaled columns) gradients in the units of X, averaged over its rows."""
        slopes = np.zeros((self.dual.shape[1], self.vectors.shape[1]))
        for points, vectors, dual, gamma, mask in self._terms(X):
            by_row, by_vector = np.empty((len(dual), len(X))), np.zeros(len(vectors))
            for rows, kernel in rbf_chunks(points, vectors, gamma):
                by_row[:, rows] = dual @ kernel.T
                by_vector += kernel.sum(axis=0)
            towards = (dual * by_vector) @ vectors - points.combine_rows(by_row)
            slopes[:, mask] += 2 * gamma * towards / len(X)
        return (slopes if self.axes is None else slopes @ self.axes) * self.scaling.factor

    def _terms(self, X: Features) -> Iterator[tuple[Columns, Floats, Floats, float, Mask]]:
        points = self.points(X)
        for dual, gamma, mask in zip(self.dual, self.gammas, self.masks, strict=True):
            used, vectors = dual.any(axis=0), self.vectors
            if not (used.all() and mask.all()):
                vectors = vectors[np.ix_(used, mask)]
            yield points.take(np.flatnonzero(mask)), vectors, dual[:, used], gamma, mask


@dataclass(frozen=True)
class Embedding(Stored, kind="embedding"):
    """Takes a row to a point: its scaled columns, and then their products with some axes."""

    scaling: Annotated[Scaling, Key("scaling", "scaled")]
    axes: Annotated[Floats, Key("axes", "axes scaled")]

    def distances(self, X: Features, points: Floats) -> Iterator[tuple[slice, Floats]]:
        """Some rows of X at a time, and their distances from the `points`."""
        scaled = self.scaling.of(X)
        for rows in chunks(len(X), _EXP_COST * len(points) + len(scaled), 2 * points.size):
            values = scaled.read(rows)
            yield rows, distances(np.hstack([values, values @ self.axes.T]), points)


@dataclass(frozen=True)
class MetricExpansion(Embedding, kind="metric_expansion"):
    """A weighted sum of exponential kernels, centred on some points of the embedding."""

    vectors: Annotated[Floats, Key("vectors", "vectors dimensions")]
    dual: Annotated[Floats, Key("dual", "scores vectors")]

    def __post_init__(self) -> None:
        if self.vectors.shape[1] != sum(self.axes.shape):
            raise ValueError("a kernel's vectors do not match its columns and axes")

    def predict(self, X: Features) -> Floats:
        """(rows, scores) values."""
        total = np.empty((len(X), len(self.dual)))
        for rows, distance in self.distances(X, self.vectors):
            total[rows] = decay(distance) @ self.dual.T
        return total

    def mean_slopes(self, X: Features) -> Floats:
        """(scores, scaled columns) gradients in the units of X, averaged over its rows."""
        by_row, by_vector = np.empty((len(self.dual), len(X))), np.zeros(len(self.vectors))
        for rows, distance in self.distances(X, self.vectors):
            pulls = decay(distance) / distance
            by_row[:, rows] = self.dual @ pulls.T
            by_vector += pulls.sum(axis=0)
        straight, along = np.split(
            (self.dual * by_vector) @ self.vectors, [len(self.scaling)], axis=1
        )
        rows_own = self.scaling.of(X).combine_rows(by_row)
        slopes = straight - rows_own + (along - rows_own @ self.axes.T) @ self.axes
        return slopes * self.scaling.factor / len(X)


@dataclass(frozen=True)
class Function(Stored, kind="function"):
    """What a fitted model computes from a row of X."""

    linear: Annotated[LinearForm, Key("linear")]
    expansion: Annotated[KernelExpansion | MetricExpansion | None, Key("expansion")] = None

    def predict(self, X: Features) -> Floats:
        """(rows, scores) values."""
        values = self.linear.predict(X)
        return values if self.expansion is None else values + self.expansion.predict(X)

    def mean_slopes(self, X: Features) -> Floats:
        """(scores, columns) gradients, averaged over the rows of X."""
        slopes = self.linear.coef.copy()
        if self.expansion is not None:
            slopes[:, self.expansion.scaling.index] += self.expansion.mean_slopes(X)
        return slopes
