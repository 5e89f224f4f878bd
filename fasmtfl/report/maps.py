"""The maps of voxels that an analysis of images gives."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from fasmtfl.analysis import Analysis
from fasmtfl.core.arrays import Floats
from fasmtfl.io.cohort import Cohort
from fasmtfl.io.lesions import are_lesions
from fasmtfl.io.recipe import ImageRecipe, VoxelGrid
from fasmtfl.kernel.ensemble import JointRVMEnsemble
from fasmtfl.study.model import StudyModel

KINDS = ("weights", "pattern", "correlation", "t", "t-fdr", "stability", "overlap")
FALSE_DISCOVERY_RATE = 0.05
PATTERN_THRESHOLD = 0.2  # of a map's peak, as in the second paper
LEAST_SHOWN = 1 / 3  # of the sum of a map's magnitudes
MOST_BRAINS = 5  # scores whose maps are shown; the files have every score


@dataclass(frozen=True, eq=False)
class VoxelMap:
    """A value for each voxel, with the model and score that it belongs to, if any.

    Values for the covariates may follow those for the voxels.
    """

    kind: str
    model: str | None
    score: str | None
    values: Floats


def shown_map(fit: StudyModel) -> tuple[str, Floats]:
    """The kind of map that stands for a model with weights, and its (scores, columns) values."""
    if isinstance(fit.estimator_, JointRVMEnsemble):
        return "pattern", fit.estimator_.pattern_
    return "weights", np.asarray(fit.standardized_coef_)


def weight_threshold(values: Floats) -> float:
    """The magnitude that a voxel's weight must exceed to be drawn, and to be in a cluster.

    A blend has the lasso's spikes on a broad pattern. A share of the peak would leave only those.
    """
    sizes = np.sort(np.abs(values))[::-1]
    last = np.searchsorted(sizes.cumsum(), LEAST_SHOWN * sizes.sum())
    first_hidden = sizes[sizes < sizes[last]].max(initial=0)
    return float(min(PATTERN_THRESHOLD * sizes[0], first_hidden))


def voxel_maps(analysis: Analysis) -> Iterator[VoxelMap]:
    """Every map of an analysis; none if its features are not voxels."""
    cohort = analysis.cohort
    if cohort is None or not isinstance(cohort.recipe, ImageRecipe):
        return
    by_score: list[tuple[str, str | None, Floats | None]] = []
    for model, fit in analysis.fits.items():
        by_score.append(("weights", model, fit.standardized_coef_))
        if isinstance(fit.estimator_, JointRVMEnsemble):
            by_score.append(("pattern", model, fit.estimator_.pattern_))
    if (found := analysis.correlations) is not None:
        tables = found.r, found.t, found.significant(FALSE_DISCOVERY_RATE)
        for kind, table in zip(("correlation", "t", "t-fdr"), tables, strict=True):
            by_score.append((kind, None, table.fillna(0).to_numpy().T))
    for kind, name, rows in by_score:
        for score, values in zip(cohort.Y, [] if rows is None else rows, strict=False):
            yield VoxelMap(kind, name, score, values)
    if analysis.stability is not None:
        frequency = analysis.stability.table.set_index("feature").frequency
        values = frequency.reindex(cohort.X.columns, fill_value=0).to_numpy(dtype=np.float64)
        yield VoxelMap("stability", None, None, values)
    if (overlap := _lesion_overlap(cohort, cohort.recipe.grid)) is not None:
        yield VoxelMap("overlap", None, None, overlap)


def _lesion_overlap(cohort: Cohort, grid: VoxelGrid) -> Floats | None:
    """How many people have a lesion in each voxel, at any visit. None for other images."""
    X = cohort.X.to_numpy()[:, : grid.mask.sum()]
    if not are_lesions(X):
        return None
    people = pd.Series(cohort.X.index if cohort.people is None else cohort.people)
    counts = np.zeros(X.shape[1])
    for rows in people.groupby(people).indices.values():
        maps = X[rows]
        # Smoothing spreads a lesion far and thin; its edge stays near half of the peak.
        edge = maps.max(axis=1, keepdims=True) / 2 if grid.smooth else 0
        counts += (maps > edge).any(axis=0)
    return counts
