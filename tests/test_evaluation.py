import numpy as np
import pandas as pd
import pytest
from joblib import parallel_config
from joblib.parallel import ThreadingBackend
from scipy import stats
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.compose import TransformedTargetRegressor
from sklearn.ensemble import VotingRegressor
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LassoCV, LinearRegression, MultiTaskLasso, Ridge
from sklearn.model_selection import GridSearchCV, KFold, LeaveOneOut, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVR
from sklearn.utils.estimator_checks import parametrize_with_checks

from fasmtfl import (
    FASMTFL,
    StudyModel,
    analyze,
    compare_models,
    evaluate,
    load_cohort,
    make_cohort,
    write_results,
)
from fasmtfl.study.baselines import CovariateRegression, SeparateLassoCV
from fasmtfl.study.inputs import check_study
from fasmtfl.study.models import DEFAULT_MODELS, MODELS

QUICK = {"cv": 3, "inner_cv": 3}


@pytest.fixture(scope="module")
def cohort():
    return make_cohort(90, 24, 2, missing=0.15)


@pytest.fixture(scope="module")
def gappy(cohort):
    return cohort.X.mask(np.random.default_rng(0).random(cohort.X.shape) < 0.03)


@pytest.fixture(scope="module")
def result(cohort, gappy):
    return evaluate(gappy, cohort.Y, cv=4, inner_cv=3)


def predicted(result, model, like):
    rows = result.predictions[result.predictions.model == model]
    return rows.pivot(index="id", columns="score", values="predicted").loc[like.index, like.columns]


def test_every_model_predicts_every_cell_once_on_the_same_folds(cohort, gappy, result):
    table = result.predictions
    assert list(table) == ["id", "fold", "model", "score", "observed", "predicted"]
    assert len(table) == cohort.Y.size * len(DEFAULT_MODELS)
    assert (table.groupby("id").fold.nunique() == 1).all()
    assert np.isfinite(table.predicted).all()
    observed = table[table.model == "fas"].pivot(index="id", columns="score", values="observed")
    np.testing.assert_array_equal(observed.loc[cohort.Y.index, cohort.Y.columns], cohort.Y)
    assert result.imputed.to_dict() == {k: n for k, n in gappy.isna().sum().items() if n}
    assert result.settings["observed"] == cohort.Y.count().to_dict()
    assert (result.chosen.query("model == 'mtfl'")[["lambda2", "ridge"]] == 0).all(axis=None)
    assert len(result.chosen.query("model == 'lasso' and lambda1 > 0")) == 4 * 2


def test_metrics_follow_from_the_predictions(cohort, result):
    cells = result.predictions.query("model == 'ridge'").dropna()
    adas = cells[cells.score == "ADAS"]
    r = [part.observed.corr(part.predicted) for _, part in adas.groupby("fold")]
    table = result.metrics.set_index(["model", "score", "metric"]).sort_index()
    expected = [np.mean(r), np.std(r, ddof=1), adas.observed.corr(adas.predicted), len(adas), 4]
    np.testing.assert_allclose(table.loc["ridge", "ADAS", "CC"][:5], expected)
    errors = (cells.observed - cells.predicted) ** 2 / cells.score.map(cohort.Y.var(ddof=0))
    assert table.loc["ridge", "all", "nMSE"]["mean"] == pytest.approx(
        errors.groupby(cells.fold).mean().mean()
    )
    assert result.summary().loc["ridge", ("CC", "ADAS")] == "{:.3f} ({:.3f})".format(*expected)
    assert list(result.summary("error")) == ["ADAS", "MMSE", "nMSE", "nMSE_sd"]
    assert result.summary("correlation").loc["covariates", "wR"] == "0.000 (0.000)"


@pytest.mark.parametrize("model", MODELS)
def test_no_test_row_reaches_another_rows_prediction(cohort, gappy, model):
    train, test = np.arange(70), np.arange(70, 90)
    X, Y = gappy.copy(), cohort.Y.copy()
    X.iloc[test[0], :3] = np.nan
    options = {"models": [model], "cv": [(train, test)], "inner_cv": 3, "covariates": [1]}
    before = evaluate(X, Y, **options).predictions
    X.iloc[test[1:]] = X.iloc[test[1:]] * 40 + 7
    X.iloc[test[1], 10:] = np.nan
    Y.iloc[test] = -100 * Y.iloc[test[::-1]].to_numpy()
    after = evaluate(X, Y, **options).predictions
    kept = before.id == X.index[test[0]]
    np.testing.assert_allclose(after.predicted[kept], before.predicted[kept], rtol=1e-9)


def test_noise_with_repeated_subjects_is_not_predicted():
    noise = make_cohort(60, 80, 2, signal="none", visits=3)
    options = {"models": ["fas", "ridge", "kernel_ridge"], "cv": 5, "inner_cv": 3}
    grouped = evaluate(noise.X, noise.Y, **options)
    assert (grouped.predictions.groupby("id").fold.nunique() == 1).all()
    # Ungrouped inner folds would choose a model that memorises subjects, far below zero.
    assert grouped.metrics.query("metric == 'R2'").pooled.between(-0.2, 0.05).all()
    split = KFold(5, shuffle=True, random_state=0)
    leaky = evaluate(noise.X.to_numpy(), noise.Y.to_numpy(), models={"own": Ridge()}, cv=split)
    assert (leaky.metrics.query("metric == 'R2'").pooled > 0.3).all()


def test_groups_and_repeated_ids_are_joined():
    X = pd.DataFrame(np.eye(6), index=list("aabcde"))
    assert check_study(X, np.arange(6), groups=[1, 2, 2, 3, 3, 4]).groups.tolist() == [
        *[0, 0, 0, 1, 1, 2]
    ]
    X.index = pd.MultiIndex.from_product([list("abc"), ["bl", "m12"]])
    assert check_study(X, np.arange(6)).groups.tolist() == [0, 0, 1, 1, 2, 2]
    ids = evaluate(X, np.arange(6), models="covariates", cv=3).predictions.id
    assert set(ids) == set(X.index)


def test_folds_and_imputation_match_scikit_learn(cohort, gappy):
    Y = cohort.Y.fillna(20)
    result = evaluate(gappy, Y, models={"own": Ridge(3)}, cv=4, random_state=5)
    peer, cv = make_pipeline(SimpleImputer(), Ridge(3)), KFold(4, shuffle=True, random_state=5)
    expected = cross_val_predict(peer, gappy, Y, cv=cv)
    np.testing.assert_allclose(predicted(result, "own", Y), expected, rtol=1e-6)


def test_the_covariates_estimator_is_least_squares(cohort):
    Y, covariates = cohort.Y.fillna(20), list(cohort.X.columns[:3])
    found = CovariateRegression(covariates=covariates).fit(cohort.X, Y).predict(cohort.X)
    Z = cohort.X[covariates]
    np.testing.assert_allclose(found, LinearRegression().fit(Z, Y).predict(Z))


def test_few_groups_give_fewer_inner_folds(cohort):
    result = evaluate(cohort.X, cohort.Y, models=["ridge"], groups=np.arange(90) % 3, cv=3)
    assert result.settings["inner_cv"] == 2


def test_a_users_regressors_get_missing_scores_names_and_grouped_inner_folds():
    visits = make_cohort(30, 12, 2, visits=2, missing=0.1)
    seen = []

    class Spy(RegressorMixin, BaseEstimator):
        def __init__(self, cv=None):
            self.cv = cv

        def fit(self, X, y):
            seen.extend(set(X.subject[a]) & set(X.subject[b]) for a, b in self.cv)
            self.mean_ = y.mean()
            return self

        def predict(self, X):
            return np.full(len(X), self.mean_)

    X = visits.X.assign(subject=np.arange(60) // 2)
    models = {
        "spy": make_pipeline("passthrough", Spy()),
        "svr": SVR(),
        "multi": MultiTaskLasso(1e3),
        "fixed": FASMTFL(covariates=["subject"]),
    }
    result = evaluate(X, visits.Y, models=models, **QUICK)
    assert np.isfinite(result.predictions.predicted).all()
    assert seen == [set()] * (3 * 3 * 2)


def test_a_given_grid_reaches_fas_and_leaves_mtfl_plain(cohort):
    grid = {"lambda1s": [7], "lambda2s": [3], "ridges": [2]}
    chosen = evaluate(cohort.X, cohort.Y, models=["fas", "mtfl"], fas_params=grid, **QUICK).chosen
    rows = chosen[["lambda1", "lambda2", "ridge"]].drop_duplicates()
    assert rows.to_numpy().tolist() == [[7, 3, 2], [7, 0, 0]]


def test_constant_scores_are_predicted_by_their_mean_and_named(cohort):
    Y = cohort.Y.assign(flat=0.1, rare=np.r_[np.zeros(89), 1])
    result = evaluate(cohort.X, Y, **QUICK)
    np.testing.assert_allclose(result.predictions.query("score == 'flat'").predicted, 0.1)
    assert set(result.summary()["CC", "flat"]) == {"undefined"}
    assert result.metrics.query("score == 'all'")["mean"].notna().all()
    assert result.warnings[0].startswith("flat is constant")
    assert "rare is constant in 2 of 3 test folds" in result.warnings[1]


def test_an_empty_model_is_scored_on_its_real_predictions(cohort):
    result = evaluate(cohort.X, cohort.Y, models={"empty": FASMTFL(1e9), "mean": "covariates"})
    np.testing.assert_allclose(*(predicted(result, m, cohort.Y) for m in ("empty", "mean")))
    assert compare_models(result).loc[0, ["difference", "p_value"]].tolist() == [0, 1]


def test_leave_one_out_falls_back_on_the_pooled_correlation(cohort):
    result = evaluate(cohort.X[:20], cohort.Y[:20], models={"ridge": Ridge()}, cv=LeaveOneOut())
    assert result.summary().loc["ridge", ("CC", "ADAS")].endswith("(pooled)")


def test_columns_without_information_in_training_change_nothing(cohort):
    train, test = np.arange(70), np.arange(70, 90)
    unseen = np.r_[np.full(70, np.nan), np.arange(20) * 1e3]
    X = cohort.X.assign(unseen=unseen, flat=np.where(cohort.Y.ADAS > 20, np.nan, 0.1))
    options = {"models": ["ridge", "kernel_ridge"], "cv": [(train, test)]}
    with_them, without = (evaluate(x, cohort.Y, **options).predictions for x in (X, cohort.X))
    np.testing.assert_allclose(with_them.predicted, without.predicted)


def test_threads_types_and_memory_order_change_nothing(cohort, gappy):
    X, Y = gappy.to_numpy(dtype=np.float32), cohort.Y.to_numpy()
    options = {"models": ["mtfl", "ridge"], "repeats": 2, **QUICK}
    expected = evaluate(np.array(X, dtype=float, order="C"), Y, **options).predictions
    assert expected.fold.nunique() == 6
    X = np.asfortranarray(X)
    X.flags.writeable = False
    serial = evaluate(X, Y, **options).predictions
    np.testing.assert_allclose(serial.predicted, expected.predicted, rtol=1e-5)
    assert evaluate(X, Y, n_jobs=2, **options).predictions.equals(serial)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_a_fit_that_does_not_converge_is_reported(cohort):
    result = evaluate(cohort.X, cohort.Y, models={"hasty": FASMTFL(1, 50, max_iter=1)}, **QUICK)
    assert result.warnings == ["hasty did not converge in 3 of 3 folds."]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda X, Y: {"X": X.assign(bad=np.inf)}, "'bad' contains infinity"),
        (lambda X, Y: {"Y": Y[:-1]}, "90 rows but y has 89"),
        (lambda X, Y: {"Y": Y[::-1]}, "another order"),
        (lambda X, Y: {"Y": Y.assign(ADAS=np.nan)}, "'ADAS' has no values"),
        (lambda X, Y: {"Y": Y.assign(ADAS=[1] + [np.nan] * 89)}, "'ADAS' has too few"),
        (lambda X, Y: {"Y": Y[["MMSE", "MMSE"]]}, "'MMSE'"),
        (lambda X, Y: {"groups": np.arange(90) % 3}, "only 3 groups"),
        (lambda X, Y: {"models": ["fast"]}, "one of 'fas'"),
        (lambda X, Y: {"fas_params": {"cv": 3}}, "key of fas_params"),
        (lambda X, Y: {"fas_params": {"penalty": "l0"}}, "penalty must be"),
        (lambda X, Y: {"models": []}, "models is empty"),
        (lambda X, Y: {"covariates": ["age"]}, "'age' is not one of"),
        (lambda X, Y: {"cv": KFold(3), "repeats": 2}, "number of folds"),
        (lambda X, Y: {"cv": [(np.arange(90), np.arange(9))]}, "both training and test"),
    ],
)
def test_bad_input_is_named(cohort, change, message):
    with pytest.raises(ValueError, match=message):
        evaluate(**{"X": cohort.X, "Y": cohort.Y, **change(cohort.X, cohort.Y)})


def test_comparison_is_the_corrected_resampled_t_test(result):
    table = compare_models(result, "covariates", level=0.9).set_index("model")
    errors = result.fold_metrics.query("metric == 'nMSE'").pivot(
        index="fold", columns="model", values="value"
    )
    differences = errors.ridge - errors.covariates
    error = differences.std() * np.sqrt(1 / 4 + np.mean([23 / 67, 22 / 68]))
    expected = stats.t.interval(0.9, 3, differences.mean(), error)
    np.testing.assert_allclose(table.loc["ridge", ["lower", "upper"]].tolist(), expected)
    assert table.p_value.ridge == pytest.approx(2 * stats.t.sf(abs(differences.mean()) / error, 3))
    assert table.p_corrected.min() == pytest.approx(min(1, len(table) * table.p_value.min()))
    assert (table.p_corrected >= table.p_value).all()
    n = len(DEFAULT_MODELS)
    assert len(compare_models(result, metric="rMSE")) == n * (n - 1) // 2 * 2
    with pytest.raises(ValueError, match="reference must be one of"):
        compare_models(result, "rvm")


def test_separate_lasso_predicts_like_scikit_learns():
    cohort = make_cohort(300, 30, 2)
    X = ((cohort.X - cohort.X.mean()) / cohort.X.std()).to_numpy()
    ours = SeparateLassoCV().fit(X, cohort.Y.to_numpy()).predict(X)
    for k, score in enumerate(cohort.Y):
        peer = LassoCV(eps=0.01).fit(X, cohort.Y[score]).predict(X)
        assert np.std(ours[:, k] - peer) < 0.05 * cohort.Y[score].std()


@parametrize_with_checks([CovariateRegression(covariates=[0]), SeparateLassoCV(cv=2)])
def test_baselines_pass_scikit_learns_checks(estimator, check):
    check(estimator)


def test_stroke_regions_reach_the_expected_correlations(real_data):
    folder = real_data / "stroke"
    targets = ["nihss", "gs_rankin_6isdeath"]
    stroke = load_cohort([folder / "regions.csv"], [folder / "participants.tsv"], targets=targets)
    r = evaluate(stroke.X, stroke.Y, models=["fas"], repeats=3).metrics.query("metric == 'CC'")
    assert (r[["mean", "pooled"]].min(axis=1) >= [0.46, 0.39]).all()


def test_a_wrapped_tuner_gets_folds_of_whole_groups():
    visits, sizes = make_cohort(30, 6, 1, visits=3), []

    class Spy(Ridge):
        def fit(self, X, y):
            sizes.extend(X.subject.value_counts())
            return super().fit(X, y)

    search = GridSearchCV(Spy(), {"alpha": [1e3]}, cv=4)
    models = {
        "wrapped": TransformedTargetRegressor(search),
        "vote": VotingRegressor([("a", search)]),
    }
    evaluate(visits.X.assign(subject=np.arange(90) // 3), visits.Y, models=models, cv=3)
    assert set(sizes) == {3}


@pytest.mark.parametrize("name", ["ridge", "lasso"])
def test_a_study_model_is_a_model_of_a_grouped_evaluation(cohort, name):
    models = {"own": StudyModel(name), "named": name}
    result = evaluate(cohort.X, cohort.Y, models=models, groups=np.arange(90) // 2, cv=3)
    np.testing.assert_allclose(*(predicted(result, label, cohort.Y) for label in models))


def test_a_backend_that_cannot_stream_results_works(cohort):
    class Batched(ThreadingBackend):
        supports_return_generator = False

    options = {"models": ["ridge"], **QUICK}
    with parallel_config(backend=Batched(), n_jobs=2):
        found = evaluate(cohort.X, cohort.Y, **options)
    assert found.predictions.equals(evaluate(cohort.X, cohort.Y, **options).predictions)


def test_analyze_takes_what_evaluate_takes(cohort, tmp_path):
    models = {"MTFL": "mtfl", "blend": Ridge(1e4), "a/b": FASMTFL()}
    options = {"models": models, "fas_params": {"eps": 0.1}, **QUICK}
    analysis = analyze(cohort, **options)
    expected = evaluate(cohort.X, cohort.Y, **options).predictions
    assert analysis.evaluation.predictions[: len(expected)].equals(expected)
    assert list(analysis.fits) == list(models)
    assert "report.html" in write_results(analysis, tmp_path / "results")
    with pytest.raises(ValueError, match="is the baseline's"):
        analyze(cohort, models={"covariates": Ridge()})
