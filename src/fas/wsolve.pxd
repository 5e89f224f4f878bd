"""ADMM's W update (Eq. 9 to 11): solve (G + diag(shift) + S' diag(rho) S) W = right side.

The matrix is factored by Cholesky, once per pattern and choice of rho, and kept as its inverse:
one product streams it, where two triangular solves would wait on each other.

With too many members for a Gram matrix, a diagonal that dominates S' diag(rho) S stands in for
it (proximal ADMM), and Woodbury's identity leaves a rows-by-rows matrix to factor.
"""
from libc.math cimport sqrt

from core.blas cimport cholesky, invert_lower, square_lower, syrk
from core.dense cimport Vectors, add_scaled, clear, copy, dot_rows, mirror
from core.poll cimport count_flops
from fas.cache cimport predict
from fas.edges cimport Sparse
from fas.loss cimport weigh_scores, whiten
from fas.subproblem cimport Subproblem, add_padded_products, per_score
from fas.workspace cimport reserve, reserve_zeros

cdef enum:
    KERNEL_PANEL = 256  # columns per dsyrk

cdef struct WSolve:
    double* inverses  # one per pattern
    double* shared  # X @ diag(reciprocal) @ X.T, for all patterns
    double* dominant  # per member, the stand-in for S' diag(rho) S
    double* reciprocal  # per member, one over the whole diagonal
    double* scratch


cdef inline bint invert(double* matrix, Py_ssize_t size, Py_ssize_t stride) noexcept nogil:
    """Invert in place from the lower triangle; false if it is not positive definite."""
    if not cholesky(size, matrix, stride):
        return False
    invert_lower(size, matrix, stride)
    square_lower(size, matrix, stride)
    mirror(matrix, stride, 0, size)
    return True


cdef inline int _factorise_grams(
    WSolve* solve, Subproblem* sub, const Sparse* S, const double* shift, const double* rho
) except -1 nogil:
    cdef Py_ssize_t row, a, b, pattern, cells = sub.size * sub.stride
    cdef double* matrix
    cdef double value
    reserve(sub.space, &solve.inverses, sub.loss.n_patterns * cells)
    cdef double* shared = solve.inverses
    clear(shared, cells)
    for a in range(sub.size):
        shared[a * sub.stride + a] = shift[a]
    for row in range(S.n_rows):
        for a in range(S.starts[row], S.starts[row + 1]):
            matrix = shared + S.columns[a] * sub.stride
            value = rho[row] * S.values[a]
            for b in range(S.starts[row], a + 1):
                matrix[S.columns[b]] += value * S.values[b]
    # The first pattern goes last, as its place holds the shared part.
    for pattern in range(sub.loss.n_patterns - 1, -1, -1):
        matrix = solve.inverses + pattern * cells
        if pattern:
            copy(matrix, shared, cells)
        add_scaled(matrix, 1, sub.grams + pattern * cells, cells)
        if not invert(matrix, sub.size, sub.stride):
            return False
        count_flops(&sub.space.poll, <double>cells * sub.size)
    return True


cdef inline int _sum_kernel(WSolve* solve, Subproblem* sub) except -1 nogil:
    """shared = X @ diag(reciprocal) @ X.T over the members."""
    cdef Py_ssize_t start = 0, count, i, n = sub.loss.X.n_rows, stride = sub.cache.column_stride
    reserve_zeros(sub.space, &solve.shared, n * stride)
    while start < sub.size:
        count = min(<Py_ssize_t>KERNEL_PANEL, sub.size - start)
        clear(solve.scratch, count * stride)
        for i in range(count):
            add_scaled(
                solve.scratch + i * stride, sqrt(solve.reciprocal[start + i]),
                sub.cache.columns + sub.places[start + i] * stride, n,
            )
        syrk(True, n, count, 1, solve.scratch, stride, 1, solve.shared, stride)
        count_flops(&sub.space.poll, <double>n * n * count)
        start += count
    mirror(solve.shared, stride, 0, n)
    return 0


cdef inline int _factorise_rows(
    WSolve* solve, Subproblem* sub, const Sparse* S, const double* shift, const double* rho
) except -1 nogil:
    cdef Py_ssize_t row, a, i, j, pattern, n = sub.loss.X.n_rows, stride = sub.cache.column_stride
    cdef double total
    cdef double* matrix
    reserve_zeros(sub.space, &solve.dominant, sub.stride)
    reserve(sub.space, &solve.reciprocal, sub.size)
    reserve(sub.space, &solve.scratch, max(<Py_ssize_t>KERNEL_PANEL, sub.loss.n_scores) * stride)
    reserve(sub.space, &solve.inverses, sub.loss.n_patterns * n * stride)
    for row in range(S.n_rows):
        total = 0
        for a in range(S.starts[row], S.starts[row + 1]):
            total += abs(S.values[a])
        for a in range(S.starts[row], S.starts[row + 1]):
            solve.dominant[S.columns[a]] += rho[row] * total * abs(S.values[a])
    for j in range(sub.size):
        solve.reciprocal[j] = 1 / (shift[j] + solve.dominant[j])
    _sum_kernel(solve, sub)

    for pattern in range(sub.loss.n_patterns):
        matrix = solve.inverses + pattern * n * stride
        copy(matrix, solve.shared, n * stride)
        for i in range(n):
            whiten(sub.loss, pattern, matrix + i * stride)
        for i in range(n):
            for j in range(i):
                matrix[i * stride + j], matrix[j * stride + i] = (
                    matrix[j * stride + i], matrix[i * stride + j]
                )
        for i in range(n):
            whiten(sub.loss, pattern, matrix + i * stride)
            matrix[i * stride + i] += 1
        if not invert(matrix, n, stride):
            return False
        count_flops(&sub.space.poll, <double>n * n * n)
    return True


cdef inline int factorise(
    WSolve* solve, Subproblem* sub, const Sparse* S, const double* shift, const double* rho
) except -1 nogil:
    """False if rounding left the matrix short of positive definite."""
    if sub.has_grams:
        return _factorise_grams(solve, sub, S, shift, rho)
    return _factorise_rows(solve, sub, S, shift, rho)


cdef inline void _divide(
    WSolve* solve, Subproblem* sub, const double* W, double* out
) noexcept nogil:
    cdef Py_ssize_t j, k
    for k in range(sub.loss.n_scores):
        for j in range(sub.size):
            out[k * sub.stride + j] = W[k * sub.stride + j] * solve.reciprocal[j]


cdef inline void solve_w(WSolve* solve, Subproblem* sub, double* rhs, double* W) noexcept nogil:
    """May overwrite `rhs`."""
    cdef Vectors predicted, solved
    clear(W, sub.cells)
    if sub.has_grams:
        add_padded_products(
            sub.loss, solve.inverses, sub.size, NULL, 1, per_score(sub, rhs), per_score(sub, W)
        )
        return
    _divide(solve, sub, rhs, W)
    predicted = predict(sub.loss, &sub.cache, sub.places, per_score(sub, W), sub.predicted)
    solved = predicted
    solved.data = solve.scratch
    clear(solved.data, solved.count * solved.stride)
    add_padded_products(sub.loss, solve.inverses, solved.length, NULL, 1, predicted, solved)
    weigh_scores(sub.loss, solved)
    dot_rows(
        <const double*>sub.cache.columns, sub.cache.column_stride, sub.places, -1,
        solved, per_score(sub, rhs),
    )
    _divide(solve, sub, rhs, W)
