"""The blend against scikit-learn's tuned linear models, and what each of its ideas gives.

Repeated nested five-fold cross-validation, with the same outer and inner folds for all models.
A simulated cohort is drawn anew for each repeat. All cohorts together take about ten minutes:

    python -m bench.blend_accuracy [COHORT ...] [--repeats N] [--seed N] [--jobs N]
"""

import argparse
import warnings

import numpy as np
from scipy import stats
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LassoCV, MultiTaskLassoCV, RidgeCV
from sklearn.preprocessing import StandardScaler

from bench.blend_cohorts import PLAIN, SHAPED, simulate
from bench.cohorts import HAS_REAL_DATA, table_cohort
from bench.timing import print_table
from fasmtfl import FASMTFLCV, BlendCV, KernelRidgeCV
from fasmtfl.blend.ranks import Ranking
from fasmtfl.blend.weights import stacking_weights
from fasmtfl.core.folds import make_folds
from fasmtfl.core.parallel import run_tasks
from fasmtfl.core.scores import score_spread
from fasmtfl.metrics import nmse
from fasmtfl.study.comparison import corrected_t
from fasmtfl.study.data import check_study
from fasmtfl.study.preparation import prepare
from fasmtfl.study.splits import outer_folds

FOLDS = 5
REAL = ("stroke", "qtim", "piop2") if HAS_REAL_DATA else ()
BASELINES = ("ridge", "ridge, one penalty", "lasso", "multi-task lasso")
LEFT_OUT = {
    "Ranks": ("rank_mtfl", "rank_rbf"),
    "Selected kernels": ("selected_rbf", "selected_rvm"),
    "The RVM alone": ("selected_rvm",),
    "Separate lassos": ("lasso",),
}
# Tables of (column, model, the model that it is set against).
ABLATIONS = [
    [
        ("Graph", "fas", "no graph"),
        ("Ridge term", "no graph", "mtfl"),
        ("Missing scores", "no graph", "complete rows"),
        ("Blend", "blend", "fas"),
    ],
    [(name, "blend", f"without {name}") for name in LEFT_OUT],
    [
        ("Learned weights", "blend", "equal weights"),
        ("Averaged penalties", "averaged ridge", "tuned ridge"),
        ("Sharing", "shared ridge", "averaged ridge"),
        ("Transformed scores", "with normal scores", "blend"),
        ("Rank-one weights", "with rank one", "blend"),
    ],
]


def sklearn_baselines(train, X, new_X):
    """Models of one score use its observed rows, and models of all scores the complete rows."""

    def predict(fit, Y):
        rows = np.flatnonzero(~np.isnan(Y.reshape(len(Y), -1)).any(axis=1))
        position = np.full(len(Y), -1)
        position[rows] = np.arange(len(rows))
        folds = [[position[np.intersect1d(side, rows)] for side in f] for f in inner_folds(train)]
        return fit(X[rows], Y[rows], folds).predict(new_X)

    def lasso(X, Y, cv):
        products = (X.T @ (Y - Y.mean(axis=0))).reshape(X.shape[1], -1) / len(X)
        alphas = np.linalg.norm(products, axis=1).max() * np.geomspace(1, 0.001, 46)
        # The dense end of a path is slow, so it is added only while the best point is near it.
        for length in range(10, len(alphas) + 1, 6):
            kind = LassoCV if Y.ndim == 1 else MultiTaskLassoCV
            model = kind(alphas=alphas[:length], cv=cv).fit(X, Y)
            if model.alpha_ > alphas[length - 3]:
                break
        return model

    def ridge(X, Y, cv):
        # Leaving one row out is the better tuning, where rows are independent.
        alphas = X.var(axis=0).sum() * np.geomspace(0.01, 1e4, 19)
        cv = None if train.groups is None else cv
        return RidgeCV(alphas, cv=cv, scoring=cv and "neg_mean_squared_error").fit(X, Y)

    def each(fit):
        return np.column_stack([predict(fit, y) for y in train.Y.T])

    fits = each(ridge), predict(ridge, train.Y), each(lasso), predict(lasso, train.Y)
    return dict(zip(BASELINES, fits, strict=True))


def inner_folds(train):
    return make_folds(FOLDS, len(train.Y), train.groups, seed=0)


def reweighted(train, held_out, predicted):
    """The blend of these (rows, scores, parts) predictions."""
    observed = ~np.isnan(train.Y)
    counts = np.array([len(np.unique(train.units[rows])) for rows in observed.T])
    errors = np.nan_to_num(held_out - train.Y[..., None]).transpose(1, 2, 0)
    return np.vecdot(predicted, stacking_weights(errors, counts))


def rejected_parts(train, new_X, fas):
    """Out-of-fold and new predictions of parts that the blend does not have."""
    Y = train.Y
    places = stats.rankdata(Y, axis=0, nan_policy="omit") - 0.5
    normal = stats.norm.ppf(places / (~np.isnan(Y)).sum(axis=0))
    model = FASMTFLCV(lambda2s=[0], cv=inner_folds(train))
    axis = np.linalg.svd(np.nan_to_num(Y), full_matrices=False)[2][:1]
    return {
        "with normal scores": (model.fit_out_of_fold(train.X, normal), model.predict(new_X)),
        "with rank one": [values @ axis.T @ axis for values in fas],
    }


def blend_variants(train, new_X):
    blend = BlendCV(cv=inner_folds(train))
    held_out, parts = blend.fit_parts(train.X, train.Y, train.groups), blend.predict_parts(new_X)
    by_name = dict(zip(blend.components_, parts.transpose(2, 0, 1), strict=True))
    out = {
        "blend": blend.predict(new_X),
        "fas": by_name["fas"],
        "averaged ridge": by_name["ridge"],
        "shared ridge": by_name["shared_ridge"],
        "equal weights": parts.mean(axis=2),
    }
    for name, absent in LEFT_OUT.items():
        kept = ~np.isin(blend.components_, absent)
        out[f"without {name}"] = reweighted(train, held_out[..., kept], parts[..., kept])
    for name, extra in rejected_parts(train, new_X, (held_out[..., 0], parts[..., 0])).items():
        out[name] = reweighted(train, *map(np.dstack, zip((held_out, parts), extra, strict=True)))
    return out


def linear_variants(train, new_X):
    def predict(model, data=train):
        return model.set_params(cv=inner_folds(data)).fit(data.X, data.Y).predict(new_X)

    complete = train.take(np.flatnonzero(~np.isnan(train.Y).any(axis=1)))
    return {
        "no graph": predict(FASMTFLCV(lambda2s=[0])),
        "mtfl": predict(FASMTFLCV(lambda2s=[0], ridges=[0])),
        "complete rows": predict(FASMTFLCV(lambda2s=[0]), complete),
        "tuned ridge": predict(KernelRidgeCV()),
    }


def fold_errors(task):
    """Each model's mean squared error in one outer fold, on scores of unit variance."""
    data, fold = task
    prepared = prepare(data, fold[0])
    train, new_X = prepared.study, prepared.preparation.apply(data.rows(fold[1]))
    scores = StandardScaler().fit(train.Y)
    train.Y[:] = scores.transform(train.Y)
    predicted = blend_variants(train, new_X) | linear_variants(train, new_X)
    scaler = StandardScaler().fit(train.X)
    predicted |= sklearn_baselines(train, scaler.transform(train.X), scaler.transform(new_X))
    columns = np.arange(new_X.shape[1])
    ranks = Ranking.fit(train.X, columns, train.n_units).apply
    ranked = sklearn_baselines(train, ranks(train.X), ranks(new_X))
    predicted |= {f"ranked {name}": values for name, values in ranked.items()}
    return {
        name: nmse(data.Y[fold[1]], scores.inverse_transform(values), score_spread(data.Y))
        for name, values in predicted.items()
    }


class Errors:
    """One cohort's errors, by model and fold."""

    def __init__(self, name, repeats, seed, n_jobs):
        tasks = []
        for repeat in range(seed, seed + repeats):
            X, Y, groups = table_cohort(name) if name in REAL else (*simulate(name, repeat), None)
            data = check_study(X, Y, groups)
            tasks += [(data, fold) for fold in outer_folds(data, FOLDS, repeat)]
        folds = run_tasks(fold_errors, tasks, n_jobs=n_jobs, progress=name)
        self.by_model = {model: np.array([fold[model] for fold in folds]) for model in folds[0]}
        self.name = name if name in REAL else f"{name} (simulated)"
        # Folds of different simulated cohorts share no rows.
        self.overlap = 1 / (FOLDS - 1) / (1 if name in REAL else repeats)

    def mean(self, model):
        return f"{self.by_model[model].mean():.4f}"

    def best(self, prefix=""):
        return min((prefix + name for name in BASELINES), key=lambda m: self.by_model[m].mean())

    def change(self, model, reference):
        """The change in error, in percent of the reference's, with its 95% interval."""
        new, old = self.by_model[model], self.by_model[reference]
        mean, low, high = 100 * np.array(corrected_t(new, old, self.overlap, 0.95)[:3]) / old.mean()
        return f"{mean:+.2f} ({low:+.1f}, {high:+.1f})" if low or high else "0"


def report(results):
    models = [*BASELINES, "fas", "blend"]
    print_table(
        ["Cohort", *models, "Blend against the best baseline, %"],
        [[e.name, *map(e.mean, models), e.change("blend", e.best())] for e in results],
    )
    ranked = [f"ranked {name}" for name in BASELINES]
    print_table(
        ["Cohort", *BASELINES, "Blend against the best on ranks, %"],
        [[e.name, *map(e.mean, ranked), e.change("blend", e.best("ranked "))] for e in results],
    )
    for table in ABLATIONS:
        print_table(
            ["Cohort", *(column for column, *_ in table)],
            [[e.name, *(e.change(*pair) for _, *pair in table)] for e in results],
        )


def main():
    cohorts = [*REAL, *PLAIN, *SHAPED]
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("cohorts", nargs="*", default=cohorts, help=", ".join(cohorts))
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--jobs", type=int)
    args = parser.parse_args()
    if unknown := set(args.cohorts) - set(cohorts):
        parser.error(f"no cohort {min(unknown)!r}; the real ones need FASMTFL_DATA")
    # scikit-learn stops short at the dense end of some paths, far from the chosen penalty.
    warnings.filterwarnings("ignore", category=ConvergenceWarning, module="sklearn")
    report([Errors(name, args.repeats, args.seed, args.jobs) for name in args.cohorts])


if __name__ == "__main__":
    main()
