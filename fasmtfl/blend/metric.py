"""Learning which features count, and which act together, from the slopes of a kernel fit.

This is a recursive feature machine: fit, average the outer products of the fit's gradients over
rows and scores, and measure distance with a root of that matrix.
"""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
from scipy.linalg import cho_factor, cho_solve

from fasmtfl.core.arrays import Floats, Indices, Singles, reciprocal, squared_norms
from fasmtfl.core.forms import decay, distances
from fasmtfl.core.parallel import checkpoint
from fasmtfl.core.patterns import find_patterns
from fasmtfl.core.stored import Key, Stored

_PENALTY = 0.1  # of the fits whose gradients are taken; the kernel's diagonal is 1
_FLOOR = 0.25  # the squared stretch of a feature without a weight, where the mean weight adds 1
# Powers of a feature's mean squared slope. At 1/2 a stretch follows the slope, and its noise.
_FIRST_POWER, _LAST_POWER = 1 / 4, 3 / 8
_LINEAR_SHARE = 0.25  # of the spread along all axes, for those of the linear model
_SPARE_AXES, _POWER_STEPS = 8, 2  # of the search for the leading axes
_ROUNDING = 1e-5  # of the largest eigenvalue
_NEGLIGIBLE = 1e-10  # of the largest mean square


@dataclass(frozen=True)
class Metric(Stored, kind="metric"):
    """The mean outer product of a fit's gradients, as its diagonal and its leading axes."""

    columns: Annotated[Indices, Key("columns", "measured", indexes="columns")]
    squares: Annotated[Floats, Key("squares", "measured")]
    axes: Annotated[Floats, Key("axes", "axes measured")]  # the product is about axes.T @ axes

    def times(self, units: Floats) -> "Metric":
        """The same with slopes per these `units` of the columns."""
        return Metric(self.columns, self.squares * units**2, self.axes * units)

    @property
    def relevance(self) -> Floats:
        """Each of the columns' share of the squared slopes."""
        return self.squares * reciprocal(self.squares.sum())

    def coupling(self, positions: Indices) -> Floats:
        """The cosines between the slopes on the columns at these positions.

        At 1 the fit reads two features only through a sum, and at -1 through a difference.
        """
        unit = self.axes[:, positions] * reciprocal(np.sqrt(self.squares[positions]))
        cosines = unit.T @ unit
        np.fill_diagonal(cosines, 1)
        return cosines


@dataclass(frozen=True)
class Geometry:
    """Takes a row to a point: each of its values stretched, then its products with some axes."""

    stretch: Floats
    axes: Floats

    @classmethod
    def balanced(cls, values: Floats, stretch: Floats, axes: Floats) -> "Geometry":
        """Scaled so that the two halves count alike, and two rows of `values` lie about 1 apart."""
        size = 1 / 2 if axes.any() else np.sqrt(1 / 2)
        spread = np.sqrt(squared_norms(values.T) @ stretch**2 / len(values))
        return cls(size * stretch * reciprocal(spread), size * _of_unit_spread(axes, values))


@dataclass(frozen=True)
class Sample:
    """The rows that a metric is learned from."""

    columns: Indices  # of X
    values: Floats  # (rows, columns), centred
    Y: Floats  # with gaps
    design: Floats


def learn_metric(sample: Sample, n_axes: int, linear: Floats) -> tuple[Metric, Geometry]:
    """What a fit's gradients show, and the geometry that follows.

    `linear` is a linear model's (scores, columns) weights. Without any, a first fit that treats
    all features alike takes its place.
    """
    values, linear = sample.values, linear[linear.any(axis=1)]
    if len(linear):
        sizes = np.linalg.norm(linear, axis=0)
        stretch = np.sqrt(sizes / sizes.mean() + _FLOOR)
    else:
        even = Geometry.balanced(values, np.ones(values.shape[1]), linear)
        stretch = gradient_metric(sample, even, 0).relevance ** _FIRST_POWER
    metric = gradient_metric(sample, Geometry.balanced(values, stretch, linear), n_axes)
    roots = metric.axes * reciprocal(squared_norms(metric.axes) ** (1 / 4))[:, None]
    # Among collinear features the roots lose the fine contrasts that a linear model finds.
    axes = np.vstack(
        [
            np.sqrt(1 - _LINEAR_SHARE) * _of_unit_spread(roots, values),
            np.sqrt(_LINEAR_SHARE) * _of_unit_spread(linear, values),
        ]
    )
    return metric, Geometry.balanced(values, metric.relevance**_LAST_POWER, axes)


def gradient_metric(sample: Sample, geometry: Geometry, n_axes: int) -> Metric:
    """Of exponential kernel ridge in this geometry, up to a constant factor."""
    # Single precision halves the time, and a metric needs few digits.
    values, stretch, axes, Y = (
        each.astype(np.float32)
        for each in (sample.values, geometry.stretch, geometry.axes, sample.Y)
    )
    stretched, along = values * stretch, values @ axes.T
    form = _gradient_form(np.hstack([stretched, along]), Y, sample.design)
    # By the chain rule, from the points' coordinates back to the columns.
    back = stretched * stretch + along @ axes
    pulled = form @ back
    squares = np.einsum("ij,ij->j", back, pulled).astype(np.float64)
    squares[squares < _NEGLIGIBLE * squares.max(initial=0)] = 0
    return Metric(sample.columns, squares, _leading_axes(back, pulled, n_axes))


def _gradient_form(points: Singles, Y: Singles, design: Floats) -> Singles:
    """B, for which points.T @ B @ points sums the gradients' outer products over rows and scores.

    A score's gradients are (H diag(a) - diag(H a)) @ points, for its dual coefficients a and the
    kernel over the distance, H. Multiplying that out first makes many scores cost little.
    """
    distance = distances(points, points)
    kernel = decay(distance)
    pulls = np.divide(kernel, distance, out=distance)
    np.fill_diagonal(pulls, 0)
    kernel += design @ design.T.copy()
    dual = _solve(kernel, Y)
    totals = dual @ pulls
    form = pulls.T @ pulls
    form *= np.matmul(dual.T.copy(), dual, out=kernel)
    pulls *= np.matmul(np.vstack([dual, totals]).T, np.vstack([totals, dual]), out=kernel)
    form -= pulls
    form[np.diag_indices_from(form)] += np.square(totals).sum(axis=0)
    return form


def _solve(kernel: Singles, Y: Singles) -> Singles:
    """(scores, rows) ridge coefficients, with 0 where a score is missing. Overwrites `kernel`."""
    kernel[np.diag_indices_from(kernel)] += _PENALTY
    dual, (observed, pattern) = np.zeros_like(Y.T), find_patterns(Y)
    # A pattern without gaps comes last, as it takes no copy.
    for number in np.argsort(observed.sum(axis=1)):
        checkpoint()
        if (rows := observed[number]).any():
            own = np.ix_(pattern == number, rows)
            system = kernel if rows.all() else kernel[rows].compress(rows, axis=1)
            factor = cho_factor(system.T, lower=True, overwrite_a=True, check_finite=False)
            dual[own] = cho_solve(factor, Y.T[own].T, check_finite=False).T
    return dual


def _leading_axes(left: Singles, right: Singles, count: int) -> Floats:
    """The leading eigenvectors of left.T @ right, as rows times the roots of their eigenvalues."""
    if not count or not left.size:
        return np.zeros((0, left.shape[1]))
    # The longest rows start the search, so that no order of rows or columns changes it.
    basis = right[np.argsort(-np.vecdot(right, right))[: count + _SPARE_AXES]].T
    for _ in range(_POWER_STEPS):
        basis = np.linalg.qr(left.T @ (right @ basis))[0]
    sizes, vectors = np.linalg.eigh((left @ basis).T @ (right @ basis))
    kept = np.flatnonzero(sizes > _ROUNDING * abs(sizes[-1]))[::-1][:count]
    return (basis @ vectors[:, kept] * np.sqrt(sizes[kept])).T.astype(np.float64)


def _of_unit_spread(axes: Floats, values: Floats) -> Floats:
    return axes * reciprocal(np.sqrt(squared_norms(values @ axes.T).mean()))
