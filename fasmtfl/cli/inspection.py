"""Printing how data was read, and what a model file will read."""

import zipfile
from typing import Any

from fasmtfl.cli.summary import print_notes
from fasmtfl.cli.terminal import say, say_wrapped
from fasmtfl.io.cohort import Cohort
from fasmtfl.io.formats.workbooks import WORKBOOKS
from fasmtfl.io.images.resample import voxel_sizes
from fasmtfl.io.messages import count, listing
from fasmtfl.io.reading import describe_features
from fasmtfl.io.recipe import ImageRecipe, Recipe, TableRecipe
from fasmtfl.prediction import recipe_of
from fasmtfl.study.model import model_label


def print_reading(cohort: Cohort) -> None:
    """For each file, its id and visit columns, its size, and what was taken from it."""
    for reading in cohort.reading:
        say_wrapped(str(reading))
    say()


def print_without_targets(cohort: Cohort) -> None:
    """The notes on a cohort that has no scores, and its size."""
    print_notes(cohort)
    people = count(cohort.n_people, "person")
    features = count(cohort.X.shape[1] - len(cohort.covariates), cohort.recipe.noun)
    say_wrapped(
        f"Read {count(len(cohort.X), 'row')} of {people}, and {features}. With --targets, rows "
        "without a score go, and a file that holds a target gives only known brain measures."
    )


def is_model_file(path: str) -> bool:
    """Whether a path is meant as a model file. A workbook is the one other archive that is read."""
    is_archive = zipfile.is_zipfile(path) and not path.lower().endswith((*WORKBOOKS, ".zip"))
    return is_archive or path.endswith(".model")


def print_model_file(model: Any, path: str) -> None:
    """What a saved model predicts, and what it needs of new subjects."""
    say_wrapped(f"{path}: a fitted {model_label(model)} model.")
    if not hasattr(model, "recipe_") and not hasattr(model, "feature_names_in_"):
        columns, scores = count(model.n_features_in_, "column"), count(model.n_scores_, "score")
        say_wrapped(f"It was fitted on an array of {columns} without names, for {scores}.")
        return
    for title, text in _settings(recipe_of(model)).items():
        if text:
            say_wrapped(f"{title}: {text}")


def _settings(recipe: Recipe) -> dict[str, str | None]:
    covariates = [
        name if levels is None else f"{name} ({', '.join(levels)})"
        for name, levels in recipe.covariates.items()
    ]
    settings: dict[str, str | None] = {"Predicts": ", ".join(recipe.targets)}
    if isinstance(recipe, ImageRecipe):
        grid = recipe.grid
        sizes = " x ".join(f"{size:.3g}" for size in voxel_sizes(grid.affine))
        settings["Reads"] = f"{count(grid.mask.sum(), 'voxel')} of {sizes} mm"
        settings["Smoothing"] = f"{grid.smooth:g} mm" if grid.smooth else None
        settings["Divided by"] = grid.icv
    elif isinstance(recipe, TableRecipe):
        settings["Reads"] = describe_features(recipe.features)
        settings["Columns"] = listing(recipe.features, 20)
        settings[f"Divided by {recipe.icv}"] = listing(recipe.divided)
    return settings | {
        "Events": ", ".join(
            f"{name}={','.join(sides[1])}" for name, sides in recipe.diagnoses.items()
        ),
        "Covariates": ", ".join(covariates),
        "Site, which may be new or absent": recipe.site,
        "Time column": recipe.time,
        "Id column": recipe.id,
        "Visit column": recipe.visit,
        "Id pattern": recipe.id_pattern,
        "Missing": ", ".join(f"{glob}={code}" if glob else code for glob, code in recipe.missing),
        "Recoded": ", ".join(
            f"{glob}{':' if glob else ''}{text}={number:g}" for glob, text, number in recipe.recode
        ),
    }
