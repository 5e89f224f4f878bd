"""External validation: a fitted model against the scores of a cohort that it has never seen."""

import warnings
from dataclasses import dataclass, replace
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import special

from fasmtfl.core.arrays import Floats, Indices
from fasmtfl.core.checks import check_features, check_same_rows, check_scores, check_seed
from fasmtfl.core.estimator import ScoreRegressor
from fasmtfl.core.parallel import single_threaded_blas
from fasmtfl.core.training import score_names
from fasmtfl.datasets import SimulatedCohort
from fasmtfl.io.cohort import Cohort
from fasmtfl.io.messages import listing
from fasmtfl.prediction import predict_cohort
from fasmtfl.study.accuracy import (
    CALIBRATION_METRICS,
    OVERALL_METRICS,
    SCORE_METRICS,
    WITHIN_METRICS,
)
from fasmtfl.study.calibration import ScaleCalibration
from fasmtfl.study.comparison import holm
from fasmtfl.study.copies import describe_copies
from fasmtfl.study.data import Study
from fasmtfl.study.evidence import AdditionTest
from fasmtfl.study.inputs import check_study, site_marks
from fasmtfl.study.model import StudyModel, model_label, score_names_of
from fasmtfl.study.outcomes import check_cuts, describe_rare_events, level_cuts
from fasmtfl.study.results import Tested
from fasmtfl.study.tables import held_out_cuts, held_out_scores, metric_tables, prediction_table

_METRICS = (*SCORE_METRICS, *CALIBRATION_METRICS, "coverage", *OVERALL_METRICS, *WITHIN_METRICS)
_COPIES_COUNT_ONCE = "Each pair counts as one person in the intervals and tests."
_HOW_TO_READ = "Read them with load_new_subjects(recipe, features, scores, with_scores=True)."


@dataclass(frozen=True, repr=False)
class Validation(Tested):
    """The result of `validate`. It has an evaluation's tables, such as `metrics` and `subgroups`.

    Its `predictions` have each interval's `lower` and `upper` in place of a fold, and its `metrics`
    include the calibration and the intervals' `coverage`.

    Attributes
    ----------
    evidence : by score: `r`, the correlation with the predictions given the covariates and the new
        cohort's sites, and its one-sided `p`, corrected over the scores.
    shift : `feature, shift, spread_ratio, outside, missing, rounding`, the furthest first; None if
        the model keeps nothing of its training features.
    cohort : the data.
    """

    evidence: pd.DataFrame
    shift: pd.DataFrame | None
    cohort: Cohort

    def __repr__(self) -> str:
        return self.metrics[["score", "metric", "pooled", "lower", "upper"]].to_string(index=False)


def validate(
    model: Any,
    X: Cohort | SimulatedCohort | ArrayLike,
    Y: ArrayLike | None = None,
    *,
    level: float | None = None,
    above: Any = None,
    below: Any = None,
    force: bool = False,
    random_state: Any = 0,
) -> Validation:
    """Do all that `fasmtfl validate` does between reading and writing. Nothing is refitted.

    Parameters
    ----------
    model : a fitted fasmtfl estimator, such as one from `load_model`.
    X, Y : a cohort from `load_new_subjects(..., with_scores=True)`, or the model's columns and
        scores. None of the people may have been among those that it was fitted on.
    level : the coverage of the prediction intervals; by default the model's own.
    above, below : as for `evaluate`.
    force : as for `predict_cohort`.
    random_state : the seed of the resampling.

    Returns
    -------
    A `Validation`, for `write_results` or `write_report`.
    """
    if not isinstance(model, ScoreRegressor) or not model.__sklearn_is_fitted__():
        raise ValueError("validate takes a fitted fasmtfl model, such as one from load_model.")
    cohort, seed = _aligned(model, X, Y), check_seed(random_state)
    whole = check_study(cohort)
    study = _covariates_here(model, whole)
    level = model.level if level is None and isinstance(model, StudyModel) else level
    cuts = check_cuts(above, below, study.scores)
    if isinstance(model, StudyModel) and isinstance(model.pipeline_.calibration, ScaleCalibration):
        cuts = cuts or level_cuts(study.Y)
    sides: dict[str, Any] = {"above": {}, "below": {}}
    for cut in cuts:
        sides[cut.side].setdefault(study.scores[cut.score], []).append(cut.value)
    with warnings.catch_warnings(record=True, action="always") as caught:
        table = predict_cohort(model, cohort, level=level, force=force, **sides)

    rows, label = study.in_order(), model_label(model)
    columns = [*study.scores, *(cut.name(study.scores) for cut in cuts)]
    predicted, folds = table[columns].to_numpy()[rows], np.zeros(len(rows), dtype=np.intp)
    held = held_out_scores(study, rows, predicted)
    # This cohort may have no event, or only the two lowest levels of another score.
    is_chance = ((held.predicted >= 0) & (held.predicted <= 1)).all(axis=0)
    declared = np.isin(study.scores, list(cohort.recipe.diagnoses))
    held = replace(held, diagnoses=declared | (held.diagnoses & is_chance))
    predictions = prediction_table(study, {label: held}, folds).drop(columns="fold")
    if level is not None:
        lower, upper = (
            table[[f"{s}_{side}" for s in study.scores]].to_numpy()[rows]
            for side in ("lower", "upper")
        )
        held = replace(held, covered=((lower <= held.Y) & (upper >= held.Y)).astype(np.float64))
        predictions = predictions.assign(lower=lower.T.ravel(), upper=upper.T.ravel())
    settings = whole.describe() | {"models": [label], "level": level, "random_state": seed}
    settings["diagnoses"] = list(compress(study.scores, held.diagnoses))
    sentences = list(dict.fromkeys(str(each.message) for each in caught))
    sentences += describe_copies(whole.copies, _COPIES_COUNT_ONCE)
    return Validation(
        predictions=predictions,
        metrics=metric_tables({label: held}, _METRICS, folds, seed)[0],
        warnings=sentences + describe_rare_events(study.Y, study.scores),
        settings=settings | {"simulated": isinstance(X, SimulatedCohort)},
        study=study,
        held_out={label: held},
        held_out_cuts={label: held_out_cuts(study, rows, predicted, cuts)} if cuts else {},
        test_folds=folds,
        evidence=_evidence(study, table[study.scores].to_numpy()),
        shift=_shift(model, whole),
        cohort=cohort,
    )


def _aligned(model: Any, X: Any, Y: Any) -> Cohort:
    """A cohort with the model's columns in their order, and a recipe that names its scores."""
    scores = score_names_of(model)
    if isinstance(X, Cohort | SimulatedCohort) and Y is not None:
        raise ValueError("A cohort holds its own scores, so give no Y beside it.")
    if isinstance(X, Cohort):
        cohort = X
        if hasattr(model, "recipe_") and not model.recipe_.reads_like(cohort.recipe):
            raise ValueError(f"These data were not read as the model's own were. {_HOW_TO_READ}")
    elif isinstance(X, SimulatedCohort):
        cohort = _from_tables(model, X.X, X.Y, scores)
    else:
        cohort = _from_tables(model, X, Y, scores)
    if cohort.Y.empty:
        raise ValueError(f"These data have no scores. {_HOW_TO_READ}")
    if strays := [name for name in cohort.Y if name not in scores]:
        raise ValueError(f"The model predicts {listing(scores)}, but not {listing(strays)}.")
    names = pd.Index(getattr(model, "feature_names_in_", cohort.X.columns))
    if len(absent := names.difference(cohort.X.columns)):
        raise ValueError(f"These data lack the model's columns {listing(absent)}. {_HOW_TO_READ}")
    if len(names) != model.n_features_in_:
        raise ValueError(
            f"The model has {model.n_features_in_} columns, but these data {len(names)}."
        )
    return replace(
        cohort,
        X=cohort.X if names.equals(cohort.X.columns) else cohort.X[names],
        covariates=names[model.covariate_columns_].tolist(),
        recipe=replace(cohort.recipe, targets=scores),
    )


def _from_tables(model: Any, X: Any, Y: Any, scores: list[str]) -> Cohort:
    if Y is None:
        raise ValueError("Give the observed scores as Y, or a cohort as X.")
    check_same_rows(X=X, Y=Y)
    if not isinstance(X, pd.DataFrame):
        X = pd.DataFrame(check_features(X), columns=getattr(model, "feature_names_in_", None))
    values = check_scores(Y, len(X))
    names = score_names(Y) if model.score_names_ else None
    if names is None and values.shape[1] != len(scores):
        raise ValueError(f"Y has {values.shape[1]} scores, but the model has {len(scores)}.")
    return Cohort.of_tables(X, pd.DataFrame(values, X.index, names or scores))


def _covariates_here(model: Any, study: Study) -> Study:
    """The study of the covariates, with the new cohort's sites in place of the model's."""
    sites = model.pipeline_.sites if isinstance(model, StudyModel) else None
    kept: Indices = np.setdiff1d(study.covariates, sites.columns if sites else [])
    marks = pd.DataFrame(index=range(len(study.Y)))
    return study.with_covariates(
        kept, site_marks(study.site, study.subgroups[study.site]) if study.site else marks
    )


def _evidence(study: Study, predicted: Floats) -> pd.DataFrame:
    """The test on people. No fold trained on these rows, so t has its usual distribution."""
    rows = study.complete_rows()
    with single_threaded_blas:
        found = AdditionTest(study.take(rows)).weigh(study.Y[rows], predicted[rows])
    is_tested = found.freedom[:-1] > 0
    r, p = np.where(is_tested, [found.r[:-1], special.stdtr(found.freedom, -found.t)[:-1]], np.nan)
    return pd.DataFrame({"r": r, "p": holm(p)}, pd.Index(study.scores, name="score"))


def _shift(model: Any, study: Study) -> pd.DataFrame | None:
    if not isinstance(model, StudyModel) or model.profile_ is None:
        return None
    table = model.profile_.compare(study.X, model.pipeline_.preparation)
    table.insert(0, "feature", study.features)
    table = table.drop(index=study.covariates).assign(rounding=model.profile_.step / 2)
    return table.sort_values("shift", key=abs, ascending=False, kind="stable", ignore_index=True)
