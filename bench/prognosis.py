"""How well later scores are predicted from the first scan, and whether a finding is true.

    python -m bench.prognosis [accuracy nulls real] [--cohorts N]

It needs the cohorts in $FASMTFL_DATA. But for `real`, the features are real and the decline is
simulated. Every study is read from long tables, as a user's is.
"""

import os
from functools import cache
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory

import cvxpy as cp
import numpy as np
import pandas as pd
from scipy.special import expit
from sklearn.linear_model import LassoCV, RidgeCV
from sklearn.model_selection import KFold
from sklearn.preprocessing import StandardScaler

from bench.cohorts import real_cohort
from bench.nulls import z
from bench.timing import print_table
from bench.truth import each, percent, run_parts
from fasmtfl import FASMTFLCV, StudyModel, analyze, evaluate, load_cohort
from fasmtfl.study.verdict import judge

COHORTS = ("lifespan", "qtim", "piop2", "stroke")
N_PEOPLE, N_NEW = 150, 400
YEARS = np.array([1.0, 2, 3])
SHAPES = ("steady", "levels off", "changing signal")
NOISES = (1, 2.5)  # the sd of one measurement; people's yearly changes have an sd of about 2


@cache
def features(name):
    cohort = real_cohort(name)
    X = cohort.X.drop(columns=cohort.covariates).dropna(axis=1, thresh=len(cohort.X) // 2)
    X = X.fillna(X.mean()).clip(X.quantile(0.005), X.quantile(0.995), axis=1)
    X = X.loc[:, X.std() > 1e-9]
    return ((X - X.mean()) / X.std()).to_numpy()


def drop_out(first, Y, rng):
    """A quarter leave each year, more of those who did worse; one visit in twenty is missed."""
    last = np.column_stack([first, Y[:, :-1]])
    stays = np.cumprod(rng.random(Y.shape) > expit(-1.1 + 0.05 * (last - 20)), axis=1) > 0
    return np.where(stays & (rng.random(Y.shape) > 0.05), Y, np.nan)


def simulate(name, shape, noise, seed):
    """Scans, first scores and later ones. The signal is in 6, 15 or all features, in turn."""
    rng = np.random.default_rng([seed, COHORTS.index(name)])
    X = rng.permutation(features(name))[: N_PEOPLE + N_NEW]
    n, size, share = len(X), [6, 15, X.shape[1]][seed % 3], [0.6, 0.4][seed // 3 % 2]
    early, late = (z(rng.permutation(X.T)[:size].T @ rng.normal(size=size)) for _ in range(2))
    level = 0.4 * early + 0.9 * rng.normal(size=n)
    course = 3 * (1 - np.exp(-YEARS)) if shape == "levels off" else YEARS
    signal = np.outer(early, course)
    if shape == "changing signal":
        signal = np.outer(early, [1.5, 1.5, 1.5]) + np.outer(late, [0, 1.2, 2.6])
    rate = 1 + 0.3 * level + np.sqrt(1 - share) * rng.normal(size=n)
    change = 2 * (np.outer(rate, course) + np.sqrt(share) * signal)
    scores = 20 + 5 * level[:, None] + np.c_[np.zeros(n), change] + rng.normal(0, noise, (n, 4))
    return X, scores[:, 0], scores[:, 1:], rng


def read(X, first, Y):
    ids = pd.Index([f"p{k}" for k in range(len(X))], name="id")
    scans = pd.DataFrame(X, ids).add_prefix("roi").assign(visit="bl")
    visits = pd.Index(["bl", "m12", "m24", "m36"], name="visit")
    scores = pd.DataFrame(np.c_[first, Y], ids, visits).stack().dropna().rename("score")
    with TemporaryDirectory() as folder:
        scans.to_csv(Path(folder, "scans.csv"))
        scores.to_csv(Path(folder, "scores.csv"))
        files = Path(folder, "scans.csv"), Path(folder, "scores.csv")
        return load_cohort(
            *files, targets="score", horizons=12 * YEARS, include="*", missing="none"
        )


def beyond_first(X, first, y):
    """What the first score leaves of the features and of y, and a function that predicts."""
    design = np.c_[np.ones(len(y)), first]
    to_X, to_y = (np.linalg.lstsq(design, values)[0] for values in (X, y))

    def predict(weights, new_X, new_first):
        new = np.c_[np.ones(len(new_X)), new_first]
        return new @ to_y + (new_X - new @ to_X) @ weights

    return X - design @ to_X, y - design @ to_y, predict


def by_horizon(X, first, Y):
    return [
        beyond_first(X[rows], first[rows], y[rows])
        for y, rows in zip(Y.T, ~np.isnan(Y.T), strict=True)
    ]


def separately(model, X, first, Y, *new):
    parts = by_horizon(X, first, Y)
    return np.column_stack([predict(model.fit(A, y).coef_, *new) for A, y, predict in parts])


def temporal_fits(X, first, Y, grid, *new):
    """Zhou et al.'s temporal group lasso: ridge, smoothness over time, and shared selection."""
    parts, W = by_horizon(X, first, Y), cp.Variable((X.shape[1], Y.shape[1]))
    selection, smoothness, ridge = (cp.Parameter(nonneg=True) for _ in range(3))
    loss = sum(cp.sum_squares(A @ W[:, h] - y) for h, (A, y, _) in enumerate(parts))
    penalty = selection * cp.sum(cp.norm(W, 2, axis=1)) + ridge * cp.sum_squares(W)
    problem = cp.Problem(
        cp.Minimize(loss + penalty + smoothness * cp.sum_squares(cp.diff(W, axis=1)))
    )
    largest = 2 * np.linalg.norm([A.T @ y for A, y, _ in parts], axis=0).max()
    for share, smooth, shrink in grid:
        selection.value, smoothness.value, ridge.value = (
            share * largest,
            smooth * len(X),
            shrink * len(X),
        )
        problem.solve(cp.SCS, eps=1e-3, warm_start=True)
        yield np.column_stack([part[2](W.value[:, h], *new) for h, part in enumerate(parts)])


def temporal(X, first, Y, *new):
    grid, errors = list(product([0.6, 0.35, 0.2, 0.1, 0.03], [0.3, 3], [0.03, 1])), 0
    for train, test in KFold(3).split(X):
        fits = temporal_fits(X[train], first[train], Y[train], grid, X[test], first[test])
        errors += np.array([np.nansum((fit - Y[test]) ** 2) for fit in fits])
    return next(temporal_fits(X, first, Y, [grid[np.argmin(errors)]], *new))


def errors(name, shape, noise, seed):
    """On other people's scores at all horizons, whether or not they would have left."""
    X, first, truth, rng = simulate(name, shape, noise, seed)
    cohort = read(X[:N_PEOPLE], first[:N_PEOPLE], drop_out(first, truth, rng)[:N_PEOPLE])
    known, Y = cohort.X.to_numpy(), cohort.Y.to_numpy()
    new = np.c_[X, first][N_PEOPLE:].clip(known.min(axis=0), known.max(axis=0))
    scale = StandardScaler().fit(known[:, :-1]).transform
    data = scale(known[:, :-1]), known[:, -1], Y, scale(new[:, :-1]), new[:, -1]
    mtfl = FASMTFLCV(lambda2s=[0], ridges=[0], covariates=[-1], standardize=True)
    found = {
        "ridge": separately(RidgeCV(np.logspace(0, 5, 21)), *data),
        "lasso": separately(LassoCV(eps=0.03, alphas=25, tol=1e-3), *data),
        "MTFL": mtfl.fit(known, Y).predict(new),
        "Temporal group lasso": temporal(*data),
        "fasmtfl": StudyModel(level=None)
        .fit(cohort)
        .predict(pd.DataFrame(new, columns=cohort.X.columns)),
    }
    return {k: np.mean(((v - truth[N_PEOPLE:]) / truth.std(axis=0)) ** 2) for k, v in found.items()}


def accuracy(options):
    """Errors below the better of ridge and lasso, which is picked for each cohort afterwards."""
    rows, seeds = [], range(options.cohorts or 6)
    for shape, noise in product(SHAPES, NOISES):
        tasks = [(name, shape, noise, seed) for name in COHORTS for seed in seeds]
        found = pd.DataFrame(each(errors, tasks, options.jobs))
        means = found.groupby([task[0] for task in tasks]).mean()
        gains = 1 - means.iloc[:, 2:].div(means.iloc[:, :2].min(axis=1), axis=0).mean()
        rows.append([f"{shape.capitalize()}, noise {noise}", *map(percent, gains)])
        print(rows[-1], flush=True)
    print_table(["Decline", *gains.index], rows)


NULLS = {
    "Linear in the first score": lambda first, e: 0.3 * first + e,
    "Curved and skewed": lambda first, e: np.exp(first / 2) + np.exp(e) / 2,
    "With a floor, and noise that grows": lambda first, e: np.maximum(
        first + e * np.exp(first / 3), 0
    ),
}


def is_finding(null, seed):
    """The features predict the first score well, and nothing more."""
    name = COHORTS[seed % len(COHORTS)]
    rng = np.random.default_rng([seed, len(null)])
    X = rng.permutation(rng.permutation(features(name).T)[:60].T)[:N_PEOPLE]
    first = z(z(X[:, :6].sum(axis=1)) + 0.7 * rng.normal(size=N_PEOPLE))
    rate = NULLS[null](first, rng.normal(size=N_PEOPLE))
    Y = 20 + 5 * first[:, None] + 2 * np.outer(rate, YEARS) + rng.normal(0, 1.5, (N_PEOPLE, 3))
    cohort = read(X, 20 + 5 * first, drop_out(20 + 5 * first, Y, rng))
    return judge(evaluate(cohort, models=["blend", "covariates"], random_state=seed)).found


def nulls(options):
    count = options.cohorts or 100
    found = {
        null: each(is_finding, [(null, seed) for seed in range(count)], options.jobs)
        for null in NULLS
    }
    print_table(["Decline", f"Findings in {count}"], [[k, sum(own)] for k, own in found.items()])


def real(options):
    studies = {
        "ms_tracts": {"targets": "pasat", "time": "days", "horizons": [12, 24]},
        "poststroke": {
            "targets": "executive,memory,visuospatial,language",
            "time": "time_since_stroke:years",
            "horizons": [12, 24, 36],
            "covariates": "age,sex,education",
        },
    }
    rows = []
    for name, settings in studies.items():
        folder = Path(os.environ["FASMTFL_DATA"]) / name
        cohort = load_cohort(folder / "features.csv", folder / "participants.csv", **settings)
        verdict = analyze(cohort, models=["blend"], n_subsamples=0, n_jobs=options.jobs).verdict
        followed = " / ".join(map(str, cohort.Y.count()[: len(settings["horizons"])]))
        rows.append([name, len(cohort.X), followed, percent(verdict.gain), f"{verdict.p:.2f}"])
    print_table(["Cohort", "People", "At each horizon", "Gain over the baseline", "p"], rows)


if __name__ == "__main__":
    run_parts(__doc__, accuracy, nulls, real)
