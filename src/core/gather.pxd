"""Copying chosen rows and columns of X into doubles, centred and scaled on the way.

    out[a, b] = (X[a, b] - offset[a] - offset[b]) * factor[a] * factor[b]

Here a counts along the outer axis and b along the inner one. Either may be X's rows, so the
result comes in whichever memory order the caller needs.
"""
from cython cimport floating
from libc.stdlib cimport llabs

from core.matrix cimport Matrix
from core.simd cimport inlined, prefetch, unaliased, vectorised

cdef enum:
    BAND = 16  # lines of X read side by side when the copy transposes; they stay in the cache
    AHEAD = 2  # lines between asking for a value and using it
    WRITES_AHEAD = 8  # the same for the result, whose lines get only a band each
    PER_CACHE_LINE = 8  # doubles

cdef struct Axis:
    Py_ssize_t step  # bytes from one entry of X to the next
    Py_ssize_t count  # entries of the result; the arrays below have one number for each
    const Py_ssize_t* picked  # NULL takes the first entries
    const double* offset  # NULL for zeros
    const double* factor  # NULL for ones
    bint prefetched  # pays on an inner axis that skips much of X


cdef inline const floating* _entry(const floating* start, Axis axis, Py_ssize_t k) noexcept nogil:
    cdef Py_ssize_t index = k if axis.picked == NULL else axis.picked[k]
    return <const floating*>(<const char*>start + index * axis.step)


cdef inline double _offset(Axis axis, Py_ssize_t k) noexcept nogil:
    return 0 if axis.offset == NULL else axis.offset[k]


cdef inline double _factor(Axis axis, Py_ssize_t k) noexcept nogil:
    return 1 if axis.factor == NULL else axis.factor[k]


cdef inline inlined _copy_line(
    const floating* line, const floating* later, double offset, double factor, Axis inner,
    Py_ssize_t start, Py_ssize_t stop, unaliased out,
) noexcept nogil:
    """Entries start:stop of one line. Asks for those of a `later` line, unless that is NULL."""
    cdef Py_ssize_t b
    cdef double value
    for b in range(start, stop):
        if later != NULL:
            prefetch(_entry(later, inner, b))
        value = _entry(line, inner, b)[0]
        out[b] = (value - offset - _offset(inner, b)) * factor * _factor(inner, b)


cdef inline inlined _copy_runs(
    const floating* data, Axis outer, Axis inner, double* out, Py_ssize_t stride
) noexcept nogil:
    """For lines that lie in one piece, which vector instructions can read."""
    cdef Py_ssize_t a, b
    cdef const floating* line
    cdef const floating* later
    inner.step, inner.picked = sizeof(floating), NULL  # as constants, for the compiler
    for a in range(outer.count):
        line, later = _entry(data, outer, a), _entry(data, outer, min(a + AHEAD, outer.count - 1))
        # The processor foresees a pass over whole lines, but not one that skips their ends.
        if inner.prefetched and outer.step > inner.count * inner.step:
            for b in range((inner.count + PER_CACHE_LINE - 1) // <int>PER_CACHE_LINE):
                prefetch(later + b * PER_CACHE_LINE)
        _copy_line(
            line, <const floating*>NULL, _offset(outer, a), _factor(outer, a), inner,
            0, inner.count, out + a * stride,
        )


cdef inline inlined _copy_picked(
    const floating* data, Axis outer, Axis inner, double* out, Py_ssize_t stride
) noexcept nogil:
    """For lines whose entries lie apart, but closer together than the lines do."""
    cdef Py_ssize_t a
    cdef const floating* later = NULL
    for a in range(outer.count):
        if inner.prefetched:
            later = _entry(data, outer, min(a + AHEAD, outer.count - 1))
        _copy_line(
            _entry(data, outer, a), later, _offset(outer, a), _factor(outer, a), inner,
            0, inner.count, out + a * stride,
        )


cdef inline inlined _copy_transposed(
    const floating* data, Axis outer, Axis inner, double* out, Py_ssize_t stride
) noexcept nogil:
    """For lines that run across X's memory order: a band of each in turn."""
    cdef Py_ssize_t a, b, start = 0, stop
    cdef const floating* line
    cdef double* later
    while start < inner.count:
        stop = min(start + BAND, inner.count)
        for a in range(outer.count):
            line = _entry(data, outer, a)
            if inner.prefetched:
                # Neighbouring lines share cache lines, so they take turns to ask for the next band.
                b = stop + 2 * (a % <int>(BAND // 2))
                prefetch(_entry(line, inner, min(b, inner.count - 1)))
                prefetch(_entry(line, inner, min(b + 1, inner.count - 1)))
                # The writes jump too, by a whole line each time.
                later = out + min(a + WRITES_AHEAD, outer.count - 1) * stride
                prefetch(later + start)
                prefetch(later + (start + stop) // 2)
                prefetch(later + stop - 1)
            _copy_line(
                line, <const floating*>NULL, _offset(outer, a), _factor(outer, a), inner,
                start, stop, out + a * stride,
            )
        start = stop


cdef inline inlined gather_axes(
    const floating* data, Axis outer, Axis inner, double* out, Py_ssize_t stride
) noexcept nogil:
    """Fill `out`, whose lines are `stride` apart.

    Call it from a `vectorised` function: once inlined there, a NULL in an axis costs nothing.
    """
    if inner.picked == NULL and inner.step == sizeof(floating):
        _copy_runs(data, outer, inner, out, stride)
    elif inner.step == sizeof(floating):
        inner.step = sizeof(floating)  # as a constant, for the compiler
        _copy_picked(data, outer, inner, out, stride)
    elif llabs(inner.step) <= llabs(outer.step):
        _copy_picked(data, outer, inner, out, stride)
    else:
        _copy_transposed(data, outer, inner, out, stride)


cdef inline inlined gather_matrix(
    const Matrix* X, Axis outer, Axis inner, double* out, Py_ssize_t stride
) noexcept nogil:
    """`gather_axes`, for an X of either precision."""
    if X.single:
        gather_axes(<const float*>X.data, outer, inner, out, stride)
    else:
        gather_axes(<const double*>X.data, outer, inner, out, stride)
