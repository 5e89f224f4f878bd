"""Graphs over features: from correlations, a voxel mask, the features' names or the user."""

import copy
from collections.abc import Iterable
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import sparse
from sklearn.covariance import LedoitWolf

from fasmtfl import _edges
from fasmtfl.core.arrays import Features, Floats
from fasmtfl.core.checks import check_features, check_number
from fasmtfl.core.columns import Columns
from fasmtfl.core.correlations import MAX_EDGES, EdgeRule, RowSet
from fasmtfl.core.mirror import mirror_pairs
from fasmtfl.core.moments import Moments, column_moments
from fasmtfl.core.parallel import single_threaded_blas
from fasmtfl.core.sparse import SparseRows

MAX_PARTIAL_FEATURES = 5_000
_PARTIAL_STANDARD_ERRORS = 3


def correlation_graph(X: ArrayLike, threshold: float = 0.5) -> sparse.csr_array:
    """The symmetric matrix of the columns' Pearson correlations c where |c| > `threshold`.

    It is built in chunks, so wide data never forms a columns-by-columns matrix.
    """
    values, threshold = check_features(X), _check_threshold(threshold)
    with single_threaded_blas:
        return adjacency(_correlation_edges(values, threshold, column_moments(values)))


def partial_correlation_graph(
    X: ArrayLike, threshold: float = 0.5, *, estimator: Any = None
) -> sparse.csr_array:
    """The correlation graph's direct links, weighted by their partial correlations.

    An edge of `correlation_graph(X, threshold)` stays if its partial correlation, given all other
    columns, is beyond three standard errors (3 / sqrt(rows)). `estimator` is a scikit-learn
    covariance estimator; by default `LedoitWolf`.
    """
    values = check_features(X)
    unit = unit_columns(values, np.ones(len(values)), column_moments(values))
    with single_threaded_blas:
        return adjacency(partial_edges(unit, _check_threshold(threshold), estimator))


def spatial_graph(mask: ArrayLike) -> sparse.csr_array:
    """Links, of weight 1, between the voxels of a mask that share a face.

    Voxels are numbered as in `image[mask]`.
    """
    inside = np.asarray(mask)
    if inside.dtype.kind not in "biuf" or inside.ndim == 0 or not inside.any():
        raise ValueError("mask must be a numeric or boolean array with at least one voxel inside.")
    inside = inside != 0
    size = int(inside.sum())
    numbers = np.full(inside.shape, -1, dtype=np.intc)
    numbers[inside] = np.arange(size)
    pairs = []
    for axis in range(inside.ndim):
        along = np.moveaxis(numbers, axis, 0)
        both = (along[1:] >= 0) & (along[:-1] >= 0)
        pairs.append([along[1:][both], along[:-1][both]])
    return _linking(np.hstack(pairs), size)


def bilateral_graph(names: Iterable[Any]) -> sparse.csr_array:
    """Links, of weight 1, between each region or voxel and its mirror image.

    `names` are those of the columns of X, such as `lh_insula_thickness`, `Left-Hippocampus`,
    `Insula_L`, `ST29SV`, `AAL_029`, or `x-42_y10_z8` for a voxel.
    """
    listed = [str(name) for name in names]
    if not (pairs := mirror_pairs(listed)):
        raise ValueError(
            "A bilateral graph needs columns that are named by side, such as lh_insula and "
            "rh_insula, or voxels on both sides of x = 0; found no such pair."
        )
    return _linking(np.sort(pairs)[:, ::-1].T, len(listed))


def resolve_graph(graph: Any, names: Iterable[Any] | None) -> Any:
    """The matrix for "bilateral", which takes the columns' `names`. Any other graph as it is."""
    if not (isinstance(graph, str) and graph == "bilateral"):
        return graph
    if names is None:
        raise ValueError('graph="bilateral" goes by the names of the columns, and X has none.')
    return bilateral_graph(names)


def _linking(pairs: NDArray[np.integer], size: int) -> sparse.csr_array:
    later, earlier = pairs
    lower = sparse.csr_array((np.ones(len(later)), (later, earlier)), shape=(size, size))
    return adjacency(SparseRows.of(lower))


def adjacency(edges: SparseRows) -> sparse.csr_array:
    """The symmetric matrix of a graph."""
    # SciPy's constructor checks its arguments for longer than a small fit takes.
    matrix = copy.copy(_empty_matrix(len(edges.starts) - 1))
    matrix.indptr, matrix.indices, matrix.data = _edges.symmetric(edges, 1, False)
    return matrix


@lru_cache(maxsize=4)
def _empty_matrix(size: int) -> sparse.csr_array:
    return sparse.csr_array((size, size))


def no_edges(size: int) -> SparseRows:
    """The empty graph on `size` features."""
    return SparseRows(np.zeros(size + 1, np.intc), np.empty(0, np.intc), np.empty(0))


def unit_columns(X: Features, weights: Floats, moments: Moments) -> Floats:
    """The weighted rows, centred and scaled so that the columns' products are correlations."""
    rows = np.flatnonzero(weights)
    unit = Columns.centred(X, moments).read(slice(None) if len(rows) == len(X) else rows)
    unit *= np.sqrt(weights[rows] / weights.sum())[:, None]
    return unit


def partial_edges(unit: Floats, threshold: float, estimator: Any = None) -> SparseRows:
    """The graph of `partial_correlation_graph`, from `unit_columns`."""
    n_rows, size = unit.shape
    if size > MAX_PARTIAL_FEATURES:
        raise ValueError(
            f"Partial correlations take at most {MAX_PARTIAL_FEATURES:,} features, not {size:,}. "
            'Use graph="correlation" or a spatial graph.'
        )
    varying = unit.any(axis=0)
    edges = _correlation_edges(unit, threshold, Moments(np.zeros(size), varying / np.sqrt(n_rows)))
    if not len(edges.values):
        return edges
    estimator = LedoitWolf(assume_centered=True) if estimator is None else estimator
    precision = estimator.fit(unit[:, varying] * np.sqrt(n_rows)).get_precision()
    place = np.cumsum(varying) - 1
    later, earlier = place[_row_numbers(edges)], place[edges.columns]
    partial = -precision[later, earlier] / np.sqrt(
        precision[later, later] * precision[earlier, earlier]
    )
    direct = np.abs(partial) > _PARTIAL_STANDARD_ERRORS / np.sqrt(n_rows)
    return _keep(edges._replace(values=partial), direct)


def check_graph(graph: Any, size: int) -> SparseRows:
    """The edges of a signed adjacency matrix, given whole or as one triangle."""
    try:
        matrix = sparse.csr_array(_checked_copy(graph), dtype=np.float64)
    except (ValueError, TypeError, IndexError) as error:
        raise ValueError(
            f"graph must be a name or a well-formed adjacency matrix: {error}"
        ) from None
    if matrix.shape != (size, size):
        raise ValueError(f"graph has shape {matrix.shape}, but X has {size} columns.")
    if not np.isfinite(matrix.data).all():
        raise ValueError("graph contains NaN or infinity.")
    lower, upper = sparse.tril(matrix, -1, "csr"), sparse.tril(matrix.T, -1, "csr")
    if not lower.count_nonzero():
        lower = upper
    elif upper.count_nonzero() and abs(lower - upper).max() > 1e-6 * abs(lower).max():
        raise ValueError("graph is not symmetric. Give each edge both ways, or one triangle only.")
    lower.eliminate_zeros()
    if lower.nnz > MAX_EDGES:
        raise ValueError(f"graph has {lower.nnz:,} edges; the limit is {MAX_EDGES:,}.")
    return SparseRows.of(lower)


def edges_among(edges: SparseRows, allowed: NDArray[np.bool_]) -> SparseRows:
    """The edges whose two ends are both `allowed`."""
    if allowed.all():
        return edges
    return _keep(edges, allowed[_row_numbers(edges)] & allowed[edges.columns])


def _correlation_edges(X: Features, threshold: float, moments: Moments) -> SparseRows:
    return EdgeRule(threshold).from_rows(X, RowSet(np.ones(len(X)), moments))[0].rows


def _checked_copy(graph: Any) -> Any:
    """SciPy trusts a matrix's index arrays, so they are checked before it computes with them."""
    if np.iscomplexobj(graph):
        raise ValueError("its weights are complex")
    if not sparse.issparse(graph):
        return np.asarray(graph, dtype=np.float64)
    if hasattr(graph, "check_format"):
        graph = graph.copy()
        graph.check_format(full_check=True)
        return graph
    entries = graph.tocoo()
    return sparse.coo_array((entries.data, entries.coords), shape=entries.shape, copy=True)


def _row_numbers(edges: SparseRows) -> NDArray[np.intc]:
    return np.repeat(np.arange(len(edges.starts) - 1, dtype=np.intc), np.diff(edges.starts))


def _keep(edges: SparseRows, kept: NDArray[np.bool_]) -> SparseRows:
    kept_before = np.insert(np.cumsum(kept, dtype=np.intc), 0, 0)
    return SparseRows(kept_before[edges.starts], edges.columns[kept], edges.values[kept])


def _check_threshold(threshold: float) -> float:
    return check_number("threshold", threshold, 0, 1)
