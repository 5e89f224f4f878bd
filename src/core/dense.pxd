"""Products of a matrix with a few vectors, one per score.

dgemm repacks the matrix on every call, which costs more than multiplying it by five vectors.
These loops read it once, in place, and can pick its rows by index.
"""
from cython cimport floating
from libc.string cimport memcpy, memset

from core.simd cimport inlined, unaliased, vectorised

cdef enum:
    TILE = 1024  # columns per pass, so that the sums stay in the first-level cache
    MIRROR_BAND = 16  # rows transposed together, likewise

# One row per score.
cdef struct Vectors:
    double* data
    Py_ssize_t count, length, stride


cdef inline Py_ssize_t padded(Py_ssize_t length) noexcept nogil:
    """A stride of whole cache lines that does not map all rows to the same cache set."""
    length = (length + 7) // 8 * 8
    return length + 8 if length % 256 == 0 else length


cdef inline Vectors some(Vectors vectors, Py_ssize_t start, Py_ssize_t stop) noexcept nogil:
    """vectors[start:stop]"""
    vectors.data += start * vectors.stride
    vectors.count = stop - start
    return vectors


cdef inline void copy(double* to, const double* source, Py_ssize_t count) noexcept nogil:
    memcpy(to, source, count * sizeof(double))


cdef inline void clear(double* values, Py_ssize_t count) noexcept nogil:
    memset(values, 0, count * sizeof(double))


cdef inline vectorised _dot(
    const double* a, const double* b, Py_ssize_t count, double* out
) noexcept nogil:
    cdef double total = 0
    cdef Py_ssize_t i
    for i in range(count):
        total += a[i] * b[i]
    out[0] = total


cdef inline double dot(const double* a, const double* b, Py_ssize_t count) noexcept nogil:
    cdef double total
    _dot(a, b, count, &total)
    return total


cdef inline vectorised add_scaled(
    unaliased to, double scale, const double* source, Py_ssize_t count
) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(count):
        to[i] += scale * source[i]


cdef inline void mirror(
    double* matrix, Py_ssize_t stride, Py_ssize_t start, Py_ssize_t stop
) noexcept nogil:
    """Copy rows start:stop of the lower triangle to the upper one."""
    cdef Py_ssize_t i, j, end
    while start < stop:
        end = min(start + <int>MIRROR_BAND, stop)
        for j in range(end):
            for i in range(max(start, j + 1), end):
                matrix[j * stride + i] = matrix[i * stride + j]
        start = end


cdef inline void _four_rows(
    const floating* matrix, Py_ssize_t stride, const int* picked, Py_ssize_t start,
    Py_ssize_t count, const floating** rows,
) noexcept nogil:
    """Point at four rows from `start`, repeating the last one past the end."""
    cdef Py_ssize_t i, row
    for i in range(4):
        row = min(start + i, count - 1)
        rows[i] = matrix + (row if picked == NULL else picked[row]) * stride


cdef inline inlined _add_four(
    int count, const floating** rows, const double* w, Py_ssize_t length,
    unaliased out0, unaliased out1, unaliased out2, unaliased out3, unaliased out4,
) noexcept nogil:
    """`count` is a constant at each call, so the compiler drops the branches."""
    cdef Py_ssize_t j
    cdef double a, b, c, d
    for j in range(length):
        a, b, c, d = rows[0][j], rows[1][j], rows[2][j], rows[3][j]
        out0[j] = out0[j] + w[0] * a + w[1] * b + w[2] * c + w[3] * d
        if count > 1:
            out1[j] = out1[j] + w[4] * a + w[5] * b + w[6] * c + w[7] * d
        if count > 2:
            out2[j] = out2[j] + w[8] * a + w[9] * b + w[10] * c + w[11] * d
        if count > 3:
            out3[j] = out3[j] + w[12] * a + w[13] * b + w[14] * c + w[15] * d
        if count > 4:
            out4[j] = out4[j] + w[16] * a + w[17] * b + w[18] * c + w[19] * d


cdef inline inlined _add_tile(
    int count, const floating* matrix, Py_ssize_t stride, const int* picked, double scale,
    Vectors weights, double* out, Py_ssize_t step, Py_ssize_t length,
) noexcept nogil:
    cdef const floating* rows[4]
    cdef double w[20]
    cdef Py_ssize_t start, i, k
    for start in range(0, weights.length, 4):
        _four_rows(matrix, stride, picked, start, weights.length, rows)
        for k in range(count):
            for i in range(4):
                w[4 * k + i] = (
                    scale * weights.data[k * weights.stride + start + i]
                    if start + i < weights.length else 0
                )
        _add_four(
            count, rows, w, length, out, out + step, out + 2 * step, out + 3 * step, out + 4 * step
        )


cdef inline vectorised add_rows(
    const floating* matrix, Py_ssize_t stride, const int* picked, double scale,
    Vectors weights, Vectors out,
) noexcept nogil:
    """out += scale * weights @ matrix[picked]; a NULL `picked` takes the first rows."""
    cdef Py_ssize_t tile, start, length, k, left, count
    cdef Vectors w
    cdef double* to
    for tile in range((out.length + <int>TILE - 1) // <int>TILE):
        start = tile * <int>TILE
        length = min(<Py_ssize_t>TILE, out.length - start)
        k = 0
        while k < out.count:
            left = out.count - k
            count = 3 if left == 6 else min(left, 5)
            w = some(weights, k, k + count)
            to = out.data + k * out.stride + start
            if count == 1:
                _add_tile(1, matrix + start, stride, picked, scale, w, to, out.stride, length)
            elif count == 2:
                _add_tile(2, matrix + start, stride, picked, scale, w, to, out.stride, length)
            elif count == 3:
                _add_tile(3, matrix + start, stride, picked, scale, w, to, out.stride, length)
            elif count == 4:
                _add_tile(4, matrix + start, stride, picked, scale, w, to, out.stride, length)
            else:
                _add_tile(5, matrix + start, stride, picked, scale, w, to, out.stride, length)
            k += count


cdef inline inlined _dot_four(
    int count, const floating** rows, Vectors vectors, unaliased sums
) noexcept nogil:
    """`count` is a constant at each call, so the compiler keeps the sums in registers."""
    cdef Py_ssize_t i, j, k
    for i in range(4 * count):
        sums[i] = 0
    for j in range(vectors.length):
        for k in range(count):
            for i in range(4):
                sums[4 * k + i] += rows[i][j] * vectors.data[k * vectors.stride + j]


cdef inline vectorised dot_rows(
    const floating* matrix, Py_ssize_t stride, const int* picked, double scale,
    Vectors vectors, Vectors out,
) noexcept nogil:
    """out += scale * vectors @ matrix[picked].T; a NULL `picked` takes the first rows."""
    cdef const floating* rows[4]
    cdef double sums[12]
    cdef Py_ssize_t start, first, count, i, k
    for start in range(0, out.length, 4):
        _four_rows(matrix, stride, picked, start, out.length, rows)
        for first in range(0, out.count, 3):
            count = min(3, out.count - first)
            if count == 1:
                _dot_four(1, rows, some(vectors, first, first + 1), sums)
            elif count == 2:
                _dot_four(2, rows, some(vectors, first, first + 2), sums)
            else:
                _dot_four(3, rows, some(vectors, first, first + 3), sums)
            for k in range(count):
                for i in range(min(4, out.length - start)):
                    out.data[(first + k) * out.stride + start + i] += scale * sums[4 * k + i]
