"""Conjugate gradients in the subjects' space, for a ridge term without a graph term.

A ridge selects thousands of wide data's features, too many for a working set. But it makes the
dual smooth. For whitened fitted values D, a feature's weights follow from its gradient:

    g = correlations - X'D        W[j] = g[j] * max(0, 1 - lambda1 / ||g[j]||) / ridge

The dual is to minimise ||D||^2 / 2 + ridge * ||W||^2 / 2. Its gradient is D - X W, and half the
squared norm of that is exactly the duality gap of W.
"""
from libc.math cimport INFINITY, sqrt

from core.dense cimport Vectors, add_scaled, clear, copy, dot, padded
from core.simd cimport unaliased, vectorised
from fas.certificate cimport Penalties
from fas.loss cimport Loss
from fas.passes cimport correlate_all, predict_all
from fas.prox cimport shrink_rows
from fas.workspace cimport Workspace, reserve, reserve_zeros

cdef enum:
    LINE_STEPS = 50  # a safeguard; a few are enough

cdef extern from *:
    const double LINE_TOLERANCE "1e-3"  # share of the first slope that may be left

cdef struct Dual:
    Workspace* space
    const Loss* loss
    Penalties penalties
    # (scores, rows)
    double* fitted  # D
    double* gradient
    double* last_gradient
    double* direction
    double* whitened  # scratch
    # (scores, columns)
    double* neg_grad  # g
    double* change  # X' direction; also scratch
    # Per column
    double* squares  # ||g||^2, <g, change> and ||change||^2: all that a line search needs
    double* bounds
    double* scratch

cdef struct Derivatives:
    double slope, curvature


cdef inline Vectors _per_row(Dual* dual, double* values) noexcept nogil:
    return Vectors(values, dual.loss.n_scores, dual.loss.X.n_rows, padded(dual.loss.X.n_rows))


cdef inline Vectors _per_column(Dual* dual, double* values) noexcept nogil:
    return Vectors(values, dual.loss.n_scores, dual.loss.X.n_columns, dual.loss.X.n_columns)


cdef inline Py_ssize_t _row_cells(Dual* dual) noexcept nogil:
    return dual.loss.n_scores * padded(dual.loss.X.n_rows)


cdef inline Py_ssize_t _column_cells(Dual* dual) noexcept nogil:
    return dual.loss.n_scores * dual.loss.X.n_columns


cdef inline int start_dual(Dual* dual) except -1 nogil:
    """Begin with fitted values of zero."""
    cdef Py_ssize_t p = dual.loss.X.n_columns
    reserve_zeros(dual.space, &dual.fitted, _row_cells(dual))
    reserve_zeros(dual.space, &dual.gradient, _row_cells(dual))
    reserve_zeros(dual.space, &dual.last_gradient, _row_cells(dual))
    reserve_zeros(dual.space, &dual.direction, _row_cells(dual))
    reserve_zeros(dual.space, &dual.whitened, _row_cells(dual))
    reserve(dual.space, &dual.neg_grad, _column_cells(dual))
    reserve(dual.space, &dual.change, _column_cells(dual))
    reserve(dual.space, &dual.squares, 3 * p)
    reserve(dual.space, &dual.bounds, p)
    reserve(dual.space, &dual.scratch, p)
    copy(dual.neg_grad, dual.loss.correlations, _column_cells(dual))
    return 0


cdef inline int _predict(Dual* dual, const double* W, double* out) except -1 nogil:
    copy(dual.change, W, _column_cells(dual))
    return predict_all(
        &dual.space.poll, dual.loss, _per_column(dual, dual.change), _per_row(dual, out)
    )


cdef inline int _correlate(Dual* dual, const double* values) except -1 nogil:
    """change = X' values"""
    copy(dual.whitened, values, _row_cells(dual))
    return correlate_all(
        &dual.space.poll, dual.loss, _per_row(dual, dual.whitened), _per_column(dual, dual.change)
    )


cdef inline int start_dual_from(Dual* dual, const double* W) except -1 nogil:
    """Begin with the fitted values of these weights."""
    _predict(dual, W, dual.fitted)
    _correlate(dual, dual.fitted)
    copy(dual.neg_grad, dual.loss.correlations, _column_cells(dual))
    add_scaled(dual.neg_grad, -1, dual.change, _column_cells(dual))
    return 0


cdef inline vectorised _sum_squares(Dual* dual, unaliased squares) noexcept nogil:
    cdef Py_ssize_t j, k, p = dual.loss.X.n_columns
    cdef const double* g
    cdef const double* change
    clear(squares, 3 * p)
    for k in range(dual.loss.n_scores):
        g, change = dual.neg_grad + k * p, dual.change + k * p
        for j in range(p):
            squares[j] += g[j] * g[j]
            squares[p + j] += g[j] * change[j]
            squares[2 * p + j] += change[j] * change[j]


cdef inline vectorised _penalty_derivatives(
    Dual* dual, double step, Derivatives* out
) noexcept nogil:
    """Those of ridge * ||W||^2 / 2 in the length of the step."""
    cdef Py_ssize_t j, p = dual.loss.X.n_columns
    cdef const double* squares = dual.squares
    cdef double lambda1 = dual.penalties.lambda1, slope = 0, curvature = 0
    cdef double along, squared, inverse, kept
    for j in range(p):
        along = squares[p + j] - step * squares[2 * p + j]
        squared = squares[j] - step * (squares[p + j] + along)
        inverse = 1 / sqrt(squared) if squared > lambda1 * lambda1 else 0
        kept = 1 - lambda1 * inverse if squared > lambda1 * lambda1 else 0
        slope -= kept * along
        curvature += kept * squares[2 * p + j] + (1 - kept) * (along * inverse) * (along * inverse)
    out[0] = Derivatives(slope / dual.penalties.ridge, curvature / dual.penalties.ridge)


cdef inline double _best_step(Dual* dual) noexcept nogil:
    """Newton's method along the direction, kept between the steps that fell short and overshot."""
    cdef double along = dot(dual.fitted, dual.direction, _row_cells(dual))
    cdef double size = dot(dual.direction, dual.direction, _row_cells(dual))
    cdef double first = dot(dual.gradient, dual.direction, _row_cells(dual))
    cdef double slope, step = 0, low = 0, high = -first / size  # as the curvature is at least 1
    cdef Derivatives penalty
    cdef Py_ssize_t _
    _sum_squares(dual, dual.squares)
    for _ in range(LINE_STEPS):
        _penalty_derivatives(dual, step, &penalty)
        slope = along + step * size + penalty.slope
        if abs(slope) <= -LINE_TOLERANCE * first:
            break
        low, high = (step, high) if slope < 0 else (low, step)
        step -= slope / (size + penalty.curvature)
        if not low < step <= high:
            step = (low + high) / 2
    return step


cdef inline void _write_weights(Dual* dual, double* W) noexcept nogil:
    clear(W, _column_cells(dual))
    add_scaled(W, 1 / dual.penalties.ridge, dual.neg_grad, _column_cells(dual))
    shrink_rows(_per_column(dual, W), dual.bounds, dual.scratch)


cdef inline Py_ssize_t solve_dual(
    Dual* dual, double tolerance, Py_ssize_t max_iter, double* W, double* gap
) except -1 nogil:
    """Write the weights and their gap, and return the iterations."""
    cdef Py_ssize_t i, done = 0, cells = _row_cells(dual)
    cdef double step, momentum, squared, last_squared = INFINITY
    for i in range(dual.loss.X.n_columns):
        dual.bounds[i] = dual.penalties.lambda1 / dual.penalties.ridge
    while True:
        # 1. Find the weights that the fitted values imply; stop if they predict those values.
        _write_weights(dual, W)
        _predict(dual, W, dual.gradient)
        for i in range(cells):
            dual.gradient[i] = dual.fitted[i] - dual.gradient[i]
        squared = dot(dual.gradient, dual.gradient, cells)
        gap[0] = squared / 2 if squared < INFINITY else INFINITY
        done += 1
        if not tolerance < gap[0] < INFINITY or done >= max_iter:
            return done

        # 2. Choose the direction (Polak and Ribiere), or the gradient's if that one does not fall.
        momentum = max(squared - dot(dual.gradient, dual.last_gradient, cells), 0.0) / last_squared
        if momentum * dot(dual.gradient, dual.direction, cells) > squared / 2:
            momentum = 0
        for i in range(cells):
            dual.direction[i] = momentum * dual.direction[i] - dual.gradient[i]
        copy(dual.last_gradient, dual.gradient, cells)
        last_squared = squared

        # 3. Go to the minimum along it.
        _correlate(dual, dual.direction)
        step = _best_step(dual)
        add_scaled(dual.fitted, step, dual.direction, cells)
        add_scaled(dual.neg_grad, -step, dual.change, _column_cells(dual))
