"""The columns of X, centred and scaled as they are read. X itself is never copied whole."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated

import numpy as np

from fasmtfl import _columns
from fasmtfl.core.arrays import Features, Floats, Indices, reciprocal, squared_norms
from fasmtfl.core.chunks import chunks
from fasmtfl.core.moments import Moments, column_moments
from fasmtfl.core.stored import Key, Stored

_CACHED_COLUMNS = 256  # a chunk of them stays in the processor's cache until BLAS reads it


@dataclass(frozen=True)
class Scaling(Stored, kind="scaling"):
    """Takes X to `(X[:, index] - mean) * factor`."""

    index: Annotated[Indices, Key("columns", "scaled", indexes="columns")]
    mean: Annotated[Floats, Key("mean", "scaled")]
    factor: Annotated[Floats, Key("factor", "scaled")]

    def __len__(self) -> int:
        return len(self.index)

    def of(self, X: Features) -> "Columns":
        """The scaled view of X."""
        return Columns(self.index, self.mean, self.factor, X)


@dataclass(frozen=True)
class Columns(Scaling):
    """A scaled view of X, read in float64 whatever the type and order of X."""

    X: Features

    @classmethod
    def unscaled(cls, X: Features) -> "Columns":
        """All the columns, as they are."""
        return cls(np.arange(X.shape[1]), np.zeros(X.shape[1]), np.ones(X.shape[1]), X)

    @classmethod
    def centred(cls, X: Features, moments: Moments, standardize: bool = True) -> "Columns":
        """All the columns, less their mean and, with `standardize`, over their spread.

        A constant column reads as zeros.
        """
        factor = reciprocal(moments.spread) if standardize else np.sign(moments.spread)
        return cls(np.arange(X.shape[1]), moments.mean, factor, X)

    @property
    def scaling(self) -> Scaling:
        """This view's scaling, without the data."""
        return Scaling(self.index, self.mean, self.factor)

    def take(self, positions: Indices | slice) -> "Columns":
        """Some of these columns."""
        return Columns(self.index[positions], self.mean[positions], self.factor[positions], self.X)

    def times(self, multipliers: Floats | float) -> "Columns":
        """These columns, each multiplied."""
        return Columns(self.index, self.mean, self.factor * multipliers, self.X)

    def read(self, rows: Indices | slice = slice(None)) -> Floats:
        """All the values, or those of some rows."""
        X = self.X[rows]
        out = np.empty((len(X), len(self)))
        for part in chunks(len(X), len(self)):
            _columns.gather(X[part], self.index, self.mean, self.factor, out[part])
        return out

    def read_design(self) -> Floats:
        """A column of ones, then the values."""
        design = np.ones((len(self.X), len(self) + 1))
        if len(self):
            design[:, 1:] = self.read()
        return design

    def read_chunks(self, flops: float = 0) -> Iterator[tuple[slice, Floats]]:
        """Positions and values of a few columns at a time, each column costing `flops` to use.

        A chunk is overwritten by the next.
        """
        n_rows, buffer = len(self.X), None
        for part in chunks(len(self), n_rows, flops, _CACHED_COLUMNS):
            size = n_rows * (part.stop - part.start)
            buffer = np.empty(size) if buffer is None else buffer
            values = buffer[:size].reshape(n_rows, -1)
            _columns.gather(self.X, self.index[part], self.mean[part], self.factor[part], values)
            yield part, values

    def gram(self) -> Floats:
        """values @ values.T"""
        out = np.empty((len(self.X), len(self.X)))
        for rows in chunks(*out.shape):
            out[rows] = 0  # touching gigabytes for the first time takes seconds
        for _, values in self.read_chunks(out.size):
            _columns.add_gram(values, False, out)
        _columns.mirror(out)
        return out

    def combine_rows(self, coefficients: Floats) -> Floats:
        """coefficients @ values"""
        out = np.empty((len(coefficients), len(self)))
        for part, values in self.read_chunks(2 * coefficients.size):
            out[:, part] = coefficients @ values
        return out

    def squared_norms(self) -> Floats:
        """(values ** 2).sum(axis=1)"""
        out = np.zeros(len(self.X))
        for _, values in self.read_chunks():
            out += squared_norms(values)
        return out

    def project(self, vectors: Floats) -> Floats:
        """values @ vectors.T"""
        out = np.zeros((len(self.X), len(vectors)))
        for part, values in self.read_chunks(2 * out.size):
            out += values @ vectors[:, part].T
        return out


def standardized(X: Features) -> Columns:
    """The columns of X, z-scored over all of its rows."""
    return Columns.centred(X, column_moments(X))
