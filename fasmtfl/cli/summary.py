"""What the subcommands print about a cohort, an analysis and a model."""

from pathlib import Path

import pandas as pd

from fasmtfl.analysis import Analysis
from fasmtfl.cli.terminal import say, say_wrapped
from fasmtfl.datasets import SimulatedCohort
from fasmtfl.io.cohort import Cohort
from fasmtfl.io.images.atlas import Atlas
from fasmtfl.io.messages import count
from fasmtfl.io.recipe import ImageRecipe, Recipe, indicator_names
from fasmtfl.report.answer import Answer, answer, spoken_covariates
from fasmtfl.report.clusters import find_clusters, leading_clusters, primary_clusters
from fasmtfl.report.folder import REPORT
from fasmtfl.report.tables import accuracy_tables
from fasmtfl.report.validation_answer import validation_answer
from fasmtfl.report.wording import enumeration, p_text
from fasmtfl.study.model import StudyModel
from fasmtfl.study.results import Tested
from fasmtfl.validation import Validation

_TOP = 10
_WIDEST_TABLE = 130
_TITLES = {
    "scores": "Accuracy",
    "diagnoses": "Probabilities",
    "within": "Within-site accuracy",
    "changes": "Accuracy of the change per year",
    "calibration": "Calibration",
    "cuts": "Probabilities of cuts",
}


def print_simulated(cohort: SimulatedCohort) -> None:
    """Say that the demo's data is made up."""
    (n, p), planted = cohort.X.shape, len(cohort.biomarkers)
    say_wrapped(
        f"Simulated data, of no real person: {n} subjects, {p} regional measures and "
        f"{cohort.Y.shape[1]} scores, which depend on {planted} planted biomarkers."
    )


def print_notes(cohort: Cohort) -> None:
    """Who and what was left out or changed in reading."""
    for note in cohort.notes:
        say_wrapped(str(note))


def print_cohort(cohort: Cohort) -> None:
    """The notes, and the size of what remains."""
    print_notes(cohort)
    features = count(cohort.X.shape[1] - len(cohort.covariates), cohort.recipe.noun)
    scores = enumeration(f"{name} ({count(n, 'value')})" for name, n in cohort.Y.count().items())
    covariates = enumeration(spoken_covariates(cohort.recipe), 12)
    beyond = f" Covariates: {covariates}." if covariates else ""
    say_wrapped(f"Using {_subjects(cohort)} and {features} to predict {scores}.{beyond}")


def print_analysis(analysis: Analysis, atlas: Atlas | None) -> None:
    """The papers' tables, the tests, the top features, and the answer last, where the eye is."""
    evaluation = analysis.evaluation
    if len(imputed := evaluation.imputed):
        cells, columns = count(imputed.sum(), "empty cell"), count(len(imputed), "column")
        say_wrapped(f"Filled {cells} in {columns} from the training rows.")
    folds = f"mean (sd) over {evaluation.settings['cv'] * evaluation.settings['repeats']} folds"
    _table(f"Correlation of predicted with observed, {folds}", evaluation.summary("correlation"))
    _table(f"Root mean squared error and normalised error, {folds}", evaluation.summary("error"))
    if analysis.verdict.model is not None:
        _print_accuracy(
            evaluation, analysis.verdict.model, ("diagnoses", "within", "changes", "cuts")
        )
    if analysis.versus is not None:
        _print_versus(analysis.versus)
    if analysis.permutation is not None:
        test = analysis.permutation
        _table(f"Permutation test of {test.settings['model']}", test.table.set_index("score"))
    if (clusters := primary_clusters(analysis, atlas)) is not None:
        _print_clusters(analysis.linear_model, clusters)
    elif analysis.linear_model is not None:
        _print_features(analysis.linear_model, _marked_features(analysis))
    _print_answer(answer(analysis), "(Simulated data.) " if analysis.planted else "")


def print_validation(validation: Validation) -> None:
    """The metrics with their intervals, and the answer."""
    _print_accuracy(validation, validation.settings["models"][0], tuple(_TITLES))
    _print_answer(validation_answer(validation))


def print_model(model: StudyModel, recipe: Recipe) -> None:
    """A fitted model's top features or clusters, if it has any."""
    if model.standardized_coef_ is None:
        return
    if isinstance(recipe, ImageRecipe):
        _print_clusters(model.model, find_clusters(model, recipe.grid))
    else:
        _print_features(model.model, model.biomarkers())


def print_files(folder: str, files: list[str]) -> None:
    """What was written, and what to open first."""
    written = [name for name in files if name.endswith((".csv", ".json"))]
    for suffix, noun in {".nii.gz": "NIfTI map", ".pdf": "PDF figure"}.items():
        if n := sum(name.endswith(suffix) for name in files):
            written.append(count(n, noun))
    say()
    say_wrapped(f"Wrote {enumeration(written, len(files))} to {folder}")
    say(f"Open {Path(folder, REPORT)} for the full report.")


def print_predicted(cohort: Cohort, path: str) -> None:
    """For whom and where predictions were written."""
    site, levels = cohort.recipe.site or "", cohort.recipe.covariates
    is_site = cohort.X.columns.isin(indicator_names(site, levels.get(site)))
    if gaps := int(cohort.X.isna().sum()[~is_site].sum()):
        say(f"Filled {count(gaps, 'empty cell')} from the training subjects.")
    events = {name: " or ".join(sides[1]) for name, sides in cohort.recipe.diagnoses.items()}
    names = [
        f"{name} (the probability of {events[name]})" if name in events else name
        for name in cohort.recipe.targets
    ]
    say_wrapped(f"Wrote {enumeration(names)} for {_subjects(cohort)} to {path}")


def _print_answer(found: Answer, prefix: str = "") -> None:
    say()
    say_wrapped(prefix + found.headline)
    say_wrapped(" ".join(found.details))


def _print_accuracy(tested: Tested, model: str, names: tuple[str, ...]) -> None:
    for name, table in accuracy_tables(tested, model).items():
        if name in names:
            _table(f"{_TITLES[name]} of {model}, with 95% intervals", table)


def _subjects(cohort: Cohort) -> str:
    subjects, rows = cohort.n_people, len(cohort.X)
    return count(subjects, "subject") + (f" ({rows:,} rows)" if rows > subjects else "")


def _print_versus(versus: pd.DataFrame) -> None:
    table = versus.set_index("model")[["difference", "lower", "upper"]]
    table["p_corrected"] = versus.p_corrected.map(p_text).to_numpy()
    _table(f"nMSE minus that of {versus.reference.iloc[0]}, with a 95% interval", table)


def _marked_features(analysis: Analysis) -> pd.DataFrame:
    table = analysis.biomarkers().drop(columns="model")
    if analysis.stability is not None:
        frequency = analysis.stability.table.set_index("feature").frequency
        table["stability"] = table.feature.map(frequency)
    if analysis.planted:
        table["planted"] = ["yes" if name in analysis.planted else "no" for name in table.feature]
    return table


def _print_features(model: str, biomarkers: pd.DataFrame) -> None:
    top = biomarkers[biomarkers.importance > 0].head(_TOP)
    if len(top):
        top = top.set_index("feature").drop(columns=["brought_in_by", "edge"])
        top = top.rename(columns=lambda name: name.removeprefix("weight_"))
        _table(f"Top features of {model}: weights in sd of score per sd of feature", top)


def _print_clusters(model: str | None, clusters: pd.DataFrame) -> None:
    for score, rows in leading_clusters(clusters).groupby("score", sort=False):
        table = rows.set_index("cluster")[["sign", "voxels"]]
        table["peak (mm)"] = [
            f"{x:z.0f} {y:z.0f} {z:z.0f}" for x, y, z in rows[["x", "y", "z"]].to_numpy()
        ]
        table["weight"] = [f"{weight:#.3g}" for weight in rows.peak_weight]
        if "stable_share" in rows:
            table["stable"] = [f"{share:.0%}" for share in rows.stable_share]
        lines = table.rename_axis(None).to_string().splitlines()
        if "regions" in rows:
            # pandas would align these long texts on the right.
            regions = ["regions", *rows.regions]
            lines = [f"{line}  {text}" for line, text in zip(lines, regions, strict=True)]
        total = count((clusters.score == score).sum(), "cluster")
        say(f"\nTop {len(rows)} of {total} in the map of {model} for {score}")
        for line in lines:
            say(line)


def _table(title: str, table: pd.DataFrame) -> None:
    say(f"\n{title}")
    text = table.rename_axis(None).to_string(float_format=_number, line_width=_WIDEST_TABLE)
    say(text)


def _number(value: float) -> str:
    return f"{value:z.3f}"
