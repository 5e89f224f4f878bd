"""What a cohort is to predict: the scores of its rows, or in a prognosis those of later visits."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import pandas as pd

from fasmtfl.core.courses import Courses
from fasmtfl.io.join import Roster
from fasmtfl.io.prognosis import known_horizons, read_courses, require_horizons
from fasmtfl.io.recipe import Diagnosis, Recipe
from fasmtfl.io.roles import Roles
from fasmtfl.io.scores import read_scores


@dataclass(frozen=True)
class Outcomes:
    """The parts of a `Cohort` and its recipe that have these names. Y is indexed as the roster."""

    Y: pd.DataFrame
    diagnoses: dict[str, Diagnosis]
    courses: Courses | None = None
    follow_up: pd.DataFrame | None = None

    def of_rows(self, roster: Roster) -> Self:
        """Those of the rows that the roster still has."""
        rows = self.Y.index.get_indexer(roster.keys.index)
        return replace(self, Y=self.Y.iloc[rows], courses=self.courses and self.courses.take(rows))


def read_outcomes(
    roster: Roster, roles: Roles, positive: Sequence[tuple[str, str]], recipe: Recipe | None = None
) -> Outcomes:
    """Read them, for a new study or for a model's `recipe`, and leave out the rows without any."""
    trained = None if recipe is None else {k: v for k, v in recipe.target_columns().items() if v}
    if not roles.horizons or not roles.targets:
        return Outcomes(*read_scores(roster, roles.targets, positive, trained))
    courses, by_column, follow_up = read_courses(roster, roles, positive, trained)
    if recipe is not None:
        courses = known_horizons(courses, roster.notes)
    require_horizons(courses)
    columns = {name: name.rpartition("@")[0] for name in courses.names}
    diagnoses = {name: by_column[column] for name, column in columns.items() if column in by_column}
    Y = pd.DataFrame(courses.at_horizons(), roster.keys.index, courses.names)
    return Outcomes(Y, diagnoses, courses, follow_up)
