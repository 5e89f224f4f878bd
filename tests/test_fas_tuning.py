"""FASMTFLCV against fold-by-fold fits and scikit-learn."""

import warnings

import numpy as np
import pytest
from fas_reference import make_data
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import MultiTaskLassoCV
from sklearn.model_selection import GroupKFold, KFold, RepeatedKFold, ShuffleSplit

from fasmtfl import FASMTFL, FASMTFLCV, make_cohort, spatial_graph


def test_error_curve_equals_scikit_learns():
    X, Y = make_data(83, 20)
    Y /= Y.std(axis=0)
    ours = FASMTFLCV(12, [0], [0], standardize=False, tol=1e-10).fit(X, Y)
    peer = MultiTaskLassoCV(alphas=ours.cv_results_["lambda1"] / 83, tol=1e-12, max_iter=10**5)
    peer.fit(X, Y)
    assert_allclose(ours.cv_results_["mean_error"], peer.mse_path_.mean(axis=1), rtol=1e-6)
    assert_allclose(ours.lambda1_, 83 * peer.alpha_)
    assert_allclose(ours.coef_, peer.coef_, atol=1e-6)


@pytest.mark.parametrize("cv", [KFold(3), ShuffleSplit(2, test_size=0.3, random_state=0)])
@pytest.mark.parametrize(
    "shape",
    [(60, 14), (400, 8), (40, 1100), (400, 8, 7)],
    ids=["plain", "tall", "wide", "many patterns"],
)
def test_each_fold_learns_from_its_training_rows_alone(shape, cv):
    X, Y = make_data(*shape, missing=0.2)
    Y[::3, 1] = Y[1::3, 1] = np.nan
    X[3:, 4] = 0  # constant in one fold's training rows
    weights = np.random.default_rng(0).uniform(0.5, 2, len(X))
    settings = {"covariates": [1], "tol": 1e-11, "threshold": 0.7}
    tuned = FASMTFLCV([9, 3], [0, 5], [4], cv=cv, **settings).fit(X, Y, sample_weight=weights)
    cells = ~np.isnan(Y) * weights[:, None]
    mean = np.nansum(cells * Y, axis=0) / cells.sum(axis=0)
    variance = np.nansum(cells * (Y - mean) ** 2, axis=0) / cells.sum(axis=0)

    results = tuned.cv_results_
    assert len(results["ridge"]) == 4
    for i, expected in enumerate(results["mean_error"]):
        errors = []
        for train, test in cv.split(X):
            share = weights[train].sum() / weights.sum()
            penalties = {name: share * results[name][i] for name in ("lambda1", "lambda2", "ridge")}
            model = FASMTFL(**penalties, **settings).fit(X[train], Y[train], weights[train])
            squares = (Y[test] - model.predict(X[test])) ** 2 / variance
            errors.append(np.nansum(cells[test] * squares) / cells[test].sum())
        assert_allclose(np.mean(errors), expected, rtol=1e-5)


def test_default_grid_spans_plain_fused_and_ridge_like_models():
    cohort = make_cohort(200, signal="none")
    model = FASMTFLCV().fit(cohort.X, cohort.Y)
    results = model.cv_results_
    assert ((results["lambda2"] == 0) & (results["ridge"] == 0)).any()
    assert results["fusion"].max() >= 0.3
    assert results["ridge"].max() > 10 * 200
    assert results["dual_gap"].max() <= 1e-4
    assert model.dual_gap_ <= 1e-6
    assert model.lambda1_ == results["lambda1"][results["mean_error"].argmin()]


@pytest.mark.parametrize("signal", ["focal", "diffuse"])
@pytest.mark.parametrize("seed", range(3))
def test_the_search_comes_as_low_as_the_whole_grid(signal, seed):
    cohort = make_cohort(150, 60, 3, signal=signal, seed=seed)
    searched = FASMTFLCV().fit(cohort.X, cohort.Y).cv_results_["mean_error"]
    whole = FASMTFLCV(20).fit(cohort.X, cohort.Y).cv_results_["mean_error"]
    assert len(searched) < len(whole) / 2
    assert searched.min() < 1.005 * whole.min()


@pytest.mark.parametrize("p", [200, 1200], ids=["narrow", "wide"])
def test_the_search_finds_a_graph_that_helps(p):
    rng = np.random.default_rng(0)
    X, signs = rng.normal(size=(120, p)), np.repeat([1, -1, 0], [20, 20, p - 40])
    Y = (X @ signs)[:, None] + 2 * rng.normal(size=(120, 2))
    model = FASMTFLCV(graph=spatial_graph(np.ones(p))).fit(X, Y)
    results = model.cv_results_
    assert model.lambda2_ > 0
    assert results["mean_error"].min() < 0.95 * results["mean_error"][results["fusion"] == 0].min()


def test_default_path_stops_early_without_losing_the_best_point():
    X, Y = make_data(60, 80)
    stopped = FASMTFLCV(lambda2s=[0], ridges=[0]).fit(X, Y)
    whole = FASMTFLCV(30, [0], [0]).fit(X, Y)
    assert len(stopped.cv_results_["lambda1"]) < len(whole.cv_results_["lambda1"]) == 30
    assert_allclose(stopped.lambda1_, whole.lambda1_)


def test_default_path_goes_on_while_the_error_falls():
    X, _ = make_data(200)
    assert FASMTFLCV().fit(X, X[:, 0] - X[:, 3]).score(X, X[:, 0] - X[:, 3]) > 1 - 1e-6


def test_the_papers_grid_is_solved_whole():
    grid = [0.1, 1, 10, 100, 1000]
    results = FASMTFLCV(grid, grid, [0]).fit(*make_data()).cv_results_
    solved = sorted(zip(results["lambda1"], results["lambda2"], strict=True))
    assert solved == [(a, b) for a in grid for b in grid]


@pytest.mark.filterwarnings("ignore:The groups parameter is ignored")
def test_groups_stay_together():
    rng = np.random.default_rng(0)
    groups = np.tile(np.arange(40), 3)
    X, Y = rng.normal(size=(40, 100))[groups], rng.normal(size=(40, 2))[groups]
    assert FASMTFLCV().fit(X, Y).cv_results_["mean_error"].min() < 0.1
    assert FASMTFLCV().fit(X, Y, groups=groups).cv_results_["mean_error"].min() > 0.9
    with pytest.raises(ValueError, match="both training and test"):
        FASMTFLCV(cv=KFold(3)).fit(X, Y, groups=groups)
    with pytest.raises(ValueError, match="only 2 groups"):
        FASMTFLCV().fit(X, Y, groups=groups % 2)


@pytest.mark.parametrize("settings", [{}, {"lambda1s": 5, "cv": RepeatedKFold(random_state=0)}])
def test_results_do_not_depend_on_n_jobs(settings):
    X, Y = make_data(missing=0.1)
    one, two = (FASMTFLCV(n_jobs=n, **settings).fit(X, Y) for n in (1, 2))
    assert_array_equal(one.cv_results_["mean_error"], two.cv_results_["mean_error"])
    assert_array_equal(one.coef_, two.coef_)


def test_out_of_fold_predictions_come_from_the_other_folds():
    X, Y = make_data(missing=0.1)
    groups = np.arange(60) // 2
    tuned = FASMTFLCV(cv=3, tol=1e-11)
    predicted = tuned.fit_out_of_fold(X + 1e6, Y, groups)
    for train, test in GroupKFold(3).split(X, groups=groups):
        penalties = np.array([tuned.lambda1_, tuned.lambda2_, tuned.ridge_]) * 2 / 3
        model = FASMTFL(*penalties[:2], ridge=penalties[2], tol=1e-11).fit(X[train], Y[train])
        assert_allclose(predicted[test], model.predict(X[test]), atol=1e-4)


def test_fit_each_equals_fresh_fits():
    X, Y = make_data(missing=0.1)
    ys = [Y, 2 * Y, Y[::-1], np.nan_to_num(Y[:, 0])]
    for shared, y in zip(FASMTFLCV().fit_each(X, ys), ys, strict=True):
        assert_array_equal(shared.coef_, FASMTFLCV().fit(X, y).coef_)


def test_a_score_seen_in_one_fold_only_or_constant():
    X, Y = make_data()
    Y[5:, 0], Y[:, 1] = np.nan, 3.3
    model = FASMTFLCV().fit(X, Y)
    assert np.isfinite(model.cv_results_["mean_error"]).all()
    assert_array_equal(model.predict(X)[:, 1], 3.3)


def test_weights_in_the_place_of_groups_are_not_taken_silently():
    rng = np.random.default_rng(0)
    X, y, model = rng.normal(size=(40, 3)), rng.normal(size=40), FASMTFLCV(3, [0], [0], cv=3)
    with pytest.raises(ValueError, match="sample_weight="):
        model.fit(X, y, rng.random(40))
    with pytest.warns(UserWarning, match="taken as groups"):
        model.fit(X, y, rng.integers(1, 6, 40))
    with warnings.catch_warnings(action="error"):
        model.fit(X, y, groups=rng.integers(1, 6, 40))
        model.fit(X, y, rng.choice(list("abcde"), 40))


def test_a_dense_graph_that_does_not_pay_is_tried_at_one_strength_and_a_sparse_one_at_more():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, 12)) + 2 * rng.normal(size=(200, 1))
    y = X[:, 0] - X[:, 5] + X[:, 6] + 3 * rng.normal(size=200)
    dense, chain = (FASMTFLCV(graph=graph).fit(X, y) for graph in ("correlation", np.eye(12, k=1)))
    assert set(dense.cv_results_["fusion"]) == {0, 0.3}
    assert set(chain.cv_results_["fusion"]) > {0, 0.3}
