"""Plots of the features: their weights, their stability and their correlations."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import EngFormatter
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_is_fitted

from fasmtfl.core.arrays import Floats
from fasmtfl.core.checks import check_count, check_features, check_number
from fasmtfl.core.columns import standardized
from fasmtfl.report.axes import (
    ACCENT,
    CONTRAST,
    INK,
    MUTED,
    add_colorbar,
    label_rows,
    plain,
    prepare,
    say_empty,
    signed_colours,
)
from fasmtfl.study.inputs import refuse_infinity
from fasmtfl.study.preparation.imputation import Imputation, observed_moments
from fasmtfl.study.stability import Stability

MOST_CORRELATED = 1_000  # features; more would not show on a page
_MOST_ANNOTATED = 8  # scores


def weight_table(model: Any) -> pd.DataFrame:
    """A fitted linear model's standardised weights: (features, scores), without the covariates."""
    check_is_fitted(model)
    if (weights := model.feature_weights()) is None:
        raise ValueError("This model has no standardized_coef_: it is not linear in the features.")
    names = getattr(model, "feature_names_in_", None)
    table = pd.DataFrame(weights.T, index=names, columns=model.score_names_)
    return table.iloc[np.setdiff1d(np.arange(len(table)), model.covariate_columns_)]


def plot_weights(model: Any, top: int = 20, *, ax: Axes | None = None) -> Axes:
    """The standardised weight of each score on a fitted linear model's `top` features."""
    table = weight_table(model)
    importance = np.linalg.norm(table, axis=1)
    order = np.argsort(-importance, kind="stable")[: check_count("top", top)]
    table = table.iloc[order[importance[order] > 0]]
    ax = prepare(ax)
    if table.empty:
        return say_empty(ax, "The model selects no feature.")
    values, (n_rows, n_scores) = table.to_numpy(), table.shape
    edges = np.arange(n_scores + 1) - 0.5, np.arange(n_rows + 1) - 0.5
    cells = ax.pcolormesh(*edges, values, **signed_colours(values), edgecolors="white", linewidth=1)
    if n_scores <= _MOST_ANNOTATED:
        _write_values(ax, values)
    label_rows(ax, table.index)
    names = [plain(name, 24) for name in table]
    tilt: dict[str, Any] = {"rotation": 40, "ha": "left"} if sum(map(len, names)) > 44 else {}
    ax.xaxis.tick_top()
    ax.set_xticks(range(n_scores), names, **tilt)
    ax.tick_params(length=0)
    ax.spines[:].set_visible(False)
    add_colorbar(ax, cells, "Weight (sd per sd)")
    return ax


def _write_values(ax: Axes, values: Floats) -> None:
    largest = np.abs(values).max()
    digits = int(np.clip(1 - np.floor(np.log10(largest)), 0, 6))
    for (row, column), value in np.ndenumerate(values):
        ax.text(
            column,
            row,
            f"{value:z.{digits}f}".replace("-", "\N{MINUS SIGN}"),
            ha="center",
            va="center_baseline",
            fontsize="small",
            color="white" if abs(value) > 0.6 * largest else INK,
            in_layout=False,
        )


def plot_stability(stability: Stability, top: int = 20, *, ax: Axes | None = None) -> Axes:
    """The `top` selection frequencies, and the threshold from which a feature is stable."""
    table = stability.table.head(check_count("top", top))
    table = table[table.frequency > 0]
    ax = prepare(ax)
    if table.empty:
        return say_empty(ax, "No subsample selects a feature.")
    ax.barh(range(len(table)), table.frequency, 0.7, color=np.where(table.stable, ACCENT, MUTED))
    ax.axvline(stability.settings["threshold"], color=CONTRAST, linewidth=1, linestyle="--")
    label_rows(ax, table.feature)
    ax.set(xlim=(0, 1), xlabel="Share of the subsamples that select it")
    return ax


def plot_correlation_histogram(
    X: ArrayLike, threshold: float = 0.5, *, ax: Axes | None = None
) -> Axes:
    """The correlations of all pairs of features; those beyond `threshold` are the graph's edges.

    Gaps take their column's mean. Of over 1,000 features, 1,000 evenly spaced ones are used.
    """
    threshold = check_number("threshold", threshold, 0, 1)
    correlations = _correlations(X)
    varying = np.flatnonzero(correlations.diagonal())
    pairs = correlations[np.ix_(varying, varying)][np.triu_indices(len(varying), 1)]
    ax = prepare(ax)
    if not len(pairs):
        return say_empty(ax, "Fewer than two features vary.")
    bins, linked = np.linspace(-1, 1, 81), np.abs(pairs) > threshold
    ax.stairs(np.histogram(pairs, bins)[0], bins, fill=True, color=MUTED)
    ax.stairs(np.histogram(pairs[linked], bins)[0], bins, fill=True, color=ACCENT)
    for side in (-threshold, threshold):
        ax.axvline(side, color=CONTRAST, linewidth=1, linestyle="--")
    ax.set(xlim=(-1, 1), xlabel="Correlation", ylabel="Pairs of features")
    ax.set_xticks(np.linspace(-1, 1, 5))
    ax.yaxis.set_major_formatter(EngFormatter(sep=""))
    ax.set_title(f"{linked.mean():.1%} of pairs have |r| > {threshold:g}")
    return ax


def plot_correlation_matrix(
    X: ArrayLike, threshold: float = 0.5, *, ax: Axes | None = None
) -> Axes:
    """The features' correlation matrix, blank where it does not exceed `threshold`.

    Gaps and very many features are treated as in `plot_correlation_histogram`.
    """
    threshold = check_number("threshold", threshold, 0, 1)
    correlations = _correlations(X)
    np.fill_diagonal(correlations, 0)
    end = np.shape(X)[1] - 0.5
    ax = prepare(ax)
    cells = ax.imshow(
        np.ma.masked_where(np.abs(correlations) <= threshold, correlations),
        **signed_colours([1]),
        extent=(-0.5, end, end, -0.5),
    )
    ax.spines[:].set_visible(True)
    ax.set(xlabel="Feature", ylabel="Feature", title=f"Correlations beyond {threshold:g}")
    add_colorbar(ax, cells, "")
    return ax


def _correlations(X: ArrayLike) -> Floats:
    """A constant column correlates with nothing, not even itself."""
    values = check_features(X)
    shown = np.linspace(0, values.shape[1] - 1, min(values.shape[1], MOST_CORRELATED)).astype(int)
    sample = values[:, shown].astype(np.float64)
    refuse_infinity(sample, pd.Index(shown))
    Imputation(observed_moments(sample).mean).apply(sample)
    scaled = standardized(sample).read()
    return (scaled.T @ scaled / len(scaled)).clip(-1, 1)
