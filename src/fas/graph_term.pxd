"""The graph term around a working set.

A row of S that touches two or more members couples them. One that touches a single member is an
l1 penalty on it. One that touches none is *free*: its multiplier can be anything in range, and
is used to show that the features outside may stay at zero.
"""
from libc.math cimport copysign, sqrt

from core.limits cimport VERY_LARGE
from core.poll cimport count_flops
from fas.edges cimport Sparse, multiply, transpose
from fas.prox cimport clip
from fas.subproblem cimport Subproblem
from fas.workspace cimport Workspace, reserve, reserve_zeros

cdef enum:
    MAX_SWEEPS = 40  # over the free rows; what still violates then joins the working set

cdef extern from *:
    const double OVER_RELAXATION "1.5"  # of the step on a free multiplier; any below 2 converges
    const double GOAL "0.9"  # share of lambda1: gets below it in a few sweeps, not in the limit
    const double STALLED "0.9"  # a sweep that leaves this share of the excess is the last
    const double FLOPS_PER_ROW "200.0"  # per score: a rough cost, for polling

cdef struct GraphTerm:
    const Sparse* S
    const Sparse* by_feature  # S.T
    double* multipliers  # (rows of S, width), as shares of lambda2
    int* roles  # per row of S: 0 if free, -1 if it has one member, else its local row plus one
    int* touched  # the rows that are not free
    Py_ssize_t n_touched

    Py_ssize_t width  # lanes per local row
    int* coupling  # the row of S behind each local row
    Sparse forward  # the coupling rows, on the members
    Sparse backward  # forward.T
    double* l1  # per member, the summed magnitudes of the rows that touch only it
    bint has_l1

    double* subgrads  # (columns, width)
    double* steps
    int* visits  # per row of S, the last sweep that moved it
    int sweep


cdef inline int _size(
    Workspace* space, Sparse* S, Py_ssize_t n_rows, Py_ssize_t entries
) except -1 nogil:
    S.n_rows = n_rows
    reserve(space, &S.starts, n_rows + 1)
    reserve(space, &S.columns, entries)
    return reserve(space, &S.values, entries)


cdef inline int start_graph_term(GraphTerm* graph, Subproblem* sub) except -1 nogil:
    cdef Py_ssize_t t = sub.loss.n_scores, n_rows = graph.S.n_rows
    reserve_zeros(sub.space, &graph.multipliers, n_rows * graph.width)
    reserve_zeros(sub.space, &graph.roles, n_rows)
    reserve_zeros(sub.space, &graph.visits, n_rows)
    reserve(sub.space, &graph.touched, n_rows)
    reserve(sub.space, &graph.steps, t)
    return reserve(sub.space, &graph.subgrads, sub.loss.X.n_columns * graph.width)


cdef inline int _assign_roles(GraphTerm* graph, Subproblem* sub) except -1 nogil:
    """Number the coupling rows, and make room for them."""
    cdef const Sparse* rows_of = graph.by_feature
    cdef Py_ssize_t i, entry, row, count = 0, entries = 0
    for i in range(graph.n_touched):
        graph.roles[graph.touched[i]] = 0
    graph.n_touched = 0
    for i in range(sub.size if sub.penalties.lambda2 > 0 else 0):
        for entry in range(rows_of.starts[sub.members[i]], rows_of.starts[sub.members[i] + 1]):
            row = rows_of.columns[entry]
            if graph.roles[row] == 0:
                graph.touched[graph.n_touched] = row
                graph.n_touched += 1
            graph.roles[row] -= 1
    reserve(sub.space, &graph.coupling, graph.n_touched)
    for i in range(graph.n_touched):
        row = graph.touched[i]
        if graph.roles[row] < -1:
            entries -= graph.roles[row]
            graph.coupling[count] = row
            count += 1
            graph.roles[row] = count
    _size(sub.space, &graph.forward, count, entries)
    return _size(sub.space, &graph.backward, sub.size, entries)


cdef inline int restrict_graph_term(GraphTerm* graph, Subproblem* sub) except -1 nogil:
    """Split the rows of S by how many members they touch. With lambda2 at zero there are none."""
    cdef const Sparse* rows_of = graph.by_feature
    cdef Sparse* backward = &graph.backward
    cdef Py_ssize_t i, entry, role, entries = 0
    _assign_roles(graph, sub)
    reserve_zeros(sub.space, &graph.l1, sub.stride)
    graph.has_l1 = graph.n_touched > graph.forward.n_rows
    backward.starts[0] = 0
    for i in range(sub.size):
        if graph.n_touched:
            for entry in range(rows_of.starts[sub.members[i]], rows_of.starts[sub.members[i] + 1]):
                role = graph.roles[rows_of.columns[entry]]
                if role < 0:
                    graph.l1[i] += abs(rows_of.values[entry])
                else:
                    backward.columns[entries] = role - 1
                    backward.values[entries] = rows_of.values[entry]
                    entries += 1
        backward.starts[i + 1] = entries
    transpose(backward, &graph.forward)
    graph.forward.pairs = entries == 2 * graph.forward.n_rows
    return 0


cdef inline void store_multipliers(
    GraphTerm* graph, Subproblem* sub, const double* coupled, const double* l1_shares
) noexcept nogil:
    """Keep the multipliers of the coupling rows, and deal each l1 term's out to its rows."""
    cdef const Sparse* rows_of = graph.by_feature
    cdef Py_ssize_t i, k, entry, row, t = sub.loss.n_scores, width = graph.width
    cdef double sign
    for i in range(graph.forward.n_rows):
        for k in range(t):
            graph.multipliers[graph.coupling[i] * width + k] = coupled[i * width + k]
    for i in range(sub.size):
        if graph.l1[i] == 0:
            continue
        for entry in range(rows_of.starts[sub.members[i]], rows_of.starts[sub.members[i] + 1]):
            row = rows_of.columns[entry]
            if graph.roles[row] < 0:
                sign = copysign(1, rows_of.values[entry])
                for k in range(t):
                    graph.multipliers[row * width + k] = sign * l1_shares[k * sub.stride + i]


cdef inline double _norm(const double* values, Py_ssize_t count) noexcept nogil:
    cdef double total = 0
    cdef Py_ssize_t k
    for k in range(count):
        total += values[k] * values[k]
    return sqrt(total)


cdef inline void _relax_row(
    GraphTerm* graph, Py_ssize_t row, Py_ssize_t t, double lambda2, double goal, double* norms
) noexcept nogil:
    """One over-relaxed gradient step on the summed squares of the norms' excess over `goal`."""
    cdef const Sparse* S = graph.S
    cdef double* steps = graph.steps
    cdef double* multiplier = graph.multipliers + row * graph.width
    cdef double share, before, squares = 0, moved = 0
    cdef Py_ssize_t entry, j, k
    for k in range(t):
        steps[k] = 0
    for entry in range(S.starts[row], S.starts[row + 1]):
        j = S.columns[entry]
        squares += S.values[entry] * S.values[entry]
        if norms[j] > goal:
            share = S.values[entry] * (1 - goal / norms[j])
            for k in range(t):
                steps[k] += share * graph.subgrads[j * graph.width + k]
    share = OVER_RELAXATION / (lambda2 * squares)
    for k in range(t):
        before = multiplier[k]
        multiplier[k] = clip(before + share * steps[k], 1)
        steps[k] = lambda2 * (multiplier[k] - before)
        moved += abs(steps[k])
    if moved == 0:
        return
    for entry in range(S.starts[row], S.starts[row + 1]):
        j = S.columns[entry]
        for k in range(t):
            graph.subgrads[j * graph.width + k] -= S.values[entry] * steps[k]
        norms[j] = _norm(graph.subgrads + j * graph.width, t)


cdef inline int _relax(GraphTerm* graph, Subproblem* sub, double* norms) except -1 nogil:
    """Move the free multipliers to shorten the subgradients outside, while that pays."""
    cdef const Sparse* rows_of = graph.by_feature
    cdef Py_ssize_t j, entry, row, n_rows, _, p = sub.loss.X.n_columns, t = sub.loss.n_scores
    cdef double lambda1 = sub.penalties.lambda1, goal = GOAL * lambda1
    cdef double excess, before = VERY_LARGE
    for _ in range(MAX_SWEEPS):
        excess = 0
        for j in range(p):
            if norms[j] > lambda1 and not sub.is_member[j]:
                excess += norms[j] - lambda1
        if excess == 0 or excess > STALLED * before:
            break
        before = excess
        graph.sweep += 1
        for j in range(p):
            if norms[j] <= lambda1 or sub.is_member[j]:
                continue
            for entry in range(rows_of.starts[j], rows_of.starts[j + 1]):
                row = rows_of.columns[entry]
                if graph.roles[row] == 0 and graph.visits[row] != graph.sweep:
                    graph.visits[row] = graph.sweep
                    _relax_row(graph, row, t, sub.penalties.lambda2, goal, norms)
            n_rows = rows_of.starts[j + 1] - rows_of.starts[j]
            count_flops(&sub.space.poll, FLOPS_PER_ROW * t * n_rows)
    return 0


cdef inline int measure_subgrads(
    GraphTerm* graph, Subproblem* sub, const double* neg_grad, double* norms
) except -1 nogil:
    """Every feature's subgradient norm, with the free multipliers chosen to keep it short."""
    cdef Py_ssize_t j, k, p = sub.loss.X.n_columns, t = sub.loss.n_scores
    cdef double* subgrad
    multiply(graph.by_feature, graph.multipliers, graph.width, graph.subgrads)
    for j in range(p):
        subgrad = graph.subgrads + j * graph.width
        for k in range(t):
            subgrad[k] = neg_grad[k * p + j] - sub.penalties.lambda2 * subgrad[k]
        norms[j] = _norm(subgrad, t)
    return _relax(graph, sub, norms)


cdef inline void write_subgrads(GraphTerm* graph, Subproblem* sub, double* out) noexcept nogil:
    """Put the members' subgradients, as last measured, in a (scores, columns) array."""
    cdef Py_ssize_t i, j, k
    for i in range(sub.size):
        j = sub.members[i]
        for k in range(sub.loss.n_scores):
            out[k * sub.loss.X.n_columns + j] = graph.subgrads[j * graph.width + k]
