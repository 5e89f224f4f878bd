"""The problem restricted to a working set of features, which both inner solvers take."""
from libc.math cimport sqrt

from core.dense cimport Vectors, add_scaled, copy, dot, dot_rows, padded
from fas.cache cimport Cache, cache_columns, cache_grams, predict
from fas.certificate cimport Certificate, Penalties, count_subgrad
from fas.loss cimport Loss, add_pattern_products, weigh_scores
from fas.prox cimport row_norms
from fas.workspace cimport Workspace, reserve, reserve_zeros

cdef enum:
    # Members up to which a Gram matrix is cheap whatever the rows: to factor, and to sweep over.
    ALWAYS_GRAMS = 200
    DESCENT_GRAMS = 1024

cdef extern from *:
    const double REACH_MARGIN "10.0"  # the minimiser's norm is only guessed, so guess high
    # Members per row of X. Without a Gram matrix, ADMM takes more iterations on a graph.
    const double MOST_WITH_GRAPH "1.5"
    const double MOST_FOR_DESCENT "2.0"
    const double MOST_IF_GIVEN "2.0"  # where the entries need only be copied

# Every (scores, stride) array is zero past `size`, so that loops may run over all of it.
cdef struct Subproblem:
    Workspace* space
    const Loss* loss
    Penalties penalties
    Cache cache
    Py_ssize_t size, stride, cells  # members; the same, padded; scores * stride
    int* members  # columns of X
    int* is_member  # per column of X
    int* places  # the members' rows in the cache or in the full Gram matrices
    bint is_collinear  # whether coordinate descent gave up when it last ran
    bint has_grams  # if not, there are too many members for Gram matrices
    double* grams  # (patterns, size, stride)
    double* correlations  # X'Y
    double* coef  # the weights that are returned
    double* point  # the weights whose residual is the dual point
    double* neg_grad  # correlations - G @ point
    Certificate certificate
    # Scratch
    double* norms
    double* shifted
    double* predicted


cdef inline Vectors per_score(const Subproblem* sub, double* values) noexcept nogil:
    return Vectors(values, sub.loss.n_scores, sub.size, sub.stride)


cdef inline int take(Subproblem* sub, double** to, const double* source) except -1 nogil:
    """to = source[:, members]"""
    cdef Py_ssize_t i, k
    reserve_zeros(sub.space, to, sub.cells)
    for k in range(sub.loss.n_scores):
        for i in range(sub.size):
            to[0][k * sub.stride + i] = source[k * sub.loss.X.n_columns + sub.members[i]]
    return 0


cdef inline int _take_grams(
    Subproblem* sub, const double* grams, Py_ssize_t pattern_step, Py_ssize_t row_step
) except -1 nogil:
    cdef Py_ssize_t pattern, i, j
    cdef const double* source
    cdef double* row
    reserve(sub.space, &sub.grams, sub.loss.n_patterns * sub.size * sub.stride)
    for pattern in range(sub.loss.n_patterns):
        for i in range(sub.size):
            source = grams + pattern * pattern_step + sub.places[i] * row_step
            row = sub.grams + (pattern * sub.size + i) * sub.stride
            for j in range(sub.size):
                row[j] = source[sub.places[j]]
            for j in range(sub.size, sub.stride):
                row[j] = 0
    return 0


cdef inline bint _suits_grams(Subproblem* sub) noexcept nogil:
    """Whether the members' Gram matrix beats a rows-by-rows one, which only ADMM can use."""
    cdef double per_row = <double>sub.size / sub.loss.X.n_rows
    if sub.size <= ALWAYS_GRAMS:
        return True
    if sub.loss.grams != NULL:
        return per_row <= MOST_IF_GIVEN
    if sub.penalties.lambda2 > 0:
        return per_row <= MOST_WITH_GRAPH
    if sub.is_collinear:
        return per_row <= 1
    return per_row <= MOST_FOR_DESCENT or sub.size <= DESCENT_GRAMS


cdef inline int restrict_loss(Subproblem* sub) except -1 nogil:
    """Set the subproblem up for its `size` members."""
    cdef const Loss* loss = sub.loss
    cdef Cache* cache = &sub.cache
    cdef Py_ssize_t i, p = loss.X.n_columns
    sub.stride = padded(sub.size)
    sub.cells = loss.n_scores * sub.stride
    sub.has_grams = _suits_grams(sub)
    take(sub, &sub.correlations, loss.correlations)
    reserve(sub.space, &sub.places, sub.size)
    reserve(sub.space, &sub.norms, 2 * sub.stride)
    reserve(sub.space, &sub.shifted, sub.cells)
    reserve(sub.space, &sub.point, sub.cells)
    if loss.grams != NULL and sub.has_grams:
        for i in range(sub.size):
            sub.places[i] = sub.members[i]
        return _take_grams(sub, loss.grams, p * p, p)
    cache_columns(sub.space, loss, cache, sub.is_member, sub.members, sub.size, sub.places)
    if not sub.has_grams:
        return reserve(sub.space, &sub.predicted, loss.n_scores * cache.column_stride)
    cache_grams(sub.space, loss, cache)
    return _take_grams(sub, cache.grams, cache.gram_stride, loss.n_patterns * cache.gram_stride)


cdef inline void add_padded_products(
    const Loss* loss, const double* matrices, Py_ssize_t size, const int* picked, double scale,
    Vectors W, Vectors out,
) noexcept nogil:
    """`add_pattern_products` into the padding too, which saves every loop its remainder."""
    out.length = (out.length + 7) // 8 * 8
    add_pattern_products(loss, matrices, size, picked, scale, W, out)


cdef inline void neg_grad_at(Subproblem* sub, double* W, double* out) noexcept nogil:
    """out = correlations - G @ W"""
    cdef Vectors predicted
    copy(out, sub.correlations, sub.cells)
    if sub.has_grams:
        add_padded_products(
            sub.loss, sub.grams, sub.size, NULL, -1, per_score(sub, W), per_score(sub, out)
        )
    else:
        predicted = predict(sub.loss, &sub.cache, sub.places, per_score(sub, W), sub.predicted)
        weigh_scores(sub.loss, predicted)
        dot_rows(
            <const double*>sub.cache.columns, sub.cache.column_stride, sub.places, -1,
            predicted, per_score(sub, out),
        )


cdef inline double objective(Subproblem* sub, double* W, const double* neg_grad) noexcept nogil:
    """The objective at W, less its graph term."""
    cdef Py_ssize_t j
    cdef double total = 0
    row_norms(per_score(sub, W), sub.norms)
    for j in range(sub.size):
        total += sub.norms[j] * (sub.penalties.lambda1 + sub.penalties.ridge / 2 * sub.norms[j])
    return total + (
        sub.loss.sum_of_squares - dot(sub.correlations, W, sub.cells) - dot(neg_grad, W, sub.cells)
    ) / 2


cdef inline void certify(
    Subproblem* sub, double value, double* point, const double* neg_grad, double* subgrad
) noexcept nogil:
    """Fill in the certificate of an objective `value`, from a dual point."""
    cdef Certificate* c = &sub.certificate
    cdef double* after_ridge = sub.norms
    cdef double largest_inverse = 0
    cdef Py_ssize_t j
    c.objective = value
    c.agreement = sub.loss.sum_of_squares - dot(sub.correlations, point, sub.cells)
    c.residual = c.agreement - dot(neg_grad, point, sub.cells)
    c.size = dot(point, point, sub.cells)
    c.longest = c.excess = 0
    row_norms(per_score(sub, subgrad), sub.norms)
    if sub.penalties.ridge > 0:
        after_ridge += sub.stride
        copy(sub.shifted, subgrad, sub.cells)
        add_scaled(sub.shifted, -sub.penalties.ridge, point, sub.cells)
        row_norms(per_score(sub, sub.shifted), after_ridge)
    for j in range(sub.size):
        count_subgrad(c, sub.penalties, sub.norms[j], after_ridge[j])
        largest_inverse = max(largest_inverse, 1 / sub.loss.squared_norms[sub.members[j]])
    c.reach = REACH_MARGIN * sqrt(max(c.size, sub.loss.sum_of_squares * largest_inverse))
