"""Images to a matrix of voxels."""

import threading
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from joblib import parallel_config
from numpy.typing import ArrayLike, NDArray
from scipy.sparse import csr_array

from fasmtfl.core.arrays import Singles
from fasmtfl.core.checks import check_number
from fasmtfl.core.memory import require_memory
from fasmtfl.core.parallel import run_tasks
from fasmtfl.graph import spatial_graph
from fasmtfl.io.images.resample import Resampler, voxel_sizes
from fasmtfl.io.images.volumes import MAX_VOXELS, Volume, open_volume
from fasmtfl.io.messages import Note, Notes, count, option
from fasmtfl.io.recipe import WIDEST_SMOOTHING, VoxelGrid
from fasmtfl.io.storage.output import PathLike

# Templates of one space crop the head differently, but by less than this share of a mask.
_MOST_OUTSIDE = 0.2


def make_grid(
    paths: Sequence[Path],
    mask: PathLike | None,
    voxel_size: float | None,
    smooth: float | None,
    icv: str | None,
    notes: Notes,
    n_jobs: int | None,
) -> VoxelGrid:
    """The voxels to read: those of the mask, or all that are never NaN and not always zero."""
    smooth = 0.0 if smooth is None else check_number("smooth", smooth, 0, WIDEST_SMOOTHING)
    first = open_volume(paths[0])
    if mask is not None:
        if voxel_size is not None:
            raise ValueError(f"The mask sets the size of voxels; leave out {option('voxel_size')}.")
        grid = _given_mask(open_volume(Path(mask).expanduser()), first, notes)
        return replace(grid, smooth=smooth, icv=icv)
    grid = replace(_whole_grid(first, voxel_size), smooth=smooth, icv=icv)
    used, undefined, lock = np.zeros_like(grid.mask), np.zeros_like(grid.mask), threading.Lock()

    # Only voxels that are zero in every image go: a threshold would be learned from test rows.
    def mark(row: int) -> None:
        volume = open_volume(paths[row])
        if voxel_size is None and not _resampler(volume, first.shape, first.affine).only_reorders:
            raise ValueError(
                f"{volume.path} and {first.path} are on different grids. If they are in the same "
                f"space, choose a common grid with {option('mask')} or {option('voxel_size')}."
            )
        values, gaps = _resampled(volume, grid)
        if gaps is not None and gaps.all():
            raise ValueError(f"{volume.path} is NaN or infinite everywhere.")
        with lock:
            np.logical_or(used, values, out=used)
            if gaps is not None:
                np.logical_or(undefined, gaps, out=undefined)

    _for_each(mark, len(paths), n_jobs, "Finding the mask")
    if n_undefined := np.count_nonzero(used & undefined):
        text = f"left out {count(n_undefined, 'voxel')} at which some image is NaN or infinite"
        notes.append(Note("images", "columns", text))
    used &= ~undefined
    if not used.any():
        raise ValueError(
            f"The mask is empty: {first.path} and all other images are zero or NaN everywhere."
        )
    text = f"used the {count(used.sum(), 'voxel')} at which some image is not zero"
    notes.append(Note("images", "columns", text))
    return replace(grid, mask=used)


def _given_mask(volume: Volume, first: Volume, notes: Notes) -> VoxelGrid:
    mask = np.ascontiguousarray(np.nan_to_num(volume.voxels()) != 0)
    if not mask.any():
        raise ValueError(f"The mask {volume.path} is empty: all of its voxels are zero.")
    outside = mask & ~_resampler(first, volume.shape, volume.affine).covered()
    if outside.sum() > _MOST_OUTSIDE * mask.sum():
        raise ValueError(
            f"{outside.sum() / mask.sum():.0%} of the mask {volume.path} lies outside "
            f"{first.path}. Images and mask must be registered to the same space."
        )
    if outside.any():
        text = f"left out {count(outside.sum(), 'voxel')} beyond the edge of the images"
        notes.append(Note(volume.path.name, "columns", text))
    return VoxelGrid(mask & ~outside, volume.affine, volume.space)


def _whole_grid(volume: Volume, voxel_size: float | None) -> VoxelGrid:
    scales = np.ones(3)
    if voxel_size is not None:
        scales = check_number("voxel_size", voxel_size, 0.1, 100) / voxel_sizes(volume.affine)
    shape = np.ceil(np.round(volume.shape / scales, 3)).clip(1).astype(int)
    if shape.prod(dtype=float) > MAX_VOXELS:
        raise ValueError(f"A voxel_size of {voxel_size} gives more than {MAX_VOXELS:,} voxels.")
    coarser = np.diag([*scales, 1])
    coarser[:3, 3] = (scales - 1) / 2
    return VoxelGrid(np.ones(shape, dtype=bool), volume.affine @ coarser, volume.space)


def _resampler(volume: Volume, shape: tuple[int, ...], affine: Any) -> Resampler:
    return Resampler(volume.shape, volume.affine, shape, affine)


def _resampled(volume: Volume, grid: VoxelGrid) -> tuple[Singles, NDArray[np.bool_] | None]:
    """The image on the grid with NaN as zero, and where it had NaN or infinity, if anywhere."""
    resample, values = _resampler(volume, grid.mask.shape, grid.affine), volume.voxels()
    if values.dtype.kind != "f":
        return resample(values, grid.smooth), None
    with np.errstate(over="ignore"):
        values = values.astype(np.float32, copy=False)
    if (finite := np.isfinite(values)).all():
        return resample(values, grid.smooth), None
    return resample(np.where(finite, values, 0), grid.smooth), resample(~finite) > 0


def read_images(
    paths: Sequence[Path],
    grid: VoxelGrid,
    divisors: ArrayLike,
    spare: int,
    allow_gaps: bool,
    n_jobs: int | None,
) -> Singles:
    """A row of the grid's voxels per image, then `spare` columns for the caller to fill.

    With `allow_gaps` a few voxels may be NaN, as a new subject's brain ends elsewhere.
    """
    n_voxels = int(grid.mask.sum())
    require_memory(
        8 * len(paths) * n_voxels,  # a fit needs room for one more copy
        f"Fitting {len(paths):,} images of {n_voxels:,} voxels",
        f"Use larger voxels, with {option('voxel_size')} or a coarser mask.",
    )
    X = np.empty((len(paths), n_voxels + spare), dtype=np.float32)
    checked_grids = set()

    def read(row: int) -> None:
        volume = open_volume(paths[row])
        if (geometry := (volume.shape, volume.affine.tobytes())) not in checked_grids:
            _require_cover(volume, grid)
            checked_grids.add(geometry)
        values, undefined = _resampled(volume, grid)
        X[row, :n_voxels] = values[grid.mask] / np.asarray(divisors)[row]
        if undefined is None:
            return
        gaps = np.flatnonzero(undefined[grid.mask])
        if len(gaps) > (_MOST_OUTSIDE * n_voxels if allow_gaps else 0):
            raise ValueError(
                f"{volume.path} has NaN or infinity in {count(len(gaps), 'voxel')} inside the "
                f"mask. Correct the image, or leave them out with {option('mask')}."
            )
        X[row, gaps] = np.nan

    _for_each(read, len(paths), n_jobs, "Reading images")
    return X


def _require_cover(volume: Volume, grid: VoxelGrid) -> None:
    covered = _resampler(volume, grid.mask.shape, grid.affine).covered()
    if outside := np.count_nonzero(grid.mask & ~covered):
        raise ValueError(
            f"{volume.path} does not reach {count(outside, 'voxel')} of the mask. "
            "Every image must be registered to the same space and cover the mask."
        )


def _for_each(task: Callable[[int], None], n_rows: int, n_jobs: int | None, label: str) -> None:
    # Always threads, even with a cluster at hand: the files are here, and tasks share one array.
    with parallel_config(backend="threading"):
        run_tasks(task, range(n_rows), n_jobs=n_jobs, progress=label)


def neighbour_graph(grid: VoxelGrid, spare: int) -> csr_array:
    """The graph of neighbouring voxels, with `spare` further columns that have no edges."""
    graph = spatial_graph(grid.mask)
    graph.resize(graph.shape[0] + spare, graph.shape[1] + spare)
    return graph
