"""Whether default answers are true: false findings, power, dirty data and intervals.

    python -m bench.truth [nulls default power dirt intervals privacy] [--cohorts N]

It needs the cohorts in $FASMTFL_DATA. Scores are simulated, unless a row calls them real.
"""

import argparse
import warnings
from itertools import product

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from scipy.optimize import nnls
from sklearn.model_selection import GroupKFold, KFold

from bench.cohorts import real_cohort
from bench.nulls import NULLS, draw, z
from bench.timing import print_table
from fasmtfl import StudyModel, correlation_maps, evaluate, make_cohort, permutation_test
from fasmtfl.study.models import MODELS
from fasmtfl.study.verdict import judge

SIZES = (40, 400, 2000)


def each(function, tasks, jobs):
    return Parallel(jobs, batch_size=4)(delayed(quietly)(function, task) for task in tasks)


def quietly(function, task):
    with warnings.catch_warnings(action="ignore"):
        return function(*task)


def percent(share):
    return f"{100 * share:.1f}%"


def verdict(X, y, model, seed, groups=None, **options):
    folds = {} if groups is None else {"cv": min(5, len(set(groups))), "inner_cv": 2}
    models = [model, "covariates"]
    return judge(
        evaluate(X, y, models=models, groups=groups, random_state=seed, **folds, **options)
    )


def claims(name, n, seed, model):
    case = NULLS[name](n, np.random.default_rng([seed, n, list(NULLS).index(name)]))
    X, y, shared = case.X, case.y, {"covariates": case.covariates}
    found = verdict(X, y, model, seed, case.groups, **shared).found
    if model == "blend":
        return found
    test = permutation_test(X, y, model=model, n_permutations=19, random_state=seed, **shared)
    return (
        found,
        test.p_value <= 0.05,
        correlation_maps(X, y, **shared).significant().any(axis=None),
    )


def nulls(options):
    """The share of cohorts with a finding, with ridge as the primary model."""
    count, rows, shares = options.cohorts or 100, [], []
    for name in NULLS:
        tasks = [(name, n, seed, "ridge") for n in SIZES for seed in range(count)]
        shares.append(np.reshape(each(claims, tasks, options.jobs), (3, count, 3)).mean(axis=1).T)
        rows.append([name, *(" / ".join(f"{100 * s:.1f}" for s in test) for test in shares[-1])])
        print(rows[-1], flush=True)
    rows.append(["Mean", *map(percent, np.mean(shares, axis=(0, 2)))])
    rows.append(["Worst cell", *map(percent, np.max(shares, axis=(0, 2)))])
    print_table(["% at 40 / 400 / 2,000 people", "Answer", "Permutations", "Maps"], rows)


def default(options):
    """The same for the answer with the blend, on cohorts that take the three sizes in turn."""
    count = options.cohorts or 30
    tasks = [(name, SIZES[seed % 3], seed, "blend") for name in NULLS for seed in range(count)]
    found = np.reshape(each(claims, tasks, options.jobs), (len(NULLS), count))
    rows = [[name, f"{own.sum()} of {count}"] for name, own in zip(NULLS, found, strict=True)]
    print_table(["Null", "Findings with the blend"], [*rows, ["All", percent(found.mean())]])


def finds_nihss(seed):
    cohort = real_cohort("stroke")
    X = cohort.X.assign(volume=np.log(cohort.X.filter(like="AAL").sum(axis=1) + 0.01))
    return verdict(X, cohort.Y.nihss, "blend", seed, covariates=["age", "volume"]).found


def finds_in_40(n_columns, seed):
    """One column, or with many their first principal component, has r = 0.5 with the score."""
    rng = np.random.default_rng([seed, n_columns])
    X = draw("lifespan", 40, rng, n_columns)[0]
    scaled = ((X - X.mean()) / X.std()).fillna(0).to_numpy()
    cause = scaled[:, 0] if n_columns < 10 else np.linalg.svd(scaled)[0][:, 0]
    return verdict(X, 0.5 * z(cause) + 0.75**0.5 * rng.normal(size=40), "blend", seed).found


def finds_age(seed):
    X, facts = draw("lifespan", 40, np.random.default_rng(seed), 243)
    return verdict(X, facts.age, "blend", seed).found


def power(options):
    count = options.cohorts or 100
    studies = {
        "Real NIHSS beyond age and log lesion volume": (finds_nihss, (), 20),
        "Real age in 40 people": (finds_age, (), 20),
        "r = 0.5 in 40 people, one feature": (finds_in_40, (1,), count),
        "The same, one feature among five": (finds_in_40, (5,), count),
        "The same, the main direction of 40 features": (finds_in_40, (40,), count),
    }
    rows = [
        [name, f"{sum(each(test, [(*given, seed) for seed in range(n)], options.jobs))} of {n}"]
        for name, (test, given, n) in studies.items()
    ]
    print_table(["Signal", "Found with the blend"], rows)


def errors(X, Y, models, seed):
    metrics = evaluate(X, Y, models=models, cv=5, random_state=seed).metrics
    return metrics[metrics.metric == "nMSE"].set_index("model").pooled


def bad_cell(factor, seed):
    cohort, models = make_cohort(300, 80, seed=seed), ["blend", "fas", "ridge"]
    dirty = cohort.X.copy()
    dirty.iloc[seed, dirty.columns.get_loc("Left-Hippocampus")] *= factor
    return errors(dirty, cohort.Y, models, seed) / errors(cohort.X, cohort.Y, models, seed) - 1


def few_patients(seed):
    cohort = real_cohort("stroke")
    rows = np.random.default_rng(seed).choice(len(cohort.X), 100, replace=False)
    return errors(cohort.X.iloc[rows].filter(like="AAL"), cohort.Y.iloc[rows], list(MODELS), seed)


def dirt(options):
    count = options.cohorts or 10
    costs = pd.DataFrame(each(bad_cell, product([1000, 0.001], range(count)), options.jobs))
    rows = [[name, percent(own.mean()), percent(own.max())] for name, own in costs.items()]
    print_table(["One cell x 1000 or / 1000, simulated cohort", "Mean cost", "Worst"], rows)
    found = pd.DataFrame(each(few_patients, [(seed,) for seed in range(2 * count)], options.jobs))
    rows = [[name, own.median(), own.max()] for name, own in found.items()]
    print_table(["100 stroke patients, real scores", "Median nMSE", "Worst"], rows)


def covered(name, model, seed):
    """Each held-out cell's prediction and whether its interval holds it, for real scores."""
    cohort, cells = real_cohort(name), []
    X, Y, groups = cohort.X, cohort.Y, cohort.groups
    if name == "lifespan":
        X, Y = X.drop(columns=cohort.covariates), X[["age"]]
    splitter = (KFold if groups is None else GroupKFold)(10, shuffle=True, random_state=seed)
    for train, test in splitter.split(X, groups=groups):
        own = None if groups is None else groups[train]
        fit = StudyModel(model, random_state=seed).fit(X.iloc[train], Y.iloc[train], own)
        (lower, upper), observed = fit.predict_interval(X.iloc[test]), Y.iloc[test]
        inside = ((lower <= observed) & (observed <= upper)).where(observed.notna()).astype(float)
        predicted = pd.DataFrame(fit.predict(X.iloc[test]), inside.index, inside.columns)
        cells.append(
            pd.DataFrame({"predicted": predicted.melt().value, **inside.melt(var_name="score")})
        )
    return pd.concat(cells).dropna().assign(cohort=name, model=model)


def intervals(options):
    names = ["stroke", "lifespan", "qtim", "piop2", "ms_tracts", "children"]
    tasks = product(names, ["blend", "ridge"], range(options.cohorts or 2))
    cells, rows = pd.concat(each(covered, tasks, options.jobs)), []
    for (name, score), both in cells.groupby(["cohort", "score"], sort=False):
        rows.append([f"{name}: {score}"])
        for _, own in both.groupby("model"):
            quarters = own.value.groupby(pd.qcut(own.predicted.rank(method="first"), 4).to_numpy())
            rows[-1] += [
                percent(own.value.mean()),
                " ".join(f"{100 * q:.0f}" for q in quarters.mean()),
            ]
    print_table(["90% intervals, real scores", "blend", "By quarter", "ridge", "By quarter"], rows)


def identified(seed):
    """How many of 60 patients can be picked from the whole cohort by solving for the means."""
    cohort = real_cohort("stroke")
    X = cohort.X.filter(like="AAL")
    members = np.random.default_rng(seed).choice(len(X), 60, replace=False)
    model = StudyModel("ridge").fit(X.iloc[members], cohort.Y.iloc[members])
    found = []
    for means in X.iloc[members].mean(), model.pipeline_.preparation.steps[-1].means:
        shares = nnls(np.vstack([X.T, np.ones(len(X))]), np.append(means, 1), maxiter=10**5)[0]
        found.append(np.isin(np.argsort(-shares)[:60], members).sum())
    return found


def privacy(options):
    found = np.mean(each(identified, [(seed,) for seed in range(10)], options.jobs), axis=0)
    chance = 60 * 60 / len(real_cohort("stroke").X)
    print_table(
        ["Of 60 patients, picked by exact means", "By the file's", "By chance"], [[*found, chance]]
    )


def run_parts(description, *functions):
    parts = {part.__name__: part for part in functions}
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--cohorts", type=int)
    parser.add_argument("--jobs", type=int, default=-1)
    arguments = parser.parse_args()
    for part in arguments.parts:
        parts[part](arguments)


if __name__ == "__main__":
    run_parts(__doc__, nulls, default, power, dirt, intervals, privacy)
