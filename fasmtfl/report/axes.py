"""What the plots share: their axes, their colours, and labels that stay text."""

import re
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colorbar import Colorbar
from matplotlib.colors import Normalize
from numpy.typing import ArrayLike

ACCENT, CONTRAST, MUTED, INK = "#1f5f99", "#c4501b", "#9aa3ad", "#333333"
SIGNED = "RdBu_r"

_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")


def prepare(ax: Axes | None) -> Axes:
    """The axes to draw on, without their top and right frame. Only None involves pyplot."""
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.subplots(layout="constrained")[1]
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def plain(name: Any, longest: int = 40) -> str:
    """A user's name as a label: on one line, of bounded length, and never read as a formula."""
    text = _UNPRINTABLE.sub(" ", str(name))
    if len(text) > longest:
        # Names of measures differ at either end more than in the middle.
        text = f"{text[: longest // 2]}…{text[-(longest // 2 - 1) :]}"
    return text.replace("$", r"\$")


def label_rows(ax: Axes, names: Any) -> None:
    """Name the rows 0, 1, ... from the top down."""
    ax.set_yticks(range(len(names)), [plain(name) for name in names])
    ax.set_ylim(max(len(names), 1) - 0.5, -0.5)
    ax.tick_params(axis="y", length=0)


def signed_colours(values: ArrayLike) -> dict[str, Any]:
    """The `cmap` and `norm` that run from blue to red over these values, with zero white."""
    limit = float(np.nanmax(np.abs(np.asarray(values)), initial=0)) or 1.0
    return {"cmap": SIGNED, "norm": Normalize(-limit, limit)}


def add_colorbar(ax: Axes, scale: ScalarMappable, label: str, **options: Any) -> Colorbar:
    """A slim colour bar beside the axes."""
    bar = ax.figure.colorbar(scale, ax=ax, label=label, **{"aspect": 25, "pad": 0.03, **options})
    bar.outline.set_visible(False)
    return bar


def say_empty(ax: Axes, text: str) -> Axes:
    """Put a sentence where there is nothing to draw."""
    ax.text(0.5, 0.5, text, ha="center", va="center", transform=ax.transAxes)
    ax.set_axis_off()
    return ax
