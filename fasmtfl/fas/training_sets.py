"""All that depends on X alone, for each fold's training rows and for all rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fasmtfl import graph as graphs
from fasmtfl.core.arrays import Floats, Mask
from fasmtfl.core.checks import check_choice, check_number
from fasmtfl.core.columns import Columns
from fasmtfl.core.folds import Fold
from fasmtfl.core.forms import LinearForm
from fasmtfl.core.memory import available_memory
from fasmtfl.core.moments import Moments, column_moments, contiguous, moments_and_offset
from fasmtfl.core.parallel import checkpoint
from fasmtfl.core.patterns import find_patterns
from fasmtfl.core.scatter import Scatter
from fasmtfl.core.training import Training
from fasmtfl.fas.operator import PENALTIES, Operator, build_operator
from fasmtfl.fas.problem import Problem, build_problem
from fasmtfl.fas.scatters import FoldScatters
from fasmtfl.fas.training_set import Patterns, TrainingSet, is_wide
from fasmtfl.graph import SparseRows

MAX_SIZE = 2**31 - 64  # BLAS counts rows and columns in 32 bits
_GRAM_SHARE = 1 / 6  # of the available memory
_FAR_FROM_ZERO = 1e4  # standard deviations; beyond it, products with uncentred X lose digits
_TALL = 4  # test rows per column, from which their scatter is cheaper than they are
_MOST_REPEATED_CELLS = 10**8


@dataclass(frozen=True)
class Structure:
    """The settings that shape the problem."""

    penalty: str
    graph: Any
    threshold: float
    weighted: bool
    standardize: bool


@dataclass(frozen=True)
class GraphTerm:
    """A training set's graph, and its S, which is None if there is no graph term."""

    edges: SparseRows
    operator: Operator | None


class TrainingSets:
    """Training set i is that of fold i, and the last is all rows. X is shared, not copied.

    With `many_fits`, or when the graph needs all correlations anyway, the Gram matrices of data
    that is not wide are formed once. Otherwise the solver computes only the entries it uses.
    """

    def __init__(
        self,
        data: Training,
        structure: Structure,
        folds: Sequence[Fold] = (),
        *,
        with_graph: bool,
        many_fits: bool,
        n_jobs: int | None = None,
    ) -> None:
        n_rows, n_columns = data.X.shape
        if max(n_rows, n_columns) > MAX_SIZE:
            raise ValueError(f"X has shape {data.X.shape}; the limit is {MAX_SIZE:,} each way.")
        self.structure, self.folds = structure, folds
        self._given_edges = _check_structure(structure, n_columns)
        self._with_edges = with_graph and structure.penalty != "lasso"
        self.weights = np.ones(n_rows) if data.weights is None else data.weights
        moments = self._read(data)

        correlates = self._with_edges and self._given_edges is None
        self._scatters = None
        if (many_fits or correlates) and self._grams_fit(1):
            self._scatters = FoldScatters(self.X, self.weights, moments.mean, folds, n_jobs)
        covariates = Columns.centred(self.X, moments).take(data.covariates)
        self._sets = [
            TrainingSet.of(self.X, *rows, covariates, structure.standardize)
            for rows in [*map(self._fold_rows, range(len(folds))), (self.weights, moments)]
        ]
        self.graphs = [GraphTerm(graphs.no_edges(n_columns), None)] * len(self._sets)
        if with_graph:
            self.graphs = [self._graph_term(number) for number in range(len(self._sets))]
        self._observed: Mask | None = None
        self._patterns: list[Patterns] = []
        # Per pattern and fold, where the test rows far outnumber the columns.
        self.test_scatters: list[list[Scatter]] = []

    def problems(self, Y: Floats) -> list[Problem]:
        """Each training set's problem for these scores."""
        observed, pattern = find_patterns(Y)
        if self._observed is None or not np.array_equal(observed, self._observed):
            self._describe(observed)
        return [
            build_problem(training, patterns, pattern, Y, self.structure.standardize)
            for training, patterns in zip(self._sets, self._patterns, strict=True)
        ]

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
        return not is_wide(self.X) and n_bytes < _GRAM_SHARE * available_memory()

    def _fold_rows(self, fold: int) -> tuple[Floats, Moments]:
        checkpoint()
        weights = self.weights * np.bincount(self.folds[fold][0], minlength=len(self.X))
        if not weights.any():
            raise ValueError(f"The training rows of fold {fold} all have zero weight.")
        if self._scatters is None:
            return weights, column_moments(self.X, weights)
        return weights, self._scatters.complete_training_sets[fold].moments

    def _graph_term(self, number: int) -> GraphTerm:
        factor = self._sets[number].features.factor
        edges = self._edges(number) if self._with_edges else graphs.no_edges(len(factor))
        if not self.structure.weighted:
            edges = edges._replace(values=np.sign(edges.values))
        n_features = int(np.count_nonzero(factor))
        return GraphTerm(edges, build_operator(edges, self.structure.penalty, n_features))

    def _edges(self, number: int) -> SparseRows:
        training, threshold = self._sets[number], self.structure.threshold
        is_feature = training.features.factor > 0
        if self._given_edges is not None:
            return graphs.edges_among(self._given_edges, is_feature)
        moments = Moments(training.features.mean, training.spread * is_feature)
        if self.structure.graph == "partial":
            unit = graphs.unit_columns(*_repeat_rows(self.X, training.weights), moments)
            return graphs.partial_edges(unit, threshold)
        if self._scatters is not None:
            scatter = self._scatters.complete_training_sets[number]
            return graphs.scatter_edges(scatter, moments.spread, threshold)
        unit = graphs.unit_columns(self.X, training.weights, moments)
        return graphs.correlation_edges(unit, threshold)

    def _describe(self, observed: Mask) -> None:
        scatters = self._scatters if self._grams_fit(len(observed)) else None
        self._observed, self.test_scatters = observed, []
        self._patterns = [Patterns.of(each, observed, scatters is not None) for each in self._sets]
        if scatters is None:
            return
        n_rows, n_columns = self.X.shape
        is_tall = scatters.are_test_sets and n_rows > _TALL * n_columns * len(self.folds)
        for pattern, rows in enumerate(observed):
            parts = scatters.observed(rows)
            sets = scatters.complete_training_sets if rows.all() else scatters.training_sets(parts)
            for patterns, training, scatter in zip(self._patterns, self._sets, sets, strict=True):
                patterns.fill_gram(pattern, scatter, training.features.factor)
            if is_tall:
                self.test_scatters.append(parts)


def _check_structure(structure: Structure, n_columns: int) -> SparseRows | None:
    """The edges of the user's own graph, if there is one."""
    check_choice("penalty", structure.penalty, PENALTIES)
    check_number("threshold", structure.threshold, 0, 1)
    if isinstance(structure.graph, str):
        check_choice("graph", structure.graph, ("correlation", "partial"))
        return None
    return graphs.check_graph(structure.graph, n_columns)


def _repeat_rows(X: Any, weights: Floats) -> tuple[Any, Floats]:
    """Whole-number weights as repeated rows, since covariance estimators take no weights."""
    if (weights % 1).any() or weights.sum() * X.shape[1] > _MOST_REPEATED_CELLS:
        return X, weights
    repeated = np.repeat(X, weights.astype(np.intp), axis=0)
    return repeated, np.ones(len(repeated))
