"""Plots on the brain: maps of voxels, and values per region."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.collections import PolyCollection

from fasmtfl.core.arrays import Floats
from fasmtfl.core.checks import check_number
from fasmtfl.io.images.atlas import Atlas, Hemisphere, Labels
from fasmtfl.io.messages import import_extra
from fasmtfl.report.axes import SIGNED, add_colorbar, prepare, say_empty, signed_colours

_SURFACE_GREY = (0.86, 0.86, 0.86)
_VIEW_GAP = 1.08
_TINY = 1e-30  # as a threshold, it hides exactly the zeros


def plot_brain(
    image: Any,
    *,
    threshold: float = 0,
    limit: float | None = None,
    background: Any = None,
    signed: bool = True,
    ax: Axes | None = None,
) -> Axes:
    """A map, drawn by nilearn with the subject's left on the left.

    Parameters
    ----------
    image : a 3-D NIfTI image or its path, such as `fasmtfl.io.images.to_image` gives.
    threshold : magnitudes up to this are not drawn.
    limit : the magnitude at which the colour scale ends; by default the largest.
    background : an image to draw slices on, through the map's peak. Without one, the map must be
        in MNI space, and is projected onto a glass brain.
    signed : False for counts and shares, whose colours then start at zero.
    """
    threshold = check_number("threshold", threshold)
    load = import_extra("nilearn.image", "images").load_img
    image = load(image)
    sizes = np.abs(np.nan_to_num(np.asarray(image.dataobj)))
    limit = float(sizes.max()) if limit is None else check_number("limit", limit, threshold)
    ax = prepare(ax)
    if sizes.max() <= threshold:
        return say_empty(ax, "No voxel to show.")
    plotting = import_extra("nilearn.plotting", "images")
    frame = {"axes": ax, "black_bg": False, "resampling_interpolation": "nearest"}
    colours = {"threshold": threshold or _TINY, "cmap": SIGNED, "vmin": -limit, "vmax": limit}
    if not signed:
        colours |= {"cmap": "YlOrRd", "vmin": 0}
    if background is None:
        plotting.plot_glass_brain(
            image, display_mode="lyrz", plot_abs=False, colorbar=True, **frame, **colours
        )
        return ax
    background = load(background)
    peak = image.affine @ [*np.unravel_index(sizes.argmax(), sizes.shape)[:3], 1]
    # The scale reaches past the brightest voxel, so that a plain mask is grey on the white page.
    greys = {"cmap": "gray", "vmin": 0, "vmax": 1.2 * np.nanmax(background.dataobj)}
    slices = plotting.plot_img(
        background, peak[:3], threshold=_TINY, draw_cross=False, colorbar=False, **frame, **greys
    )
    slices.add_overlay(image, colorbar=True, **colours)
    return ax


def plot_regions(values: Any, atlas: Atlas, *, ax: Axes | None = None) -> Axes:
    """Signed values on the regions of an atlas.

    Parameters
    ----------
    values : a Series or dict from feature names, such as `lh_insula_thickness`, to numbers. Of a
        region's several measures, the value of largest magnitude is drawn.
    atlas : from `load_atlas`. Annotations give each hemisphere's outer and inner side, and a label
        image gives a glass brain.
    """
    values = pd.Series(values, dtype=float).fillna(0)
    regions = atlas.locate(values.index)
    by_size = sorted(values.items(), key=lambda item: abs(item[1]))
    drawn = {regions[name]: value for name, value in by_size if name in regions}
    if atlas.volume is not None:
        volume = _paint(atlas.volume, drawn).astype(np.float32)
        return plot_brain(
            import_extra("nibabel", "images").Nifti1Image(volume, atlas.affine), ax=ax
        )
    ax, scale = prepare(ax), ScalarMappable(**signed_colours(list(drawn.values())))
    views = [(side, outer) for side in atlas.hemispheres for outer in (True, False)]
    width = _VIEW_GAP * max(np.ptp(h.points[:, 1]) for h in atlas.hemispheres.values())
    for position, (side, outer) in enumerate(views):
        hemisphere = atlas.hemispheres[side]
        from_right = 1 if outer == (side == "rh") else -1
        ax.add_collection(_view(hemisphere, drawn, scale, from_right, position * width))
        label = f"{'Left' if side == 'lh' else 'Right'} {'lateral' if outer else 'medial'}"
        ax.text(
            position * width, 0, label, ha="center", va="top", transform=ax.get_xaxis_transform()
        )
    ax.autoscale_view()
    ax.margins(0.01, 0.04)
    ax.set_aspect("equal")
    ax.set_axis_off()
    add_colorbar(ax, scale, "", shrink=0.8, aspect=15)
    return ax


def _paint(labels: Labels, values: dict[int, float]) -> Floats:
    """Each label's value, and zero for a label without one."""
    positions = pd.Index(list(values)).get_indexer(labels.ravel())
    return np.array([*values.values(), 0.0])[positions].reshape(labels.shape)


def _view(
    hemisphere: Hemisphere,
    values: dict[int, float],
    scale: ScalarMappable,
    from_right: int,
    offset: float,
) -> PolyCollection:
    """The faces that look towards the viewer, far ones first. It is much quicker than 3-D axes."""
    points = hemisphere.points
    corners = (points - (points.min(axis=0) + points.max(axis=0)) / 2)[hemisphere.faces]
    normals = np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])
    facing = from_right * normals[:, 0] / np.maximum(np.linalg.norm(normals, axis=1), 1e-12)
    seen = np.flatnonzero(facing > 0)
    seen = seen[np.argsort(from_right * corners[seen, :, 0].mean(axis=1))]
    labels = hemisphere.labels[hemisphere.faces[seen]]
    painted = _paint(labels[:, 0], values)
    colours = np.where(painted[:, None] != 0, scale.to_rgba(painted)[:, :3], _SURFACE_GREY)
    on_border = (labels != labels[:, :1]).any(axis=1)
    shade = (0.62 + 0.38 * facing[seen]) * np.where(on_border, 0.85, 1)
    flat: Any = corners[seen, :, 1:] * [from_right, 1] + [offset, 0]
    return PolyCollection(
        flat, facecolors=colours * shade[:, None], linewidths=0, antialiased=False, rasterized=True
    )
