"""Images to a matrix of voxels, and values per voxel back to an image."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fasmtfl.io.messages import import_extra
from fasmtfl.io.recipe import ImageRecipe, Recipe


def to_image(values: ArrayLike, recipe: Recipe) -> Any:
    """Put a value per voxel back in its place.

    Parameters
    ----------
    values : one per column of the cohort's X, or one per voxel.
    recipe : the cohort's `recipe`, or a loaded model's `recipe_`.

    Returns
    -------
    A `nibabel.Nifti1Image` on the mask's grid, zero outside the mask.
    """
    if not isinstance(recipe, ImageRecipe):
        raise ValueError("This cohort was read from tables, so its columns are not voxels.")
    grid = recipe.grid
    values, n_voxels = np.asarray(values, dtype=np.float32), int(grid.mask.sum())
    spare = len(recipe.covariate_columns())
    if values.shape not in [(n_voxels,), (n_voxels + spare,)]:
        raise ValueError(f"Expected one value for each of {n_voxels} voxels, got {values.shape}.")
    volume = np.zeros(grid.mask.shape, dtype=np.float32)
    volume[grid.mask] = values[:n_voxels]
    image = import_extra("nibabel", "images").Nifti1Image(volume, grid.affine)
    image.set_sform(grid.affine, grid.space)
    image.set_qform(grid.affine, grid.space)
    image.header.set_xyzt_units("mm")
    return image
