"""Passes over the caller's X: chosen columns, moments, products and scatter matrices.

An `array` is X itself: float32 or float64, and contiguous by row or by column.
"""
from cython cimport floating
from libc.float cimport DBL_EPSILON
from libc.math cimport NAN, isfinite, sqrt

from core.blas cimport syrk
from core.dense cimport Vectors, add_rows, clear, dot_rows, mirror as mirror_rows
from core.gather cimport Axis, gather_axes, gather_matrix
from core.matrix cimport Matrix, correlate, view_matrix
from core.simd cimport unaliased, vectorised

cdef extern from *:
    # A deviation below this many machine epsilons of the mean is rounding error, not variation.
    const double ROUNDING_EPSILONS "4.0"


cdef vectorised _gather_columns(
    const floating* data, Py_ssize_t row_step, Py_ssize_t n_rows, Axis columns, double* out
) noexcept nogil:
    gather_axes(data, Axis(row_step, n_rows, NULL, NULL, NULL, False), columns, out, columns.count)


def gather(
    const floating[:, :] X, const Py_ssize_t[::1] columns, const double[::1] offset,
    const double[::1] factor, double[:, ::1] out,
):
    """out = (X[:, columns] - offset) * factor"""
    cdef Py_ssize_t j, n = columns.shape[0]
    if n == 0 or X.shape[0] == 0:
        return
    cdef Axis chosen = Axis(X.strides[1], n, &columns[0], &offset[0], &factor[0], True)
    cdef const floating* data = &X[0, 0]
    cdef bint is_run = True
    with nogil:
        for j in range(1, n):
            is_run &= columns[j] == columns[0] + j
        if is_run:
            data, chosen.picked = &X[0, columns[0]], NULL
        _gather_columns(data, X.strides[0], X.shape[0], chosen, &out[0, 0])


cdef inline double _spread(double mean, double variance) noexcept nogil:
    cdef double spread = sqrt(abs(variance))
    return 0 if spread < ROUNDING_EPSILONS * DBL_EPSILON * abs(mean) else spread


cdef vectorised _sum_by_row(
    const floating* data, const Matrix* X, const double* weights, Py_ssize_t first,
    unaliased origins, unaliased sums, unaliased squares,
) noexcept nogil:
    cdef Py_ssize_t i, j, p = X.n_columns
    cdef const floating* a
    cdef const floating* b
    cdef double u, v, weight_a, weight_b
    for j in range(p):
        origins[j] = data[first * p + j]
    clear(sums, p)
    clear(squares, p)
    # Two rows at a time halve the traffic to the sums.
    for i in range(0, X.n_rows, 2):
        weight_a, weight_b = weights[i], weights[i + 1] if i + 1 < X.n_rows else 0
        a, b = data + i * p, data + min(i + 1, X.n_rows - 1) * p
        for j in range(p):
            u, v = a[j] - origins[j], b[j] - origins[j]
            sums[j] += weight_a * u + weight_b * v
            squares[j] += weight_a * u * u + weight_b * v * v


cdef vectorised _sum_by_column(
    const floating* data, const Matrix* X, const double* weights, Py_ssize_t first,
    unaliased origins, unaliased sums, unaliased squares,
) noexcept nogil:
    cdef Py_ssize_t i, j
    cdef const floating* column
    cdef double origin, u, total, total_squares
    for j in range(X.n_columns):
        column = data + j * X.n_rows
        origin = column[first]
        total = total_squares = 0
        for i in range(X.n_rows):
            u = column[i] - origin
            total += weights[i] * u
            total_squares += weights[i] * u * u
        origins[j], sums[j], squares[j] = origin, total, total_squares


cdef void _moments(
    const floating* data, const Matrix* X, const double* weights, double[:, ::1] out
) noexcept nogil:
    cdef Py_ssize_t i, j, heaviest = 0
    cdef double total = 0, shift
    for i in range(X.n_rows):
        total += weights[i]
        if weights[i] > weights[heaviest]:
            heaviest = i
    # Measured from one of its own values, a constant column sums to exactly zero.
    if X.by_column:
        _sum_by_column(data, X, weights, heaviest, &out[0, 0], &out[2, 0], &out[1, 0])
    else:
        _sum_by_row(data, X, weights, heaviest, &out[0, 0], &out[2, 0], &out[1, 0])
    for j in range(X.n_columns if total > 0 else 0):
        shift = out[2, j] / total
        out[0, j] += shift
        out[1, j] = _spread(out[0, j], out[1, j] / total - shift * shift)


def moments(array, const double[::1] weights, double[:, ::1] out):
    """Write the weighted column means to out[0] and standard deviations to out[1].

    out[2] is scratch. Returns the largest |mean| / deviation, or NaN if a value is not finite.
    """
    cdef Matrix X
    cdef Py_ssize_t j
    cdef double farthest = 0
    view_matrix(array, &X)
    with nogil:
        if X.single:
            _moments(<const float*>X.data, &X, &weights[0], out)
        else:
            _moments(<const double*>X.data, &X, &weights[0], out)
    for j in range(X.n_columns):
        if not isfinite(out[1, j]):
            return NAN
        if out[1, j] > 0:
            farthest = max(farthest, abs(out[0, j]) / out[1, j])
    return farthest


def spreads(const double[::1] mean, double[::1] variance):
    """Turn variances into standard deviations, in place."""
    cdef Py_ssize_t j
    for j in range(mean.shape[0]):
        variance[j] = _spread(mean[j], variance[j])


def add_products(array, const double[:, ::1] vectors, double[:, ::1] out):
    """out += vectors @ array"""
    cdef Matrix X
    view_matrix(array, &X)
    with nogil:
        correlate(
            &X,
            Vectors(<double*>&vectors[0, 0], vectors.shape[0], X.n_rows, X.n_rows),
            Vectors(&out[0, 0], vectors.shape[0], X.n_columns, X.n_columns),
        )


cdef inline void _predict_rows(
    const floating* data, const Matrix* X, const int[::1] rows, const double* coef, int* used,
    double* work, Vectors out,
) noexcept nogil:
    """out += coef @ X[rows].T"""
    cdef Py_ssize_t i, j, k, count = 0, n = X.n_rows, p = X.n_columns
    if not X.by_column:
        dot_rows(data, p, &rows[0], 1, Vectors(<double*>coef, out.count, p, p), out)
        return
    # The rows lie apart, so all are predicted, from only the columns in use.
    cdef Vectors predicted = Vectors(work + out.count * p, out.count, n, n)
    for j in range(p):
        used[count] = -1
        for k in range(out.count):
            work[k * p + count] = coef[k * p + j]
            used[count] = j if coef[k * p + j] != 0 else used[count]
        count += used[count] == j
    clear(predicted.data, out.count * n)
    add_rows(data, n, used, 1, Vectors(work, out.count, count, p), predicted)
    for k in range(out.count):
        for i in range(out.length):
            out.data[k * out.stride + i] += predicted.data[k * n + rows[i]]


def add_squared_errors(
    array, const int[::1] rows, const double[:, :, ::1] coefs, const double[:, :] intercepts,
    const double[:, ::1] scores, const double[:, ::1] weights, int[::1] used, double[::1] scratch,
    double[::1] out,
):
    """out += (weights * (coefs @ array[rows].T + intercepts[..., None] - scores) ** 2).sum((1, 2))

    In NumPy this would take the GIL a dozen times, and fold threads would queue for it. `used`
    holds a number per column, and `scratch`, per score, one per column, row and test row.
    """
    cdef Matrix X
    view_matrix(array, &X)
    cdef Py_ssize_t point, i, k, t = scores.shape[0], count = rows.shape[0]
    cdef Vectors residuals = Vectors(&scratch[0], t, count, count)
    cdef double* work = residuals.data + t * count
    cdef const double* coef
    cdef double total
    with nogil:
        for point in range(coefs.shape[0]):
            coef, total = &coefs[point, 0, 0], 0
            for k in range(t):
                for i in range(count):
                    residuals.data[k * count + i] = intercepts[point, k] - scores[k, i]
            if X.single:
                _predict_rows(<const float*>X.data, &X, rows, coef, &used[0], work, residuals)
            else:
                _predict_rows(<const double*>X.data, &X, rows, coef, &used[0], work, residuals)
            for k in range(t):
                for i in range(count):
                    total += weights[k, i] * residuals.data[k * count + i] ** 2
            out[point] += total


cdef vectorised _mean_of_rows(
    const floating* data, const Matrix* X, const Py_ssize_t* rows, Py_ssize_t count,
    const double* weights, unaliased out,
) noexcept nogil:
    cdef Py_ssize_t i, j, p = X.n_columns, origin = rows[0]
    cdef const floating* column
    cdef double total = 0, offset
    for i in range(count):
        total += weights[rows[i]]
        if weights[rows[i]] > weights[origin]:
            origin = rows[i]
    total = total if total > 0 else 1
    if X.by_column:
        for j in range(p):
            column, offset = data + j * X.n_rows, 0
            for i in range(count):
                offset += weights[rows[i]] * (<double>column[rows[i]] - column[origin])
            out[j] = column[origin] + offset / total
    else:
        for i in range(count):
            for j in range(p):
                out[j] += weights[rows[i]] * (<double>data[rows[i] * p + j] - data[origin * p + j])
        for j in range(p):
            out[j] = data[origin * p + j] + out[j] / total


def mean_of_rows(array, const Py_ssize_t[::1] rows, const double[::1] weights, double[::1] out):
    """Write the weighted mean of some rows over the zeros in `out`; exact for constant columns."""
    cdef Matrix X
    view_matrix(array, &X)
    with nogil:
        if X.single:
            _mean_of_rows(<const float*>X.data, &X, &rows[0], rows.shape[0], &weights[0], &out[0])
        else:
            _mean_of_rows(<const double*>X.data, &X, &rows[0], rows.shape[0], &weights[0], &out[0])


cdef vectorised _gather_rows(
    const Matrix* X, const Py_ssize_t* picked, Py_ssize_t count, const double* roots,
    const double* mean, double* out,
) noexcept nogil:
    """out = (X[picked] - mean) * roots[:, None], in the memory order of X."""
    cdef Axis rows = Axis(X.row_step, count, picked, NULL, roots, False)
    cdef Axis columns = Axis(X.column_step, X.n_columns, NULL, mean, NULL, False)
    if X.by_column:
        gather_matrix(X, columns, rows, out, count)
    else:
        gather_matrix(X, rows, columns, out, X.n_columns)


def add_scatter(
    array, const Py_ssize_t[::1] rows, const double[::1] weights, const double[::1] mean,
    double[::1] scratch, double[:, ::1] out,
):
    """Add the weighted scatter of `rows` about `mean` to the lower triangle of `out`.

    `scratch` holds one more number per row than the array has columns.
    """
    cdef Matrix X
    view_matrix(array, &X)
    cdef Py_ssize_t i, count = rows.shape[0], p = X.n_columns
    cdef double* roots = &scratch[0]
    cdef double* panel = roots + count
    with nogil:
        for i in range(count):
            roots[i] = sqrt(weights[rows[i]])
        _gather_rows(&X, &rows[0], count, roots, &mean[0], panel)
        syrk(not X.by_column, p, count, 1, panel, count if X.by_column else p, 1, &out[0, 0], p)


cdef vectorised _scale_lower(
    const double* matrix, const double* factor, Py_ssize_t size, unaliased out
) noexcept nogil:
    cdef Py_ssize_t i, j
    for i in range(size):
        for j in range(i + 1):
            out[i * size + j] = matrix[i * size + j] * factor[i] * factor[j]


def scale_symmetric(const double[:, ::1] lower, const double[::1] factor, double[:, ::1] out):
    """out = factor[:, None] * matrix * factor, from the matrix's lower triangle."""
    cdef Py_ssize_t size = factor.shape[0]
    with nogil:
        _scale_lower(&lower[0, 0], &factor[0], size, &out[0, 0])
        mirror_rows(&out[0, 0], size, 0, size)


def add_gram(const double[:, ::1] block, bint transpose, double[:, ::1] out):
    """Add block.T @ block if `transpose`, else block @ block.T, to the lower triangle of out."""
    if block.shape[0] and block.shape[1]:
        with nogil:
            syrk(
                transpose, out.shape[0], block.shape[0] if transpose else block.shape[1], 1,
                &block[0, 0], block.shape[1], 1, &out[0, 0], out.shape[0],
            )


def mirror(double[:, ::1] matrix):
    """Copy the lower triangle onto the upper."""
    cdef Py_ssize_t n = matrix.shape[0]
    if n:
        with nogil:
            mirror_rows(&matrix[0, 0], n, 0, n)
