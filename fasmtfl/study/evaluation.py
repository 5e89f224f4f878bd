"""Nested cross-validation of several models on the same folds."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from fasmtfl.core.arrays import Features, Floats
from fasmtfl.core.checks import check_count
from fasmtfl.core.cohort import AnyCohort
from fasmtfl.core.folds import Fold
from fasmtfl.core.parallel import run_tasks
from fasmtfl.core.scores import score_spread
from fasmtfl.core.shared import Shared
from fasmtfl.fas.estimators import FASMTFLCV
from fasmtfl.metrics import count_observed
from fasmtfl.study.copies import describe_copies
from fasmtfl.study.data import Study, check_study, gappy_columns, outer_folds
from fasmtfl.study.models import (
    DEFAULT_MODELS,
    Settings,
    batches,
    check_settings,
    make_models,
)
from fasmtfl.study.pipeline import Model, Pipeline
from fasmtfl.study.results import (
    FEWEST_FOR_CORRELATION,
    Evaluation,
    measure,
    metric_counts,
    metric_labels,
)
from fasmtfl.study.unusual import describe_gross, gross_cells

_MAX_REPEATS = 10_000


@dataclass(frozen=True)
class _Outcome:
    """One model in one fold."""

    predicted: Floats
    metrics: Floats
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
    groups: ArrayLike | None = None,
    covariates: Any = None,
    graph: Any = None,
    standardize: bool | None = None,
    fas_params: Mapping[str, Any] | None = None,
    n_jobs: int | None = None,
    random_state: Any = 0,
) -> Evaluation:
    """Compare models by nested cross-validation, as the first paper does.

    Bounds, imputation, scaling, the graph, selection, tuning and calibration all use a fold's
    training rows alone.

    Parameters
    ----------
    X : a cohort, whose scores, covariates, groups and graph are then used. Or
        (rows, features). NaN is filled from the training rows. Rows that share a label in a
        DataFrame's index are one subject's visits, and stay in one fold.
    Y : (rows, scores) or (rows,). NaN is a missing score.
    models : names from `fasmtfl.study.models.MODELS`, or a dict from a label to such a name or to
        any scikit-learn regressor. The first is the primary model, which a report is about.
    cv : the outer folds: a count, a splitter or a list of (train, test) rows.
    inner_cv : the number of folds that tune each model.
    repeats : how often to shuffle the outer folds anew.
    groups : a label per row, such as the family. No outer or inner fold splits a group.
    covariates : columns of X, by name or index, that every named model fits without a penalty.
    graph : "correlation" (the default), "partial" or a sparse adjacency matrix over X's columns.
    standardize : whether to scale the features, as is the default; False suits voxels.
    fas_params : parameters of `FASMTFLCV` for "fas" and the blend, such as `penalty`, `threshold`
        or a grid. "mtfl" takes those that concern neither the graph nor the ridge.
    n_jobs : how many fits run at once. It does not change the results.
    random_state : the seed of the folds.

    Returns
    -------
    An `Evaluation`.
    """
    study = check_study(X, Y, groups, covariates)
    settings = check_settings(study, graph, standardize, fas_params, inner_cv, random_state)
    return cross_validate(
        study, make_models(models, study, settings), settings, cv, repeats, n_jobs
    )


def cross_validate(
    study: Study,
    models: dict[str, Model],
    settings: Settings,
    cv: Any,
    repeats: int,
    n_jobs: int | None,
) -> Evaluation:
    """`evaluate`, for labelled models."""
    folds = _repeated_folds(study, cv, repeats, settings.seed)
    outcomes = _fit_all(study, models, folds, n_jobs)
    fold_metrics, gaps = _fold_metrics(study, folds, outcomes), gappy_columns(study.X)
    gross = gross_cells(study.X, study.ids, study.features)
    thinned = any(outcome.graph_thinned for each in outcomes.values() for outcome in each)
    return Evaluation(
        predictions=_predictions(study, folds, outcomes),
        metrics=_metrics(study, folds, outcomes, fold_metrics),
        fold_metrics=fold_metrics,
        chosen=_chosen(study, outcomes),
        imputed=pd.Series(
            np.isnan(study.X[:, gaps]).sum(axis=0), study.features[gaps], name="imputed"
        ),
        gross=gross,
        warnings=describe_gross(gross)
        + describe_copies(study.copies, _splits_a_unit(study, folds))
        + _score_warnings(study, folds)
        + _fit_warnings(outcomes),
        settings=_protocol(study, folds, settings, models, repeats) | {"graph_thinned": thinned},
        study=study.without_features(),
        test_rows=np.concatenate([test for _, test in folds]),
    )


def _repeated_folds(study: Study, cv: Any, repeats: int, seed: int) -> list[Fold]:
    if check_count("repeats", repeats) > _MAX_REPEATS:
        raise ValueError(f"repeats can be at most {_MAX_REPEATS:,}, got {repeats:,}.")
    if repeats > 1 and not isinstance(cv, Integral):
        raise ValueError("repeats needs cv to be a number of folds; given splits would only recur.")
    return [fold for repeat in range(repeats) for fold in outer_folds(study, cv, seed + repeat)]


def _fit_all(
    study: Study, models: dict[str, Model], folds: list[Fold], n_jobs: int | None
) -> dict[str, list[_Outcome]]:
    """Each model's outcome in each fold."""
    tasks = [(labels, fold) for labels in batches(models) for fold in folds]
    fit = partial(_fit_fold, study, models, score_spread(study.Y))
    outcomes: dict[str, list[_Outcome]] = {label: [] for label in models}
    results = run_tasks(
        fit, tasks, n_jobs=n_jobs, progress="Cross-validation", task_bytes=study.fit_bytes
    )
    for fitted in results:
        for label, outcome in fitted.items():
            outcomes[label].append(outcome)
    return outcomes


def _fit_fold(
    study: Study, models: dict[str, Model], sd: Floats, task: tuple[list[str], Fold]
) -> dict[str, _Outcome]:
    labels, (train, test) = task
    X, Y, shared = study.rows(test), study.Y[test], Shared()
    prepared = models[labels[0]].prepare(study, train)
    return {label: _outcome(models[label].fit(prepared, shared), X, Y, sd) for label in labels}


def _outcome(pipeline: Pipeline, X: Features, Y: Floats, sd: Floats) -> _Outcome:
    predicted, tuned = pipeline.predict(X), pipeline.estimator.tuned_settings()
    linear = pipeline.estimator.linear_part()
    return _Outcome(
        predicted=predicted,
        metrics=measure(Y, predicted, sd),
        chosen={name: np.full(len(sd), value, dtype=np.float64) for name, value in tuned.items()},
        converged=pipeline.estimator.converged_,
        graph_thinned=isinstance(linear, FASMTFLCV) and linear.graph_thinned_,
    )


def _stacked(outcomes: list[_Outcome]) -> Floats:
    return np.vstack([outcome.predicted for outcome in outcomes])


def _predictions(
    study: Study, folds: list[Fold], outcomes: dict[str, list[_Outcome]]
) -> pd.DataFrame:
    rows = np.concatenate([test for _, test in folds])
    numbers = np.repeat(np.arange(len(folds)), [len(test) for _, test in folds])
    model, score, position = np.indices((len(outcomes), len(study.scores), len(rows))).reshape(
        3, -1
    )
    return pd.DataFrame(
        {
            "id": study.ids.to_flat_index()[rows[position]],
            **({} if study.visits is None else {"visit": study.visits[rows[position]]}),
            "fold": numbers[position],
            "model": pd.Index(list(outcomes))[model],
            "score": pd.Index(study.scores)[score],
            "observed": study.Y[rows[position], score],
            "predicted": np.concatenate([_stacked(each).T.ravel() for each in outcomes.values()]),
        }
    )


def _fold_metrics(
    study: Study, folds: list[Fold], outcomes: dict[str, list[_Outcome]]
) -> pd.DataFrame:
    labels = metric_labels(study.scores)
    counts = [metric_counts(study.Y[test]) for _, test in folds]
    records = [
        (model, number, *label, value, n)
        for model, each in outcomes.items()
        for number, outcome in enumerate(each)
        for label, value, n in zip(labels, outcome.metrics, counts[number], strict=True)
    ]
    return pd.DataFrame(records, columns=["model", "fold", "score", "metric", "value", "n"])


def _metrics(
    study: Study,
    folds: list[Fold],
    outcomes: dict[str, list[_Outcome]],
    fold_metrics: pd.DataFrame,
) -> pd.DataFrame:
    rows = np.concatenate([test for _, test in folds])
    values = fold_metrics.groupby(["model", "score", "metric"], sort=False)["value"]
    pooled = [
        measure(study.Y[rows], _stacked(each), score_spread(study.Y)) for each in outcomes.values()
    ]
    return pd.DataFrame(
        {
            "mean": values.mean(),
            "sd": values.std(),
            "pooled": np.concatenate(pooled),
            "n": np.tile(metric_counts(study.Y[np.unique(rows)]), len(outcomes)),
            "folds": values.count(),
        }
    ).reset_index()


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
    study: Study, folds: list[Fold], settings: Settings, models: dict[str, Model], repeats: int
) -> dict[str, Any]:
    fewest_units = min(len(np.unique(study.units[train])) for train, _ in folds)
    return {
        "models": list(models),
        "named": {label: model.name for label, model in models.items() if model.name},
        "scores": study.scores,
        "observed": dict(zip(study.scores, count_observed(study.Y).tolist(), strict=True)),
        "n_rows": len(study.Y),
        "n_people": int(study.people.max()) + 1,
        "n_groups": None if study.groups is None else int(study.groups.max()) + 1,
        "n_features": len(study.features) - len(study.covariates),
        "covariates": study.covariate_names,
        "cv": len(folds) // int(repeats),
        "inner_cv": min(settings.cv.get_n_splits(), fewest_units),
        "repeats": int(repeats),
        "test_to_train": float(np.mean([len(test) / len(train) for train, test in folds])),
        "graph": settings.graph if isinstance(settings.graph, str) else "given",
        "standardize": bool(settings.standardize),
        "fas_params": {k: np.asarray(v).tolist() for k, v in settings.fas_params.items()},
        "random_state": settings.seed,
    }
