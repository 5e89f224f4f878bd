"""Where a model's training features lay, and how far a new cohort's lie from there."""

from dataclasses import dataclass
from typing import Annotated, Self

import numpy as np
import pandas as pd

from fasmtfl.core.agreement import ratio
from fasmtfl.core.arrays import Features, Floats
from fasmtfl.core.chunks import column_chunks
from fasmtfl.core.moments import column_moments
from fasmtfl.core.rounding import round_to
from fasmtfl.core.stored import Key, Stored
from fasmtfl.study.data import Study
from fasmtfl.study.preparation import Preparation

# Exact moments would tell who was in the cohort, so steps are several times their sampling error.
_ERRORS_PER_STEP = 8
_FINEST_STEP, _COARSEST_STEP = 0.25, 1  # standard deviations


@dataclass(frozen=True)
class Profile(Stored, kind="profile"):
    """The rounded moments of the prepared training columns."""

    mean: Annotated[Floats, Key("mean", "columns")]
    spread: Annotated[Floats, Key("spread", "columns")]
    step: Annotated[float, Key("step")]  # of the rounding, at most, in standard deviations

    @classmethod
    def fit(cls, training: Study) -> Self:
        mean, spread = column_moments(training.X)
        step = float(
            np.clip(_ERRORS_PER_STEP / training.n_units**0.5, _FINEST_STEP, _COARSEST_STEP)
        )
        return cls(round_to(mean, step * spread), round_to(spread, step * spread / 2), step)

    def compare(self, X: Features, preparation: Preparation) -> pd.DataFrame:
        """By column of some new rows: `shift, spread_ratio, outside, missing`.

        The first two are in training standard deviations, of the values that the model gets. The
        others are shares of the rows: beyond the training range, and without a value.
        """
        mean, spread = column_moments(preparation.apply(X))
        outside, missing = np.full((2, X.shape[1]), np.nan)
        for part in column_chunks(X.shape[1], len(X)):
            cells = X[:, part]
            missing[part] = np.isnan(cells).mean(axis=0)
            if bounds := preparation.bounds:
                low, high = (ends[part].astype(X.dtype) for ends in (bounds.low, bounds.high))
                outside[part] = (np.less(cells, low) | np.greater(cells, high)).mean(axis=0)
        shift, scale = ratio(mean - self.mean, self.spread), ratio(spread, self.spread)
        return pd.DataFrame(
            {"shift": shift, "spread_ratio": scale, "outside": outside, "missing": missing}
        )
