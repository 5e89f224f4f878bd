"""Whether answers about sites, diagnoses and new cohorts are true.

    python -m bench.sites [nulls cuts intervals scanners] [--cohorts N]

It needs the cohorts in $FASMTFL_DATA. Only `lifespan` has real sites; elsewhere they are simulated.
"""

from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
from scipy.special import expit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import brier_score_loss, roc_auc_score
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import QuantileTransformer, StandardScaler

from bench.cohorts import real_cohort
from bench.timing import print_table
from bench.truth import each, percent, run_parts
from fasmtfl import StudyModel, evaluate, make_cohort, validate
from fasmtfl.study.verdict import judge

COHORTS = ("lifespan", "children", "stroke")
N_COLUMNS = 60


@cache
def people(name):
    """The features, and a real score."""
    cohort = real_cohort(name)
    y = cohort.Y.iloc[:, 0]
    return cohort.X.drop(columns=cohort.covariates)[y.notna()], y.dropna().to_numpy()


def assign_sites(name, X, y, n_sites, rng):
    """Simulated sites recruit by the real score, and each has a scanner's gain on every feature."""
    if name == "lifespan" and n_sites is None:
        return X, np.asarray(real_cohort(name).subgroups["site"].codes)
    order = pd.Series(y + y.std() * rng.normal(size=len(y))).rank(method="first").to_numpy()
    sites = ((order - 1) * (n_sites or 5) // len(y)).astype(int)
    return X * rng.normal(1, 0.03, (sites.max() + 1, X.shape[1]))[sites], sites


def shuffled(y, sites, rng):
    return pd.Series(y).groupby(sites).transform(lambda own: rng.permutation(own)).to_numpy()


def site_means(y, sites):
    means = pd.Series(y).groupby(sites).transform("mean").to_numpy()
    return (means - means.mean()) / means.std()


def skewed(y, sites, rng):
    return np.exp(site_means(y, sites) / 2 + rng.normal(size=len(y)))


def diagnosis(y, sites, rng):
    return 1.0 * (rng.random(len(y)) < expit(site_means(y, sites) - 0.5))


NULLS = {
    "The real score, shuffled within sites": (shuffled, None, {}),
    "The same, with sites left out": (shuffled, None, {"leave_site_out": True}),
    "The same, harmonised": (shuffled, None, {"harmonize": True}),
    "The same, with 30 small sites": (shuffled, 30, {}),
    "Lognormal, about a site's own mean": (skewed, None, {}),
    "A diagnosis with a site's own rate": (diagnosis, None, {}),
}


def is_finding(name, null, seed):
    rng, (score, n_sites, options) = np.random.default_rng([seed, len(null)]), NULLS[null]
    X, y = people(name)
    X, sites = assign_sites(name, X.sample(N_COLUMNS, axis=1, random_state=seed), y, n_sites, rng)
    models = ["blend", "covariates"]
    found = evaluate(
        X, score(y, sites, rng), sites=sites, models=models, random_state=seed, **options
    )
    return judge(found).found


def nulls(options):
    """A score that depends only on the site, with the default model and folds."""
    count, rows = options.cohorts or 100, []
    for null in NULLS:
        tasks = [(name, null, seed) for name in COHORTS for seed in range(count)]
        found = np.reshape(each(is_finding, tasks, options.jobs), (len(COHORTS), count))
        rows.append([null, *map(percent, found.mean(axis=1))])
        print(rows[-1], flush=True)
    print_table([f"Findings in {count} draws", *COHORTS], rows)


def logistic(scaler, **penalty):
    grid = {"logisticregression__C": np.logspace(-4, 1, 11)}
    model = make_pipeline(scaler, LogisticRegression(max_iter=2000, **penalty))
    return GridSearchCV(model, grid, scoring="neg_log_loss", cv=5)


def rankin(seed):
    cohort = real_cohort("stroke")
    X, Y = cohort.X.filter(like="AAL"), cohort.Y.set_axis(["nihss", "rankin"], axis=1)
    ordinal = evaluate(X, Y, models=["blend"], above={"rankin": 2}, random_state=seed)
    event = (Y.rankin > 2).where(Y.rankin.notna()).astype(float)
    rows, numbers = ordinal.test_rows, ordinal.test_folds
    folds = [(rows[numbers != k], rows[numbers == k]) for k in range(10)]
    found = {"Rankin as it is, beside NIHSS": ordinal.cut_predictions.predicted.to_numpy()}
    for label, scores in [
        ("As a diagnosis, beside NIHSS", Y.assign(rankin=event)),
        ("As a diagnosis, alone", event),
    ]:
        predictions = evaluate(X, scores, models=["blend"], cv=folds).predictions_of(
            "blend", "rankin"
        )
        found[label] = predictions.predicted.to_numpy()
    peers = {
        "Logistic regression, ridge": logistic(StandardScaler()),
        "Logistic regression, lasso": logistic(StandardScaler(), l1_ratio=1, solver="liblinear"),
        "Logistic regression, ridge on ranks": logistic(QuantileTransformer(n_quantiles=100)),
    }
    known = event.notna().to_numpy()
    for label, peer in peers.items():
        fits = ((peer.fit(X.iloc[a[known[a]]], event.iloc[a[known[a]]]), b) for a, b in folds)
        found[label] = np.concatenate([fit.predict_proba(X.iloc[b])[:, 1] for fit, b in fits])
    y, scored = event.to_numpy()[rows], known[rows]
    metrics = roc_auc_score, brier_score_loss
    return pd.DataFrame({k: [f(y[scored], p[scored]) for f in metrics] for k, p in found.items()})


def cuts(options):
    """Rankin above 2 from the stroke regions, on the same ten folds."""
    found = each(rankin, [(seed,) for seed in range(options.cohorts or 5)], options.jobs)
    means = sum(found) / len(found)
    print_table(
        ["Rankin above 2", "AUC", "Brier"],
        [[k, *(f"{v:.3f}" for v in own)] for k, own in means.items()],
    )


def covers(n, seed):
    """Whether each interval holds what the model of those people achieves on thousands more."""
    cohort = make_cohort(n + 4000, 20, 2, seed=seed)
    Y = cohort.Y.set_axis(["score", "dx"], axis=1)
    Y["dx"] = 1.0 * (Y.dx < Y.dx.quantile(0.3))
    model = StudyModel("ridge").fit(cohort.X[:n], Y[:n])
    truth = validate(model, cohort.X[2 * n :], Y[2 * n :]).metrics.set_index(["score", "metric"])
    tables = {
        "evaluate": evaluate(cohort.X[:n], Y[:n], models=["ridge"]).metrics,
        "validate": validate(model, cohort.X[n : 2 * n], Y[n : 2 * n]).metrics,
    }
    wanted = [
        *(("score", name) for name in ("CC", "R2", "rMSE", "MAE")),
        ("dx", "AUC"),
        ("dx", "Brier"),
    ]
    value, found = truth.pooled[wanted], {}
    for name, table in tables.items():
        own = table.set_index(["score", "metric"]).loc[wanted]
        found[f"`{name}`, {n} people"] = (own.lower <= value) & (value <= own.upper)
    return pd.DataFrame(found).droplevel(0).astype(float)


def intervals(options):
    count, rows = options.cohorts or 200, []
    for n in (60, 400):
        shares = sum(each(covers, [(n, seed) for seed in range(count)], options.jobs)) / count
        rows += [[name, *map(percent, own)] for name, own in shares.items()]
    print_table(["Coverage of 95% intervals, simulated", *shares.index], rows)


def age_cohort(rows):
    cohort = real_cohort("lifespan")
    sites = {"site": cohort.subgroups["site"][rows].remove_unused_categories()}
    X = cohort.X.drop(columns=["age", "sex=M"])[rows]
    covariates = list(X.filter(like="site="))
    return replace(cohort, X=X, Y=cohort.Y[rows], covariates=covariates, subgroups=sites)


def coverage_at(site):
    here = np.asarray(real_cohort("lifespan").subgroups["site"] == site)
    new = age_cohort(here)
    metrics = validate(StudyModel().fit(age_cohort(~here)), new.X, new.Y, force=True).metrics
    return metrics.set_index("metric").pooled["coverage"], here.sum()


def scanners(options):
    """Real age at the real sites of `lifespan`."""
    cohort, rows = age_cohort(np.ones(len(real_cohort("lifespan").X), dtype=bool)), []
    for by_site in (False, True):
        for harmonize in (False, True):
            found = evaluate(cohort, models=["blend"], leave_site_out=by_site, harmonize=harmonize)
            pooled = found.metrics.set_index("metric").pooled
            label = ("New sites" if by_site else "Known sites") + (
                ", harmonised" if harmonize else ""
            )
            within = f"{pooled['rMSE_within']:.1f}" if by_site else ""
            rows.append([label, f"{pooled['rMSE']:.1f}", within])
    print_table(["Age in `lifespan`", "rMSE", "Within sites"], rows)
    sites = [(site,) for site in cohort.subgroups["site"].categories]
    shares, counts = np.transpose(each(coverage_at, sites, options.jobs))
    figures = np.average(shares, weights=counts), shares.min(), shares.max()
    print_table(
        ["90% intervals at a new site cover", "Least", "Most"], [list(map(percent, figures))]
    )


if __name__ == "__main__":
    run_parts(__doc__, nulls, cuts, intervals, scanners)
