"""One adapter per rival solver. Each takes z-scored data and returns (features, scores) weights."""

import os
import pickle
import subprocess
from pathlib import Path

import cvxpy as cp
import numpy as np
import scipy.linalg
import skglm
from sklearn.linear_model import MultiTaskLasso

from bench.timing import best_time

ADELIE_PYTHON = os.environ.get("ADELIE_PYTHON")


def objective(X, Y, W, lambda1, lambda2=0, S=None):
    """Eq. 6, as a share of its value at zero."""
    value = ((Y - X @ W) ** 2).sum() / 2 + lambda1 * np.linalg.norm(W, axis=1).sum()
    if lambda2:
        value += lambda2 * abs(S @ W).sum()
    return value / ((Y**2).sum() / 2)


def loosest_passing(solve, tolerances, is_accurate, budget=0.3):
    """The time at the loosest tolerance whose answer is accurate; infinite if there is none.

    This favours the peer: it is told when to stop, and does not have to prove its accuracy.
    """
    for tolerance in tolerances:
        seconds, weights = solve(tolerance, 0)
        if weights is not None and is_accurate(weights):
            return min(seconds, solve(tolerance, budget)[0]) if seconds < budget else seconds
    return np.inf


def scikit_learn(X, Y, lambda1, tol, budget):
    # Its gap is a share of the scores' squared norm; ours is a share of half of that.
    model = MultiTaskLasso(lambda1 / len(X), tol=tol / 2, max_iter=10**6)
    return best_time(lambda: model.fit(X, Y).coef_.T, budget)


def skglm_lasso(X, Y, lambda1, tol, budget):
    model = skglm.MultiTaskLasso(lambda1 / len(X), tol=tol, max_iter=200)
    return best_time(lambda: model.fit(X, Y).coef_.T, budget)


def adelie(X, Y, lambda1, tol, budget):
    """adelie needs NumPy 1, so it runs in the interpreter that $ADELIE_PYTHON names."""
    request = pickle.dumps((X.tolist(), Y.tolist(), float(lambda1), tol, budget))
    worker = Path(__file__).with_name("adelie_worker.py")
    answer = subprocess.run([ADELIE_PYTHON, worker], input=request, capture_output=True, check=True)
    seconds, weights = pickle.loads(answer.stdout)
    return seconds, None if weights is None else np.array(weights)


def cvxpy(X, Y, lambda1, lambda2, S, solver, tol, time_limit=0):
    """The loss is reduced to a triangular factor first, and that is not timed."""
    if len(X) > X.shape[1]:
        # R of a QR decomposition is the Gram matrix's Cholesky factor, also when that is singular.
        Q, X = scipy.linalg.qr(X, mode="economic")
        Y = Q.T @ Y
    options = {
        "SCS": {"eps_abs": tol, "eps_rel": tol, "time_limit_secs": time_limit},
        "CLARABEL": {"tol_gap_rel": tol, "tol_feas": tol, "time_limit": time_limit or np.inf},
    }[solver]

    def solve():
        W = cp.Variable((X.shape[1], Y.shape[1]))
        penalty = lambda1 * cp.sum(cp.norm(W, 2, axis=1)) + cp.sum(cp.abs(lambda2 * S @ W))
        try:
            cp.Problem(cp.Minimize(cp.sum_squares(Y - X @ W) / 2 + penalty)).solve(
                solver, **options
            )
        except cp.SolverError:
            return None
        return W.value

    return best_time(solve, 0)
