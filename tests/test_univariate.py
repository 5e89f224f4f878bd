import itertools

import numpy as np
import pytest
from scipy import stats

from fasmtfl import correlation_maps, make_cohort
from fasmtfl.study.association import Association


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("covariates", [[], [0]])
def test_maps_equal_a_regression_on_each_pairs_observed_rows(covariates):
    cohort = make_cohort(60, 12, 3, missing=0.15)
    X, Y = cohort.X.to_numpy().copy(), cohort.Y.to_numpy()
    X[::5, 4], X[::7, 5], X[:, 10], X[:, 11] = np.nan, np.nan, 0.1, np.nan
    X[:, 0] = np.where(np.arange(60) < 57, np.arange(60) % 2, np.nan)
    maps = correlation_maps(X, Y, covariates=covariates)
    tested = np.arange(len(covariates), 10)
    for j, k in itertools.product(tested, range(3)):
        rows = ~np.isnan(X[:, j] + Y[:, k] + X[:, covariates].sum(axis=1))
        design = np.column_stack([X[rows][:, covariates], np.ones(rows.sum())])
        hat = design @ np.linalg.pinv(design)
        x, y = (v - hat @ v for v in (X[rows, j], Y[rows, k]))
        slope, own = x @ y / (x @ x), x**2 / (x @ x)
        left = (y - slope * x) ** 2
        usual = left.sum() / (rows.sum() - design.shape[1]) / (x @ x)
        sandwich = own @ (left / (1 - own) / (1 - hat.diagonal())) / (x @ x)
        t = slope / np.sqrt(max(usual, sandwich))
        dof = min(1 / (own @ own), rows.sum() - design.shape[1] - 1)
        expected = [np.corrcoef(x, y)[0, 1], t, 2 * stats.t.sf(abs(t), dof)]
        np.testing.assert_allclose([m.iloc[j, k] for m in (maps.r, maps.t, maps.p)], expected, 1e-6)
    assert maps.r.drop(index=tested).isna().all(axis=None)
    q = stats.false_discovery_control(maps.p.iloc[tested])
    np.testing.assert_allclose(maps.q.iloc[tested], q)
    assert ((maps.significant() != 0) == (maps.q <= 0.05)).all(axis=None)


@pytest.mark.parametrize("kind", ["skewed", "noisy site", "curved"])
def test_noise_seldom_gives_a_discovery(kind):
    rng, discoveries = np.random.default_rng(0), 0
    for _ in range(60):
        X, y = rng.normal(size=(150, 100)), rng.normal(size=150)
        if kind == "skewed":
            X, y = np.expm1(X.clip(0) * 1.5), np.exp(y)
        if kind == "noisy site":
            X[:15], y[:15] = 2 * X[:15], 2 * y[:15]
        if kind == "curved":
            X[:, 1:], y = X[:, 1:] + X[:, :1] ** 2, y + X[:, 0] ** 2
        discoveries += correlation_maps(X, y, covariates=[0]).significant().any(axis=None)
    assert discoveries <= 5


def test_what_the_covariates_explain_wholly_is_undefined():
    X = np.random.default_rng(0).normal(size=(30, 3))
    X[:, 1] = 3 * X[:, 0] + 1e3
    r = correlation_maps(X, np.c_[X[:, 2], -X[:, 0]], covariates=[0]).r
    assert r.notna().to_numpy().sum() == 1
    assert r.y0[2] == pytest.approx(1)


def test_repeated_subjects_do_not_inflate_t():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(80, 4000)).astype(np.float32).repeat(3, axis=0)
    y, groups = rng.normal(size=80).repeat(3), np.arange(80).repeat(3)
    maps = correlation_maps(X, y, groups=groups)
    assert (correlation_maps(X, y).p < 0.05).mean(axis=None) < 0.06  # copies are found unasked
    assert 0.03 < (maps.p < 0.05).mean(axis=None) < 0.06
    np.testing.assert_allclose(maps.t, correlation_maps(X[::3], y[::3]).t, rtol=0.02)


@pytest.mark.parametrize("size", [1, 3])
@pytest.mark.parametrize("gaps", [[0], [0, 1, 2, 9], [58, 59], range(0, 60, 2)], ids=str)
def test_leaving_rows_out_equals_a_test_that_never_had_them(gaps, size):
    rng, rows = np.random.default_rng(0), np.arange(60)
    basis = np.c_[np.ones(60), rng.normal(size=(60, 4)), rows > 57]
    values, units, kept = rng.lognormal(size=(60, 4)), rows // size, np.delete(rows, gaps)
    values[gaps] = np.nan

    def test(association, values):
        residuals = association.residuals(values)
        return association.test(residuals[:, 1:], residuals[:, :1])

    updated = test(Association(basis, units).without(np.array(gaps)), values)
    np.testing.assert_allclose(updated, test(Association(basis[kept], units[kept]), values[kept]))


def test_shares_come_in_the_order_of_the_units():
    rng = np.random.default_rng(0)
    basis, values = np.c_[np.ones(30), rng.lognormal(size=30)], rng.normal(size=(30, 2))
    shares = []
    for rows in (np.arange(30), rng.permutation(30)):
        association = Association(basis[rows], rows)
        shares.append(association.contributions(*np.hsplit(association.residuals(values[rows]), 2)))
    np.testing.assert_allclose(shares[0][1], shares[1][1])
