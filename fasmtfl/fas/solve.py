"""Running the compiled solver on a problem."""

import warnings
from dataclasses import dataclass

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from fasmtfl import _fas
from fasmtfl.core.arrays import Floats, Indices
from fasmtfl.core.checks import check_count, check_number
from fasmtfl.core.forms import LinearForm
from fasmtfl.core.memory import available_memory, refusal, require_memory
from fasmtfl.core.parallel import checkpoint
from fasmtfl.fas.operator import Operator
from fasmtfl.fas.problem import Problem

MAX_ITER = 100_000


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

    @property
    def first(self) -> LinearForm:
        """The model at the first set of penalties."""
        return LinearForm(self.forms.coef[0], self.forms.intercept[0])


class Solver:
    """Solves a problem at one set of penalties after another, each from the last solution."""

    def __init__(
        self, problem: Problem, operator: Operator | None, start: Floats | None = None
    ) -> None:
        self._problem, features = problem, problem.training.features
        self._compiled = _fas.Solver(
            X=features.X,
            mean=features.mean,
            factor=features.factor,
            squared_norms=problem.training.squared_norms,
            correlations=problem.correlations,
            sum_of_squares=problem.sum_of_squares,
            pattern=problem.pattern.astype(np.intc),
            roots=problem.patterns.roots,
            basis=problem.patterns.basis,
            grams=problem.patterns.grams,
            operator=operator,
            memory=available_memory(),
            poll=checkpoint,
        )
        if start is not None:
            self._compiled.start_from(problem.weights(start))

    def solve(self, penalties: Floats, stopping: Stopping) -> Solutions:
        """Solve at each row (lambda1, lambda2, ridge) of `penalties`."""
        problem, count = self._problem, len(penalties)
        require_memory(24 * count * problem.correlations.size, "This path", "Use fewer points.")
        weights = np.empty((count, *problem.correlations.shape))
        gaps, n_iters = np.empty(count), np.empty(count, dtype=np.intp)
        unit = problem.null_objective or 1
        tol, max_iter = stopping.tol * unit, min(stopping.max_iter, 2**62)
        try:
            self._compiled.solve(penalties, tol, max_iter, weights, gaps, n_iters)
        except MemoryError as error:
            raise refusal(str(error)) from None
        return Solutions(problem.forms(weights), gaps / unit, n_iters)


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
