"""ADMM to convergence: short runs of iterations, each followed by a gap and an Anderson step."""
from libc.math cimport INFINITY, sqrt

from core.dense cimport copy
from core.poll cimport count_flops
from core.simd cimport unaliased, vectorised
from fas.admm cimport Admm, allocate, certify_iterate, full_objective, iterate, warm_start
from fas.anderson cimport Anderson, extrapolate, last_result, next_change, record, restart
from fas.certificate cimport gap
from fas.graph_term cimport store_multipliers
from fas.prox cimport row_norms
from fas.rho cimport guess_rho, rebalance, review_rho, set_rho
from fas.subproblem cimport Subproblem, per_score

cdef enum:
    # Iterations per run. A gap and an Anderson step cost more when there are coupling rows.
    COUPLED_RUN = 8
    PLAIN_RUN = 3
    FIRST_REVIEW = 25  # iterations; later reviews grow further apart, so that rho settles
    TRACE_DECADES = 7  # cut-offs that `clear_traces` tries, each a tenth of the last
    MEMBER_OVERHEAD = 100  # what the other steps of an iteration cost, as rows of the W solve
    FLOPS_PER_ENTRY = 10  # of S, per lane and iteration

cdef extern from *:
    const double LARGEST_TRACE "1e-3"  # a feature that predicts more of ||Y|| is no trace
    const double ALLOWED_GROWTH "1.001"  # of a run's squared change, for rounding
    const double REVIEW_RATE "0.25"  # power of the imbalance that goes into rho; damps swings
    const double LAST_REVIEW_RATE "0.2"  # the same, for a review that serves the next problem


cdef inline vectorised _write_change(Admm* admm, unaliased change, double* squared) noexcept nogil:
    """How far the last run moved the state, and the squared norm of that."""
    cdef Py_ssize_t i
    cdef double total = 0
    for i in range(admm.length):
        change[i] = (admm.state[i] - admm.before[i]) * admm.metric[i]
        total += change[i] * change[i]
    squared[0] = total


cdef inline double _iteration_flops(Admm* admm) noexcept nogil:
    cdef Subproblem* sub = admm.sub
    cdef Py_ssize_t width = admm.graph.width
    cdef double entries = admm.graph.backward.starts[sub.size]
    cdef double depth = sub.size if sub.has_grams else 2 * sub.loss.X.n_rows
    return 2 * (depth + <int>MEMBER_OVERHEAD) * sub.cells + <int>FLOPS_PER_ENTRY * entries * width


cdef inline void clear_traces(Admm* admm) noexcept nogil:
    """Zero the faintest features, if that lowers the objective.

    A feature that only the graph term holds at zero tends to zero without ever reaching it.
    """
    cdef Subproblem* sub = admm.sub
    cdef double* trial = admm.rhs
    cdef double* effects = admm.scratch
    cdef double value, faint = LARGEST_TRACE * sqrt(sub.loss.sum_of_squares)
    cdef Py_ssize_t j, k, _, count, tried = 0
    row_norms(per_score(sub, sub.coef), effects)
    for _ in range(TRACE_DECADES):
        copy(trial, sub.coef, sub.cells)
        count = 0
        for j in range(sub.size):
            if 0 < effects[j] * sqrt(sub.loss.squared_norms[sub.members[j]]) < faint:
                count += 1
                for k in range(sub.loss.n_scores):
                    trial[k * sub.stride + j] = 0
        if count == 0:
            return
        value = INFINITY
        if count != tried:
            full_objective(admm, trial, &value)
        if value <= sub.certificate.objective:
            sub.certificate.objective = value
            copy(sub.coef, trial, sub.cells)
            return
        tried, faint = count, faint / 10


cdef inline Py_ssize_t run_admm(Admm* admm, double tolerance, Py_ssize_t max_iter) except -1 nogil:
    """Iterate until the gap is within `tolerance`, at most `max_iter` times; return how often.

    A run of iterations is a fixed-point map of the state. Anderson's method extrapolates that
    map, and rho is kept where the slacks and their multipliers move equally far.
    """
    cdef Subproblem* sub = admm.sub
    cdef Anderson* history = &admm.history
    cdef Py_ssize_t count, done = 0, reviewed = 0
    cdef double change, last_change = 0
    cdef bint mixed = False

    # 1. Choose rho, factorise, and build the state from the last solution.
    allocate(admm)
    guess_rho(admm)
    set_rho(admm)
    warm_start(admm)
    copy(admm.anchor, admm.state, admm.length)
    restart(sub.space, history, admm.length, admm.length)

    while True:
        # 2. Run a few iterations, and stop if the gap is small.
        count = min(<Py_ssize_t>(COUPLED_RUN if admm.row_cells else PLAIN_RUN), max_iter - done)
        copy(admm.before, admm.state, admm.length)
        iterate(admm, count)
        done += count
        count_flops(&sub.space.poll, count * _iteration_flops(admm))
        certify_iterate(admm)
        if not gap(&sub.certificate, sub.penalties) > tolerance or done >= max_iter:
            break

        # 3. Plain ADMM never moves further than the time before. Undo a mix that made it.
        _write_change(admm, next_change(history), &change)
        if mixed and change > ALLOWED_GROWTH * last_change:
            copy(admm.state, last_result(history), admm.length)
            history.count, mixed = 0, False
            continue
        record(history, admm.state)
        last_change = change

        # 4. Now and then, review rho. A new one is a new map, and makes the history useless.
        if done >= reviewed + max(<Py_ssize_t>FIRST_REVIEW, reviewed // 2):
            reviewed = done
            if rebalance(admm, REVIEW_RATE):
                history.count = 0

        # 5. Mix the last few runs into the start of the next.
        mixed = extrapolate(history, admm.state)

    # 6. Keep rho and the multipliers for the next working set or penalty.
    cdef double confidence = min(<double>(done - reviewed) / <int>FIRST_REVIEW, 1.0)
    review_rho(admm, LAST_REVIEW_RATE * confidence)
    if sub.penalties.lambda2 > 0:
        store_multipliers(admm.graph, sub, admm.reflected, admm.l1_shares)
    return done
