"""The papers' measures of prediction, and those for a diagnosis.

Each function takes `observed` and `predicted` scores, (rows,) or (rows, scores), and skips the
cells in which `observed` is NaN. A measure that is undefined is NaN.
"""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fasmtfl.core.agreement import Agreement, concordance, ratio
from fasmtfl.core.arrays import Floats
from fasmtfl.core.checks import check_same_rows, check_scores


def correlation(observed: ArrayLike, predicted: ArrayLike) -> Floats:
    """CC: Pearson's r for each score; NaN where the score or its prediction is constant."""
    return _agreement(observed, predicted).correlation[0]


def rmse(observed: ArrayLike, predicted: ArrayLike) -> Floats:
    """rMSE: the root mean squared error of each score, in the score's units."""
    return np.sqrt(_agreement(observed, predicted).squared_error[0])


def mae(observed: ArrayLike, predicted: ArrayLike) -> Floats:
    """MAE: the mean absolute error of each score, in the score's units."""
    return _agreement(observed, predicted).absolute_error[0]


def r_squared(observed: ArrayLike, predicted: ArrayLike, sd: ArrayLike | None = None) -> Floats:
    """One minus each score's mean squared error over its variance. `sd` is as for `nmse`."""
    found = _agreement(observed, predicted)
    return 1 - ratio(found.squared_error[0], _scale(found, sd) ** 2)


def auc(observed: ArrayLike, predicted: ArrayLike) -> Floats:
    """The area under the ROC curve of each score, whose values must be 0 and 1."""
    Y, P = _paired(observed, predicted)
    if not np.isin(Y[~np.isnan(Y)], (0, 1)).all():
        raise ValueError("The AUC needs observed values of 0 and 1.")
    return np.concatenate([concordance(y, p) for y, p in zip(Y.T, P.T, strict=True)])


def weighted_r(observed: ArrayLike, predicted: ArrayLike) -> float:
    """wR: the scores' correlations, averaged by their numbers of observed cells."""
    found = _agreement(observed, predicted)
    return average_scores(found.correlation, found.count).item()


def nmse(observed: ArrayLike, predicted: ArrayLike, sd: ArrayLike | None = None) -> float:
    """nMSE: squared errors over their score's variance, averaged over all observed cells.

    It has no unit, and predicting the mean gives 1. `sd` replaces the standard deviations of
    `observed`, so that a few rows can be judged on a whole cohort's scale. Constant scores are
    left out.
    """
    found = _agreement(observed, predicted)
    return average_scores(ratio(found.squared_error, _scale(found, sd) ** 2), found.count).item()


def nmse_sd(observed: ArrayLike, predicted: ArrayLike, sd: ArrayLike | None = None) -> float:
    """nMSE as the first paper prints it: `nmse` with the standard deviation for the variance."""
    found = _agreement(observed, predicted)
    return average_scores(ratio(found.squared_error, _scale(found, sd)), found.count).item()


def count_observed(Y: Floats) -> NDArray[np.intp]:
    """How many cells of each column are not NaN."""
    return np.count_nonzero(~np.isnan(Y), axis=0)


def average_scores(values: Floats, counts: Floats) -> Floats:
    """The mean over the last axis, weighted by `counts`, of the values that are defined."""
    weights = np.where(np.isnan(values), 0, counts)
    return ratio(np.vecdot(np.nan_to_num(values), weights), weights.sum(axis=-1))


def _agreement(observed: ArrayLike, predicted: ArrayLike) -> Agreement:
    return Agreement.by_row(*_paired(observed, predicted)).pooled()


def _paired(observed: ArrayLike, predicted: ArrayLike) -> tuple[Floats, Floats]:
    check_same_rows(observed=observed, predicted=predicted)
    Y, P = (check_scores(v, len(np.atleast_1d(v))) for v in (observed, predicted))
    if Y.shape != P.shape:
        raise ValueError(f"observed has shape {Y.shape}, but predicted has {P.shape}.")
    if (np.isnan(P) & ~np.isnan(Y)).any():
        raise ValueError("predicted is NaN where a score was observed.")
    return Y, P


def _scale(found: Agreement, sd: ArrayLike | None) -> Floats:
    return np.sqrt(found.variance[0]) if sd is None else np.asarray(sd, dtype=np.float64)
