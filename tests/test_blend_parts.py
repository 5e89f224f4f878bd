from dataclasses import replace

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from scipy.special import softmax
from scipy.stats import rankdata
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import Ridge
from sklearn.model_selection import KFold, cross_val_predict
from sklearn.preprocessing import scale

from fasmtfl import FASMTFL, FASMTFLCV, BlendCV, JointRVM, JointRVMEnsemble, KernelRidgeCV
from fasmtfl.blend import metric_ridge
from fasmtfl.blend.landmarks import people_of, pool_people, pooled_landmarks, sketch
from fasmtfl.blend.metric import Geometry, Sample, gradient_metric
from fasmtfl.blend.parts import PartInputs, View
from fasmtfl.blend.ridge import fit_averaged_ridge, fit_linear_ridge
from fasmtfl.blend.weights import stacking_weights
from fasmtfl.core.columns import standardized
from fasmtfl.core.folds import make_folds
from fasmtfl.core.ranks import Ranking
from fasmtfl.core.scores import AdjustedScores
from fasmtfl.core.shared import Shared
from fasmtfl.core.training import check_training
from fasmtfl.kernel.data import KernelData
from fasmtfl.kernel.kernels import FactoredKernel
from fasmtfl.kernel.ridge_path import falling_penalties
from fasmtfl.metrics import nmse

QUICK = {"lambda2s": [0], "ridges": [0]}


def curved(n, p=8, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, p))
    signal = X[:, 0] + np.tanh(2 * X[:, 1]) + X[:, 0] * X[:, 1] / 2
    return X, signal[:, None] * [1, 2] + rng.normal(size=(n, 2)) / 2


def test_ranks_of_distinct_values_interpolate_between_quantiles():
    rng = np.random.default_rng(0)
    X, new, columns = (
        rng.lognormal(size=(70, 4)),
        rng.lognormal(0, 2, (200, 4)),
        np.array([0, 2, 3]),
    )
    ranking, levels = Ranking.fit(X, columns, len(X)), np.linspace(0, 1, 70 // 4 + 1)
    ranks = ranking.apply(new)
    for j, quantiles in zip(columns, ranking.quantiles.T, strict=True):
        assert_allclose(ranks[:, j], np.interp(new[:, j], quantiles, levels) - 0.5, atol=1e-6)
        assert_allclose(
            np.interp(quantiles, np.quantile(X[:, j], levels), levels), levels, atol=levels[1] / 2
        )
    assert not np.isin(ranking.quantiles, X).any()
    assert_array_equal(ranks[:, 1], new[:, 1])


def test_ties_get_their_middle_rank_from_either_end():
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.normal(size=400).clip(0.8), rng.integers(0, 4, 400)])
    columns = np.arange(2)
    ranks = Ranking.fit(X, columns, len(X)).apply(X)
    assert_allclose(ranks, (rankdata(X, axis=0) - 1) / 399 - 0.5, atol=1 / 32)
    assert_allclose(Ranking.fit(-X, columns, len(X)).apply(-X), -ranks, atol=1e-6)


@pytest.mark.parametrize("n_rows", [3, 60])
def test_stacking_weights_solve_their_quadratic_programs(n_rows):
    rng = np.random.default_rng(1)
    errors = rng.normal(size=(3, 1, n_rows)) + rng.normal(size=(3, 5, n_rows)) * rng.random((5, 1))
    counts = np.array([60.0, 40, 20])
    prior = np.array([1.0, 2, 2, 2, 1])
    w = cp.Variable(5, nonneg=True)
    losses = [
        cp.sum_squares(w @ own) * count / (own**2).sum(axis=1).min()
        for own, count in zip(errors, counts, strict=True)
    ]

    def shrunk(loss, prior, precision, doubt):
        w.value = prior
        before = loss.value
        objective = cp.Minimize(loss + precision * cp.sum_squares(w - prior))
        cp.Problem(objective, [cp.sum(w) == 1]).solve(cp.CLARABEL)
        return prior + (w.value - prior) / (1 + (doubt / (before - loss.value)) ** 2)

    shared = shrunk(sum(losses), prior / 8, 2, 15)
    expected = [shrunk(loss, shared, 10, 10) for loss in losses]
    assert_allclose(stacking_weights(errors, counts, prior), expected, atol=1e-3)


def inputs_of(X, Y, units=None, covariates=None):
    data = KernelData.of(check_training(X, Y, covariates), standardize=True)
    units = np.arange(len(X)) if units is None else units
    scores, folds = AdjustedScores(Y, data.design), make_folds(3, len(X), units)
    return PartInputs(data, scores, folds, units, units, None)


@pytest.mark.parametrize("p", [8, 70])
def test_a_ridge_averages_scikit_learns_fits_by_their_likelihood(p):
    X, Y = curved(50, p)
    X, y = scale(X) / np.sqrt(p), Y[:, 0]
    inputs = inputs_of(X, y[:, None])
    ridges = [Ridge(alpha) for alpha in falling_penalties(50, 50, 4, 2)]
    folds = np.array([cross_val_predict(ridge, X, y, cv=inputs.folds) for ridge in ridges])
    weights = softmax(-25 * np.log(np.square(folds - y).sum(axis=1)))
    solved, held_out = fit_averaged_ridge(inputs, FactoredKernel(X))
    assert_allclose(solved[0], weights @ [ridge.fit(X, y).coef_ for ridge in ridges], atol=1e-6)
    assert_allclose(held_out[:, 0], weights @ folds, atol=1e-6)


def test_sharing_helps_scores_that_have_one_cause():
    rng = np.random.default_rng(2)
    X = rng.normal(size=(1100, 40))
    Y = X @ rng.normal(size=(40, 1)) / 6 * [1, -1, 1, 1, -1] + rng.normal(size=(1100, 5))
    Y[:100][rng.random((100, 5)) < 0.2] = np.nan
    model = BlendCV(cv=3, fas_params=QUICK, components=["rank_rbf"])
    alone = np.column_stack([model.fit(X[:100], y).predict(X[100:]) for y in Y[:100].T])
    assert nmse(Y[100:], model.fit(X[:100], Y[:100]).predict(X[100:])) < 0.92 * nmse(Y[100:], alone)


def test_a_group_is_worth_one_subject_if_its_errors_agree_and_its_rows_if_they_do_not():
    X, Y = curved(600)
    inputs, rng = inputs_of(X, Y, np.arange(600) // 4), np.random.default_rng(0)
    errors = np.array([rng.normal(size=150).repeat(4), rng.normal(size=600)])
    counts = inputs.errors((inputs.scores.residuals + errors)[:, None])[1]
    assert counts[0] == pytest.approx(150)
    assert 500 < counts[1] <= 600


def test_a_landmark_is_the_mean_of_ten_people_or_more():
    people = np.repeat(np.arange(65), 2)
    features = standardized(np.eye(65)[people])
    pools = pool_people(sketch(features), people, most=100)
    members = pooled_landmarks(features, np.ones(65), pools)[1:7] > 0
    assert members.sum(axis=0).tolist() == [1] * 65
    assert set(members.sum(axis=1)) == {10, 11}


def test_a_site_is_many_people_but_a_family_or_a_person_with_many_scans_is_one():
    rng = np.random.default_rng(0)
    groups = np.repeat([0, 1, 2, 3], [60, 40, 30, 6])
    X = rng.normal(size=(136, 20)) * np.where(groups == 2, 0.3, 1)[:, None]
    X += 0.5 * rng.normal(size=(4, 20))[groups]
    people = people_of(standardized(X), groups, np.arange(len(X)))
    assert [len(set(people[groups == group])) for group in range(4)] == [60, 40, 1, 1]
    assert people.max() == 101


def test_the_metric_is_the_mean_outer_product_of_kernel_ridges_gradients():
    X, Y = curved(40, 5)
    Y[:9, 1] = np.nan
    rng, design = np.random.default_rng(1), np.column_stack([np.ones(40), np.arange(40) % 2])
    geometry = Geometry(rng.uniform(0.1, 0.4, 5), 0.2 * rng.normal(size=(2, 5)))
    to_points = np.vstack([np.diag(geometry.stretch), geometry.axes]).T

    def kernel(rows):
        return np.exp(-np.hypot(cdist(rows @ to_points, X @ to_points), 0.03))

    product = np.zeros((5, 5))
    for y in Y.T:
        seen = ~np.isnan(y)
        whole = (kernel(X) + design @ design.T)[np.ix_(seen, seen)]
        dual = KernelRidge(0.1, kernel="precomputed").fit(whole, y[seen]).dual_coef_
        slopes = np.array(
            [(kernel(X + h) - kernel(X - h))[:, seen] @ dual for h in 1e-6 * np.eye(5)]
        )
        product += slopes @ slopes.T
    metric = gradient_metric(Sample(np.arange(5), X, Y, design), geometry, 5)
    assert_allclose(metric.relevance, product.diagonal() / product.trace(), atol=1e-4)
    sizes = np.sqrt(product.diagonal())
    assert_allclose(metric.coupling(np.arange(5)), product / np.outer(sizes, sizes), atol=1e-3)


@pytest.mark.parametrize("name", ["metric", "rank_metric"])
def test_the_metric_shows_which_features_count_and_which_act_together(name):
    rng = np.random.default_rng(0)
    Z = rng.normal(size=(500, 12))
    Y = np.column_stack([np.tanh(Z[:, 3] - Z[:, 4]), Z[:, 7] ** 2 / 2])
    Y += 0.2 * rng.normal(size=Y.shape)
    model = BlendCV(cv=3, fas_params=QUICK, components=[name], covariates=[0])
    metric = model.fit(Z * np.geomspace(1e-3, 1e3, 12), Y).metric_
    top = np.sort(np.argsort(-metric.relevance)[:3])
    assert metric.columns[top].tolist() == [3, 4, 7]
    assert metric.coupling(top)[0, 1] < -0.9
    assert abs(metric.coupling(top)[0, 2]) < 0.2


@pytest.mark.parametrize("n_features", [8, 2100])
def test_a_folds_kernel_does_not_depend_on_the_scores_of_its_test_rows(n_features):
    X, Y = curved(90, n_features)
    kernels, no_guess = [], np.zeros((4, 0, n_features))
    for shift in 0, 50:
        changed, test = Y[:, :1].copy(), inputs_of(X, Y).folds[0][1]
        changed[test] += shift * X[test, 5:6]
        inputs = inputs_of(X, changed, covariates=[2])
        view = View(inputs.data.features, inputs.data.spread)
        kernels.append(metric_ridge._fold_kernel(inputs, view, no_guess, 0).rows(test))
    assert_allclose(*kernels, atol=1e-6)


def test_beyond_its_limits_the_metric_takes_some_rows_and_the_promising_features(monkeypatch):
    monkeypatch.setattr(metric_ridge, "_MOST_ROWS", 150)
    monkeypatch.setattr(metric_ridge, "_MOST_FEATURES", 6)
    X, Y = curved(900, 40)
    model = BlendCV(cv=3, fas_params=QUICK, components=["metric", "rank_metric"])
    model.fit(X[:400, ::-1], Y[:400])
    assert model.metric_.columns[-2:].tolist() == [38, 39]
    assert len(model.metric_.columns) == 6
    assert nmse(Y[400:], model.predict(X[400:, ::-1])) < 0.2


def test_an_expansions_mean_slopes_are_its_finite_differences():
    X, Y = curved(80, 4)
    for function in (
        JointRVMEnsemble(kernel="rbf", cv=3, min_features=2).fit(X, Y).function_,
        JointRVM(kernel="rbf", n_components=2).fit(X, Y).function_,
        *BlendCV(cv=3, fas_params=QUICK, components=["metric"]).fit(X, Y).parts_,
    ):
        slopes = [function.predict(X + h) - function.predict(X - h) for h in 1e-5 * np.eye(4)]
        assert_allclose(function.mean_slopes(X), np.mean(slopes, axis=1).T / 2e-5, atol=1e-6)


def test_each_folds_weights_come_from_its_training_rows():
    X, Y = curved(60)
    folds = list(KFold(3).split(X))
    model = FASMTFLCV(**QUICK, cv=folds, tol=1e-10)
    fits = model.fit_folds(X, Y, None, Shared())
    for (train, test), weights in zip(folds, fits.weights, strict=True):
        own = FASMTFL(model.lambda1_ * 2 / 3, 0, tol=1e-10).fit(X[train], Y[train])
        assert_allclose(weights, own.standardized_coef_, atol=1e-4)
        assert_allclose(fits.predictions[test], own.predict(X[test]), atol=1e-4)


@pytest.mark.parametrize("n_features", [8, 90])
def test_the_blends_ridge_leaves_a_tuned_ridge_nothing_to_fit(n_features, monkeypatch):
    rng, shared = np.random.default_rng(0), Shared()
    X = rng.normal(size=(60, n_features))
    Y = np.where(rng.random((60, 3)) < 0.1, np.nan, X[:, :3] + rng.normal(size=(60, 3)))
    folds = make_folds(4, 60, seed=1)
    alone, after = (KernelRidgeCV(covariates=[0], cv=folds) for _ in range(2))
    expected = alone.fit_out_of_fold(X, Y)
    fit_linear_ridge(replace(inputs_of(X, Y, covariates=[0]), folds=folds), shared)
    monkeypatch.delattr(KernelRidgeCV, "_choose")
    assert_allclose(after.fit_sharing(X, Y, None, shared), expected, atol=1e-10)
    assert_allclose(after.coef_, alone.coef_, atol=1e-10)
    assert_array_equal(after.alpha_, alone.alpha_)
    with pytest.raises(AttributeError, match="_choose"):
        after.set_params(standardize=False).fit_sharing(X, Y, None, shared)
