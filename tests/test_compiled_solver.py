"""The compiled FAS-MTFL solver on arrays built here: what it reads, holds and refuses."""

import gc
import weakref
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import MultiTaskLasso

from fasmtfl._fas import Solver, SquaredError

N, P, SCORES, LAMBDA1 = 50, 12, 3, 8.0


def make_problem(dtype="f8", order="C", with_grams=False):
    """The solver's arguments, and the standardised X and centred Y that they describe."""
    rng = np.random.default_rng(0)
    X = rng.normal(3, 2, size=(N, P)).astype(dtype, order=order)
    mean, factor = X.mean(axis=0, dtype=float), 1 / X.std(axis=0, dtype=float)
    Z = (X - mean) * factor
    Y = Z[:, :4] @ rng.normal(size=(4, SCORES)) + rng.normal(size=(N, SCORES))
    Y -= Y.mean(axis=0)
    # Two patterns that are alike, so that no array is contiguous both ways.
    arguments = {
        "X": X,
        "mean": mean,
        "factor": factor,
        "squared_norms": (Z**2).sum(axis=0),
        "correlations": Y.T @ Z,
        "sum_of_squares": (Y**2).sum(),
        "pattern": np.array([0, 0, 1], dtype=np.intc),
        "roots": np.ones((2, N)),
        "basis": np.full((2, 1, N), N**-0.5),
        "grams": np.array([Z.T @ Z] * 2) if with_grams else None,
        "nonzero": None,
    }
    return arguments, Z, Y


def make_solver(operator=None, **arguments):
    return Solver(SquaredError(**arguments), lambda n_bytes: None, lambda: None, operator)


def solve(solver, lambda2=0):
    coefs, gaps, iterations = np.empty((1, SCORES, P)), np.empty(1), np.empty(1, dtype=np.intp)
    solver.solve(np.array([[LAMBDA1, lambda2, 0]]), 1e-10, 10_000, coefs, gaps, iterations)
    assert gaps[0] <= 1e-10
    return coefs[0]


def identity_operator():
    numbers = np.arange(P + 1, dtype=np.intc)
    rows = numbers, numbers[:-1], np.ones(P)
    return SimpleNamespace(rows=rows, columns=rows)


@pytest.mark.parametrize("with_grams", [False, True])
@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_any_layout_of_x_gives_the_multi_task_lasso(dtype, order, with_grams):
    arguments, Z, Y = make_problem(dtype, order, with_grams)
    expected = MultiTaskLasso(alpha=LAMBDA1 / N, tol=1e-12).fit(Z, Y).coef_
    assert_allclose(solve(make_solver(**arguments)), expected, atol=1e-5)


@pytest.mark.parametrize("name", ["correlations", "roots", "basis", "grams"])
def test_other_column_major_arrays_are_refused(name):
    arguments = make_problem(with_grams=True)[0]
    arguments[name] = np.asfortranarray(arguments[name])
    with pytest.raises(ValueError, match="contiguous"):
        make_solver(**arguments)


@pytest.mark.parametrize(
    "name", ["mean", "factor", "squared_norms", "correlations", "roots", "basis", "grams"]
)
def test_arrays_of_the_wrong_shape_are_refused(name):
    arguments = make_problem(with_grams=True)[0]
    arguments[name] = arguments[name][..., 1:].copy()
    with pytest.raises(ValueError, match=f"{name} has shape"):
        make_solver(**arguments)


def test_the_solver_keeps_its_arrays_alive():
    arguments = make_problem(with_grams=True)[0] | {"operator": identity_operator()}
    expected = solve(make_solver(**arguments), lambda2=2)
    solver, operator = make_solver(**arguments), arguments["operator"]
    held = [weakref.ref(a) for a in (*arguments.values(), *operator.rows) if np.ndim(a)]
    del arguments, operator.rows, operator.columns
    gc.collect()
    assert all(reference() is not None for reference in held)
    assert_array_equal(solve(solver, lambda2=2), expected)
