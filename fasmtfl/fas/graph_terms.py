"""Each training set's graph, and the penalty's S that it gives."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from fasmtfl import graph as graphs
from fasmtfl.core.arrays import Features, Floats
from fasmtfl.core.checks import check_choice, check_flag, check_number
from fasmtfl.core.correlations import EdgeRule, Edges, RowSet
from fasmtfl.core.moments import Moments
from fasmtfl.core.sparse import SparseRows
from fasmtfl.fas.operator import PENALTIES, Operator, build_operator
from fasmtfl.fas.training_set import TrainingSet
from fasmtfl.fas.training_sets import TrainingSets

_NAMED_GRAPHS = ("correlation", "partial", "bilateral")
_MOST_REPEATED_CELLS = 10**8


@dataclass(frozen=True)
class GraphTerm:
    """A training set's graph, and its S, which is None if there is no graph term."""

    edges: Edges
    operator: Operator | None


@dataclass(frozen=True)
class GraphSettings:
    """The checked settings of the graph term."""

    penalty: str
    source: str | SparseRows  # a kind of correlation, or the user's own edges
    rule: EdgeRule
    weighted: bool

    @classmethod
    def of(
        cls, n_columns: int, penalty: str, graph: Any, threshold: float, weighted: bool, thin: bool
    ) -> "GraphSettings":
        """Check the user's arguments, of which `graph` has been through `resolve_graph`."""
        check_choice("penalty", penalty, PENALTIES)
        rule = EdgeRule(check_number("threshold", threshold, 0, 1), check_flag("thin", thin))
        if isinstance(graph, str):
            return cls(penalty, check_choice("graph", graph, _NAMED_GRAPHS), rule, weighted)
        return cls(penalty, graphs.check_graph(graph, n_columns), rule, weighted)

    @property
    def correlates(self) -> bool:
        """Whether the graph takes every pair's correlation."""
        return self.penalty != "lasso" and isinstance(self.source, str)

    def terms(self, sets: TrainingSets) -> list[GraphTerm]:
        """One for each training set."""
        return [self._term(*each) for each in zip(self._edges(sets), sets.sets, strict=True)]

    def _term(self, edges: Edges, training: TrainingSet) -> GraphTerm:
        if not self.weighted:
            edges = edges._replace(rows=edges.rows._replace(values=np.sign(edges.rows.values)))
        n_features = int(np.count_nonzero(training.features.factor))
        return GraphTerm(edges, build_operator(edges.rows, self.penalty, n_features))

    def _edges(self, sets: TrainingSets) -> list[Edges]:
        X, rule, source = sets.X, self.rule, self.source
        if self.penalty == "lasso":
            return [term.edges for term in no_terms(sets)]
        if not isinstance(source, str):
            return [Edges(graphs.edges_among(source, s.features.factor > 0)) for s in sets.sets]
        rows = [_row_set(training) for training in sets.sets]
        if source == "partial":
            units = (graphs.unit_columns(*_repeat_rows(X, r.weights), r.moments) for r in rows)
            return [Edges(graphs.partial_edges(unit, rule.threshold)) for unit in units]
        if sets.scatters is not None:
            scatters = zip(sets.scatters.complete_training_sets, rows, strict=True)
            return [rule.from_scatter(scatter, own.moments.spread) for scatter, own in scatters]
        if sets.folds_partition:
            tests = [test for _, test in sets.folds]
            return rule.from_rows(X, rows[-1], list(zip(rows[:-1], tests, strict=True)))
        return [rule.from_rows(X, own)[0] for own in rows]


def no_terms(sets: TrainingSets) -> list[GraphTerm]:
    """Those of a model without a graph term."""
    return [GraphTerm(Edges(graphs.no_edges(sets.X.shape[1])), None)] * len(sets.sets)


def _row_set(training: TrainingSet) -> RowSet:
    features = training.features
    return RowSet(training.weights, Moments(features.mean, training.spread * (features.factor > 0)))


def _repeat_rows(X: Features, weights: Floats) -> tuple[Any, Floats]:
    """Whole-number weights as repeated rows, since covariance estimators take no weights."""
    if (weights % 1).any() or weights.sum() * X.shape[1] > _MOST_REPEATED_CELLS:
        return X, weights
    repeated = np.repeat(X, weights.astype(np.intp), axis=0)
    return repeated, np.ones(len(repeated))
