"""Choosing the working set: the features that the inner solvers may move.

A feature outside is a *violator* if its subgradient is longer than lambda1, as it would then
leave zero. The worst violators and near-violators are admitted, a limited number at a time.
"""
from libc.math cimport nextafter, sqrt

from fas.subproblem cimport Subproblem

cdef extern from *:
    # Shares of lambda1 above which a feature is likely to violate soon. Among collinear features
    # most that come near never do. With a graph term members cost more, and are never dropped.
    const double CANDIDATE "0.9"
    const double CANDIDATE_IF_COLLINEAR "0.98"
    const double CANDIDATE_WITH_GRAPH "1.0"
    const double CROWDED "0.9"  # with this share of its members selected, a set is far too small
    # Times sqrt(features * scores): as many as make their Gram matrix cost about one pass over X.
    const double FEWEST_ADMITTED "0.7"

cdef enum:
    CROWDED_GROWTH = 3  # newcomers per selected feature in a crowded set; otherwise one
    FEWEST_WITH_GRAPH = 32  # newcomers; each round there sets ADMM up anew

cdef enum Growth:
    NO_VIOLATORS  # and the set is unchanged
    ALL_ADMITTED
    SOME_LEFT_OUT


cdef inline double _kth_largest(double* values, Py_ssize_t count, Py_ssize_t k) noexcept nogil:
    """Quickselect; reorders the values."""
    cdef Py_ssize_t i, j, low = 0, high = count - 1
    cdef double pivot
    while low < high:
        pivot, i, j = values[k], low, high
        while i <= j:
            while values[i] > pivot:
                i += 1
            while values[j] < pivot:
                j -= 1
            if i <= j:
                values[i], values[j] = values[j], values[i]
                i += 1
                j -= 1
        if j < k:
            low = i
        if k < i:
            high = j
    return values[k]


cdef inline bint _is_selected(Subproblem* sub, const double* coef, Py_ssize_t j) noexcept nogil:
    cdef Py_ssize_t k
    for k in range(sub.loss.n_scores):
        if coef[k * sub.loss.X.n_columns + j] != 0:
            return True
    return False


cdef inline Growth choose_members(
    Subproblem* sub, const double* coef, const double* norms, bint may_drop, double* scratch
) noexcept nogil:
    """Update `is_member` from all features' weights and the `norms` of their subgradients.

    With a graph term no member is dropped: its neighbours' multipliers would bring it back.
    """
    cdef bint has_graph = sub.penalties.lambda2 > 0
    cdef double lambda1 = sub.penalties.lambda1
    cdef double share = CANDIDATE_IF_COLLINEAR if sub.is_collinear else CANDIDATE
    cdef double cut = (CANDIDATE_WITH_GRAPH if has_graph else share) * lambda1
    cdef Py_ssize_t i, j, room, candidates = 0, violators = 0, selected = 0
    cdef Py_ssize_t p = sub.loss.X.n_columns
    for j in range(p):
        if norms[j] > cut and not sub.is_member[j]:
            scratch[candidates] = norms[j]
            candidates += 1
            violators += norms[j] > lambda1
    if violators == 0 and sub.cells:
        return NO_VIOLATORS

    for i in range(sub.size):
        j = sub.members[i]
        if _is_selected(sub, coef, j):
            selected += 1
        elif may_drop and not has_graph and norms[j] < cut:
            sub.is_member[j] = False

    room = <int>CROWDED_GROWTH * selected if selected > CROWDED * sub.size else selected
    room = max(room, <Py_ssize_t>(FEWEST_ADMITTED * sqrt(p * sub.loss.n_scores)) + 1)
    if has_graph:
        room = max(room, <Py_ssize_t>FEWEST_WITH_GRAPH)
    if candidates > room and lambda1 > 0:
        cut = nextafter(_kth_largest(scratch, candidates, room - 1), 0)
    for j in range(p):
        sub.is_member[j] |= norms[j] > cut
    return SOME_LEFT_OUT if violators > room and lambda1 > 0 else ALL_ADMITTED
