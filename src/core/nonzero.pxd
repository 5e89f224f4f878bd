"""Products with a matrix that is mostly zeros, held as the runs of its rows that are not.

Lesions are connected, so their voxels fill a few runs well, and one run is one vector instruction.
"""
from core.dense cimport Vectors
from core.simd cimport ZERO_QUAD, quad, sum_lanes, vectorised

cdef struct Runs:
    Py_ssize_t n_rows
    const Py_ssize_t* starts  # per row, its first run; then their number
    const int* offsets  # per run, its first column
    const double* values  # (runs, 8)


cdef inline Runs view_runs(arrays):
    """Point at the (starts, offsets, values) of at least one run, which the caller keeps alive."""
    cdef const Py_ssize_t[::1] starts = arrays[0]
    cdef const int[::1] offsets = arrays[1]
    cdef const double[:, ::1] values = arrays[2]
    return Runs(starts.shape[0] - 1, &starts[0], &offsets[0], &values[0, 0])


cdef inline vectorised correlate_runs(const Runs* X, Vectors vectors, Vectors out) noexcept nogil:
    """out += vectors @ X"""
    cdef Py_ssize_t i, k, run
    cdef const quad* values = <const quad*>X.values
    cdef const int* offsets = X.offsets
    cdef quad* to
    cdef double weight
    for i in range(X.n_rows):
        for k in range(out.count):
            weight = vectors.data[k * vectors.stride + i]
            for run in range(X.starts[i], X.starts[i + 1] if weight != 0 else 0):
                to = <quad*>(out.data + k * out.stride + offsets[run])
                to[0] += weight * values[2 * run]
                to[1] += weight * values[2 * run + 1]


cdef inline vectorised combine_runs(const Runs* X, Vectors weights, Vectors out) noexcept nogil:
    """out += weights @ X.T"""
    cdef Py_ssize_t i, k, run
    cdef const quad* values = <const quad*>X.values
    cdef const quad* w
    cdef quad low, high
    for i in range(X.n_rows):
        for k in range(out.count):
            low = high = ZERO_QUAD
            for run in range(X.starts[i], X.starts[i + 1]):
                w = <const quad*>(weights.data + k * weights.stride + X.offsets[run])
                low += w[0] * values[2 * run]
                high += w[1] * values[2 * run + 1]
            out.data[k * out.stride + i] += sum_lanes(low + high)
