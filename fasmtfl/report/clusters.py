"""A model's map as clusters: voxels of one sign, above a threshold, that touch by a face."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import ndimage

from fasmtfl.analysis import Analysis
from fasmtfl.core.arrays import Floats, Indices, Mask
from fasmtfl.io.images.atlas import UNLABELLED, Atlas
from fasmtfl.io.recipe import ImageRecipe, VoxelGrid
from fasmtfl.report.maps import MOST_BRAINS, shown_map, weight_threshold
from fasmtfl.study.model import StudyModel

TOP_CLUSTERS = 8  # of each score, on the page and the terminal

_COLUMNS = ["score", "cluster", "sign", "voxels", "volume_mm3", "x", "y", "z", "peak_weight"]
_SMALLEST_SHARE = 0.05  # of a cluster, for a region to be named after the first


def primary_clusters(analysis: Analysis, atlas: Atlas | None) -> pd.DataFrame | None:
    """The clusters of the primary model; None unless it has weights on voxels."""
    cohort, model = analysis.cohort, analysis.linear_model
    if cohort is None or model is None or not isinstance(cohort.recipe, ImageRecipe):
        return None
    grid, stable = cohort.recipe.grid, None
    if analysis.stability is not None:
        stable = cohort.X.columns.isin(analysis.stability.stable)
    return find_clusters(analysis.fits[model], grid, stable, atlas).assign(model=model)


def find_clusters(
    fit: StudyModel, grid: VoxelGrid, stable: Mask | None = None, atlas: Atlas | None = None
) -> pd.DataFrame:
    """A row for each cluster of each score, those with the largest sum of weights first.

    `stable`, a flag for each column of X, adds the column `stable_share`, and `atlas` adds
    `peak_region` and `regions`.
    """
    positions, volume = grid.positions(), abs(np.linalg.det(grid.affine))
    regions = None if atlas is None else atlas.name_voxels(grid)
    maps, weights = shown_map(fit)[1][:, : len(positions)], np.asarray(fit.standardized_coef_)
    rows = []
    for score, values, weight in zip(fit.score_names_ or [], maps, weights, strict=True):
        for number, voxels in enumerate(_connected(values, grid.mask), 1):
            peak = voxels[np.abs(values[voxels]).argmax()]
            row: dict[str, Any] = {
                "score": score,
                "cluster": number,
                "sign": "positive" if weight[peak] > 0 else "negative",
                "voxels": len(voxels),
                "volume_mm3": round(len(voxels) * volume, 3),
                **dict(zip("xyz", positions[peak], strict=True)),
                "peak_weight": weight[peak],
            }
            if stable is not None:
                row["stable_share"] = stable[voxels].mean()
            if regions is not None:
                row |= {"peak_region": regions[peak], "regions": _shares(regions[voxels])}
            rows.append(row)
    return pd.DataFrame(rows, columns=None if rows else _COLUMNS)


def leading_clusters(clusters: pd.DataFrame) -> pd.DataFrame:
    """Those that a reader is shown."""
    scores = clusters.score.unique()[:MOST_BRAINS]
    return clusters[clusters.score.isin(scores) & (clusters.cluster <= TOP_CLUSTERS)]


def _connected(values: Floats, mask: Mask) -> list[Indices]:
    """Each cluster's voxels, numbered as in `image[mask]`."""
    threshold = weight_threshold(values)
    found: list[Indices] = []
    for sign in (1, -1):
        inside = np.zeros_like(mask)
        inside[mask] = sign * values > threshold
        labels = ndimage.label(inside)[0][mask]
        found += [voxels for (voxels,) in ndimage.value_indices(labels, ignore_value=0).values()]
    return sorted(found, key=lambda voxels: -np.abs(values[voxels]).sum())


def _shares(regions: NDArray[np.str_]) -> str:
    """For example, "Putamen_L 60%; Insula_L 25%; unlabelled 12%". Names may hold commas."""
    shares = pd.Series(regions).value_counts(normalize=True, sort=False)
    order = sorted(shares.index, key=lambda name: (name == UNLABELLED, -shares[name], name))
    named = [name for name in order if name == order[0] or shares[name] >= _SMALLEST_SHARE]
    return "; ".join(f"{name} {shares[name]:.0%}" for name in named)
