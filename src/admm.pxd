"""ADMM (Algorithm 1) on a subproblem, with W = Q and S W = R as its constraints.

Each slack variable and its multiplier are held as one sum, which the proximal step splits again:
a = Q + U1 / rho1 for the members, and z = (rho2 R + U2) / lambda2 for the coupling rows, so that
U2 = lambda2 * clip(z, 1). Each rho is scaled per constraint to be free of the columns' units.
"""
from libc.math cimport log, pow, sqrt
from libc.stdio cimport printf

from anderson cimport Anderson, extrapolate, last_result, next_change, record, restart
from certificate cimport gap
from dense cimport add_scaled, clear, copy, dot
from edges cimport multiply
from fusion cimport Fusion, store_multipliers
from knobs cimport KNOB, STAT
from prox cimport clip, shrink_rows, soft_threshold
from simd cimport unaliased, vectorised, vectorised_double
from subproblem cimport Subproblem, certify, objective, per_score, slope_at
from workspace cimport reserve, reserve_zeros, spend
from wsolve cimport WSolve, factor, solve_w

cdef struct Admm:
    Subproblem* sub
    Fusion* fusion
    double rho1, rho2
    double factored_rho1, factored_rho2, factored_ridge  # factored_rho1 is 0 if there is none
    double relaxation
    WSolve solve
    Anderson history
    Py_ssize_t row_cells, length

    double* state  # a, then z, then (without Gram matrices) the W that the next stays near
    double* before  # the state some iterations ago
    double* anchor  # the state when rho was last reviewed
    double* metric  # per cell of the state, the weight under which ADMM is a contraction
    # Per member
    double* member_rho
    double* group_bounds
    double* l1_bounds
    double* scratch
    double* right
    double* pull
    double* l1_shares
    double* lanes
    # Per coupling row
    double* row_rho
    double* gains  # per cell: its row's rho over lambda2
    double* product  # S @ W
    double* reflected  # what the rows add to the right side, before S.T


cdef inline void _apply(Admm* admm, const double* W) noexcept nogil:
    """product = S @ W"""
    cdef Py_ssize_t j, k, width = admm.fusion.width, stride = admm.sub.stride
    for k in range(admm.sub.loss.n_scores):
        for j in range(admm.sub.size):
            admm.lanes[j * width + k] = W[k * stride + j]
    multiply(&admm.fusion.forward, admm.lanes, width, admm.product)


cdef inline void _add_transposed(
    Admm* admm, const double* rows, double scale, unaliased out
) noexcept nogil:
    """out += scale * S.T @ rows"""
    cdef Py_ssize_t j, k, width = admm.fusion.width, stride = admm.sub.stride
    multiply(&admm.fusion.backward, rows, width, admm.lanes)
    for k in range(admm.sub.loss.n_scores):
        for j in range(admm.sub.size):
            out[k * stride + j] += scale * admm.lanes[j * width + k]


cdef inline void _shrink(Admm* admm, const double* a, double* Q) noexcept nogil:
    copy(Q, a, admm.sub.cells)
    if admm.fusion.has_l1:
        soft_threshold(per_score(admm.sub, Q), admm.l1_bounds)
    shrink_rows(per_score(admm.sub, Q), admm.group_bounds, admm.scratch)


cdef inline void _step_rows(
    Py_ssize_t count, double relaxation, const double* gains, const double* product,
    unaliased z, unaliased reflected,
) noexcept nogil:
    """Update R and U2 (Eq. 15 and 17)."""
    cdef Py_ssize_t i
    cdef double value
    for i in range(count):
        value = z[i] + relaxation * (gains[i] * product[i] - (z[i] - clip(z[i], 1)))
        z[i] = value
        reflected[i] = value - 2 * clip(value, 1)


cdef inline vectorised iterate(Admm* admm, Py_ssize_t count) noexcept nogil:
    """Run `count` iterations, leaving Q in the subproblem's coef and W in its point."""
    cdef Subproblem* sub = admm.sub
    cdef Py_ssize_t i, j, k, _, cells = sub.cells, stride = sub.stride
    cdef double* a = admm.state
    cdef double* z = a + cells
    cdef double* near = z + admm.row_cells
    cdef double* Q = sub.coef
    cdef double* W = sub.point
    cdef double* right = admm.right
    cdef double* rho = admm.member_rho
    cdef const double* target = sub.target
    cdef double relaxation = admm.relaxation
    _shrink(admm, a, Q)
    for i in range(admm.row_cells):
        admm.reflected[i] = z[i] - 2 * clip(z[i], 1)
    for _ in range(count):
        for k in range(sub.loss.n_scores):
            for j in range(stride):
                i = k * stride + j
                right[i] = target[i] + rho[j] * (2 * Q[i] - a[i])
        if admm.row_cells:
            if not sub.dense:
                _stay_near(admm, near)
            _add_transposed(admm, admm.reflected, sub.penalties.lambda2, right)
        solve_w(&admm.solve, sub, right, W)
        for i in range(cells):
            a[i] += relaxation * (W[i] - Q[i])
        _shrink(admm, a, Q)
        if admm.row_cells:
            _apply(admm, W)
            _step_rows(admm.row_cells, relaxation, admm.gains, admm.product, z, admm.reflected)
            if not sub.dense:
                for i in range(cells):
                    near[i] += relaxation * (W[i] - near[i])


cdef inline void _stay_near(Admm* admm, const double* near) noexcept nogil:
    """Add (dominant - S' diag(rho) S) @ near to the right side, which cancels the stand-in."""
    cdef Py_ssize_t i, j, k, stride = admm.sub.stride
    _apply(admm, near)
    for i in range(admm.row_cells):
        admm.reflected[i] -= admm.gains[i] * admm.product[i]
    for k in range(admm.sub.loss.n_scores):
        for j in range(stride):
            admm.right[k * stride + j] += admm.solve.dominant[j] * near[k * stride + j]


cdef inline vectorised_double _measure_gap(Admm* admm) noexcept nogil:
    """Certify Q with the dual point of W. Leaves U2 / lambda2 in `reflected`."""
    cdef Subproblem* sub = admm.sub
    cdef Fusion* fusion = admm.fusion
    cdef Py_ssize_t i, j, k
    cdef double lambda2 = sub.penalties.lambda2, graph_term = 0, bound, share
    cdef double* z = admm.state + sub.cells
    slope_at(sub, sub.coef, admm.pull)
    cdef double value = objective(sub, sub.coef, admm.pull)
    slope_at(sub, sub.point, sub.slope)
    copy(admm.pull, sub.slope, sub.cells)
    if admm.row_cells:
        _apply(admm, sub.coef)
        for i in range(admm.row_cells):
            graph_term += abs(admm.product[i])
            admm.reflected[i] = clip(z[i], 1)
        _add_transposed(admm, admm.reflected, -lambda2, admm.pull)
    if fusion.has_l1:
        for k in range(sub.loss.n_scores):
            for j in range(sub.size):
                i = k * sub.stride + j
                graph_term += fusion.l1[j] * abs(sub.coef[i])
                bound = lambda2 * fusion.l1[j]
                share = clip(admm.pull[i], bound)
                admm.pull[i] -= share
                admm.l1_shares[i] = share / bound if bound > 0 else 0
    certify(sub, value + lambda2 * graph_term, sub.point, sub.slope, admm.pull)
    return gap(&sub.certificate, sub.penalties)


cdef inline int _allocate(Admm* admm) except -1 nogil:
    cdef Subproblem* sub = admm.sub
    admm.row_cells = admm.fusion.forward.n_rows * admm.fusion.width
    admm.length = sub.cells + admm.row_cells + (0 if sub.dense or not admm.row_cells else sub.cells)
    reserve(sub.space, &admm.state, admm.length)
    reserve(sub.space, &admm.before, admm.length)
    reserve(sub.space, &admm.anchor, admm.length)
    reserve_zeros(sub.space, &admm.metric, admm.length)
    reserve_zeros(sub.space, &admm.member_rho, sub.stride)
    reserve(sub.space, &admm.group_bounds, sub.stride)
    reserve(sub.space, &admm.l1_bounds, sub.stride)
    reserve(sub.space, &admm.scratch, sub.stride)
    reserve(sub.space, &admm.right, sub.cells)
    reserve(sub.space, &admm.pull, sub.cells)
    reserve(sub.space, &admm.l1_shares, sub.cells)
    reserve_zeros(sub.space, &admm.lanes, sub.size * admm.fusion.width)
    reserve(sub.space, &admm.row_rho, admm.fusion.forward.n_rows)
    reserve(sub.space, &admm.gains, admm.row_cells)
    reserve(sub.space, &admm.product, admm.row_cells)
    return reserve(sub.space, &admm.reflected, admm.row_cells)


cdef inline void _spread_rho(Admm* admm) noexcept nogil:
    """Derive each constraint's rho and thresholds from rho1 and rho2."""
    cdef Subproblem* sub = admm.sub
    cdef Fusion* fusion = admm.fusion
    cdef const double* curvature = sub.loss.curvature
    cdef Py_ssize_t row, entry, j, k, width = fusion.width
    cdef double squares, value, lambda2 = sub.penalties.lambda2
    for j in range(sub.size):
        admm.member_rho[j] = admm.rho1 * curvature[sub.members[j]]
        admm.group_bounds[j] = sub.penalties.lambda1 / admm.member_rho[j]
        admm.l1_bounds[j] = lambda2 * fusion.l1[j] / admm.member_rho[j]
        value = sqrt(admm.member_rho[j])
        for k in range(sub.loss.n_scores):
            admm.metric[k * sub.stride + j] = value
    for row in range(fusion.forward.n_rows):
        squares = 0
        for entry in range(fusion.forward.starts[row], fusion.forward.starts[row + 1]):
            value = fusion.forward.values[entry]
            squares += value * value / curvature[sub.members[fusion.forward.columns[entry]]]
        admm.row_rho[row] = admm.rho2 / squares
        value = lambda2 / sqrt(admm.row_rho[row])
        for k in range(width):
            admm.gains[row * width + k] = admm.row_rho[row] / lambda2
            admm.metric[sub.cells + row * width + k] = value


cdef inline int _set_rho(Admm* admm) except -1 nogil:
    """Put rho1 and rho2 into effect, with a new factor unless the cached one has them."""
    cdef Subproblem* sub = admm.sub
    cdef Py_ssize_t j, k
    while True:
        _spread_rho(admm)
        if (admm.factored_rho1 == admm.rho1 and admm.factored_rho2 == admm.rho2
                and admm.factored_ridge == sub.penalties.ridge):
            break
        for j in range(sub.size):
            admm.scratch[j] = admm.member_rho[j] + sub.penalties.ridge
        admm.factored_rho1 = 0
        if factor(&admm.solve, sub, &admm.fusion.forward, admm.scratch, admm.row_rho):
            admm.factored_rho1, admm.factored_rho2 = admm.rho1, admm.rho2
            admm.factored_ridge = sub.penalties.ridge
            break
        admm.rho1 *= 100
        if not admm.rho1 < 1e12:
            with gil:
                raise ValueError("The data's values are too extreme to fit; rescale them.")
    if admm.length > sub.cells + admm.row_cells:
        for k in range(sub.loss.n_scores):
            for j in range(sub.size):
                admm.metric[sub.cells + admm.row_cells + k * sub.stride + j] = (
                    sqrt(admm.solve.dominant[j] / 2)
                )
    return restart(sub.space, &admm.history, <int>KNOB[2], admm.length, admm.length)


cdef inline void _warm_start(Admm* admm) noexcept nogil:
    """Build the state from the weights, their slope and the stored multipliers."""
    cdef Subproblem* sub = admm.sub
    cdef Fusion* fusion = admm.fusion
    cdef Py_ssize_t i, j, k, row, t = sub.loss.n_scores
    cdef double* a = admm.state
    cdef double* z = a + sub.cells
    copy(a, sub.slope, sub.cells)
    add_scaled(a, -sub.penalties.ridge, sub.coef, sub.cells)
    if admm.row_cells:
        clear(z, admm.row_cells)
        for row in range(fusion.forward.n_rows):
            copy(z + row * fusion.width, fusion.multipliers + fusion.coupling[row] * t, t)
        _add_transposed(admm, z, -sub.penalties.lambda2, a)
        _apply(admm, sub.coef)
        for i in range(admm.row_cells):
            z[i] += admm.gains[i] * admm.product[i]
        if not sub.dense:
            copy(z + admm.row_cells, sub.coef, sub.cells)
    for k in range(t):
        for j in range(sub.size):
            a[k * sub.stride + j] /= admm.member_rho[j]
    # What shrinkage would leave of U1 / rho1 is the part that is out of range.
    _shrink(admm, a, admm.pull)
    add_scaled(a, -1, admm.pull, sub.cells)
    add_scaled(a, 1, sub.coef, sub.cells)


cdef inline double _balanced(double rho, double primal, double dual) noexcept nogil:
    """A step towards the rho at which the slack and its multiplier would move equally far."""
    if not primal + dual > 0:
        return rho
    cdef double ratio = min(max(dual / (primal + 1e-300), 1 / KNOB[16]), KNOB[16])
    return min(max(rho * pow(ratio, KNOB[5]), 1e-7), 1e7)


cdef inline int _review_rho(Admm* admm) except -1 nogil:
    """Rebalance rho by the distances travelled since the last review."""
    cdef Subproblem* sub = admm.sub
    cdef Py_ssize_t i, cells = sub.cells
    cdef double* state = admm.state
    cdef double moved, total, primal = 0, dual = 0
    _shrink(admm, state, sub.coef)
    _shrink(admm, admm.anchor, admm.pull)
    for i in range(cells):
        moved = (sub.coef[i] - admm.pull[i]) * admm.metric[i]
        total = (state[i] - admm.anchor[i]) * admm.metric[i]
        primal += moved * moved
        dual += (total - moved) * (total - moved)
    cdef double rho1 = _balanced(admm.rho1, primal, KNOB[17] * dual)
    primal = dual = 0
    for i in range(cells, cells + admm.row_cells):
        moved = (clip(state[i], 1) - clip(admm.anchor[i], 1)) * admm.metric[i]
        total = (state[i] - admm.anchor[i]) * admm.metric[i]
        dual += moved * moved
        primal += (total - moved) * (total - moved)
    cdef double rho2 = _balanced(admm.rho2, primal, KNOB[18] * dual)
    cdef double up1 = rho1 / admm.rho1, up2 = rho2 / admm.rho2

    if max(abs(log(up1)), abs(log(up2))) > log(KNOB[6]):
        for i in range(cells):
            state[i] = sub.coef[i] + (state[i] - sub.coef[i]) / up1
        for i in range(cells, cells + admm.row_cells):
            state[i] = clip(state[i], 1) + (state[i] - clip(state[i], 1)) * up2
        admm.rho1, admm.rho2 = rho1, rho2
        _set_rho(admm)
    copy(admm.anchor, state, admm.length)
    return 0


cdef inline vectorised _write_change(Admm* admm, unaliased change) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(admm.length):
        change[i] = (admm.state[i] - admm.before[i]) * admm.metric[i]


cdef inline void _first_rho(Admm* admm) noexcept nogil:
    cdef Subproblem* sub = admm.sub
    cdef Py_ssize_t j, k
    cdef double longest = 0, squares, reach = 0
    for j in range(sub.size):
        squares = 0
        for k in range(sub.loss.n_scores):
            squares += sub.target[k * sub.stride + j] ** 2
        longest = max(longest, sqrt(squares))
    for j in range(admm.fusion.backward.starts[sub.size]):
        reach += abs(admm.fusion.backward.values[j])
    cdef double l1 = 0
    for j in range(sub.size):
        l1 += admm.fusion.l1[j] / sub.size
    admm.rho1 = max(KNOB[8] * min((sub.penalties.lambda1 + sub.penalties.lambda2 * l1) / (longest + 1e-300), 1.0), 1e-7)
    admm.rho2 = min(max(KNOB[9] * sub.penalties.lambda2 * reach / (longest + 1e-300) / max(admm.fusion.forward.n_rows, 1), 1e-7), 1e3)


cdef inline Py_ssize_t run_admm(Admm* admm, double tolerance, Py_ssize_t most) except -1 nogil:
    """Iterate until the gap is within `tolerance`, at most `most` times; return how often."""
    cdef Subproblem* sub = admm.sub
    cdef Anderson* history = &admm.history
    cdef Py_ssize_t count, done = 0, steps = 0, review = <int>KNOB[7]
    cdef double change, last_change = 0, g
    cdef bint mixed = False
    _allocate(admm)
    if admm.rho1 == 0 or KNOB[20] and admm.factored_rho1 == 0:
        _first_rho(admm)
    admm.relaxation = KNOB[4]
    _set_rho(admm)
    _warm_start(admm)
    copy(admm.anchor, admm.state, admm.length)

    while True:
        count = min(<int>KNOB[3], most - done)
        copy(admm.before, admm.state, admm.length)
        iterate(admm, count)
        done += count
        steps += 1
        STAT[4] += count * (sub.size * sub.cells / 12.0 + 2 * admm.fusion.backward.starts[sub.size] * 2 + 10 * sub.cells)
        spend(sub.space, 4.0 * count * (sub.cells * min(sub.size, sub.loss.X.n_rows) + 10 * admm.fusion.backward.starts[sub.size]))
        if steps % <int>KNOB[10] == 0 or done >= most:
            g = _measure_gap(admm)
            if KNOB[39] > 1:
                printf("    it %d gap %.2e rho %.3g %.3g\n", <int>done, g / sub.loss.energy * 2, admm.rho1, admm.rho2)
            if g <= tolerance or done >= most:
                break
        if history.depth > 1:
            _write_change(admm, next_change(history))
            if mixed and dot(next_change(history), next_change(history), admm.length) > KNOB[11] * last_change:
                copy(admm.state, last_result(history), admm.length)
                history.count = 0
                mixed = False
                STAT[5] += 1
                continue
            last_change = record(history, admm.state)
        if done >= review:
            review = done + max(<int>KNOB[7], <int>(done * KNOB[21]))
            _review_rho(admm)
        mixed = history.depth > 1 and extrapolate(history, admm.state)

    if sub.penalties.lambda2 > 0:
        store_multipliers(admm.fusion, sub, admm.reflected, admm.l1_shares)
    return done
