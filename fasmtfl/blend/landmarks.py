"""Points through which a kernel is computed. None of them is a person."""

import numpy as np
from scipy.linalg import cholesky, solve_triangular

from fasmtfl.core.arrays import Floats, Indices, on_all_rows, reciprocal, squared_norms
from fasmtfl.core.columns import Columns, standardized
from fasmtfl.core.rounding import round_to

POOL_SIZE = 10  # the fewest people, or families, behind a landmark
PERSONS = "persons"  # under this key a study shares each row's person, as its ids name them
_STEP = 0.25  # of a column's standard deviation
_DIRECTIONS = 16  # in which people are compared to pool them
_POWER_STEPS = 3
_JITTER = 1e-8
_COMPARED_COLUMNS = 256
_ONE_PERSON = 0.5  # the most of the features' variance that one person's scans differ by


def people_of(features: Columns, units: Indices, persons: Indices) -> Indices:
    """Each row's person or family, numbered from 0.

    That is its group, unless the group is a site: larger than a pool, with rows that differ about
    as much as strangers do. Even then, rows that are known to be one person's stay so.
    """
    sizes = np.bincount(units)
    if sizes.max() <= POOL_SIZE or not len(features):
        return units
    some = features.take(slice(None, None, -(-len(features) // _COMPARED_COLUMNS)))
    values = standardized(some.read()).read()
    means = on_all_rows(values.T, units, len(sizes)).T / sizes[:, None]
    within = np.bincount(units, squared_norms(values - means[units])) / values.shape[1]
    is_site = (sizes > POOL_SIZE) & (within > _ONE_PERSON * (sizes - 1))
    labels = np.where(is_site[units], len(sizes) + persons, units)
    return np.unique(labels, return_inverse=True)[1]


def pool_people(likeness: Floats, people: Indices, most: int) -> Floats:
    """Up to `most` pools of people whose rows of `likeness` are alike, as (pools, rows) shares."""
    sizes = np.bincount(people)
    count = min(len(sizes) // POOL_SIZE, most)
    if count < 2 or not likeness.size:
        return np.zeros((0, len(people)))
    points = (on_all_rows(likeness.T, people, len(sizes)) / sizes).T
    shares = np.zeros((count, len(sizes)))
    for own, members in zip(
        shares, split_evenly(points, np.arange(len(sizes)), count), strict=True
    ):
        own[members] = 1 / (len(members) * sizes[members])
    return shares[:, people]


def pooled_landmarks(features: Columns, spread: Floats, pools: Floats) -> Floats:
    """The centre, the rounded means of the pools, those means doubled, and sums of two.

    Means crowd towards the centre, and their doubles reach back out to where the people are.
    `spread` is that of the scaled columns.
    """
    unit = reciprocal(features.factor)
    means = round_to(features.combine_rows(pools) * unit, _STEP * spread * unit) * features.factor
    others = np.roll(means, len(means) // 3 + 1, axis=0)
    return np.vstack([np.zeros(len(features)), means, 2 * means, means + others])


def whitening(among: Floats) -> Floats:
    """From the kernel `among` the landmarks, what takes a row's kernel with them to its factor."""
    identity = np.eye(len(among))
    return solve_triangular(cholesky(among + _JITTER * identity, lower=True), identity, lower=True)


def sketch(features: Columns) -> Floats:
    """The rows in about their leading directions."""
    if len(features) <= _DIRECTIONS:
        return features.read()
    probes = np.random.default_rng(0).standard_normal((_DIRECTIONS, len(features)))
    directions = features.combine_rows(features.project(probes).T)
    return features.project(np.linalg.qr(directions.T)[0].T)


def split_evenly(points: Floats, members: Indices, count: int) -> list[Indices]:
    """`count` like sets of nearly one size, by halving along the direction of greatest spread."""
    if count == 1:
        return [members]
    centred = points[members]
    centred -= centred.sum(axis=0) / len(members)
    norms = squared_norms(centred)
    along, largest = centred @ centred[norms.argmax()], norms.max() or 1
    for _ in range(_POWER_STEPS):
        along = centred @ (along @ centred / largest)
    ordered, half = members[np.argsort(along, kind="stable")], count // 2
    cut = len(members) * half // count
    return split_evenly(points, ordered[:cut], half) + split_evenly(
        points, ordered[cut:], count - half
    )
