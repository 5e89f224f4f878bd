"""One ADMM iteration (Algorithm 1) on a subproblem, with W = Q and S W = R as its constraints.

Each slack variable and its multiplier are held as one sum, which the proximal step splits again:
a = Q + U1 / rho1 for the members, and z = (rho2 R + U2) / lambda2 for the coupling rows, so that
U2 = lambda2 * clip(z, 1).
"""
from libc.math cimport sqrt

from core.dense cimport add_scaled, clear, copy
from core.simd cimport inlined, unaliased, vectorised
from fas.anderson cimport Anderson
from fas.edges cimport Sparse, multiply
from fas.graph_term cimport GraphTerm
from fas.prox cimport clip, shrink_rows, soft_threshold
from fas.subproblem cimport Subproblem, certify, neg_grad_at, objective, per_score
from fas.workspace cimport reserve, reserve_zeros
from fas.wsolve cimport WSolve, solve_w

cdef enum:
    TILE_ROWS = 64  # coupling rows whose products stay in the first-level cache

cdef extern from *:
    const double RELAXATION "1.8"  # each step overshoots by this much; any below 2 converges

cdef struct Admm:
    Subproblem* sub
    GraphTerm* graph
    double rho1, rho2  # those of the cached factor
    double guess1, guess2  # from the penalties
    double correction1, correction2  # logarithms of what reviews have multiplied the guesses by
    bint is_factored
    double factored_ridge
    WSolve solve
    Anderson history
    Py_ssize_t row_cells, length  # of z, and of the whole state

    double* state  # a, then z, then (without Gram matrices) the W that the next stays near
    double* before  # the state some iterations ago
    double* anchor  # the state when rho was last reviewed
    double* metric  # per cell of the state, the weight under which ADMM is a contraction
    # Per member
    double* rho_scale  # what rho1 is multiplied by
    double* member_rho
    double* group_bounds
    double* l1_bounds
    double* scratch
    double* rhs  # of the W solve
    double* base  # without Gram matrices, the W that the solve gives a correction to
    double* base_rhs
    double* subgrad
    double* l1_shares
    double* lanes  # weights with each member's scores side by side, for products with S
    # Per coupling row
    double* row_rho
    Sparse rho_S  # S, with each row times its rho over lambda2
    double* rho_S_values
    double* product  # for one tile of rows
    double* reflected  # what the rows add to the right side, before S.T


cdef inline int allocate(Admm* admm) except -1 nogil:
    cdef Subproblem* sub = admm.sub
    admm.row_cells = admm.graph.forward.n_rows * admm.graph.width
    admm.length = sub.cells + admm.row_cells
    if admm.row_cells and not sub.has_grams:
        admm.length += sub.cells
    reserve(sub.space, &admm.state, admm.length)
    reserve(sub.space, &admm.before, admm.length)
    reserve(sub.space, &admm.anchor, admm.length)
    reserve_zeros(sub.space, &admm.metric, admm.length)
    reserve_zeros(sub.space, &admm.member_rho, sub.stride)
    reserve(sub.space, &admm.rho_scale, sub.size)
    reserve(sub.space, &admm.group_bounds, sub.stride)
    reserve(sub.space, &admm.l1_bounds, sub.stride)
    reserve(sub.space, &admm.scratch, sub.stride)
    reserve(sub.space, &admm.rhs, sub.cells)
    if not sub.has_grams:
        reserve(sub.space, &admm.base, sub.cells)
        reserve_zeros(sub.space, &admm.base_rhs, sub.cells)
    reserve(sub.space, &admm.subgrad, sub.cells)
    reserve(sub.space, &admm.l1_shares, sub.cells)
    reserve_zeros(sub.space, &admm.lanes, sub.size * admm.graph.width)
    reserve(sub.space, &admm.row_rho, admm.graph.forward.n_rows)
    reserve(sub.space, &admm.rho_S_values, admm.graph.backward.starts[sub.size])
    admm.rho_S = admm.graph.forward
    admm.rho_S.values = admm.rho_S_values
    reserve(sub.space, &admm.product, <int>TILE_ROWS * admm.graph.width)
    return reserve(sub.space, &admm.reflected, admm.row_cells)


cdef inline inlined _to_lanes(Admm* admm, const double* W) noexcept nogil:
    cdef Py_ssize_t j, k, width = admm.graph.width, stride = admm.sub.stride
    for k in range(admm.sub.loss.n_scores):
        for j in range(admm.sub.size):
            admm.lanes[j * width + k] = W[k * stride + j]


cdef inline Py_ssize_t _multiply_tile(Admm* admm, Sparse S, Py_ssize_t cell) noexcept nogil:
    """product = the rows of S @ lanes that start at `cell`. Returns how many cells that is."""
    cdef Py_ssize_t row = cell // admm.graph.width
    S.starts += row
    S.n_rows = min(S.n_rows - row, <Py_ssize_t>TILE_ROWS)
    multiply(&S, admm.lanes, admm.graph.width, admm.product)
    return S.n_rows * admm.graph.width


cdef inline void _add_rho_S(Admm* admm, const double* W, double scale, double* out) noexcept nogil:
    """out += scale * rho_S @ W"""
    cdef Py_ssize_t count, cell = 0
    _to_lanes(admm, W)
    while cell < admm.row_cells:
        count = _multiply_tile(admm, admm.rho_S, cell)
        add_scaled(out + cell, scale, admm.product, count)
        cell += count


cdef inline inlined _add_transposed(
    Admm* admm, const double* rows, double scale, unaliased out
) noexcept nogil:
    """out += scale * S.T @ rows"""
    cdef Py_ssize_t j, k, width = admm.graph.width, stride = admm.sub.stride
    multiply(&admm.graph.backward, rows, width, admm.lanes)
    for k in range(admm.sub.loss.n_scores):
        for j in range(admm.sub.size):
            out[k * stride + j] += scale * admm.lanes[j * width + k]


cdef inline void shrink(Admm* admm, const double* a, double* Q) noexcept nogil:
    copy(Q, a, admm.sub.cells)
    if admm.graph.has_l1:
        soft_threshold(per_score(admm.sub, Q), admm.l1_bounds)
    shrink_rows(per_score(admm.sub, Q), admm.group_bounds, admm.scratch)


cdef inline void warm_start(Admm* admm) noexcept nogil:
    """Build the state from the weights, their gradient and the stored multipliers."""
    cdef Subproblem* sub = admm.sub
    cdef GraphTerm* graph = admm.graph
    cdef Py_ssize_t j, k, row, t = sub.loss.n_scores, width = graph.width
    cdef double* a = admm.state
    cdef double* z = a + sub.cells
    copy(a, sub.neg_grad, sub.cells)
    add_scaled(a, -sub.penalties.ridge, sub.coef, sub.cells)
    if admm.row_cells:
        clear(z, admm.row_cells)
        for row in range(graph.forward.n_rows):
            copy(z + row * width, graph.multipliers + graph.coupling[row] * width, t)
        _add_transposed(admm, z, -sub.penalties.lambda2, a)
        _add_rho_S(admm, sub.coef, 1, z)
        if not sub.has_grams:
            copy(z + admm.row_cells, sub.coef, sub.cells)
    for k in range(t):
        for j in range(sub.size):
            a[k * sub.stride + j] /= admm.member_rho[j]
    # What shrinkage would leave of U1 / rho1 is the part that is out of range.
    shrink(admm, a, admm.subgrad)
    add_scaled(a, -1, admm.subgrad, sub.cells)
    add_scaled(a, 1, sub.coef, sub.cells)
    if not sub.has_grams:
        copy(sub.point, sub.coef, sub.cells)
        neg_grad_at(sub, sub.point, sub.neg_grad)


cdef inline inlined _step_rows(
    Admm* admm, const double* W, unaliased z, unaliased reflected
) noexcept nogil:
    """Update R and U2 (Eq. 15 and 17). Soft thresholding leaves z - clip(z, 1)."""
    cdef Py_ssize_t i, count, cell = 0
    cdef double value
    cdef const double* product = admm.product
    _to_lanes(admm, W)
    while cell < admm.row_cells:
        count = _multiply_tile(admm, admm.rho_S, cell)
        for i in range(count):
            value = z[cell + i]
            value += RELAXATION * (product[i] - (value - clip(value, 1)))
            z[cell + i] = value
            reflected[cell + i] = value - 2 * clip(value, 1)
        cell += count


cdef inline inlined _stay_near(Admm* admm, const double* near) noexcept nogil:
    """Add (dominant - S' diag(rho) S) @ near to the right side, which cancels the stand-in."""
    cdef Py_ssize_t j, k, stride = admm.sub.stride
    _add_rho_S(admm, near, -1, admm.reflected)
    for k in range(admm.sub.loss.n_scores):
        for j in range(stride):
            admm.rhs[k * stride + j] += admm.solve.dominant[j] * near[k * stride + j]


cdef inline double* _rebase(Admm* admm) noexcept nogil:
    """Take the last W as the base, and return what then stands for X'Y in the right side.

    Among collinear features Woodbury's identity loses digits that the gap needs. A correction
    tends to zero, and so does its error.
    """
    cdef Subproblem* sub = admm.sub
    cdef Py_ssize_t i, j, k
    copy(admm.base, sub.point, sub.cells)
    for k in range(sub.loss.n_scores):
        for j in range(sub.size):
            i = k * sub.stride + j
            admm.base_rhs[i] = sub.neg_grad[i] - sub.point[i] / admm.solve.reciprocal[j]
    return admm.base_rhs


cdef inline vectorised iterate(Admm* admm, Py_ssize_t count) noexcept nogil:
    """Run `count` iterations, leaving Q in the subproblem's coef and W in its point."""
    cdef Subproblem* sub = admm.sub
    cdef Py_ssize_t i, j, k, _, cells = sub.cells, stride = sub.stride
    cdef double* a = admm.state
    cdef double* z = a + cells
    cdef double* near = z + admm.row_cells
    cdef double* Q = sub.coef
    cdef double* W = sub.point
    cdef double* rhs = admm.rhs
    cdef double* rho = admm.member_rho
    cdef const double* correlations = sub.correlations if sub.has_grams else _rebase(admm)
    shrink(admm, a, Q)
    for i in range(admm.row_cells):
        admm.reflected[i] = z[i] - 2 * clip(z[i], 1)
    for _ in range(count):
        # 1. Solve for W (Eq. 9 to 11), given the slacks and their multipliers.
        for k in range(sub.loss.n_scores):
            for j in range(stride):
                i = k * stride + j
                rhs[i] = correlations[i] + rho[j] * (2 * Q[i] - a[i])
        if admm.row_cells:
            if not sub.has_grams:
                _stay_near(admm, near)
            _add_transposed(admm, admm.reflected, sub.penalties.lambda2, rhs)
        solve_w(&admm.solve, sub, rhs, W)
        if not sub.has_grams:
            add_scaled(W, 1, admm.base, cells)

        # 2. Update Q by shrinkage (Eq. 13), and with it U1.
        for i in range(cells):
            a[i] += RELAXATION * (W[i] - Q[i])
        shrink(admm, a, Q)

        # 3. Update R by soft thresholding (Eq. 15), and with it U2.
        if admm.row_cells:
            _step_rows(admm, W, z, admm.reflected)
            if not sub.has_grams:
                for i in range(cells):
                    near[i] += RELAXATION * (W[i] - near[i])


cdef inline void _share_l1(Admm* admm, Py_ssize_t j) noexcept nogil:
    """Choose the multipliers of a member's l1 term, and take them from its subgradient.

    An idle member sheds only what is above lambda1. More would load its neighbours outside the
    working set, and draw them in for nothing.
    """
    cdef Subproblem* sub = admm.sub
    cdef Py_ssize_t i, k
    cdef double bound = sub.penalties.lambda2 * admm.graph.l1[j], shed, part = 1
    cdef double over = -sub.penalties.lambda1 * sub.penalties.lambda1, along = 0, size = 0
    cdef bint idle = True
    for k in range(sub.loss.n_scores):
        i = k * sub.stride + j
        shed = clip(admm.subgrad[i], bound)
        over += admm.subgrad[i] * admm.subgrad[i]
        along += admm.subgrad[i] * shed
        size += shed * shed
        idle &= sub.coef[i] == 0
    if idle and over <= 0:
        part = 0
    elif idle and along * along > size * over:
        part = min(over / (along + sqrt(along * along - size * over)), 1.0)
    for k in range(sub.loss.n_scores):
        i = k * sub.stride + j
        shed = part * clip(admm.subgrad[i], bound)
        admm.subgrad[i] -= shed
        admm.l1_shares[i] = shed / bound


cdef inline vectorised full_objective(Admm* admm, double* W, double* out) noexcept nogil:
    cdef Subproblem* sub = admm.sub
    cdef Py_ssize_t i, j, k, count, cell = 0
    cdef double graph_term = 0
    if admm.row_cells:
        _to_lanes(admm, W)
    while cell < admm.row_cells:
        count = _multiply_tile(admm, admm.graph.forward, cell)
        for i in range(count):
            graph_term += abs(admm.product[i])
        cell += count
    for k in range(sub.loss.n_scores if admm.graph.has_l1 else 0):
        for j in range(sub.size):
            graph_term += admm.graph.l1[j] * abs(W[k * sub.stride + j])
    neg_grad_at(sub, W, admm.subgrad)
    out[0] = objective(sub, W, admm.subgrad) + sub.penalties.lambda2 * graph_term


cdef inline vectorised certify_iterate(Admm* admm) noexcept nogil:
    """Certify Q with the dual point of W. Leaves U2 / lambda2 in `reflected`."""
    cdef Subproblem* sub = admm.sub
    cdef Py_ssize_t i, j
    cdef double* z = admm.state + sub.cells
    cdef double value
    full_objective(admm, sub.coef, &value)
    neg_grad_at(sub, sub.point, sub.neg_grad)
    copy(admm.subgrad, sub.neg_grad, sub.cells)
    if admm.row_cells:
        for i in range(admm.row_cells):
            admm.reflected[i] = clip(z[i], 1)
        _add_transposed(admm, admm.reflected, -sub.penalties.lambda2, admm.subgrad)
    for j in range(sub.size if admm.graph.has_l1 else 0):
        if admm.graph.l1[j] > 0:
            _share_l1(admm, j)
    certify(sub, value, sub.point, sub.neg_grad, admm.subgrad)
