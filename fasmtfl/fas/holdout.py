"""A fold's validation error: the mean over its observed test cells, on z-scored scores."""

import numpy as np

from fasmtfl._columns import add_squared_errors
from fasmtfl.core.arrays import Features, Floats, Indices, reciprocal
from fasmtfl.core.forms import LinearForm
from fasmtfl.core.moments import products
from fasmtfl.core.scatter import Scatter
from fasmtfl.fas.problem import Problem
from fasmtfl.fas.training_sets import TrainingSets


class RowHoldout:
    """Computes errors from the test rows. `scores` and the cells' `weights` are (scores, rows)."""

    def __init__(self, X: Features, rows: Indices, scores: Floats, weights: Floats) -> None:
        self._X, self._rows = X, rows.astype(np.intc)
        self._cells = np.ascontiguousarray(scores), np.ascontiguousarray(weights)
        size = len(scores) * (sum(X.shape) + len(rows))
        self._scratch = np.empty(X.shape[1], np.intc), np.empty(size)

    def errors(self, forms: LinearForm) -> Floats:
        """The weighted sum of squared errors of each of the stacked `forms`."""
        errors = np.zeros(len(forms.coef))
        add_squared_errors(
            self._X, self._rows, forms.coef, forms.intercept, *self._cells, *self._scratch, errors
        )
        return errors


class ScatterHoldout:
    """Computes the same from each pattern's scatter, where test rows far outnumber columns."""

    def __init__(
        self, X: Features, scores: Floats, weights: Floats, parts: list[Scatter], pattern: Indices
    ) -> None:
        self._pattern, self._totals = pattern, weights.sum(axis=1)
        self._scatters = [part.scaled(np.ones(X.shape[1])) for part in parts]
        self._scatter_weights = (
            self._totals * reciprocal(np.array([p.total for p in parts]))[pattern]
        )
        self._means = np.array([parts[number].mean for number in pattern])
        self._score_means = np.vecdot(weights, scores) * reciprocal(self._totals)
        centred = scores - self._score_means[:, None]
        self._sums_of_squares = np.vecdot(weights * centred, centred)
        self._correlations = products(weights * centred, X)
        self._correlations -= np.vecdot(weights, centred)[:, None] * self._means

    def errors(self, forms: LinearForm) -> Floats:
        """The weighted sum of squared errors of each of the stacked `forms`."""
        used = np.flatnonzero(forms.coef.any(axis=(0, 1)))
        coefs = forms.coef[..., used]
        bias = np.vecdot(coefs, self._means[:, used]) + forms.intercept - self._score_means
        squares = self._sums_of_squares - 2 * np.vecdot(coefs, self._correlations[:, used])
        for number, scatter in enumerate(self._scatters):
            own = self._pattern == number
            quadratic = np.vecdot(coefs[:, own] @ scatter[used][:, used], coefs[:, own])
            squares[:, own] += quadratic * self._scatter_weights[own]
        return (squares + self._totals * bias**2).sum(axis=1)


def make_holdout(
    sets: TrainingSets, fold: int, problem: Problem, Y: Floats, spread: Floats
) -> RowHoldout | ScatterHoldout | None:
    """For scores with this `spread`; None if the fold has no cell to test."""
    rows = sets.folds[fold][1]
    scores = Y[rows].T
    missing = np.isnan(scores)
    # A score that the fold never saw says nothing about the penalties.
    weights = (~missing & problem.learned[:, None]) * sets.weights[rows]
    if not weights.any():
        return None
    weights *= reciprocal(spread**2 * weights.sum())[:, None]
    scores[missing] = 0
    if not sets.test_scatters:
        return RowHoldout(*sets.test_rows[fold], scores, weights)
    parts = [each[fold] for each in sets.test_scatters]
    return ScatterHoldout(sets.X[rows], scores, weights, parts, problem.pattern)
