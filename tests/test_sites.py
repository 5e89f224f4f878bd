"""The site as a covariate: reading it, the folds, the answer, new sites and ComBat."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from neuroCombat import neuroCombat
from site_inputs import QUICK, in_empty_folder, read, said, simulate  # noqa: F401

from fasmtfl import (
    StudyModel,
    analyze,
    evaluate,
    load_cohort,
    load_model,
    load_new_subjects,
    permutation_test,
    save_model,
)
from fasmtfl.analysis import fit_cohort, predict_cohort
from fasmtfl.study.effects import covariate_effects
from fasmtfl.study.inputs import check_study
from fasmtfl.study.preparation import prepare
from fasmtfl.study.preparation.covariates import CovariateFilling
from fasmtfl.study.preparation.harmonization import Harmonization
from fasmtfl.study.verdict import judge

PAIR = ["ridge", "covariates"]


@pytest.mark.parametrize("name", ["site", "SITE_ID", "Scanner", "imaging centre", "SiteName"])
def test_a_column_named_as_a_site_is_one(name):
    cohort = read(simulate().rename(columns={"site": name}))
    assert (cohort.site, len(cohort.covariates)) == (name, 3)
    assert f"Took {name} as the site" in said(cohort)


@pytest.mark.parametrize("name", ["lesion_site", "site_of_onset", "website", "ward"])
def test_another_column_is_the_site_only_if_named(name):
    table = simulate().rename(columns={"site": name})
    assert read(table).covariates == []
    assert read(table, site=name.upper()).site == name


def test_the_site_can_be_turned_off_or_have_another_part():
    table = simulate()
    for options in [{"site": "None"}, {"groups": "site"}, {"where": "site=place 1"}]:
        cohort = read(table, **options)
        assert (cohort.site, cohort.covariates) == (None, [])
    assert read(table, covariates="site,age").covariates[0] == "site=place 1"
    assert "too many for a site" in said(read(table.assign(site=table.index)))
    with pytest.raises(ValueError, match="too many for a site"):
        read(table.assign(site=table.index), site="site")
    with pytest.raises(ValueError, match="not found"):
        read(table, site="clinic")


def test_files_that_disagree_on_a_guessed_site_say_how_to_do_without():
    table = simulate()
    table[["site", "y"]].assign(site="other").to_csv("scores.csv")
    with pytest.raises(ValueError, match=r"different values.*or give 'none'"):
        read(table.drop(columns="y"), scores="scores.csv")


def test_folds_are_balanced_and_permutations_stay_within_sites():
    table = simulate()
    cohort = read(table)
    predictions = evaluate(cohort, models=["covariates"], cv=7).predictions
    counts = pd.crosstab(table.site[predictions.id].to_numpy(), predictions.fold)
    assert (counts.max(axis=1) - counts.min(axis=1) <= 1).all()
    assert (
        pd.crosstab(check_study(cohort).blocks, table.site).astype(bool).sum().tolist() == [1] * 4
    )
    assert permutation_test(cohort, model="ridge", n_permutations=3).settings["blocks"]


@pytest.mark.parametrize("options", [{}, {"leave_site_out": True}, {"harmonize": True}])
def test_renaming_and_reordering_sites_changes_nothing(options):
    table = simulate()
    names = {"place 0": "z", "place 1": "10", "place 2": "9", "place 3": "A"}
    other = table.replace({"site": names}).sort_values("site")
    options |= {"models": ["blend"], "n_subsamples": 4, "n_permutations": 2, **QUICK}
    first, second = (analyze(read(each, covariates="age"), **options) for each in (table, other))
    for name in ("predictions", "metrics"):
        pd.testing.assert_frame_equal(
            *(getattr(each.evaluation, name) for each in (first, second)), rtol=1e-9
        )
    pd.testing.assert_frame_equal(first.biomarkers(), second.biomarkers(), rtol=1e-9)
    pd.testing.assert_frame_equal(first.stability.table, second.stability.table, rtol=1e-9)
    pd.testing.assert_frame_equal(first.permutation.null, second.permutation.null, rtol=1e-9)
    assert first.verdict.p == pytest.approx(second.verdict.p, rel=1e-9)


@pytest.mark.parametrize("sizes", [(50, 40, 40, 30), (4,) * 40])
def test_a_score_that_depends_on_the_site_alone_is_seldom_a_finding(sizes):
    tables = [simulate(sizes, seed, signal=0) for seed in range(25)]

    def findings(with_sites):
        return sum(
            judge(
                evaluate(
                    t.filter(like="roi"),
                    t.y,
                    sites=t.site if with_sites else None,
                    models=PAIR,
                    **QUICK,
                )
            ).found
            for t in tables
        )

    assert findings(True) <= 2
    assert len(sizes) > 4 or findings(False) > 15


def test_many_small_sites_cost_little_where_they_do_not_differ():
    rng = np.random.default_rng(0)
    X, y, sites = rng.normal(size=(400, 3)), rng.normal(size=400), np.arange(400) % 80
    errors = [
        evaluate(X, y + shift, sites=sites, models=["covariates"])
        .metrics.query("metric == 'rMSE'")
        .pooled.item()
        ** 2
        for shift in (0, rng.normal(0, 5, 80)[sites])
    ]
    # Free offsets would add a quarter to both.
    assert errors[0] < 1.04 * y.var()
    assert errors[1] < 1.45 * y.var()


def test_leaving_sites_out_parts_the_error_into_offsets_and_the_rest():
    table = simulate((60, 50, 40))
    result = evaluate(read(table), models=PAIR, leave_site_out=True)
    cells = result.predictions_of("ridge").assign(site=lambda rows: table.site[rows.id].to_numpy())
    assert (cells.groupby("fold").site.nunique() == 1).all()
    errors = cells.observed - cells.predicted
    offsets = errors.groupby(cells.site).mean()
    found = result.subgroups.query("model == 'ridge' and metric == 'offset'")
    np.testing.assert_allclose(found.set_index("level").value[offsets.index], offsets)
    within = result.metrics.query("model == 'ridge' and metric == 'rMSE_within'").pooled.item()
    assert within == pytest.approx((errors - cells.site.map(offsets)).std(ddof=0))
    assert judge(result).found


def test_nothing_of_a_site_that_is_left_out_reaches_its_predictions():
    table = simulate()
    here = table.index[table.site == "place 2"]
    changed = table.copy()
    changed.loc[here, "y"] += 50
    changed.loc[here[1:], "roi0"] += 2
    options = {"models": ["ridge"], "leave_site_out": True, "harmonize": True}
    first, second = (
        evaluate(read(t), **options).predictions.set_index("id") for t in (table, changed)
    )
    assert first.predicted[here[0]] == pytest.approx(second.predicted[here[0]])


def test_a_person_who_changed_sites_is_never_on_both_sides():
    table = simulate((30, 30, 30))
    moved = table[table.site == "place 0"].head(5).assign(site="place 1", roi0=10.0)
    both = pd.concat([table, moved, table.head(1).rename(lambda _: "x").assign(site=None, roi0=9)])
    X, y = both.filter(like="roi"), both.y.to_numpy()
    options = {"sites": both.site.to_numpy(), "models": ["ridge"], "leave_site_out": True}
    result = evaluate(X, y, **options)
    other = evaluate(X, y + 99 * (np.arange(len(y)) >= 90), **options)
    at_first = result.predictions.id.isin(
        table.index[table.site == "place 0"].difference(moved.index)
    )
    np.testing.assert_allclose(
        result.predictions.predicted[at_first], other.predictions.predicted[at_first]
    )
    assert "site is missing in 1 of the rows" in " ".join(result.warnings)


@pytest.mark.parametrize(
    ("sizes", "options", "message"),
    [
        ((40, 40), {"leave_site_out": True}, "3 or more sites, but there are 2"),
        ((40,), {"leave_site_out": True}, "name its column with --site"),
        ((30, 30, 30), {"leave_site_out": True, "repeats": 2}, "repeats must be 1"),
        ((40,), {"harmonize": True}, "two or more sites"),
    ],
)
def test_what_needs_sites_says_so(sizes, options, message):
    with pytest.raises(ValueError, match=message):
        evaluate(read(simulate(sizes)), models=PAIR, **options)


@pytest.mark.parametrize("harmonize", [False, True])
@pytest.mark.parametrize("sizes", [(60, 60), (50, 40, 40, 30)])
def test_the_site_may_be_new_or_absent_at_prediction(sizes, harmonize):
    table = simulate(sizes)
    save_model(fit_cohort(read(table, covariates="age"), "ridge", harmonize=harmonize), "model")
    model = load_model("model")

    def predict(rows, **options):
        rows.to_csv("new.csv")
        return predict_cohort(
            model, load_new_subjects(model.recipe_, "new.csv", **options), level=0.9
        )

    known, absent = predict(table), predict(table.drop(columns="site"))
    pd.testing.assert_frame_equal(absent, predict(table.assign(site="elsewhere")))
    pd.testing.assert_frame_equal(absent, predict(table, site="none"))
    pd.testing.assert_frame_equal(known, predict(table.rename(columns={"site": "w"}), site="w"))
    pd.testing.assert_frame_equal(known[:1], predict(table[:1]))
    assert (
        np.abs(known.y - table.y.to_numpy()).mean() < np.abs(absent.y - table.y.to_numpy()).mean()
    )
    # Without its offset a row needs a wider interval.
    assert table.y.between(absent.y_lower.to_numpy(), absent.y_upper.to_numpy()).mean() > 0.85


def test_a_model_learns_nothing_of_a_site_of_two():
    table = simulate((50, 40, 2))
    model = fit_cohort(cohort := read(table), "ridge")
    rows = cohort.X[table.site == "place 2"]
    unknown = rows.assign(**dict.fromkeys(cohort.covariates, np.nan))
    np.testing.assert_array_equal(model.predict(rows), model.predict(unknown))
    assert model.estimator_.coef_[0, cohort.X.columns.get_loc("site=place 2")] == pytest.approx(0)


def harmonized(cohort):
    prepared = prepare(check_study(cohort), None, [CovariateFilling, Harmonization]).study
    return pd.DataFrame(prepared.X, prepared.ids, prepared.features).loc[cohort.X.index]


def test_harmonization_agrees_with_neurocombat():
    table = simulate()
    features = table.filter(like="roi")
    expected = neuroCombat(features.T, table[["site", "age", "sex"]], "site", ["sex"], ["age"])
    found = harmonized(read(table, covariates="age,sex"))[features.columns]
    assert np.abs(found - features).max(axis=None) > 0.5
    np.testing.assert_allclose(found, expected["data"].T, atol=1e-4)


def test_harmonization_of_real_sites_agrees_with_neurocombat(real_data):
    files = [real_data / "lifespan" / name for name in ("features.csv", "participants.csv")]
    cohort = load_cohort(*files, targets="age")
    features = cohort.X.drop(columns=cohort.covariates)
    sites = pd.DataFrame({"site": cohort.subgroups["site"].codes})
    features = features.loc[:, (features.groupby(sites.site.to_numpy()).std() > 0).all()].dropna(
        axis=1
    )
    found = harmonized(replace(cohort, X=features.join(cohort.X[cohort.covariates])))
    expected = neuroCombat(features.T, sites, "site")["data"].T
    assert (np.abs(found[features.columns] - expected) / features.std()).max(axis=None) < 1e-4


def test_harmonization_keeps_gaps_and_features_without_spread():
    table = simulate()
    table["roi1"] = table.roi1.where(table.site != "place 0", 3.0)
    table["roi2"] = table.roi2.mask(np.arange(len(table)) % 3 == 0)
    found = harmonized(read(table))
    np.testing.assert_allclose(found.roi1, table.roi1)
    assert found.roi2.isna().equals(table.roi2.isna())
    assert (
        found.roi2.groupby(table.site).mean().std()
        < 0.2 * table.roi2.groupby(table.site).mean().std()
    )


def test_harmonization_never_reads_a_score():
    table = simulate()
    fits = [
        StudyModel("ridge", harmonize=True).fit(read(t)) for t in (table, table.assign(y=table.age))
    ]
    np.testing.assert_array_equal(
        *(fit.pipeline_.preparation.apply(read(table).X.to_numpy()) for fit in fits)
    )


def test_the_covariates_effects_are_those_of_least_squares():
    cohort = read(simulate(), covariates="age,sex")
    design = np.column_stack([np.ones(len(cohort.X)), cohort.X[cohort.covariates]])
    slopes, (squares,), *_ = np.linalg.lstsq(design, cohort.Y.y)
    errors = np.sqrt(np.diag(np.linalg.inv(design.T @ design)) * squares / (160 - 6))
    found = covariate_effects(check_study(cohort))
    np.testing.assert_allclose(found.effect, slopes[1:])
    ratios = (found.upper - found.effect) / (1.9755 * errors[1:])
    assert ratios.between(0.999, 1.25).all()


@pytest.mark.parametrize(("from_size", "low", "high"), [(1, 0.9, 1.3), (0, 0, 0.05)])
def test_head_size_alone_gives_the_part_that_is_its_own(from_size, low, high):
    table = simulate((200,)).rename(columns={"roi1": "eTIV"})
    table["y"] = table.y - table.roi0 + (table.eTIV if from_size else table.roi0)
    size = analyze(read(table), models=["ridge"], n_subsamples=0, **QUICK).size
    assert (size.kind, size.source) == ("head size", "eTIV")
    assert low <= size.table.share.item() <= high
    assert analyze(
        read(table, covariates="eTIV"), models=["ridge"], n_subsamples=0, **QUICK
    ).size.table.empty
