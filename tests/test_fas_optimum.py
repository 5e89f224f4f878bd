"""The solver against CVXPY, scikit-learn and closed forms."""

import warnings

import numpy as np
import pytest
from fas_reference import Reference, make_data
from hypothesis import given, strategies as st
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import Lasso, LinearRegression, MultiTaskLasso, Ridge

from fasmtfl import FASMTFL, FASMTFLCV, fas_path, spatial_graph
from fasmtfl.core.nonzero import nonzero_runs
from fasmtfl.fas.stand_in import plan_pooling

pytestmark = pytest.mark.filterwarnings("ignore:Solution may be inaccurate")
REFERENCE_ERROR = 1e-8
PENALTIES = ["fused", "laplacian", "lasso"]
CASES = {
    "plain": ({}, {}),
    "strong fusion": ({}, {"lambda2": 150}),
    "missing scores": ({"missing": 0.25}, {}),
    "covariates": ({"missing": 0.1}, {"covariates": [1, 5]}),
    "more features than subjects": ({"n": 20, "p": 45}, {"lambda1": 1}),
    "one score": ({"t": 1}, {}),
    "many scores": ({"t": 11, "missing": 0.1}, {}),
    "binary edges": ({}, {"weighted": False}),
    "no edges": ({}, {"threshold": 1}),
    "raw units": ({"missing": 0.1}, {"standardize": False}),
    "ridge": ({}, {"ridge": 20}),
    "lambda2 zero": ({"missing": 0.2}, {"lambda2": 0}),
    "lambda1 zero with ridge": ({}, {"lambda1": 0, "ridge": 5}),
    "lambda1 zero": ({}, {"lambda1": 0}),
    "lambda1 zero and wide": ({"n": 20, "p": 45}, {"lambda1": 0}),
}


def assert_optimal(model, X, Y, weights=None):
    excess = Reference(model, X, Y, weights).excess()
    assert -100 * REFERENCE_ERROR <= excess <= model.tol
    if model.lambda1_ or model.ridge_:
        assert excess - REFERENCE_ERROR <= model.dual_gap_ <= model.tol
    else:
        assert np.isnan(model.dual_gap_)


@pytest.mark.parametrize("weighted_rows", [False, True])
@pytest.mark.parametrize("penalty", PENALTIES)
@pytest.mark.parametrize("case", CASES)
def test_objective_is_within_tol_of_cvxpy(case, penalty, weighted_rows):
    shape, settings = CASES[case]
    X, Y = make_data(**shape)
    weights = np.random.default_rng(1).uniform(0.2, 2, len(X)) if weighted_rows else None
    settings = {"lambda1": 4, "lambda2": 2 if penalty == "lasso" else 15, **settings}
    model = FASMTFL(penalty=penalty, **settings).fit(X, Y, weights)
    assert_optimal(model, X, Y, weights)


@given(
    seed=st.integers(0, 1000),
    p=st.integers(4, 70),
    t=st.integers(1, 9),
    penalty=st.sampled_from(PENALTIES),
    lambda1=st.sampled_from([0.1, 3, 15]),
    lambda2=st.sampled_from([0, 3, 300]),
    ridge=st.sampled_from([0, 10]),
    max_iter=st.sampled_from([1, 7, 40, 10_000]),
)
def test_every_gap_is_a_true_bound(seed, p, t, max_iter, **settings):
    X, Y = make_data(40, p, t, seed, missing=0.1)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        model = FASMTFL(max_iter=max_iter, **settings).fit(X, Y)
    assert Reference(model, X, Y).excess() <= model.dual_gap_ + REFERENCE_ERROR
    assert model.converged_ == (model.dual_gap_ <= model.tol)


@pytest.mark.parametrize(
    "settings",
    [
        {"lambda1": 4, "lambda2": 2000},
        {"lambda1": 0.1, "lambda2": 100, "ridge": 50},
        {"lambda1": 0.3, "lambda2": 300, "ridge": 50, "penalty": "laplacian"},
        {"lambda1": 0.1, "lambda2": 0, "ridge": 50},
    ],
)
def test_wide_data_with_a_spatial_graph(settings):
    """With the ridge, more features are selected than a Gram matrix is formed for."""
    X, Y = make_data(25, 1331, 2, missing=0.1)
    graph = spatial_graph(np.ones((11, 11, 11)))
    model = FASMTFL(graph=graph, covariates=[7], **settings).fit(X, Y)
    assert model.coef_.any(axis=0).sum() > (1024 if model.ridge else 1)
    assert_optimal(model, X, Y)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("lambda2", [0, 40])
@pytest.mark.parametrize("shape", [(200, 14), (40, 45), (25, 400), (25, 1030)])
def test_scores_with_few_and_many_gaps_of_their_own(shape, lambda2, order):
    """Some share a stand-in for their Gram matrices, and the scarcest keep their own."""
    X, Y = make_data(*shape, 10)
    rng = np.random.default_rng(0)
    Y[rng.random(Y.shape) < [0, 0.1, 0.1, 0.1, 0.1, 0.1, 0.5, 0.5, 0.5, 0.75]] = np.nan
    weights = rng.uniform(0.2, 2, len(X))
    assert plan_pooling(~np.isnan(Y.T), weights) is not None
    model = FASMTFL(6, lambda2, threshold=0.8, covariates=[1]).fit(X.copy(order), Y, weights)
    assert_optimal(model, X, Y, weights)


@pytest.mark.parametrize(("t", "lambda2"), [(2, 0), (2, 100), (6, 100)])
def test_far_more_members_than_rows_beside_whole_gram_matrices(t, lambda2):
    X, Y = make_data(25, 300, t, missing=0.1)
    model = FASMTFL(0.1, lambda2, ridge=50, threshold=0.8).fit(X, Y)
    assert model.coef_.any(axis=0).sum() > 200
    assert_optimal(model, X, Y)


@pytest.mark.parametrize("layout", ["f4 C", "f8 F"])
@pytest.mark.parametrize("ridge", [0, 30])
def test_data_that_is_mostly_zeros(ridge, layout):
    X, Y = make_data(30, 1100, 2, missing=0.1)
    X = (X * (np.random.default_rng(0).random(X.shape) < 0.025)).astype(*layout.split())
    assert nonzero_runs(X) is not None
    settings = {"graph": sparse.csr_array((1100, 1100)), "standardize": False, "covariates": [3]}
    model = FASMTFLCV([1], [0], [ridge], tol=1e-6, **settings).fit(X, Y)
    assert_optimal(model, X.astype(float), Y)
    from_sparse = clone(model).fit(sparse.csc_array(X), Y)
    assert_allclose(from_sparse.predict(sparse.coo_array(X)), model.predict(X), atol=1e-2)


@given(
    seed=st.integers(0, 1000),
    t=st.integers(1, 6),
    lambda1=st.sampled_from([0, 1, 15, 1000]),
    ridge=st.sampled_from([5, 3000]),
    max_iter=st.sampled_from([1, 3, 10_000]),
)
def test_the_gap_of_a_ridge_on_wide_data_is_a_true_bound(seed, t, max_iter, **settings):
    X, Y = make_data(20, 1030, t, seed, missing=0.1)
    settings |= {"lambda2": 0, "graph": sparse.csr_array((1030, 1030)), "covariates": [2]}
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        model = FASMTFL(max_iter=max_iter, **settings).fit(X, Y)
    exact = FASMTFL(tol=1e-12, **settings).fit(X, Y)
    ours, best = Reference(model, X, Y), Reference(exact, X, Y)
    assert -1e-11 <= (ours.achieved() - best.achieved()) / best.null <= model.dual_gap_ + 1e-11


@pytest.mark.parametrize("standardize", [False, True])
def test_constant_columns_do_not_shape_the_graph(standardize):
    """A voxel that only a test image touches must not reach the model through the mask."""
    X, Y = make_data()
    padded = np.hstack([X, np.full((60, 3), 5)])
    model = FASMTFL(graph=spatial_graph(np.ones(17)), standardize=standardize).fit(padded, Y)
    expected = FASMTFL(graph=spatial_graph(np.ones(14)), standardize=standardize).fit(X, Y)
    assert_allclose(model.lambda2_, expected.lambda2_)
    assert_allclose(model.coef_, np.pad(expected.coef_, [(0, 0), (0, 3)]), atol=1e-4)


@pytest.mark.parametrize("penalty", PENALTIES[:2])
def test_strong_fusion_across_very_different_units_converges(penalty):
    X, Y = make_data(p=30)
    X *= np.geomspace(0.1, 1e5, 30)
    usual = FASMTFL(penalty=penalty, standardize=False).fit(X, Y)
    strong = FASMTFL(usual.lambda1_, 10 * usual.lambda2_, penalty=penalty, standardize=False)
    assert strong.set_params(max_iter=5000).fit(X, Y).converged_


def test_graph_has_the_negative_correlations():
    X, Y = make_data()
    model = FASMTFL().fit(X, Y)
    assert model.graph_.min() < -0.5
    assert_allclose(model.graph_.toarray(), Reference(model, X, Y).adjacency, atol=1e-12)


@pytest.mark.parametrize("shape", [(60, 14, 3), (30, 80, 4), (30, 1500, 2), (60, 14, 1)])
def test_without_a_graph_it_is_the_multi_task_lasso(shape):
    X, Y = make_data(*shape)
    ours = FASMTFL(20, 0, standardize=False, tol=1e-12).fit(X, Y)
    peer = (MultiTaskLasso if shape[2] > 1 else Lasso)(20 / len(X), tol=1e-13, max_iter=10**6)
    peer.fit(X, Y)
    assert_allclose(ours.coef_.ravel(), peer.coef_.ravel(), atol=1e-7)
    assert_allclose(ours.intercept_, peer.intercept_, atol=1e-6)
    assert (ours.coef_.ravel() == 0).tolist() == (peer.coef_.ravel() == 0).tolist()


@pytest.mark.parametrize(("p", "ridge"), [(14, 0), (14, 3), (1500, 3)])
def test_without_sparsity_it_is_ridge_regression(p, ridge):
    X, Y = make_data(p=p)
    ours = FASMTFL(0, 0, ridge=ridge, standardize=False).fit(X, Y)
    assert_allclose(ours.predict(X), Ridge(ridge).fit(X, Y).predict(X), atol=1e-3)


def test_above_lambda_max_only_the_covariates_remain():
    X, Y = make_data(missing=0.15)
    top = FASMTFL(covariates=[0, 4]).fit(X, Y).lambda_max_
    assert FASMTFL(0.99 * top, 0, covariates=[0, 4]).fit(X, Y).coef_.any(axis=0).sum() == 3
    model = FASMTFL(1.01 * top, covariates=[0, 4]).fit(X, Y)
    assert np.flatnonzero(model.coef_.any(axis=0)).tolist() == [0, 4]
    for k, y in enumerate(Y.T):
        least_squares = LinearRegression().fit(X[~np.isnan(y)][:, [0, 4]], y[~np.isnan(y)])
        assert_allclose(model.coef_[k, [0, 4]], least_squares.coef_)
        assert_allclose(model.intercept_[k], least_squares.intercept_)


@pytest.mark.parametrize("lambda2", [0, 10, None])
def test_path_equals_separate_fits(lambda2):
    X, Y = make_data(missing=0.1)
    path = fas_path(X, Y, 6, lambda2=lambda2, covariates=[2], tol=1e-11)
    assert_allclose(path.lambda1s[-1], 0.01 * path.lambda1s[0])
    assert not np.delete(path.coefs[0], 2, axis=1).any()
    for i, lambda1 in enumerate(path.lambda1s):
        model = FASMTFL(lambda1, lambda2, covariates=[2], tol=1e-11).fit(X, Y)
        assert_allclose(path.coefs[i], model.coef_, atol=1e-4)
        assert_allclose(path.intercepts[i], model.intercept_, atol=1e-4)
        assert_allclose(path.standardized_coefs[i], model.standardized_coef_, atol=1e-4)


@pytest.mark.parametrize("seed", range(6))
def test_features_fused_to_zero_are_exactly_zero(seed):
    X, Y = make_data(80, 60, seed=seed)
    X += np.random.default_rng(seed).normal(size=(80, 1))
    model = FASMTFL(3, 400, threshold=0.4).fit(X, Y)
    exact = FASMTFL(3, 400, threshold=0.4, tol=1e-12).fit(X, Y)
    truly_zero = np.abs(exact.standardized_coef_).max(axis=0) < 1e-9
    assert truly_zero.any()
    assert not model.coef_[:, truly_zero].any()


def test_a_ridge_path_on_wide_data_changes_method_on_the_way():
    X, Y = make_data(25, 1100, 2, missing=0.1)
    path = fas_path(X, Y, 6, ridge=20, tol=1e-11)
    selected = path.coefs.any(axis=1).sum(axis=1)
    assert selected[1] < 100 < selected[-1]
    for lambda1, coef in zip(path.lambda1s, path.coefs, strict=True):
        # So faint a graph term changes nothing but the method.
        model = FASMTFL(lambda1, 1e-12, ridge=20, penalty="lasso", tol=1e-11).fit(X, Y)
        assert_allclose(coef, model.coef_, atol=1e-5)


@pytest.mark.parametrize("seed", range(3))
def test_a_path_on_smooth_spectra_with_gaps_converges(seed):
    rng = np.random.default_rng(seed)
    waves = np.cos(np.outer(np.arange(20), np.linspace(0, np.pi, 600)))
    sources = rng.normal(size=(60, 20))
    X = sources * np.geomspace(1, 1e-4, 20) @ waves
    Y = sources[:, :8] @ rng.normal(size=(8, 3)) + rng.normal(size=(60, 3))
    Y[rng.random(Y.shape) < 0.3] = np.nan
    assert fas_path(X, Y, 30, eps=2e-4, tol=1e-4, max_iter=5000).dual_gaps.max() <= 1e-4
