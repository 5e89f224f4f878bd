"""Each person's course as a smooth curve, so that every visit counts at every horizon.

A score at time t is curve(t) @ c + noise. A person's c is normal about a linear function of the
covariates, with a covariance that the cohort shares: a linear mixed model, fitted by EM. The
features have no part in it, so it cannot make them look predictive.
"""

import numpy as np

from fasmtfl.core.arrays import Floats
from fasmtfl.core.columns import standardized
from fasmtfl.core.courses import REACH, Courses
from fasmtfl.study.data import Study

_BEND = 3  # the bend has died away by the last horizon
_ROUNDS = 40
_RIDGE = 1e-4  # settles the effects that the visits' times cannot tell apart
_LEAST_NOISE = 1e-4  # of the score's variance
_LEAST_KNOWN = 0.25  # of the variance of people's curves, below which it is not made up for
_FEWEST_PEOPLE = 10


def smooth_courses(study: Study, courses: Courses) -> Floats:
    """(rows, scores x horizons) values to fit in place of Y. No covariate may have a gap.

    They are NaN for a person with no later value of the score.
    """
    observed = courses.at_horizons()
    # A person's curve holds the site's part too, and there may be few people at each.
    covariates = study.X[:, np.setdiff1d(study.covariates, study.site_columns)]
    design = (
        standardized(covariates).read_design() if covariates.size else np.ones((len(observed), 1))
    )
    statuses, last = courses.with_horizons_only(observed), courses.horizons[-1]
    targets = np.split(observed.copy(), len(courses.scores), axis=1)
    for k, target in enumerate(targets):
        own = statuses if courses.is_event[k] else courses
        values = np.where(own.months <= REACH * last, own.values[..., k], np.nan)
        rows = ~np.isnan(values).all(axis=1)
        if rows.sum() >= max(_FEWEST_PEOPLE, 2 * design.shape[1]) and np.nanstd(values) > 0:
            times = np.nan_to_num(own.months[rows]) / last
            target[rows] = _smooth(design[rows], times, values[rows], np.array(own.horizons) / last)
    return np.hstack(targets)


def _curves(times: Floats) -> Floats:
    """A level, a slope, and a bend for a change that levels off or gathers pace."""
    return np.stack([np.ones_like(times), times, np.exp(-_BEND * times)], axis=-1)


def _smooth(design: Floats, times: Floats, values: Floats, horizons: Floats) -> Floats:
    seen, centre, spread = ~np.isnan(values), np.nanmean(values), np.nanstd(values)
    y, curves = np.where(seen, (values - centre) / spread, 0), _curves(times) * seen[..., None]
    grams, sums = curves.mT @ curves, np.einsum("nvq,nv->nq", curves, y)
    n_terms = curves.shape[-1]
    covariance, noise = np.eye(n_terms) / 2, 0.1
    pairs = (design[:, :, None] * design[:, None]).reshape(len(design), -1)
    for _ in range(_ROUNDS):
        # 1. The covariance of each person's c given their visits.
        doubts = np.linalg.solve(np.eye(n_terms) + covariance @ grams / noise, covariance)
        kept = (np.eye(n_terms) - grams @ doubts / noise) / noise
        # 2. The covariates' effects, by generalised least squares.
        information = (pairs.T @ (kept @ grams).reshape(len(y), -1)).reshape(
            *[design.shape[1]] * 2, n_terms, n_terms
        )
        size = design.shape[1] * n_terms
        system = information.swapaxes(1, 2).reshape(size, size) + _RIDGE * len(y) * np.eye(size)
        effects = np.linalg.solve(system, (design.T @ np.einsum("npq,nq->np", kept, sums)).ravel())
        means = design @ effects.reshape(-1, n_terms)
        # 3. Each person's own part, and from those the variances.
        own = np.einsum("npq,nq->np", doubts, sums - np.einsum("npq,nq->np", grams, means)) / noise
        known = own.T @ own / len(y)
        covariance = known + doubts.mean(axis=0)
        errors = y - np.einsum("nvq,nq->nv", curves, means + own)
        noise = max((np.square(errors).sum() + (doubts * grams).sum()) / seen.sum(), _LEAST_NOISE)
    at = _curves(horizons)
    # A curve from few visits is drawn to the mean, which would flatten the features' slopes too.
    share = np.maximum(np.vecdot(at @ known, at) / np.vecdot(at @ covariance, at), _LEAST_KNOWN)
    return centre + spread * (means @ at.T + own @ at.T / share)
