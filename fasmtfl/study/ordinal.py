"""The cumulative-logit model: P(bin <= k) = sigmoid(thresholds[k] - inputs @ slopes)."""

import numpy as np

from fasmtfl import _columns, _ordinal
from fasmtfl.core.arrays import Floats, Indices

_RIDGE = 1e-3  # keeps the slopes finite where the inputs order the bins perfectly
_TOLERANCE = 1e-3  # of the log likelihood
_MOST_STEPS = 50
_SMALLEST_STEP = 1e-6
_TINY = 1e-12


def fit_ordinal(bins: Indices, inputs: Floats, start: Floats) -> tuple[Floats, Floats]:
    """The most likely thresholds, and slopes of which none is negative.

    Every bin must have rows. `start` holds the thresholds at slopes of zero.
    """
    slopes, free = np.zeros(inputs.shape[1]), np.arange(inputs.shape[1])
    while len(free):
        found = _newton(bins, inputs[:, free], start)
        if found[len(start) :].min() >= 0:
            slopes[free] = found[len(start) :]
            return found[: len(start)], slopes
        free = np.delete(free, np.argmin(found[len(start) :]))
    return start, slopes


def _newton(bins: Indices, inputs: Floats, start: Floats) -> Floats:
    """The thresholds, then the slopes. The log likelihood is concave in them."""
    n_cuts = len(start)
    parameters = np.append(start, np.zeros(inputs.shape[1]))
    ridge = np.where(np.arange(len(parameters)) < n_cuts, 0, _RIDGE)
    of_ridge = np.diag(ridge + _TINY)

    def likelihood(parameters: Floats) -> tuple[float, Floats, Floats]:
        """With its gradient, and minus its Hessian."""
        gradient, curvature = -ridge * parameters, of_ridge.copy()
        if (parameters[1:n_cuts] <= parameters[: n_cuts - 1]).any():
            return -np.inf, gradient, curvature
        value = float(gradient @ parameters) / 2
        value += _ordinal.likelihood(bins, inputs, parameters, gradient, curvature)
        _columns.mirror(curvature)
        return value, gradient, curvature

    value, gradient, curvature = likelihood(parameters)
    for _ in range(_MOST_STEPS):
        step, size = np.linalg.solve(curvature, gradient), 1.0
        if gradient @ step < _TOLERANCE:
            break
        while (trial := likelihood(parameters + size * step))[0] < value:
            if (size := size / 2) < _SMALLEST_STEP:
                return parameters
        parameters, (value, gradient, curvature) = parameters + size * step, trial
    return parameters
