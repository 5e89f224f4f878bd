"""One fit on all rows, at one set of penalties."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from fasmtfl.core.arrays import Floats
from fasmtfl.core.correlations import Edges
from fasmtfl.core.forms import LinearForm
from fasmtfl.fas.graph_terms import GraphTerm
from fasmtfl.fas.problem import Problem
from fasmtfl.fas.solve import Solver, Stopping
from fasmtfl.fas.training_sets import TrainingSets


@dataclass(frozen=True)
class Fit:
    """All that an estimator keeps of a fit."""

    form: LinearForm
    standardized: Floats
    penalties: list[float]  # lambda1, lambda2, ridge
    lambda_max: float
    edges: Edges
    gaps: Floats  # one
    n_iter: int


def fit_at(
    sets: TrainingSets,
    problem: Problem,
    term: GraphTerm,
    penalties: Iterable[float],
    stopping: Stopping,
    start: Floats | None = None,
) -> Fit:
    """Solve the problem of all rows."""
    row = [float(value) for value in penalties]
    solver = Solver(problem, term.operator if row[1] else None, start)
    solved = solver.solve(np.array([row]), stopping)
    form = sets.for_caller(solved.form())
    return Fit(
        form, problem.standardized(form.coef), row, problem.lambda_max, term.edges, solved.gaps,
        int(solved.n_iters[0]),
    )  # fmt: skip
