"""The matrix S of the penalty lambda2 * ||S W||_1, built from a graph's edges."""

from dataclasses import dataclass

import numpy as np

from fasmtfl import _edges
from fasmtfl.core.sparse import SparseRows

PENALTIES = ("fused", "laplacian", "lasso")


@dataclass(frozen=True)
class Operator:
    """S by rows and by columns."""

    rows: SparseRows
    columns: SparseRows
    column_sum: float  # of magnitudes, averaged over features: lambda2 = b * lambda1 / column_sum


def build_operator(edges: SparseRows, penalty: str, n_features: int) -> Operator | None:
    """S for Eq. 4 (fused), Eq. 5 (laplacian) or the identity (lasso); None if it has no rows."""
    size, n_edges = len(edges.starts) - 1, len(edges.values)
    if penalty == "lasso":
        numbers = np.arange(size + 1, dtype=np.intc)
        identity = SparseRows(numbers, numbers[:-1], np.ones(size))
        return Operator(identity, identity, 1.0)
    if n_edges == 0:
        return None
    if penalty == "fused":
        rows = SparseRows(*_edges.incidence(edges, 1 / n_edges))
        columns = rows.transposed(size)
    else:
        rows = columns = SparseRows(*_edges.symmetric(edges, -1 / n_edges, True))
    return Operator(rows, columns, float(np.abs(rows.values).sum()) / n_features)
