"""FAS-MTFL and MTFL beside their rivals, at equal accuracy.

    python -m bench.fas_peers [fas] [mtfl] [cv] [maps] [cores]

Ours is the whole public call on raw arrays: checks, scaling and graph included. The rivals get
z-scored, column-major data. BLAS runs on one thread.
"""

import sys
import warnings
from functools import cache, partial
from itertools import product

import numpy as np
from joblib import Parallel, delayed
from scipy import sparse
from sklearn.linear_model import MultiTaskLassoCV
from threadpoolctl import threadpool_limits

from bench import peers
from bench.cohorts import HAS_REAL_DATA, TABLE_COHORTS, stroke_maps, table_cohort
from bench.timing import best_time, geometric_mean, print_table
from fasmtfl import FASMTFL, FASMTFLCV, evaluate
from fasmtfl.fas.operator import build_operator
from fasmtfl.graph import check_graph

SHARES = (0.3, 0.1, 0.03)  # of lambda_max
FUSIONS = (0.01, 0.1, 1)
TOL, CV_TOL = 1e-6, 1e-4


def z_score(values):
    return np.asfortranarray((values - values.mean(axis=0)) / values.std(axis=0))


@cache
def cohort(name):
    """Raw X and Y, then both z-scored."""
    if name == "maps":
        X, Y, _ = stroke_maps()
        rows = ~np.isnan(Y).any(axis=1)
        X, Y = X[rows].astype(float), Y[rows]
        X = np.ascontiguousarray(X[:, np.ptp(X, axis=0) > 0])
    else:
        X, Y, _ = table_cohort(name, complete=True)
    return X, Y, z_score(X), z_score(Y)


def time_ours(name, S=None, **settings):
    """Our time, and a test of whether other weights come within TOL of our objective."""
    X, Y, Z, T = cohort(name)
    seconds, model = best_time(lambda: FASMTFL(**settings).fit(X, Y), least=2)
    assert model.dual_gap_ <= TOL
    value = partial(peers.objective, Z, T, lambda1=model.lambda1, lambda2=model.lambda2, S=S)
    ours = value(model.standardized_coef_.T)

    def is_accurate(weights):
        assert value(weights) >= ours - TOL, "a rival beat our certified objective"
        return value(weights) <= ours + TOL

    return seconds, is_accurate


def fas_case(name, penalty, share, fusion):
    X, Y, Z, T = cohort(name)
    probe = FASMTFL(penalty=penalty).fit(X, Y)
    operator = build_operator(check_graph(probe.graph_, X.shape[1]), penalty, X.shape[1])
    S = sparse.csr_array(operator.rows[::-1], (len(operator.rows.starts) - 1, X.shape[1]))
    lambda1 = share * probe.lambda_max_
    lambda2 = fusion * lambda1 / operator.column_sum
    ours, is_accurate = time_ours(name, S, lambda1=lambda1, lambda2=lambda2, penalty=penalty)

    def attempt(solver, time_limit, tol, _budget):
        return peers.cvxpy(Z, T, lambda1, lambda2, S, solver, tol, time_limit)

    # A rival that is still running when the other has finished has lost, so it is stopped.
    best = peers.loosest_passing(partial(attempt, "SCS", 8), [1e-4, 1e-5, 1e-6], is_accurate, 0)
    clarabel = partial(attempt, "CLARABEL", min(best, 600))
    best = min(best, peers.loosest_passing(clarabel, [1e-6, 1e-8], is_accurate, 0))
    assert np.isfinite(best), "neither rival reached our objective"
    return ours, best


def mtfl_case(name, share, rivals):
    Z, T = cohort(name)[2:]
    lambda1 = share * np.linalg.norm(Z.T @ T, axis=1).max()
    ours, is_accurate = time_ours(name, lambda1=lambda1, lambda2=0)
    times = [
        peers.loosest_passing(partial(solve, Z, T, lambda1), tolerances, is_accurate)
        for solve, tolerances in rivals
    ]
    assert np.isfinite(min(times)), "no rival reached our objective"
    return ours, min(times)


def summarise(title, cases):
    """Print each cohort's geometric means, and those of all. `cases` has (cohort, ours, rival)."""
    rows = []
    for name in [*dict.fromkeys(case[0] for case in cases), "all"]:
        ours, rival = np.array([case[1:] for case in cases if name in (case[0], "all")]).T
        means = [1e3 * geometric_mean(ours), 1e3 * geometric_mean(rival)]
        rows.append([name, *means, means[1] / means[0], float(min(rival / ours))])
    print(title, end="\n\n")
    print_table(["Cohort", "Ours, ms", "Rival, ms", "Ratio", "Worst ratio"], rows)


SKGLM = peers.skglm_lasso, [1e-3, 1e-4, 1e-5, 1e-6, 1e-7, 1e-8]


def fas():
    for penalty in "fused", "laplacian":
        grid = product(TABLE_COHORTS, SHARES, FUSIONS)
        cases = [(name, *fas_case(name, penalty, *point)) for name, *point in grid]
        summarise(f"One {penalty} fit, against CVXPY with SCS or Clarabel", cases)


def mtfl():
    rivals = [(peers.scikit_learn, [TOL]), SKGLM]
    if peers.ADELIE_PYTHON:
        rivals.append((peers.adelie, [1e-7, 1e-9, 1e-11, 1e-13]))
    grid = product(TABLE_COHORTS, SHARES)
    cases = [(name, *mtfl_case(name, share, rivals)) for name, share in grid]
    summarise(f"One MTFL fit, against the fastest of {len(rivals)} rivals", cases)


def cv():
    plain, default = [], []
    for name in TABLE_COHORTS:
        X, Y, Z, T = cohort(name)
        model = FASMTFLCV(30, [0], [0], eps=0.01, standardize=False)
        ours, _ = best_time(partial(model.fit, Z, T), least=3)
        alphas = model.cv_results_["lambda1"] / len(X)
        peer = MultiTaskLassoCV(alphas=alphas, tol=CV_TOL / 2, max_iter=10**6)
        rival, _ = best_time(partial(peer.fit, Z, T))
        np.testing.assert_allclose(model.cv_results_["mean_error"], peer.mse_path_.mean(1), 2e-3)
        plain.append((name, ours, rival))

        ours, model = best_time(partial(FASMTFLCV().fit, X, Y), least=3)
        assert model.cv_results_["fusion"].max() >= 0.3
        assert model.converged_
        default.append((name, ours, rival))
    summarise("MTFL, 5 folds by 30 values, against MultiTaskLassoCV", plain)
    summarise("The default FASMTFLCV, against the same MultiTaskLassoCV run", default)


def maps():
    if HAS_REAL_DATA:
        cases = [("stroke maps", *mtfl_case("maps", share, [SKGLM])) for share in SHARES]
        summarise(f"One MTFL fit on {cohort('maps')[0].shape} voxel data, against skglm", cases)


def cores():
    """Two processes that each do the whole job show the most that two cores can give."""
    rows = []
    with Parallel(n_jobs=2) as processes:
        processes(delayed(evaluate)(*table_cohort("simulated")[:2], models="mtfl") for _ in "ab")
        for name in TABLE_COHORTS:
            X, Y, groups = table_cohort(name)
            job = partial(evaluate, X, Y, groups=groups)
            one, two = (best_time(partial(job, n_jobs=n), budget=5)[0] for n in (1, 2))
            both, _ = best_time(partial(processes, [delayed(job)()] * 2), budget=5)
            rows.append([name, one, two, one / two, 2 * one / both])
    print("evaluate with its default models, against itself on one core", end="\n\n")
    print_table(["Cohort", "One core, s", "Two cores, s", "Ratio", "Two separate processes"], rows)


if __name__ == "__main__":
    warnings.filterwarnings("ignore", module="cvxpy|skglm|bench.peers")
    parts = {part.__name__: part for part in (fas, mtfl, cv, maps, cores)}
    with threadpool_limits(1):
        peers.skglm_lasso(*cohort("simulated")[2:], 100, 1e-4, 0)  # compiles it
        for name in sys.argv[1:] or parts:
            parts[name]()
