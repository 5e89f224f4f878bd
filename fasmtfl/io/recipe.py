"""What a model must remember to read new subjects as it read its training data."""

from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from fasmtfl.base import Floats


@dataclass(frozen=True, eq=False)
class Grid:
    """The voxels that are features, and what is done to an image before they are read.

    Attributes
    ----------
    mask : 3-D; the features are its true voxels, in C order.
    affine : from voxel indices to millimetres.
    space : the NIfTI code of the coordinate system.
    smooth : the Gaussian's full width at half maximum in millimetres, or 0.
    icv : the column that each image is divided by, or None.
    """

    mask: NDArray[np.bool_]
    affine: Floats
    space: int = 2
    smooth: float = 0.0
    icv: str | None = None

    def voxel_names(self) -> list[str]:
        """Each voxel's position in millimetres, such as `x-42_y10_z8`."""
        positions = np.argwhere(self.mask) @ self.affine[:3, :3].T + self.affine[:3, 3]
        # Adding zero turns -0 into 0.
        return [f"x{x:g}_y{y:g}_z{z:g}" for x, y, z in (positions.round(3) + 0.0).tolist()]


@dataclass(frozen=True, eq=False)
class Recipe:
    """How a cohort was read. It holds names and settings, and no subject's data.

    Attributes
    ----------
    targets : the names of the scores.
    features : the names of the feature columns; empty for images.
    covariates : each covariate's levels, the reference first, or None if it is a number.
    id, visit, images : the columns that the user named for these parts.
    missing : the declared (column pattern, code) pairs.
    real_codes : by column, declared codes that are real values there.
    ranges : by column, the rounded range outside which a code is recognised.
    grid : the voxels, for images.
    """

    targets: list[str]
    features: list[str]
    covariates: dict[str, list[str] | None] = field(default_factory=dict)
    id: str | None = None
    visit: str | None = None
    images: str | None = None
    missing: list[tuple[str, str]] = field(default_factory=list)
    real_codes: dict[str, list[float]] = field(default_factory=dict)
    ranges: dict[str, list[float]] = field(default_factory=dict)
    grid: Grid | None = None

    @classmethod
    def for_columns(cls, names: Iterable[str], targets: Iterable[str]) -> "Recipe":
        """The recipe of a model that was fitted on a table of numbers with these columns."""
        return cls(targets=list(map(str, targets)), features=list(map(str, names)))
