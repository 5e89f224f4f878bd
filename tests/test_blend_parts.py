import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from scipy.special import softmax
from scipy.stats import rankdata
from sklearn.linear_model import Ridge
from sklearn.model_selection import KFold, cross_val_predict
from sklearn.preprocessing import scale

from fasmtfl import FASMTFL, FASMTFLCV, BlendCV, JointRVM, JointRVMEnsemble, KernelRidgeCV
from fasmtfl.blend.landmarks import pooled_landmarks
from fasmtfl.blend.parts import Validation
from fasmtfl.blend.ranks import Ranking
from fasmtfl.blend.ridge import fit_ridges
from fasmtfl.blend.weights import stacking_weights
from fasmtfl.core.columns import standardized
from fasmtfl.core.folds import make_folds
from fasmtfl.core.scores import AdjustedScores
from fasmtfl.core.shared import Shared
from fasmtfl.core.training import check_training
from fasmtfl.kernel.data import KernelData
from fasmtfl.metrics import nmse

QUICK = {"lambda2s": [0], "ridges": [0]}


def part(model, name, X):
    return model.predict_parts(X)[..., model.components_.index(name)]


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

    shared = shrunk(sum(losses), np.full(5, 0.2), 2, 15)
    expected = [shrunk(loss, shared, 10, 10) for loss in losses]
    assert_allclose(stacking_weights(errors, counts), expected, atol=1e-3)


@pytest.mark.parametrize("p", [8, 70])
def test_the_ridge_part_averages_scikit_learns_fits_by_their_likelihood(p):
    X, Y = curved(50, p)
    X, y, new = scale(X), Y[:, 0], curved(10, p, seed=1)[0]
    ridges = [Ridge(alpha) for alpha in KernelRidgeCV().fit(X, y).cv_results_["alpha"]]
    squares = [((cross_val_predict(ridge, X, y, cv=3) - y) ** 2).sum() for ridge in ridges]
    expected = softmax(-25 * np.log(squares)) @ [ridge.fit(X, y).predict(new) for ridge in ridges]
    model = BlendCV(cv=3, fas_params=QUICK).fit(X, y)
    for name in ("ridge", "shared_ridge"):
        assert_allclose(part(model, name, new)[:, 0], expected, atol=1e-6)


def test_sharing_helps_scores_that_have_one_cause():
    rng = np.random.default_rng(2)
    X = rng.normal(size=(1100, 40))
    Y = X @ rng.normal(size=(40, 1)) / 6 * [1, -1, 1, 1, -1] + rng.normal(size=(1100, 5))
    Y[:100][rng.random((100, 5)) < 0.2] = np.nan
    model = BlendCV(cv=3, fas_params=QUICK).fit(X[:100], Y[:100])
    alone, shared = (nmse(Y[100:], part(model, n, X[100:])) for n in ("ridge", "shared_ridge"))
    assert shared < 0.9 * alone


def test_the_rvm_part_is_the_joint_rvm_in_the_weighted_kernel():
    X, Y = curved(150)
    new = curved(50, seed=1)[0]
    model = BlendCV(fas_params=QUICK).fit(X, Y)
    stretch = np.linalg.norm(model.linear_.standardized_coef_, axis=0) / X.std(axis=0)
    gamma = 0.5 / cdist(X * stretch, X * stretch, "sqeuclidean").mean()
    rvm = JointRVM(kernel="rbf", gamma=gamma, standardize=False).fit(X * stretch, Y)
    # They differ only in how the noise is estimated, and in the tolerance.
    assert nmse(rvm.predict(new * stretch), part(model, "selected_rvm", new)) < 0.002


def test_a_landmark_is_the_mean_of_ten_people_or_more():
    people = np.repeat(np.arange(65), 2)
    features = standardized(np.eye(65)[people])
    landmarks = pooled_landmarks(features, np.ones(65), people, most=100)
    members = landmarks[1:7] > 0
    assert members.sum(axis=0).tolist() == [1] * 65
    assert set(members.sum(axis=1)) == {10, 11}


def test_an_expansions_mean_slopes_are_its_finite_differences():
    X, Y = curved(80, 4)
    for model in (
        JointRVMEnsemble(kernel="rbf", cv=3, min_features=2),
        JointRVM(kernel="rbf", n_components=2),
    ):
        model.fit(X, Y)
        slopes = [
            (model.predict(X + h) - model.predict(X - h)).mean(axis=0) for h in 1e-5 * np.eye(4)
        ]
        assert_allclose(model.function_.mean_slopes(X), np.transpose(slopes) / 2e-5, atol=1e-6)


def test_each_folds_importances_come_from_its_training_rows():
    X, Y = curved(60)
    folds = list(KFold(3).split(X))
    model = FASMTFLCV(**QUICK, cv=folds, tol=1e-10)
    fits = model.fit_folds(X, Y, None, Shared())
    for (train, test), importances in zip(folds, fits.importances, strict=True):
        own = FASMTFL(model.lambda1_ * 2 / 3, 0, tol=1e-10).fit(X[train], Y[train])
        assert_allclose(importances, np.linalg.norm(own.standardized_coef_, axis=0), atol=1e-4)
        assert_allclose(fits.predictions[test], own.predict(X[test]), atol=1e-4)


@pytest.mark.parametrize("n_features", [8, 90])
def test_the_blends_ridge_leaves_a_tuned_ridge_nothing_to_fit(n_features, monkeypatch):
    rng, shared = np.random.default_rng(0), Shared()
    X = rng.normal(size=(60, n_features))
    Y = np.where(rng.random((60, 3)) < 0.1, np.nan, X[:, :3] + rng.normal(size=(60, 3)))
    folds = make_folds(4, 60, seed=1)
    alone, after = (KernelRidgeCV(covariates=[0], cv=folds) for _ in range(2))
    expected = alone.fit_out_of_fold(X, Y)
    data = KernelData.of(check_training(X, Y, [0]), standardize=True)
    fit_ridges(Validation(data, AdjustedScores(Y, data.design), folds, np.arange(60), None), shared)
    monkeypatch.delattr(KernelRidgeCV, "_choose")
    assert_allclose(after.fit_sharing(X, Y, None, shared), expected, atol=1e-10)
    assert_allclose(after.coef_, alone.coef_, atol=1e-10)
    assert_array_equal(after.alpha_, alone.alpha_)
    with pytest.raises(AttributeError, match="_choose"):
        after.set_params(standardize=False).fit_sharing(X, Y, None, shared)
