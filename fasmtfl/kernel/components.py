"""Principal components of the training rows, for the paper's comparison with PCA."""

import numpy as np

from fasmtfl.core.arrays import Floats, Indices
from fasmtfl.core.columns import Columns
from fasmtfl.core.scores import AdjustedScores
from fasmtfl.kernel.kernels import FactoredKernel, Kernel, as_rbf
from fasmtfl.kernel.ridge_path import noise_folds, penalty_grid, validate_ridge
from fasmtfl.kernel.tridiagonal import Tridiagonal

_NEGLIGIBLE = 1e-12  # of the largest eigenvalue


def _leading(square: Floats, count: int) -> tuple[Floats, Floats]:
    """Up to `count` leading singular values and vectors behind a Gram matrix (overwritten)."""
    values, vectors = Tridiagonal(square).leading(min(count, len(square)))
    kept = values > _NEGLIGIBLE * max(values[0], 0)
    return np.sqrt(values[kept, None]), vectors[kept]


def principal_axes(columns: Columns, linear: Kernel, count: int) -> Floats:
    """Up to `count` leading (axes, columns) of centred columns, given their linear kernel."""
    if not len(columns):
        return np.zeros((0, 0))
    if isinstance(linear, FactoredKernel):
        return _leading(linear.cross.copy(), count)[1]
    values, vectors = _leading(linear.matrix.copy(), count)
    return columns.combine_rows(vectors / values)


def _fold_kernel(linear: Kernel, count: int, gamma: float | None, train: Indices) -> Kernel:
    """The kernel of all rows on the axes of the `train` rows; RBF if there is a `gamma`."""
    products = linear.rows(train)
    products -= products.mean(axis=0)
    products -= products[:, train].mean(axis=1, keepdims=True)
    values, vectors = _leading(products.take(train, axis=1), count)
    components = np.ascontiguousarray(products.T @ (vectors / values).T)
    kernel = FactoredKernel(components, linear=True)
    return kernel if gamma is None else as_rbf(kernel, train, gamma)[0]


def component_noise(
    linear: Kernel,
    reduced: Kernel,
    count: int,
    gamma: float | None,
    scores: AdjustedScores,
    groups: Indices | None,
) -> Floats:
    """`held_out_noise` of the `reduced` kernel, with the axes found anew in each fold.

    With many features every row shapes the axes, so leaving it out only afterwards flatters them.
    """
    folds = noise_folds(len(linear), groups)
    kernels = [_fold_kernel(linear, count, gamma, train) for train, _ in folds]
    return validate_ridge(kernels.__getitem__, scores, penalty_grid(reduced), folds).least_errors()
