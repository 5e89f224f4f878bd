"""Later scores from the first scan: reading times, what may reach a prediction, and the fit."""

from dataclasses import replace
from itertools import zip_longest
from pathlib import Path

import nibabel
import numpy as np
import pandas as pd
import pytest
from site_inputs import QUICK, in_empty_folder, said  # noqa: F401
from sklearn import metrics

from fasmtfl import (
    StudyModel,
    analyze,
    evaluate,
    load_cohort,
    load_new_subjects,
    make_cohort,
    validate,
)
from fasmtfl.analysis import fit_cohort, predict_cohort
from fasmtfl.cli import main
from fasmtfl.core.courses import Courses
from fasmtfl.io.times import months_of_codes
from fasmtfl.report.answer import answer
from fasmtfl.study.inputs import check_study
from fasmtfl.study.smoothing import smooth_courses
from fasmtfl.study.verdict import judge


def simulate(n=120, seed=0, **options):
    """Long tables of scans and of scores."""
    cohort = make_cohort(n, 14, 2, visits=4, decline=True, seed=seed, **{"dropout": 0.15} | options)
    scans, scores = cohort.X.reset_index(), cohort.Y.reset_index()
    scores["age"] = 60 + scores.id.str[4:].astype(int) % 25 + months_of(scores) / 12
    scores["dx"] = np.select([scores.ADAS > 27, scores.ADAS > 15], ["AD", "MCI"], "CN")
    return scans, scores


def months_of(table):
    return table.visit.str[1:].replace("l", "0").astype(int)


def read(scans, scores, **options):
    scans.to_csv("scans.csv", index=False)
    scores.to_csv("scores.csv", index=False)
    return load_cohort(
        "scans.csv", "scores.csv", **{"targets": "ADAS", "horizons": "12,24,36"} | options
    )


def assert_same(cohort, other):
    for name in ("X", "Y"):
        np.testing.assert_array_equal(getattr(cohort, name), getattr(other, name))


def test_a_row_is_a_first_scan_with_the_scores_after_it():
    scans, scores = simulate()
    cohort = read(scans.sample(frac=1, random_state=0), scores[::-1], covariates="age")
    wide = scores.pivot(index="id", columns="visit", values="ADAS")
    followed = wide.index[wide.m12.notna()]
    assert sorted(cohort.X.index) == list(followed)
    assert (list(cohort.Y), cohort.covariates) == (
        ["ADAS@12", "ADAS@24", "ADAS@36"],
        ["age", "ADAS"],
    )
    np.testing.assert_array_equal(cohort.Y, wide.loc[cohort.Y.index, ["m12", "m24", "m36"]])
    first = scans.merge(scores).query("visit == 'bl'").set_index("id")
    np.testing.assert_allclose(cohort.X, first.loc[cohort.X.index, cohort.X.columns])
    assert (cohort.follow_up.months == 0).sum() == len(wide) - len(followed)
    assert read(scans, scores, first_scores=False).covariates == []
    assert_same(read(scans, scores, covariates="ADAS"), read(scans, scores))


def test_later_scans_covariates_and_diagnoses_change_no_prediction():
    scans, scores = simulate()
    scores["site"] = scores.id.str[-1].isin(list("1234")).map({True: "a", False: "b"})
    scores["sex"] = np.where(scores.id.str[-2] == "0", "F", "M")
    scores.loc[(scores.visit == "bl") & (scores.id.str[-1] == "3"), ["age", "sex", "dx"]] = None
    options = {"covariates": "age,sex,dx", "where": "dx!=AD", "by": "dx"}

    def predicted(scans, scores):
        return evaluate(read(scans, scores, **options), models=["blend"], **QUICK).predictions

    is_later = scans.visit != "bl"
    changed = scans.copy()
    changed.loc[is_later, changed.columns[2:]] = 9999
    others = scores.copy()
    others.loc[scores.visit != "bl", ["age", "sex", "site", "dx"]] = 5.0, "F", "c", "AD"
    # Who starts with AD and improves would otherwise have a later first scan.
    eligible = scores.id.isin(scores.id[(scores.visit == "bl") & (scores.dx != "AD")])
    scores, others = scores[eligible], others[eligible]
    expected = predicted(scans, scores)
    for pair in [(changed, scores), (scans[~is_later], scores), (scans, others)]:
        pd.testing.assert_frame_equal(predicted(*pair), expected)


def test_a_persons_later_scores_never_reach_their_own_prediction():
    scans, scores = simulate(dropout=0)
    changed = scores.copy()
    changed.loc[(scores.id == "sim-0003") & (scores.visit != "bl"), "ADAS"] += 9
    first, second = (
        evaluate(read(scans, s), models=["ridge"], **QUICK).predictions for s in (scores, changed)
    )
    assert not np.allclose(first.predicted, second.predicted)
    np.testing.assert_allclose(*(p.predicted[p.id == "sim-0003"] for p in (first, second)))


def test_horizons_count_from_the_first_scan_that_is_usable():
    scans, scores = simulate(dropout=0)
    scans.loc[(scans.id == "sim-0001") & (scans.visit == "bl"), scans.columns[4:]] = np.nan
    scores.loc[(scores.id == "sim-0001") & (scores.visit == "m12"), "age"] = np.nan
    cohort, own = read(scans, scores, covariates="age"), scores.query("id == 'sim-0001'")
    assert cohort.visits[cohort.X.index == "sim-0001"] == ["m12"]
    np.testing.assert_array_equal(cohort.Y.loc["sim-0001"], [*own.ADAS[2:], np.nan])
    assert cohort.X.loc["sim-0001", ["ADAS", "age"]].tolist() == [own.ADAS[1], own.age[0]]


def test_codes_give_months():
    codes = "bl Baseline ses-M000 m06 ses-M024 month_18 12mo y2 2_year_follow_up_y_arm_1 w52 v2 3"
    expected = [0, 0, 0, 6, 24, 18, 12, 24, 24, 11.96, np.nan, np.nan]
    found = months_of_codes(np.array(codes.split(), dtype=object))
    np.testing.assert_allclose(found, expected, atol=0.01)


def dated(table, form, days=0):
    start = pd.to_datetime("2008-01-14") + pd.to_timedelta(
        table.id.str[4:].astype(int) * 5 + days, "D"
    )
    dates = start + pd.to_timedelta((months_of(table) * 30.44).round(), "D")
    return table.assign(when=dates.dt.strftime(form))


@pytest.mark.parametrize(
    "form",
    ["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%y", "%d.%m.%Y", "%d-%b-%Y", "%Y%m%d", "%Y-%m-%d 09:30:00"],
)
def test_dates_in_any_spelling_join_tables_without_codes(form):
    scans, scores = simulate()
    pair = dated(scans, form, -9).drop(columns="visit"), dated(scores, form).drop(columns="visit")
    assert_same(read(*pair, time="when", covariates="age"), read(scans, scores, covariates="age"))


@pytest.mark.parametrize(
    ("name", "per_month", "time"),
    [
        ("days", 30.44, "days"),
        ("Years_bl", 1 / 12, "years_bl"),
        ("t", 4.35, "t:weeks"),
        ("t", 1, "t"),
        ("t", 1 / 12, "t"),
        ("t", 30.44, "t"),
    ],
)
def test_a_column_of_numbers_in_one_table_dates_both(name, per_month, time):
    scans, scores = simulate()
    expected = read(scans, scores)
    scores[name] = (months_of(scores) + 5) * per_month
    numbers = {"visit": {"bl": 1, "m12": 2, "m24": 3, "m36": 4}}
    cohort = read(scans.replace(numbers), scores.replace(numbers), time=time)
    assert_same(cohort, expected)
    assert ("to be in" in said(cohort)) == (time == "t")


def test_other_layouts_give_the_same_cohort():
    scans, scores = simulate()
    expected = read(scans, scores)
    scans.merge(scores).to_csv("one.csv", index=False)
    assert_same(load_cohort("one.csv", targets="ADAS", horizons=[12, 24, 36]), expected)
    scores[scores.visit == "bl"].to_csv("first.csv", index=False)
    scores[scores.visit != "bl"].to_csv("later.csv", index=False)
    files = "scans.csv", ["first.csv", "later.csv"]
    assert_same(load_cohort(*files, targets="ADAS", horizons=[12, 24, 36]), expected)
    cohort = read(scans.query("visit == 'bl'").drop(columns="visit"), scores)
    assert_same(cohort, expected)
    assert "each scan is taken to be from the person's first" in said(cohort)

    def by_row(table):
        return table.assign(subject=table.id, id=[f"r{k:04}" for k in table.index]).drop(
            columns="visit"
        )

    by_scan = by_row(scans).drop(columns="subject"), by_row(scores.assign(months=months_of(scores)))
    assert_same(read(*by_scan, time="months"), expected)
    assert_same(read(by_scan[0][scans.visit == "bl"], by_scan[1], time="months"), expected)

    def named(table):
        return table.assign(
            id="sub-" + table.id.str[4:] + "_ses-M" + months_of(table).map("{:03}".format)
        ).drop(columns="visit")

    assert_same(read(named(scans), named(scores)), expected)


def test_images_of_later_visits_are_not_read():
    _, scores = simulate(24, dropout=0)
    scores["id"] = "sub-" + scores.id.str[4:]
    scores.to_csv("scores.csv", index=False)
    for number, row in enumerate(scores.itertuples()):
        path = Path(f"{row.id}_ses-{row.visit}_gm.nii")
        nibabel.Nifti1Image(np.full((3, 3, 3), number + 1, np.float32), np.eye(4)).to_filename(path)
        if row.visit != "bl":
            path.write_bytes(b"damaged")
    cohort = load_cohort("*.nii", "scores.csv", targets="ADAS", horizons=24)
    assert cohort.X.iloc[:, 0].tolist() == list(range(1, 96, 4))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"horizons": "12,soon"}, "numbers of months above 0"),
        ({"horizons": [0, 12]}, "numbers of months above 0"),
        ({"horizons": "12,60"}, "Nobody has a value for ADAS@60.*at 12, 24, 36 months"),
        ({"horizons": None, "time": "age"}, "needs --horizons"),
        ({"time": "dx"}, "must hold numbers, codes such as m24, or dates"),
        ({"time": "date"}, "not found"),
        ({"time": "when"}, "the day or the month first"),
    ],
)
def test_what_cannot_be_placed_in_time_is_refused(options, message):
    scans, scores = simulate()
    scores["when"] = "03/04/" + (2010 + months_of(scores) // 12).astype(str)
    with pytest.raises(ValueError, match=message):
        read(scans, scores, **options)


def test_visits_that_are_only_numbered_need_a_time():
    scans, scores = (
        t.replace({"visit": {"bl": 1, "m12": 2, "m24": 3, "m36": 4}}) for t in simulate()
    )
    with pytest.raises(ValueError, match=r"the visits 1, 2, 3, 4.*--time"):
        read(scans, scores)


def courses_of(months, values, horizons=(12, 24), is_event=False):
    months, values = (
        np.array(list(zip_longest(*rows, fillvalue=np.nan))).T for rows in (months, values)
    )
    return Courses(
        ["y"],
        list(horizons),
        np.array([is_event]),
        np.zeros((len(months), 1)),
        months,
        values[..., None],
    )


def test_a_horizon_takes_the_nearest_visit_within_its_window():
    courses = courses_of(
        [[9, 13, 29.9], [8, 16, 18, 30], [12, 13], [19]],
        [[1, 2, 3], [1, 2, 3, 4], [np.nan, 2], [1]],
    )
    np.testing.assert_array_equal(
        courses.at_horizons(), [[2, 3], [np.nan] * 2, [2, np.nan], [np.nan, 1]]
    )


def test_who_left_earlier_is_unknown_and_an_event_stays():
    months, values = (
        [[12], [12], [12, 24], [6, 36], [36], [13, 25]],
        [[0], [1], [1, 0], [0, 1], [0], [0, 1]],
    )
    expected = [[0, np.nan], [1, 1], [1, 1], [np.nan, np.nan], [0, 0], [0, 1]]
    np.testing.assert_array_equal(courses_of(months, values, is_event=True).at_horizons(), expected)


def test_the_chance_of_conversion_is_not_inflated_by_dropout():
    rng, n = np.random.default_rng(0), 3000
    x = rng.normal(size=n)
    event = (rng.random((n, 3)) < (0.2 + 0.1 * np.tanh(x))[:, None]).cumsum(axis=1) > 0
    visits = pd.Index(["bl", "m12", "m24", "m36"], name="visit")
    seen = np.c_[np.ones(n), np.cumprod(rng.random((n, 3)) > 0.4, axis=1)] > 0
    ids = pd.Index([f"p{k}" for k in range(n)], name="id")
    scores = pd.DataFrame(np.c_[np.zeros(n), event], ids, visits).where(seen).stack().dropna()
    cohort = read(
        pd.DataFrame({"id": ids, "visit": "bl", "roi1": x}),
        scores.rename("dx").reset_index(),
        targets="dx",
    )
    assert cohort.Y["dx@36"].mean() > event[:, -1].mean() + 0.1
    result = evaluate(cohort, models=["ridge"], **QUICK)
    chances = result.out_of_fold("ridge")
    np.testing.assert_allclose(chances.mean(axis=0), event.mean(axis=0), atol=0.03)
    assert (np.diff(chances) >= 0).all()
    cells = result.predictions_of("ridge", "dx@36").dropna(subset="observed")
    found = result.metrics.query("score == 'dx@36'").set_index("metric").pooled
    pair, weights = (cells.observed, cells.predicted), {"sample_weight": cells.weight}
    assert found["AUC"] == pytest.approx(metrics.roc_auc_score(*pair, **weights))
    assert found["Brier"] == pytest.approx(metrics.brier_score_loss(*pair, **weights))
    assert found["R2"] == pytest.approx(metrics.r2_score(*pair, **weights))


def test_smoothing_recovers_the_courses_of_those_who_left():
    rng, n = np.random.default_rng(0), 1500
    first, rates = rng.normal(size=(2, n))
    months = np.sort(rng.uniform(3, 40, (n, 5)), axis=1)
    values = first[:, None] + (1 + rates)[:, None] * months / 12 + rng.normal(0, 0.3, (n, 5))
    # Those who have become much worse leave.
    stays = np.c_[np.ones(n), np.cumprod(values[:, :-1] < 2.5, axis=1)] > 0
    courses = courses_of(np.where(stays, months, np.nan), np.where(stays, values, np.nan), (12, 36))
    observed, truth = courses.at_horizons(), first[:, None] + np.outer(1 + rates, [1, 3])
    found = smooth_courses(check_study(first[:, None], observed, covariates=[0]), courses)
    assert np.nanmean(observed[:, 1]) < truth[:, 1].mean() - 1.5
    np.testing.assert_allclose(found.mean(axis=0), truth.mean(axis=0), atol=0.1)
    np.testing.assert_allclose(np.polyfit(rates, found, 1)[0], [1, 3], rtol=0.07)


def test_sharing_the_horizons_beats_fitting_them_as_they_are():
    errors = np.zeros(2)
    for seed in range(4):
        cohort = read(*simulate(seed=seed, dropout=0.35))
        for k, each in enumerate([cohort, replace(cohort, courses=None)]):
            errors[k] += (
                evaluate(each, models=["ridge"], **QUICK)
                .metrics.query("metric == 'nMSE'")
                .pooled.item()
            )
    assert errors[0] < 0.97 * errors[1]


def test_decline_that_depends_on_the_first_score_alone_is_no_finding():
    def is_finding(seed):
        scans, scores = simulate(seed=seed)
        rng, first = np.random.default_rng(seed), scores.groupby("id").ADAS.transform("first")
        rate = 0.01 * first**2 + pd.Series(rng.lognormal(size=len(first))).groupby(
            scores.id
        ).transform("first")
        scores["ADAS"] = first + (rate * months_of(scores) / 12 + rng.normal(size=len(first))) * (
            scores.visit != "bl"
        )
        return judge(evaluate(read(scans, scores), models=["ridge", "covariates"], **QUICK)).found

    assert sum(map(is_finding, range(20))) <= 2


def test_intervals_cover_at_every_horizon():
    scans, scores = simulate(2000)
    model = fit_cohort(read(scans[scans.id <= "sim-0400"], scores), "ridge")
    new = read(scans[scans.id > "sim-0400"], scores)
    found = validate(model, new).metrics.query("metric == 'coverage'")
    assert found.pooled.between(0.85, 0.95).all()


def test_a_cohort_whose_scores_were_replaced_is_fitted_to_those():
    cohort = read(*simulate())
    model = StudyModel("ridge").fit(replace(cohort, Y=cohort.Y + 100))
    assert model.predict(cohort.X).min() > 95


def test_any_study_with_visits_says_which_scans_it_used():
    scans, scores = simulate()
    options = {"models": ["ridge"], "n_subsamples": 0, **QUICK}
    same_visit = read(scans, scores, horizons=None, where="visit=m24")
    assert "the scan of the same visit (visit m24)" in " ".join(
        answer(analyze(same_visit, **options)).details
    )
    assert "first usable scan (visit bl)" in " ".join(
        answer(analyze(read(scans, scores), **options)).details
    )


def test_every_command_works_on_a_prognosis():
    scans, scores = simulate(240)
    read(scans, scores.assign(site=scores.id.str[-1].astype(int) % 3))
    files = "scans.csv --scores scores.csv"
    study = f"{files} --targets ADAS,dx --positive dx=AD --horizons 12,36 --model ridge --jobs 1"
    for line in [
        f"evaluate {study} --folds 3 --stability 4 --permutations 2 --above ADAS=25 --out r",
        f"fit {study} --where site!=2 --out m",
        f"predict m {files} --where site=2 --intervals --out p.csv",
        f"validate m {files} --where site=2 --out v",
    ]:
        assert main(line.split()) == 0
    first = scores.query("visit == 'bl'").set_index("id")
    cells = pd.read_csv("r/predictions.csv").query("score == 'ADAS@36'").set_index("id")
    np.testing.assert_allclose(
        cells.predicted_change, (cells.predicted - first.ADAS[cells.index]) / 3
    )
    cells = cells.dropna(subset="observed")
    change = pd.read_csv("r/change_metrics.csv").query("score == 'ADAS@36' and metric == 'CC'")
    assert change.value.item() == pytest.approx(cells.observed_change.corr(cells.predicted_change))
    assert set(pd.read_csv("r/cut_metrics.csv").score) == {"ADAS@12_above_25", "ADAS@36_above_25"}
    predicted = pd.read_csv("p.csv", index_col="id")
    np.testing.assert_allclose(
        predicted["ADAS@12_per_year"], predicted["ADAS@12"] - first.ADAS[predicted.index]
    )
    assert (predicted["dx@12"] == 1).equals(first.dx[predicted.index] == "AD")
    cells = pd.read_csv("v/predictions.csv").query("score == 'ADAS@36'").set_index("id")
    np.testing.assert_allclose(cells.predicted, predicted["ADAS@36"][cells.index])
    for folder in "rv":
        assert "Who dropped out" in Path(folder, "report.html").read_text("utf-8")
        assert Path(folder, "figure-courses.pdf").exists()


def test_a_new_subject_needs_no_visits_and_a_new_cohort_not_every_horizon():
    scans, scores = simulate()
    model = fit_cohort(cohort := read(scans, scores), "ridge")
    scans.merge(scores).query(f"id == '{cohort.X.index[0]}' and visit == 'bl'").drop(
        columns="visit"
    ).to_csv("new.csv", index=False)
    found = predict_cohort(model, load_new_subjects(model.recipe_, "new.csv"))
    np.testing.assert_allclose(found[list(cohort.Y)], model.predict(cohort.X[:1]))
    scores.query("visit != 'm36'").to_csv("short.csv", index=False)
    short = load_new_subjects(model.recipe_, "scans.csv", "short.csv", with_scores=True)
    assert list(short.Y) == ["ADAS@12", "ADAS@24"]


def test_the_simulation_declines_and_loses_the_worst_first():
    cohort = make_cohort(2000, 12, 2, visits=3, decline=True, dropout=0.2)
    adas = cohort.Y.ADAS.unstack()
    assert adas.m12.notna().mean() == pytest.approx(0.8, abs=0.04)
    assert not (adas.m12.isna() & adas.m24.notna()).any()
    assert adas.bl[adas.m12.isna()].mean() > adas.bl.mean() + 1
    change = (adas.m24 - adas.bl).dropna()
    assert change.mean() > 2
    assert change.corr(cohort.X.xs("bl", level="visit")["Left-Hippocampus"]) < -0.3
    with pytest.raises(ValueError, match="visits to be 2 or more"):
        make_cohort(decline=True)


@pytest.mark.parametrize(
    ("name", "options", "counts"),
    [
        ("ms_tracts", {"targets": "pasat", "time": "days"}, [85, 43]),
        ("poststroke", {"targets": "memory", "time": "time_since_stroke"}, [217, 172]),
    ],
)
def test_real_follow_up_is_read(real_data, name, options, counts):
    files = (real_data / name / file for file in ("features.csv", "participants.csv"))
    cohort = load_cohort(*files, horizons="12,24", **options)
    assert (cohort.Y.count().tolist(), cohort.n_people) == (counts, len(cohort.X))
