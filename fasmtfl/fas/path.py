"""The regularisation path: solutions for falling lambda1."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fasmtfl.core.arrays import Floats
from fasmtfl.core.checks import check_number
from fasmtfl.core.parallel import single_threaded_blas
from fasmtfl.core.training import check_training
from fasmtfl.fas.graph_terms import GraphSettings
from fasmtfl.fas.grid import DEFAULT_FUSION, fusion_lambda2, lambda1_values, stack_penalties
from fasmtfl.fas.solve import MAX_ITER, Solver, Stopping, report_convergence
from fasmtfl.fas.training_sets import TrainingSets
from fasmtfl.graph import resolve_graph


@dataclass(frozen=True)
class Path:
    """Solutions from the largest lambda1 to the smallest. The first axis is always the point."""

    lambda1s: Floats
    lambda2s: Floats
    coefs: Floats  # (points, scores, columns), in original units
    standardized_coefs: Floats
    intercepts: Floats  # (points, scores)
    dual_gaps: Floats
    n_iters: NDArray[np.intp]


def fas_path(
    X: ArrayLike,
    y: ArrayLike,
    lambda1s: Any = 30,
    *,
    lambda2: float | None = 0,
    ridge: float = 0,
    eps: float | None = None,
    sample_weight: ArrayLike | None = None,
    tol: float = 1e-6,
    max_iter: int = MAX_ITER,
    penalty: str = "fused",
    graph: Any = "correlation",
    threshold: float = 0.5,
    weighted: bool = True,
    thin: bool = False,
    covariates: Any = None,
    standardize: bool = True,
) -> Path:
    """Fit FAS-MTFL for each lambda1, each time from the solution before.

    Parameters
    ----------
    lambda1s : a count or values
        A count spans lambda_max to `eps` (by default 0.01) times it, evenly in logarithm.
    lambda2 : float or None
        None keeps the graph term at a tenth of the group term's strength along the path.

    The other parameters are those of `FASMTFL`.
    """
    stopping, ridge = Stopping(tol, max_iter), check_number("ridge", ridge)
    with_graph = lambda2 is None or check_number("lambda2", lambda2) > 0
    data = check_training(X, y, covariates, sample_weight=sample_weight)
    graph = resolve_graph(graph, getattr(X, "columns", None))
    settings = GraphSettings.of(data.X.shape[1], penalty, graph, threshold, weighted, thin)
    with single_threaded_blas:
        sets = TrainingSets(data, standardize, many_passes=True)
        (problem,) = sets.problems(data.Y)
        operator = settings.terms(sets)[-1].operator if with_graph else None
        values = lambda1_values(lambda1s, eps, problem.lambda_max)
        relative = fusion_lambda2(DEFAULT_FUSION, values, operator)
        penalties = stack_penalties(values, relative if lambda2 is None else lambda2, ridge)
        solved = Solver(problem, operator).solve(penalties, stopping)
    report_convergence(solved.gaps, stopping)
    forms = sets.for_caller(solved.forms)
    return Path(
        lambda1s=values,
        lambda2s=penalties[:, 1],
        coefs=forms.coef,
        standardized_coefs=problem.standardized(forms.coef),
        intercepts=forms.intercept,
        dual_gaps=solved.gaps,
        n_iters=solved.n_iters,
    )
