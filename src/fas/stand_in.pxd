"""One Gram matrix in place of many, when the scores have gaps of their own.

A pattern that keeps a share of the rows has nearly that share of the Gram matrix of them all. So
the inner solvers get a *stand-in*: a loss with such Gram matrices, few in number, which has the
true loss's value and gradient at the last dual point. Each round moves it to the new point, and
only the true loss is certified.
"""
from cython cimport floating

from core.dense cimport Vectors, add_rows, add_scaled, clear, copy, dot, dot_rows
from core.poll cimport count_flops
from fas.cache cimport full_neg_grad
from fas.loss cimport Loss, add_pattern_products
from fas.subproblem cimport Subproblem, certify, neg_grad_at, per_score, take
from fas.workspace cimport reserve, reserve_zeros

cdef enum:
    BLOCK_CELLS = 65536  # of X; they stay in the cache while every score takes its rows

cdef struct StandIn:
    Loss loss  # its correlations are unused, and its sum of squares moves
    const Loss* true_loss
    const double* shares  # per score: its stand-in's share of the Gram matrix; 1 if it is exact
    # With whole Gram matrices, what tells a pattern's from that of all rows:
    const double* weights  # of the rows
    const double* loadings  # (patterns + 1, n_basis, columns): X on each basis; last, all rows'
    int* missing  # the weighted rows that each pooled score lacks, one block of X after another
    Py_ssize_t* ends  # of each block and score's part of them
    double* point  # (scores, columns)
    double residual  # ||R||^2 there
    # Scratch
    double* scaled
    double* sums
    double* values


cdef inline Py_ssize_t _block_rows(const Loss* loss) noexcept nogil:
    return <int>BLOCK_CELLS // loss.X.n_columns + 1


cdef inline Py_ssize_t _n_blocks(const Loss* loss) noexcept nogil:
    return (loss.X.n_rows - 1) // _block_rows(loss) + 1


cdef inline int _list_missing(StandIn* stand_in, Subproblem* sub) except -1 nogil:
    cdef const Loss* loss = stand_in.true_loss
    cdef Py_ssize_t block, i, k, stop, count = 0, n = loss.X.n_rows, size = _block_rows(loss)
    cdef const double* roots
    reserve(sub.space, &stand_in.missing, n * loss.n_scores + 1)
    reserve(sub.space, &stand_in.ends, _n_blocks(loss) * loss.n_scores)
    for block in range(_n_blocks(loss)):
        for k in range(loss.n_scores):
            roots = loss.roots + loss.pattern[k] * n
            stop = min((block + 1) * size, n) if stand_in.shares[k] < 1 else 0
            for i in range(block * size, stop):
                stand_in.missing[count] = i
                count += (roots[i] == 0) & (stand_in.weights[i] != 0)
            stand_in.ends[block * loss.n_scores + k] = count
    return 0


cdef inline int start_stand_in(StandIn* stand_in, Subproblem* sub) except -1 nogil:
    cdef const Loss* loss = stand_in.true_loss
    stand_in.residual = loss.sum_of_squares
    reserve_zeros(sub.space, &stand_in.point, loss.n_scores * loss.X.n_columns)
    reserve(sub.space, &stand_in.scaled, loss.n_scores * (loss.X.n_columns + 1))
    reserve(sub.space, &stand_in.sums, loss.n_scores * (loss.X.n_columns + 1))
    reserve(sub.space, &stand_in.values, max(loss.X.n_rows, loss.n_basis))
    return 0 if stand_in.loss.grams == NULL else _list_missing(stand_in, sub)


cdef inline void _sum_missing_rows(const floating* X, StandIn* stand_in) noexcept nogil:
    """Per score, sum its missing rows of a row-major X, each times its weighted prediction.

    `scaled` has each score's weights and then its intercept; `sums` ends on the predictions' sum.
    """
    cdef const Loss* loss = stand_in.true_loss
    cdef Py_ssize_t part, i, k, start = 0, p = loss.X.n_columns
    cdef const int* rows
    cdef Vectors weights, sums, predicted
    for part in range(_n_blocks(loss) * loss.n_scores):
        k, rows = part % loss.n_scores, stand_in.missing + start
        weights = Vectors(stand_in.scaled + k * (p + 1), 1, p, 0)
        sums = Vectors(stand_in.sums + k * (p + 1), 1, p, 0)
        predicted = Vectors(stand_in.values, 1, stand_in.ends[part] - start, 0)
        for i in range(predicted.length):
            predicted.data[i] = weights.data[p]
        dot_rows(X, p, rows, 1, weights, predicted)
        for i in range(predicted.length):
            predicted.data[i] *= stand_in.weights[rows[i]]
            sums.data[p] += predicted.data[i]
        add_rows(X, p, rows, 1, predicted, sums)
        start = stand_in.ends[part]


cdef inline void _add_explained(
    StandIn* stand_in, Py_ssize_t pattern, double scale, double* weights, double* out
) noexcept nogil:
    """out += scale * L'L @ weights, for a pattern's loadings L."""
    cdef Py_ssize_t p = stand_in.loss.X.n_columns, n_basis = stand_in.loss.n_basis
    cdef const double* loadings = stand_in.loadings + pattern * n_basis * p
    cdef Vectors along = Vectors(stand_in.values, 1, n_basis, 0)
    clear(along.data, n_basis)
    dot_rows(loadings, p, NULL, 1, Vectors(weights, 1, p, 0), along)
    add_rows(loadings, p, NULL, scale, along, Vectors(out, 1, p, 0))


cdef inline int _neg_grad_by_gram(
    StandIn* stand_in, Subproblem* sub, Vectors out
) except -1 nogil:
    """A pattern's Gram matrix is that of all rows less its missing rows, in its own projection."""
    cdef const Loss* loss = stand_in.true_loss
    cdef Py_ssize_t j, k, p = loss.X.n_columns, t = loss.n_scores
    cdef double* scaled
    cdef double* sums
    cdef double* row
    clear(out.data, t * p)
    add_pattern_products(
        &stand_in.loss, stand_in.loss.grams, p, sub.members, -1, per_score(sub, sub.point), out
    )
    for k in range(t):
        scaled = stand_in.scaled + k * (p + 1)
        for j in range(p):
            scaled[j] = loss.factor[j] * stand_in.point[k * p + j]
        scaled[p] = -dot(scaled, loss.mean, p)
    clear(stand_in.sums, t * (p + 1))
    if loss.X.single:
        _sum_missing_rows(<const float*>loss.X.data, stand_in)
    else:
        _sum_missing_rows(<const double*>loss.X.data, stand_in)
    for k in range(t):
        row, sums = out.data + k * p, stand_in.sums + k * (p + 1)
        for j in range(p):
            row[j] = row[j] / stand_in.shares[k] + loss.correlations[k * p + j]
            row[j] += loss.factor[j] * (sums[j] - sums[p] * loss.mean[j])
        if stand_in.shares[k] < 1:
            _add_explained(stand_in, loss.n_patterns, -1, stand_in.point + k * p, row)
            _add_explained(stand_in, loss.pattern[k], 1, stand_in.point + k * p, row)
    return count_flops(&sub.space.poll, 2.0 * (sub.size + loss.X.n_rows) * p * t)


cdef inline int true_neg_grad(StandIn* stand_in, Subproblem* sub, Vectors out) except -1 nogil:
    """Take the subproblem's dual point, and write the true loss's negative gradient there."""
    cdef const Loss* loss = stand_in.true_loss
    cdef Py_ssize_t i, k, p = loss.X.n_columns, cells = loss.n_scores * p
    clear(stand_in.point, cells)
    for k in range(loss.n_scores):
        for i in range(sub.size):
            stand_in.point[k * p + sub.members[i]] = sub.point[k * sub.stride + i]
    if stand_in.loss.grams != NULL:
        _neg_grad_by_gram(stand_in, sub, out)
    else:
        full_neg_grad(
            sub.space, loss, &sub.cache, sub.members, sub.places, per_score(sub, sub.point), out
        )
    stand_in.residual = loss.sum_of_squares - dot(loss.correlations, stand_in.point, cells)
    stand_in.residual -= dot(out.data, stand_in.point, cells)
    return 0


cdef inline int move_stand_in(StandIn* stand_in, Subproblem* sub) except -1 nogil:
    """Make the subproblem touch the true loss, whose gradient at the point is in `sub.neg_grad`."""
    take(sub, &sub.point, stand_in.point)
    clear(sub.correlations, sub.cells)
    neg_grad_at(sub, sub.point, sub.shifted)
    copy(sub.correlations, sub.neg_grad, sub.cells)
    add_scaled(sub.correlations, -1, sub.shifted, sub.cells)
    stand_in.loss.sum_of_squares = stand_in.residual + dot(sub.correlations, sub.point, sub.cells)
    stand_in.loss.sum_of_squares += dot(sub.neg_grad, sub.point, sub.cells)
    return 0


cdef inline int certify_true_loss(
    StandIn* stand_in, Subproblem* sub, const double* neg_grad, const double* subgrads
) except -1 nogil:
    """Replace the stand-in's certificate, given the true (scores, columns) arrays at the point.

    From the point to the weights, the true loss curves no more than that of all rows would.
    """
    cdef Py_ssize_t i, k
    cdef double curve, value = sub.certificate.objective
    reserve(sub.space, &stand_in.scaled, sub.cells)
    cdef double* at_weights = stand_in.scaled

    # 1. Take the stand-in's loss out of the objective, which leaves the penalties.
    neg_grad_at(sub, sub.coef, at_weights)
    value -= (
        stand_in.loss.sum_of_squares - dot(sub.correlations, sub.coef, sub.cells)
        - dot(at_weights, sub.coef, sub.cells)
    ) / 2

    # 2. Put in a bound on the true loss: its expansion about the point.
    for k in range(sub.loss.n_scores):
        curve = 0
        for i in range(k * sub.stride, k * sub.stride + sub.size):
            curve += (sub.coef[i] - sub.point[i]) * (sub.neg_grad[i] - at_weights[i])
        value += curve / stand_in.shares[k] / 2
    take(sub, &sub.neg_grad, neg_grad)
    value += stand_in.residual / 2
    value += dot(sub.neg_grad, sub.point, sub.cells) - dot(sub.neg_grad, sub.coef, sub.cells)

    # 3. Bound the minimum from the true residual.
    stand_in.loss.sum_of_squares = stand_in.true_loss.sum_of_squares
    take(sub, &sub.correlations, stand_in.true_loss.correlations)
    take(sub, &stand_in.scaled, subgrads)
    certify(sub, value, sub.point, sub.neg_grad, stand_in.scaled)
    return 0
