"""Plots of FAS-MTFL's penalties: the path, and the error over the grid."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import Normalize
from matplotlib.ticker import FuncFormatter, LogLocator, NullLocator
from sklearn.utils.validation import check_is_fitted

from fasmtfl.core.checks import check_count
from fasmtfl.core.estimator import ScoreRegressor
from fasmtfl.core.training import covariate_columns
from fasmtfl.fas.estimators import FASMTFLCV
from fasmtfl.fas.path import Path
from fasmtfl.report.axes import (
    CONTRAST,
    INK,
    MUTED,
    add_colorbar,
    label_rows,
    plain,
    prepare,
    say_empty,
)

_MOST_LINES = 400


def plot_path(
    path: Path,
    names: Sequence[Any] | None = None,
    *,
    top: int = 6,
    chosen: float | None = None,
    covariates: Any = None,
    ax: Axes | None = None,
) -> Axes:
    """Each feature's importance, the norm of its standardised weights, as lambda1 falls.

    Parameters
    ----------
    path : from `fas_path`.
    names : the columns of X; the `top` most important at the path's end are named in a legend.
    chosen : a lambda1 to mark.
    covariates : columns to leave out.
    """
    positive = path.lambda1s > 0
    lambda1s = path.lambda1s[positive]
    importance = np.linalg.norm(path.standardized_coefs[positive], axis=1)
    size = importance.shape[1]
    if names is not None and len(names) != size:
        raise ValueError(f"There are {len(names)} names, but the path has {size} columns.")
    importance[:, covariate_columns(covariates, names, size)] = 0
    ax = prepare(ax)
    if not importance.any():
        return say_empty(ax, "No feature enters along this path.")
    entering = np.flatnonzero(importance.any(axis=0))
    order = entering[np.argsort(-importance[-1, entering], kind="stable")][:_MOST_LINES]
    named, others = np.split(order, [check_count("top", top, 0)])
    lines = [np.column_stack([lambda1s, importance[:, j]]) for j in others]
    ax.add_collection(LineCollection(lines, colors=MUTED, linewidths=0.5, alpha=0.6))
    handles = [ax.plot(lambda1s, importance[:, j], linewidth=1.5)[0] for j in named]
    if handles:
        labels = [plain(j if names is None else list(names)[j]) for j in named]
        legend = ax.legend(
            handles, ["-"] * len(named), loc="upper left", bbox_to_anchor=(1, 1), frameon=False
        )
        # A legend may drop a label that begins with an underscore, so the names go in afterwards.
        for text, label in zip(legend.get_texts(), labels, strict=True):
            text.set_text(label)
    if chosen:
        ax.axvline(chosen, color=INK, linewidth=1, linestyle="--")
    ax.autoscale_view()
    _falling_lambda1(ax)
    ax.set_ylabel("Importance")
    return ax


def plot_cv_surface(model: Any, *, ax: Axes | None = None) -> Axes:
    """The validation error at every point that tuning solved, with a ring on the chosen one.

    `model` is a fitted `FASMTFLCV`, or a `StudyModel` or `BlendCV` that holds one. A row has one
    strength of the graph and ridge terms, and is blank where the search did not go.
    """
    check_is_fitted(model)
    model = model.linear_part() if isinstance(model, ScoreRegressor) else None
    if not isinstance(model, FASMTFLCV):
        raise ValueError("plot_cv_surface needs a fitted FASMTFLCV, or a model that holds one.")
    points = pd.DataFrame(model.cv_results_)
    points["row"] = _row_labels(points, relative=model.lambda2s is None)
    points = points[points.lambda1 > 0]
    ax = prepare(ax)
    if points.empty:
        return say_empty(ax, "The grid has no positive lambda1.")
    rows, labels = pd.factorize(points.row)
    # Overfitted corners would otherwise use up the colours that tell the good points apart.
    worst = max(points.mean_error.quantile(0.8), points.mean_error.min() * (1 + 1e-3))
    norm = Normalize(points.mean_error.min(), worst)
    for row, (_, part) in enumerate(points.groupby(rows)):
        edges = _cell_edges(part.lambda1.to_numpy())
        errors = [part.mean_error.to_numpy()]
        cells = ax.pcolormesh(edges, [row - 0.45, row + 0.45], errors, cmap="viridis_r", norm=norm)
    penalties = points[["lambda1", "lambda2", "ridge"]].to_numpy()
    is_chosen = (penalties == [model.lambda1_, model.lambda2_, model.ridge_]).all(axis=1)
    ring: dict[str, Any] = {
        "markerfacecolor": "none",
        "markeredgecolor": CONTRAST,
        "markeredgewidth": 2,
    }
    ax.plot(points.lambda1[is_chosen][:1], rows[is_chosen][:1], "o", markersize=9, **ring)
    ax.use_sticky_edges = False
    _falling_lambda1(ax)
    label_rows(ax, labels)
    ax.spines["left"].set_visible(False)
    add_colorbar(ax, cells, "Validation error", extend="max")
    return ax


def _row_labels(points: pd.DataFrame, relative: bool) -> list[str]:
    name, strengths = ("fusion", points.fusion) if relative else ("λ2", points.lambda2)
    labels = []
    for strength, ridge in zip(strengths, points.ridge, strict=True):
        terms = [f"{name} {strength:.3g}"] if strength else []
        if ridge:
            terms.append(f"ridge {ridge:,.5g}")
        labels.append(", ".join(terms) or "plain MTFL")
    return labels


def _cell_edges(lambda1s: np.ndarray) -> np.ndarray:
    """Halfway between the falling values, in logarithm."""
    logs = np.log(lambda1s)
    half = -np.diff(logs) / 2 if len(logs) > 1 else np.array([0.1])
    return np.exp(np.r_[logs[0] + half[0], logs[:-1] - half[: len(logs) - 1], logs[-1] - half[-1]])


def _falling_lambda1(ax: Axes) -> None:
    ax.set_xscale("log")
    low, high = sorted(ax.get_xlim())
    ax.set_xlim(high, low)
    ax.xaxis.set_major_locator(LogLocator(subs=(1,) if high > 300 * low else (1, 2, 5)))
    ax.xaxis.set_minor_locator(NullLocator())
    ax.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    ax.set_xlabel("λ1, from strong to weak selection")
