import numpy as np
import pytest
from fas_reference import make_data
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.covariance import EmpiricalCovariance
from sklearn.feature_extraction.image import grid_to_graph

from fasmtfl import FASMTFL, correlation_graph, graph, partial_correlation_graph, spatial_graph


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
    monkeypatch.setattr(graph, "MAX_EDGES", 100)
    with pytest.raises(ValueError, match="Raise the threshold"):
        FASMTFL().fit(*make_data(p=p))
