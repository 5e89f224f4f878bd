"""Patterns that share a Gram matrix in the solver's inner steps; see `src/fas/stand_in.pxd`."""

from dataclasses import dataclass

import numpy as np

from fasmtfl.core.arrays import Floats, Indices, Mask
from fasmtfl.fas.training_set import Patterns, TrainingSet

# Patterns whose shares of the rows lie between two of these are pooled. One with fewer rows is too
# unlike the whole, and keeps its own Gram matrix.
_BANDS = 0.3, 0.7
_LEAST_SHARE = 0.55  # above a half, the rounds converge whatever the data
_FEWEST_SAVED = 4  # Gram matrices, to pay for the extra rounds


@dataclass(frozen=True)
class Pooling:
    """The patterns that the solver works on in place of the scores' own."""

    rows: Floats  # (stand-ins, rows): a share throughout, or one pattern's observed rows
    shares: Floats  # per stand-in: that share, or 1 for a pattern's own
    number: Indices  # per pattern: its stand-in. The first is always a pool


def plan_pooling(observed: Mask, weights: Floats) -> Pooling | None:
    """For (patterns, rows) masks; None if there is too little to gain."""
    if len(observed) <= _FEWEST_SAVED:
        return None
    kept = observed @ weights / weights.sum()
    band = np.digitize(kept, _BANDS)
    pools = [np.flatnonzero(band == each) for each in np.unique(band[band > 0])]
    alone = np.flatnonzero(band == 0)
    if len(observed) - len(pools) - len(alone) < _FEWEST_SAVED:
        return None
    number = np.empty(len(observed), dtype=np.intp)
    for position, members in enumerate([*pools, *alone]):
        number[members] = position
    # A share of 1 marks a pattern's own Gram matrix, so a pool's stays below it.
    shares = np.clip([kept[members].mean() for members in pools], _LEAST_SHARE, 0.999)
    rows = np.vstack([np.outer(shares, np.ones(len(weights))), observed[alone]])
    return Pooling(rows, np.r_[shares, np.ones(len(alone))], number)


@dataclass(frozen=True)
class StandIn:
    """A pooling in one training set."""

    pooling: Pooling
    patterns: Patterns
    # With Gram matrices: the scaled X on each true basis, then on all rows'.
    loadings: Floats | None

    @classmethod
    def of(
        cls, pooling: Pooling, training: TrainingSet, true: Patterns, with_grams: bool
    ) -> "StandIn":
        """Gram matrices are left to `patterns.fill_gram`."""
        patterns = Patterns.of(training, pooling.rows, with_grams)
        if not with_grams:
            return cls(pooling, patterns, None)
        features = training.features
        loadings = np.zeros((len(true.totals) + 1, true.basis.shape[1], len(features)))
        loadings[:-1, 0] = np.sqrt(true.totals)[:, None] * (true.means - features.mean)
        loadings[:-1, 1:] = true.loadings
        loadings[-1, 1:] = patterns.loadings[0] / np.sqrt(pooling.shares[0])
        return cls(pooling, patterns, loadings * features.factor)
