"""What `evaluate` returns."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from fasmtfl.core.arrays import Floats, Indices, on_all_rows
from fasmtfl.core.checks import check_choice
from fasmtfl.study.accuracy import CALIBRATION_METRICS, SCORE_METRICS, WITHIN, HeldOut
from fasmtfl.study.data import Study
from fasmtfl.study.resampling import figure_table, subgroup_table
from fasmtfl.study.tables import held_out_changes, prediction_table

_TABLES = {"correlation": ("CC", "wR"), "error": ("rMSE", "nMSE", "nMSE_sd")}
_OF_CUTS = ("AUC", "Brier", f"AUC{WITHIN}", *CALIBRATION_METRICS)


@dataclass(frozen=True, repr=False)
class Tested:
    """What models predicted for rows that they had not seen, and how well.

    Attributes
    ----------
    predictions : `id, fold, model, score, observed, predicted`, one row per test cell, with
        `visit` after `id` for a cohort that has visits. `observed` is NaN for a missing score.
        Folds count from 0, and on through the repeats.
    metrics : `model, score, metric, mean, sd, pooled, n, folds, lower, upper`. `mean` and `sd` are
        over the `folds` in which the metric is defined, `pooled` is the metric of all test rows
        together, with its 95% interval from resampling people, and `n` counts the observed cells.
        A metric that covers every score has the score "all".
    warnings : sentences on whatever a reader of the results should know.
    settings : the protocol and the size of the data, as plain values.
    study : the data without its features.
    held_out, held_out_cuts : by model, the arrays behind the tables.
    test_folds : the fold of each of their positions.
    """

    predictions: pd.DataFrame
    metrics: pd.DataFrame
    warnings: list[str]
    settings: dict[str, Any]
    study: Study
    held_out: dict[str, HeldOut]
    held_out_cuts: dict[str, HeldOut]
    test_folds: Indices

    @property
    def test_rows(self) -> Indices:
        """The study's row behind each test position."""
        return next(iter(self.held_out.values())).rows

    @cached_property
    def subgroups(self) -> pd.DataFrame:
        """`by, level, model, score, metric, value, lower, upper, n`, for the sites and `by`."""
        return subgroup_table(self.held_out, self.study.subgroups, self.settings["random_state"])

    @cached_property
    def calibration(self) -> pd.DataFrame:
        """`model, score, metric, value, lower, upper, n`: the offset, slope and intercept."""
        return figure_table(self.held_out, CALIBRATION_METRICS, self.settings["random_state"])

    @cached_property
    def change_metrics(self) -> pd.DataFrame:
        """Like `calibration`: in a prognosis, the accuracy of the change per year."""
        courses, models = self.study.courses, {}
        if courses and not np.isnan(courses.yearly_change(self.study.Y)).all():
            models = {
                name: held_out_changes(self.study, held) for name, held in self.held_out.items()
            }
        return figure_table(models, SCORE_METRICS, self.settings["random_state"])

    @cached_property
    def cut_metrics(self) -> pd.DataFrame:
        """Like `calibration`, with the AUC and Brier score too, for passing each cut."""
        return figure_table(self.held_out_cuts, _OF_CUTS, self.settings["random_state"])

    @cached_property
    def cut_predictions(self) -> pd.DataFrame:
        """Like `predictions`: whether each cut was passed, and the probability of that."""
        if not self.held_out_cuts:
            return self.predictions[:0]
        return prediction_table(self.study, self.held_out_cuts, self.test_folds)


@dataclass(frozen=True, repr=False)
class Evaluation(Tested):
    """Models compared by nested cross-validation on the same folds. It has all of `Tested`, and:

    Attributes
    ----------
    fold_metrics : `model, fold, score, metric, value, n`.
    chosen : `model, fold, score` and a column per tuned setting, NaN where a model has none.
    imputed : the number of filled cells for each feature that has any.
    gross : `id, column, value, low, high` for each cell far beyond its column's usual range.
    raw : by model, its predictions at each position before calibration, and at the average site.
    """

    fold_metrics: pd.DataFrame
    chosen: pd.DataFrame
    imputed: pd.Series
    gross: pd.DataFrame
    raw: dict[str, Floats]

    def predictions_of(self, model: str, score: str | None = None) -> pd.DataFrame:
        """A model's rows of `predictions`, for one score or all."""
        # The table can have millions of rows, but each model and score has one stretch of them.
        firsts = self.predictions.iloc[:: len(self.test_rows)]
        wanted = (firsts.model == model) & (score is None or firsts.score == score)
        return self.predictions[wanted.to_numpy().repeat(len(self.test_rows))]

    def out_of_fold(self, model: str) -> Floats:
        """A model's (rows, scores) predictions, averaged over repeats; NaN where there is none."""
        return self._by_row(self.held_out[model].predicted)

    def additions(self, model: str, baseline: str) -> Floats:
        """The same for what a model adds to another, without any part that is not the features'.

        Two calibrations would scale the covariates' fit differently, and what is left of that
        fit holds the scores of the other rows at a row's level.
        """
        return self._by_row(self.raw[model] - self.raw[baseline])

    def _by_row(self, values: Floats) -> Floats:
        n_rows, by_score = len(self.study.Y), values.T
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
