"""The caller's X, read in place: single or double precision, row- or column-major."""
from cython cimport floating

from core.dense cimport Vectors, add_rows, dot_rows

cdef struct Matrix:
    const void* data
    Py_ssize_t n_rows, n_columns
    Py_ssize_t row_step, column_step  # in bytes
    bint single, by_column


cdef inline int view_matrix(array, Matrix* X) except -1:
    """Point X at a contiguous float array, which the caller keeps alive."""
    cdef const float[:, ::1] singles
    cdef const double[:, ::1] doubles
    X.n_rows, X.n_columns = array.shape
    X.single = array.itemsize == sizeof(float)
    X.by_column = not array.flags.c_contiguous
    cdef Py_ssize_t itemsize = sizeof(float) if X.single else sizeof(double)
    X.row_step = itemsize * (1 if X.by_column else X.n_columns)
    X.column_step = itemsize * (X.n_rows if X.by_column else 1)
    stored = array.T if X.by_column else array
    if X.single:
        singles = stored
        X.data = &singles[0, 0]
    else:
        doubles = stored
        X.data = &doubles[0, 0]
    return 0


cdef inline void _multiply(
    const floating* data, const Matrix* X, bint over_rows, Vectors vectors, Vectors out
) noexcept nogil:
    """The sums run either along the stored lines, as dot products, or across them."""
    cdef Py_ssize_t stride = X.n_rows if X.by_column else X.n_columns
    if over_rows == X.by_column:
        dot_rows(data, stride, NULL, 1, vectors, out)
    else:
        add_rows(data, stride, NULL, 1, vectors, out)


cdef inline void _add_product(
    const Matrix* X, bint over_rows, Vectors vectors, Vectors out
) noexcept nogil:
    if X.single:
        _multiply(<const float*>X.data, X, over_rows, vectors, out)
    else:
        _multiply(<const double*>X.data, X, over_rows, vectors, out)


cdef inline void correlate(const Matrix* X, Vectors vectors, Vectors out) noexcept nogil:
    """out += vectors @ X"""
    _add_product(X, True, vectors, out)


cdef inline void combine(const Matrix* X, Vectors weights, Vectors out) noexcept nogil:
    """out += weights @ X.T"""
    _add_product(X, False, weights, out)
