"""The compiled solver against dense formulas."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.linalg import null_space
from scipy.stats import multivariate_normal
from sklearn.decomposition import PCA
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.preprocessing import scale

from fasmtfl import JointRVM
from fasmtfl._rvm import best_prior_variance

pytestmark = pytest.mark.filterwarnings("ignore:With noise=")


def cohort(n, p, n_scores=3, missing=0.0, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, p))
    signal = np.tanh(X[:, :3] @ rng.normal(size=(min(p, 3), n_scores)))
    Y = 20 + (signal + np.geomspace(0.1, 1, n_scores) * rng.normal(size=signal.shape)) * 3
    Y[1:][rng.random(Y[1:].shape) < missing] = np.nan
    scored = ~np.isnan(Y).all(axis=1)
    return X[scored], Y[scored]


def part(v, s, q):
    """One basis's part of the evidence at each of the variances v."""
    v = np.asarray(v)[..., None]
    return (q**2 * v / (1 + v * s) - np.log1p(v * s)).sum(axis=-1) / 2


def dense_scores(model, K, design, Y):
    """Per score: the kernel columns, covariance and values, all free of the design."""
    for y, prior, noise in zip(Y.T, model.prior_variance_, model.noise_variance_, strict=True):
        rows = ~np.isnan(y)
        free = null_space(design[rows].T).T
        basis = free @ K[rows]
        active = basis[:, model.relevance_]
        yield basis, noise * np.eye(len(free)) + active * prior @ active.T, free @ y[rows]


@pytest.fixture(
    scope="module",
    params=[
        (70, 6, 0.0, 0, "loo"),
        (70, 6, 0.25, 2, "loo"),
        (70, 6, 0.25, 2, "evidence"),
        (150, 1, 0.2, 0, "evidence"),  # a low-rank kernel
        (150, 2, 0.2, 1, "loo"),
        (300, 12, 0.0, 0, "evidence"),  # many relevance vectors
    ],
    ids=str,
)
def fitted(request):
    n, p, missing, n_covariates, noise = request.param
    X, Y = cohort(n, p, missing=missing)
    model = JointRVM(kernel="rbf", noise=noise, covariates=range(n_covariates)).fit(X, Y)
    K = rbf_kernel(scale(X[:, n_covariates:]), gamma=model.gamma_)
    return model, X, Y, K, np.c_[np.ones(len(X)), X[:, :n_covariates]]


def test_evidence_equals_the_dense_density(fitted):
    model, _, Y, K, design = fitted
    densities = [
        multivariate_normal(cov=C).logpdf(y) for _, C, y in dense_scores(model, K, design, Y)
    ]
    assert model.log_evidence_ == pytest.approx(sum(densities), abs=1e-6)


def test_no_single_prior_variance_can_raise_the_evidence(fitted):
    model, _, Y, K, design = fitted
    current = np.zeros(len(K))
    current[model.relevance_] = model.prior_variance_[0]
    units = model.prior_variance_[:, 0] / model.prior_variance_[0, 0]
    s, q = np.zeros((2, len(K), Y.shape[1]))
    for t, (basis, C, y) in enumerate(dense_scores(model, K, design, Y)):
        solved = np.linalg.solve(C, basis)
        S, Q = units[t] * (basis * solved).sum(axis=0), np.sqrt(units[t]) * y @ solved
        s[:, t], q[:, t] = S / (1 - current * S), Q / (1 - current * S)
    for v, own_s, own_q in zip(current, s, q, strict=True):
        grid = np.append(0, np.geomspace(1e-4, 1e6, 600) / own_s.max())
        assert part(grid, own_s, own_q).max() <= part(v, own_s, own_q) + 1.1 * model.tol


def test_estimated_noise_is_at_a_peak_of_the_evidence():
    X, Y = cohort(120, 4, missing=0.2)
    model = JointRVM(kernel="rbf", noise="evidence").fit(X, Y)
    dense = dense_scores(model, rbf_kernel(scale(X), gamma=model.gamma_), np.ones((len(X), 1)), Y)
    for (_, C, y), noise in zip(dense, model.noise_variance_, strict=True):
        shifted = [C + change * noise * np.eye(len(y)) for change in (-0.01, 0, 0.01)]
        assert np.argmax([multivariate_normal(cov=c).logpdf(y) for c in shifted]) == 1


def test_predictions_are_the_dense_posterior(fitted):
    model, X, Y, K, design = fitted
    columns = np.hstack([design, K[:, model.relevance_]])
    mean, std = model.predict(X, return_std=True)
    for t, (y, noise) in enumerate(zip(Y.T, model.noise_variance_, strict=True)):
        rows = ~np.isnan(y)
        prior = np.append(np.zeros(design.shape[1]), 1 / model.prior_variance_[t])
        covariance = np.linalg.inv(columns[rows].T @ columns[rows] / noise + np.diag(prior))
        assert_allclose(mean[:, t], columns @ covariance @ columns[rows].T @ y[rows] / noise, 1e-7)
        assert_allclose(std[:, t] ** 2, noise + (columns @ covariance * columns).sum(axis=1), 1e-6)


def test_best_variance_passes_a_peak_at_zero():
    s, q = np.array([100.0, 1]), np.sqrt([0, 20.0])
    v = best_prior_variance(s, q)
    assert (v, part(v, s, q)) == pytest.approx((8.447, 4.4485), abs=1e-3)


def test_best_variance_is_the_global_maximum():
    rng = np.random.default_rng(0)
    grid = np.append(0, np.geomspace(1e-6, 1e8, 1500))
    for n_scores in rng.integers(1, 7, 1500):
        s = 10 ** rng.uniform(-3, 3, n_scores)
        q = np.sqrt(s * 10 ** rng.uniform(-2, 2, n_scores))
        assert part(best_prior_variance(s, q), s, q) >= part(grid, s, q).max() - 1e-9


@pytest.mark.parametrize("p", [8, 200])
@pytest.mark.parametrize("missing", [0, 0.2])
def test_linear_kernel_equals_the_precomputed_one(p, missing):
    X, Y = cohort(60, p, missing=missing)
    features = scale(X)
    linear = JointRVM(tol=1e-9).fit(X + 50, Y)
    given = JointRVM(kernel="precomputed", tol=1e-9).fit(features @ features.T, Y)
    mean, std = linear.predict(X + 50, return_std=True)
    exact_mean, exact_std = given.predict(features @ features.T, return_std=True)
    assert linear.log_evidence_ == pytest.approx(given.log_evidence_, abs=1e-6)
    assert_allclose(mean, exact_mean, atol=1e-3)
    assert_allclose((X + 50) @ linear.coef_.T + linear.intercept_, mean)
    observed = ~np.isnan(Y)
    assert_allclose(
        np.mean(std**2, 0, where=observed), np.mean(exact_std**2, 0, where=observed), 0.02
    )


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_separate_modelling_fits_each_score_alone(kernel):
    X, Y = cohort(60, 8, missing=0.2)
    options = {"kernel": kernel, "standardize": False, "gamma": 0.05}
    both = JointRVM(joint=False, **options).fit(X, Y).predict(X, return_std=True)
    for t, y in enumerate(Y.T):
        alone = JointRVM(**options).fit(X[~np.isnan(y)], y[~np.isnan(y)])
        assert_allclose(np.array(both)[:, :, t], alone.predict(X, return_std=True), rtol=0.02)


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
@pytest.mark.parametrize("p", [12, 120])
def test_components_are_those_of_scikit_learns_pca(kernel, p):
    X, Y = cohort(70, p)
    X[:, :3] *= 4
    pca = PCA(5, svd_solver="full").fit(X[:50])
    options = {"kernel": kernel, "standardize": False, "noise": "evidence"}
    expected = JointRVM(**options).fit(pca.transform(X[:50]), Y[:50]).predict(pca.transform(X))
    assert_allclose(
        JointRVM(n_components=5, **options).fit(X[:50], Y[:50]).predict(X), expected, 1e-6
    )


@pytest.mark.parametrize("n_components", [None, 30])
def test_intervals_cover_with_far_more_features_than_rows(n_components):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1150, 1000))
    X[:, :10] += rng.normal(size=(1150, 1))
    y = X[:, :10].sum(axis=1) / 2 + rng.normal(size=1150)
    model = JointRVM(n_components=n_components).fit(X[:150], y[:150])
    mean, std = model.predict(X[150:], return_std=True)
    assert 0.92 <= np.mean(np.abs(mean - y[150:]) <= 1.96 * std) <= 0.98


def test_repeated_rows_and_exact_scores_converge():
    X, _ = cohort(40, 3)
    X = np.repeat(X, 3, axis=0)
    y = X @ [1.0, -2, 0.5]
    for noise in "loo", "evidence":
        assert_allclose(JointRVM(noise=noise).fit(X, y).coef_, [1, -2, 0.5], atol=1e-4)
        assert JointRVM(kernel="rbf", noise=noise).fit(X, y).score(X, y) > 0.999


def test_running_out_of_rounds_is_reported():
    with pytest.warns(ConvergenceWarning, match="max_iter=1"):
        assert not JointRVM(max_iter=1).fit(*cohort(80, 30)).converged_
