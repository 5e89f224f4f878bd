"""Which maps and regional weights an analysis draws on the brain."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from fasmtfl.analysis import Analysis
from fasmtfl.io.images import to_image
from fasmtfl.io.images.atlas import Atlas
from fasmtfl.io.recipe import ImageRecipe, VoxelGrid
from fasmtfl.report import plots
from fasmtfl.report.file_names import file_names
from fasmtfl.report.gallery import WIDTH, Gallery
from fasmtfl.report.maps import (
    MOST_BRAINS,
    PATTERN_THRESHOLD,
    VoxelMap,
    shown_map,
    voxel_maps,
    weight_threshold,
)
from fasmtfl.report.plot_features import weight_table

_MNI_BRAIN = np.array([[-72, -106, -62], [72, 73, 82]])  # corners, in mm
_MNI_SLACK = 25
_UNITS = {
    "overlap": "Subjects with a lesion",
    "weights": "Weight (sd per sd)",
    "regions": "Weight (sd per sd)",
    "pattern": "Share of the largest weight",
    "t-fdr": "t",
    "stability": "Share of the subsamples",
}


@dataclass(frozen=True)
class BrainFigure:
    """One map on the brain. `kind` is a `VoxelMap`'s, or "regions"."""

    kind: str
    score: str | None
    name: str  # in the gallery, which has no figure of an empty map


def draw_brains(gallery: Gallery, analysis: Analysis, atlas: Atlas | None) -> list[BrainFigure]:
    """Add the figures on the brain, and list them in the page's order."""
    if analysis.cohort is None:
        return []
    if isinstance(recipe := analysis.cohort.recipe, ImageRecipe):
        return list(_voxels(gallery, analysis, recipe))
    return list(_regions(gallery, analysis, atlas)) if atlas else []


def _named(analysis: Analysis, kind: str, score: str | None) -> BrainFigure:
    if score is None:
        return BrainFigure(kind, None, f"brain-{kind}")
    names = file_names(analysis.evaluation.settings["scores"])
    return BrainFigure(kind, score, f"brain-{kind}_{names[score]}")


def _voxels(gallery: Gallery, analysis: Analysis, recipe: ImageRecipe) -> Iterator[BrainFigure]:
    """For the first scores, one map from the model that gives the biomarkers, and the t map."""
    maps = {(found.kind, found.model, found.score): found for found in voxel_maps(analysis)}
    model = analysis.linear_model
    keys: list[tuple[str, str | None, str | None]] = [("overlap", None, None)]
    for score in analysis.evaluation.settings["scores"][:MOST_BRAINS]:
        if model is not None:
            keys.append((shown_map(analysis.fits[model])[0], model, score))
        keys.append(("t-fdr", None, score))
    for key in [*keys, ("stability", None, None)]:
        if found := maps.get(key):
            brain = _named(analysis, found.kind, found.score)
            _draw_voxels(gallery, brain, found, recipe)
            yield brain


def _draw_voxels(
    gallery: Gallery, brain: BrainFigure, found: VoxelMap, recipe: ImageRecipe
) -> None:
    values = found.values[: recipe.grid.mask.sum()]
    if not values.any():
        return
    threshold = PATTERN_THRESHOLD * float(values.max()) if found.kind == "stability" else 0
    limit = None
    if found.model is not None:
        threshold = weight_threshold(values)
        # Scaled to a few spikes, every other voxel would be white.
        limit = threshold / PATTERN_THRESHOLD or None
    mask = None if _fills_mni_brain(recipe.grid) else to_image(np.ones_like(values), recipe)
    draw = partial(
        plots.plot_brain,
        to_image(values, recipe),
        threshold=threshold,
        limit=limit,
        background=mask,
        signed=found.kind not in ("overlap", "stability"),
    )
    _add(gallery, brain, draw)


def _fills_mni_brain(grid: VoxelGrid) -> bool:
    """A glass brain's outline would mislead around a mask of any other place or size."""
    positions = grid.positions()
    corners = np.array([positions.min(axis=0), positions.max(axis=0)])
    return bool(np.abs(corners - _MNI_BRAIN).max() <= _MNI_SLACK)


def _regions(gallery: Gallery, analysis: Analysis, atlas: Atlas) -> Iterator[BrainFigure]:
    if (model := analysis.linear_model) is None:
        return
    weights = weight_table(analysis.fits[model])
    weights = weights.loc[list(atlas.locate(weights.index))]
    for score in weights.columns[:MOST_BRAINS]:
        brain = _named(analysis, "regions", score)
        draw = partial(plots.plot_regions, weights[score], atlas)
        if weights[score].any() and atlas.volume is None:
            gallery.single(brain.name, draw, 1.35)
        elif weights[score].any():
            _add(gallery, brain, draw)
        yield brain


def _add(gallery: Gallery, brain: BrainFigure, draw: Callable[..., Any]) -> None:
    # nilearn places its own axes inside this one, which no layout engine may then move.
    figure = Figure(figsize=(WIDTH, 1.7))
    draw(ax=figure.add_axes((0, 0.02, 0.88, 0.96)))
    bar = figure.axes[-1]  # on its left, long numbers would run into the brain
    bar.yaxis.set_major_locator(MaxNLocator(4, integer=brain.kind == "overlap"))
    bar.yaxis.set_major_formatter("{x:zg}")
    bar.yaxis.tick_right()
    bar.yaxis.set_label_position("right")
    bar.set_ylabel(_UNITS[brain.kind])
    gallery.add(brain.name, figure)
