"""One relevance vector fit: from a kernel and scores to the posterior."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from fasmtfl._rvm import NOISE_FLOOR, Solver
from fasmtfl.core.arrays import Floats, Indices
from fasmtfl.core.chunks import less_product, product
from fasmtfl.core.memory import require_memory
from fasmtfl.core.parallel import checkpoint
from fasmtfl.core.patterns import Projection
from fasmtfl.core.scores import AdjustedScores, Pattern
from fasmtfl.kernel.kernels import FactoredKernel, FullKernel, Kernel

_NEGLIGIBLE = 1e-24  # a squared norm, relative to the kernel's, that rounding alone can leave

_reserve = partial(
    require_memory, job="This relevance vector fit", remedy="Use fewer rows or scores."
)


@dataclass(frozen=True)
class Status:
    n_rounds: int
    converged: bool


@dataclass(frozen=True)
class Posterior:
    """A solution for the scores' residuals. A score of scale 0 has zeros throughout."""

    active: Indices  # the relevance vectors' rows
    variances: Floats  # (active,) of the prior
    mean: Floats  # (scores, active)
    roots: Floats  # (scores, active, active); the covariance is root.T @ root
    noise: Floats  # (scores,) variances
    evidence: float
    status: Status


@dataclass(frozen=True)
class Fit:
    """A fitted function in the scores' units: kernel columns and design columns, weighted."""

    posterior: Posterior
    dual: Floats  # (scores, rows) weights of the columns of K
    coefficients: Floats  # (scores, kernel columns): `dual`, or feature weights if factored
    design_coefficients: Floats  # (scores, design columns)

    def predict(self, between: Floats, design: Floats) -> Floats:
        """(rows, scores) values, from `Kernel.between` these rows and the training rows."""
        return between @ self.coefficients.T + design @ self.design_coefficients.T


def _gram_factors(
    kernel: Kernel, patterns: list[Pattern], whole: Projection
) -> tuple[Floats, Floats]:
    """`left` and `right` such that `left[k] @ right.T` is the k-th pattern's Gram matrix."""
    if not isinstance(kernel, FactoredKernel):
        right = whole.residuals(_adjusted(kernel, whole) if kernel.linear else kernel.matrix)
        if len(patterns) == 1 and patterns[0].projection is whole:
            return right[None], right
        return _stacked(right, patterns, lambda projection: projection.residuals(right)), right

    # With a linear kernel, a basis function is the product with a subject's features, less the
    # design's share.
    right = _adjusted(kernel, whole) if kernel.linear else kernel.matrix
    inner = kernel if kernel.linear else FactoredKernel(_adjusted(kernel, whole))

    def left(projection: Projection) -> Floats:
        explained = (inner.matrix.T @ projection.design) @ (projection.inverse @ inner.matrix)
        return product(right, inner.cross_of(projection.rows) - explained)

    return _stacked(right, patterns, left), right


def _adjusted(kernel: Kernel, whole: Projection) -> Floats:
    return less_product(kernel.matrix, whole.design, whole.inverse @ kernel.matrix)


def _stacked(like: Floats, patterns: list[Pattern], make: Callable[[Projection], Floats]) -> Floats:
    _reserve(8 * like.size * (len(patterns) + 3))
    stack = np.empty((len(patterns), *like.shape))
    for out, pattern in zip(stack, patterns, strict=True):
        checkpoint()
        out[:] = make(pattern.projection)
    return stack


def _empty_posterior(scores: AdjustedScores) -> Posterior:
    """The solution when there is no basis function, or nothing to explain."""
    freedom = sum(len(p.scores) * p.projection.freedom for p in scores.varying_patterns())
    return Posterior(
        active=np.arange(0),
        variances=np.zeros(0),
        mean=np.zeros((len(scores.scale), 0)),
        roots=np.zeros((len(scores.scale), 0, 0)),
        noise=np.sign(scores.scale),
        evidence=-freedom * (np.log(2 * np.pi) + 1) / 2,
        status=Status(0, True),
    )


def _solve(
    kernel: Kernel,
    scores: AdjustedScores,
    whole: Projection,
    noise: Floats | None,
    tol: float,
    rounds: int,
) -> Posterior:
    patterns = scores.varying_patterns()
    if not patterns or not kernel.matrix.size:
        return _empty_posterior(scores)
    solved = np.concatenate([pattern.scores for pattern in patterns])
    pattern_of = np.array([k for k, p in enumerate(patterns) for _ in p.scores], dtype=np.intp)
    freedom = np.array([float(p.projection.freedom) for p in patterns])[pattern_of]
    left, right = _gram_factors(kernel, patterns, whole)
    norms = np.vecdot(left, right)
    norms[norms <= _NEGLIGIBLE * kernel.trace**2 / len(kernel)] = 0
    projections = kernel.coefficients(scores.residuals[solved]) @ right.T
    variance = np.ones(len(solved)) if noise is None else np.maximum(noise[solved], NOISE_FLOOR)
    solver = Solver(
        left, right, norms, projections, pattern_of, freedom, variance, noise is None,
        checkpoint, _reserve,
    )  # fmt: skip
    converged = solver.solve(tol, rounds)
    active, variances, mean, roots = solver.posterior()

    def for_all_scores(values: Floats) -> Floats:
        out = np.zeros((len(scores.scale), *values.shape[1:]))
        out[solved] = values
        return out

    mean, roots, variance = map(for_all_scores, (mean, roots, variance))
    status = Status(solver.n_rounds, converged)
    return Posterior(active, variances, mean, roots, variance, solver.evidence, status)


def fit_rvm(
    kernel: Kernel, scores: AdjustedScores, noise: Floats | None, tol: float, max_rounds: int
) -> Fit:
    """Fit the scores jointly, at these `noise` variances of the residuals or, if None, the best."""
    whole = next(
        (p.projection for p in scores.patterns if len(p.projection.rows) == len(kernel)), None
    ) or Projection(scores.design)
    posterior = _solve(kernel, scores, whole, noise, tol, max_rounds)
    dual = np.zeros((len(scores.scale), len(kernel)))
    dual[:, posterior.active] = posterior.mean * scores.scale[:, None]
    if kernel.linear:
        dual = whole.residuals(dual)
    coefficients = kernel.coefficients(dual)
    if isinstance(kernel, FullKernel) and not kernel.linear:
        fitted = coefficients[:, posterior.active] @ kernel.matrix[posterior.active]
    else:
        fitted = coefficients @ kernel.matrix.T
    return Fit(posterior, dual, coefficients, scores.design_coefficients(fitted))
