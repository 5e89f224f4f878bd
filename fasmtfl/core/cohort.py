"""What any cohort, read or simulated, tells an analysis."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

from fasmtfl.core.courses import Courses

MARKS = "fasmtfl"  # the key in `X.attrs` that lists which of covariates and groups its cohort has


@dataclass(frozen=True)
class Inputs:
    """An analysis's arguments, not yet checked. From `groups` on, they label the rows."""

    X: Any
    Y: Any
    covariates: Any = None
    graph: Any = "correlation"
    standardize: bool = True
    groups: Any = None
    blocks: Any = None
    visits: Any = None
    people: Any = None
    subgroups: Any = None  # by column, a pandas Categorical
    site: str | None = None  # which of those is the site; its indicators in X are named after it
    courses: Courses | None = None  # in a prognosis, the visits behind Y


class AnyCohort(ABC):
    """Every analysis takes one in the place of X, and then no Y."""

    @abstractmethod
    def inputs(self) -> Inputs:
        """All that an analysis should know of it."""
