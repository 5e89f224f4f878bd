"""The graph operator S, as sparse rows: S @ W, and its transpose for S.T @ U.

Here a feature's weights lie side by side, so that one vector instruction serves all scores.
"""
from libc.string cimport memset

from simd cimport unaliased, vectorised

cdef struct Sparse:
    int n_rows
    int* starts
    int* columns
    double* values


cdef inline Sparse view_sparse(rows):
    """Point at the arrays of (starts, columns, values), which the caller keeps alive."""
    cdef const int[::1] starts = rows[0], columns = rows[1]
    cdef const double[::1] values = rows[2]
    if values.shape[0] == 0:
        return Sparse(starts.shape[0] - 1, <int*>&starts[0], NULL, NULL)
    return Sparse(starts.shape[0] - 1, <int*>&starts[0], <int*>&columns[0], <double*>&values[0])


cdef inline Py_ssize_t lane_count(Py_ssize_t n_scores) noexcept nogil:
    """The scores, padded to fill vector registers."""
    if n_scores <= 2:
        return n_scores
    return 4 if n_scores <= 4 else (n_scores + 7) // 8 * 8


cdef inline void _multiply_lanes(
    int lanes, const Sparse* S, const double* W, Py_ssize_t width, unaliased out
) noexcept nogil:
    """`lanes` is a constant at each call. Entries go in pairs, as an edge has two ends."""
    cdef double even[8]
    cdef double odd[8]
    cdef Py_ssize_t row, entry, stop, k
    cdef const double* a
    cdef const double* b
    for row in range(S.n_rows):
        for k in range(lanes):
            even[k] = odd[k] = 0
        entry, stop = S.starts[row], S.starts[row + 1]
        while entry + 1 < stop:
            a, b = W + S.columns[entry] * width, W + S.columns[entry + 1] * width
            for k in range(lanes):
                even[k] += S.values[entry] * a[k]
                odd[k] += S.values[entry + 1] * b[k]
            entry += 2
        if entry < stop:
            a = W + S.columns[entry] * width
            for k in range(lanes):
                even[k] += S.values[entry] * a[k]
        for k in range(lanes):
            out[row * width + k] = even[k] + odd[k]


cdef inline vectorised multiply(
    const Sparse* S, const double* W, Py_ssize_t width, double* out
) noexcept nogil:
    """out = S @ W, where rows of W and out have `width` numbers."""
    cdef Py_ssize_t k = 0
    while k + 8 <= width:
        _multiply_lanes(8, S, W + k, width, out + k)
        k += 8
    if width & 4:
        _multiply_lanes(4, S, W + k, width, out + k)
        k += 4
    if width & 2:
        _multiply_lanes(2, S, W + k, width, out + k)
        k += 2
    if width & 1:
        _multiply_lanes(1, S, W + k, width, out + k)


cdef inline void transpose(const Sparse* S, Sparse* out) noexcept nogil:
    """out = S.T, with each row's columns in order. `out` is sized, and has its n_rows set."""
    cdef int row, entry, place
    memset(out.starts, 0, (<size_t>out.n_rows + 1) * sizeof(int))
    for entry in range(S.starts[S.n_rows]):
        out.starts[S.columns[entry]] += 1
    for row in range(out.n_rows):
        out.starts[row + 1] += out.starts[row]
    # Each start now marks its row's end, and filling backwards walks it to the beginning.
    for row in range(S.n_rows - 1, -1, -1):
        for entry in range(S.starts[row], S.starts[row + 1]):
            out.starts[S.columns[entry]] -= 1
            place = out.starts[S.columns[entry]]
            out.columns[place] = row
            out.values[place] = S.values[entry]
