"""The long tables of held-out predictions and their metrics."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import compress, pairwise

import numpy as np
import pandas as pd

from fasmtfl.core.agreement import Agreement
from fasmtfl.core.arrays import Floats, Indices
from fasmtfl.metrics import count_observed
from fasmtfl.study.accuracy import HeldOut
from fasmtfl.study.data import Study
from fasmtfl.study.outcomes import Cut, find_diagnoses
from fasmtfl.study.resampling import figure_table


def held_out_scores(study: Study, rows: Indices, predicted: Floats) -> HeldOut:
    """From the (positions, scores and then cuts) predictions for these rows of a study."""
    held = _held_out(study, rows, study.scores, study.Y, predicted[:, : len(study.scores)])
    if (courses := study.courses) and courses.is_event.any():
        # An event's weights change its variance too.
        return replace(
            held, weights=courses.weights[rows], variance=_variance(study.Y, courses.weights)
        )
    return held


def held_out_changes(study: Study, held: HeldOut) -> HeldOut:
    """A prognosis's scores as their change per year."""
    assert study.courses is not None
    Y = study.courses.yearly_change(study.Y)
    predicted = study.courses.take(held.rows).yearly_change(held.predicted)
    kept = count_observed(Y) > 0
    names = list(compress(study.scores, kept))
    changes = _held_out(study, held.rows, names, Y[:, kept], np.nan_to_num(predicted[:, kept]))
    return replace(changes, diagnoses=np.zeros(len(names), dtype=bool))


def _variance(Y: Floats, weights: Floats | float = 1.0) -> Floats:
    return Agreement.by_row(Y, Y, weights).pooled().variance[0]


def held_out_cuts(study: Study, rows: Indices, predicted: Floats, cuts: Sequence[Cut]) -> HeldOut:
    """The same for the events of passing the cuts."""
    names = [cut.name(study.scores) for cut in cuts]
    Y = np.column_stack([cut.passed(study.Y) for cut in cuts])
    held = _held_out(study, rows, names, Y, predicted[:, len(study.scores) :])
    return replace(held, diagnoses=np.ones(len(cuts), dtype=bool))


def _held_out(
    study: Study, rows: Indices, names: list[str], Y: Floats, predicted: Floats
) -> HeldOut:
    variance, sites = _variance(Y), study.sites
    held = HeldOut(
        names, find_diagnoses(Y), Y[rows], predicted, rows, study.units[rows], variance=variance
    )
    return held.with_sites(None if sites is None else sites[rows])


def prediction_table(study: Study, models: Mapping[str, HeldOut], folds: Indices) -> pd.DataFrame:
    """A row for each model, score and position, in that order. `folds` is by position."""
    first = next(iter(models.values()))
    model, score, position = np.indices((len(models), *first.Y.T.shape)).reshape(3, -1)
    rows = first.rows[position]
    table = pd.DataFrame(
        {
            "id": study.ids.to_flat_index()[rows],
            **({} if study.visits is None else {"visit": study.visits[rows]}),
            "fold": folds[position],
            "model": pd.Index(list(models))[model],
            "score": pd.Index(first.scores)[score],
            "observed": first.Y[position, score],
            "predicted": np.concatenate([held.predicted.T.ravel() for held in models.values()]),
        }
    )
    if study.courses and first.scores == study.scores:
        courses = study.courses.take(first.rows)
        table["observed_change"] = courses.yearly_change(first.Y)[position, score]
        changes = [courses.yearly_change(held.predicted).T.ravel() for held in models.values()]
        table["predicted_change"] = np.concatenate(changes)
    if first.weights is not None:
        table["weight"] = first.weights[position, score]
    return table


def metric_tables(
    models: Mapping[str, HeldOut], metrics: Sequence[str], folds: Indices, seed: int
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """`Evaluation.metrics` and `Evaluation.fold_metrics`."""
    spans = [slice(*ends) for ends in pairwise(np.searchsorted(folds, np.arange(folds[-1] + 2)))]
    first = next(iter(models.values()))
    labels = [first.take(span).labels(metrics) for span in spans]
    records = [
        (model, number, score, metric, value, n)
        for model, held in models.items()
        for number, span in enumerate(spans)
        for (score, metric, n), value in zip(
            labels[number], held.take(span).measure(metrics)[0], strict=True
        )
    ]
    by_fold = pd.DataFrame(records, columns=["model", "fold", "score", "metric", "value", "n"])
    values = by_fold.groupby(["model", "score", "metric"], sort=False)["value"]
    table = figure_table(models, metrics, seed).rename(columns={"value": "pooled"})
    over_folds = {"mean": values.mean(), "sd": values.std(), "folds": values.count()}
    table = table.assign(**{name: column.to_numpy() for name, column in over_folds.items()})
    order = ["model", "score", "metric", "mean", "sd", "pooled", "n", "folds", "lower", "upper"]
    return table[order], by_fold
