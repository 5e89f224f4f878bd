"""The squared error as a quadratic in the standardised weights W:

    loss(W) = sum_of_squares / 2 - <correlations, W> + W'GW / 2

Its negative gradient, `neg_grad`, is correlations - G @ W: X'R, for the residual R.

Scores with the same missing rows share a *pattern*: its row weights, and an orthonormal basis of
the intercept and covariates, which are projected out. Each pattern has its own Gram matrix G.
"""
from core.dense cimport Vectors, add_rows, add_scaled, dot, some
from core.matrix cimport Matrix
from core.nonzero cimport Runs
from core.simd cimport vectorised

# Read-only, so that threads can share it.
cdef struct Loss:
    Matrix X
    Runs nonzero  # of X, if it is mostly zeros; otherwise it has no rows
    const double* mean  # a standardised column is (x - mean) * factor
    const double* factor  # zero for constant columns and covariates
    const double* squared_norms  # each standardised column's weighted sum of squares
    const double* correlations  # (scores, columns): X'Y
    double sum_of_squares  # ||Y||^2
    Py_ssize_t n_scores, n_patterns, n_basis
    const int* pattern  # of each score
    const double* roots  # (patterns, rows): square roots of the row weights
    const double* basis  # (patterns, n_basis, rows)
    const double* grams  # (patterns, columns, columns), or NULL to work from X


cdef inline Py_ssize_t _pattern_end(const Loss* loss, Py_ssize_t start) noexcept nogil:
    """The end of the run of scores that share the pattern of score `start`."""
    cdef Py_ssize_t stop = start + 1
    while stop < loss.n_scores and loss.pattern[stop] == loss.pattern[start]:
        stop += 1
    return stop


cdef inline vectorised weigh(const Loss* loss, Py_ssize_t pattern, double* values) noexcept nogil:
    cdef Py_ssize_t i, n = loss.X.n_rows
    for i in range(n):
        values[i] *= loss.roots[pattern * n + i]


cdef inline void whiten(const Loss* loss, Py_ssize_t pattern, double* values) noexcept nogil:
    """Weigh a value per row, and project the intercept and covariates out."""
    cdef Py_ssize_t q, n = loss.X.n_rows
    cdef const double* direction
    weigh(loss, pattern, values)
    for q in range(loss.n_basis):
        direction = loss.basis + (pattern * loss.n_basis + q) * n
        add_scaled(values, -dot(direction, values, n), direction, n)


cdef inline void weigh_scores(const Loss* loss, Vectors values) noexcept nogil:
    cdef Py_ssize_t k
    for k in range(values.count):
        weigh(loss, loss.pattern[k], values.data + k * values.stride)


cdef inline void add_pattern_products(
    const Loss* loss, const double* matrices, Py_ssize_t size, const int* picked, double scale,
    Vectors W, Vectors out,
) noexcept nogil:
    """out[k] += scale * W[k] @ matrices[pattern[k]][picked], for (size, out.stride) matrices."""
    cdef Py_ssize_t stop, k = 0
    while k < loss.n_scores:
        stop = _pattern_end(loss, k)
        add_rows(
            matrices + loss.pattern[k] * size * out.stride, out.stride, picked, scale,
            some(W, k, stop), some(out, k, stop),
        )
        k = stop
