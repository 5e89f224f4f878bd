"""A saved model on a new cohort, intervals for metrics, and the pages that show them."""

from fnmatch import fnmatchcase
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import root
from scipy.special import expit, logit
from site_inputs import QUICK, in_empty_folder, read, said, simulate  # noqa: F401
from sklearn import metrics
from sklearn.linear_model import LinearRegression

from fasmtfl import (
    FASMTFL,
    StudyModel,
    evaluate,
    load_model,
    load_new_subjects,
    make_cohort,
    validate,
    write_report,
)
from fasmtfl.analysis import fit_cohort
from fasmtfl.cli import main
from fasmtfl.report.folder import RESULT_FILES
from fasmtfl.report.participants import characteristics, flow
from fasmtfl.report.validation_answer import validation_answer

STROKE = {"features": "regions.csv", "scores": "participants.tsv"}
TABLES = {"features": "features.csv", "scores": "participants.csv"}


def run(line, *paths):
    assert main([*line.split(), *paths]) == 0


def expected_figures(y, predicted, score):
    """By scikit-learn, from the output of `predict`."""
    y, rows = y.dropna(), predicted.loc[y.dropna().index]
    p = rows[score]
    found = {
        "CC": y.corr(p),
        "rMSE": metrics.root_mean_squared_error(y, p),
        "MAE": metrics.mean_absolute_error(y, p),
        "R2": metrics.r2_score(y, p),
        "offset": (y - p).mean(),
    }
    if y.isin([0, 1]).all():
        terms = np.vander(logit(p), 2)
        line = root(lambda line: (y - expit(terms @ line)) @ terms, [1, 0]).x
        found |= {"AUC": metrics.roc_auc_score(y, p), "Brier": metrics.brier_score_loss(y, p)}
    else:
        line = np.polyfit(p, y, 1)
        found["coverage"] = y.between(rows[f"{score}_lower"], rows[f"{score}_upper"]).mean()
    return pd.Series(found | {"slope": line[0], "intercept": line[1]})


def assert_figures(table, column, Y, predicted):
    for score, y in Y.items():
        expected = expected_figures(y, predicted, score)
        found = table[table.score == score].set_index("metric")[column]
        shared = expected.index.intersection(found.index)
        assert len(shared) >= 6
        np.testing.assert_allclose(found[shared], expected[shared], rtol=1e-6, atol=1e-8)


def test_the_command_agrees_with_predict_and_scikit_learn(capsys):
    new = simulate((70, 50), seed=1).replace({"site": {"place 0": "<b>new</b>"}})
    new.loc[new.index[::9], "y"] = np.nan
    simulate().to_csv("old.csv")
    new.to_csv("new.csv")
    line = (
        "fit old.csv --targets y,dx,grade --positive dx=AD --covariates age --model ridge --out m"
    )
    run(line)
    run("predict m new.csv --intervals --above grade=2 --out p.csv")
    run("validate m new.csv --by sex --above grade=2 --out v")
    assert "Took 1 site for the model's own of that name" in capsys.readouterr().out
    predicted, Y = (
        pd.read_csv("p.csv", index_col="id"),
        new[["y", "grade"]].assign(dx=1.0 * (new.dx == "AD")),
    )
    found = pd.read_csv("v/metrics.csv")
    assert_figures(found, "pooled", Y, predicted)
    assert ((found.lower <= found.pooled) & (found.pooled <= found.upper)).all()
    subgroups = pd.read_csv("v/subgroups.csv")
    assert ",".join(subgroups) == "by,level,model,score,metric,value,lower,upper,n"
    for (by, level), table in subgroups.groupby(["by", "level"]):
        assert_figures(table, "value", Y[new[by] == level], predicted)
    cut = pd.read_csv("v/cut_metrics.csv").set_index("metric").value
    assert cut["AUC"] == pytest.approx(
        metrics.roc_auc_score(new.grade > 2, predicted.grade_above_2)
    )
    cells = pd.read_csv("v/predictions.csv").query("score == 'y'").set_index("id")
    np.testing.assert_allclose(
        cells[["predicted", "lower"]], predicted.loc[cells.index, ["y", "y_lower"]]
    )
    page = Path("v/report.html").read_text("utf-8")
    assert ("<b>new" in page, "&lt;b&gt;new" in page) == (False, True)
    assert all(any(fnmatchcase(f.name, p) for p in RESULT_FILES) for f in Path("v").iterdir())


@pytest.mark.parametrize(
    ("name", "files", "targets"),
    [
        ("lifespan", TABLES, "age"),
        ("children", TABLES, "theory_of_mind,kbit_matrices"),
        ("stroke", STROKE, "nihss,gs_rankin_6isdeath"),
    ],
)
def test_real_cohorts_agree_too(real_data, monkeypatch, name, files, targets):
    features, scores = (str(real_data / name / files[part]) for part in ("features", "scores"))
    people = pd.read_csv(scores, sep=None, engine="python", index_col=0, na_values="n/a")
    people[::2].to_csv("old.csv")
    people[1::2].to_csv("new.csv")
    run(f"fit --scores old.csv --targets {targets} --out m", features)
    run("predict --scores new.csv --intervals --out p.csv m", features)
    model, predicted = load_model("m"), pd.read_csv("p.csv", index_col="id")
    found = validate(model, load_new_subjects(model.recipe_, features, "new.csv", with_scores=True))
    Y = people[1::2].filter(predicted.index, axis=0)[targets.split(",")]
    assert_figures(found.metrics, "pooled", Y, predicted)


def test_intervals_resample_people_and_not_rows():
    cohort = make_cohort(1000, 12, 1)
    model, X, Y = FASMTFL().fit(cohort.X[:600], cohort.Y[:600]), cohort.X[600:], cohort.Y[600:]
    once, thrice = (validate(model, pd.concat([X] * n), pd.concat([Y] * n)).metrics for n in (1, 3))
    np.testing.assert_allclose(
        once[["pooled", "lower", "upper"]], thrice[["pooled", "lower", "upper"]]
    )
    errors, mae = np.abs(model.predict(X) - Y).squeeze(), once.set_index("metric").loc["MAE"]
    assert mae.upper - mae.lower == pytest.approx(2 * 1.96 * errors.sem(), rel=0.1)


def test_repeats_do_not_narrow_an_interval():
    cohort = make_cohort(150, 12, 1)
    tables = (evaluate(cohort, models=["ridge"], repeats=n, **QUICK).metrics for n in (1, 4))
    once, often = (table.upper - table.lower for table in tables)
    np.testing.assert_allclose(once, often, rtol=0.15)


def test_a_shift_is_measured_and_named():
    table = simulate((2000,))
    model = fit_cohort(read(table[:1500]), "ridge")
    new = table[1500:].assign(
        roi0=table.roi0 - 1.2 * table.roi0.std(), roi3=table.roi3.mask(table.sex == "F")
    )
    found = validate(model, read(new))
    first = found.shift.iloc[0]
    assert (first.feature, first["shift"]) == ("roi0", pytest.approx(-1.2, abs=0.25))
    assert found.shift.set_index("feature").missing["roi3"] == (new.sex == "F").mean()
    text = " ".join(validation_answer(found).details)
    assert "Predictions are too low" in text
    assert "In 1 of the 8 features" in text


def test_covariates_and_sites_alone_do_not_validate_a_model():
    def found(seed):
        model = fit_cohort(read(simulate(seed=seed, signal=0), covariates="age"), "ridge")
        simulate(seed=seed + 50, signal=0).to_csv("new.csv")
        new = load_new_subjects(model.recipe_, "new.csv", with_scores=True, site="site")
        return validate(model, new).evidence.p.item() <= 0.05

    assert sum(map(found, range(15))) <= 2


def test_a_new_cohort_may_lack_a_score_but_not_all():
    model = fit_cohort(read(simulate(), targets="y,grade"), "ridge")
    simulate(seed=1).drop(columns="y").to_csv("new.csv")
    new = load_new_subjects(model.recipe_, "new.csv", with_scores=True)
    assert "of the model that no file has (y)" in said(new)
    assert set(validate(model, new).predictions.score) == {"grade"}
    simulate(seed=1).drop(columns=["y", "grade"]).to_csv("new.csv")
    with pytest.raises(ValueError, match="2 columns not found"):
        load_new_subjects(model.recipe_, "new.csv", with_scores=True)
    with pytest.raises(ValueError, match="with_scores=True"):
        validate(model, load_new_subjects(model.recipe_, "new.csv"))


def test_a_cohort_that_was_read_otherwise_is_refused():
    model = fit_cohort(read(simulate(), targets="dx"), "ridge")
    with pytest.raises(ValueError, match="not read as the model's own were"):
        validate(model, read(simulate(), targets="dx", positive="dx=CN"))


@pytest.mark.parametrize("model", [FASMTFL(), StudyModel("ridge"), StudyModel(LinearRegression())])
def test_any_estimator_of_arrays_can_be_validated(model):
    cohort = make_cohort(120, 12, 2)
    X, Y = cohort.X.to_numpy(), cohort.Y.to_numpy()
    found = validate(model.fit(X[:80], Y[:80]), X[80:], Y[80:])
    np.testing.assert_allclose(
        found.metrics.query("metric == 'R2'").pooled,
        metrics.r2_score(Y[80:], model.predict(X[80:]), multioutput="raw_values"),
    )
    write_report(found, "report.html")
    assert "external validation" in Path("report.html").read_text("utf-8")


def test_a_version_1_file_can_be_validated():
    folder = Path(__file__).parent / "model_files" / "version_1"
    model = load_model(folder / "study_blend.model")
    found = validate(
        model, load_new_subjects(model.recipe_, folder / "table.csv", with_scores=True)
    )
    assert (found.shift, len(found.cut_metrics)) == (None, 0)
    assert found.metrics.query("metric == 'coverage'").pooled.min() > 0.8


def test_the_participants_and_the_flow():
    table = simulate()
    table.loc[table.index[:7], ["y", "dx"]] = None
    cohort = read(table, targets="y,dx", covariates="age", by="sex", where="site!=place 3")
    kept = table[(table.site != "place 3") & table.y.notna()]
    assert [left for *_, left in flow(cohort)] == [160, 130, len(kept)]
    found = characteristics(cohort).set_index(["group", "variable"]).sort_index()
    here = kept[kept.site == "place 1"]
    np.testing.assert_allclose(
        found.loc[[("place 1", "age")], ["mean", "sd"]].squeeze(), here.age.agg(["mean", "std"])
    )
    assert found.loc["All", "dx"].set_index("level").n.to_dict() == kept.dx.value_counts().to_dict()
    assert (
        found.loc["place 1", "sex"].share.tolist()
        == here.sex.value_counts(normalize=True).sort_index().tolist()
    )


def test_subgroups_leave_the_model_as_it_is():
    table = simulate()
    cohort = read(table, by="roi0,sex")
    pd.testing.assert_frame_equal(cohort.X, read(table).X)
    assert cohort.subgroups["roi0"].value_counts().tolist() == [54, 53, 53]


def test_evaluate_writes_every_part_of_a_multi_site_study():
    simulate().to_csv("study.csv")
    line = "evaluate study.csv --targets y,dx,grade --covariates age --by sex --models ridge"
    run(f"{line} --leave-site-out --harmonize --stability 4 --out r")
    files = {file.name for file in Path("r").iterdir()}
    assert {
        "subgroups.csv",
        "cut_metrics.csv",
        "figure-subgroups_dx.pdf",
        "figure-calibration.pdf",
    } <= files
    assert all(any(fnmatchcase(name, pattern) for pattern in RESULT_FILES) for name in files)
    page = " ".join(Path("r/report.html").read_text("utf-8").split())
    for text in ("A new site also has an offset", "ComBat", "AUC within sites", "the event is AD"):
        assert text in page
