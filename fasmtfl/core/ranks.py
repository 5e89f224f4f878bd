"""Features as ranks among the training rows, which no skew, unit or outlier can distort."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np

from fasmtfl import _ranks
from fasmtfl.core.arrays import Features, Floats, Indices
from fasmtfl.core.chunks import chunks, column_chunks
from fasmtfl.core.memory import require_memory
from fasmtfl.core.rounding import round_to
from fasmtfl.core.stored import Key, Stored

_MOST_STEPS = 32
_PEOPLE_PER_STEP = 4


@dataclass(frozen=True)
class Ranking(Stored, kind="ranking"):
    """Takes some columns of X to their places among the training quantiles, from -0.5 to 0.5."""

    columns: Annotated[Indices, Key("columns", "ranked", indexes="columns")]
    quantiles: Annotated[Floats, Key("quantiles", "levels ranked")]

    def __post_init__(self) -> None:
        # Compiled code reads them.
        if len(self.quantiles) < 2:
            raise ValueError("a ranking has fewer than two quantiles")

    @classmethod
    def fit(cls, X: Features, columns: Indices, n_people: int) -> "Ranking":
        """Evenly spaced quantiles, rounded to about their gaps so that none is a person's value."""
        steps = int(np.clip(n_people // _PEOPLE_PER_STEP, 1, _MOST_STEPS))
        shares, below = np.modf(np.arange(steps + 1) * (len(X) - 1) / steps)
        pairs = np.minimum([below, below + 1], len(X) - 1).astype(np.intp)
        quantiles = np.empty((steps + 1, len(columns)))
        for part in column_chunks(len(columns), len(X)):
            # np.quantile takes several times as long as this sort.
            ordered = np.sort(np.ascontiguousarray(X[:, columns[part]].T))
            low, high = (ordered[:, rows].astype(np.float64) for rows in pairs)
            quantiles[:, part] = (low + shares * (high - low)).T
        gaps = np.diff(quantiles, axis=0)
        nearest = np.minimum(np.vstack([gaps[:1], gaps]), np.vstack([gaps, gaps[-1:]]))
        return cls(columns, round_to(quantiles, nearest))

    def apply(self, X: Features) -> Features:
        """A copy of X with the columns replaced by their ranks."""
        require_memory(X.nbytes, "The ranks of X", "Use fewer rows or features.")
        ranked = X.copy(order="K")
        self.replace(ranked)
        return ranked

    def replace(self, X: Features) -> None:
        """`apply`, in place."""
        for part in chunks(len(self.columns), len(X)):
            quantiles = np.ascontiguousarray(self.quantiles[:, part].T)
            _ranks.replace_by_ranks(X, self.columns[part], quantiles)
