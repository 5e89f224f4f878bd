"""The two passes over all of X: from weights to predictions, and back to gradients.

Where X is mostly zeros, as lesion maps are, they read only its other cells.
"""
from core.dense cimport Vectors, clear
from core.matrix cimport combine, correlate
from core.poll cimport count_flops
from core.simd cimport vectorised
from fas.edges cimport Sparse, lane_count, multiply
from fas.loss cimport Loss, weigh_scores, whiten
from fas.workspace cimport Workspace, reserve, reserve_zeros

cdef struct Passes:
    Workspace* space
    double* by_row  # scratch, with each row's scores side by side
    double* by_column


cdef inline vectorised _scale_columns(const double* factor, Vectors W, double* out) noexcept nogil:
    cdef Py_ssize_t j, k
    for k in range(W.count):
        for j in range(W.length):
            out[k * W.stride + j] = factor[j] * W.data[k * W.stride + j]


cdef inline int _multiply_sparse(
    Passes* passes, const Sparse* S, Vectors vectors, double** lanes, double** product, Vectors out
) except -1 nogil:
    """out = vectors @ S.T"""
    cdef Py_ssize_t i, k, width = lane_count(vectors.count)
    reserve_zeros(passes.space, lanes, vectors.length * width)
    reserve(passes.space, product, out.length * width)
    for k in range(vectors.count):
        for i in range(vectors.length):
            lanes[0][i * width + k] = vectors.data[k * vectors.stride + i]
    multiply(S, lanes[0], width, product[0])
    for k in range(out.count):
        for i in range(out.length):
            out.data[k * out.stride + i] = product[0][i * width + k]
    return 0


cdef inline int _count(Passes* passes, const Loss* loss) except -1 nogil:
    return count_flops(&passes.space.poll, 2.0 * loss.X.n_rows * loss.X.n_columns * loss.n_scores)


cdef inline int predict_all(
    Passes* passes, const Loss* loss, Vectors W, Vectors out
) except -1 nogil:
    """out = the whitened predictions of W, which is overwritten. Whitening centres X."""
    cdef Py_ssize_t k
    _scale_columns(loss.factor, W, W.data)
    if loss.is_sparse:
        _multiply_sparse(passes, &loss.rows, W, &passes.by_column, &passes.by_row, out)
    else:
        clear(out.data, out.count * out.stride)
        combine(&loss.X, W, out)
    for k in range(out.count):
        whiten(loss, loss.pattern[k], out.data + k * out.stride)
    return _count(passes, loss)


cdef inline int correlate_all(
    Passes* passes, const Loss* loss, Vectors whitened, Vectors out
) except -1 nogil:
    """out = the standardised columns' products with `whitened`, which is overwritten."""
    # Weighed once more, the values sum to zero, so X needs no centring.
    weigh_scores(loss, whitened)
    if loss.is_sparse:
        _multiply_sparse(passes, &loss.columns, whitened, &passes.by_row, &passes.by_column, out)
    else:
        clear(out.data, out.count * out.stride)
        correlate(&loss.X, whitened, out)
    _scale_columns(loss.factor, out, out.data)
    return _count(passes, loss)
