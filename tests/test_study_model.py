from dataclasses import astuple

import numpy as np
import pytest
from sklearn.linear_model import Ridge
from sklearn.model_selection import KFold, cross_val_predict
from sklearn.utils.estimator_checks import parametrize_with_checks

from fasmtfl import FASMTFL, FASMTFLCV, StudyModel, evaluate, load_model, make_cohort, save_model
from fasmtfl.core.shared import Shared
from fasmtfl.study.baselines import CovariateRegression
from fasmtfl.study.biomarkers import graph_additions
from fasmtfl.study.calibration import conformal_quantiles, votes
from fasmtfl.study.inputs import check_study
from fasmtfl.study.models import MODELS


@pytest.fixture(scope="module")
def cohort():
    return make_cohort(2400, 24, 2, missing=0.1)


@pytest.mark.parametrize("name", MODELS)
def test_every_model_has_intervals_that_cover_and_can_be_saved(cohort, name, tmp_path):
    X = cohort.X.mask(np.random.default_rng(0).random(cohort.X.shape) < 0.01)
    model = StudyModel(name, covariates=[X.columns[0]], cv=3).fit(X[:200], cohort.Y[:200])
    lower, upper = model.predict_interval(X[200:])
    Y = cohort.Y[200:]
    assert 0.85 < ((lower <= Y) & (upper >= Y)).to_numpy().sum() / Y.count().sum() < 0.96
    assert (model.predict_interval(X[200:], 0.5)[0] >= lower).all()
    save_model(model, tmp_path / "model")
    np.testing.assert_array_equal(
        load_model(tmp_path / "model").predict_interval(X[200:])[0], lower
    )


def test_it_predicts_as_in_a_fold_of_evaluate(cohort):
    X, Y = cohort.X[:100].copy(), cohort.Y[:100]
    X.iloc[::7, 2] = np.nan
    fold = (np.arange(80), np.arange(80, 100))
    expected = evaluate(X, Y, models=["blend"], cv=[fold]).predictions.predicted
    for level in (0.9, None):
        model = StudyModel(level=level).fit(X[:80], Y[:80])
        np.testing.assert_allclose(model.predict(X[80:]).T.ravel(), expected)
    assert X.iloc[::7, 2].isna().all()
    with pytest.raises(ValueError, match="level=None"):
        model.predict_interval(X)


def test_an_own_regressors_width_is_an_order_statistic_of_out_of_fold_residuals(cohort):
    X, y = cohort.X[:99].to_numpy(), cohort.X.iloc[:99, 5].to_numpy()
    model = StudyModel(CovariateRegression(covariates=[0, 1]), level=0.925).fit(X, y)
    cv = KFold(5, shuffle=True, random_state=0)
    sizes = np.sort(abs(y - cross_val_predict(CovariateRegression(covariates=[0, 1]), X, y, cv=cv)))
    for level, rank in [(None, 93), (0.9, 90), (0.893, 90), (0.99, 99)]:
        upper = model.predict_interval(X[:1], level)[1]
        assert upper - model.predict(X[:1]) == pytest.approx([sizes[rank - 1]])
    assert model.predict_interval(X[:1], 0.995)[1] == np.inf
    for level in (0, 1, 90, 0.9999):
        with pytest.raises(ValueError, match="level"):
            model.predict_interval(X, level)


def test_a_subject_with_many_visits_has_one_vote():
    sizes, levels = np.arange(20.0), np.array([0.5, 0.9, 0.99])
    units = np.r_[np.zeros(50, dtype=int), np.arange(20)]
    assert conformal_quantiles(sizes[units], votes(units), levels).tolist() == [10, 18, np.inf]


@pytest.mark.parametrize("name", ["fas", "lasso", "ridge", "rvm"])
def test_a_linear_model_holds_nothing_per_subject(cohort, name, tmp_path):
    model = StudyModel(name, cv=3).fit(cohort.X[:601], cohort.Y[:601])
    assert model.estimator_.cv.get_n_splits() == 3
    save_model(model, tmp_path / "model")
    with np.load(tmp_path / "model") as file:
        assert max(file[key].size for key in file if key.startswith("arrays")) < 1000
        assert not any(601 in file[key].shape for key in file if key.startswith("arrays"))


def test_biomarkers_are_ranked_standardised_weights(cohort):
    X, Y = cohort.X.assign(age=np.arange(2400) % 30), cohort.Y.fillna(cohort.Y.mean())
    model = StudyModel("fas", covariates=["age"], level=None).fit(X, Y)
    table = model.biomarkers()
    assert list(table) == [
        *["feature", "importance", "weight_ADAS", "weight_MMSE", "brought_in_by", "edge"]
    ]
    assert set(table.feature) == set(cohort.X)
    assert table.importance.is_monotonic_decreasing
    assert set(table.feature[:5]) <= set(cohort.biomarkers)
    expected = model.estimator_.coef_[0] * X.std() / Y.ADAS.std()
    np.testing.assert_allclose(table.weight_ADAS, expected[table.feature], rtol=0.02)
    with pytest.raises(ValueError, match="no feature weights"):
        StudyModel(Ridge(), level=None).fit(X[:50], Y[:50]).biomarkers()


def test_the_graph_brings_in_neighbours_of_a_feature_that_matters():
    rng = np.random.default_rng(1)
    X = rng.normal(size=(150, 20))
    X[:, 1:6] = (X[:, :1] + 0.3 * X[:, 1:6]) * [1, -1, 1, -1, 1]
    Y = X[:, :1] + 0.5 * rng.normal(size=(150, 2))
    model = FASMTFLCV([20], [2000], [0]).fit(X, Y)
    columns, neighbours, edges = astuple(graph_additions(model, check_study(X, Y), Shared()))
    plain = FASMTFL(20, 0).fit(X, Y).coef_.any(axis=0)
    assert columns.tolist() == np.flatnonzero(model.coef_.any(axis=0) & ~plain).tolist() != []
    assert plain[neighbours].all()
    np.testing.assert_allclose(edges, np.corrcoef(X.T)[columns, neighbours])


@parametrize_with_checks([StudyModel("mtfl", cv=2)])
def test_study_model_passes_scikit_learns_checks(estimator, check):
    check(estimator)
