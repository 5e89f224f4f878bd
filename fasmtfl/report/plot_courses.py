"""A prognosis's predicted and observed courses."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from fasmtfl.core.checks import check_choice
from fasmtfl.report.axes import ACCENT, CONTRAST, MUTED, plain, prepare
from fasmtfl.study.results import Tested

_THIRDS = {"Lowest third": ACCENT, "Middle": MUTED, "Highest third": CONTRAST}
_Z = 1.96


def plot_courses(
    evaluation: Tested,
    score: str | None = None,
    model: str | None = None,
    *,
    ax: Axes | None = None,
) -> Axes:
    """Mean change since the scan, in thirds of the people by their predicted change.

    Points with 95% intervals are observed, and dashed lines are the predictions for the same
    people. A diagnosis has the share with the event. `score` is a name without its horizon.
    """
    if (courses := evaluation.study.courses) is None:
        raise ValueError("Courses are drawn for a prognosis: a study with horizons.")
    score = check_choice("score", score or courses.scores[0], tuple(courses.scores))
    held = evaluation.held_out[
        check_choice("model", model or next(iter(evaluation.held_out)), tuple(evaluation.held_out))
    ]
    k, n_horizons = courses.scores.index(score), len(courses.horizons)
    held = held.take(np.flatnonzero(held.is_first))
    own = slice(k * n_horizons, (k + 1) * n_horizons)
    start = 0 if courses.is_event[k] else courses.first[held.rows, k, None]
    observed, predicted = held.Y[:, own] - start, held.predicted[:, own] - start
    weights = np.where(np.isnan(observed), 0, courses.weights[held.rows, own])
    rows = np.flatnonzero(weights.any(axis=1))
    ax, months = prepare(ax), np.array([0, *courses.horizons])
    thirds = np.array_split(rows[np.argsort(predicted[rows, -1], kind="stable")], len(_THIRDS))
    for place, ((label, colour), third) in enumerate(zip(_THIRDS.items(), thirds, strict=True)):
        shares = pd.DataFrame(weights[third])
        shares /= shares.sum()
        means, expected = (
            (shares * values[third]).sum(min_count=1).to_numpy() for values in (observed, predicted)
        )
        errors = np.sqrt(((shares * (observed[third] - means)) ** 2).sum().to_numpy())
        ax.plot(months, [0, *expected], "--", color=colour, linewidth=1.1)
        aside = months[1:] + (place - 1) * months[-1] / 60
        ax.errorbar(
            aside,
            means,
            _Z * errors,
            fmt="o",
            color=colour,
            markersize=3.5,
            linewidth=1,
            label=label,
        )
    ax.set(xticks=months, xlabel="Months after the scan", title=plain(score, 24))
    ax.set_ylabel("Share with the event" if courses.is_event[k] else "Change since the scan")
    corner: Any = "upper left" if sum(ax.get_ylim()) > 0 else "lower left"
    ax.legend(loc=corner, frameon=False, fontsize="small", handletextpad=0.2, borderpad=0)
    return ax
