"""Building sparse rows, given and returned as (starts, columns, values)."""
import numpy as np

from fas.edges cimport Sparse, transpose, view_sparse


cdef _allocate(Py_ssize_t n_rows, Py_ssize_t entries):
    return np.zeros(n_rows + 1, np.intc), np.empty(entries, np.intc), np.empty(entries)


def strong_pairs(const double[:, ::1] lower, const double[::1] factor, double threshold):
    """The entries left of the diagonal with |factor[i] * lower[i, j] * factor[j]| > threshold."""
    cdef Py_ssize_t i, j, count = 0
    cdef double value
    with nogil:
        for i in range(lower.shape[0]):
            for j in range(i):
                count += abs(lower[i, j] * factor[j] * factor[i]) > threshold
    # One spare entry lets the loop below write first and decide after, without a branch.
    starts, columns, values = rows = _allocate(lower.shape[0], count + 1)
    cdef Sparse out = view_sparse(rows)
    cdef Py_ssize_t kept = 0
    with nogil:
        for i in range(lower.shape[0]):
            for j in range(i):
                value = lower[i, j] * factor[j] * factor[i]
                out.columns[kept], out.values[kept] = j, value
                kept += (abs(value) > threshold) & (kept < count)
            out.starts[i + 1] = kept
    return starts, columns[:kept], values[:kept]


def transposed(rows, int n_columns):
    """The transpose of a matrix with `n_columns` columns."""
    cdef Sparse S = view_sparse(rows)
    result = _allocate(n_columns, S.starts[S.n_rows])
    cdef Sparse out = view_sparse(result)
    with nogil:
        transpose(&S, &out)
    return result


cdef inline int _append(
    Sparse* out, int place, const Sparse* S, Py_ssize_t row, double scale, double* total
) noexcept nogil:
    cdef int entry
    for entry in range(S.starts[row], S.starts[row + 1]):
        out.columns[place], out.values[place] = S.columns[entry], scale * S.values[entry]
        total[0] += abs(out.values[place])
        place += 1
    return place


def symmetric(lower, double scale, bint degrees):
    """scale * (lower + lower.T); with `degrees`, each row's summed magnitudes are its diagonal."""
    cdef Sparse below = view_sparse(lower)
    upper = transposed(lower, below.n_rows)
    cdef Sparse above = view_sparse(upper)
    starts, columns, values = result = _allocate(
        below.n_rows, 2 * <Py_ssize_t>below.starts[below.n_rows] + below.n_rows
    )
    cdef Sparse out = view_sparse(result)
    cdef int row, diagonal, place = 0
    cdef bint connected
    cdef double total
    with nogil:
        for row in range(below.n_rows):
            total = 0
            diagonal = _append(&out, place, &below, row, scale, &total)
            connected = diagonal > place or above.starts[row + 1] > above.starts[row]
            place = _append(&out, diagonal + (degrees and connected), &above, row, scale, &total)
            if degrees and connected:
                out.columns[diagonal], out.values[diagonal] = row, total
            out.starts[row + 1] = place
    return starts, columns[:place], values[:place]


def incidence(lower, double scale):
    """A row per entry c at (m, l): scale * (|c| at column m, and -c at column l)."""
    cdef Sparse edges = view_sparse(lower)
    cdef int row, edge, count = edges.starts[edges.n_rows]
    result = _allocate(count, 2 * <Py_ssize_t>count)
    cdef Sparse out = view_sparse(result)
    with nogil:
        for row in range(edges.n_rows):
            for edge in range(edges.starts[row], edges.starts[row + 1]):
                out.columns[2 * edge], out.columns[2 * edge + 1] = edges.columns[edge], row
                out.values[2 * edge] = -scale * edges.values[edge]
                out.values[2 * edge + 1] = scale * abs(edges.values[edge])
                out.starts[edge + 1] = 2 * edge + 2
    return result
