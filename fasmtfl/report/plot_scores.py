"""Plots of how well the scores are predicted."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator
from scipy import stats
from sklearn.metrics import roc_curve

from fasmtfl.core.arrays import Floats
from fasmtfl.core.checks import check_choice
from fasmtfl.report.axes import ACCENT, CONTRAST, INK, MUTED, label_rows, plain, prepare, say_empty
from fasmtfl.report.tables import HEADINGS
from fasmtfl.study.accuracy import ALL_SCORES, WITHIN
from fasmtfl.study.comparison import compare_models
from fasmtfl.study.models import BASELINE
from fasmtfl.study.permutation import PermutationTest
from fasmtfl.study.results import Evaluation, Tested

MOST_LEVELS = 30  # of one column, in a forest plot
_MOST_VECTOR_POINTS = 1_000
_ROWS_PER_GROUP, _MOST_GROUPS = 14, 10
_ERRORS = ("nMSE", "nMSE_sd", "rMSE", "MAE", "Brier")


def plot_predictions(
    evaluation: Tested,
    score: str | None = None,
    model: str | None = None,
    *,
    ax: Axes | None = None,
) -> Axes:
    """Held-out predictions against observed values; for a diagnosis, the ROC curve.

    It takes an evaluation or a validation. `score` and `model` default to its first. Of several
    repeats the first is drawn. The title gives the mean r, or AUC, over all folds.
    """
    score, model = _pick_both(evaluation, score, model)
    observed, predicted, weights = _first_repeat(evaluation, score, model)
    ax, is_diagnosis = prepare(ax), score in evaluation.settings["diagnoses"]
    if is_diagnosis and len(np.unique(observed)) < 2:
        return say_empty(ax, f"{plain(score, 24)} is constant.")
    if is_diagnosis:
        ax.plot(
            *roc_curve(observed, predicted, sample_weight=weights)[:2], color=ACCENT, linewidth=1.4
        )
        _square(ax, "1 \N{MINUS SIGN} specificity", "Sensitivity")
    else:
        ax.plot(
            observed,
            predicted,
            "o",
            color=ACCENT,
            markersize=3.5,
            markeredgewidth=0,
            alpha=float(np.clip(10 / np.sqrt(len(observed) + 1), 0.05, 0.8)),
            rasterized=len(observed) > _MOST_VECTOR_POINTS,
        )
        _square(ax, "Observed", "Predicted")
    metric = "AUC" if is_diagnosis else "CC"
    value = evaluation.metrics.set_index(["model", "score", "metric"])["mean"][model, score, metric]
    ax.set_title(
        plain(score, 24) + ("" if np.isnan(value) else f"  ({HEADINGS[metric]} = {value:z.2f})")
    )
    return ax


def plot_calibration(
    evaluation: Tested,
    score: str | None = None,
    model: str | None = None,
    *,
    ax: Axes | None = None,
) -> Axes:
    """The observed mean, with a 95% interval, in up to ten equal groups of rising predictions.

    The arguments are those of `plot_predictions`, but `score` may also be a cut's name.
    """
    cuts = list(evaluation.cut_metrics.score.unique())
    score, model = _pick_both(evaluation, score, model, cuts)
    observed, predicted, weights = _first_repeat(evaluation, score, model)
    ax, is_event = prepare(ax), score in cuts or score in evaluation.settings["diagnoses"]
    n_groups = int(np.clip(len(observed) // _ROWS_PER_GROUP, 1, _MOST_GROUPS))
    groups = np.arange(len(observed)) * n_groups // max(len(observed), 1)
    table = (
        pd.DataFrame(
            {"y": observed * weights, "p": predicted * weights, "w": weights, "by": predicted}
        )
        .sort_values("by", kind="stable")
        .groupby(groups)
    )
    y, p, n = table.y.sum() / table.w.sum(), table.p.sum() / table.w.sum(), table.size()
    if is_event:
        ends = stats.beta.ppf([[0.025], [0.975]], y * n + 0.5, (1 - y) * n + 0.5)  # Jeffreys's
    else:
        ends = y.to_numpy() + np.outer([-1, 1], table.y.sem() * stats.t.ppf(0.975, n - 1))
    ax.vlines(p, *ends, color=ACCENT, linewidth=1)
    ax.plot(p, y, "o", color=ACCENT, markersize=3.5)
    if is_event:
        ax.plot([0, 1], [0, 1], alpha=0)
        _square(ax, "Predicted probability", "Observed share")
    else:
        _square(ax, "Predicted", "Observed mean")
    ax.set_title(plain(score, 32))
    return ax


def plot_subgroups(
    evaluation: Tested,
    score: str | None = None,
    model: str | None = None,
    *,
    metric: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """A forest plot of one metric in each site and subgroup, with a line at its overall value.

    The metric is by default the MAE, or a diagnosis's AUC. Of many levels the largest are drawn.
    """
    score, model = _pick_both(evaluation, score, model)
    metric = metric or ("AUC" if score in evaluation.settings["diagnoses"] else "MAE")
    table, ax = evaluation.subgroups, prepare(ax)
    table = table[(table.model == model) & (table.score == score) & (table.n > 0)]
    if table.empty:
        return say_empty(ax, "There are no sites or subgroups.")
    table = table[table.metric == check_choice("metric", metric, tuple(table.metric.unique()))]
    table = table[table.groupby("by").n.rank(method="first", ascending=False) <= MOST_LEVELS]
    rows = np.arange(len(table))
    overall = evaluation.metrics.set_index(["model", "score", "metric"]).pooled
    if (line := 0 if metric == "offset" else overall.get((model, score, metric))) is not None:
        ax.axvline(line, color=MUTED, linewidth=1)
    for first in np.flatnonzero(table.by != table.by.shift())[1:]:
        ax.axhline(first - 0.5, color=MUTED, linewidth=0.4)
    ax.hlines(rows, table.lower, table.upper, color=ACCENT, linewidth=1.3)
    ax.plot(table.value, rows, "o", color=ACCENT, markersize=3.5)
    label_rows(ax, [f"{row.by}: {row.level} ({row.n:,})" for row in table.itertuples()])
    ax.spines["left"].set_visible(False)
    ax.xaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10]))
    ax.set_xlabel(f"{HEADINGS[metric]} for {plain(score, 20)}")
    return ax


def plot_comparison(
    evaluation: Evaluation,
    reference: str = BASELINE,
    *,
    metric: str = "nMSE",
    level: float = 0.95,
    ax: Axes | None = None,
) -> Axes:
    """Each model's difference from the `reference`, with the interval from `compare_models`."""
    table = compare_models(evaluation, reference, metric=metric, level=level)
    ax = prepare(ax)
    if table.empty:
        return say_empty(ax, "There is no other model to compare.")
    rows = np.arange(len(table))
    ax.axvline(0, color=INK, linewidth=0.8)
    ax.hlines(rows, table.lower, table.upper, color=ACCENT, linewidth=1.6)
    ax.plot(table.difference, rows, "o", color=ACCENT)
    pairs = zip(table.model, table.score, strict=True)
    label_rows(
        ax, [model if score == ALL_SCORES else f"{model}: {score}" for model, score in pairs]
    )
    ax.spines["left"].set_visible(False)
    better = "lower" if metric.removesuffix(WITHIN) in _ERRORS else "higher"
    ax.set_xlabel(f"{metric} minus that of {plain(reference)} ({better} is better)")
    return ax


def plot_permutations(
    test: PermutationTest, score: str | None = None, *, ax: Axes | None = None
) -> Axes:
    """One score's t statistic under permutation, and a line at the observed one."""
    score = _pick("score", score, list(test.null))
    observed = test.table.set_index("score").loc[score]
    ax = prepare(ax)
    if np.isnan(observed.t):
        return say_empty(ax, f"{plain(score, 24)} is constant.")
    values = test.null_t[score]
    span = min(values.min(), observed.t, -0.01), max(values.max(), observed.t, 0.01)
    ax.hist(values, bins=30, range=span, color=MUTED, histtype="stepfilled")
    ax.axvline(observed.t, color=CONTRAST, linewidth=1.6)
    ax.set(xlabel="Out-of-fold t", ylabel="Permutations")
    ax.yaxis.set_major_locator(MaxNLocator(4, integer=True))
    ax.set_title(f"{plain(score, 24)}  (p = {observed.p_corrected:.2g})")
    return ax


def _pick(kind: str, name: str | None, names: list[str]) -> str:
    return names[0] if name is None else check_choice(kind, name, tuple(names))


def _pick_both(
    tested: Tested, score: str | None, model: str | None, cuts: Sequence[str] = ()
) -> tuple[str, str]:
    scores, models = [*tested.settings["scores"], *cuts], tested.settings["models"]
    if score in cuts:
        models = list(tested.held_out_cuts)
    return _pick("score", score, scores), _pick("model", model, models)


def _first_repeat(tested: Tested, score: str, model: str) -> Floats:
    """The observed values of a score or cut, their predictions, and their weights."""
    held = (tested.held_out if score in tested.settings["scores"] else tested.held_out_cuts)[model]
    weights = np.ones(held.Y.shape) if held.weights is None else held.weights
    cells = np.array([held.Y, held.predicted, weights])[..., held.scores.index(score)]
    return cells[:, held.is_first & ~np.isnan(cells[0])]


def _square(ax: Axes, across: str, up: str) -> None:
    """Give both axes one scale, and draw the line on which they agree."""
    limits = min(ax.get_xlim()[0], ax.get_ylim()[0]), max(ax.get_xlim()[1], ax.get_ylim()[1])
    ax.plot(limits, limits, color=MUTED, linewidth=1, zorder=1)
    ax.set(xlim=limits, ylim=limits, aspect="equal", xlabel=across, ylabel=up)
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
