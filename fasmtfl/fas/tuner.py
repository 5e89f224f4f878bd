"""Tuning sparse models on one X and one set of folds, with no piece of work done twice."""

import pickle
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from fasmtfl.core.arrays import Features, Floats, Indices, reciprocal
from fasmtfl.core.folds import Fold, make_folds, pool_folds
from fasmtfl.core.forms import LinearForm, standardize_coef
from fasmtfl.core.shared import Shared
from fasmtfl.core.training import Training
from fasmtfl.fas.fit import Fit, fit_at
from fasmtfl.fas.graph_terms import GraphSettings, no_terms
from fasmtfl.fas.grid import Branch, PenaltyGrid, fusion_lambda2
from fasmtfl.fas.search import TIE, Curve, Search, is_worth_following, least_error
from fasmtfl.fas.solve import Stopping
from fasmtfl.fas.training_sets import TrainingSets

REFIT_TOL = 1e-6


@dataclass(frozen=True)
class Tuning:
    """What is to be tuned."""

    grid: PenaltyGrid
    graph: GraphSettings | None
    standardize: bool
    stopping: Stopping

    @property
    def refit(self) -> Stopping:
        """When the fit on all rows ends."""
        return Stopping(min(self.stopping.tol, REFIT_TOL), self.stopping.max_iter)


@dataclass(frozen=True)
class FoldFits:
    """The folds' models at the chosen penalties."""

    folds: list[Fold]
    test_rows: list[tuple[Features, Indices]]  # as in `TrainingSets`
    n_rows: int
    forms: list[LinearForm]  # NaN intercepts mark the scores that a fold never saw
    spreads: list[tuple[Floats, Floats]]  # each fold's, of the columns and of the scores

    @cached_property
    def predictions(self) -> Floats:
        """(rows, scores) by the folds that test each row; NaN where none does."""
        pairs = zip(self.forms, self.test_rows, strict=True)
        # Predicting other rows too costs less than copying these.
        predicted = [form.predict(X)[rows] for form, (X, rows) in pairs]
        return pool_folds(self.folds, predicted, self.n_rows)

    @property
    def weights(self) -> Floats:
        """(folds, scores, columns) standardised weights."""
        pairs = zip(self.forms, self.spreads, strict=True)
        return np.array([standardize_coef(form.coef, *spreads) for form, spreads in pairs])


@dataclass(frozen=True)
class Tuned:
    """A search, and the fit on all rows at its best point."""

    fit: Fit
    folds: FoldFits
    results: dict[str, Floats]  # as in `FASMTFLCV.cv_results_`
    gaps: Floats  # (points, folds)


class Tuner:
    """Keeps what depends on X alone. Results for particular scores go into a caller's `Shared`."""

    def __init__(self, data: Training, folds: list[Fold], n_jobs: int | None) -> None:
        self.folds, self._data, self._n_jobs = folds, data, n_jobs
        self._of_features = Shared()

    @classmethod
    def of(cls, shared: Shared, data: Training, cv: Any, n_jobs: int | None) -> "Tuner":
        """The one that the estimators with this `shared` have in common."""
        return shared.get(
            "tuner", lambda: cls(data, make_folds(cv, len(data.X), data.groups), n_jobs)
        )

    def tune(self, Y: Floats, tuning: Tuning, shared: Shared) -> Tuned:
        """Search, and refit at the best point."""
        scores = Y.shape, Y.tobytes()
        make = partial(self._tune, Y, tuning, shared.get(scores, Shared))
        return shared.get((scores, pickle.dumps(tuning)), make)

    def _tune(self, Y: Floats, tuning: Tuning, of_scores: Shared) -> Tuned:
        standardize, graph = tuning.standardize, tuning.graph
        sets = self._of_features.get(standardize, partial(self._training_sets, standardize))
        terms = no_terms(sets)
        if graph is not None:
            key = standardize, pickle.dumps(graph)
            terms = self._of_features.get(key, partial(graph.terms, sets))
        search = Search(sets, Y, terms, tuning.stopping, self._n_jobs)
        branches = tuning.grid.branches(search.whole, terms[-1].operator)
        curves = _validate(search, branches, of_scores.get((standardize, tuning.stopping), Shared))

        # Ties, to rounding, go to the first branch: the simplest model.
        least = min(curve.least_error for curve in curves)
        best = next((c for c in curves if c.least_error <= least * (1 + TIE)), curves[0])
        fit = fit_at(sets, search.whole, terms[-1], best.penalties[best.best], tuning.refit)
        forms = [
            LinearForm(form.coef, np.where(problem.learned, form.intercept, np.nan))
            for form, problem in zip(best.forms, search.problems, strict=True)
        ]
        spreads = [(each.training.spread, each.scores.spread) for each in search.problems]
        gaps = np.vstack([curve.gaps for curve in curves])
        results = _results(curves, search) | {"dual_gap": gaps.max(axis=1)}
        fits = FoldFits(self.folds, sets.test_rows, len(Y), forms, spreads)
        return Tuned(fit, fits, results, gaps)

    def _training_sets(self, standardize: bool) -> TrainingSets:
        return TrainingSets(
            self._data, standardize, self.folds, many_passes=True, n_jobs=self._n_jobs
        )


def _validate(search: Search, branches: list[Branch], plain: Shared) -> list[Curve]:
    """The curves of the branches that were reached. Plain MTFL's may be another model's too."""
    curves: dict[Branch, Curve] = {}
    for branch in branches:
        leader = branch.follows
        if leader is None and branch.penalties[:, 1:].any():
            curves[branch] = search.from_the_top(branch)
        elif leader is None:
            key = branch.penalties.tobytes(), branch.usual, branch.is_whole
            curves[branch] = plain.get(key, partial(search.from_the_top, branch))
        elif leader in curves and is_worth_following(leader, curves, search.terms[-1]):
            curves[branch] = search.near(branch, curves[leader], least_error(curves))
    return [curves[branch] for branch in sorted(curves, key=lambda each: each.complexity)]


def _results(curves: list[Curve], search: Search) -> dict[str, Floats]:
    lambda1, lambda2, ridge = np.vstack([curve.penalties for curve in curves]).T.copy()
    errors = np.vstack([curve.errors for curve in curves])
    fusion = lambda2 * reciprocal(fusion_lambda2(1, lambda1, search.terms[-1].operator))
    return {
        "lambda1": lambda1,
        "lambda2": lambda2,
        "ridge": ridge,
        "fusion": fusion.round(12),  # a default strength reads as it is listed
        "mean_error": errors.mean(axis=1),
        "std_error": errors.std(axis=1),
    }
