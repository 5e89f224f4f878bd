"""What a blend's learned metric shows: which features count, and which act together."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator
from sklearn.utils.validation import check_is_fitted

from fasmtfl.core.checks import check_count
from fasmtfl.report.axes import (
    ACCENT,
    add_colorbar,
    label_rows,
    prepare,
    say_empty,
    signed_colours,
)

_BARS = 0.4  # their width, as a share of the matrix's


def plot_metric(model: Any, top: int = 15, *, ax: Axes | None = None) -> Axes:
    """The `top` features of a fitted `BlendCV`, or of a `StudyModel` that holds one.

    Bars give each feature's share of the squared slopes. The matrix gives the cosine between two
    features' slopes: they act as a sum where it is red, and as a difference where it is blue.
    """
    check_is_fitted(model)
    if (metric := getattr(getattr(model, "estimator_", model), "metric_", None)) is None:
        raise ValueError("This model has no learned metric; the blend and metric models have one.")
    order = np.argsort(-metric.relevance, kind="stable")[: check_count("top", top)]
    order = order[metric.relevance[order] > 0]
    ax = prepare(ax)
    if not len(order):
        return say_empty(ax, "The metric rests on no feature.")
    # Those that go with the first feature, then those apart from it, then those against it.
    order = order[np.argsort(-metric.coupling(order)[0].round(), kind="stable")]
    names = getattr(model, "feature_names_in_", np.arange(model.n_features_in_))
    places, edges = np.arange(len(order)), np.arange(len(order) + 1) - 0.5
    cosines = metric.coupling(order)
    cells = ax.pcolormesh(
        edges, edges, cosines, **signed_colours(1), edgecolors="white", linewidth=1
    )
    label_rows(ax, [f"{names[j]}  {k}" for k, j in enumerate(metric.columns[order], 1)])
    # The bars stand in the same axes, so that any layout leaves room for them.
    gap, width = 0.5, _BARS * len(order)
    ax.set_xlim(-0.5, len(order) + gap + width)
    ax.set_xticks(places, map(str, places + 1))
    ax.tick_params(length=0)
    ax.spines[:].set_visible(False)
    span = len(order) + 0.5 + gap + width
    bars = ax.inset_axes((1 - width / span, 0, width / span, 1))
    bars.barh(places, 100 * metric.relevance[order], color=ACCENT)
    bars.set(ylim=ax.get_ylim(), yticks=[], xlabel="% of the squared slopes")
    bars.xaxis.set(major_locator=MaxNLocator(3, steps=[1, 2, 5]), major_formatter="{x:g}")
    prepare(bars)
    add_colorbar(ax, cells, "Cosine between the slopes")
    return ax
