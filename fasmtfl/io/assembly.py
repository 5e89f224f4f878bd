"""A cohort, and putting one together from what was read."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

from fasmtfl.core.arrays import Floats
from fasmtfl.core.cohort import AnyCohort, Inputs
from fasmtfl.core.courses import Courses
from fasmtfl.io.anatomy import total_volume
from fasmtfl.io.cells import Texts
from fasmtfl.io.head_size import divisors
from fasmtfl.io.images.voxels import read_images
from fasmtfl.io.join import Roster
from fasmtfl.io.lesions import are_lesions
from fasmtfl.io.losses import exclusions
from fasmtfl.io.messages import Note
from fasmtfl.io.names import column_key
from fasmtfl.io.reading import FileReading, describe_files
from fasmtfl.io.recipe import ImageRecipe, Recipe, TableRecipe
from fasmtfl.io.sources import Sources


@dataclass(frozen=True, eq=False)
class Cohort(AnyCohort):
    """A study's data, row for row.

    Attributes
    ----------
    X : the features, then the encoded covariates, indexed by id. NaN is a missing cell.
    Y : the scores. NaN is a missing score.
    groups : a label per row if some rows must stay in one fold, else None.
    blocks : each row's block for `permutation_test`, or None.
    visits : each row's visit if the features have visits, else None.
    covariates : the columns of X that are covariates.
    graph, standardize : what to give `evaluate` for this kind of data.
    notes : who and what was left out or changed, and why.
    recipe : what `save_model` keeps so that new subjects are read the same way.
    files : every file that was read.
    people : a label per row that names the person, or None if the index does.
    reading : for each file, its id and visit columns, its size, and what was taken from it.
    site : the name of the site, if there are several; else None.
    subgroups : for the site and each column of `by`, each row's level.
    exclusions : each reason for which rows with features were left out, and how many.
    volumes : the "head" and "lesion" volumes that the files have, to compare a model with.
    courses : in a prognosis, each person's first scores and later visits; else None.
    follow_up : in a prognosis, by id: `months` from the scan to the last score, and the first
        scores. It includes those who were left out for having no later score.
    """

    X: pd.DataFrame
    Y: pd.DataFrame
    groups: Texts | None
    blocks: Texts | None
    visits: Texts | None
    covariates: list[str]
    graph: Any
    standardize: bool
    notes: list[Note]
    recipe: Recipe
    files: list[Path]
    people: Texts | None = None
    reading: list[FileReading] = field(default_factory=list)
    site: str | None = None
    subgroups: dict[str, pd.Categorical] = field(default_factory=dict)
    exclusions: list[tuple[str, int]] = field(default_factory=list)
    volumes: dict[str, pd.Series] = field(default_factory=dict)
    courses: Courses | None = None
    follow_up: pd.DataFrame | None = None

    @classmethod
    def of_tables(cls, X: pd.DataFrame, Y: pd.DataFrame) -> Self:
        """Features and scores from no file. A second level of their index is the visit."""
        visits = X.index.get_level_values(1).to_numpy(object) if X.index.nlevels > 1 else None
        X, Y = (table.set_axis(table.index.get_level_values(0)) for table in (X, Y))
        heads = [name for name in X if total_volume(column_key(str(name))) == "head"]
        return cls(
            X=X,
            Y=Y,
            groups=None,
            blocks=None,
            visits=visits,
            covariates=[],
            graph="correlation",
            standardize=True,
            notes=[],
            recipe=TableRecipe.for_columns(X, Y),
            files=[],
            volumes={"head": X[heads[0]]} if heads else {},
        )

    def inputs(self) -> Inputs:
        return Inputs(
            self.X,
            self.Y,
            self.covariates,
            self.graph,
            self.standardize,
            self.groups,
            self.blocks,
            self.visits,
            self.people,
            self.subgroups,
            self.site,
            self._courses_of_scores(),
        )

    def _courses_of_scores(self) -> Courses | None:
        """A cohort whose Y was changed after reading must not be fitted to the visits it had."""
        courses, Y = self.courses, self.Y.to_numpy(dtype=np.float64)
        if courses is None or courses.names != list(self.Y) or len(courses.first) != len(Y):
            return None
        is_as_read = np.array_equal(Y, courses.at_horizons(), equal_nan=True)
        return courses if is_as_read else courses.with_horizons_only(Y)

    def total_volume(self) -> tuple[str, pd.Series] | None:
        """The one number that most often stands behind such features' predictions, and its kind."""
        features = self.X.to_numpy()[:, : self.X.shape[1] - len(self.covariates)]
        has_lesions = are_lesions(features)
        kind, name = ("lesion", "lesion volume") if has_lesions else ("head", "head size")
        if kind in self.volumes:
            return name, self.volumes[kind]
        if not has_lesions and not isinstance(self.recipe, ImageRecipe):
            return None
        total = features.sum(axis=1, dtype=np.float64)
        source = f"the sum of the {self.recipe.noun}s"
        return name if has_lesions else "image total", pd.Series(total, name=source)

    @property
    def n_people(self) -> int:
        """How many people the rows are of."""
        return len(set(self.X.index if self.people is None else self.people))


def measures_with_covariates(
    roster: Roster, recipe: TableRecipe, measures: Floats, columns: dict[str, Floats]
) -> pd.DataFrame:
    """X, for tables."""
    if recipe.icv:
        divided = pd.Index(recipe.features).isin(recipe.divided)
        measures[:, divided] /= divisors(roster, recipe.icv)[:, None]
    X = pd.DataFrame(measures, columns=recipe.features, copy=False)
    return pd.concat([X, pd.DataFrame(columns)], axis=1) if columns else X


def voxels_with_covariates(
    roster: Roster,
    recipe: ImageRecipe,
    paths: list[Path],
    columns: dict[str, Floats],
    n_jobs: int | None,
    allow_gaps: bool = False,
) -> pd.DataFrame:
    """X, for images."""
    # The images' matrix is too large to copy, so it comes with room for the covariates.
    volumes = divisors(roster, recipe.grid.icv)
    X = read_images(paths, recipe.grid, volumes, len(columns), allow_gaps, n_jobs)
    if columns:
        X[:, -len(columns) :] = pd.DataFrame(columns)
    return pd.DataFrame(X, columns=recipe.columns(), copy=False)


def assemble(
    roster: Roster,
    sources: Sources,
    recipe: Recipe,
    X: pd.DataFrame,
    people: Texts,
    images: list[Any],
) -> Cohort:
    """A cohort without its scores and groups."""
    n_voxels = int(recipe.grid.mask.sum()) if isinstance(recipe, ImageRecipe) else 0
    features = [] if n_voxels else recipe.feature_names()
    X.index = pd.Index(roster.ids, name="id")
    return Cohort(
        X=X,
        Y=pd.DataFrame(index=X.index),
        groups=None,
        blocks=None,
        visits=roster.visits,
        covariates=recipe.covariate_columns(),
        graph="correlation",
        standardize=recipe.standardize,
        notes=roster.notes.merged(),
        recipe=recipe,
        files=list(dict.fromkeys(map(Path, [*sources.files, *images]))),
        people=None if (people == roster.ids).all() else people,
        reading=describe_files(roster, sources.roles, features, n_voxels, people),
        exclusions=exclusions(roster, sources.roles),
    )
