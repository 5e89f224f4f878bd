"""Block coordinate descent on the Gram matrices, for subproblems without a graph term."""
from libc.math cimport INFINITY, log, sqrt

from core.dense cimport Vectors, add_scaled, copy
from core.poll cimport count_flops
from core.simd cimport inlined, vectorised
from fas.anderson cimport Anderson, extrapolate, last_result, next_change, record, restart
from fas.certificate cimport gap
from fas.subproblem cimport (
    Subproblem, add_padded_products, certify, neg_grad_at, objective, per_score,
)
from fas.workspace cimport reserve

cdef enum:
    BATCH = 4  # features whose moves reach the gradient in one pass
    NEWTON_STEPS = 30  # a safeguard; a few are enough
    SWEEPS_PER_CHECK = 3  # of the rate of convergence
    SWEEP_OVERHEAD = 100  # what the rest of a sweep costs, as rows of the Gram matrix

cdef extern from *:
    const double NEWTON_TOLERANCE "1e-7"  # relative; the next step would be about its square
    const double LEAST_HESSIAN "1e-13"  # share of a squared norm; covariates may leave none
    const double ADMM_SWEEPS "12.0"  # what ADMM's iterations cost, in sweeps
    const double FACTORING_SWEEPS "0.05"  # and its Cholesky factors, per member

cdef struct Descent:
    double* state  # the weights, then their negative gradient
    double* scratch
    Anderson history


cdef inline double _solve_row(
    const double* partial, const double* hessian, Py_ssize_t count, double lambda1, double norm
) noexcept nogil:
    """The norm r of a feature's best weights, partial * r / (hessian * r + lambda1).

    `partial` is its negative gradient with its own weights at zero, and `norm` that one's norm.
    Newton's method on a concave function, which rises to the root from this start.
    """
    cdef Py_ssize_t k, _
    cdef double r, total, derivative, inverse, term, step, largest = 0
    for k in range(count):
        largest = max(largest, hessian[k])
    r = (norm - lambda1) / largest
    for _ in range(NEWTON_STEPS):
        total = derivative = 0
        for k in range(count):
            inverse = 1 / (hessian[k] * r + lambda1)
            term = partial[k] * inverse * partial[k] * inverse
            total += term
            derivative += term * hessian[k] * inverse
        step = (sqrt(total) - 1) * total / derivative
        if not step > 0:
            break
        r += step
        if step < NEWTON_TOLERANCE * r:
            break
    return r


cdef inline inlined _sweep(
    bint shared, Subproblem* sub, double* W, double* neg_grad, double* scratch
) noexcept nogil:
    """Minimise over each feature's weights in turn; `shared` if there is one pattern."""
    cdef Py_ssize_t t = sub.loss.n_scores, stride = sub.stride, i, j, k, waiting = 0
    cdef double lambda1 = sub.penalties.lambda1, ridge = sub.penalties.ridge
    cdef double* partial = scratch
    cdef double* hessian = scratch + t
    cdef double* moves = scratch + 2 * t
    cdef const double* row
    cdef int moved[BATCH]
    cdef double value, squares, before, least_hessian, scale = 0
    for j in range(sub.size):
        squares = before = 0
        least_hessian = LEAST_HESSIAN * sub.loss.squared_norms[sub.members[j]]
        for k in range(t):
            row = sub.grams + ((0 if shared else sub.loss.pattern[k] * sub.size) + j) * stride
            value = neg_grad[k * stride + j] + row[j] * W[k * stride + j]
            for i in range(BATCH - 1):
                if i < waiting:
                    value -= moves[k * <int>BATCH + i] * row[moved[i]]
            partial[k] = value
            hessian[k] = max(row[j], least_hessian) + ridge
            squares += value * value
            before += abs(W[k * stride + j])

        if squares > lambda1 * lambda1 or before > 0:
            if squares <= lambda1 * lambda1:
                scale = 0
            elif shared:
                scale = (1 - lambda1 / sqrt(squares)) / hessian[0]
            else:
                scale = _solve_row(partial, hessian, t, lambda1, sqrt(squares))
            for k in range(t):
                value = partial[k] * scale
                if not shared:
                    value /= hessian[k] * scale + lambda1
                moves[k * <int>BATCH + waiting] = value - W[k * stride + j]
                W[k * stride + j] = value
            moved[waiting] = j
            waiting += 1
        if waiting == BATCH or (waiting and j == sub.size - 1):
            add_padded_products(
                sub.loss, sub.grams, sub.size, moved, -1,
                Vectors(moves, t, waiting, BATCH), per_score(sub, neg_grad),
            )
            waiting = 0


cdef inline vectorised sweep(
    Subproblem* sub, double* W, double* neg_grad, double* scratch
) noexcept nogil:
    if sub.loss.n_patterns == 1:
        _sweep(True, sub, W, neg_grad, scratch)
    else:
        _sweep(False, sub, W, neg_grad, scratch)


cdef inline double _measure_gap(Subproblem* sub, double* W, double* neg_grad) noexcept nogil:
    certify(sub, objective(sub, W, neg_grad), W, neg_grad, neg_grad)
    return gap(&sub.certificate, sub.penalties)


cdef inline Py_ssize_t descend(
    Descent* descent, Subproblem* sub, double tolerance, Py_ssize_t max_iter
) except -1 nogil:
    """Sweep until the gap is within `tolerance`, at most `max_iter` times; return how often.

    Gives up when, at the present rate, ADMM would finish sooner: collinear features can take
    descent thousands of sweeps, and ADMM a factor and some tens of iterations.
    """
    cdef Py_ssize_t cells = sub.cells, sweeps = 0
    cdef Anderson* history = &descent.history
    cdef double current_gap, least = INFINITY, earlier = INFINITY
    cdef double admm_cost = (
        ADMM_SWEEPS + FACTORING_SWEEPS * sub.size * sub.loss.n_patterns / sub.loss.n_scores
    )
    reserve(sub.space, &descent.state, 2 * cells)
    reserve(sub.space, &descent.scratch, (2 + <int>BATCH) * sub.loss.n_scores)
    restart(sub.space, history, 2 * cells, cells)
    cdef double* W = descent.state
    cdef double* neg_grad = W + cells
    copy(W, sub.coef, cells)
    neg_grad_at(sub, W, neg_grad)

    while True:
        # 1. Minimise over each feature in turn.
        copy(next_change(history), W, cells)
        sweep(sub, W, neg_grad, descent.scratch)
        sweeps += 1
        count_flops(&sub.space.poll, 2.0 * (sub.size + <int>SWEEP_OVERHEAD) * cells)

        # 2. Stop if the gap is small, or falls too slowly.
        current_gap = _measure_gap(sub, W, neg_grad)
        least = min(least, current_gap)
        if sweeps % <int>SWEEPS_PER_CHECK == 1:
            if <int>SWEEPS_PER_CHECK * log(least / tolerance) > admm_cost * log(earlier / least):
                max_iter = sweeps
            earlier = least
        if current_gap <= tolerance or sweeps >= max_iter:
            # The running gradient gathers rounding error; a certificate needs a fresh one.
            neg_grad_at(sub, W, neg_grad)
            if _measure_gap(sub, W, neg_grad) <= tolerance or sweeps >= max_iter:
                break

        # 3. Mix the last few sweeps, and keep the mix if it lowers the objective.
        add_scaled(next_change(history), -1, W, cells)
        record(history, W)
        if extrapolate(history, W) and not objective(sub, W, neg_grad) <= sub.certificate.objective:
            copy(W, last_result(history), 2 * cells)

    copy(sub.coef, W, cells)
    copy(sub.point, W, cells)
    copy(sub.neg_grad, neg_grad, cells)
    return sweeps
