"""Each compiled pass over X against its NumPy twin."""

import numpy as np
import pytest
from hypothesis import given, strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from fasmtfl import _columns

shapes = st.tuples(st.integers(1, 40), st.integers(1, 40))
layouts = pytest.mark.parametrize(
    ("dtype", "order"), [(dtype, order) for dtype in ("f4", "f8") for order in "CF"]
)


def normal(*shape):
    return np.random.default_rng(shape).normal(size=shape)


def some_rows(n):
    return np.random.default_rng(n).permutation(n)[: 1 + n // 2]


@layouts
@pytest.mark.parametrize("view", [np.s_[:], np.s_[1:], np.s_[::2, ::2], np.s_[::-1, ::-1]])
@given(shape=shapes, choice=st.sampled_from(["all", "run", "scattered", "none"]))
def test_gather(dtype, order, view, shape, choice):
    X = normal(*shape).astype(dtype, order=order)[view]
    p = X.shape[1]
    columns = {
        "all": np.arange(p),
        "run": np.arange(p // 3, p),
        "scattered": np.random.default_rng(p).integers(p, size=p + 3),
        "none": np.arange(0),
    }[choice]
    offset, factor = normal(2, len(columns))
    out = np.empty((len(X), len(columns)))
    _columns.gather(X, columns, offset, factor, out)
    assert_array_equal(out, (X[:, columns] - offset) * factor)


@layouts
@given(shape=shapes)
def test_moments(dtype, order, shape):
    X = (normal(shape[0] + 1, shape[1]) + 5).astype(dtype, order=order)
    weights, out = 0.1 + np.abs(normal(len(X))), np.empty((3, shape[1]))
    farthest = _columns.moments(X, weights, out)
    mean = np.average(X, axis=0, weights=weights)
    spread = np.sqrt(np.average((X - mean) ** 2, axis=0, weights=weights))
    assert_allclose(out[:2], [mean, spread])
    assert_allclose(farthest, np.max(np.abs(mean) / spread))
    X[0, 0] = np.inf
    assert np.isnan(_columns.moments(X, weights, out))


def test_spreads_ignore_rounding_error():
    variance = np.array([4, 1e-20, 1e-20])
    _columns.spreads(np.array([1, 1, 1e9]), variance)
    assert_allclose(variance, [2, 1e-10, 0])


@layouts
@given(shape=shapes, count=st.integers(1, 13))
def test_add_products(dtype, order, shape, count):
    X, vectors = normal(*shape).astype(dtype, order=order), normal(count, shape[0])
    out = np.ones((count, shape[1]))
    _columns.add_products(X, vectors, out)
    assert_allclose(out, 1 + vectors @ X, atol=1e-12)


@layouts
@given(shape=shapes)
def test_add_squared_errors(dtype, order, shape):
    n, p = shape
    X, rows = normal(n, p).astype(dtype, order=order), some_rows(n).astype(np.intc)
    coefs, intercepts = (normal(4, 3, p) - 0.5).clip(0), normal(4, 3)
    scores, weights = np.abs(normal(2, 3, len(rows)))
    out, scratch = np.ones(4), (np.empty(p, np.intc), np.empty(3 * (n + p + len(rows))))
    _columns.add_squared_errors(X, rows, coefs, intercepts, scores, weights, *scratch, out)
    residuals = coefs @ X[rows].T + intercepts[..., None] - scores
    assert_allclose(out, 1 + (weights * residuals**2).sum(axis=(1, 2)))


@layouts
@given(shape=shapes)
def test_mean_of_rows(dtype, order, shape):
    X, weights = normal(*shape).astype(dtype, order=order), np.abs(normal(shape[0]))
    X[:, 0] = 0.1
    rows, out = some_rows(len(X)), np.zeros(shape[1])
    _columns.mean_of_rows(X, rows, weights, out)
    assert_allclose(out, np.average(X[rows], axis=0, weights=weights[rows]), atol=1e-12)
    assert out[0] == X[0, 0]


@layouts
@given(shape=shapes)
def test_add_scatter(dtype, order, shape):
    n, p = shape
    X, weights, mean = normal(n, p).astype(dtype, order=order), np.abs(normal(n)), normal(p)
    rows, out = some_rows(n), np.ones((p, p))
    _columns.add_scatter(X, rows, weights, mean, np.empty(len(rows) * (p + 1)), out)
    centred = X[rows] - mean
    assert_allclose(out, 1 + np.tril(centred.T * weights[rows] @ centred), atol=1e-12)


@given(st.integers(1, 40))
def test_scale_symmetric(size):
    matrix, factor, out = normal(size, size), normal(size), np.empty((size, size))
    matrix = matrix + matrix.T
    _columns.scale_symmetric(np.tril(matrix), factor, out)
    assert_allclose(out, factor[:, None] * matrix * factor)


def test_an_array_with_gaps_in_memory_is_refused():
    with pytest.raises(ValueError, match="contiguous"):
        _columns.add_products(normal(6, 6)[::2, ::2], normal(2, 3), np.zeros((2, 3)))
