"""All that is learned from the training rows and done to X before an estimator sees it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated

import numpy as np
import pandas as pd

from fasmtfl.core.arrays import Features, Indices
from fasmtfl.core.stored import Key, Stored
from fasmtfl.study.data import Study
from fasmtfl.study.preparation.bounds import Bounds
from fasmtfl.study.preparation.covariates import CovariateFilling
from fasmtfl.study.preparation.harmonization import Harmonization
from fasmtfl.study.preparation.imputation import RoundedImputation
from fasmtfl.study.preparation.step import Step

_FEWEST_AT_A_SITE = 3  # people

STEPS: tuple[type[Step], ...] = (Bounds, CovariateFilling, RoundedImputation)
HARMONIZING_STEPS: tuple[type[Step], ...] = (*STEPS[:-1], Harmonization, STEPS[-1])


@dataclass(frozen=True)
class Preparation(Stored, kind="preparation"):
    """The fitted steps, in order."""

    steps: Annotated[list[Step], Key("steps")]

    def apply(self, X: Features) -> Features:
        """A prepared copy of X."""
        X = X.copy(order="K")
        for step in self.steps:
            step.apply(X)
        return X

    @property
    def bounds(self) -> Bounds | None:
        """The step that knows the training rows' range, if there is one."""
        return next((step for step in self.steps if isinstance(step, Bounds)), None)


@dataclass(frozen=True)
class Prepared:
    """Training rows as an estimator gets them, and the preparation that they taught."""

    study: Study
    preparation: Preparation
    complete_rows: Indices  # those in which no covariate was filled
    source: Study
    rows: Indices  # of the source

    def without_site(self, part: slice) -> Features:
        """Some of the rows as they would be prepared if they came from a new site."""
        X = self.source.rows(self.rows[part])
        X[:, self.source.site_columns] = np.nan
        return self.preparation.apply(X)


def prepare(
    study: Study, rows: Indices | None = None, kinds: Sequence[type[Step]] = STEPS
) -> Prepared:
    """Fit and apply the steps on a copy of these rows, or of all."""
    if rows is None and study.site is not None:
        rows = study.in_order()
    training, steps = study.take(rows), []
    _forget_small_sites(training)
    complete_rows = training.complete_rows()
    for kind in kinds:
        steps.append(kind.fit(training))
        steps[-1].apply(training.X)
    rows = np.arange(len(study.Y)) if rows is None else rows
    return Prepared(training, Preparation(steps), complete_rows, study, rows)


def _forget_small_sites(training: Study) -> None:
    """What a model learned of such a site would be its people's own values."""
    if (sites := training.sites) is not None and len(training.site_columns):
        sizes = pd.Series(training.people).groupby(sites).transform("nunique").to_numpy()
        training.X[np.ix_(sizes < _FEWEST_AT_A_SITE, training.site_columns)] = np.nan
