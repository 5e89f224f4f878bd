"""Maximises the evidence of scores that share one prior variance per basis function.

    sum over scores of log N(y | 0, noise * I + basis @ diag(variances) @ basis.T)

Each round rebuilds the posterior from a Cholesky factor, surveys every basis, and then makes
many cheap moves inside a working set: the active bases and the most promising others.
"""
cimport cython
from libc.math cimport INFINITY, M_PI, log
from libc.string cimport memcpy, memset

import numpy as np

from blas cimport cholesky, gemm, invert_lower, multiply_lower, square_lower, syrk
from rvm_coordinate cimport Coordinate, best_variance
from rvm_tableau cimport PENDING, Bases, Tableau, most_gainful, move, next_move, survey
from simd cimport unaliased, vectorised

cdef enum:
    TILE = 256  # bases per matrix product
    FEWEST_CANDIDATES = 24
    PATIENCE = 6  # rounds without a better evidence, after which only rounding is left

cdef double NOISE_FLOOR = 1e-6
cdef double FLOPS_PER_CHECKPOINT = 1e9


cdef Bases bases_in(double[:, ::1] room, Py_ssize_t n_scores) noexcept nogil:
    """Bases whose arrays are the 4 + 3 * n_scores rows of `room`."""
    return Bases(
        n_scores, room.shape[1], room.shape[1], &room[0, 0], &room[1, 0], &room[2, 0], &room[3, 0],
        &room[4, 0], &room[4 + n_scores, 0], &room[4 + 2 * n_scores, 0],
    )


cdef vectorised explain(
    Py_ssize_t m, Py_ssize_t n, double beta, const double* whitened, const double* target,
    unaliased diagonal, unaliased extra,
) noexcept nogil:
    """diagonal -= ((beta * whitened) ** 2).sum(axis=0); extra -= beta * target @ whitened"""
    cdef Py_ssize_t k, j
    cdef double value
    for k in range(m):
        for j in range(n):
            value = beta * whitened[k * n + j]
            diagonal[j] -= value * value
            extra[j] -= value * target[k]


@cython.final
cdef class Workspace:
    """One problem and the state of its solution.

    Score t has the Gram matrix `left[pattern[t]] @ right.T`, whose diagonal is
    `norms[pattern[t]]`. `projections[t]` is basis.T @ y, and y @ y equals `freedom[t]`.
    `noise` is updated in place if `estimate_noise`. `checkpoint` is called now and then, and
    `reserve` with the bytes about to be held; either may raise.
    """

    cdef const double[:, :, ::1] left
    cdef const double[:, ::1] right, norms, projections
    cdef const Py_ssize_t[::1] pattern
    cdef const double[::1] freedom
    cdef double[::1] noise
    cdef bint estimate_noise
    cdef object checkpoint, reserve
    cdef Py_ssize_t n_scores, n_active, n_cached
    cdef double flops

    cdef Bases everything
    cdef Tableau tableau
    cdef Coordinate coordinate
    cdef Py_ssize_t[::1] members  # of the working set, the active ones first
    cdef Py_ssize_t[::1] slot, cached  # each basis's row of `gram`, or -1; and the reverse
    cdef double[:, :, ::1] gram
    cdef double[:, ::1] room, working_room, per_score
    cdef double[::1] roots, scratch  # roots: per score, the inverse Cholesky factor
    cdef double[::1] tableau_room

    cdef readonly double evidence
    cdef readonly Py_ssize_t n_rounds, n_moves

    def __init__(
        self, left, right, norms, projections, pattern, freedom, noise, estimate_noise,
        checkpoint, reserve,
    ):
        self.left, self.right, self.norms, self.projections = left, right, norms, projections
        self.pattern, self.freedom, self.noise = pattern, freedom, noise
        self.estimate_noise, self.checkpoint, self.reserve = estimate_noise, checkpoint, reserve
        cdef Py_ssize_t n = self.right.shape[0]
        self.n_scores = self.projections.shape[0]
        self.room = np.zeros((4 + 3 * self.n_scores, n))
        self.working_room = np.empty((4 + 3 * self.n_scores, n))
        self.everything = bases_in(self.room, self.n_scores)
        self.tableau.bases = bases_in(self.working_room, self.n_scores)
        self.per_score = np.empty((3, self.n_scores))
        self.coordinate = Coordinate(self.n_scores, &self.per_score[0, 0], &self.per_score[1, 0])
        self.members, self.slot, self.cached = np.full((3, n), -1, dtype=np.intp)
        self.gram = np.empty((self.left.shape[0], min(n, 64), n))
        self.roots = self.scratch = self.tableau_room = np.empty(1)

    def solve(self, double tol, Py_ssize_t max_rounds):
        """Run until no move gains more than `tol`; false if the rounds ran out first."""
        cdef double best = -INFINITY, noise_gain, least
        cdef Py_ssize_t idle = 0, made = 1
        cdef bint exact
        with nogil:
            while True:
                self.refresh()
                noise_gain = self.propose_noise(&self.everything, NULL)
                survey(&self.everything, &self.coordinate, False, tol)
                exact = made == 0 or max(self.top_gain(), noise_gain) <= tol
                if exact:
                    survey(&self.everything, &self.coordinate, True, tol)
                idle = 0 if self.evidence > best + tol / 10 else idle + 1
                best = max(best, self.evidence)
                least = max(self.top_gain(), noise_gain)
                if least <= tol or idle > PATIENCE or self.n_rounds == max_rounds:
                    break
                self.n_rounds += 1
                self.choose_working_set()
                self.build_tableau()
                made = self.make_moves(exact, max(tol, 0.02 * min(10, least)))
        return least <= tol or idle > PATIENCE

    def posterior(self):
        """Active bases, their variances, and per score the mean and a root R of covariance R.T @ R."""
        cdef Py_ssize_t m = self.n_active, t = self.n_scores
        active, room = np.array(self.members[:m]), np.asarray(self.room)
        roots = np.asarray(self.roots)[:t * m * m].reshape(t, m, m)
        return active, room[0, active], room[4 + t:4 + 2 * t, active], roots

    cdef double top_gain(self) noexcept nogil:
        return self.everything.gains[most_gainful(&self.everything)]

    cdef int spend(self, double flops) except -1 nogil:
        self.flops += flops
        if self.flops > FLOPS_PER_CHECKPOINT:
            self.flops = 0
            with gil:
                self.checkpoint()
        return 0

    cdef double[::1] larger(self, Py_ssize_t size):
        self.reserve(8 * (self.gram.size + self.roots.size + self.tableau_room.size + 2 * size))
        return np.zeros(size + size // 2)

    cdef double* scratch_for(self, Py_ssize_t size) except NULL nogil:
        if size > self.scratch.shape[0]:
            with gil:
                self.scratch = self.larger(size)
        return &self.scratch[0]

    cdef int refresh(self) except -1 nogil:
        """Compute the posterior, the evidence and every basis's statistics from the variances."""
        cdef Py_ssize_t j, t = 0, m = 0
        for j in range(self.everything.size):
            if self.everything.variances[j] > 0:
                self.members[m] = j
                m += 1
        self.n_active, self.evidence = m, 0
        self.cache_gram_rows()
        if self.n_scores * m * m > self.roots.shape[0]:
            with gil:
                self.roots = self.larger(self.n_scores * m * m + 1024)
        for t in range(self.n_scores):
            if not self.factorise(t):
                # Rounding has made the active bases dependent: firmer priors separate them.
                for j in range(m):
                    self.everything.variances[self.members[j]] /= 16
                    self.everything.precisions[self.members[j]] *= 16
                return self.refresh()
            self.describe_bases(t)
        return 0

    cdef int cache_gram_rows(self) except -1 nogil:
        cdef Py_ssize_t n = self.right.shape[0], width = self.right.shape[1]
        cdef Py_ssize_t g, i, k, count, done = 0, first = self.n_cached
        for k in range(self.n_active):
            if self.slot[self.members[k]] < 0:
                self.cached[self.n_cached] = self.members[k]
                self.slot[self.members[k]] = self.n_cached
                self.n_cached += 1
        if self.n_cached > self.gram.shape[1]:
            with gil:
                k = min(n, 2 * self.n_cached)
                grown = np.asarray(self.larger(self.left.shape[0] * k * n))
                grown = grown[:self.left.shape[0] * k * n].reshape(-1, k, n)
                grown[:, :first] = self.gram[:, :first]
                self.gram = grown
        cdef Py_ssize_t most = min(<Py_ssize_t>TILE, 8 + 2000000000 // (n * width))
        cdef double* rows = self.scratch_for(min(most, self.n_cached - first) * width)
        while first + done < self.n_cached:
            count = min(most, self.n_cached - first - done)
            for g in range(self.left.shape[0]):
                for i in range(count):
                    k = self.cached[first + done + i]
                    memcpy(rows + i * width, &self.left[g, k, 0], width * sizeof(double))
                gemm(
                    False, True, count, n, width, 1, rows, width, &self.right[0, 0], width,
                    0, &self.gram[g, first + done, 0], n,
                )
                self.spend(2.0 * count * n * width)
            done += count
        return 0

    cdef int factorise(self, Py_ssize_t t) except -1 nogil:
        """roots[t] = inv(cholesky(gram / noise + diag(1 / variances))); false if that fails."""
        cdef Py_ssize_t i, j, m = self.n_active
        cdef double* root = &self.roots[0] + t * m * m
        cdef double* row
        cdef double beta = 1 / self.noise[t]
        for i in range(m):
            row = &self.gram[self.pattern[t], self.slot[self.members[i]], 0]
            for j in range(i + 1):
                root[i * m + j] = beta * row[self.members[j]]
            memset(root + i * m + i + 1, 0, (m - i - 1) * sizeof(double))
            root[i * m + i] += self.everything.precisions[self.members[i]]
        if m:
            if not cholesky(m, root, m):
                return False
            self.spend(1.0 * m * m * m)
            invert_lower(m, root, m)
            self.spend(1.0 * m * m * m)
        return True

    cdef int describe_bases(self, Py_ssize_t t) except -1 nogil:
        """Fill score t's diagonal, extra row and floor for all bases, and add its evidence."""
        cdef Py_ssize_t i, j, k, count, start = 0, m = self.n_active, n = self.everything.size
        cdef Py_ssize_t g = self.pattern[t]
        cdef double beta = 1 / self.noise[t], largest
        cdef double* root = &self.roots[0] + t * m * m
        cdef double* diagonal = self.everything.diagonal + t * n
        cdef double* extra = self.everything.extra + t * n
        cdef double* floor = self.everything.floor + t * n
        cdef double* target = self.scratch_for(m * (TILE + 3))
        cdef double* tile = target + 3 * m
        self.evidence -= self.freedom[t] * (log(2 * M_PI * self.noise[t]) + beta) / 2
        memset(target, 0, 3 * m * sizeof(double))
        for j in range(n):
            diagonal[j], extra[j] = beta * self.norms[g, j], beta * self.projections[t, j]
            floor[j] = 1e-10 * diagonal[j] if diagonal[j] > 0 else -INFINITY
        for i in range(m):
            tile[i] = extra[self.members[i]]
            for j in range(i + 1):
                target[i] += root[i * m + j] * tile[j]
            for j in range(i + 1):
                target[m + j] += root[i * m + j] * target[i]
                target[2 * m + j] -= root[i * m + j] * root[i * m + j]
            largest = root[i * m + i] * root[i * m + i] / self.everything.variances[self.members[i]]
            self.evidence += (target[i] * target[i] + log(largest)) / 2
        while m and m < n and start < n:
            count = min(<Py_ssize_t>TILE, n - start)
            for i in range(m):
                k = self.slot[self.members[i]]
                memcpy(tile + i * count, &self.gram[g, k, start], count * sizeof(double))
            multiply_lower(False, m, count, root, m, tile, count)
            explain(m, count, beta, tile, target, diagonal + start, extra + start)
            self.spend(1.0 * m * m * count)
            start += count
        for j in range(n):
            if not diagonal[j] > floor[j] or floor[j] < 0:
                extra[j] = 0
        for i in range(m):
            extra[self.members[i]], diagonal[self.members[i]] = target[m + i], target[2 * m + i]
        return 0

    cdef double propose_noise(self, Bases* bases, const Py_ssize_t* members) noexcept nogil:
        """Put each score's re-estimated noise in per_score[2]; return the largest likely gain."""
        cdef Py_ssize_t t, j
        cdef double squares, freedom, mean, largest = 0
        for t in range(self.n_scores if self.estimate_noise else 0):
            squares = freedom = self.freedom[t]
            for j in range(bases.size):
                if bases.precisions[j] > 0:
                    mean = bases.extra[t * bases.stride + j]
                    squares -= mean * self.projections[t, members[j] if members else j]
                    squares -= mean * mean * bases.precisions[j] * self.noise[t]
                    freedom -= 1 + bases.precisions[j] * bases.diagonal[t * bases.stride + j]
            freedom = max(freedom, 1e-8)
            self.per_score[2, t] = max(NOISE_FLOOR, squares / freedom)
            largest = max(largest, log(self.per_score[2, t] / self.noise[t]) ** 2 * freedom / 4)
        return largest

    cdef void choose_working_set(self) noexcept nogil:
        """Follow the active bases in `members` with the others of highest gain."""
        cdef Py_ssize_t j, k, m = self.n_active, size = self.n_active
        cdef Py_ssize_t most = min(self.everything.size, m + max(<Py_ssize_t>FEWEST_CANDIDATES, m // 2))
        cdef double* gains = self.everything.gains
        for j in range(self.everything.size):
            if self.everything.variances[j] > 0 or not gains[j] > 0:
                continue
            if size == most and gains[j] <= gains[self.members[size - 1]]:
                continue
            size = min(size + 1, most)
            k = size - 1
            while k > m and gains[self.members[k - 1]] < gains[j]:
                self.members[k] = self.members[k - 1]
                k -= 1
            self.members[k] = j
        self.tableau.bases.size = size

    cdef int build_tableau(self) except -1 nogil:
        cdef Bases* bases = &self.tableau.bases
        cdef Py_ssize_t j, t, g, at, size = bases.size, width = self.right.shape[1]
        cdef Py_ssize_t m = self.n_active, c = size - self.n_active
        if self.n_scores * size * (size + 2 * PENDING) > self.tableau_room.shape[0]:
            with gil:
                self.tableau_room = self.larger(self.n_scores * size * (size + 2 * PENDING))
        self.tableau.lower, self.tableau.n_pending = &self.tableau_room[0], 0
        self.tableau.updates = self.tableau.lower + self.n_scores * size * size
        self.tableau.weighted = self.tableau.updates + self.n_scores * size * PENDING
        for j in range(size):
            at = self.members[j]
            bases.variances[j] = self.everything.variances[at]
            bases.precisions[j] = self.everything.precisions[at]
            for t in range(3 * self.n_scores):
                self.working_room[4 + t, j] = self.room[4 + t, at]
        cdef double* among = self.scratch_for(c * (c + max(2 * width, m)))
        cdef double* rows = among + c * c
        for g in range(self.left.shape[0]):
            for j in range(c):
                at = self.members[m + j]
                memcpy(rows + j * width, &self.left[g, at, 0], width * sizeof(double))
                memcpy(rows + (c + j) * width, &self.right[at, 0], width * sizeof(double))
            if c:
                gemm(False, True, c, c, width, 1, rows, width, rows + c * width, width, 0, among, c)
            for t in range(self.n_scores):
                if self.pattern[t] == g:
                    self.fill_tableau(t, among, rows)
                    self.spend(2.0 * size * size * (size + width))
        return 0

    cdef void fill_tableau(self, Py_ssize_t t, const double* among, double* cross) noexcept nogil:
        """Score t's lower triangle, given the Gram matrix `among` the candidates."""
        cdef Py_ssize_t i, j, size = self.tableau.bases.size
        cdef Py_ssize_t m = self.n_active, c = size - self.n_active
        cdef double beta = 1 / self.noise[t]
        cdef double* root = &self.roots[0] + t * m * m
        cdef double* lower = self.tableau.lower + t * size * size
        cdef double* row
        for i in range(c):
            for j in range(i + 1):
                lower[(m + i) * size + m + j] = beta * among[i * c + j]
        if m and c:
            for i in range(m):
                row = &self.gram[self.pattern[t], self.slot[self.members[i]], 0]
                for j in range(c):
                    cross[i * c + j] = beta * row[self.members[m + j]]
            multiply_lower(False, m, c, root, m, cross, c)
            syrk(True, c, m, -1, cross, c, 1, lower + m * size + m, size)
            multiply_lower(True, m, c, root, m, cross, c)
            for j in range(c):
                for i in range(m):
                    lower[(m + j) * size + i] = cross[i * c + j]
        if m:
            square_lower(m, root, m)
        for i in range(m):
            for j in range(i + 1):
                lower[i * size + j] = -root[i * m + j]

    cdef Py_ssize_t make_moves(self, bint exact, double least) except -1 nogil:
        """Make the best moves in the working set while they gain `least`; return their number."""
        cdef Bases* bases = &self.tableau.bases
        cdef Py_ssize_t j, made = 0
        cdef double variance
        while bases.size and made < 20 * bases.size + 50:
            j = next_move(bases, &self.coordinate, False, least, &variance)
            if j < 0 and exact:
                j = next_move(bases, &self.coordinate, True, least, &variance)
            if j < 0:
                break
            move(&self.tableau, j, variance)
            self.spend((bases.size + 1000.0) * bases.size * self.n_scores)
            made += 1
        for j in range(bases.size):
            self.everything.variances[self.members[j]] = bases.variances[j]
            self.everything.precisions[self.members[j]] = bases.precisions[j]
        if self.estimate_noise:
            self.propose_noise(bases, &self.members[0])
            memcpy(&self.noise[0], &self.per_score[2, 0], self.n_scores * sizeof(double))
        self.n_moves += made
        return made


def best_prior_variance(double[::1] sparsity, double[::1] quality):
    """The maximiser of one basis's part of the evidence."""
    cdef Coordinate coordinate = Coordinate(sparsity.shape[0], &sparsity[0], &quality[0])
    return best_variance(&coordinate)
