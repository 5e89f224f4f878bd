"""Running the compiled solvers on a problem."""

import warnings
from dataclasses import dataclass
from functools import partial
from itertools import pairwise

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from fasmtfl import _fas
from fasmtfl.core.arrays import Floats, Indices
from fasmtfl.core.checks import check_count, check_number
from fasmtfl.core.forms import LinearForm
from fasmtfl.core.memory import require_memory
from fasmtfl.core.parallel import checkpoint
from fasmtfl.fas.operator import Operator
from fasmtfl.fas.problem import Problem
from fasmtfl.fas.training_set import Patterns, is_wide

MAX_ITER = 100_000
_LEAST_DUAL_RIDGE = 1e-4  # of the Gram matrix's trace; the dual's condition number is its inverse
# That share times (lambda_max / lambda1) ** 2. Below it, a working set stays small.
_SELECTS_MANY = 0.02

_require_memory = partial(
    require_memory, job="The solver's next step", remedy="Use a larger lambda1, or fewer features."
)


@dataclass(frozen=True)
class Stopping:
    """When a solve ends."""

    tol: float
    max_iter: int

    def __post_init__(self) -> None:
        check_number("tol", self.tol)
        check_count("max_iter", self.max_iter)


@dataclass(frozen=True)
class Solutions:
    """One solution per set of penalties."""

    forms: LinearForm  # stacked: the first axis of its arrays is the point
    gaps: Floats  # relative; NaN where there is no certificate
    n_iters: Indices

    def form(self, point: int = 0) -> LinearForm:
        """The model at one set of penalties."""
        return LinearForm(self.forms.coef[point].copy(), self.forms.intercept[point].copy())


class Solver:
    """Solves a problem at one set of penalties after another, each from the last solution."""

    def __init__(
        self, problem: Problem, operator: Operator | None, start: Floats | None = None
    ) -> None:
        self._problem, self._operator = problem, operator
        self._last = None if start is None else problem.weights(start)
        self._compiled: _fas.Solver | _fas.DualSolver | None = None

    def solve(self, penalties: Floats, stopping: Stopping) -> Solutions:
        """Solve at each row (lambda1, lambda2, ridge) of `penalties`."""
        problem, count = self._problem, len(penalties)
        require_memory(24 * count * problem.correlations.size, "This path", "Use fewer points.")
        weights = np.empty((count, *problem.correlations.shape))
        gaps, n_iters = np.empty(count), np.empty(count, dtype=np.intp)
        unit = problem.null_objective or 1
        tol, max_iter = stopping.tol * unit, min(stopping.max_iter, 2**62)
        for is_dual, part in self._stretches(penalties):
            # A solver that raises may be left half way, and is not used again.
            compiled, self._compiled = self._compiled, None
            if compiled is None or isinstance(compiled, _fas.DualSolver) != is_dual:
                compiled = self._compile(is_dual)
            compiled.solve(penalties[part], tol, max_iter, weights[part], gaps[part], n_iters[part])
            self._compiled, self._last = compiled, weights[part.stop - 1]
        return Solutions(problem.forms(weights), gaps / unit, n_iters)

    def _stretches(self, penalties: Floats) -> list[tuple[bool, slice]]:
        """Runs of points, and whether each suits the dual: a ridge that selects many features."""
        problem = self._problem
        if not is_wide(problem.X):
            return [(False, slice(0, len(penalties)))]
        lambda1, lambda2, ridge = penalties.T
        trace = problem.training.squared_norms.sum()
        suits = (lambda2 == 0) & (ridge > _LEAST_DUAL_RIDGE * trace)
        suits &= ridge * problem.lambda_max**2 >= _SELECTS_MANY * trace * lambda1**2
        ends = [0, *np.flatnonzero(np.diff(suits)) + 1, len(suits)]
        return [(bool(suits[start]), slice(start, stop)) for start, stop in pairwise(ends)]

    def _compile(self, is_dual: bool) -> _fas.Solver | _fas.DualSolver:
        problem = self._problem
        error = _squared_error(problem, problem.patterns, problem.pattern)
        compiled: _fas.Solver | _fas.DualSolver
        if is_dual:
            compiled = _fas.DualSolver(error, _require_memory, checkpoint)
        else:
            compiled = _fas.Solver(error, _require_memory, checkpoint, self._operator)
            if (stand_in := problem.stand_in) is not None:
                number = stand_in.pooling.number[problem.pattern]
                compiled.use_stand_in(
                    _squared_error(problem, stand_in.patterns, number),
                    stand_in.pooling.shares[number],
                    problem.training.weights,
                    stand_in.loadings,
                )
        if self._last is not None:
            compiled.start_from(self._last)
        return compiled


def _squared_error(problem: Problem, patterns: Patterns, pattern: Indices) -> _fas.SquaredError:
    training = problem.training
    return _fas.SquaredError(
        X=problem.X,
        nonzero=training.nonzero,
        mean=training.features.mean,
        factor=training.features.factor,
        squared_norms=training.squared_norms,
        correlations=problem.correlations,
        sum_of_squares=problem.sum_of_squares,
        pattern=pattern.astype(np.intc),
        roots=patterns.roots,
        basis=patterns.basis,
        grams=patterns.grams,
    )


def report_convergence(gaps: Floats, stopping: Stopping) -> bool:
    """Whether all gaps are within the tolerance; warns if not."""
    failed = gaps[gaps > stopping.tol]
    if len(failed):
        which = "The fit" if gaps.size == 1 else f"{len(failed)} of {gaps.size} fits"
        warnings.warn(
            f"{which} did not converge in max_iter={stopping.max_iter} iterations: the duality "
            f"gap is {failed.max():.2g}, above tol={stopping.tol:g}. Raise max_iter or tol.",
            ConvergenceWarning,
            stacklevel=3,
        )
    return not len(failed)
