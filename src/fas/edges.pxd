"""The graph operator S, as sparse rows: S @ W, and its transpose for S.T @ U.

Here a feature's weights lie side by side, so that one vector instruction serves all scores.
"""
from libc.string cimport memset

from core.simd cimport ZERO_QUAD, inlined, quad, vectorised

cdef struct Sparse:
    int n_rows
    int* starts
    int* columns
    double* values
    bint pairs  # set if every row is known to have two entries


cdef inline Sparse view_sparse(rows):
    """Point at the arrays of (starts, columns, values), which the caller keeps alive."""
    cdef const int[::1] starts = rows[0], columns = rows[1]
    cdef const double[::1] values = rows[2]
    cdef Sparse S = Sparse(starts.shape[0] - 1, <int*>&starts[0], NULL, NULL, False)
    if values.shape[0]:
        S.columns, S.values = <int*>&columns[0], <double*>&values[0]
    return S


cdef inline Py_ssize_t lane_count(Py_ssize_t n_scores) noexcept nogil:
    """The scores, padded to whole quads."""
    return (n_scores + 3) // 4 * 4


cdef inline inlined _multiply_quads(
    bint both, bint pairs, const Sparse* S, const quad* W, Py_ssize_t step, quad* out
) noexcept nogil:
    """One quad of each row, or `both` of two; `pairs` if every row is an edge's two entries.

    The flags are constants at each call, so the compiler drops the branches.
    """
    cdef const int* columns = S.columns
    cdef const double* values = S.values
    cdef const int* starts = S.starts
    cdef Py_ssize_t row, entry = starts[0], stop
    cdef const quad* a
    cdef const quad* b
    cdef quad low, high
    for row in range(S.n_rows):
        low = high = ZERO_QUAD
        stop = entry + 2 if pairs else starts[row + 1]
        while entry + 1 < stop:
            a, b = W + columns[entry] * step, W + columns[entry + 1] * step
            low += values[entry] * a[0] + values[entry + 1] * b[0]
            if both:
                high += values[entry] * a[1] + values[entry + 1] * b[1]
            entry += 2
        if entry < stop:
            a = W + columns[entry] * step
            low += values[entry] * a[0]
            if both:
                high += values[entry] * a[1]
            entry += 1
        out[row * step] = low
        if both:
            out[row * step + 1] = high


cdef inline vectorised multiply(
    const Sparse* S, const double* W, Py_ssize_t width, double* out
) noexcept nogil:
    """out = S @ W, where rows of W and out have `width` lanes."""
    cdef Py_ssize_t k, step = width // 4
    for k in range(0, step, 2):
        if k + 1 < step and S.pairs:
            _multiply_quads(True, True, S, <const quad*>W + k, step, <quad*>out + k)
        elif k + 1 < step:
            _multiply_quads(True, False, S, <const quad*>W + k, step, <quad*>out + k)
        elif S.pairs:
            _multiply_quads(False, True, S, <const quad*>W + k, step, <quad*>out + k)
        else:
            _multiply_quads(False, False, S, <const quad*>W + k, step, <quad*>out + k)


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
