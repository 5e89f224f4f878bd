"""Dense steps of the kernel models: folds' Gram matrices, a low-rank RBF, tridiagonal systems."""
from libc.math cimport NAN, exp, fabs, sqrt

import numpy as np

from core.blas cimport apply_reflectors, reduce_panel, syrk
from core.simd cimport unaliased, vectorised

cdef enum:
    TILE = 16  # rows compared with their columns at a time, so that both stay in the cache
    LANES = 64  # recurrences advanced together
    LAPACK_BLOCK = 64  # the most reflectors that dormtr applies at once, which sizes its work array


cdef vectorised add_lower(
    Py_ssize_t n, unaliased matrix, double scale, unaliased out
) noexcept nogil:
    cdef Py_ssize_t i, j
    for i in range(n):
        for j in range(i + 1):
            out[i * n + j] += scale * matrix[i * n + j]


def sweep(
    const double[:, ::1] block, const unsigned short[::1] codes, double[:, ::1] total,
    double[:, :, ::1] grams,
):
    """Add block @ block.T to `total`, a stretch of equal codes at a time (lower triangles).

    `codes` has one more entry than there are columns. Where bit k turns off after a stretch,
    `total` is added to grams[k]; where it turns on, subtracted.
    """
    cdef Py_ssize_t k, stop, start = 0, n = block.shape[0], width = block.shape[1]
    cdef int change
    with nogil:
        for stop in range(1, width + 1):
            if stop < width and codes[stop] == codes[start]:
                continue
            syrk(False, n, stop - start, 1, &block[0, start], width, 1, &total[0, 0], n)
            for k in range(grams.shape[0]):
                change = (codes[start] >> k & 1) - (codes[stop] >> k & 1)
                if change:
                    add_lower(n, &total[0, 0], change, &grams[k, 0, 0])
            start = stop


def asymmetry(const double[:, ::1] matrix):
    """abs(matrix - matrix.T).max()"""
    cdef Py_ssize_t i, j, start = 0, n = matrix.shape[0]
    cdef double largest = 0
    with nogil:
        while start < n:
            for j in range(min(start + TILE, n)):
                for i in range(start, min(start + TILE, n)):
                    largest = max(largest, fabs(matrix[j, i] - matrix[i, j]))
            start += TILE
    return largest


cdef vectorised subtract_rows(
    Py_ssize_t count, Py_ssize_t n, Py_ssize_t pivot, const double* rows, unaliased out
) noexcept nogil:
    """out -= rows[:count, pivot] @ rows[:count]"""
    cdef Py_ssize_t k, i
    for k in range(count):
        for i in range(n):
            out[i] -= rows[k * n + pivot] * rows[k * n + i]


def factor_rbf(const double[:, ::1] points, double gamma, double tol, double[:, ::1] factor):
    """Pivoted Cholesky: the r for which factor[:r].T @ factor[:r] is the RBF kernel within `tol`.

    Returns -1 if `factor` has too few rows.
    """
    cdef Py_ssize_t i, j, pivot = 0, rank = 0, n = points.shape[0]
    cdef double[::1] left_over = np.ones(n)
    cdef double distance, scale
    with nogil:
        while left_over[pivot] > tol and rank < factor.shape[0]:
            for i in range(n):
                distance = 0
                for j in range(points.shape[1]):
                    distance += (points[i, j] - points[pivot, j]) ** 2
                factor[rank, i] = exp(-gamma * distance)
            subtract_rows(rank, n, pivot, &factor[0, 0], &factor[rank, 0])
            scale = 1 / sqrt(left_over[pivot])
            for i in range(n):
                factor[rank, i] *= scale
                left_over[i] -= factor[rank, i] * factor[rank, i]
            for i in range(n):
                if left_over[i] > left_over[pivot]:
                    pivot = i
            rank += 1
    return rank if left_over[pivot] <= tol else -1


def tridiagonalise(
    double[:, ::1] matrix, Py_ssize_t start, Py_ssize_t stop, double[::1] off_diagonal,
    double[::1] tau,
):
    """Reduce rows `start:stop`, the earlier ones being done. The diagonal stays in `matrix`."""
    cdef Py_ssize_t n = matrix.shape[0]
    cdef double[::1] work = np.empty((stop - start) * n)
    with nogil:
        reduce_panel(
            n - start, stop - start, &matrix[start, start], n, &off_diagonal[start], &tau[start],
            &work[0],
        )


def rotate(double[:, ::1] reflectors, const double[::1] tau, bint back, double[:, ::1] rows):
    """rows = rows @ (Q.T if back else Q), where Q.T @ matrix @ Q is tridiagonal."""
    cdef double[::1] work = np.empty(LAPACK_BLOCK * (rows.shape[0] + LAPACK_BLOCK + 1))
    with nogil:
        apply_reflectors(
            not back, rows.shape[0], rows.shape[1], &reflectors[0, 0], &tau[0], &rows[0, 0],
            &work[0], work.shape[0],
        )


def factor_shifts(const double[:] diagonal, const double[::1] off_diagonal, const double[:] shifts):
    """T + shift * I = L @ D @ L.T for each shift: 1 / D and L[k, k - 1], as (size, shifts).

    Both are NaN for a shift that leaves the matrix indefinite.
    """
    cdef Py_ssize_t k, s, n = diagonal.shape[0]
    cdef double pivot
    factors = np.zeros((2, n, shifts.shape[0]))
    cdef double[:, ::1] inverse = factors[0], lower = factors[1]
    with nogil:
        for k in range(n):
            for s in range(shifts.shape[0]):
                pivot = diagonal[k] + shifts[s]
                if k:
                    lower[k, s] = off_diagonal[k - 1] * inverse[k - 1, s]
                    pivot -= off_diagonal[k - 1] * lower[k, s]
                inverse[k, s] = 1 / pivot if pivot > 0 else NAN
    return factors


def solve_shifts(const double[:, :, ::1] factors, const double[:, :] right_sides):
    """solve(T + shift * I, row) for each row and shift, as (rows, size, shifts)."""
    cdef Py_ssize_t r, k, s, n = factors.shape[1], n_shifts = factors.shape[2]
    solutions = np.empty((right_sides.shape[0], n, n_shifts))
    cdef double[:, :, ::1] x = solutions
    with nogil:
        for r in range(right_sides.shape[0]):
            x[r, 0, :] = right_sides[r, 0]
            for k in range(1, n):
                for s in range(n_shifts):
                    x[r, k, s] = right_sides[r, k] - factors[1, k, s] * x[r, k - 1, s]
            for k in range(n - 1, -1, -1):
                for s in range(n_shifts):
                    x[r, k, s] *= factors[0, k, s]
                    if k + 1 < n:
                        x[r, k, s] -= factors[1, k + 1, s] * x[r, k + 1, s]
    return solutions


cdef vectorised substitute_lanes(
    Py_ssize_t n, const double* inverse, const double* lower, Py_ssize_t stride,
    unaliased vectors, unaliased total,
) noexcept nogil:
    """total = (solve(L, vectors) ** 2 / D[:, None]).sum(axis=0), for (n, LANES) vectors."""
    cdef double[LANES] x
    cdef Py_ssize_t k, lane
    for lane in range(LANES):
        x[lane] = total[lane] = 0
    for k in range(n):
        for lane in range(LANES):
            x[lane] = vectors[k * LANES + lane] - lower[k * stride] * x[lane]
            total[lane] += inverse[k * stride] * x[lane] * x[lane]


def quadratic_forms(const double[:, :, ::1] factors, const double[:, ::1] rows):
    """row @ solve(T + shift * I, row) for each row and shift, as (rows, shifts)."""
    cdef Py_ssize_t k, s, lane, used, start = 0, n = factors.shape[1], n_shifts = factors.shape[2]
    forms = np.empty((rows.shape[0], n_shifts))
    cdef double[:, ::1] out = forms, vectors = np.zeros((n, LANES))
    cdef double[LANES] total
    with nogil:
        while start < rows.shape[0]:
            used = min(<Py_ssize_t>LANES, rows.shape[0] - start)
            for k in range(n):
                for lane in range(used):
                    vectors[k, lane] = rows[start + lane, k]
            for s in range(n_shifts):
                substitute_lanes(
                    n, &factors[0, 0, s], &factors[1, 0, s], n_shifts, &vectors[0, 0], total
                )
                for lane in range(used):
                    out[start + lane, s] = total[lane]
            start += used
    return forms
