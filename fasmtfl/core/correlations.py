"""The pairs of columns that correlate beyond a threshold, without a columns-by-columns matrix.

Single-precision tiles show which pairs may, for all folds in one pass; those are then computed
exactly, from each fold's training rows alone.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from fasmtfl import _edges, _links
from fasmtfl.core.arrays import Features, Floats, Indices, reciprocal
from fasmtfl.core.columns import Columns
from fasmtfl.core.memory import require_memory
from fasmtfl.core.moments import Moments
from fasmtfl.core.parallel import checkpoint
from fasmtfl.core.scatter import Scatter
from fasmtfl.core.sparse import SparseRows

MAX_EDGES = 25_000_000
# A graph with more edges is thinned: per column, or in all.
DENSE, LARGE = 16, 50_000
STRONGEST = 8  # links that each column then keeps
REACH = 8_192  # columns; a thinned graph links none that lie further apart
_TILE = 512
_SAMPLED_COLUMNS = 128


class RowSet(NamedTuple):
    """Weights on the rows of X, and the columns' moments. One of zero spread gets no edge."""

    weights: Floats
    moments: Moments


class Edges(NamedTuple):
    """A graph, and whether it may lack some pairs that are beyond the threshold."""

    rows: SparseRows
    thinned: bool = False


@dataclass(frozen=True)
class EdgeRule:
    """Which pairs are linked."""

    threshold: float
    thin: bool = False

    def from_scatter(self, scatter: Scatter, spread: Floats) -> Edges:
        """The graph of the rows behind a scatter matrix."""
        factor = reciprocal(spread * np.sqrt(scatter.total))
        rows = SparseRows(*_edges.strong_pairs(scatter.lower, factor, self._above_rounding))
        if len(rows.values) <= self._most(len(factor)):
            return Edges(rows)
        self._refuse_unless_thin(len(rows.values))
        links = self._collector(len(factor))
        links.add_rows(rows)
        return self._kept(links)

    def from_rows(
        self, X: Features, whole: RowSet, folds: Sequence[tuple[RowSet, Indices]] = ()
    ) -> list[Edges]:
        """Each fold's graph, then that of the whole.

        A fold is its training set and its test rows. Together, the test rows are the whole's.
        """
        size, sets = X.shape[1], [*(training for training, _ in folds), whole]
        require_memory(4 * X.size + X.nbytes, "The correlation graph", "Give a graph of your own.")
        parts = [test for _, test in folds] or [np.flatnonzero(whole.weights)]
        units = [_unit_rows(X, whole, rows) for rows in parts]
        if not self.thin:
            self._refuse_by_sample(units)
        by_column = X.copy(order="F") if not X.flags.f_contiguous else X
        screens = [(*_from_whole(each, whole), by_column, *_exact(each)) for each in sets]
        collected = [self._collector(size) for _ in sets]
        for row in range(0, size, _TILE):
            for column in range(row, max(row - REACH, 0) - 1 if self.thin else -1, -_TILE):
                checkpoint()
                tiles = [
                    unit[row : row + _TILE] @ unit[column : column + _TILE].T for unit in units
                ]
                total = sum(tiles[1:], tiles[0])
                left_out = [*tiles[: len(folds)], np.zeros_like(total)]
                for links, part, screen in zip(collected, left_out, screens, strict=True):
                    links.screen(total, part, row, column, *screen)
                    self._refuse_unless_thin(links.count)
        return [self._kept(links, self.thin and size > REACH + _TILE) for links in collected]

    @property
    def _above_rounding(self) -> float:
        """A correlation that equals the threshold must not become an edge by rounding."""
        return self.threshold + 1e-12

    def _most(self, size: int) -> int:
        return min(DENSE * size, LARGE) if self.thin else MAX_EDGES

    def _collector(self, size: int) -> _links.Links:
        strongest = STRONGEST if self.thin else 0
        return _links.Links(size, self._above_rounding, self._most(size), strongest)

    def _kept(self, links: _links.Links, out_of_reach: bool = False) -> Edges:
        size = len(links.partners)
        is_dense = links.count > self._most(size)
        ends, values = _strongest(links) if is_dense else links.listed()
        # Links are passed over only once both of their columns have all that they may keep.
        is_dense = is_dense and bool(links.strengths[:, -1].any())
        lower = sparse.csr_array((values, ends.T), shape=(size, size))
        return Edges(SparseRows.of(lower), is_dense or out_of_reach)

    def _refuse_by_sample(self, units: list[NDArray[np.float32]]) -> None:
        size = len(units[0])
        if size * (size - 1) // 2 > MAX_EDGES:
            sample = np.random.default_rng(0).choice(size, _SAMPLED_COLUMNS, replace=False)
            correlations = sum(unit[sample] @ unit.T for unit in units)
            degree = np.count_nonzero(np.abs(correlations) > self.threshold) / len(sample) - 1
            # Only a clear excess is refused on an estimate; the count decides the rest.
            if degree * size / 2 > 1.5 * MAX_EDGES:
                self._refuse_unless_thin(degree * size / 2)

    def _refuse_unless_thin(self, count: float) -> None:
        if count > MAX_EDGES and not self.thin:
            raise ValueError(
                f"The correlation graph at threshold {self.threshold:g} has some {count:,.0f} "
                f"edges or more; the limit is {MAX_EDGES:,}. Fit with thin=True, raise the "
                "threshold, or for images pass graph=spatial_graph(mask)."
            )


def _unit_rows(X: Features, whole: RowSet, rows: Indices) -> NDArray[np.float32]:
    """(columns, rows) values whose products, summed over all rows, are the whole's correlations."""
    roots = np.sqrt(whole.weights[rows] / whole.weights.sum())
    unit = np.empty((X.shape[1], len(rows)), np.float32)
    for part, values in Columns.centred(X[rows], whole.moments).read_chunks():
        np.multiply(values.T, roots, out=unit[part])
    return unit


def _from_whole(rows: RowSet, whole: RowSet) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    """The shift and scale that take the whole's unit columns to those of some of its rows."""
    root = np.sqrt(rows.weights.sum() / whole.weights.sum())
    shift = (rows.moments.mean - whole.moments.mean) * reciprocal(whole.moments.spread) * root
    scale = whole.moments.spread * reciprocal(rows.moments.spread) / root
    return shift.astype(np.float32), np.minimum(scale, 1e18).astype(np.float32)


def _exact(rows: RowSet) -> tuple[Floats, Floats, Floats]:
    return rows.weights / rows.weights.sum(), rows.moments.mean, reciprocal(rows.moments.spread)


def _strongest(links: _links.Links) -> tuple[NDArray[np.intp], Floats]:
    """Each pair once that either of its columns keeps: the later and the earlier, and the value."""
    column, place = np.nonzero(links.strengths)
    partner = links.partners[column, place]
    later, earlier = np.maximum(column, partner), np.minimum(column, partner)
    _, first = np.unique(later * len(links.partners) + earlier, return_index=True)
    return np.column_stack([later, earlier])[first], links.strengths[column, place][first]
