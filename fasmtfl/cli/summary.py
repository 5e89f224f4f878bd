"""What the subcommands print about a cohort, an analysis and a model."""

from pathlib import Path

import pandas as pd

from fasmtfl.analysis import Analysis
from fasmtfl.cli.terminal import say, say_wrapped
from fasmtfl.datasets import SimulatedCohort
from fasmtfl.io.cohort import Cohort
from fasmtfl.io.messages import count
from fasmtfl.io.recipe import ImageRecipe, Recipe, indicator_names
from fasmtfl.report.answer import Answer, answer, answer_table, spoken_covariates
from fasmtfl.report.clusters import find_clusters, leading_clusters
from fasmtfl.report.folder import REPORT
from fasmtfl.report.tables import accuracy_tables
from fasmtfl.report.validation_answer import validation_answer
from fasmtfl.report.wording import enumeration
from fasmtfl.study.model import StudyModel
from fasmtfl.validation import Validation

_TOP = 10
_WIDEST_TABLE = 130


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


def print_analysis(analysis: Analysis) -> None:
    """The primary model's accuracy, and the answer last, where the eye is."""
    if (model := analysis.verdict.model) is not None:
        title = f"{model} on unseen subjects; gain is the share of the baseline's error it removes"
        _table(title, answer_table(analysis))
    _print_answer(answer(analysis), "(Simulated data.) " if analysis.planted else "")


def print_validation(validation: Validation) -> None:
    """The accuracy with its intervals, and the answer."""
    (model,) = validation.settings["models"]
    tables = accuracy_tables(validation, model)
    table = pd.concat([tables[name] for name in ("scores", "diagnoses") if name in tables])
    _table(f"{model} in the new cohort, with 95% intervals", table.fillna(""))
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
    """Where the results are, and what to open first."""
    say(f"\nWrote {count(len(files), 'file')}. Open {Path(folder, REPORT)} for the full report.")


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


def _subjects(cohort: Cohort) -> str:
    subjects, rows = cohort.n_people, len(cohort.X)
    return count(subjects, "subject") + (f" ({rows:,} rows)" if rows > subjects else "")


def _print_features(model: str, biomarkers: pd.DataFrame) -> None:
    top = biomarkers[biomarkers.importance > 0].head(_TOP)
    if len(top):
        top = top.set_index("feature").drop(columns=["brought_in_by", "edge"])
        top = top.rename(columns=lambda name: name.removeprefix("weight_"))
        _table(f"Top features of {model}: weights in sd of score per sd of feature", top)


def _print_clusters(model: str, clusters: pd.DataFrame) -> None:
    top = leading_clusters(clusters)
    if len(top):
        table = top.set_index("score")[["cluster", "sign", "voxels"]]
        table["peak (mm)"] = [f"{x:z.0f} {y:z.0f} {z:z.0f}" for x, y, z in top[[*"xyz"]].to_numpy()]
        table["weight"] = [f"{weight:#.3g}" for weight in top.peak_weight]
        _table(f"Top {len(top)} of {count(len(clusters), 'cluster')} in the maps of {model}", table)


def _table(title: str, table: pd.DataFrame) -> None:
    say(f"\n{title}")
    text = table.rename_axis(None).to_string(float_format=_number, line_width=_WIDEST_TABLE)
    say(text)


def _number(value: float) -> str:
    return f"{value:z.3f}"
