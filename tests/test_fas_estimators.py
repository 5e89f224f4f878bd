"""Conventions, invariances and bad input."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from fas_reference import make_data
from hypothesis import given, strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import ConvergenceWarning
from sklearn.feature_selection import SelectFromModel
from sklearn.utils.estimator_checks import parametrize_with_checks

from fasmtfl import FASMTFL, FASMTFLCV, fas_path

problems = given(
    seed=st.integers(0, 10_000),
    settings=st.fixed_dictionaries(
        {
            "penalty": st.sampled_from(["fused", "laplacian", "lasso"]),
            "graph": st.sampled_from(["correlation", "partial"]),
            "lambda2": st.sampled_from([0, None]),
            "tol": st.just(1e-11),
        }
    ),
)


@parametrize_with_checks([FASMTFL(), FASMTFLCV()])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@problems
def test_order_of_rows_features_and_scores_changes_nothing(seed, settings):
    X, Y = make_data(seed=seed, missing=0.1)
    rows, features, scores = map(np.random.default_rng(seed).permutation, (60, 14, 3))
    expected = FASMTFL(**settings).fit(X, Y).coef_
    shuffled = FASMTFL(**settings).fit(X[rows][:, features], Y[rows][:, scores])
    assert_allclose(shuffled.coef_, expected[scores][:, features], atol=1e-4)


@problems
def test_units_signs_and_offsets_change_nothing(seed, settings):
    X, Y = make_data(seed=seed, missing=0.1)
    rng = np.random.default_rng(seed)
    x_unit, y_unit = (rng.choice([-1, 1], n) * 10 ** rng.uniform(-9, 9, n) for n in (14, 3))
    moved = (X + 10 ** rng.uniform(0, rng.choice([3, 8]), 14)) * x_unit
    expected = FASMTFL(covariates=[0], **settings).fit(X, Y).predict(X)
    model = FASMTFL(covariates=[0], **settings).fit(moved, (Y + 1e7) * y_unit)
    assert_allclose(model.predict(moved) / y_unit - 1e7, expected, atol=1e-4)


@problems
def test_an_integer_weight_equals_repeated_rows(seed, settings):
    X, Y = make_data(seed=seed, missing=0.1)
    counts = np.random.default_rng(seed).integers(0, 4, 60)
    weighted = FASMTFL(**settings).fit(X, Y, counts)
    repeated = FASMTFL(**settings).fit(X.repeat(counts, axis=0), Y.repeat(counts, axis=0))
    assert_allclose(weighted.predict(X), repeated.predict(X), atol=1e-4)


@pytest.mark.parametrize("unit", [1e-8, 1e8])
@pytest.mark.parametrize("kind", [FASMTFL, FASMTFLCV])
def test_defaults_suit_unstandardised_data_at_any_scale(kind, unit):
    X, Y = make_data()
    expected = kind(standardize=False).fit(X, Y).predict(X)
    scaled = kind(standardize=False).fit(X * unit, Y / unit)
    assert_allclose(scaled.predict(X * unit) * unit, expected, atol=1e-2)


@pytest.mark.parametrize("other", [{}, {"seed": 5}, {"p": 9}, {"t": 2}])
def test_warm_start_reaches_the_cold_optimum(other):
    X, Y = make_data()
    warm = FASMTFL(2, warm_start=True, tol=1e-11).fit(*make_data(**other))
    cold = FASMTFL(2.1, tol=1e-11).fit(X, Y)
    assert_allclose(warm.set_params(lambda1=2.1).fit(X, Y).coef_, cold.coef_, atol=1e-4)


def test_warm_start_saves_iterations():
    X, Y = make_data(p=60)
    model = FASMTFL(1, 0, warm_start=True)
    assert model.fit(X, Y).n_iter_ > 3 * model.fit(X, Y).n_iter_


def test_names_are_kept_and_covariates_found_by_them():
    X, Y = make_data()
    frame = pd.DataFrame(X).add_prefix("region")
    model = FASMTFL(covariates=["region3"]).fit(frame, pd.DataFrame(Y, columns=list("abc")))
    assert_allclose(model.coef_, FASMTFL(covariates=[3]).fit(X, Y).coef_, atol=1e-9)
    assert list(model.feature_names_in_) == list(frame)
    assert model.score_names_ == list("abc")


def test_a_flat_y_gives_flat_results():
    X, Y = make_data()
    model = FASMTFL().fit(X, Y[:, 0])
    assert (model.coef_.shape, model.predict(X).shape, np.ndim(model.intercept_)) == (
        (14,),
        (60,),
        0,
    )


@pytest.mark.parametrize("kind", [FASMTFL, FASMTFLCV])
def test_select_from_model(kind):
    X, Y = make_data(p=40)
    selector = SelectFromModel(kind(), threshold=1e-12).fit(X, Y)
    assert_array_equal(selector.get_support(), selector.estimator_.coef_.any(axis=0))
    assert selector.get_support()[:3].all()


def test_degenerate_data_gives_the_mean():
    X, Y = make_data()
    for model in FASMTFL(), FASMTFLCV(), FASMTFL(0, 0):
        assert_allclose(model.fit(np.ones_like(X), Y).predict(X), np.tile(Y.mean(axis=0), (60, 1)))
        assert_array_equal(model.fit(X, np.full(60, 0.1)).predict(X), 0.1)


def test_a_feature_that_repeats_a_covariate_is_not_selected():
    X, Y = make_data(missing=0.1)
    X[:, 5] = X[:, 6] = 3 * X[:, 0]
    for model in FASMTFL(None, 0, covariates=[0, 6]), FASMTFLCV(lambda2s=[0], covariates=[0, 6]):
        assert not model.fit(X, Y).coef_[:, 5].any()
    assert not FASMTFL(covariates=[0]).fit(X[:, [0, 5]], Y).coef_[:, 1].any()


@pytest.mark.parametrize("model", [FASMTFL(max_iter=2), FASMTFLCV(max_iter=2)])
def test_a_fit_that_does_not_converge_says_so(model):
    with pytest.warns(ConvergenceWarning, match="max_iter=2"):
        assert not model.fit(*make_data()).converged_


def with_value(values, value, where=np.s_[3, 1]):
    values = values.copy()
    values[where] = value
    return values


X, Y = make_data()


@pytest.mark.parametrize("kind", [FASMTFL, FASMTFLCV])
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((with_value(X, np.inf), Y), "infinity"),
        ((with_value(X, np.nan), Y), "NaN"),
        ((with_value(X, 1e200), Y), "too large"),
        ((X, with_value(Y, -np.inf)), "Score 1 contains infinity"),
        ((X, with_value(Y, np.nan, np.s_[:, 2])), "Score 2 has no values"),
        ((X, Y[1:]), "60 rows but y has 59"),
        ((pd.DataFrame(X), pd.DataFrame(Y)[::-1]), "another order"),
    ],
    ids=range(7),
)
def test_bad_data_is_named(kind, arguments, message):
    with pytest.raises((ValueError, TypeError), match=message):
        kind().fit(*arguments)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (FASMTFL(-1), "lambda1"),
        (FASMTFL(1, np.nan), "lambda2"),
        (FASMTFL(ridge=np.inf), "ridge"),
        (FASMTFL(penalty="l2"), "penalty"),
        (FASMTFL(threshold=2), "threshold"),
        (FASMTFL(covariates=["age"]), "'age'"),
        (FASMTFL(covariates=[14]), "14"),
        (FASMTFL(max_iter=0), "max_iter"),
        (FASMTFLCV([1, -1]), "lambda1s"),
        (FASMTFLCV(lambda2s=[]), "lambda2s"),
        (FASMTFLCV(cv=1), "at least 2 folds"),
    ],
)
def test_bad_settings_are_named(model, message):
    with pytest.raises(ValueError, match=message):
        model.fit(X, Y)


def test_impossible_sizes_are_refused_before_allocation():
    with pytest.raises(ValueError, match="limit"):
        FASMTFL().fit(np.broadcast_to(1.0, (3, 2**31)), np.arange(3.0))
    with pytest.raises(MemoryError, match="GiB"):
        FASMTFL().fit(np.broadcast_to(1.0, (10**5, 10**9)), np.arange(1e5))
    with pytest.raises(ValueError, match="limit"):
        fas_path(X, Y, 10**10)


def test_memory_is_flat_over_many_fits():
    tracemalloc.start()
    held = []
    for _ in range(2):
        for _ in range(200):
            FASMTFL().fit(X, Y)
        held.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert held[1] - held[0] < 50_000


def test_wide_data_needs_no_square_matrix():
    X, Y = make_data(40, 8000)
    tracemalloc.start()
    FASMTFL(threshold=0.7).fit(X, Y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8000**2 * 8 / 8
