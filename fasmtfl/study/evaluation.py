"""Nested cross-validation of several models on the same folds."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from fasmtfl.core.arrays import Features, Floats
from fasmtfl.core.cohort import AnyCohort
from fasmtfl.core.folds import Fold
from fasmtfl.core.parallel import run_tasks
from fasmtfl.core.scores import score_spread
from fasmtfl.core.shared import Shared
from fasmtfl.fas.estimators import FASMTFLCV
from fasmtfl.metrics import count_observed
from fasmtfl.study.accuracy import (
    FEWEST_FOR_CORRELATION,
    OVERALL_METRICS,
    SCORE_METRICS,
    WITHIN_METRICS,
)
from fasmtfl.study.copies import KEPT_TOGETHER, describe_copies
from fasmtfl.study.data import Study, gappy_columns
from fasmtfl.study.inputs import check_study
from fasmtfl.study.models import DEFAULT_MODELS, Settings, batches, check_settings, make_models
from fasmtfl.study.outcomes import Cut, check_cuts, describe_rare_events, level_cuts
from fasmtfl.study.pipeline import Model, Pipeline
from fasmtfl.study.preparation.covariates import site_numbers
from fasmtfl.study.results import Evaluation
from fasmtfl.study.splits import Splits, split_study
from fasmtfl.study.tables import held_out_cuts, held_out_scores, metric_tables, prediction_table
from fasmtfl.study.unusual import describe_gross, gross_cells

_SPLIT = "The folds that were given split some, which flatters every model."


@dataclass(frozen=True)
class _Outcome:
    """One model in one fold."""

    predicted: Floats  # the scores, and then the cuts
    raw: Floats  # before calibration, and at the average site
    chosen: dict[str, Floats]
    converged: bool
    graph_thinned: bool


def evaluate(
    X: ArrayLike | AnyCohort,
    Y: ArrayLike | None = None,
    *,
    models: Sequence[str] | Mapping[str, Any] = DEFAULT_MODELS,
    cv: Any = 10,
    inner_cv: int = 5,
    repeats: int = 1,
    leave_site_out: bool = False,
    groups: ArrayLike | None = None,
    sites: ArrayLike | None = None,
    covariates: Any = None,
    graph: Any = None,
    standardize: bool | None = None,
    fas_params: Mapping[str, Any] | None = None,
    harmonize: bool = False,
    above: Any = None,
    below: Any = None,
    n_jobs: int | None = None,
    random_state: Any = 0,
) -> Evaluation:
    """Compare models by nested cross-validation, as the first paper does.

    Bounds, imputation, scaling, the graph, selection, tuning and calibration all use a fold's
    training rows alone.

    Parameters
    ----------
    X : a cohort, whose scores, covariates, groups, sites and graph are then used. Or
        (rows, features). NaN is filled from the training rows. Rows that share a label in a
        DataFrame's index are one subject's visits, and stay in one fold.
    Y : (rows, scores) or (rows,). NaN is a missing score. One of zeros and ones is a diagnosis,
        and its prediction is a probability.
    models : names from `fasmtfl.study.models.MODELS`, or a dict from a label to such a name or to
        any scikit-learn regressor. The first is the primary model, which a report is about.
    cv : the outer folds: a count, a splitter or a list of (train, test) rows. A count is balanced
        over the sites, diagnoses and ordinal scores.
    inner_cv : the number of folds that tune each model.
    repeats : how often to shuffle the outer folds anew.
    leave_site_out : whether to test on one whole site at a time, in place of `cv`.
    sites : a label per row, for an X that is not a cohort. The site becomes a covariate.
    groups : a label per row, such as the family. No outer or inner fold splits a group.
    covariates : columns of X, by name or index, that every named model fits without a penalty.
    graph : "correlation" (the default), "partial", "bilateral" or a matrix over X's columns.
    standardize : whether to scale the features, as is the default; False suits voxels.
    fas_params : parameters of `FASMTFLCV` for "fas" and the blend, such as `penalty`, `threshold`
        or a grid. "mtfl" takes those that concern neither the graph nor the ridge.
    harmonize : whether to remove the sites' effects from the features, by ComBat.
    above, below : cuts whose probability to test, such as `{"rankin": 2}`. By default they are
        those between the levels of each ordinal score.
    n_jobs : how many fits run at once. It does not change the results.
    random_state : the seed of the folds.

    Returns
    -------
    An `Evaluation`.
    """
    study = check_study(X, Y, groups, covariates, sites=sites)
    settings = check_settings(
        study, graph, standardize, fas_params, inner_cv, random_state, harmonize=harmonize
    )
    labelled, cuts = make_models(models, study, settings), check_cuts(above, below, study.scores)
    splits = split_study(study, cv, repeats, leave_site_out, settings.seed)
    return cross_validate(study, labelled, settings, splits, cuts, n_jobs)


def cross_validate(
    study: Study,
    models: dict[str, Model],
    settings: Settings,
    splits: Splits,
    cuts: list[Cut],
    n_jobs: int | None,
) -> Evaluation:
    """`evaluate`, for labelled models."""
    folds, cuts = splits.folds, cuts or level_cuts(study.Y)
    outcomes = _fit_all(study, models, folds, cuts, n_jobs)
    rows, numbers = splits.positions()
    stacked = {label: np.vstack([o.predicted for o in each]) for label, each in outcomes.items()}
    held_out = {label: held_out_scores(study, rows, values) for label, values in stacked.items()}
    # A site that spans folds gets an offset from each, which would count as a difference within it.
    names = (*SCORE_METRICS, *OVERALL_METRICS, *(WITHIN_METRICS if splits.by_site else ()))
    metrics, fold_metrics = metric_tables(held_out, names, numbers, settings.seed)
    gaps, gross = gappy_columns(study.X), gross_cells(study.X, study.ids, study.features)
    thinned = any(outcome.graph_thinned for each in outcomes.values() for outcome in each)
    return Evaluation(
        predictions=prediction_table(study, held_out, numbers),
        metrics=metrics,
        fold_metrics=fold_metrics,
        chosen=_chosen(study, outcomes),
        imputed=pd.Series(
            np.isnan(study.X[:, gaps]).sum(axis=0), study.features[gaps], name="imputed"
        ),
        gross=gross,
        warnings=describe_gross(gross)
        + describe_copies(study.copies, _SPLIT if _splits_a_unit(study, folds) else KEPT_TOGETHER)
        + splits.warnings
        + _score_warnings(study, folds)
        + describe_rare_events(study.Y, study.scores)
        + _fit_warnings(outcomes),
        settings=_protocol(study, splits, settings, models) | {"graph_thinned": thinned},
        study=study.without_features(),
        held_out=held_out,
        held_out_cuts={
            label: held_out_cuts(study, rows, values, cuts)
            for label, values in stacked.items()
            if cuts and models[label].name
        },
        test_folds=numbers,
        raw={label: np.vstack([o.raw for o in each]) for label, each in outcomes.items()},
    )


def predict_folds(study: Study, model: Model, splits: Splits) -> Floats:
    """A quick model's predictions at the positions of the splits."""
    each = [_fit_fold(study, {"": model}, [], ([""], fold))[""] for fold in splits.folds]
    return np.vstack([outcome.predicted for outcome in each])


def _fit_all(
    study: Study, models: dict[str, Model], folds: list[Fold], cuts: list[Cut], n_jobs: int | None
) -> dict[str, list[_Outcome]]:
    """Each model's outcome in each fold."""
    tasks = [(labels, fold) for labels in batches(models) for fold in folds]
    fit = partial(_fit_fold, study, models, cuts)
    outcomes: dict[str, list[_Outcome]] = {label: [] for label in models}
    results = run_tasks(
        fit, tasks, n_jobs=n_jobs, progress="Cross-validation", task_bytes=study.fit_bytes
    )
    for fitted in results:
        for label, outcome in fitted.items():
            outcomes[label].append(outcome)
    return outcomes


def _fit_fold(
    study: Study, models: dict[str, Model], cuts: list[Cut], task: tuple[list[str], Fold]
) -> dict[str, _Outcome]:
    labels, (train, test) = task
    X, prepared = study.rows(test), models[labels[0]].prepare(study, train)
    anywhere, marks = prepared.preparation.apply(X), study.site_columns
    is_new = bool((site_numbers(anywhere, marks) < 0).any())
    anywhere[:, marks] = prepared.study.X[:, marks].mean(axis=0)
    options: dict[str, Any] = {"shared": Shared(), "for_new_sites": is_new}
    return {
        label: _outcome(models[label].fit(prepared, **options), X, anywhere, cuts)
        for label in labels
    }


def _outcome(pipeline: Pipeline, X: Features, anywhere: Features, cuts: list[Cut]) -> _Outcome:
    tuned, linear = pipeline.estimator.tuned_settings(), pipeline.estimator.linear_part()
    n_scores = pipeline.estimator.n_scores_
    return _Outcome(
        predicted=pipeline.predict(X, cuts),
        raw=pipeline.uncalibrated(anywhere),
        chosen={name: np.full(n_scores, value, dtype=np.float64) for name, value in tuned.items()},
        converged=pipeline.estimator.converged_,
        graph_thinned=isinstance(linear, FASMTFLCV) and linear.graph_thinned_,
    )


def _chosen(study: Study, outcomes: dict[str, list[_Outcome]]) -> pd.DataFrame:
    records = [
        {"model": model, "fold": number, "score": score}
        | {setting: values[k] for setting, values in outcome.chosen.items()}
        for model, each in outcomes.items()
        for number, outcome in enumerate(each)
        for k, score in enumerate(study.scores)
        if outcome.chosen
    ]
    return pd.DataFrame(records, columns=None if records else ["model", "fold", "score"])


def _splits_a_unit(study: Study, folds: list[Fold]) -> bool:
    return any(np.isin(study.units[test], study.units[train]).any() for train, test in folds)


def _score_warnings(study: Study, folds: list[Fold]) -> list[str]:
    tests = [study.Y[test] for _, test in folds]
    few = np.array([count_observed(Y) < FEWEST_FOR_CORRELATION for Y in tests])
    constant = np.array([score_spread(Y) == 0 for Y in tests]) & ~few
    sentences = []
    for k, (score, sd) in enumerate(zip(study.scores, score_spread(study.Y), strict=True)):
        if sd == 0:
            sentences.append(
                f"{score} is constant: it is predicted by its mean, its correlation is undefined, "
                "and wR and nMSE leave it out."
            )
            continue
        causes = {"is constant": constant, f"has under {FEWEST_FOR_CORRELATION} values": few}
        sentences += [
            f"{score} {cause} in {affected[:, k].sum()} of {len(folds)} test folds, "
            "where its correlation is undefined."
            for cause, affected in causes.items()
            if affected[:, k].any()
        ]
    return sentences


def _fit_warnings(outcomes: dict[str, list[_Outcome]]) -> list[str]:
    return [
        f"{model} did not converge in {failures} of {len(each)} folds."
        for model, each in outcomes.items()
        if (failures := sum(not outcome.converged for outcome in each))
    ]


def _protocol(
    study: Study, splits: Splits, settings: Settings, models: dict[str, Model]
) -> dict[str, Any]:
    folds = splits.folds
    fewest_units = min(len(np.unique(study.units[train])) for train, _ in folds)
    return {
        "models": list(models),
        "named": {label: model.name for label, model in models.items() if model.name},
        **study.describe(),
        "cv": len(folds) // splits.repeats,
        "balanced": splits.balanced,
        "leave_site_out": splits.by_site,
        "harmonize": settings.harmonize,
        "inner_cv": min(settings.cv.get_n_splits(), fewest_units),
        "repeats": splits.repeats,
        "test_to_train": float(np.mean([len(test) / len(train) for train, test in folds])),
        "graph": settings.graph_name,
        "standardize": bool(settings.standardize),
        "fas_params": {k: np.asarray(v).tolist() for k, v in settings.fas_params.items()},
        "random_state": settings.seed,
    }
