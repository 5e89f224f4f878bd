"""A fitted model's predictions for the subjects of a cohort."""

from typing import Any

import numpy as np
import pandas as pd

from fasmtfl.core.courses import Courses
from fasmtfl.io.cohort import Cohort
from fasmtfl.io.messages import option
from fasmtfl.io.recipe import Recipe, TableRecipe
from fasmtfl.study.model import StudyModel, score_names_of


def recipe_of(model: Any) -> Recipe:
    """How to read new subjects for a model: its saved recipe, or else its columns' names."""
    if (recipe := getattr(model, "recipe_", None)) is not None:
        return recipe
    if not hasattr(model, "feature_names_in_"):
        raise ValueError(
            "This model was fitted on an array, so its columns cannot be matched by name. "
            "Fit it on a DataFrame, or save it with a recipe."
        )
    return TableRecipe.for_columns(model.feature_names_in_, score_names_of(model))


def predict_cohort(
    model: Any,
    cohort: Cohort,
    *,
    level: float | None = None,
    above: Any = None,
    below: Any = None,
    force: bool = False,
) -> pd.DataFrame:
    """Predict for the subjects that `load_new_subjects` read.

    A `StudyModel` warns of values far outside its training data. If the cohort as a whole looks
    as if it were in other units, that is a ValueError, unless `force` is set.

    Returns
    -------
    A row per subject: `id`, `visit` if there are visits, and a column per score. With a `level`,
    `<score>_lower` and `<score>_upper` follow, and then the `predict_probability` of the cuts
    `above` and `below`. Only a `StudyModel` can give those. A prognosis adds `<score>_per_year`.
    """
    if not isinstance(model, StudyModel):
        _require_plain_use(cohort, level, bool(above or below))
    elif not force and (novelty := model.novelty(cohort.X.to_numpy())) and novelty.rescaled:
        raise ValueError(
            f"{novelty.sentences()[0]} Convert them to the training units. If they are right as "
            f"they are, {option('force')} predicts from values clipped to the training range."
        )
    X = cohort.X if hasattr(model, "feature_names_in_") else cohort.X.to_numpy()
    scores, n = cohort.recipe.targets, len(X)
    keys = {"id": cohort.X.index} | ({} if cohort.visits is None else {"visit": cohort.visits})
    predicted = pd.DataFrame(model.predict(X).reshape(n, -1), columns=scores)
    if cohort.courses:
        predicted = _with_past_events(predicted, cohort.courses)
    parts = [pd.DataFrame(keys), predicted]
    if level is not None:
        bounds = np.stack(model.predict_interval(X, level), axis=-1).reshape(n, -1)
        names = [f"{score}_{side}" for score in scores for side in ("lower", "upper")]
        parts.append(pd.DataFrame(bounds, columns=names))
    if cohort.courses:
        parts.append(_per_year(predicted, cohort.courses))
    if above or below:
        parts.append(model.predict_probability(X, above, below).reset_index(drop=True))
    return pd.concat(parts, axis=1)


def _with_past_events(predicted: pd.DataFrame, courses: Courses) -> pd.DataFrame:
    """An event that had happened by the scan is certain at every horizon."""
    has_happened = (courses.is_event & (courses.first == 1)).repeat(len(courses.horizons), axis=1)
    return predicted.assign(**predicted[courses.names].mask(has_happened, 1))


def _per_year(predicted: pd.DataFrame, courses: Courses) -> pd.DataFrame:
    changes = courses.yearly_change(predicted[courses.names].to_numpy())
    table = pd.DataFrame(changes, columns=courses.names)
    return table.dropna(axis=1, how="all").add_suffix("_per_year")


def _require_plain_use(cohort: Cohort, level: float | None, has_cuts: bool) -> None:
    advice = "A model from `fasmtfl fit`, or a StudyModel,"
    if level is not None or has_cuts:
        lacking = "probabilities" if has_cuts else "intervals"
        raise ValueError(f"This model has no {lacking}. {advice} has them.")
    if len(gaps := cohort.X.columns[cohort.X.isna().any()]):
        raise ValueError(
            f"{gaps[0]!r} has empty cells, which this model cannot fill. {advice} can."
        )
