"""Replacing the features by their ranks, to select among them as a blend's rank parts do."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from fasmtfl.core.arrays import Features
from fasmtfl.core.ranks import Ranking
from fasmtfl.study.data import Study
from fasmtfl.study.preparation.step import Step


@dataclass(frozen=True)
class Ranks(Step):
    """For columns without gaps."""

    ranking: Ranking

    @classmethod
    def fit(cls, training: Study) -> Self:
        features = np.setdiff1d(np.arange(len(training.features)), training.covariates)
        return cls(Ranking.fit(training.X, features, training.n_units))

    def apply(self, X: Features) -> None:
        self.ranking.replace(X)
