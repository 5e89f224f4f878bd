"""Dirty and confounded data under default settings. All of it is simulated."""

import io
import json
import zipfile
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import minimize
from scipy.special import expit, logit
from sklearn.linear_model import LinearRegression
from sklearn.neighbors import NearestNeighbors

from fasmtfl import (
    StudyModel,
    analyze,
    evaluate,
    make_cohort,
    permutation_test,
    save_model,
    write_results,
)
from fasmtfl.analysis import as_cohort, fit_cohort, predict_cohort
from fasmtfl.report.answer import answer
from fasmtfl.study import copies
from fasmtfl.study.models import MODELS
from fasmtfl.study.ordinal import fit_ordinal
from fasmtfl.study.verdict import judge

QUICK = {"cv": 4, "inner_cv": 3}


def errors(X, Y, models, **options):
    metrics = evaluate(X, Y, models=models, **QUICK | options).metrics
    return metrics[metrics.metric == "nMSE"].set_index("model").pooled


def verdict(X, y, **options):
    return judge(evaluate(X, y, models=["ridge", "covariates"], **QUICK | options))


def lesions(n, rng):
    """Loads that are zero in most people, and a count that rises with the first few."""
    X = rng.beta(0.3, 1, (n, 60)) * (rng.random((n, 60)) < np.geomspace(0.5, 0.01, 60))
    return X, rng.poisson(np.exp(0.5 + 1.5 * np.sqrt(X[:, :4].sum(axis=1)))).astype(float)


def aged(n, rng):
    """Features that know a person's age and sex, and nothing else."""
    age, sex = rng.normal(size=n), rng.integers(0, 2, n)
    shapes = np.c_[age, age**2, age * sex, np.tanh(4 * age)]
    X = pd.DataFrame(np.repeat(shapes, 3, axis=1) + rng.normal(size=(n, 12))).add_prefix("x")
    return X.assign(age=age, sex=sex), age, sex


@pytest.mark.parametrize("cells", [1, 4])
def test_gross_cells_cost_little_and_are_named(cells):
    cohort, models = make_cohort(200, 30, 2), ["blend", "fas", "ridge"]
    dirty = cohort.X.copy()
    dirty.iloc[5 : 5 + cells, dirty.columns.get_loc("Left-Hippocampus")] *= 1000
    assert (errors(dirty, cohort.Y, models) < 1.05 * errors(cohort.X, cohort.Y, models)).all()
    result = evaluate(dirty, cohort.Y, models=["covariates"], cv=2)
    assert set(result.gross.id) == set(dirty.index[5 : 5 + cells])
    assert f"Left-Hippocampus of {dirty.index[5]} is" in result.warnings[0]


def test_no_named_model_leaves_the_scale_on_rare_lesions():
    X, y = lesions(100, np.random.default_rng(0))
    result = evaluate(X, y, models=list(MODELS), **QUICK)
    assert result.predictions.predicted.between(y.min(), y.max()).all()
    assert result.metrics.query("metric == 'nMSE'").pooled.max() < 1.3
    assert result.gross.empty


@pytest.mark.parametrize("null", ["curve", "step", "interaction", "missing"])
def test_what_only_the_covariates_predict_is_no_finding(null):
    found = []
    for seed in range(12):
        rng = np.random.default_rng(seed)
        X, age, sex = aged(500, rng)
        effects = {
            "curve": age**2,
            "step": np.tanh(4 * age),
            "interaction": age * sex,
            "missing": age,
        }
        y = 2 * effects[null] + rng.normal(size=500)
        if null == "missing":
            X.loc[:49, "age"] = np.nan
        options = {"model": "ridge", "n_permutations": 19, "cv": 2, "inner_cv": 2}
        test = permutation_test(X, y, covariates=["age", "sex"], **options)
        found.append([verdict(X, y, covariates=["age", "sex"]).found, test.p_value <= 0.05])
    assert np.sum(found, axis=0).max() <= 2


def test_a_signal_beside_a_curve_is_found_and_the_baseline_has_the_curve():
    X, age, _ = aged(400, rng := np.random.default_rng(0))
    y = 2 * age**2 + rng.normal(size=400)
    assert errors(X, y, ["covariates"], covariates=["age"]).item() < 1.25 / y.var()
    X.loc[:9, "age"] = np.nan
    found = verdict(X, y + 0.5 * (X.x0 - age), covariates=["age"])
    assert (found.found, found.untested, found.table.n.item()) == (True, 10, 390)


def test_a_held_out_site_is_scored_the_same_under_any_name():
    rng = np.random.default_rng(0)
    site, X = np.arange(240) % 4, pd.DataFrame(rng.normal(size=(240, 5))).add_prefix("x")
    X["age"] = rng.normal(size=240)
    y = X.x0 + np.array([9, 0, 1, -3])[site] + (site == 1) * 2 * X.age + rng.normal(size=240)
    results = []
    for names in "abcd", "dcab":
        levels = pd.get_dummies(
            pd.Series(np.array(list(names))[site]), "site", "=", drop_first=True
        )
        options = {"groups": site, "covariates": ["age", *levels], "cv": 4}
        results.append(
            evaluate(
                X.join(levels * 1.0),
                y,
                models=["blend", "rvm", "rvm_all", "ridge", "covariates"],
                **options,
            )
        )
    assert_allclose(*(each.predictions.predicted for each in results), atol=1e-4)
    unseen = results[0].out_of_fold("covariates")[site == 0]
    assert unseen.mean() == pytest.approx(y[site > 0].mean(), abs=0.5)


@pytest.mark.parametrize("empty", ["years", "days"])
def test_age_given_twice_with_a_gap_is_harmless(empty):
    rng = np.random.default_rng(0)
    days = rng.uniform(20_000, 30_000, 120).round()
    X = pd.DataFrame({"x": rng.normal(size=120), "years": (days / 365.25).round(2), "days": days})
    y, clean = days / 2000 + X.x + rng.normal(size=120), X.drop(columns="days")
    X.loc[np.argmax(days), empty] = np.nan
    twice = errors(X, y, ["ridge", "covariates"], covariates=["years", "days"])
    assert_allclose(
        twice, errors(clean, y, ["ridge", "covariates"], covariates=["years"]), rtol=0.01
    )


def test_a_model_with_more_error_is_never_a_finding():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, 1))
    result = evaluate(
        X, X[:, 0] + rng.normal(size=200), models={"bold": Bold(), "covariates": "covariates"}
    )
    found = judge(result)
    assert found.p_people < 1e-6
    assert (found.found, found.scores, found.p) == (False, [], 0.5)


class Bold(LinearRegression):
    def predict(self, X):
        return 5 * super().predict(X)


@pytest.mark.parametrize("models", [None, ["kernel_ridge", "fas"]])
def test_everything_is_about_the_primary_model(models, tmp_path):
    cohort, primary = make_cohort(250, 30, 2), models[0] if models else "blend"
    analysis = analyze(cohort, models=models, n_permutations=1, n_subsamples=20, **QUICK)
    write_results(analysis, tmp_path)
    written = json.loads((tmp_path / "answer.json").read_text())
    assert (written["model"], written["found"], written["p"]) == (primary, True, analysis.verdict.p)
    assert {score: each["found"] for score, each in written["scores"].items()} == {
        "ADAS": True,
        "MMSE": True,
    }
    assert analysis.permutation.settings["model"] == primary
    assert set(pd.read_csv(tmp_path / "biomarkers.csv").model) == {primary}
    assert (
        set()
        < set(written["biomarkers"])
        <= set(analysis.stability.stable) & set(cohort.biomarkers)
    )
    assert all(name in answer(analysis).details[-1] for name in written["biomarkers"])
    assert fit_cohort(cohort).model == "blend"


def test_a_signal_that_no_feature_owns_is_called_spread_out():
    rng = np.random.default_rng(0)
    cohort, cause = make_cohort(100, 300, 1), rng.normal(size=(100, 1))
    X = cohort.X * 0 + cause + 2 * rng.normal(size=(100, 300))
    cohort = replace(cohort, X=X, Y=cohort.Y * 0 + cause + rng.normal(size=(100, 1)))
    analysis = analyze(cohort, models=["ridge"], **QUICK)
    assert "spread out" in answer(analysis).details[-1]


def test_the_ordinal_fit_maximises_the_likelihood():
    rng = np.random.default_rng(0)
    inputs = rng.normal(size=(300, 2))
    bins = np.digitize(inputs @ [1.5, -1] + rng.logistic(size=300), [-2, 0, 0.5, 3])

    def loss(v):
        edges = expit(np.r_[-np.inf, v[:4], np.inf] - (inputs @ v[4:])[:, None])
        return -np.log(np.diff(edges).clip(1e-9)[np.arange(300), bins]).sum()

    start = logit(np.cumsum(np.bincount(bins))[:-1] / 300)
    best = minimize(loss, np.r_[start, 0, 0], bounds=[(None, None)] * 4 + [(0, None)] * 2).x
    assert_allclose(np.hstack(fit_ordinal(bins, inputs, start)), best, atol=0.01)


@pytest.mark.parametrize("scale", ["ceiling", "skewed", "fanning"])
def test_intervals_stay_on_the_scale_and_cover_every_quarter(scale):
    rng = np.random.default_rng(1)
    X, noise = rng.normal(size=(9000, 3)), rng.normal(size=9000)
    y = {
        "ceiling": (27 + 2.5 * (X[:, 0] + noise)).clip(0, 30).round(),
        "skewed": np.exp(0.7 * (X[:, 0] + noise)),
        "fanning": X[:, 0] + noise * np.exp(0.3 * X[:, 0]),
    }[scale]
    model = StudyModel("ridge").fit(X[:1000], y[:1000])
    (lower, upper), predicted = model.predict_interval(X[1000:]), model.predict(X[1000:])
    assert y[:1000].min() <= lower.min() <= upper.max() <= y[:1000].max()
    assert ((lower <= predicted) & (predicted <= upper)).all()
    inside = ((lower <= y[1000:]) & (y[1000:] <= upper))[np.argsort(predicted)]
    assert 0.87 < inside.mean() < 0.93
    assert inside.reshape(4, -1).mean(axis=1).min() > 0.85


def test_a_score_with_two_values_is_predicted_between_them():
    X = np.random.default_rng(0).normal(size=(300, 2))
    predicted = StudyModel("ridge").fit(X, 1.0 * (X[:, 0] > 1)).predict(X)
    assert 0 <= predicted.min() < 0.05 < 0.9 < predicted.max() <= 1


@pytest.mark.parametrize("n_new", [1, 30])
@pytest.mark.parametrize("factor", [1e-3, 1e3])
def test_new_rows_in_other_units_stop_a_prediction(n_new, factor):
    cohort = as_cohort(make_cohort(150, 60, 1))
    model, X = fit_cohort(cohort, "ridge"), cohort.X[:n_new].copy()
    X.loc[:, cohort.X.mean() > 100] *= factor
    with pytest.raises(ValueError, match=r"other units.*--force"):
        predict_cohort(model, replace(cohort, X=X))
    with pytest.warns(UserWarning, match="other units"):
        forced = predict_cohort(model, replace(cohort, X=X), force=True)
    assert forced.ADAS.between(*cohort.Y.ADAS.agg(["min", "max"])).all()


def test_one_odd_cell_is_named_and_ordinary_rows_are_not():
    cohort = make_cohort(400, 60, 1)
    model, X = StudyModel("ridge").fit(cohort.X[:300], cohort.Y[:300]), cohort.X[300:].copy()
    assert not model.novelty(X.to_numpy()).rescaled
    X.loc[X.index[7], "Left-Hippocampus"] /= 1000
    with pytest.warns(UserWarning, match=f"Left-Hippocampus of {X.index[7]} is"):
        model.predict(X)


@pytest.mark.parametrize("factor", [1, 100, 0.01])
def test_lesion_loads_in_other_units_are_told_from_other_lesions(factor):
    X, y = lesions(260, np.random.default_rng(0))
    model = StudyModel("ridge").fit(X[:200], y[:200])
    assert bool(model.novelty(factor * X[200:]).rescaled) == (factor != 1)
    assert not any(model.novelty(row[None]).rescaled for row in X[200:])


@pytest.mark.parametrize("name", sorted(set(MODELS) - {"kernel_ridge"}))
def test_a_file_holds_nobodys_values(name, tmp_path):
    rng = np.random.default_rng(0)
    X = np.exp(rng.normal(size=(83, 17)))
    y = X[:, 0] ** 2 + np.log(X[:, 1:4]).sum(axis=1) + rng.normal(size=83)
    model = StudyModel(name, covariates=[0]).fit(X, y, [f"family-{i // 2}" for i in range(83)])
    save_model(model, tmp_path / "model")
    with zipfile.ZipFile(tmp_path / "model") as file:
        arrays = [np.load(io.BytesIO(file.read(n))) for n in file.namelist() if n != "model.json"]
        assert b"family" not in file.read("model.json")
    stored = np.concatenate([array.ravel() for array in arrays if array.dtype.kind == "f"])
    personal = np.r_[X.ravel(), y, X[:, 1:].mean(axis=0)]
    assert not np.isclose(stored[:, None], personal, rtol=1e-9, atol=0).any()
    assert not any({83, 42} & set(array.shape) for array in arrays)


@pytest.mark.parametrize(("n_rows", "count"), [(12, 11), (33, 31), (700, 1), (700, 31)])
def test_the_nearest_rows_are_those_of_a_full_search(n_rows, count):
    points = np.random.default_rng(0).uniform(-0.5, 0.5, (n_rows, 20))
    distances, neighbours = NearestNeighbors(n_neighbors=count).fit(points).kneighbors()
    found = copies._nearest(points, count)
    assert_allclose(found[0], neighbours)
    assert_allclose(found[1], distances**2)
