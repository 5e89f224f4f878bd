"""What a model must remember to read new subjects as it read its training data."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Annotated, ClassVar, Self

import numpy as np

from fasmtfl.core.arrays import Floats, Mask
from fasmtfl.core.stored import Key, Stored

WIDEST_SMOOTHING = 100  # mm
Diagnosis = tuple[list[str], list[str]]  # the values that are read as 0, and as 1


def indicator_names(covariate: str, levels: Sequence[str] | None) -> list[str]:
    """The columns of one covariate."""
    return [covariate] if levels is None else [f"{covariate}={level}" for level in levels[1:]]


@dataclass(frozen=True, eq=False)
class VoxelGrid(Stored, kind="grid"):
    """The voxels that are features, and what is done to an image before they are read.

    Attributes
    ----------
    mask : 3-D; the features are its true voxels, in C order.
    affine : from voxel indices to millimetres.
    space : the NIfTI code of the coordinate system.
    smooth : the Gaussian's full width at half maximum in millimetres, or 0.
    icv : the column that each image is divided by, or None.
    """

    mask: Annotated[Mask, Key("mask", "i j k")]
    affine: Annotated[Floats, Key("affine")]
    space: Annotated[int, Key("space")] = 2
    smooth: Annotated[float, Key("smooth")] = 0.0
    icv: Annotated[str | None, Key("icv")] = None

    def __post_init__(self) -> None:
        is_affine = self.affine.shape == (4, 4) and np.isfinite(self.affine).all()
        if not (self.mask.any() and is_affine and np.linalg.det(self.affine)):
            raise ValueError("the grid needs a 3-D mask that is not empty, and its affine")
        if not 0 <= self.smooth <= WIDEST_SMOOTHING or self.space not in range(6):
            raise ValueError("the grid's smoothing or space is malformed")

    def positions(self) -> Floats:
        """Each voxel's x, y and z in millimetres, rounded."""
        exact = np.argwhere(self.mask) @ self.affine[:3, :3].T + self.affine[:3, 3]
        return exact.round(3) + 0.0  # -0 becomes 0

    def voxel_names(self) -> list[str]:
        """Such as `x-42_y10_z8`."""
        return [f"x{x:g}_y{y:g}_z{z:g}" for x, y, z in self.positions().tolist()]


@dataclass(frozen=True, eq=False, kw_only=True)
class Recipe(Stored, ABC):
    """How a cohort was read. It holds names and settings, and no subject's data.

    Attributes
    ----------
    targets : the names of the scores.
    covariates : each covariate's levels, the reference first, or None if it is a number.
    site : which of the covariates is the site, or None.
    diagnoses : for each target that is one, the values that are no event and those that are.
    horizons : in a prognosis, the months after the scan; its targets are named as `ADAS13@24`.
    time : the column of the visits' times, with any unit, if the user named one.
    id, visit : the columns that the user named for these parts.
    id_pattern : the pattern that finds the person in a scan's name.
    missing : the declared (glob of columns, code) pairs.
    recode : the declared (glob of columns, text, number) triples.
    real_codes : by column, declared codes that are real values there.
    ranges : by column, the rounded range outside which a code is recognised.
    is_version_1 : whether the model comes from a file of format version 1. Its training data was
        read without regional quality grades, with 0 missing only as a thickness, and with
        covariates carried over only from tables that list each person once. So are new subjects.
    """

    noun: ClassVar[str]  # what to call one feature
    standardize: ClassVar[bool]  # whether the features have different units

    targets: Annotated[list[str], Key("targets")]
    covariates: Annotated[dict[str, list[str] | None], Key("covariates")] = field(
        default_factory=dict
    )
    site: Annotated[str | None, Key("site")] = None
    diagnoses: Annotated[dict[str, Diagnosis], Key("diagnoses")] = field(default_factory=dict)
    horizons: Annotated[list[float], Key("horizons")] = field(default_factory=list)
    time: Annotated[str | None, Key("time")] = None
    id: Annotated[str | None, Key("id")] = None
    visit: Annotated[str | None, Key("visit")] = None
    id_pattern: Annotated[str | None, Key("id_pattern")] = None
    missing: Annotated[list[tuple[str, str]], Key("missing")] = field(default_factory=list)
    recode: Annotated[list[tuple[str, str, float]], Key("recode")] = field(default_factory=list)
    real_codes: Annotated[dict[str, list[float]], Key("real_codes")] = field(default_factory=dict)
    ranges: Annotated[dict[str, list[float]], Key("ranges")] = field(default_factory=dict)
    is_version_1: Annotated[bool, Key("is_version_1")] = False

    def __post_init__(self) -> None:
        if not all(len(ends) == 2 for ends in self.ranges.values()):
            raise ValueError("a range of the recipe does not have two ends")
        if self.site is not None and not self.covariates.get(self.site):
            raise ValueError("the recipe's site is not among its covariates")

    @abstractmethod
    def feature_names(self) -> list[str]:
        """The names of the columns of X that are not covariates."""

    def target_columns(self) -> dict[str, Diagnosis | None]:
        """The columns that the targets are read from, each with its values if it is a diagnosis."""
        return {
            name.rpartition("@")[0] if self.horizons else name: self.diagnoses.get(name)
            for name in self.targets
        }

    def covariate_columns(self) -> list[str]:
        """The names of the encoded covariates: one per number, and per level after the first."""
        return [
            column
            for name, levels in self.covariates.items()
            for column in indicator_names(name, levels)
        ]

    def reads_like(self, other: "Recipe") -> bool:
        """Whether columns and scores of the same name mean the same under both."""
        ours, theirs = self._meaning(), other._meaning()
        events = {name: own[1] for name, own in other.diagnoses.items()}
        return ours == theirs and all(
            events.get(name) == own[1]
            for name, own in self.diagnoses.items()
            if name in other.targets
        )

    @abstractmethod
    def _meaning(self) -> tuple[object, ...]:
        """All that changes a column's values."""

    def columns(self) -> list[str]:
        """The names of all columns of X."""
        return [*self.feature_names(), *self.covariate_columns()]


@dataclass(frozen=True, eq=False, kw_only=True)
class TableRecipe(Recipe, kind="table_recipe"):
    """The recipe of a cohort whose `features` are named columns of tables.

    Attributes
    ----------
    icv : the column of intracranial volumes, or None.
    divided : the features that are divided by it.
    """

    noun = "feature"
    standardize = True

    features: Annotated[list[str], Key("features")]
    icv: Annotated[str | None, Key("icv")] = None
    divided: Annotated[list[str], Key("divided")] = field(default_factory=list)

    def __post_init__(self) -> None:
        super().__post_init__()
        if bool(self.icv) != bool(self.divided) or not set(self.divided) <= set(self.features):
            raise ValueError("the recipe's division by intracranial volume is malformed")

    def feature_names(self) -> list[str]:
        return self.features

    def _meaning(self) -> tuple[object, ...]:
        return self.covariates, self.divided

    @classmethod
    def for_columns(cls, names: Iterable[str], targets: Iterable[str]) -> Self:
        """The recipe of a model that was fitted on a table of numbers with these columns."""
        return cls(targets=list(map(str, targets)), features=list(map(str, names)))


@dataclass(frozen=True, eq=False, kw_only=True)
class ImageRecipe(Recipe, kind="image_recipe"):
    """The recipe of a cohort whose features are the voxels of a `grid`.

    `images` is the column of paths, if the user named one.
    """

    noun = "voxel"
    standardize = False

    grid: Annotated[VoxelGrid, Key("grid")]
    images: Annotated[str | None, Key("images")] = None

    def feature_names(self) -> list[str]:
        return self.grid.voxel_names()

    def _meaning(self) -> tuple[object, ...]:
        return self.covariates, self.grid.smooth, self.grid.icv is None
