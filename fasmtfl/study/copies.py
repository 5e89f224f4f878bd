"""Finding rows that are copies or near copies of each other, such as one person under two ids.

Around an ordinary row, the distances to its nearest rows rise smoothly: j * log(d[j + 1] / d[j])
has one exponential distribution for every j, whatever the data's dimension. After a row's copies
that quantity jumps. Two rows are linked if each lies before the other's jump.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fasmtfl.blend.landmarks import split_evenly
from fasmtfl.core.arrays import Features, Floats, Indices, Mask, squared_norms
from fasmtfl.core.chunks import chunks

_MOST_COLUMNS = 400
_MOST_ROWS = 8_000  # that are all compared with each other
_MOST_COPIES = 10
_REFERENCE = 20  # further neighbours, which show what an ordinary rise is
_FEWEST_ROWS = 12
_ROUNDS = 2
# The expected share of false links: to believe that a cohort has copies, and then to find them.
# A false link only makes two people share a fold.
_FIRST_FALSE, _THEN_FALSE = 0.02, 0.1
# A row of common values, such as no lesion or a few ratings, has its like by chance. It takes so
# many values of its own to tell a copy, and where most values are common, a near copy.
_OWN_FOR_COPY, _OWN_FOR_NEAR = 4, 20
_RARE = 0.05  # the share of rows up to which a value counts as a row's own
KEPT_TOGETHER = "Each pair stays in one fold."
_NAMED = 5
_SAME = 1e-6  # a squared distance that is rounding error
_CACHED_ROWS = 8  # whose neighbours' values stay in the processor's cache


def find_copies(X: Features, columns: Indices, units: Indices) -> Indices:
    """(links, 2) pairs of rows, of different `units`, that are uncommonly alike in `columns`."""
    if len(X) < _FEWEST_ROWS or not len(columns):
        return np.empty((0, 2), dtype=np.intp)
    points, own_values = _ranked(X, columns)
    rows = np.flatnonzero(own_values >= _OWN_FOR_COPY)
    is_telling = own_values > min(_OWN_FOR_NEAR, points.shape[1] / 2)
    if len(rows) < _FEWEST_ROWS:
        return np.empty((0, 2), dtype=np.intp)
    parts = split_evenly(points, rows, -(-len(rows) // _MOST_ROWS))
    return np.vstack(
        [part[_all_links(points[part], is_telling[part], units[part])] for part in parts]
    )


def describe_copies(ids: Sequence[tuple[Any, Any]], effect: str = KEPT_TOGETHER) -> list[str]:
    """Sentences that name the first pairs, if any, and say what was done about them."""
    if not ids:
        return []
    start = "1 pair of rows looks" if len(ids) == 1 else f"{len(ids):,} pairs of rows look"
    named = [f"{a} and {b}" for a, b in ids[:_NAMED]]
    if len(ids) > _NAMED:
        named.append("...")
    return [
        f"{start} like copies, or like repeat scans of one person ({'; '.join(named)}). {effect}"
    ]


def _ranked(X: Features, columns: Indices) -> tuple[Floats, Indices]:
    """Some columns' ranks, and how many of each row's values few others have.

    Ties count once, or patients who only share the place of a lesion would look like copies.
    """
    if len(columns) > _MOST_COLUMNS:
        # Of voxels, most may be nearly constant; those that vary most tell people apart.
        sample = X[:: max(1, len(X) // _MOST_COLUMNS)]
        changes = np.count_nonzero(sample[1:] != sample[:-1], axis=0)[columns]
        varied = columns[changes >= np.quantile(changes, 1 - _MOST_COLUMNS / len(columns)) / 2]
        columns = varied[np.linspace(0, len(varied) - 1, _MOST_COLUMNS).astype(np.intp)]
    values = X[:, columns].T.astype(np.float64, order="C")
    gaps = np.isnan(values)
    means = np.nansum(values, axis=1) / np.maximum((~gaps).sum(axis=1), 1)
    np.copyto(values, means[:, None], where=gaps)
    own_values = np.zeros(len(X), dtype=np.intp)
    for column in values:
        order = np.argsort(column)
        ordered, ranks = column[order], np.ones(len(X), dtype=np.intp)
        ranks[order[1:]] += np.cumsum(ordered[1:] != ordered[:-1])
        own_values += np.bincount(ranks)[ranks] <= max(_RARE * len(X), 3)
        column[:] = ranks / ranks[order[-1]] - 0.5
    return np.ascontiguousarray(values.T), own_values


def _all_links(points: Floats, is_telling: Mask, units: Indices) -> Indices:
    """The closest likenesses first, as an exact copy would hide a repeat scan behind it."""
    found, units = [np.empty((0, 2), dtype=np.intp)], units.copy()
    for _ in range(_ROUNDS):
        rows = np.flatnonzero(_without_known_repeats(points, units))
        if len(rows) < _FEWEST_ROWS:
            break
        found.append(rows[_links(points[rows], is_telling[rows], units[rows])])
        if not len(found[-1]):
            break
        for a, b in found[-1]:
            units[units == units[b]] = units[a]
    return np.vstack(found)


def _without_known_repeats(points: Floats, units: Indices) -> Mask:
    """One of a unit's rows that are nearest each other stays. Visits make distances lumpy."""
    if len(np.unique(units)) == len(units):
        return np.ones(len(units), dtype=bool)
    kept = units[_nearest(points, 1)[0][:, 0]] != units
    repeats = np.flatnonzero(~kept)
    kept[repeats[np.unique(units[repeats], return_index=True)[1]]] = True
    return kept


def _links(points: Floats, is_telling: Mask, units: Indices) -> Indices:
    n_rows = len(points)
    neighbours, distances = _nearest(points, min(_MOST_COPIES + _REFERENCE + 1, n_rows - 1))
    rises = np.diff(np.log(distances), axis=1) * np.arange(1, distances.shape[1])
    n_sizes = min(_MOST_COPIES, rises.shape[1] // 3)
    # The chance of each rise, given the sum of those after it; the clearest ends a row's copies.
    later = np.cumsum(rises[:, :0:-1], axis=1)[:, ::-1][:, :n_sizes]
    counts = rises.shape[1] - 1 - np.arange(n_sizes)
    chances = (1 + rises[:, :n_sizes] / np.maximum(later, _SAME)) ** -counts.astype(np.float64)
    chances[~is_telling[:, None] & (distances[:, :n_sizes] > _SAME)] = 1
    is_before = np.arange(n_sizes) <= chances.argmin(axis=1)[:, None]
    chances = np.where(is_before, chances.min(axis=1)[:, None], 1)

    pairs = np.column_stack([np.arange(n_rows).repeat(n_sizes), neighbours[:, :n_sizes].ravel()])
    pairs, link, ways = np.unique(np.sort(pairs), axis=0, return_inverse=True, return_counts=True)
    chance = np.where((ways == 2) & (units[pairs[:, 0]] != units[pairs[:, 1]]), 0.0, 1.0)
    np.maximum.at(chance, link.ravel(), chances.ravel())
    # Benjamini and Hochberg's rule, so that a cohort without copies seldom gets a link.
    ordered = np.sort(chance)
    false_shares = ordered * n_rows / np.arange(1, len(ordered) + 1)
    if false_shares.min() > _FIRST_FALSE:
        return pairs[:0]
    return pairs[chance <= ordered[(false_shares <= _THEN_FALSE) & (ordered < 1)].max()]


def _nearest(points: Floats, count: int) -> tuple[Indices, Floats]:
    """Each row's nearest others, and their squared distances, rising."""
    neighbours = _rough_nearest(points, count)
    distances = np.empty(neighbours.shape)
    for part in chunks(len(points), count * points.shape[1], most=_CACHED_ROWS):
        differences = points[neighbours[part]]
        differences -= points[part, None]
        distances[part] = squared_norms(differences)
    order = np.lexsort((neighbours, distances))
    distances = np.take_along_axis(distances, order, axis=1)
    return np.take_along_axis(neighbours, order, axis=1), np.maximum(distances, _SAME)


def _rough_nearest(points: Floats, count: int) -> Indices:
    """Each row's nearest others in single precision, in no order.

    The rows are dealt into sets. The nearest lie in the sets whose own nearest is least far.
    """
    n_rows, n_sets = len(points), max(int(np.sqrt(len(points) * count)), count + 1)
    depth = -(-n_rows // n_sets)
    # One product gives the squared distances, less a constant for each row.
    left = np.column_stack([-2 * points, np.ones(n_rows)]).astype(np.float32)
    right = np.zeros((depth * n_sets, left.shape[1]), dtype=np.float32)
    right[:n_rows] = np.column_stack([points, squared_norms(points)])
    neighbours = np.empty((n_rows, count), dtype=np.intp)
    for part in chunks(n_rows, len(right), right.size):
        squares, rows = left[part] @ right.T, np.arange(part.stop - part.start)[:, None]
        squares[:, n_rows:] = squares[rows, rows + part.start] = np.inf
        sets = _least(squares.reshape(-1, depth, n_sets).min(axis=1), count)
        members = (sets[:, :, None] + n_sets * np.arange(depth)).reshape(len(sets), -1)
        neighbours[part] = members[rows, _least(squares.take(members + len(right) * rows), count)]
    return neighbours


def _least(values: Features, count: int) -> Indices:
    return np.argpartition(values, count - 1, axis=1)[:, :count]
