import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import KFold, ShuffleSplit
from sklearn.utils.estimator_checks import parametrize_with_checks

from fasmtfl import FASMTFLCV, BlendCV, StudyModel, load_model, save_model, spatial_graph
from fasmtfl.metrics import nmse

QUICK = {"lambda2s": [0], "ridges": [0]}


def cohort(n=90, p=12, missing=0.0, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, p)) + rng.normal(size=(n, 1))
    Y = X[:, :3] @ rng.uniform(0.5, 1.5, (3, 3)) + 2 * rng.normal(size=(n, 3))
    Y[rng.random(Y.shape) < missing] = np.nan
    return X, Y


def blend(**settings):
    return BlendCV(**{"cv": 3, "fas_params": QUICK} | settings)


@parametrize_with_checks([blend(cv=2)])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


def test_the_prediction_is_a_convex_mix_that_holds_the_tuned_linear_model():
    X, Y = cohort(missing=0.15)
    groups, settings = np.arange(90) // 2, {"covariates": [4], "cv": 3}
    model = BlendCV(**settings, fas_params={"threshold": 0.4}).fit(X, Y, groups)
    linear = FASMTFLCV(**settings, threshold=0.4).fit(X, Y, groups=groups)
    assert_array_equal(model.linear_.coef_, linear.coef_)
    parts = dict(zip(model.components_, model.predict_parts(X).transpose(2, 0, 1), strict=True))
    assert_allclose(parts["fas"], linear.predict(X))
    assert model.weights_.min() >= 0
    assert_allclose(model.weights_.sum(axis=1), 1)
    mix = sum(w * parts[name] for name, w in zip(model.components_, model.weights_.T, strict=True))
    assert_allclose(model.predict(X), mix)
    assert model.converged_


@pytest.mark.parametrize("shape", ["skewed", "saturating", "interacting"])
def test_it_beats_the_linear_model_where_that_is_wrong(shape):
    rng = np.random.default_rng(1)
    Z = rng.normal(size=(900, 20))
    signal = Z[:, :3].sum(axis=1)
    X, y = {
        "skewed": (np.exp(1.5 * Z), signal),
        "saturating": (Z, 3 * np.tanh(signal + 1)),
        "interacting": (Z, signal + Z[:, 0] * Z[:, 1]),
    }[shape]
    y = y + 0.7 * rng.normal(size=900)
    model = blend().fit(X[:300], y[:300])
    linear = nmse(y[300:], model.linear_.predict(X[300:])[:, 0])
    assert nmse(y[300:], model.predict(X[300:])) < 0.8 * linear


def test_clear_evidence_overrules_the_pull_towards_the_prior_weights():
    rng = np.random.default_rng(2)
    X = rng.normal(size=(600, 80))
    Y = X[:, :3] @ rng.normal(size=(3, 2)) + 0.05 * rng.normal(size=(600, 2))
    model = blend().fit(X[:150], Y[:150])
    linear = nmse(Y[150:], model.linear_.predict(X[150:]))
    assert nmse(Y[150:], model.predict(X[150:])) < 1.05 * linear


def test_no_part_learns_from_the_rows_or_groups_that_it_is_judged_on():
    rng = np.random.default_rng(3)
    X, Y = (rng.normal(size=(60, width)).repeat(3, axis=0) for width in (200, 2))
    held_out = blend().fit_parts(X, Y, np.arange(180) // 3)
    assert min(nmse(Y, part) for part in held_out.transpose(2, 0, 1)) > 0.9


def test_a_part_is_the_same_alone_and_among_the_others():
    X, Y = cohort(missing=0.1)
    whole, alone = blend().fit(X, Y), blend(components=["rank_rbf"]).fit(X, Y)
    assert_allclose(alone.predict(X), whole.predict_parts(X)[..., -1])
    assert alone.metric_ is None


def test_repeating_every_row_within_its_group_adds_no_evidence():
    X, Y = cohort()
    folds = list(KFold(3).split(X))
    twice = [(np.r_[a, a + 90], np.r_[b, b + 90]) for a, b in folds]
    once = blend(cv=folds).fit(X, Y)
    doubled = blend(cv=twice).fit(np.vstack([X, X]), np.vstack([Y, Y]), np.tile(np.arange(90), 2))
    assert nmse(once.predict(X), doubled.predict(X)) < 0.005
    # The fits that a metric is learned from count rows, not subjects.
    assert_allclose(doubled.weights_, once.weights_, atol=0.05)


def test_every_part_fits_covariates_without_a_penalty():
    X, Y = cohort(missing=0.15)
    slopes, new = np.array([30.0, -5, 8]), cohort(seed=1)[0]
    plain = blend(covariates=[5]).fit(X, Y)
    shifted = blend(covariates=[5]).fit(X, Y + X[:, 5:6] * slopes)
    change = shifted.predict_parts(new) - plain.predict_parts(new)
    # FAS-MTFL scales each score by its whole spread, so its penalty moves a little.
    exact = plain.reads_ranks_
    errors = change - (new[:, 5:6] * slopes)[..., None]
    assert np.abs(errors[..., exact]).max() < 1e-6
    assert np.abs(errors).mean(axis=0).max() < 1


@pytest.mark.parametrize("n", [90, 400])
def test_order_units_signs_and_offsets_change_only_the_rounding(n):
    X, Y = cohort(n, missing=0.1, seed=2)
    rng, new, folds = np.random.default_rng(4), cohort(seed=1)[0], list(KFold(3).split(X))
    rows, columns, scores = rng.permutation(n), rng.permutation(12), [2, 0, 1]
    gains, units = rng.choice([-1, 1], 12) * 10 ** rng.uniform(-6, 6, 12), np.array([1e9, -1e-6, 3])
    moved = [(np.argsort(rows)[a], np.argsort(rows)[b]) for a, b in folds]
    model = blend(cv=moved).fit(((X + 1e3) * gains)[rows][:, columns], (Y * units)[rows][:, scores])
    expected = blend(cv=folds).fit(X, Y).predict(new)
    predicted = model.predict(((new + 1e3) * gains)[:, columns]) / units[scores]
    assert nmse(expected[:, scores], predicted) < 1e-3


def test_a_decimal_change_of_units_changes_nothing():
    X, Y = cohort(missing=0.1)
    units = 10.0 ** np.arange(-6, 6)
    assert_allclose(
        blend().fit(X * units, Y).predict(X * units), blend().fit(X, Y).predict(X), atol=1e-4
    )


def test_wide_voxels_give_one_model_in_any_type_order_and_number_of_threads(tmp_path):
    X, Y = cohort(40, 1200, missing=0.1)
    X = X.clip(0).astype(np.float32)
    X[:, -50:] = 0
    X.flags.writeable = False
    graph = spatial_graph(np.ones((10, 10, 12), dtype=bool))
    settings = {"graph": graph, "standardize": False, "fas_params": {"lambda1s": 4, "eps": 0.3}}
    model = blend(**settings).fit(X, Y)
    other = blend(**settings, n_jobs=2).fit(np.asfortranarray(X, dtype=np.float64), Y)
    assert_allclose(other.predict(X), model.predict(X), atol=1e-4)
    save_model(model, tmp_path / "blend.model")
    assert_array_equal(load_model(tmp_path / "blend.model").predict(X), model.predict(X))


def test_constant_and_barely_observed_scores_are_predicted_by_their_mean():
    X, Y = cohort()
    Y[:, 1], Y[1:, 2] = 7, np.nan
    predicted = blend().fit(X, Y).predict(X)
    assert_allclose(predicted[:, 1:], np.tile(Y[0, 1:], (90, 1)))
    assert nmse(Y[:, 0], predicted[:, 0]) < 0.6


@pytest.mark.parametrize("n", [30, 900])
def test_without_a_feature_that_varies_it_is_least_squares(n):
    X, Y = cohort(n, 4)
    X[:, 2:] = 1
    model = blend(covariates=[0, 1]).fit(X, Y)
    assert_allclose(model.predict(X), LinearRegression().fit(X, Y).predict(X), atol=1e-6)


def test_features_that_one_row_has_are_constant_in_a_fold():
    X, Y = np.zeros((90, 3)), cohort()[1]
    X[3, 0], X[7, 1] = 1, 2
    assert np.isfinite(blend().fit(X, Y).predict(X)).all()


def test_the_metric_predicts_from_too_few_people_to_pool():
    X, _ = cohort(300, 3)
    model = blend(components=["metric"]).fit(X[:16], X[:16].sum(axis=1))
    assert nmse(X[16:].sum(axis=1), model.predict(X[16:])) < 0.3


def test_rows_that_no_fold_tests_have_no_out_of_fold_prediction():
    X, Y = cohort()
    splitter = ShuffleSplit(3, test_size=0.3, random_state=0)
    model = blend(cv=splitter)
    held_out = model.fit_out_of_fold(X, Y)
    tested = np.isin(np.arange(90), [test for _, test in splitter.split(X)])
    assert_array_equal(np.isfinite(held_out).all(axis=1), tested)
    assert np.isfinite(model.predict(X)).all()


def test_a_study_model_gives_intervals_and_the_whole_blends_mean_slopes():
    X, Y = cohort(2200, missing=0.1)
    X = pd.DataFrame(X, columns=list("abcdefghijkl"))
    settings = {"covariates": "l", "fas_params": QUICK}
    model = StudyModel("blend", **settings).fit(X[:200], Y[:200])
    lower, upper = model.predict_interval(X[200:])
    inside = ((lower <= Y[200:]) & (Y[200:] <= upper))[~np.isnan(Y[200:])]
    assert 0.86 < inside.mean() < 0.94
    rows, scale = X[:200].to_numpy(), X[:200].std(ddof=0).to_numpy() / np.nanstd(Y[:200, 0])
    moved = [model.estimator_.predict(rows + step) for step in 0.2 * np.r_[np.eye(12), -np.eye(12)]]
    slopes = np.mean(np.subtract(moved[:12], moved[12:]), axis=1)[:, 0] / 0.4
    assert_allclose(model.standardized_coef_[0], slopes * scale, atol=0.02)


def test_a_part_that_does_not_converge_is_reported():
    with pytest.warns(ConvergenceWarning):
        model = blend(fas_params={"max_iter": 1, "lambda1s": 3}).fit(*cohort())
    assert not model.converged_


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"fas_params": {"cv": 3}}, "key of fas_params"),
        ({"fas_params": [1]}, "must be a dict"),
        ({"graph": "other"}, "graph must be"),
        ({"covariates": ["age"]}, "Covariate 'age'"),
        ({"graph": "bilateral"}, "names of the columns"),
        ({"components": ["lasso"]}, "Each of components"),
        ({"components": []}, "components is empty"),
        ({"cv": 1}, "at least 2 folds"),
    ],
)
def test_bad_settings_are_named_and_leave_no_model(settings, message):
    X, Y = cohort()
    model = blend(**settings)
    with pytest.raises(ValueError, match=message):
        model.fit(X, Y)
    with pytest.raises(NotFittedError):
        model.predict(X)


def test_an_odd_row_cannot_take_a_linear_part_far_outside_the_scores():
    rng = np.random.default_rng(0)
    common, contrast = rng.normal(size=(2, 200))
    X = np.column_stack([common + contrast / 100, common - contrast / 100])
    model, odd = BlendCV().fit(X, contrast), np.array([[1.0, -1.0], [-1.0, 1.0]])
    assert np.abs(model.linear_.predict(odd)).min() > 10 * np.ptp(contrast)
    parts = model.predict_parts(odd)
    assert np.abs(parts).max() <= np.abs(contrast).max() + np.ptp(contrast) / 2
    assert not np.isin(contrast, model.limits_).any()
    np.testing.assert_allclose(model.predict(odd), parts[:, 0] @ model.weights_)


def test_many_unlike_scans_of_one_person_never_fill_a_pool():
    rng = np.random.default_rng(0)
    persons = np.arange(25).repeat(12)
    X = pd.DataFrame(rng.normal(size=(300, 20)), index=[f"P{k}" for k in persons])
    blend = StudyModel("blend").fit(X, X[0] + rng.normal(size=300)).estimator_
    # Two pools give the centre and three landmarks each.
    assert {len(part.expansion.vectors) for part in blend.parts_[2:]} == {7}
