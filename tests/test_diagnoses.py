"""Targets with two values or ordered levels, and the probability of passing a cut."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm
from site_inputs import QUICK, in_empty_folder, read, said, simulate  # noqa: F401
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.metrics import brier_score_loss, roc_auc_score
from sklearn.model_selection import PredefinedSplit, cross_val_predict

from fasmtfl import StudyModel, evaluate, load_new_subjects, metrics
from fasmtfl.core.agreement import concordance


@pytest.fixture
def table():
    return simulate((200,))


@pytest.mark.parametrize(
    ("event", "other", "positive"),
    [
        ("AD", "CN", None),
        ("AD", "CN", "dx=ad"),
        ("CN", "AD", {"DX": "CN"}),
        ("patient", "Control", None),
        ("Demented", "Nondemented", None),
        ("yes", "No", None),
        ("TRUE", "FALSE", None),
        (2, 1, None),
        (1, 2, "1"),
        (0.5, 0, None),
    ],
)
def test_two_values_become_an_event(table, event, other, positive):
    expected = table.dx.map({"AD": 1.0, "CN": 0.0}).mask(table.index.str.endswith("7"))
    cohort = read(
        table.assign(dx=expected.map({1: event, 0: other})),
        targets="dx,y" if positive != "1" else "dx",
        positive=positive,
    )
    np.testing.assert_array_equal(cohort.Y.dx, expected[cohort.Y.index])
    assert event == "TRUE" or f"probability of {event} against {other}" in said(cohort)


def test_more_words_need_an_event_or_an_order(table):
    table["dx"] = np.resize(["CN", "MCI", "AD", " ad"], 200)
    with pytest.raises(ValueError, match=r"--positive.*--recode"):
        read(table, targets="dx")
    assert read(table, targets="dx", positive="dx=AD,MCI").Y.dx[:4].tolist() == [0, 1, 1, 1]
    assert read(table, targets="dx", recode="dx:CN=0,MCI=1,AD=2").Y.dx[:4].tolist() == [0, 1, 2, 2]


@pytest.mark.parametrize(
    ("positive", "message"),
    [
        ("dx=Dementia", "of the values of 'dx': AD, CN"),
        ("dx=AD,CN", "but not all"),
        ("sex=F", "not one of the targets"),
        ("AD", "TARGET=EVENT"),
    ],
)
def test_a_wrong_event_is_refused(table, positive, message):
    with pytest.raises(ValueError, match=message):
        read(table, targets="dx,y", positive=positive)


@pytest.mark.parametrize("word", ["Unknown", "-4", "?"])
def test_a_word_for_no_value_is_never_the_other_side(table, word):
    table.iloc[0, table.columns.get_loc("dx")] = word
    with pytest.raises(ValueError, match="--missing"):
        read(table, targets="dx", positive="dx=AD")
    assert len(read(table, targets="dx", missing=[word]).Y) == 199


def test_a_diagnosis_is_not_taken_from_another_visit(table):
    rows = pd.concat([table.assign(visit="bl"), table.assign(visit="m12", dx=None)])
    assert read(rows, targets="dx,y").Y.dx.count() == 200


def test_new_scores_must_use_the_models_words(table):
    recipe = read(table, targets="dx").recipe
    table.replace({"dx": {"AD": "Dementia"}}).to_csv("new.csv")
    with pytest.raises(ValueError, match="the model knows AD against CN"):
        load_new_subjects(recipe, "new.csv", with_scores=True)
    new = load_new_subjects(recipe, "new.csv", with_scores=True, positive="dx=Dementia")
    np.testing.assert_array_equal(new.Y.dx, table.dx == "AD")


def test_probabilities_their_metrics_and_their_folds(table):
    table["dx"] = np.where(table.y > table.y.quantile(0.85), "AD", "CN")
    result = evaluate(read(table, targets="dx,y"), models=["blend"], cv=10, inner_cv=3)
    cells = result.predictions_of("blend", "dx")
    assert cells.predicted.between(0, 1, inclusive="neither").all()
    assert cells.groupby("fold")["observed"].sum().tolist() == [3] * 10
    found = result.metrics.query("score == 'dx'").set_index("metric").pooled
    assert found["AUC"] == pytest.approx(roc_auc_score(cells.observed, cells.predicted))
    assert found["Brier"] == pytest.approx(brier_score_loss(cells.observed, cells.predicted))
    X, folds = table.filter(like="roi").loc[cells.id], PredefinedSplit(cells.fold)
    peer = cross_val_predict(
        LogisticRegression(), X, cells.observed, cv=folds, method="predict_proba"
    )
    assert found["AUC"] >= roc_auc_score(cells.observed, peer[:, 1])
    assert "AUC" not in set(result.metrics.query("score == 'y'").metric)


def test_the_auc_counts_ties_weights_and_strata():
    rng = np.random.default_rng(0)
    y, p, strata = rng.integers(0, [[2], [5], [3]], (3, 90))
    weights = rng.integers(0, 4, (90, 2)).astype(float)
    expected = [roc_auc_score(y, p, sample_weight=own) for own in weights.T]
    np.testing.assert_allclose(concordance(y, p, weights), expected)
    pairs = (y[:, None] > y) & (strata[:, None] == strata)
    within = ((np.sign(p[:, None] - p) + 1) / 2)[pairs].mean()
    assert concordance(y, p, strata=strata) == pytest.approx(within)
    assert metrics.auc(np.append(y, np.nan), np.append(p, 9)) == pytest.approx(roc_auc_score(y, p))


def test_an_ordinal_score_is_tested_at_each_level(table):
    result = evaluate(read(table, targets="grade"), models=["ridge"], **QUICK)
    assert set(result.predictions.score) == {"grade"}
    assert (pd.crosstab(result.predictions.fold, result.predictions.observed) == 10).all(axis=None)
    chances = result.cut_predictions.pivot(index="id", columns="score", values="predicted")
    assert list(chances) == [f"grade_above_{level}" for level in range(4)]
    assert (np.diff(chances) < 0).all()
    found = result.cut_metrics.query("score == 'grade_above_2' and metric == 'AUC'").value.item()
    assert found == pytest.approx(
        roc_auc_score(table.grade > 2, chances.grade_above_2[table.index])
    )


@pytest.mark.parametrize("rounded", [False, True])
def test_the_chance_of_passing_a_cut_is_close_to_the_truth(rounded):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(3000, 2))
    y = 20 + 2 * X[:, 0] + rng.normal(0, 2, 3000)
    model = StudyModel("ridge").fit(X, pd.Series(y.round() if rounded else y, name="mmse"))
    found = model.predict_probability(X, above="mmse=21,999", below={"MMSE": 21})
    half = 0.5 * rounded
    assert np.abs(found.mmse_above_21 - norm.sf(21 + half, 20 + 2 * X[:, 0], 2)).mean() < 0.025
    assert np.abs(found.mmse_below_21 - norm.cdf(21 - half, 20 + 2 * X[:, 0], 2)).mean() < 0.025
    assert not found.mmse_above_999.any()


def test_all_cuts_between_two_levels_are_one(table):
    cohort = read(
        table.assign(cdr=table.grade.map({0: 0, 1: 0.5, 2: 1, 3: 2, 4: 3})), targets="cdr"
    )
    found = StudyModel("ridge").fit(cohort).predict_probability(cohort.X, "1,1.9,3", "2,0")
    np.testing.assert_allclose(found["cdr_above_1"], found["cdr_above_1.9"])
    np.testing.assert_allclose(found.cdr_above_1 + found.cdr_below_2, 1)
    assert found.cdr_above_1.mean() == pytest.approx(0.4, abs=0.02)
    assert not found[["cdr_above_3", "cdr_below_0"]].any(axis=None)


def test_cuts_that_cannot_be_given_are_refused(table):
    cohort = read(table, targets="y,grade")
    for cut, message in [("2", "SCORE=VALUE"), ("age=2", "among y, grade"), ("y=high", "a number")]:
        with pytest.raises(ValueError, match=message):
            evaluate(cohort, above=cut)
    with pytest.raises(ValueError, match="no probabilities"):
        StudyModel(LinearRegression()).fit(cohort).predict_probability(cohort.X, "y=2")
