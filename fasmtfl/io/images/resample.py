"""Bringing an image onto another grid: smoothing, then averaging or interpolating.

Along parallel axes both are one small matrix per axis, so that an image costs three matrix
products, and nothing where it is empty.
"""

from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from fasmtfl.core.arrays import Floats, Singles

Shape = tuple[int, ...]

_FWHM_PER_SIGMA = np.sqrt(8 * np.log(2))
_MOST_SAMPLES = 8  # along each axis of an oblique voxel
_TOLERANCE = 1e-3  # of a voxel; headers hold single precision


def voxel_sizes(affine: Floats) -> Floats:
    """The length of a voxel along each axis."""
    return np.linalg.norm(affine[:3, :3], axis=0)


def corners(shape: Shape) -> Floats:
    """The indices of a grid's outer corners, as (4, 8) homogeneous columns."""
    ends = np.meshgrid(*[(-0.5, size - 0.5) for size in shape], [1], indexing="ij")
    return np.reshape(ends, (4, 8))


class Resampler:
    """From one grid to another. `covered` says which new voxels the old grid reaches."""

    def __init__(self, shape: Shape, affine: Floats, new_shape: Shape, new_affine: Floats) -> None:
        self._shape, self._new_shape, self._sizes = shape, new_shape, voxel_sizes(affine)
        self._to_old: Floats = np.linalg.solve(affine, new_affine).astype(float)
        self._axes = np.abs(self._to_old[:3, :3]).argmax(axis=1)  # the new axis along each old one
        self._steps = self._to_old[range(3), self._axes]
        straight = np.abs(self._steps) * np.take(new_shape, self._axes)
        drift = np.abs(self._to_old[:3, :3]) @ new_shape - straight
        self._parallel = len(set(self._axes)) == 3 and drift.max() < _TOLERANCE

    @property
    def only_reorders(self) -> bool:
        """Whether both grids have the same voxels, perhaps with axes flipped or swapped."""
        same_box = np.allclose(
            np.sort(self._to_old @ corners(self._new_shape)),
            np.sort(corners(self._shape)),
            atol=0.01,
        )
        return self._parallel and same_box and sorted(self._shape) == sorted(self._new_shape)

    def covered(self) -> NDArray[np.bool_]:
        """The new voxels that overlap the old grid."""
        if not self._parallel:
            return self._rotate(np.ones(self._shape, np.float32))[1] > 0
        x, y, z = (weights.sum(axis=1) > 0 for weights in self._weights(0))
        return (x[:, None, None] & y[:, None] & z).transpose(np.argsort(self._axes))

    def __call__(self, values: NDArray[Any], smooth: float = 0) -> Singles:
        """Finite values on the new grid, after a Gaussian of `smooth` mm at half maximum."""
        if not self._parallel:
            sigmas = smooth / _FWHM_PER_SIGMA / self._sizes
            total, share = self._rotate(ndimage.gaussian_filter(values.astype(np.float32), sigmas))
            return np.divide(total, share, out=np.zeros_like(total), where=share > 0)
        if not smooth and self.only_reorders:
            flipped = np.flip(values, tuple(np.flatnonzero(self._steps < 0)))
            return flipped.astype(np.float32, copy=False).transpose(np.argsort(self._axes))
        along_x, along_y, along_z = self._weights(smooth)
        slices = np.ascontiguousarray(values.T)  # files hold x fastest, so these are contiguous
        # A lesion map is zero nearly everywhere, and a maximum of bytes finds where fastest.
        z = _extent(slices.view(np.uint8).reshape(len(slices), -1).max(axis=1))
        y = _extent(slices[z].view(np.uint8).max(axis=0).max(axis=1))
        box = slices[z, y].astype(np.float32, copy=False)
        box = along_y[:, y] @ (box @ along_x.T)
        new = np.tensordot(along_z[:, z], box, axes=1).T
        return new.transpose(np.argsort(self._axes))

    def _weights(self, smooth: float) -> list[Singles]:
        sigmas = smooth / _FWHM_PER_SIGMA / self._sizes
        new_sizes = np.take(self._new_shape, self._axes)
        axes = zip(self._shape, new_sizes, self._to_old[:3, 3], self._steps, sigmas, strict=True)
        return [_axis_weights(*axis) for axis in axes]

    def _rotate(self, values: Singles) -> tuple[Singles, Singles]:
        """The mean of samples spread through each new voxel, and the share inside the old grid."""
        counts = np.ceil(voxel_sizes(self._to_old) - _TOLERANCE).clip(1, _MOST_SAMPLES).astype(int)
        finer = np.diag([*1 / counts, 1])
        finer[:3, 3] = (1 / counts - 1) / 2
        nested = np.column_stack([self._new_shape, counts])

        def average(volume: Singles) -> Singles:
            samples = ndimage.affine_transform(
                volume,
                self._to_old @ finer,
                output_shape=tuple(nested.prod(axis=1)),
                order=1,
                mode="grid-constant",
            )
            return samples.reshape(nested.ravel()).mean(axis=(1, 3, 5))

        return average(values), average(np.ones_like(values))


def _extent(marks: NDArray[Any]) -> slice:
    """From the first mark that is not zero to the last."""
    used = np.flatnonzero(marks)
    return slice(used[0], used[-1] + 1) if len(used) else slice(0, 1)


@lru_cache(maxsize=64)
def _axis_weights(size: int, new_size: int, start: float, step: float, sigma: float) -> Singles:
    """(new, old) shares of each old voxel in each new one.

    A new voxel is a box as wide as itself or as an old voxel, whichever is wider. The first
    averages; the second is linear interpolation.
    """
    centres, half = start + step * np.arange(new_size)[:, None], max(abs(step), 1) / 2
    old = np.arange(size)
    overlap = np.minimum(centres + half, old + 0.5) - np.maximum(centres - half, old - 0.5)
    overlap[overlap < _TOLERANCE] = 0
    weights = overlap / np.maximum(overlap.sum(axis=1, keepdims=True), _TOLERANCE)
    if sigma:
        # With reflection at the edges the Gaussian's matrix is symmetric.
        weights = ndimage.gaussian_filter1d(weights, sigma, axis=1)
    return weights.astype(np.float32)
