import numpy as np
import pandas as pd
import pytest
from fas_reference import make_data
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.covariance import EmpiricalCovariance
from sklearn.feature_extraction.image import grid_to_graph

from fasmtfl import (
    FASMTFL,
    FASMTFLCV,
    BlendCV,
    correlation_graph,
    fas_path,
    graph,
    partial_correlation_graph,
    spatial_graph,
)
from fasmtfl.core import correlations
from fasmtfl.core.folds import make_folds
from fasmtfl.core.moments import column_moments
from fasmtfl.graph import bilateral_graph


@pytest.mark.parametrize("p", [30, 1100])
def test_correlation_graph_equals_the_thresholded_matrix(p):
    X, Y = make_data(p=p)
    C = np.corrcoef(X.T) - np.eye(p)
    expected = np.where(np.abs(C) > 0.6, C, 0)
    assert_allclose(correlation_graph(X, 0.6).toarray(), expected, atol=1e-12)
    assert_allclose(FASMTFL(threshold=0.6).fit(X, Y).graph_.toarray(), expected, atol=1e-12)


def test_covariates_and_constant_columns_have_no_edges():
    X, Y = make_data()
    X[:, 2] = 0.3
    for given in ("correlation", "partial", np.ones((14, 14))):
        edges = FASMTFL(graph=given, covariates=[0]).fit(X, Y).graph_.toarray()
        assert edges.any()
        assert not edges[[0, 2]].any()


def test_partial_graph_keeps_only_the_direct_links_of_a_chain():
    X = np.random.default_rng(0).normal(size=(2000, 6))
    for j in range(1, 6):
        X[:, j] = -0.85 * X[:, j - 1] + 0.5 * X[:, j]
    assert correlation_graph(X)[0, 2] > 0.5
    chain = np.eye(6, k=1) + np.eye(6, k=-1)
    assert_allclose(np.sign(partial_correlation_graph(X).toarray()), -chain)

    precision = np.linalg.inv(np.cov(X.T))
    partial = -precision / np.sqrt(np.outer(precision.diagonal(), precision.diagonal()))
    exact = partial_correlation_graph(X, estimator=EmpiricalCovariance())
    assert_allclose(exact.toarray(), partial * chain)
    fitted = FASMTFL(graph="partial").fit(X, X[:, 0]).graph_
    assert_allclose(fitted.toarray(), partial_correlation_graph(X).toarray())


def test_spatial_graph_equals_scikit_learns():
    mask = np.random.default_rng(0).random((5, 4, 6)) < 0.7
    expected = grid_to_graph(*mask.shape, mask=mask).toarray() - np.eye(mask.sum())
    assert_allclose(spatial_graph(mask).toarray(), expected)


@pytest.mark.parametrize(
    "form",
    [sparse.csc_matrix, sparse.coo_array, sparse.lil_array, np.triu, np.tril, np.asarray],
)
def test_a_users_graph_in_any_form(form):
    X, Y = make_data()
    expected = FASMTFL().fit(X, Y)
    model = FASMTFL(graph=form(expected.graph_.toarray() + np.eye(14))).fit(X, Y)
    assert_allclose(model.coef_, expected.coef_, atol=1e-9)


def corrupt(form, attribute, value):
    matrix = form(np.ones((14, 14)))
    getattr(matrix, attribute)[5] = value
    return matrix


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (np.ones((3, 3)), "14 columns"),
        (np.full((14, 14), np.nan), "NaN"),
        (np.arange(196).reshape(14, 14), "not symmetric"),
        (np.ones((14, 14)) * 1j, "complex"),
        (None, "well-formed"),
        ("spatial", "graph must be one of"),
        (corrupt(sparse.csr_array, "indices", 10**9), "well-formed"),
        (corrupt(sparse.csc_array, "indices", -4), "well-formed"),
        (corrupt(sparse.csr_array, "indptr", 10**9), "well-formed"),
        (corrupt(sparse.coo_array, "row", 10**9), "well-formed"),
    ],
    ids=range(10),
)
def test_a_malformed_graph_is_refused(given, message):
    with pytest.raises(ValueError, match=message):
        FASMTFL(graph=given).fit(*make_data())


@pytest.mark.parametrize("p", [200, 2000])
def test_a_graph_past_the_limit_is_refused(monkeypatch, p):
    monkeypatch.setattr(correlations, "MAX_EDGES", 100)
    with pytest.raises(ValueError, match="thin=True, raise the threshold"):
        FASMTFL().fit(*make_data(p=p))


def dense_data(n, p):
    """Nearly all features correlate."""
    X, Y = make_data(n, p)
    return X / X.std(axis=0) + 1.3 * np.random.default_rng(1).normal(size=(n, 1)), Y


def strongest_links(X):
    C = np.corrcoef(X.T) - np.eye(X.shape[1])
    kept = np.abs(C) >= np.sort(np.abs(C), axis=1)[:, [-8]]
    return np.where((kept | kept.T) & (np.abs(C) > 0.5), C, 0)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("p", [90, 1300], ids=["narrow", "wide"])
def test_a_thinned_graph_keeps_each_features_strongest_links(p, dtype):
    X, Y = dense_data(50, p)
    X = X.astype(dtype)
    model = FASMTFL(thin=True).fit(X, Y)
    assert model.graph_thinned_
    assert_allclose(model.graph_.toarray(), strongest_links(X.astype(float)), atol=1e-12)


@pytest.mark.parametrize("thin", [False, True])
def test_one_pass_gives_each_fold_the_graph_of_its_training_rows(thin):
    X, _ = dense_data(60, 600)
    # These vary far more in one fold's test rows than single precision can take back out.
    X[0, :20], X[2:, 20] = 1e7, 0
    folds = make_folds(3, 60)
    masks = [np.isin(np.arange(60), train).astype(float) for train, _ in folds] + [np.ones(60)]
    *sets, whole = [correlations.RowSet(mask, column_moments(X, mask)) for mask in masks]
    pairs = [(own, test) for own, (_, test) in zip(sets, folds, strict=True)]
    found = correlations.EdgeRule(0.5, thin).from_rows(X, whole, pairs)
    rows = np.delete(X[folds[0][0]], 20, axis=1)
    C = np.corrcoef(rows.T) - np.eye(599)
    expected = strongest_links(rows) if thin else np.where(np.abs(C) > 0.5, C, 0)
    expected = np.insert(np.insert(expected, 20, 0, axis=0), 20, 0, axis=1)
    assert_allclose(graph.adjacency(found[0].rows).toarray(), expected, atol=1e-9)
    assert [edges.thinned for edges in found] == [thin] * 4


def test_only_the_default_search_thins_and_its_fit_is_exact_on_the_graph_it_reports():
    X, Y = dense_data(50, 90)
    whole = correlation_graph(X).nnz
    for exact in FASMTFL(), FASMTFLCV(3, [1], [0]), FASMTFLCV(3, thin=False):
        assert (exact.fit(X, Y).graph_.nnz, exact.graph_thinned_) == (whole, False)
    assert not FASMTFLCV().fit(*make_data()).graph_thinned_
    assert FASMTFLCV().fit(X, Y).graph_thinned_
    tuned = FASMTFLCV([5], [100], [0], thin=True).fit(X, Y)
    given = FASMTFL(5, 100, graph=tuned.graph_, thin=True).fit(X, Y)
    assert_allclose(given.coef_, tuned.coef_, atol=1e-9)
    assert not given.graph_thinned_


def test_a_thinned_graph_is_never_refused_and_links_only_within_reach(monkeypatch):
    monkeypatch.setattr(correlations, "MAX_EDGES", 100)
    monkeypatch.setattr(correlations, "REACH", 512)
    X, Y = make_data(100, 2000)
    model = FASMTFLCV().fit(X, Y)
    later, earlier = sparse.tril(model.graph_).nonzero()
    assert model.graph_thinned_
    assert 500 in later - earlier
    assert (later - earlier).max() < 1024


@pytest.mark.parametrize(
    ("left", "right"),
    [
        ("lh_lingual_thickness", "rh_lingual_thickness"),
        ("Left-Hippocampus", "Right-Hippocampus"),
        ("ctx-lh-insula", "ctx-rh-insula"),
        ("lhCortexVol", "rhCortexVol"),
        ("Lhippo", "Rhippo"),
        ("L_bankssts_thickavg", "R_bankssts_thickavg"),
        ("Frontal_Sup_Medial_L", "Frontal_Sup_Medial_R"),
        ("FA:cingulum_left", "FA:cingulum_right"),
        ("ST29SV", "ST88SV"),
        ("ST129TA", "ST130TA"),
        ("AAL_009", "AAL_010"),
    ],
)
def test_a_bilateral_graph_links_a_measure_to_the_same_on_the_other_side(left, right):
    unpaired = ["age", "lh_cuneus_area", "rh_cuneus_volume", "AAL_109", "AAL_110", "AAL_008", 7]
    graph = bilateral_graph([right, *unpaired, left])
    assert np.transpose(graph.nonzero()).tolist() == [[0, 8], [8, 0]]


@pytest.mark.parametrize("shift", [0, 0.5, -0.75])
def test_a_bilateral_graph_links_a_voxel_to_the_nearest_to_its_mirror_image(shift):
    places = np.argwhere(np.random.default_rng(0).random((9, 4, 3)) < 0.7)
    millimetres = 2.5 * (places - [4, 2, 0]) + [shift, 0, 0]
    graph = bilateral_graph([f"x{x:g}_y{y:g}_z{z:g}" for x, y, z in millimetres])
    gaps = cdist(millimetres * [-1, 1, 1], millimetres)
    opposite = np.outer(millimetres[:, 0], millimetres[:, 0]) < 0
    assert (graph.toarray() == (gaps <= 1.25) & opposite).all()


def test_estimators_take_the_bilateral_graph_by_name():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(40, 5)), columns=["lh_a", "lh_b", "rh_b", "rh_a", "age"])
    y, matrix = X.lh_a + X.rh_a + rng.normal(size=40), np.fliplr(np.eye(5, k=1))
    named, given = (FASMTFL(2, 5, graph=graph).fit(X, y) for graph in ("bilateral", matrix))
    assert_allclose(named.coef_, given.coef_)
    assert_allclose(
        fas_path(X, y, [2], lambda2=5, graph="bilateral").coefs[0].ravel(), given.coef_, atol=1e-4
    )
    assert_allclose(BlendCV(graph="bilateral").fit(X, y).linear_.graph_.toarray(), matrix)
    with pytest.raises(ValueError, match="no such pair"):
        FASMTFL(graph="bilateral").fit(X[["lh_a", "rh_b"]], y)
