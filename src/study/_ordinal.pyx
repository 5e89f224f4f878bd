"""The cumulative-logit model's log likelihood and its derivatives, in one pass over the rows.

A row in bin k has likelihood a - b, where a and b are the sigmoids of thresholds k and k - 1 less
the row's location, inputs @ slopes. Beyond the outermost thresholds a is 1 and b is 0.
"""
from libc.math cimport exp, log

cdef extern from *:
    const double TINY "1e-12"  # keeps the logarithm finite for a row that is far from its bin


def likelihood(
    const Py_ssize_t[::1] bins, const double[:, :] inputs, const double[::1] parameters,
    double[::1] gradient, double[:, ::1] curvature,
):
    """The log likelihood at the thresholds followed by the slopes.

    Adds its gradient to `gradient`, and minus its Hessian to the lower triangle of `curvature`.
    """
    cdef Py_ssize_t i, j, m, k, n_inputs = inputs.shape[1], n_cuts = parameters.shape[0] - n_inputs
    cdef double location, a, b, da, db, inverse, coupling, x, total = 0
    with nogil:
        for i in range(bins.shape[0]):
            k, location = bins[i], 0
            for j in range(n_inputs):
                location += inputs[i, j] * parameters[n_cuts + j]
            a = 1 / (1 + exp(location - parameters[k])) if k < n_cuts else 1
            b = 1 / (1 + exp(location - parameters[k - 1])) if k > 0 else 0
            total += log(a - b + TINY)

            # log(a - b) is log a + log(1 - b) + a function of the bin's width alone.
            da, db, inverse = a * (1 - a), b * (1 - b), 1 / (a - b + TINY)
            coupling = da * db * inverse * inverse
            if k < n_cuts:
                gradient[k] += da * inverse
                curvature[k, k] += da + coupling
            if k > 0:
                gradient[k - 1] -= db * inverse
                curvature[k - 1, k - 1] += db + coupling
            if 0 < k < n_cuts:
                curvature[k, k - 1] -= coupling
            for j in range(n_inputs):
                x = inputs[i, j]
                gradient[n_cuts + j] -= x * (da - db) * inverse
                if k < n_cuts:
                    curvature[n_cuts + j, k] -= x * da
                if k > 0:
                    curvature[n_cuts + j, k - 1] -= x * db
                for m in range(j + 1):
                    curvature[n_cuts + j, n_cuts + m] += x * inputs[i, m] * (da + db)
    return total
