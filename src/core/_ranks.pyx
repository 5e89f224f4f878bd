"""Each cell's place among its column's quantiles."""
from cython cimport floating

cdef enum:
    # Tiles keep both the cells and the quantiles in the cache, whatever the order of X.
    TILE_ROWS = 64
    TILE_COLUMNS = 64


cdef inline double place(double value, const double* quantiles, Py_ssize_t count) noexcept nogil:
    """Linear between two quantiles, and the middle of any that the value equals."""
    cdef Py_ssize_t half, first, last = 0, length = count
    value = min(max(value, quantiles[0]), quantiles[count - 1])
    # The last quantile that the value reaches, by a search without unpredictable branches.
    while length > 1:
        half = length // 2
        last += half * (quantiles[last + half] <= value)
        length -= half
    if value > quantiles[last] and last + 1 < count:
        return last + (value - quantiles[last]) / (quantiles[last + 1] - quantiles[last])
    first, length = 0, last + 1
    while length > 1:
        half = length // 2
        first += half * (quantiles[first + half - 1] < value)
        length -= half
    return (first + last) / 2.0


cdef inline float _rank(double value, const double* quantiles, Py_ssize_t count) noexcept nogil:
    return <float>(place(value, quantiles, count) / (count - 1) - 0.5)


def replace_by_ranks(floating[:, :] X, const Py_ssize_t[:] columns, const double[:, ::1] quantiles):
    """Replace these columns by their places, from -0.5 to 0.5, among a row of quantiles each.

    Places are rounded to single precision for every type of X, so that all give one model.
    """
    cdef Py_ssize_t i, j, top, left = 0, count = quantiles.shape[1]
    cdef double value
    cdef float of_zero
    cdef const double* own
    with nogil:
        while left < columns.shape[0]:
            top = 0
            while top < X.shape[0]:
                for j in range(left, min(left + TILE_COLUMNS, columns.shape[0])):
                    # Most cells of a lesion map are zero.
                    own = &quantiles[j, 0]
                    of_zero = _rank(0, own, count)
                    for i in range(top, min(top + TILE_ROWS, X.shape[0])):
                        value = X[i, columns[j]]
                        X[i, columns[j]] = _rank(value, own, count) if value else of_zero
                top += TILE_ROWS
            left += TILE_COLUMNS
