"""Cross-validating a grid of penalties, as far as a point may still win."""

import time
from dataclasses import dataclass
from functools import partial

import numpy as np
from joblib import parallel_config

from fasmtfl.core.arrays import Floats
from fasmtfl.core.forms import LinearForm
from fasmtfl.core.parallel import run_tasks
from fasmtfl.fas.graph_terms import GraphTerm
from fasmtfl.fas.grid import Branch
from fasmtfl.fas.holdout import make_holdout
from fasmtfl.fas.solve import Solutions, Solver, Stopping
from fasmtfl.fas.training_sets import TrainingSets

TIE = 1e-9  # relative difference of two validation errors
_TINY_PROBLEM = 1000  # weights; its points cost less than a look at the error after each
_TURN_POINTS = 3  # the fewest that can show two rises running
# Ratios of errors
_CLEARLY_WORSE = 1.01
_RISEN = 1.003
_CLEARLY_BETTER = 0.998
_PAID = 0.995
_DEPTH_TO_COME = 1.5  # an error that levels off gains at most what its last slope would over this
_WEIGHTS_PER_CALL = 2**21
_WORTH_THREADS = 0.03  # seconds


@dataclass(frozen=True)
class Curve:
    """Validation results along the part of a branch that was solved."""

    penalties: Floats  # (points, 3)
    errors: Floats  # (points, folds that have a validation error)
    gaps: Floats  # (points, folds)
    best: int  # of the points
    depth: float  # its place on the branch, as in `Branch.depths`
    forms: list[LinearForm]  # each fold's model there

    @property
    def least_error(self) -> float:
        """The mean error at the best point."""
        return float(self.errors[self.best].mean())


class Search:
    """One set of scores on the folds. Penalties are given on the scale of all rows."""

    def __init__(
        self,
        sets: TrainingSets,
        Y: Floats,
        terms: list[GraphTerm],
        stopping: Stopping,
        n_jobs: int | None,
    ) -> None:
        self.terms, self.stopping, self.n_jobs = terms, stopping, n_jobs
        *self.problems, self.whole = sets.problems(Y)
        self.holdouts = [
            make_holdout(sets, fold, problem, Y, self.whole.scores.spread)
            for fold, problem in enumerate(self.problems)
        ]
        if not any(self.holdouts):
            raise ValueError("No fold has an observed score in both its training and test rows.")

    def from_the_top(self, branch: Branch) -> Curve:
        """Go down a branch until its error has turned, or to its end if it is to be whole."""
        walk, n_weights = _Walk(self, branch, None), self.whole.correlations.size
        count = _TURN_POINTS if n_weights < _TINY_PROBLEM else 1
        if branch.is_whole:
            count = max(1, _WEIGHTS_PER_CALL // (n_weights * len(self.problems)))
        errors: list[float] = []
        while len(errors) < len(branch.penalties) and not _has_turned(branch, errors):
            errors += walk.visit(len(errors), count)
        return walk.curve()

    def near(self, branch: Branch, leader: Curve, to_beat: float) -> Curve:
        """Start just above the best point of a like branch, and go the way the error falls."""
        walk = _Walk(self, branch, leader.forms)
        half_step = branch.depths[1] / 2
        first = max(int(np.count_nonzero(branch.depths < leader.depth - half_step)) - 1, 0)
        down = walk.visit(first)
        for point in range(first + 1, len(branch.penalties)):
            down += walk.visit(point)
            if _has_settled(branch, down, to_beat) or (point >= branch.usual and _is_level(down)):
                break
        if down[0] == min(down):
            up = down[1::-1]
            for point in range(first - 1, -1, -1):
                if len(up) > 1 and _has_settled(branch, up, to_beat):
                    break
                up += walk.visit(point)
        return walk.curve()


def is_worth_following(branch: Branch, curves: dict[Branch, Curve], term: GraphTerm) -> bool:
    """Whether a branch came close to the best so far, or improved on the one that it followed.

    A graph of more edges than features is slow to fit, so it must also have paid already.
    """
    if branch.follows is None:
        return True
    error = curves[branch].least_error
    edges = term.edges.rows
    if branch.has_graph and len(edges.values) >= len(edges.starts):
        without = {other: curve for other, curve in curves.items() if not other.has_graph}
        if error > _PAID * least_error(without):
            return False
    # A graph term costs several times more to try than a ridge.
    margin = _RISEN if branch.has_graph else _CLEARLY_WORSE
    return error < curves[branch.follows].least_error or error <= margin * least_error(curves)


def least_error(curves: dict[Branch, Curve]) -> float:
    """The best so far."""
    return min(curve.least_error for curve in curves.values())


def _has_turned(branch: Branch, errors: list[float]) -> bool:
    """Whether the rest of a branch, which is its slowest part, cannot be expected to win."""
    if branch.is_whole or len(errors) < _TURN_POINTS:
        return False
    if len(errors) >= branch.usual:
        return errors[-1] >= _CLEARLY_BETTER * min(errors[:-2])
    return errors[-1] > errors[-2] > errors[-3] and errors[-1] > _CLEARLY_WORSE * min(errors)


def _has_settled(branch: Branch, errors: list[float], to_beat: float) -> bool:
    """Whether the error has passed its least, or falls too slowly to come near `to_beat`."""
    fall, step = errors[-2] - errors[-1], branch.depths[1]
    if (errors[-1] - _CLEARLY_WORSE * to_beat) * step > _DEPTH_TO_COME * max(fall, 0):
        return True
    if not branch.has_graph:
        return fall < 0 and errors[-1] > _RISEN * min(errors)
    if len(errors) < _TURN_POINTS or errors[-2] > _CLEARLY_WORSE * errors[-1]:
        return fall < 0
    # Each point costs about twice the last, so the turn is foreseen from a parabola.
    return fall < 0 or 2 * fall < errors[-3] - errors[-2]


def _is_level(errors: list[float]) -> bool:
    return errors[-1] >= _CLEARLY_BETTER * min(errors[:-2] or errors[:1])


class _Walk:
    """The folds' solvers on one branch. They move together, as each step needs the mean error."""

    def __init__(self, search: Search, branch: Branch, starts: list[LinearForm] | None) -> None:
        self._search, self._branch = search, branch
        self._solvers = [
            Solver(
                problem,
                search.terms[fold].operator if branch.has_graph else None,
                None if starts is None else starts[fold].coef,
            )
            for fold, problem in enumerate(search.problems)
        ]
        self._errors: dict[int, Floats] = {}
        self._gaps: dict[int, Floats] = {}
        self._best, self._least_error = 0, np.inf
        self._at_best: tuple[tuple[Solutions, ...], int] | None = None  # and the point among them
        self._seconds = 0.0

    def visit(self, first: int, count: int = 1) -> list[float]:
        """Solve at some points, and return their mean errors."""
        solved, by_fold = zip(
            *self._solve_folds(self._branch.penalties[first : first + count]), strict=True
        )
        errors = np.array([each for each in by_fold if each is not None]).T
        gaps = np.array([each.gaps for each in solved]).T
        means: list[float] = (errors.sum(axis=1) / errors.shape[1]).tolist()
        for k, mean in enumerate(means):
            self._errors[first + k], self._gaps[first + k] = errors[k], gaps[k]
            # Ties, to rounding, go to the larger lambda1: the simpler model.
            margin = TIE if first + k > self._best else -TIE
            if self._at_best is None or mean * (1 + margin) < self._least_error:
                self._best, self._least_error = first + k, mean
                self._at_best = solved, k
        return means

    def curve(self) -> Curve:
        """The points that were visited, in the branch's order."""
        assert self._at_best is not None
        points, (solved, k) = sorted(self._errors), self._at_best
        return Curve(
            penalties=self._branch.penalties[points],
            errors=np.array([self._errors[point] for point in points]),
            gaps=np.array([self._gaps[point] for point in points]),
            best=points.index(self._best),
            depth=self._branch.depths[self._best],
            forms=[each.form(k) for each in solved],
        )

    def _solve_folds(self, penalties: Floats) -> list[tuple[Solutions, Floats | None]]:
        solve, folds = partial(self._solve_fold, penalties), range(len(self._solvers))
        is_long = self._seconds > _WORTH_THREADS or len(penalties) > _TURN_POINTS
        start = time.perf_counter()
        if is_long and self._search.n_jobs is not None:
            # Solvers keep their state from step to step, so they cannot go to other processes.
            with parallel_config("threading"):
                results = run_tasks(solve, folds, n_jobs=self._search.n_jobs)
        else:
            results = [solve(fold) for fold in folds]
        self._seconds = time.perf_counter() - start
        return results

    def _solve_fold(self, penalties: Floats, fold: int) -> tuple[Solutions, Floats | None]:
        search, holdout = self._search, self._search.holdouts[fold]
        # The loss is a sum over rows, so penalties shrink with the training rows' weight.
        share = search.problems[fold].training.total / search.whole.training.total
        solved = self._solvers[fold].solve(share * penalties, search.stopping)
        return solved, None if holdout is None else holdout.errors(solved.forms)
