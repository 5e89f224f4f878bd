"""Analyses of a whole cohort, and rows that repeat under other ids. The data is simulated."""

import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import KFold

from fasmtfl import (
    StudyModel,
    correlation_maps,
    evaluate,
    load_cohort,
    make_cohort,
    permutation_test,
    stability_selection,
)
from fasmtfl.study.inputs import check_study
from fasmtfl.study.verdict import judge

QUICK = {"models": ["ridge", "covariates"], "cv": 4, "inner_cv": 3}


@pytest.fixture
def table(tmp_path):
    simulated, rows = make_cohort(60, 12, 2), np.arange(60)
    more = {"age": 60 + rows % 17, "family": rows // 3}
    simulated.X.join(simulated.Y).assign(**more).to_csv(tmp_path / "table.csv")
    return tmp_path / "table.csv"


@pytest.mark.parametrize(
    "analysis",
    [
        lambda *data, **given: evaluate(*data, **given, **QUICK).predictions,
        lambda *data, **given: correlation_maps(*data, **given).t,
        lambda *data, **given: stability_selection(*data, **given, n_subsamples=4).table,
        lambda *data, **given: (
            permutation_test(*data, **given, model="ridge", n_permutations=3).null
        ),
    ],
)
def test_a_cohort_brings_its_covariates_and_groups(table, analysis):
    cohort = load_cohort(table, targets="ADAS,MMSE", covariates="age", groups="family")
    spelled_out = analysis(cohort.X, cohort.Y, covariates=["age"], groups=cohort.groups)
    pd.testing.assert_frame_equal(analysis(cohort), spelled_out)
    with pytest.warns(UserWarning, match="covariates and groups"):
        assert not analysis(cohort.X, cohort.Y).equals(spelled_out)
    with pytest.raises(ValueError, match="no Y"):
        analysis(cohort, cohort.Y)
    with pytest.raises(ValueError, match="no scores"):
        analysis(load_cohort(table, targets=None))


def test_a_study_model_takes_a_cohort(table):
    cohort = load_cohort(table, targets="ADAS,MMSE", covariates="age", groups="family")
    spelled_out = StudyModel("ridge", covariates=["age"]).fit(cohort.X, cohort.Y, cohort.groups)
    np.testing.assert_array_equal(
        StudyModel("ridge").fit(cohort).predict(cohort.X), spelled_out.predict(cohort.X)
    )


def test_predictions_name_the_visit_and_people_are_counted(table):
    rows = pd.read_csv(table)
    rows.iloc[:, 0] = [f"sub-{row // 2}_ses-{row % 2 + 1}" for row in range(60)]
    rows.to_csv(table, index=False)
    result = evaluate(load_cohort(table, targets="MMSE"), **QUICK)
    assert list(result.predictions)[:2] == ["id", "visit"]
    assert (result.predictions.visit.astype(str) == result.predictions.id.str[-1]).all()
    assert result.settings["n_people"] == 30


def repeated_noise(seed, jitter):
    noise, rng = make_cohort(100, 80, 1, signal="none", seed=seed), np.random.default_rng(seed)
    rows = np.r_[np.arange(100), np.arange(30)]
    X = noise.X.to_numpy()[rows]
    return X + jitter * X.std(axis=0) * rng.normal(size=X.shape), noise.Y.to_numpy()[rows]


@pytest.mark.parametrize("jitter", [0, 0.2])
def test_copies_stay_in_one_fold_and_are_no_finding(jitter):
    results = [evaluate(*repeated_noise(seed, jitter), **QUICK) for seed in range(8)]
    for result in results:
        folds = result.predictions.groupby("id").fold.first().to_numpy()
        assert (folds[:30] == folds[100:]).all()
        assert "stays in one fold" in " ".join(result.warnings)
    assert sum(judge(result).found for result in results) <= 1


def test_given_folds_that_split_copies_are_kept_and_named():
    result = evaluate(*repeated_noise(0, 0), **QUICK | {"cv": KFold(4)})
    assert "flatters" in result.warnings[0]


@pytest.mark.parametrize("visits", [1, 3])
@pytest.mark.parametrize("n_features", [3, 20, 200])
def test_different_people_are_seldom_linked(n_features, visits):
    cohorts = [make_cohort(150, n_features, 1, visits=visits, seed=seed) for seed in range(10)]
    assert sum(bool(check_study(cohort).copies) for cohort in cohorts) <= 1


def test_visits_without_ids_become_people_and_no_chain():
    for seed in range(5):
        X = make_cohort(60, 100, 1, visits=3, seed=seed).X.to_numpy()
        sizes = np.bincount(check_study(X, np.arange(180)).units)
        assert 54 <= len(sizes) <= 60
        assert sizes.max() <= 6
