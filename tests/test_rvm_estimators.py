"""The three kernel estimators: conventions, invariances and bad input."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings, strategies as st
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import PredefinedSplit, cross_val_predict
from sklearn.utils.estimator_checks import parametrize_with_checks

from fasmtfl import JointRVM, JointRVMEnsemble, KernelRidgeCV
from fasmtfl.core import memory

MODELS = [
    kind(kernel=kernel, **options)
    for kind, options in [(JointRVM, {}), (JointRVMEnsemble, {"cv": 3}), (KernelRidgeCV, {"cv": 3})]
    for kernel in ("linear", "rbf")
]
each_model = pytest.mark.parametrize("model", MODELS, ids=repr)


def cohort(n=45, p=60, seed=0):
    rng = np.random.default_rng(seed)
    X = np.round(8 * (rng.normal(size=(n, p)) + rng.normal(size=(n, 1))))
    Y = X[:, :5] @ rng.uniform(0, 1, (5, 3)) + 4 * rng.normal(size=(n, 3))
    Y[rng.random(n) < 0.2, 1] = np.nan
    return X, Y


@parametrize_with_checks([*MODELS, JointRVM(kernel="precomputed")])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


def test_a_precomputed_kernel_is_split_by_cross_validation():
    X, Y = cohort()
    options = {"standardize": False, "gamma": 1e-4}
    given = cross_val_predict(JointRVM(kernel="precomputed"), rbf_kernel(X, gamma=1e-4), Y, cv=3)
    assert_allclose(
        given, cross_val_predict(JointRVM(kernel="rbf", **options), X, Y, cv=3), atol=1e-5
    )


@each_model
@settings(max_examples=6)
@given(seed=st.integers(0, 1000), p=st.sampled_from([8, 60]), power=st.sampled_from([-6, 6, 9]))
def test_order_units_signs_and_offsets_change_nothing(model, seed, p, power):
    X, Y = cohort(p=p, seed=seed)
    rng = np.random.default_rng(seed)
    X += rng.normal(size=X.shape)
    rows, columns, scores = (rng.permutation(size) for size in (*X.shape, 3))
    fold_of = np.arange(len(X)) % 3

    def predict(X, Y, fold_of, covariate):
        own = clone(model).set_params(covariates=[covariate], standardize=True)
        if "cv" in own.get_params():
            own.set_params(cv=PredefinedSplit(fold_of))
        return own.fit(X, Y).predict(X)

    gain = rng.choice([-1, 1], p) * 10 ** rng.uniform(-4, 4, p)
    unit = 10.0**power * np.array([1, -3, 0.2])
    changed_X, changed_Y = ((X + 1e6) * gain)[rows][:, columns], ((Y + 1e4) * unit)[rows][:, scores]
    predicted = predict(changed_X, changed_Y, fold_of[rows], int(np.argmin(columns)))
    expected = predict(X, Y, fold_of, 0)[rows][:, scores]
    assert_allclose(predicted / unit[scores] - 1e4, expected, atol=1e-3)


@each_model
@pytest.mark.parametrize("unit", [1e-100, 1e100])
def test_unscaled_features_can_be_in_any_unit(model, unit):
    X, Y = cohort()
    model = clone(model).set_params(standardize=False)
    expected = model.fit(X, Y).predict(X)
    assert_allclose(model.fit(X * unit, Y).predict(X * unit), expected, atol=1e-6)


@each_model
def test_covariates_by_name_absorb_their_own_effect(model):
    X, Y = cohort()
    frame = pd.DataFrame(X).add_prefix("x").assign(age=np.linspace(50, 90, len(X)))
    effect = np.outer(frame["age"], [3, -2, 1])
    model = clone(model).set_params(covariates=["age"])
    plain = model.fit(frame, Y).predict(frame)
    assert_allclose(model.fit(frame, Y + effect).predict(frame), plain + effect, atol=1e-6)


@each_model
def test_constant_and_barely_observed_scores_get_their_mean(model):
    X, Y = cohort()
    Y[:, 0], Y[1:, 1], Y[0, 1] = 0.1, np.nan, 7
    predicted = clone(model).fit(X, Y).predict(X)
    assert_allclose(predicted[:, :2], np.tile([0.1, 7], (len(X), 1)))
    assert np.corrcoef(predicted[:, 2], Y[:, 2])[0, 1] > 0.7
    assert_allclose(clone(model).fit(np.ones_like(X), Y).predict(X)[:, 2], Y[:, 2].mean(), atol=0.5)


@pytest.mark.parametrize("model", MODELS[::2], ids=repr)
def test_a_linear_model_holds_nothing_per_subject(model):
    X, Y = cohort(47, 60)
    fitted = clone(model).set_params(kernel="rbf").fit(X, Y).set_params(kernel="linear").fit(X, Y)
    for name, value in vars(fitted).items():
        if name != "relevance_" and isinstance(value, np.ndarray):
            assert set(value.shape) <= {0, 1, 3, 60}, name


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (JointRVM(kernel="poly"), "kernel must be"),
        (JointRVM(noise="x"), "noise must be"),
        (JointRVM(gamma=0), "gamma must be"),
        (JointRVM(joint="no"), "joint must be"),
        (JointRVM(tol=0), "tol must be"),
        (JointRVM(max_iter=10**30), "max_iter must be"),
        (JointRVM(n_components=0), "n_components must be"),
        (JointRVM(kernel="precomputed"), "symmetric"),
        (JointRVM(kernel="precomputed", covariates=[0]), "covariates"),
        (JointRVMEnsemble(step=1), "step must be"),
        (JointRVMEnsemble(min_features=0), "min_features must be"),
        (KernelRidgeCV(kernel="precomputed"), "kernel must be"),
        (KernelRidgeCV(cv=99), "99 folds"),
    ],
)
def test_bad_settings_are_named(model, message):
    with pytest.raises(ValueError, match=message):
        model.fit(*cohort(20, 20))


@pytest.mark.parametrize("model", MODELS[1::2], ids=repr)
def test_an_oversized_kernel_is_refused_before_it_is_made(model, monkeypatch):
    monkeypatch.setattr(memory, "available_memory", lambda: 2**30)
    X, Y = cohort(20_000, 6)
    tracemalloc.start()
    with pytest.raises(MemoryError, match="20,000 rows"):
        clone(model).fit(X, Y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20 * X.nbytes
