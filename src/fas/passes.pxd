"""The two passes over all of X: from weights to predictions, and back to gradients."""
from core.dense cimport Vectors, clear
from core.matrix cimport combine, correlate
from core.nonzero cimport combine_runs, correlate_runs
from core.poll cimport Poll, count_flops
from core.simd cimport vectorised
from fas.loss cimport Loss, weigh_scores, whiten


cdef inline vectorised _scale_columns(const double* factor, Vectors W) noexcept nogil:
    cdef Py_ssize_t j, k
    for k in range(W.count):
        for j in range(W.length):
            W.data[k * W.stride + j] *= factor[j]


cdef inline int predict_all(Poll* poll, const Loss* loss, Vectors W, Vectors out) except -1 nogil:
    """out = the whitened predictions of W, which is overwritten. Whitening centres X."""
    cdef Py_ssize_t k
    _scale_columns(loss.factor, W)
    clear(out.data, out.count * out.stride)
    if loss.nonzero.n_rows:
        combine_runs(&loss.nonzero, W, out)
    else:
        combine(&loss.X, W, out)
    for k in range(out.count):
        whiten(loss, loss.pattern[k], out.data + k * out.stride)
    return count_flops(poll, 2.0 * loss.X.n_rows * loss.X.n_columns * loss.n_scores)


cdef inline int correlate_all(
    Poll* poll, const Loss* loss, Vectors whitened, Vectors out
) except -1 nogil:
    """out = the standardised columns' products with `whitened`, which is overwritten."""
    # Weighed once more, the values sum to zero, so X needs no centring.
    weigh_scores(loss, whitened)
    clear(out.data, out.count * out.stride)
    if loss.nonzero.n_rows:
        correlate_runs(&loss.nonzero, whitened, out)
    else:
        correlate(&loss.X, whitened, out)
    _scale_columns(loss.factor, out)
    return count_flops(poll, 2.0 * loss.X.n_rows * loss.X.n_columns * loss.n_scores)
