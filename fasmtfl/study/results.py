"""What `evaluate` returns, and the tables that it is made of."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from fasmtfl import metrics
from fasmtfl.core.arrays import Floats, Indices, on_all_rows
from fasmtfl.core.checks import check_choice
from fasmtfl.core.scores import score_spread
from fasmtfl.study.data import Study

ALL_SCORES = "all"  # the `score` of a metric that covers every score
SCORE_METRICS = ("CC", "rMSE", "R2")
OVERALL_METRICS = ("wR", "nMSE", "nMSE_sd")
_TABLES = {"correlation": ("CC", "wR"), "error": ("rMSE", "nMSE", "nMSE_sd")}
FEWEST_FOR_CORRELATION = 3  # two points always give 1 or -1


@dataclass(frozen=True, repr=False)
class Evaluation:
    """Models compared by nested cross-validation on the same folds.

    Attributes
    ----------
    predictions : `id, fold, model, score, observed, predicted`, one row per test cell, with
        `visit` after `id` for a cohort that has visits. `observed` is NaN for a missing score.
        Folds count from 0, and on through the repeats.
    metrics : `model, score, metric, mean, sd, pooled, n, folds`. `mean` and `sd` are over the
        `folds` in which the metric is defined, `pooled` is the metric of all test rows together,
        and `n` counts the observed cells. CC, rMSE and R2 have a row per score; wR, nMSE and
        nMSE_sd have the score "all".
    fold_metrics : `model, fold, score, metric, value, n`.
    chosen : `model, fold, score` and a column per tuned setting, NaN where a model has none.
    imputed : the number of filled cells for each feature that has any.
    gross : `id, column, value, low, high` for each cell far beyond its column's usual range.
    warnings : sentences on whatever a reader of the results should know.
    settings : the protocol and the size of the data, as plain values.
    study, test_rows : the data without its features, and the row behind each test position.
    """

    predictions: pd.DataFrame
    metrics: pd.DataFrame
    fold_metrics: pd.DataFrame
    chosen: pd.DataFrame
    imputed: pd.Series
    gross: pd.DataFrame
    warnings: list[str]
    settings: dict[str, Any]
    study: Study
    test_rows: Indices

    def predictions_of(self, model: str, score: str | None = None) -> pd.DataFrame:
        """A model's rows of `predictions`, for one score or all."""
        # The table can have millions of rows, but each model and score has one stretch of them.
        firsts = self.predictions.iloc[:: len(self.test_rows)]
        wanted = (firsts.model == model) & (score is None or firsts.score == score)
        return self.predictions[wanted.to_numpy().repeat(len(self.test_rows))]

    def out_of_fold(self, model: str) -> Floats:
        """A model's (rows, scores) predictions, averaged over repeats; NaN where there is none."""
        cells = self.predictions_of(model).predicted.to_numpy()
        n_rows, by_score = len(self.study.Y), cells.reshape(-1, len(self.test_rows))
        counts = np.bincount(self.test_rows, minlength=n_rows)
        return (on_all_rows(by_score, self.test_rows, n_rows) / np.where(counts, counts, np.nan)).T

    def summary(self, table: str | None = None) -> pd.DataFrame:
        """The first paper's Tables II and III: a row per model, and cells of "mean (sd)".

        `table="correlation"` gives each score's CC, then wR; "error" gives each score's rMSE, then
        nMSE and nMSE_sd. The default gives both, under (metric, score) column labels.
        """
        tables = _TABLES if table is None else [check_choice("table", table, tuple(_TABLES))]
        columns = {
            (metric, score if metric in SCORE_METRICS else ""): [
                _cell(row) for row in rows.itertuples()
            ]
            for name in tables
            for metric in _TABLES[name]
            for score, rows in self.metrics[self.metrics.metric == metric].groupby(
                "score", sort=False
            )
        }
        summary = pd.DataFrame(columns, index=pd.Index(self.settings["models"], name="model"))
        if table is not None:
            summary.columns = [score or metric for metric, score in columns]
        return summary

    def __repr__(self) -> str:
        return "\n\n".join(self.summary(table).to_string() for table in _TABLES)


def _cell(row: Any) -> str:
    if np.isnan(row.pooled):
        return "undefined"
    # Errors are in the scores' units, which may be small.
    small = row.metric in ("rMSE", "nMSE_sd") and 0 < row.pooled < 0.1
    digits = ".3g" if small else "z.3f"
    if row.folds < 2:
        return f"{row.pooled:{digits}} (pooled)"
    return f"{row.mean:{digits}} ({row.sd:{digits}})"


def measure(Y: Floats, predicted: Floats, sd: Floats) -> Floats:
    """Every metric of some test rows, in the order of `metric_labels`.

    Errors are scaled by the cohort's `sd`: a fold's own is noisy, and may be 0. A constant
    prediction has a correlation of 0, as leaving such folds out would flatter a weak model.
    """
    counts = metrics.count_observed(Y)
    defined = (score_spread(Y) > 0) & (counts >= FEWEST_FOR_CORRELATION)
    r = np.where(defined, np.nan_to_num(metrics.correlation(Y, predicted)), np.nan)
    overall = [
        metrics.average_scores(r, counts),
        metrics.nmse(Y, predicted, sd),
        metrics.nmse_sd(Y, predicted, sd),
    ]
    return np.hstack([r, metrics.rmse(Y, predicted), metrics.r_squared(Y, predicted, sd), overall])


def metric_labels(scores: list[str]) -> list[tuple[str, str]]:
    """The (score, metric) of each value that `measure` returns."""
    per_score = [(score, metric) for metric in SCORE_METRICS for score in scores]
    return per_score + [(ALL_SCORES, metric) for metric in OVERALL_METRICS]


def metric_counts(Y: Floats) -> Floats:
    """The observed cells behind each value that `measure` returns."""
    counts = metrics.count_observed(Y)
    return np.hstack([*[counts] * len(SCORE_METRICS), [counts.sum()] * len(OVERALL_METRICS)])
