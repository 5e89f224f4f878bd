"""Scatter matrices of every training set, at the cost of about one pass over the rows."""

from collections.abc import Sequence

import numpy as np

from fasmtfl.core.arrays import Features, Floats, Indices, Mask
from fasmtfl.core.folds import Fold
from fasmtfl.core.parallel import run_tasks
from fasmtfl.core.scatter import Scatter

# Pooling k parts for each of k folds outgrows the products that it saves.
_MAX_POOLED_FOLDS = 20


class FoldScatters:
    """Parts of the rows, each with its scatter. A training set is a union of parts.

    When the folds' test rows partition the data they are the parts. Otherwise each training set
    is a part of its own. The last training set is all rows.
    """

    def __init__(
        self,
        X: Features,
        weights: Floats,
        mean: Floats,
        folds: Sequence[Fold],
        partition: bool,
        n_jobs: int | None,
    ) -> None:
        self._X, self._weights = X, weights
        self._are_test_sets = partition
        if self._are_test_sets:
            self._rows = [test for _, test in folds]
        else:
            self._rows = [*(train for train, _ in folds), np.arange(len(X))]
        if folds:
            self._complete = run_tasks(self._scatter, self._rows, n_jobs=n_jobs)
        else:
            self._complete = [Scatter.of(X, weights, self._rows[0], mean)]
        self.complete_training_sets = self.training_sets(self._complete)

    def observed(self, observed: Mask) -> list[Scatter]:
        """Each part's scatter over the observed rows."""
        return [
            self._observed(rows, whole, observed[rows])
            for rows, whole in zip(self._rows, self._complete, strict=True)
        ]

    def training_sets(self, parts: list[Scatter]) -> list[Scatter]:
        """Each training set's scatter, from the parts'."""
        if not self._are_test_sets:
            return parts
        others = [Scatter.pool(parts[:i] + parts[i + 1 :]) for i in range(len(parts))]
        return [*others, Scatter.pool(parts)]

    def _observed(self, rows: Indices, whole: Scatter, observed: Mask) -> Scatter:
        if observed.all():
            return whole
        if self._weights[rows[~observed]].sum() < whole.total / 2:
            return whole.without(self._scatter(rows[~observed]))
        return self._scatter(rows[observed])

    def _scatter(self, rows: Indices) -> Scatter:
        return Scatter.of(self._X, self._weights, rows)


def is_partition(folds: Sequence[Fold], n_rows: int) -> bool:
    """Whether every row is tested once, each fold training on all of the others."""
    if not 2 <= len(folds) <= _MAX_POOLED_FOLDS:
        return False
    covers = [[test for _, test in folds], *folds]
    return all((np.bincount(np.concatenate(rows), minlength=n_rows) == 1).all() for rows in covers)
