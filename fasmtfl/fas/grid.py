"""The penalties to try: branches of falling lambda1, each with one kind of second penalty."""

from dataclasses import dataclass
from itertools import product
from numbers import Integral
from typing import Any

import numpy as np

from fasmtfl.core.arrays import Floats
from fasmtfl.core.checks import check_count, check_number
from fasmtfl.fas.operator import Operator
from fasmtfl.fas.problem import Problem
from fasmtfl.fas.training_set import is_wide

DEFAULT_LAMBDA1 = 0.1  # of lambda_max
DEFAULT_FUSION = 0.1
DEFAULT_EPS = 0.01

_RIDGE_FEATURES = 500  # past this many features, the best ridge grows with their number
_PLAIN_POINTS = 30  # per hundredfold fall of lambda1
_LEAST_EPS = 1e-12
_MAX_POINTS = 100_000


@dataclass(frozen=True)
class _Defaults:
    """Each strength is given with the one that it follows; 0 is the model without that term."""

    fusions: dict[float, float]  # strengths of the graph term, relative to the group term
    fused_points: int
    ridges: dict[float, float]  # relative to the Gram matrix's diagonal
    ridge_points: int  # few, as the error changes slowly under a ridge


_USUAL = _Defaults(
    {0.3: 0, 1: 0.3, 0.1: 0.3, 0.03: 0.1}, 20, {0.25: 0, 1: 0.25, 4: 1, 16: 4, 64: 16}, 10
)
# On voxels these branches select thousands of features, and take nearly all of the time.
_WIDE = _Defaults({0.3: 0, 0.1: 0.3}, 12, {0.25: 0, 2: 0.25, 16: 2}, 5)


@dataclass(frozen=True, eq=False)
class Branch:
    """Penalties along which lambda1 falls."""

    penalties: Floats  # (points, 3): lambda1, lambda2, ridge
    depths: Floats  # logarithms of lambda1's fall; like branches are best at like depths
    usual: int  # points, beyond which the error must still be falling
    is_whole: bool  # whether every point is to be solved
    follows: "Branch | None"  # a like branch, near whose best point this one is searched
    complexity: tuple[float, float]  # its graph term and ridge, to sort by

    @property
    def has_graph(self) -> bool:
        """Whether it has a graph term."""
        return self.complexity[0] > 0


def check_values(name: str, values: Any) -> Floats:
    """Penalties as distinct numbers, largest first."""
    listed = np.atleast_1d(np.asarray(values, dtype=object))
    if listed.ndim != 1 or not listed.size:
        raise ValueError(f"{name} must be a list of at least one number, got {values!r}.")
    return np.unique([check_number(f"Each of {name}", value) for value in listed])[::-1]


def lambda1_values(lambda1s: Any, eps: float | None, lambda_max: float) -> Floats:
    """The given values, or a count of them from lambda_max down to eps times it."""
    if not isinstance(lambda1s, Integral):
        return check_values("lambda1s", lambda1s)
    if check_count("lambda1s", lambda1s) > _MAX_POINTS:
        raise ValueError(f"lambda1s asks for {lambda1s} points; the limit is {_MAX_POINTS:,}.")
    return lambda_max * np.geomspace(1, _check_eps(eps) or DEFAULT_EPS, int(lambda1s))


def fusion_lambda2(strength: Any, lambda1: Any, operator: Operator | None) -> Any:
    """The lambda2 at which the graph term is `strength` times as strong as the group term."""
    return strength * lambda1 / (np.inf if operator is None else operator.column_sum)


def stack_penalties(lambda1s: Floats, lambda2: Any, ridge: float) -> Floats:
    """Rows of (lambda1, lambda2, ridge)."""
    penalties = np.empty((len(lambda1s), 3))
    penalties[:, 0], penalties[:, 1], penalties[:, 2] = lambda1s, lambda2, ridge
    return penalties


@dataclass(frozen=True)
class PenaltyGrid:
    """The user's choice of values; None stands for a default relative to the data."""

    lambda1s: Any
    lambda2s: Any
    ridges: Any
    eps: float | None

    @property
    def needs_graph(self) -> bool:
        """Whether any point has a graph term."""
        return self.lambda2s is None or bool(check_values("lambda2s", self.lambda2s).any())

    def branches(self, problem: Problem, operator: Operator | None) -> list[Branch]:
        """Every pairing of a lambda2 with a ridge, but no default one with another.

        A branch comes after the one that it follows.
        """
        defaults = _WIDE if is_wide(problem.X) else _USUAL
        if self.lambda2s is None:
            fusions = [0, *(defaults.fusions if operator else ())]
        else:
            fusions = check_values("lambda2s", self.lambda2s)[::-1].tolist()
        if self.ridges is None:
            ridges, unit = [0, *defaults.ridges], _ridge_unit(problem)
        else:
            ridges, unit = check_values("ridges", self.ridges)[::-1].tolist(), 1
        branches: dict[tuple[float, float], Branch] = {}
        for fusion, ridge in product(fusions, ridges):
            strength, lambda2 = (fusion, 0) if self.lambda2s is None else (0, fusion)
            if strength and ridge and self.ridges is None:
                continue
            leader = None
            if self.lambda1s is None and strength:
                leader = branches[defaults.fusions[fusion], ridge]
            elif self.lambda1s is None and ridge and self.ridges is None:
                leader = branches[fusion, defaults.ridges[ridge]]
            lambda1s, depths, usual = self._path(problem.lambda_max, defaults, strength, ridge)
            lambda2s = lambda2 + fusion_lambda2(strength, lambda1s, operator)
            penalties = stack_penalties(lambda1s, lambda2s, ridge * unit)
            is_whole = self.lambda1s is not None
            branches[fusion, ridge] = Branch(
                penalties, depths, usual, is_whole, leader, (fusion, ridge)
            )
        return list(branches.values())

    def _path(
        self, top: float, defaults: _Defaults, strength: float, ridge: float
    ) -> tuple[Floats, Floats, int]:
        if self.lambda1s is not None:
            values = lambda1_values(self.lambda1s, self.eps, top)
            return values, np.zeros(len(values)), len(values)
        usual = _PLAIN_POINTS
        if strength:
            usual = defaults.fused_points
        elif ridge:
            usual = defaults.ridge_points
        eps = _check_eps(self.eps)
        # Without a ridge, the path may go as far again while the error keeps falling.
        count = 2 * usual - 1 if eps is None and not ridge else usual
        depths = np.arange(count) * (-np.log(eps or DEFAULT_EPS) / (usual - 1))
        # The graph term shrinks too, so with it the path starts lower.
        return top / (1 + strength) * np.exp(-depths), depths, usual


def _ridge_unit(problem: Problem) -> float:
    norms = problem.training.squared_norms
    count = int(np.count_nonzero(norms))
    return float(norms.sum()) / min(count, _RIDGE_FEATURES) if count else 1.0


def _check_eps(eps: float | None) -> float | None:
    return None if eps is None else check_number("eps", eps, _LEAST_EPS, 1)
