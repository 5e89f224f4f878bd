"""Cross-validation folds."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Annotated, Any, Protocol, runtime_checkable

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from sklearn.model_selection import GroupKFold, KFold, check_cv

from fasmtfl.core.arrays import Floats, Indices
from fasmtfl.core.stored import Key, Stored

Fold = tuple[Indices, Indices]


@runtime_checkable
class Splitter(Protocol):
    """scikit-learn's interface for making folds."""

    def split(self, X: Any, y: Any = None, groups: Any = None) -> Iterator[Fold]: ...
    def get_n_splits(self, X: Any = None, y: Any = None, groups: Any = None) -> int: ...


def group_codes(groups: ArrayLike, n_rows: int, name: str = "groups") -> Indices:
    """Number the groups from 0, in order of first appearance."""
    labels = np.asarray(groups, dtype=object)
    if labels.shape != (n_rows,):
        raise ValueError(f"{name} has shape {labels.shape}, but there are {n_rows} rows.")
    codes, _ = pd.factorize(labels)
    if (codes < 0).any():
        raise ValueError(f"{name} is missing for {(codes < 0).sum()} rows; each row needs one.")
    return codes


def make_folds(
    cv: Any, n_rows: int, groups: ArrayLike | None = None, *, seed: int | None = None
) -> list[Fold]:
    """(train, test) rows for a fold count, a scikit-learn splitter or a list of splits.

    A count gives scikit-learn's `KFold` or `GroupKFold`, shuffled if there is a `seed`.
    """
    codes = None if groups is None else group_codes(groups, n_rows)
    if isinstance(cv, Integral):
        _check_count(int(cv), n_rows, codes)
        kind = KFold if codes is None else GroupKFold
        cv = kind(cv, shuffle=seed is not None, random_state=seed)
    rows = np.arange(n_rows)
    try:
        folds = [(rows[a], rows[b]) for a, b in check_cv(cv).split(rows[:, None], groups=codes)]
    except IndexError as error:
        raise ValueError(f"cv does not index these {n_rows} rows: {error}") from None
    if not folds or not all(len(train) and len(test) for train, test in folds):
        raise ValueError("cv must give at least one fold, each with training and test rows.")
    if codes is not None and any(np.isin(codes[b], codes[a]).any() for a, b in folds):
        raise ValueError(
            "cv puts rows of one group in both training and test. "
            "Give a number of folds or a group-aware splitter."
        )
    return folds


def balanced_folds(count: int, strata: Floats, groups: Indices | None, seed: int) -> list[Fold]:
    """Shuffled folds that share out the values in each row of `strata`, the first most evenly.

    Groups are sorted by the strata of their first row and by size, and then dealt like cards.
    """
    n_rows = strata.shape[1]
    units = np.arange(n_rows) if groups is None else group_codes(groups, n_rows)
    _check_count(count, n_rows, None if groups is None else units)
    _, firsts, sizes = np.unique(units, return_index=True, return_counts=True)
    shuffled = np.random.default_rng(seed).permutation(len(firsts))
    order = np.lexsort([shuffled, sizes, *strata[::-1, firsts]])
    numbers = (np.argsort(order) % count)[units]
    return [(np.flatnonzero(numbers != k), np.flatnonzero(numbers == k)) for k in range(count)]


def _check_count(count: int, n_rows: int, codes: Indices | None) -> None:
    if count < 2:
        raise ValueError(f"Cross-validation needs at least 2 folds, got {count}.")
    available = n_rows if codes is None else codes.max() + 1
    if available < count:
        found = f"n_samples={n_rows}" if codes is None else f"only {available} groups"
        raise ValueError(f"Cannot make {count} folds from {found}; use fewer folds.")


@dataclass(frozen=True)
class ShuffledFolds(Stored, kind="shuffled_folds"):
    """A splitter that shuffles and keeps groups whole. Too few of them give fewer folds."""

    count: Annotated[int, Key("count")]
    seed: Annotated[int, Key("seed")]

    def split(self, X: Any, y: Any = None, groups: ArrayLike | None = None) -> Iterator[Fold]:
        n_units = len(X) if groups is None else len(pd.unique(np.asarray(groups)))
        if n_units < 2:
            found = f"n_samples={len(X)}" if groups is None else "1 group"
            raise ValueError(
                f"Cannot tune a model on {found}: even the fewest --inner-folds take 2. "
                "Use finer groups, or more outer folds, so that each trains on more."
            )
        return iter(make_folds(min(self.count, n_units), len(X), groups, seed=self.seed))

    def get_n_splits(self, X: Any = None, y: Any = None, groups: Any = None) -> int:
        return self.count


def pool_folds(folds: Sequence[Fold], predictions: Sequence[Floats], n_rows: int) -> Floats:
    """Each row's mean over the folds that predict it, from (test rows, ...) arrays; else NaN."""
    shape = (n_rows, *predictions[0].shape[1:])
    if np.bincount(np.concatenate([test for _, test in folds])).max() == 1:
        pooled = np.full(shape, np.nan)
        for (_, test), predicted in zip(folds, predictions, strict=True):
            pooled[test] = predicted
        return pooled
    total, counts = np.zeros((2, *shape))
    for (_, test), predicted in zip(folds, predictions, strict=True):
        known = ~np.isnan(predicted)
        total[test] += np.where(known, predicted, 0)
        counts[test] += known
    return total / np.where(counts, counts, np.nan)


def components(first: Indices, second: Indices, n_rows: int) -> Indices:
    """A number per row, shared by the rows that links from `first` to `second` tie together."""
    edges = coo_array((np.ones(len(first)), (first, second)), shape=(n_rows, n_rows))
    return connected_components(edges, directed=False)[1]
