"""One model's figures with their intervals, as tables of text for a page or the terminal."""

from collections.abc import Sequence

import pandas as pd

from fasmtfl.report.wording import with_interval
from fasmtfl.study.accuracy import WITHIN
from fasmtfl.study.results import Tested

HEADINGS = {
    "CC": "r",
    "R2": "R²",
    "rMSE": "rMSE",
    "MAE": "MAE",
    "AUC": "AUC",
    "Brier": "Brier score",
    "offset": "Offset",
    "slope": "Slope",
    "coverage": "Coverage",
}
HEADINGS |= {name + WITHIN: f"{heading} within sites" for name, heading in HEADINGS.items()}
_OF_SCORES, _OF_EVENTS = ("CC", "R2", "rMSE", "MAE"), ("AUC", "Brier")


def accuracy_tables(tested: Tested, model: str) -> dict[str, pd.DataFrame]:
    """By name, each table that has rows.

    They are `scores`, `diagnoses`, `within`, `changes`, `calibration` and `cuts`.
    """
    figures = tested.metrics[tested.metrics.model == model].rename(columns={"pooled": "value"})
    is_diagnosis = figures.score.isin(tested.settings["diagnoses"])
    is_auc = figures.metric == f"AUC{WITHIN}"
    calibration = tested.calibration[tested.calibration.model == model]
    calibration = pd.concat([calibration, figures[figures.metric == "coverage"]])
    cuts = tested.cut_metrics[tested.cut_metrics.model == model]
    tables = {
        "scores": figure_cells(figures[~is_diagnosis], _OF_SCORES),
        "diagnoses": figure_cells(figures[is_diagnosis], _OF_EVENTS),
        "within": figure_cells(
            figures[~is_diagnosis | is_auc], [name + WITHIN for name in ("CC", "R2", "rMSE", "AUC")]
        ),
        "changes": figure_cells(
            tested.change_metrics[tested.change_metrics.model == model], _OF_SCORES
        ),
        "calibration": figure_cells(calibration, ("offset", "slope", "coverage")),
        "cuts": figure_cells(cuts, (*_OF_EVENTS, "offset", "slope")),
    }
    return {name: table for name, table in tables.items() if len(table)}


def subgroup_metrics(tested: Tested, score: str) -> tuple[str, ...]:
    """What is shown of each subgroup: its discrimination, its error and its offset."""
    return (*(_OF_EVENTS if score in tested.settings["diagnoses"] else ("CC", "MAE")), "offset")


def subgroup_cells(tested: Tested, model: str, score: str) -> pd.DataFrame:
    """A row for each level of each subgroup."""
    rows = tested.subgroups[(tested.subgroups.model == model) & (tested.subgroups.score == score)]
    rows = rows[rows.n > 0].assign(score=rows.by + ": " + rows.level.astype(str))
    return figure_cells(rows, (*subgroup_metrics(tested, score), "coverage"))


def figure_cells(figures: pd.DataFrame, metrics: Sequence[str]) -> pd.DataFrame:
    """A row for each score, with its number of values and then a column for each metric."""
    rows: dict[str, dict[str, str]] = {}
    for row in figures[figures.metric.isin(metrics)].itertuples():
        cells = rows.setdefault(row.score, {"n": f"{row.n:,}"})
        cells[HEADINGS[row.metric]] = with_interval(row.metric, row.value, row.lower, row.upper)
    table = pd.DataFrame.from_dict(rows, orient="index")
    return table.filter(["n", *(HEADINGS[name] for name in metrics)]).fillna("")


def effect_cells(effects: pd.DataFrame, site: str | None) -> pd.DataFrame:
    """A row for each covariate but the sites, and a column for each score."""
    rows: dict[str, dict[str, str]] = {}
    for row in effects.itertuples():
        if not row.covariate.startswith(f"{site}="):
            cell = with_interval("effect", row.effect, row.lower, row.upper)
            rows.setdefault(row.covariate, {})[row.score] = cell
    return pd.DataFrame.from_dict(rows, orient="index").fillna("undefined")
