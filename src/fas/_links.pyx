"""Collecting the pairs of columns that correlate beyond a threshold: all, or only the strongest."""
cimport cython
from cython cimport floating

import numpy as np

from core.matrix cimport Matrix, view_matrix
from core.simd cimport vectorised
from fas.edges cimport Sparse, view_sparse

cdef enum:
    RUN = 64  # pairs that are screened together, in vector instructions

cdef extern from *:
    const float SINGLE_ERROR "2e-5f"  # of a sum of products of unit columns, in single precision


cdef vectorised _product(
    const floating* a, const floating* b, double mean_a, double mean_b, const double* shares,
    Py_ssize_t count, double* out,
) noexcept nogil:
    cdef double total = 0
    cdef Py_ssize_t i
    for i in range(count):
        total += shares[i] * (a[i] - mean_a) * (b[i] - mean_b)
    out[0] = total


cdef struct Screen:
    const float* shift
    const float* scale
    const float* floors


cdef inline bint _may_pass(Screen screen, Py_ssize_t i, Py_ssize_t j, float product) noexcept nogil:
    cdef float most = abs(product - screen.shift[i] * screen.shift[j]) + SINGLE_ERROR
    cdef float floor = screen.floors[i] if screen.floors[i] < screen.floors[j] else screen.floors[j]
    return most * screen.scale[i] * screen.scale[j] > floor


cdef vectorised _count_passing(
    Screen screen, Py_ssize_t i, Py_ssize_t first, Py_ssize_t count, const float* total,
    const float* left_out, int* passing,
) noexcept nogil:
    cdef Py_ssize_t b
    cdef int found = 0
    for b in range(count):
        found += _may_pass(screen, i, first + b, total[b] - left_out[b])
    passing[0] = found


@cython.final
cdef class Links:
    """Lists every link until there are more than `most`; from then on only `strongest` is whole.

    Attributes
    ----------
    count : the links that were seen.
    partners, strengths : (columns, `strongest`) each column's strongest links; 0 where it has none.
    """

    cdef readonly Py_ssize_t count
    cdef readonly object partners, strengths
    cdef Py_ssize_t most, strongest
    cdef double threshold
    cdef int[:, ::1] _partners, ends
    cdef double[:, ::1] _strengths
    cdef double[::1] values, weakest
    cdef float[::1] floors  # per column: no weaker link of it is wanted

    def __cinit__(self, Py_ssize_t size, double threshold, Py_ssize_t most, Py_ssize_t strongest):
        self.threshold, self.most, self.strongest = threshold, most, strongest
        self._partners = self.partners = np.zeros((size, strongest), np.intc)
        self._strengths = self.strengths = np.zeros((size, strongest))
        self.weakest, self.floors = np.full(size, threshold), np.full(size, threshold, np.float32)
        self.ends, self.values = np.empty((0, 2), np.intc), np.empty(0)

    def listed(self):
        """The (links, 2) later and earlier columns, and the correlations."""
        count = min(self.count, self.most)
        return np.asarray(self.ends)[:count], np.asarray(self.values)[:count]

    cdef _make_room(self, Py_ssize_t more):
        cdef Py_ssize_t size = min(self.count + more, self.most)
        if size > len(self.values):
            ends, values = self.listed()
            size = min(max(size, 2 * len(self.values)), self.most)
            new_ends, new_values = np.empty((size, 2), np.intc), np.empty(size)
            new_ends[:len(ends)], new_values[:len(ends)] = ends, values
            self.ends, self.values = new_ends, new_values

    cdef void _offer(self, Py_ssize_t column, Py_ssize_t partner, double value) noexcept nogil:
        """Insert into a column's links, which are in falling order."""
        cdef Py_ssize_t place = self.strongest - 1
        cdef double* strengths = &self._strengths[column, 0]
        cdef int* partners = &self._partners[column, 0]
        if abs(value) > self.weakest[column]:
            while place and abs(strengths[place - 1]) < abs(value):
                strengths[place], partners[place] = strengths[place - 1], partners[place - 1]
                place -= 1
            strengths[place], partners[place] = value, partner
            self.weakest[column] = max(abs(strengths[self.strongest - 1]), self.threshold)
        if self.count > self.most:
            self.floors[column] = self.weakest[column]

    cdef void _add(self, Py_ssize_t i, Py_ssize_t j, double value) noexcept nogil:
        if not abs(value) > self.threshold:
            return
        if self.count < self.most:
            self.ends[self.count, 0], self.ends[self.count, 1] = i, j
            self.values[self.count] = value
        self.count += 1
        if self.strongest:
            self._offer(i, j, value)
            self._offer(j, i, value)

    def add_rows(self, rows):
        """Add the entries of a lower triangle in sparse rows."""
        cdef Sparse lower = view_sparse(rows)
        cdef Py_ssize_t i, entry
        self._make_room(lower.starts[lower.n_rows])
        with nogil:
            for i in range(lower.n_rows):
                for entry in range(lower.starts[i + 1] - 1, lower.starts[i] - 1, -1):
                    self._add(i, lower.columns[entry], lower.values[entry])

    def screen(
        self, const float[:, ::1] total, const float[:, ::1] left_out, Py_ssize_t first_row,
        Py_ssize_t first_column, const float[::1] shift, const float[::1] scale, array,
        const double[::1] shares, const double[::1] mean, const double[::1] factor,
    ):
        """Add a tile's pairs left of the diagonal. Their correlations are roughly

            (total - left_out - outer(shift, shift)) * outer(scale, scale)

        and any that may count is computed exactly from the column-major `array`.
        """
        cdef Matrix X
        cdef Screen screen = Screen(&shift[0], &scale[0], &self.floors[0])
        cdef Py_ssize_t a, b, i, j, start, stop, n = shares.shape[0]
        cdef double product
        cdef int passing
        view_matrix(array, &X)
        self._make_room(total.shape[0] * total.shape[1])
        with nogil:
            for a in range(total.shape[0]):
                i = first_row + a
                stop = min(total.shape[1], i - first_column)
                # Near columns tend to be the most alike, and raise the floors soonest.
                while stop > 0:
                    start = (stop - 1) // <int>RUN * <int>RUN
                    _count_passing(
                        screen, i, first_column + start, stop - start, &total[a, start],
                        &left_out[a, start], &passing,
                    )
                    for b in range(stop - 1 if passing else start - 1, start - 1, -1):
                        j = first_column + b
                        if not _may_pass(screen, i, j, total[a, b] - left_out[a, b]):
                            continue
                        if X.single:
                            _product(
                                <const float*>X.data + i * n, <const float*>X.data + j * n,
                                mean[i], mean[j], &shares[0], n, &product,
                            )
                        else:
                            _product(
                                <const double*>X.data + i * n, <const double*>X.data + j * n,
                                mean[i], mean[j], &shares[0], n, &product,
                            )
                        self._add(i, j, product * factor[i] * factor[j])
                    stop = start
