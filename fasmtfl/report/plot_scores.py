"""Plots of how well the scores are predicted."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from fasmtfl.core.checks import check_choice
from fasmtfl.report.axes import ACCENT, CONTRAST, INK, MUTED, label_rows, plain, prepare, say_empty
from fasmtfl.study.accuracy import ALL_SCORES
from fasmtfl.study.comparison import compare_models
from fasmtfl.study.models import BASELINE
from fasmtfl.study.permutation import PermutationTest
from fasmtfl.study.results import Evaluation

_MOST_VECTOR_POINTS = 1_000
_ERRORS = ("nMSE", "nMSE_sd", "rMSE")


def plot_predictions(
    evaluation: Evaluation,
    score: str | None = None,
    model: str | None = None,
    *,
    ax: Axes | None = None,
) -> Axes:
    """Out-of-fold predictions against observed values, with the line on which they would agree.

    `score` and `model` default to the evaluation's first. Of several repeats the first is drawn.
    The title gives the mean r over all folds.
    """
    settings = evaluation.settings
    score, model = (
        _pick("score", score, settings["scores"]),
        _pick("model", model, settings["models"]),
    )
    rows = evaluation.predictions_of(model, score)
    rows = rows[(rows.fold < settings["cv"]) & rows.observed.notna()]
    r = evaluation.metrics.set_index(["model", "score", "metric"])["mean"][model, score, "CC"]
    ax = prepare(ax)
    ax.plot(
        rows.observed,
        rows.predicted,
        "o",
        color=ACCENT,
        markersize=3.5,
        markeredgewidth=0,
        alpha=float(np.clip(10 / np.sqrt(len(rows) + 1), 0.05, 0.8)),
        rasterized=len(rows) > _MOST_VECTOR_POINTS,
    )
    limits = min(ax.get_xlim()[0], ax.get_ylim()[0]), max(ax.get_xlim()[1], ax.get_ylim()[1])
    ax.plot(limits, limits, color=MUTED, linewidth=1, zorder=1)
    ax.set(xlim=limits, ylim=limits, aspect="equal", xlabel="Observed", ylabel="Predicted")
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    ax.set_title(plain(score, 24) + ("" if np.isnan(r) else f"  (r = {r:z.2f})"))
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
    better = "lower" if metric in _ERRORS else "higher"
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
