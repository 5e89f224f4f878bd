"""Standardised columns and their Gram entries, computed as the working set first needs them."""
from libc.string cimport memmove

from core.blas cimport gemm
from core.dense cimport Vectors, add_rows, clear, copy, mirror, padded
from core.gather cimport Axis, gather_matrix
from core.poll cimport count_flops
from core.simd cimport vectorised
from fas.loss cimport Loss, add_pattern_products, weigh, whiten
from fas.passes cimport correlate_all
from fas.workspace cimport Workspace, reserve, reserve_zeros

cdef enum:
    PANEL = 64  # new Gram rows per dgemm
    SPARE_COLUMNS = 32  # unwanted columns that the cache may hold

cdef struct Cache:
    int* slots  # per column of X: its place here, plus one
    Py_ssize_t* owners  # the column in each place
    Py_ssize_t n_columns, column_stride
    double* columns
    Py_ssize_t n_gram_rows, gram_stride
    double* grams  # (gram_stride, patterns, gram_stride)
    double* scratch


cdef inline vectorised _read_columns(
    const Loss* loss, Cache* cache, Py_ssize_t first
) noexcept nogil:
    """Standardise the columns from place `first` on. The scratch holds two numbers for each."""
    cdef Py_ssize_t i, count = cache.n_columns - first
    cdef double* mean = cache.scratch
    cdef double* factor = mean + count
    for i in range(count):
        mean[i] = loss.mean[cache.owners[first + i]]
        factor[i] = loss.factor[cache.owners[first + i]]
    gather_matrix(
        &loss.X,
        Axis(loss.X.column_step, count, cache.owners + first, mean, factor, False),
        Axis(loss.X.row_step, loss.X.n_rows, NULL, NULL, NULL, False),
        cache.columns + first * cache.column_stride, cache.column_stride,
    )


cdef inline void _evict(
    const Loss* loss, Cache* cache, const int* is_wanted, int* kept
) noexcept nogil:
    """Close the gaps that unwanted columns leave, if they are many. `kept` is scratch."""
    cdef Py_ssize_t i, j, row, count = 0, with_gram = 0, stride = cache.column_stride
    cdef const double* source
    cdef double* to
    for i in range(cache.n_columns):
        if is_wanted[cache.owners[i]]:
            kept[count] = i
            count += 1
            with_gram += i < cache.n_gram_rows
    if cache.n_columns - count <= SPARE_COLUMNS:
        return
    for i in range(cache.n_columns):
        cache.slots[cache.owners[i]] = 0
    for i in range(count):
        cache.owners[i] = cache.owners[kept[i]]
        cache.slots[cache.owners[i]] = i + 1
        if kept[i] != i:
            copy(cache.columns + i * stride, cache.columns + kept[i] * stride, stride)
    for i in range(with_gram):
        for row in range(loss.n_patterns):
            source = cache.grams + (kept[i] * loss.n_patterns + row) * cache.gram_stride
            to = cache.grams + (i * loss.n_patterns + row) * cache.gram_stride
            for j in range(with_gram):
                to[j] = source[kept[j]]
    cache.n_columns, cache.n_gram_rows = count, with_gram


cdef inline int cache_columns(
    Workspace* space, const Loss* loss, Cache* cache, const int* is_wanted, const int* wanted,
    Py_ssize_t count, int* places,
) except -1 nogil:
    """Bring the `count` wanted columns into the cache, and list where they are."""
    cdef Py_ssize_t i, j, first, n = loss.X.n_rows, stride = padded(n)
    if cache.slots == NULL:
        reserve_zeros(space, &cache.slots, loss.X.n_columns)
        reserve(space, &cache.owners, loss.X.n_columns)
        cache.column_stride = stride
    _evict(loss, cache, is_wanted, places)
    first = cache.n_columns
    for i in range(count):
        j = wanted[i]
        if cache.slots[j] == 0:
            cache.owners[cache.n_columns] = j
            cache.n_columns += 1
            cache.slots[j] = cache.n_columns
        places[i] = cache.slots[j] - 1

    reserve(space, &cache.columns, cache.n_columns * stride, first * stride)
    reserve(space, &cache.scratch, 2 * (cache.n_columns - first))
    _read_columns(loss, cache, first)
    return 0


cdef inline int _grow_grams(Workspace* space, const Loss* loss, Cache* cache) except -1 nogil:
    cdef Py_ssize_t row, rows = cache.n_gram_rows * loss.n_patterns
    cdef Py_ssize_t old = cache.gram_stride, new = padded(cache.n_columns + cache.n_columns // 8)
    reserve(space, &cache.grams, new * loss.n_patterns * new, rows * old)
    for row in range(rows - 1, 0, -1):
        memmove(cache.grams + row * new, cache.grams + row * old, old * sizeof(double))
    cache.gram_stride = new
    return 0


cdef inline int cache_grams(Workspace* space, const Loss* loss, Cache* cache) except -1 nogil:
    """Extend each pattern's Gram matrix to all cached columns."""
    cdef Py_ssize_t start, stop, pattern, i, step, stride = cache.column_stride
    cdef double* gram
    if cache.n_columns > cache.gram_stride:
        _grow_grams(space, loss, cache)
    step = loss.n_patterns * cache.gram_stride
    while cache.n_gram_rows < cache.n_columns:
        start = cache.n_gram_rows
        stop = min(start + <int>PANEL, cache.n_columns)
        reserve(space, &cache.scratch, (stop - start) * stride)
        for pattern in range(loss.n_patterns):
            copy(cache.scratch, cache.columns + start * stride, (stop - start) * stride)
            for i in range(stop - start):
                whiten(loss, pattern, cache.scratch + i * stride)
                weigh(loss, pattern, cache.scratch + i * stride)
            gram = cache.grams + pattern * cache.gram_stride
            gemm(
                False, True, stop - start, stop, loss.X.n_rows, 1, cache.scratch, stride,
                cache.columns, stride, 0, gram + start * step, step,
            )
            mirror(gram, step, start, stop)
            count_flops(&space.poll, 2.0 * (stop - start) * stop * stride)
        cache.n_gram_rows = stop
    return 0


cdef inline Vectors predict(
    const Loss* loss, Cache* cache, const int* places, Vectors W, double* out
) noexcept nogil:
    """Whitened predictions from the cached columns at `places`."""
    cdef Vectors predicted = Vectors(out, W.count, loss.X.n_rows, cache.column_stride)
    cdef Py_ssize_t k
    clear(out, W.count * predicted.stride)
    add_rows(<const double*>cache.columns, cache.column_stride, places, 1, W, predicted)
    for k in range(W.count):
        whiten(loss, loss.pattern[k], out + k * predicted.stride)
    return predicted


cdef inline int full_neg_grad(
    Workspace* space, const Loss* loss, Cache* cache, const int* members, const int* places,
    Vectors W, Vectors out,
) except -1 nogil:
    """out = correlations - G @ W for all columns, where W is that of the `members`."""
    cdef Py_ssize_t i, p = loss.X.n_columns
    if loss.grams != NULL:
        copy(out.data, loss.correlations, loss.n_scores * p)
        add_pattern_products(loss, loss.grams, p, members, -1, W, out)
        return count_flops(&space.poll, 2.0 * W.length * p * loss.n_scores)

    reserve(space, &cache.scratch, loss.n_scores * cache.column_stride)
    correlate_all(&space.poll, loss, predict(loss, cache, places, W, cache.scratch), out)
    for i in range(loss.n_scores * p):
        out.data[i] = loss.correlations[i] - out.data[i]
    return 0
