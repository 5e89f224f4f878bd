"""Kernel matrices over the training rows, held whole or as a narrow factor."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from scipy.linalg.lapack import dtpttr, dtrttp

from fasmtfl import _columns, _rvm_linalg
from fasmtfl.core.arrays import Features, Floats, Indices, Mask, squared_norms
from fasmtfl.core.chunks import chunks, product
from fasmtfl.core.columns import Columns
from fasmtfl.core.forms import rbf
from fasmtfl.core.memory import available_memory, require_memory

_NARROW = 0.75  # columns per row below which the factor is cheaper than the matrix
_WORKING_COPIES = 5
_FEW_FEATURES = 3
_FACTOR_TOL = 1e-13
_FACTOR_FLOPS = 2e8
_CROSS_ROWS = 512
_GAPS_SHARE = 1 / 4  # of the available memory
_NO_DISTANCE = 1e-20
_SYMMETRY = 1e-4  # allows for a kernel computed in float32


@dataclass(frozen=True)
class Kernel(ABC):
    """The kernel K of some rows. A model's coefficients weigh the columns of `matrix`."""

    matrix: Floats
    linear: bool = False

    def __len__(self) -> int:
        return len(self.matrix)

    def take(self, rows: Indices) -> "Kernel":
        """The kernel of some of the rows."""
        is_all = len(rows) == len(self) and (rows == np.arange(len(self))).all()
        return self if is_all else self._take(rows)

    @abstractmethod
    def _take(self, rows: Indices) -> "Kernel": ...

    @property
    @abstractmethod
    def trace(self) -> float:
        """The trace of K."""

    @abstractmethod
    def rows(self, rows: Indices) -> Floats:
        """K[rows]"""

    @abstractmethod
    def between(self, rows: Indices, training: Indices) -> Floats:
        """What the coefficients of a model of the `training` rows multiply to predict `rows`."""

    @abstractmethod
    def columns_of(self, training: Indices) -> Indices:
        """The columns of `matrix` that a model of the `training` rows weighs."""

    @abstractmethod
    def coefficients(self, dual: Floats) -> Floats:
        """The coefficients of a model that weighs the columns of K by `dual`."""

    @abstractmethod
    def feature_weights(self, coefficients: Floats, features: Columns) -> Floats:
        """The weights of the `features` whose linear kernel this is."""

    def _matrix_rows(self, rows: Indices) -> Floats:
        out = np.empty((len(rows), self.matrix.shape[1]))
        for part in chunks(*out.shape):
            out[part] = self.matrix[rows[part]]
        return out


@dataclass(frozen=True)
class FullKernel(Kernel):
    """K = matrix"""

    def _take(self, rows: Indices) -> Kernel:
        return FullKernel(self.between(rows, rows), self.linear)

    @cached_property
    def trace(self) -> float:
        return float(self.matrix.trace())

    def rows(self, rows: Indices) -> Floats:
        return self._matrix_rows(rows)

    def between(self, rows: Indices, training: Indices) -> Floats:
        out = np.empty((len(rows), len(training)))
        for part in chunks(len(rows), len(self)):
            out[part] = self.matrix[rows[part]].take(training, axis=1)
        return out

    def columns_of(self, training: Indices) -> Indices:
        return training

    def coefficients(self, dual: Floats) -> Floats:
        return dual

    def feature_weights(self, coefficients: Floats, features: Columns) -> Floats:
        return features.combine_rows(coefficients)


@dataclass(frozen=True)
class FactoredKernel(Kernel):
    """K = matrix @ matrix.T"""

    source: "tuple[FactoredKernel, Indices] | None" = None  # the kernel and rows it was taken from
    _gap_crosses: dict[bytes, Floats] = field(default_factory=dict, init=False)  # packed

    def _take(self, rows: Indices) -> Kernel:
        return FactoredKernel(self._matrix_rows(rows), self.linear, (self, rows))

    @cached_property
    def trace(self) -> float:
        return float(squared_norms(self.matrix).sum())

    def rows(self, rows: Indices) -> Floats:
        return product(self._matrix_rows(rows), self.matrix.T)

    def between(self, rows: Indices, training: Indices) -> Floats:
        return self._matrix_rows(rows)

    def columns_of(self, training: Indices) -> Indices:
        return np.arange(self.matrix.shape[1])

    def coefficients(self, dual: Floats) -> Floats:
        return dual @ self.matrix

    def feature_weights(self, coefficients: Floats, features: Columns) -> Floats:
        return coefficients

    @cached_property
    def cross(self) -> Floats:
        """matrix.T @ matrix"""
        if self.source is not None:
            return self.source[0].cross_of(self.source[1])
        return _cross_product(self.matrix, np.arange(len(self)))

    def cross_of(self, rows: Indices) -> Floats:
        """`take(rows).cross`, by subtraction where few rows are left out."""
        absent = np.flatnonzero(np.bincount(rows, minlength=len(self)) == 0)
        if len(absent) == len(self) - len(rows) < len(rows):
            return self.cross - _cross_product(self.matrix, absent) if len(absent) else self.cross
        return _cross_product(self.matrix, rows)

    def remember_gaps(self, patterns: Sequence[Mask]) -> None:
        """Keep the cross-product of the rows that each pattern lacks, which `crosses` can use."""
        gappy = [observed for observed in patterns if 1 / 2 < observed.mean() < 1]
        if len(gappy) > 1 and self.cross.nbytes / 2 * len(gappy) < _GAPS_SHARE * available_memory():
            self._gap_crosses.clear()
            for observed in gappy:
                cross = _cross_product(self.matrix, np.flatnonzero(~observed))
                self._gap_crosses[observed.tobytes()] = dtrttp(cross.T)[0]

    def crosses(self, train: Indices, patterns: Sequence[Mask]) -> Iterator[Floats]:
        """`cross_of` the `train` rows that each pattern has, from as few rows as possible."""
        counts = np.bincount(train, minlength=len(self))
        if len(patterns) < 2 or counts.max() > 1:
            yield from (self.cross_of(train[observed[train]]) for observed in patterns)
            return
        whole, is_train = self.cross_of(train), counts > 0
        for observed in patterns:
            kept, gaps = np.flatnonzero(observed & is_train), np.flatnonzero(~observed & is_train)
            other_gaps = np.flatnonzero(~observed & ~is_train)
            all_gaps = self._gap_crosses.get(observed.tobytes())
            if len(kept) <= len(gaps):
                yield _cross_product(self.matrix, kept)
            elif all_gaps is not None and len(other_gaps) < len(gaps):
                lower = dtpttr(len(whole), all_gaps)[0].T
                yield _cross_product(self.matrix, other_gaps, np.subtract(whole, lower, out=lower))
            else:
                yield whole - _cross_product(self.matrix, gaps)


def _cross_product(matrix: Floats, rows: Indices, start: Floats | None = None) -> Floats:
    """matrix[rows].T @ matrix[rows], added in place to the lower triangle of any `start`."""
    out = np.zeros((matrix.shape[1], matrix.shape[1])) if start is None else start
    for part in chunks(len(rows), 1, out.size, _CROSS_ROWS):
        _columns.add_gram(matrix[rows[part]], True, out)
    _columns.mirror(out)
    return out


def is_narrow(n_rows: int, n_columns: int) -> bool:
    """Whether a linear kernel is better held as its features."""
    return n_columns < _NARROW * n_rows


def require_kernel_memory(n_rows: int, n_columns: int) -> None:
    """Refuse a kernel of this shape if a fit's copies of it cannot be held."""
    require_memory(
        8 * n_rows * n_columns * _WORKING_COPIES,
        f"A kernel model of {n_rows:,} rows",
        "Use fewer rows, or the linear kernel on fewer features than rows.",
    )


def linear_kernel(columns: Columns) -> Kernel:
    """The rows' inner products."""
    n_rows = len(columns.X)
    narrow = is_narrow(n_rows, len(columns))
    require_kernel_memory(n_rows, len(columns) if narrow else n_rows)
    if narrow:
        return FactoredKernel(columns.read(), linear=True)
    return FullKernel(columns.gram(), linear=True)


def precomputed_kernel(matrix: Features) -> tuple[Kernel, float]:
    """A user's kernel matrix, checked and divided by its largest value; and that value."""
    if matrix.shape[0] != matrix.shape[1]:
        raise ValueError(f"A precomputed kernel must be a square matrix, got shape {matrix.shape}.")
    require_kernel_memory(*matrix.shape)
    unit = float(max(matrix.max(), -matrix.min())) or 1.0
    scaled = np.empty(matrix.shape)
    for rows in chunks(len(matrix), len(matrix)):
        np.divide(matrix[rows], unit, dtype=np.float64, out=scaled[rows])
    if _rvm_linalg.asymmetry(scaled) > _SYMMETRY:
        raise ValueError("A precomputed kernel must be symmetric.")
    _columns.mirror(scaled)
    return FullKernel(scaled), unit


def default_gamma(mean_squared_distance: float) -> float:
    """The RBF width at which a typical pair of rows has a kernel value of 1/e."""
    return 1 / mean_squared_distance if mean_squared_distance > _NO_DISTANCE else 1.0


def as_rbf(linear: Kernel, training: Indices, gamma: float | None) -> tuple[Kernel, float]:
    """The RBF kernel of a linear kernel's rows, and its gamma: by default, from `training`."""
    gram = linear.rows(np.arange(len(linear)))
    norms = gram.diagonal().copy()
    share = np.bincount(training, minlength=len(gram)) / len(training)
    gamma = gamma or default_gamma(2 * float(norms @ share - share @ gram @ share))
    return FullKernel(rbf(gram, norms, norms, gamma)), gamma


def rbf_kernel(columns: Columns, gamma: float | None, may_factor: bool) -> tuple[Kernel, float]:
    """The RBF kernel of centred columns, and the gamma that it used."""
    n_rows = len(columns.X)
    if may_factor and len(columns) <= _FEW_FEATURES:
        # In so few dimensions the kernel often has a low rank, to within rounding.
        points = columns.read()
        gamma = gamma or default_gamma(2 * np.vdot(points, points) / n_rows)
        most = min(n_rows // 3, int(np.sqrt(_FACTOR_FLOPS / n_rows)))
        factor = np.empty((most, n_rows))
        if (rank := _rvm_linalg.factor_rbf(points, gamma, _FACTOR_TOL, factor)) > 0:
            return FactoredKernel(np.ascontiguousarray(factor[:rank].T)), gamma
    require_kernel_memory(n_rows, n_rows)
    gram = columns.gram()
    norms = gram.diagonal().copy()
    gamma = gamma or default_gamma(2 * norms.mean())
    return FullKernel(rbf(gram, norms, norms, gamma)), gamma
