"""Weights from out-of-fold errors: over a ridge model's penalties, and over a blend's parts."""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import nnls
from scipy.special import softmax

from fasmtfl.core.arrays import Floats, squared_norms

_POOLING = 0.1  # how much the evidence on one side of the scores' axis counts on the other
# A prior's precision, and the fall in squared error at which learned weights are half believed.
# Both are in units of the error's variance, in which chance alone gives a fall of several.
_TOWARDS_PRIOR = 2, 15
_TOWARDS_SHARED = 10, 10
_TINY = 1e-30


@dataclass(frozen=True)
class PenaltyWeights:
    """An average over penalties for the scores' common direction, and another for the rest."""

    along_axis: Floats  # (penalties,)
    across_axis: Floats  # (penalties,)
    axis: Floats  # (scores,) of length 1

    def average(self, values: Floats) -> Floats:
        """(scores, m) from (scores, penalties, m) predictions or coefficients of unit scores."""
        own = self.across_axis @ values
        return own + np.outer(self.axis, self.axis @ (self.along_axis @ values - own))


def shared_weights(errors: Floats, counts: Floats, residuals: Floats) -> PenaltyWeights:
    """One average for the first principal component of the `residuals`, and one for the rest.

    What related scores have in common is usually easier to predict than how they differ, and
    needs a weaker penalty. A penalty weighs as the likelihood of its out-of-fold `errors`, which
    are (scores, penalties, rows), with 0 where there is none. `counts` gives each score's number
    of independent subjects.
    """
    axes = np.linalg.eigh(residuals @ residuals.T)[1].T
    squares = np.transpose([squared_norms(axes @ each) for each in errors.swapaxes(0, 1)])
    count = float(counts.mean())
    along = _log_likelihoods(squares[-1], count)
    across = _log_likelihoods(squares[:-1].sum(axis=0), count * (len(errors) - 1))
    return PenaltyWeights(
        softmax(along + _POOLING * across), softmax(across + _POOLING * along), axes[-1]
    )


def _log_likelihoods(squares: Floats, count: float) -> Floats:
    return -count / 2 * np.log(squares + _TINY)


def stacking_weights(errors: Floats, counts: Floats, prior: Floats) -> Floats:
    """(scores, parts) non-negative weights that sum to 1, from (scores, parts, rows) errors.

    Weights for all scores together are shrunk towards `prior`, and each score's towards those.
    """
    n_parts = errors.shape[1]
    least = np.vecdot(errors, errors).min(axis=1)
    scale = np.sqrt(counts / (least + _TINY))
    roots = np.linalg.qr(errors.transpose(0, 2, 1), mode="r") * scale[:, None, None]
    shared = _shrunk(roots.reshape(-1, n_parts), prior / prior.sum(), *_TOWARDS_PRIOR)
    return np.array([_shrunk(root, shared, *_TOWARDS_SHARED) for root in roots])


def _shrunk(root: Floats, prior: Floats, precision: float, doubt: float) -> Floats:
    """Stay at `prior` where the best weights gain little, and go all the way where they gain much.

    A quadratic penalty alone cannot do both: one strong enough for weak signal costs on strong.
    """
    best = _on_simplex(root, prior, precision)
    gain = np.square(root @ prior).sum() - np.square(root @ best).sum()
    belief = (gain / np.hypot(gain, doubt)) ** 2
    return belief * best + (1 - belief) * prior


def _on_simplex(root: Floats, prior: Floats, precision: float) -> Floats:
    """The w >= 0 of sum 1 that minimises |root @ w|^2 + precision * |w - prior|^2."""
    # On the simplex w - prior is linear in w. The whole is then a quadratic form, whose best
    # direction any pull towards a sum of 1 finds exactly.
    system = np.vstack([root, np.sqrt(precision) * (np.eye(len(prior)) - prior[:, None])])
    system /= np.linalg.norm(system, axis=0).min()
    side = np.append(np.zeros(len(system)), 1)
    weights = nnls(np.vstack([system, np.ones(len(prior))]), side, maxiter=1000)[0]
    return weights / weights.sum()
