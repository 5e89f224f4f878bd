"""All that depends on X alone, for each fold's training rows and for all rows."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from fasmtfl.core.arrays import Features, Floats, Indices, Mask
from fasmtfl.core.columns import Columns
from fasmtfl.core.folds import Fold
from fasmtfl.core.forms import LinearForm
from fasmtfl.core.memory import fits_memory, require_memory
from fasmtfl.core.moments import Moments, column_moments, contiguous, moments_and_offset
from fasmtfl.core.nonzero import nonzero_runs
from fasmtfl.core.parallel import checkpoint
from fasmtfl.core.patterns import find_patterns
from fasmtfl.core.scatter import Scatter
from fasmtfl.core.training import Training
from fasmtfl.fas.problem import Problem, build_problem
from fasmtfl.fas.scatters import FoldScatters, is_partition
from fasmtfl.fas.stand_in import Pooling, StandIn, plan_pooling
from fasmtfl.fas.training_set import Patterns, TrainingSet, is_wide

MAX_SIZE = 2**31 - 64  # BLAS counts rows and columns in 32 bits
_GRAM_SHARE = 1 / 4  # of the available memory
_FAR_FROM_ZERO = 1e4  # standard deviations; beyond it, products with uncentred X lose digits
_TALL = 4  # test rows per column, from which their scatter is cheaper than they are
_MOST_COPIED = 2**25  # cells


class TrainingSets:
    """`sets[i]` is the training set of fold i, and the last is all rows. They share X.

    For `many_passes` over X, its Gram matrices are formed once or, if it is wide, its zeros are
    found. Otherwise the solver computes only the entries that it uses.
    """

    def __init__(
        self,
        data: Training,
        standardize: bool,
        folds: Sequence[Fold] = (),
        *,
        many_passes: bool,
        n_jobs: int | None = None,
    ) -> None:
        if max(data.X.shape) > MAX_SIZE:
            raise ValueError(f"X has shape {data.X.shape}; the limit is {MAX_SIZE:,} each way.")
        self.standardize, self.folds = standardize, folds
        self.folds_partition = is_partition(folds, len(data.X))
        self.weights = np.ones(len(data.X)) if data.weights is None else data.weights
        moments = self._read(data)
        self.scatters = None
        if many_passes and self._grams_fit(1):
            self.scatters = FoldScatters(
                self.X, self.weights, moments.mean, folds, self.folds_partition, n_jobs
            )
        nonzero = nonzero_runs(self.X) if many_passes and self.scatters is None else None
        covariates = Columns.centred(self.X, moments).take(data.covariates)
        self.sets = [
            TrainingSet.of(self.X, nonzero, *rows, covariates, standardize)
            for rows in [*map(self._fold_rows, range(len(folds))), (self.weights, moments)]
        ]
        self._observed: Mask | None = None
        self._patterns: list[tuple[Patterns, StandIn | None]] = []
        # Per pattern and fold, where the test rows far outnumber the columns.
        self.test_scatters: list[list[Scatter]] = []

    def problems(self, Y: Floats) -> list[Problem]:
        """Each training set's problem for these scores."""
        observed, pattern = find_patterns(Y)
        if self._observed is None or not np.array_equal(observed, self._observed):
            self._describe(observed)
        return [
            build_problem(self.X, training, *patterns, pattern, Y, self.standardize)
            for training, patterns in zip(self.sets, self._patterns, strict=True)
        ]

    @cached_property
    def test_rows(self) -> list[tuple[Features, Indices]]:
        """Per fold, a matrix and the rows of it that are tested.

        Where that is cheap it is a column-major copy, in which a sparse model reads little.
        """
        if is_wide(self.X) or self.X.size * len(self.folds) > _MOST_COPIED:
            return [(self.X, test) for _, test in self.folds]
        return [(self.X[test].copy(order="F"), np.arange(len(test))) for _, test in self.folds]

    def for_caller(self, form: LinearForm) -> LinearForm:
        """A function of `self.X` as one of the caller's X."""
        if self._origin is None:
            return form
        return LinearForm.through(form.coef, self._origin, form.intercept)

    def _read(self, data: Training) -> Moments:
        """Set `X`, centred if it lies far from zero, and return its columns' moments."""
        self.X = contiguous(data.X)
        moments, offset = moments_and_offset(self.X, self.weights)
        self._origin = None
        if offset > _FAR_FROM_ZERO:
            self._origin = moments.mean
            self.X = Columns.centred(self.X, moments, standardize=False).read()
            return column_moments(self.X, self.weights)
        return moments

    def _grams_fit(self, n_patterns: int) -> bool:
        n_bytes = 8 * self.X.shape[1] ** 2 * (n_patterns + 4) * (len(self.folds) + 1)
        return not is_wide(self.X) and fits_memory(n_bytes / _GRAM_SHARE)

    def _fold_rows(self, fold: int) -> tuple[Floats, Moments]:
        checkpoint()
        weights = self.weights * np.bincount(self.folds[fold][0], minlength=len(self.X))
        if not weights.any():
            raise ValueError(f"The training rows of fold {fold} all have zero weight.")
        if self.scatters is None:
            return weights, column_moments(self.X, weights)
        return weights, self.scatters.complete_training_sets[fold].moments

    def _describe(self, observed: Mask) -> None:
        self._observed, self._patterns, self.test_scatters = None, [], []
        pooling = plan_pooling(observed, self.weights)
        with_grams = self.scatters is not None and self._grams_fit(
            len(observed if pooling is None else pooling.rows)
        )
        if pooling is None:
            self._describe_each(observed, with_grams)
        else:
            self._describe_pooled(observed, pooling, with_grams)
        self._observed = observed

    def _describe_each(self, observed: Mask, with_grams: bool) -> None:
        patterns = [Patterns.of(training, observed, with_grams) for training in self.sets]
        self._patterns = [(each, None) for each in patterns]
        n_rows, n_columns = self.X.shape
        is_tall = self.folds_partition and n_rows > _TALL * n_columns * len(self.folds)
        for number, rows in enumerate(observed if with_grams else ()):
            parts = self._fill_grams(patterns, number, rows)
            if is_tall:
                self.test_scatters.append(parts)

    def _describe_pooled(self, observed: Mask, pooling: Pooling, with_grams: bool) -> None:
        patterns = [Patterns.of(training, observed, False) for training in self.sets]
        stand_ins = [
            StandIn.of(pooling, training, true, with_grams)
            for training, true in zip(self.sets, patterns, strict=True)
        ]
        self._patterns = list(zip(patterns, stand_ins, strict=True))
        if not with_grams:
            return
        pooled = [each.patterns for each in stand_ins]
        for number, (rows, share) in enumerate(zip(pooling.rows, pooling.shares, strict=True)):
            self._fill_grams(pooled, number, rows > 0, share)
        if not self.X.flags.c_contiguous:
            # Each round reads the missing rows.
            require_memory(self.X.nbytes, "A row-major copy of X", "Pass a row-major array.")
            self.X = self.X.copy(order="C")

    def _fill_grams(
        self, patterns: list[Patterns], number: int, rows: Mask, share: float = 1
    ) -> list[Scatter]:
        """Fill in one pattern's Gram matrix in every set, and return the parts' scatters."""
        assert self.scatters is not None
        parts = self.scatters.observed(rows)
        scatters = self.scatters.complete_training_sets
        if not rows.all():
            scatters = self.scatters.training_sets(parts)
        for own, training, scatter in zip(patterns, self.sets, scatters, strict=True):
            own.fill_gram(number, scatter, training.features.factor, share)
        return parts
