"""ADMM's kernels, set up at the size of the simulated cohort."""

from functools import partial

import numpy as np

from fasmtfl import _kernels, correlation_graph, make_cohort
from fasmtfl.fas.operator import build_operator
from fasmtfl.graph import check_graph

SCORES, LANES, FEATURES = 5, 8, 320  # the solver pads to whole cache lines


def aligned(*shape):
    """Random numbers that start on a cache line, as the solver's own arrays do."""
    pool = np.random.default_rng(0).normal(size=np.prod(shape) + 8)
    return pool[-pool.ctypes.data % 64 // 8 :][: np.prod(shape)].reshape(shape)


def kernel_calls():
    """Each kernel's name, a call of it, and its useful floating-point operations."""
    X = make_cohort().X
    p = X.shape[1]
    S = build_operator(check_graph(correlation_graph(X), p), "fused", p)
    W, out, bounds = aligned(SCORES, FEATURES), aligned(SCORES, FEATURES), np.zeros(FEATURES)
    lanes, rows = aligned(p, LANES), aligned(len(S.rows.starts) - 1, LANES)
    matrix = aligned(FEATURES, FEATURES)
    gram, edge_flops = matrix.T @ matrix + np.eye(FEATURES), 2 * len(S.rows.values) * SCORES
    return {
        "Cholesky factor and inverse": (lambda: _kernels.cache_factor(gram.copy()), FEATURES**3),
        "W solve": (partial(_kernels.product, matrix, False, W, out), 2 * FEATURES * W.size),
        "row shrinkage": (partial(_kernels.shrink, W, bounds, aligned(FEATURES)), 3 * W.size),
        "soft threshold": (partial(_kernels.threshold, W, bounds), 3 * W.size),
        "S W": (partial(_kernels.edge_product, S.rows, True, lanes, rows), edge_flops),
        "S' U": (partial(_kernels.edge_product, S.columns, False, rows, lanes.copy()), edge_flops),
    }
