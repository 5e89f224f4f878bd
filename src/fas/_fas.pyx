"""The FAS-MTFL solvers. They minimise, over standardised weights W,

    loss(W) + lambda1 * sum_j ||W[j]|| + lambda2 * ||S @ W||_1 + ridge / 2 * ||W||^2

until the duality gap of the whole problem is small. `Solver` works on a growing set of features;
`DualSolver`, for a ridge term on wide data, in the space of the subjects.
"""
cimport cython
from cpython.ref cimport PyObject
from libc.math cimport INFINITY, NAN, isfinite

from core.dense cimport Vectors, copy
from core.matrix cimport view_matrix
from core.nonzero cimport view_runs
from core.poll cimport Poll
from fas.admm cimport Admm
from fas.admm_loop cimport clear_traces, run_admm
from fas.cache cimport full_neg_grad
from fas.certificate cimport Penalties, count_subgrad, gap, is_certified
from fas.descent cimport Descent, descend
from fas.dual cimport Dual, solve_dual, start_dual, start_dual_from
from fas.edges cimport Sparse, lane_count, view_sparse
from fas.graph_term cimport (
    GraphTerm, measure_subgrads, restrict_graph_term, start_graph_term, write_subgrads,
)
from fas.loss cimport Loss
from fas.prox cimport row_norms
from fas.stand_in cimport StandIn, certify_true_loss, move_stand_in, start_stand_in, true_neg_grad
from fas.subproblem cimport Subproblem, certify, per_score, restrict_loss, take
from fas.working_set cimport NO_VIOLATORS, SOME_LEFT_OUT, Growth, choose_members
from fas.workspace cimport Workspace, release, reserve, reserve_zeros

cdef enum:
    ROUNDS_THAT_DROP = 20  # after these the working set only grows, so that it must settle
    STAND_IN_ROUNDS = 40  # after these, the patterns' own Gram matrices are the quicker way

cdef extern from *:
    const double FLOPS_PER_POLL "2e8"  # a small fraction of a second
    # Shares of the last gap at which an inner solve stops. The likelier the working set is to
    # change again, the less it is worth solving well.
    const double SHARE_IF_LEFT_OUT "0.3"
    const double SHARE_IF_ADMITTED "0.1"
    const double SHARE_IF_ADMITTED_WITH_GRAPH "0.03"  # the multipliers guide the next choice
    const double SHARE_OF_TOLERANCE "0.9"  # leaves the rest to the features outside
    const double START_GAP "0.05"  # of ||Y||^2: how far another problem's solution is taken to be
    # With a stand-in, the next round moves the problem anyway.
    const double SHARE_WITH_STAND_IN "0.1"
    const double SHARE_OF_TOLERANCE_WITH_STAND_IN "0.5"


cdef _check_shape(name, array, expected):
    if array.shape != expected:
        raise ValueError(f"{name} has shape {array.shape}, not {expected}.")


@cython.final
cdef class SquaredError:
    """Holds the arrays of a `Loss`, which are read in place.

    X may be row- or column-major; any other that is not row-major is refused. `nonzero` is None,
    or the arrays of `Runs`.
    """

    cdef Loss loss
    # These own the memory that it points into.
    cdef object X, nonzero
    cdef const double[::1] mean, factor, squared_norms
    cdef const double[:, ::1] correlations, roots
    cdef const double[:, :, ::1] basis, grams
    cdef const int[::1] pattern

    def __cinit__(
        self, *, X, nonzero, mean, factor, squared_norms, correlations, double sum_of_squares,
        pattern, roots, basis, grams,
    ):
        cdef Loss* loss = &self.loss
        self.X, self.mean, self.factor, self.squared_norms = X, mean, factor, squared_norms
        self.correlations, self.pattern = correlations, pattern
        self.roots, self.basis, self.grams = roots, basis, grams

        view_matrix(X, &loss.X)
        n_rows, n_columns, n_patterns = loss.X.n_rows, loss.X.n_columns, self.basis.shape[0]
        _check_shape("mean", mean, (n_columns,))
        _check_shape("factor", factor, (n_columns,))
        _check_shape("squared_norms", squared_norms, (n_columns,))
        _check_shape("correlations", correlations, (len(pattern), n_columns))
        _check_shape("roots", roots, (n_patterns, n_rows))
        _check_shape("basis", basis, (n_patterns, self.basis.shape[1], n_rows))
        if grams is not None:
            _check_shape("grams", grams, (n_patterns, n_columns, n_columns))
            loss.grams = &self.grams[0, 0, 0]
        if nonzero is not None:
            self.nonzero = tuple(nonzero)
            _check_shape("starts", self.nonzero[0], (n_rows + 1,))
            loss.nonzero = view_runs(self.nonzero)

        loss.mean, loss.factor = &self.mean[0], &self.factor[0]
        loss.squared_norms = &self.squared_norms[0]
        loss.correlations, loss.sum_of_squares = &self.correlations[0, 0], sum_of_squares
        loss.n_scores, loss.pattern = self.pattern.shape[0], &self.pattern[0]
        loss.n_patterns, loss.n_basis = self.basis.shape[0], self.basis.shape[1]
        loss.roots, loss.basis = &self.roots[0, 0], &self.basis[0, 0, 0]


cdef class _Worker:
    """Solves one problem at any penalties, each time from the last solution. One thread each."""

    cdef SquaredError error
    cdef object require_memory, poll
    cdef Workspace space
    cdef Py_ssize_t p, t

    def __cinit__(self, SquaredError error not None, require_memory, poll, *others):
        self.error, self.require_memory, self.poll = error, require_memory, poll
        self.p, self.t = error.loss.X.n_columns, error.loss.n_scores
        self.space.require_memory = <PyObject*>require_memory
        self.space.poll = Poll(<PyObject*>poll, FLOPS_PER_POLL, 0)

    def __dealloc__(self):
        release(&self.space)


@cython.final
cdef class DualSolver(_Worker):
    """For penalties with a ridge and no graph term. Its methods are those of `Solver`."""

    cdef Dual dual

    def __cinit__(self, SquaredError error not None, require_memory, poll):
        self.dual.space, self.dual.loss = &self.space, &error.loss
        start_dual(&self.dual)

    def start_from(self, const double[:, ::1] coef):
        with nogil:
            start_dual_from(&self.dual, &coef[0, 0])

    def solve(
        self, const double[:, ::1] penalties, double tolerance, Py_ssize_t max_iter,
        double[:, :, ::1] coefs, double[::1] gaps, Py_ssize_t[::1] iterations,
    ):
        cdef Py_ssize_t i
        with nogil:
            for i in range(penalties.shape[0]):
                self.dual.penalties = Penalties(penalties[i, 0], 0, penalties[i, 2])
                iterations[i] = solve_dual(
                    &self.dual, tolerance, max_iter, &coefs[i, 0, 0], &gaps[i]
                )


@cython.final
cdef class Solver(_Worker):
    """For any penalties. `operator` is None, or has S as sparse `rows` and `columns`."""

    # These own the memory that the structs point into.
    cdef object sparse_rows, sparse_columns
    cdef SquaredError pooled
    cdef const double[::1] shares, weights
    cdef const double[:, :, ::1] loadings

    cdef Sparse S, by_feature
    cdef Subproblem sub
    cdef GraphTerm graph
    cdef Descent descent
    cdef Admm admm
    cdef StandIn stand_in
    cdef bint has_stand_in, graph_is_stale
    cdef double start_gap
    cdef double* coef  # (scores, columns)
    cdef double* neg_grad  # (scores, columns), at the dual point
    cdef double* subgrads  # the same, less the graph term's part; only for a stand-in
    cdef double* subgrad_norms  # per feature
    cdef double* scratch

    def __cinit__(self, SquaredError error not None, require_memory, poll, operator):
        self.sub.space, self.sub.loss = &self.space, &error.loss
        self.admm.sub, self.admm.graph = &self.sub, &self.graph
        self.graph.width = lane_count(self.t)
        if operator is not None:
            self.sparse_rows, self.sparse_columns = tuple(operator.rows), tuple(operator.columns)
            self.S = view_sparse(self.sparse_rows)
            self.by_feature = view_sparse(self.sparse_columns)
            self.graph.S, self.graph.by_feature = &self.S, &self.by_feature
            start_graph_term(&self.graph, &self.sub)
        reserve_zeros(&self.space, &self.coef, self.t * self.p)
        reserve(&self.space, &self.neg_grad, self.t * self.p)
        reserve(&self.space, &self.subgrad_norms, self.p)
        reserve(&self.space, &self.scratch, self.p)
        reserve_zeros(&self.space, &self.sub.is_member, self.p)
        reserve(&self.space, &self.sub.members, self.p)
        copy(self.neg_grad, error.loss.correlations, self.t * self.p)

    def use_stand_in(self, SquaredError pooled not None, shares, weights, loadings):
        """Before the first solve: work on `pooled`. The arrays are those of `StandIn`."""
        cdef Loss* loss = &self.error.loss
        _check_shape("shares", shares, (self.t,))
        _check_shape("weights", weights, (loss.X.n_rows,))
        self.pooled, self.shares, self.weights = pooled, shares, weights
        if pooled.loss.grams != NULL:
            _check_shape("loadings", loadings, (loss.n_patterns + 1, loss.n_basis, self.p))
            if loss.X.by_column:
                raise ValueError("A stand-in with Gram matrices needs a row-major X.")
            self.loadings = loadings
            self.stand_in.loadings = &self.loadings[0, 0, 0]
        self.stand_in.loss, self.stand_in.true_loss = pooled.loss, loss
        self.stand_in.shares, self.stand_in.weights = &self.shares[0], &self.weights[0]
        self.sub.loss, self.has_stand_in = &self.stand_in.loss, True
        start_stand_in(&self.stand_in, &self.sub)
        reserve(&self.space, &self.subgrads, self.t * self.p)

    def start_from(self, const double[:, ::1] coef):
        """Begin the first solve at these (scores, columns) weights."""
        cdef Py_ssize_t j, k
        for j in range(self.p):
            for k in range(self.t):
                if coef[k, j] != 0 and self.error.loss.factor[j] != 0:
                    self.coef[k * self.p + j] = coef[k, j]
                    self.sub.is_member[j] = True
        self._restrict()
        take(&self.sub, &self.sub.point, self.coef)
        self._update_neg_grad()
        self.start_gap = START_GAP * self.error.loss.sum_of_squares

    def solve(
        self, const double[:, ::1] penalties, double tolerance, Py_ssize_t max_iter,
        double[:, :, ::1] coefs, double[::1] gaps, Py_ssize_t[::1] iterations,
    ):
        """Solve at each (lambda1, lambda2, ridge) in turn, filling the last three arguments.

        Gaps are absolute. One that is only a guess is NaN once it is within the tolerance.
        """
        cdef Py_ssize_t i
        cdef Penalties* current = &self.sub.penalties
        with nogil:
            for i in range(penalties.shape[0]):
                self.graph_is_stale |= (current.lambda2 > 0) != (penalties[i, 1] > 0)
                current[0] = Penalties(penalties[i, 0], penalties[i, 1], penalties[i, 2])
                if self.graph.S == NULL:
                    current.lambda2 = 0
                iterations[i] = self._solve(tolerance, max_iter, &gaps[i])
                if gaps[i] <= tolerance and not is_certified(current[0]):
                    gaps[i] = NAN
                copy(&coefs[i, 0, 0], self.coef, self.t * self.p)

    cdef Py_ssize_t _solve(
        self, double tolerance, Py_ssize_t max_iter, double* whole_gap
    ) except -1 nogil:
        """Solve at the current penalties; write the gap, and return the inner iterations.

        A feature stays at zero while its subgradient is no longer than lambda1, and most do. So
        each round solves for a working set with the others held at zero, and then checks them
        in one pass over X. The duality gap of the whole problem decides when to stop.
        """
        cdef Py_ssize_t done = 0, rounds = 0
        cdef double inner_tolerance
        cdef Growth growth
        self._measure_subgrads()
        whole_gap[0] = max(self._rough_gap(), self.start_gap)
        self.start_gap = 0
        while True:
            # 1. Admit the worst violators to the working set, and drop idle members.
            growth = choose_members(
                &self.sub, self.coef, self.subgrad_norms, rounds < ROUNDS_THAT_DROP, self.scratch
            )
            if growth != NO_VIOLATORS:
                self._restrict()

            # 2. Solve for the members, only as well as this round deserves.
            inner_tolerance = self._inner_tolerance(growth, whole_gap[0], tolerance)
            done += self._solve_members(inner_tolerance, tolerance, max_iter - done)
            rounds += 1

            # 3. Compute every feature's subgradient at the new dual point.
            self._update_neg_grad()
            self._measure_subgrads()
            if self.has_stand_in:
                self._certify_true_loss()

            # 4. Stop if the gap of the whole problem is small.
            whole_gap[0] = self._whole_gap()
            if whole_gap[0] <= tolerance or done >= max_iter:
                return done
            if not isfinite(whole_gap[0]):
                whole_gap[0] = INFINITY
                return done
            if self.has_stand_in and rounds >= STAND_IN_ROUNDS:
                self._drop_stand_in()

    cdef double _inner_tolerance(self, Growth growth, double last, double tolerance) noexcept nogil:
        if not self.has_stand_in:
            return max(self._gap_share(growth) * last, SHARE_OF_TOLERANCE * tolerance)
        return max(
            max(self._gap_share(growth), SHARE_WITH_STAND_IN) * last,
            SHARE_OF_TOLERANCE_WITH_STAND_IN * tolerance,
        )

    cdef double _gap_share(self, Growth growth) noexcept nogil:
        if growth == NO_VIOLATORS:
            return 0
        if growth == SOME_LEFT_OUT:
            return SHARE_IF_LEFT_OUT
        if self.sub.penalties.lambda2 > 0:
            return SHARE_IF_ADMITTED_WITH_GRAPH
        return SHARE_IF_ADMITTED

    cdef int _measure_subgrads(self) except -1 nogil:
        if self.sub.penalties.lambda2 > 0:
            return measure_subgrads(&self.graph, &self.sub, self.neg_grad, self.subgrad_norms)
        row_norms(Vectors(self.neg_grad, self.t, self.p, self.p), self.subgrad_norms)
        return 0

    cdef double _rough_gap(self) noexcept nogil:
        """The fall in the objective if each violator moved alone: a scale for the first round."""
        cdef Py_ssize_t j
        cdef double excess, total = 0
        cdef const double* squared_norms = self.error.loss.squared_norms
        for j in range(self.p):
            excess = self.subgrad_norms[j] - self.sub.penalties.lambda1
            if excess > 0 and not self.sub.is_member[j]:
                total += excess * excess / (squared_norms[j] + self.sub.penalties.ridge)
        return min(total, self.error.loss.sum_of_squares) / 2

    cdef double _whole_gap(self) noexcept nogil:
        """Extend the subproblem's certificate to the features outside, whose weights are zero."""
        cdef Py_ssize_t j
        cdef double norm
        for j in range(self.p):
            norm = self.subgrad_norms[j]
            if norm > self.sub.penalties.lambda1 and not self.sub.is_member[j]:
                count_subgrad(&self.sub.certificate, self.sub.penalties, norm, norm)
        return gap(&self.sub.certificate, self.sub.penalties)

    cdef int _restrict(self) except -1 nogil:
        cdef Py_ssize_t j
        self.sub.size = 0
        for j in range(self.p):
            if self.sub.is_member[j]:
                self.sub.members[self.sub.size] = j
                self.sub.size += 1
        self.graph_is_stale = True
        return restrict_loss(&self.sub)

    cdef Py_ssize_t _solve_members(
        self, double inner_tolerance, double tolerance, Py_ssize_t max_iter
    ) except -1 nogil:
        """Use coordinate descent where it applies, and ADMM if not or if descent gives up."""
        cdef Subproblem* sub = &self.sub
        cdef Py_ssize_t i, k, done = 0
        take(sub, &sub.coef, self.coef)
        take(sub, &sub.neg_grad, self.neg_grad)
        if self.has_stand_in:
            move_stand_in(&self.stand_in, sub)
        if sub.size == 0:
            certify(sub, sub.loss.sum_of_squares / 2, sub.coef, sub.neg_grad, sub.neg_grad)
            return 1
        if sub.has_grams and sub.penalties.lambda2 == 0 and sub.penalties.lambda1 > 0:
            done = descend(&self.descent, sub, inner_tolerance, max_iter)
            sub.is_collinear = gap(&sub.certificate, sub.penalties) > inner_tolerance
        if done == 0 or done < max_iter and gap(&sub.certificate, sub.penalties) > inner_tolerance:
            if self.graph_is_stale:
                restrict_graph_term(&self.graph, sub)
                self.admm.is_factored = False
                self.graph_is_stale = False
            done += run_admm(&self.admm, inner_tolerance, max_iter - done)
            if sub.penalties.lambda2 > 0 and gap(&sub.certificate, sub.penalties) <= tolerance:
                clear_traces(&self.admm)
        for k in range(self.t):
            for i in range(sub.size):
                self.coef[k * self.p + sub.members[i]] = sub.coef[k * sub.stride + i]
        return done

    cdef int _update_neg_grad(self) except -1 nogil:
        cdef Subproblem* sub = &self.sub
        cdef Vectors out = Vectors(self.neg_grad, self.t, self.p, self.p)
        if self.has_stand_in:
            return true_neg_grad(&self.stand_in, sub, out)
        return full_neg_grad(
            &self.space, sub.loss, &sub.cache, sub.members, sub.places, per_score(sub, sub.point),
            out,
        )

    cdef int _certify_true_loss(self) except -1 nogil:
        cdef double* subgrads = self.neg_grad
        if self.sub.penalties.lambda2 > 0:
            subgrads = self.subgrads
            write_subgrads(&self.graph, &self.sub, subgrads)
        return certify_true_loss(&self.stand_in, &self.sub, self.neg_grad, subgrads)

    cdef int _drop_stand_in(self) except -1 nogil:
        self.sub.loss, self.has_stand_in = &self.error.loss, False
        self.sub.cache.n_gram_rows = self.sub.cache.gram_stride = 0
        return self._restrict()
