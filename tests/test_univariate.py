import numpy as np
import pytest
from scipy import stats

from fasmtfl import correlation_maps, make_cohort


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("covariates", [[], [0, 1]])
def test_maps_equal_a_regression_on_each_pairs_observed_rows(covariates):
    cohort = make_cohort(60, 12, 3, missing=0.15)
    X, Y = cohort.X.to_numpy().copy(), cohort.Y.to_numpy()
    X[::5, 4], X[::7, 5], X[:, 10], X[:, 11] = np.nan, np.nan, 0.1, np.nan
    maps = correlation_maps(X, Y, covariates=covariates)
    tested = np.arange(len(covariates), 10)
    for j, k in np.ndindex(10, 3):
        if j in covariates:
            continue
        rows = ~np.isnan(X[:, j] + Y[:, k])
        design = np.column_stack([X[rows, j], X[rows][:, covariates], np.ones(rows.sum())])
        beta, squares = np.linalg.lstsq(design, Y[rows, k])[:2]
        dof = rows.sum() - design.shape[1]
        t = beta[0] / np.sqrt(squares[0] / dof * np.linalg.inv(design.T @ design)[0, 0])
        expected = [t / np.sqrt(t**2 + dof), t, 2 * stats.t.sf(abs(t), dof)]
        np.testing.assert_allclose([m.iloc[j, k] for m in (maps.r, maps.t, maps.p)], expected, 1e-6)
    assert maps.r.drop(index=tested).isna().all(axis=None)
    q = stats.false_discovery_control(maps.p.iloc[tested])
    np.testing.assert_allclose(maps.q.iloc[tested], q)
    assert ((maps.significant() != 0) == (maps.q <= 0.05)).all(axis=None)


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
    assert (correlation_maps(X, y).p < 0.05).mean(axis=None) > 0.2
    maps = correlation_maps(X, y, groups=groups)
    assert (maps.p < 0.05).mean(axis=None) == pytest.approx(0.05, abs=0.012)
    products = (X[::3, 0] - X[:, 0].mean()) * (y[::3] - y.mean())
    assert maps.t.y0[0] == pytest.approx(stats.ttest_1samp(products, 0).statistic, rel=1e-4)
