"""Gram matrices of many overlapping sets of columns, reading each column about once.

Columns are sorted by which sets hold them, in Gray-code order, and added to one running total.
A set's Gram matrix is what the total gained over the stretches that belong to the set.
"""

from functools import partial
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from fasmtfl import _columns, _rvm_linalg
from fasmtfl.core.arrays import Floats, Indices, Mask
from fasmtfl.core.columns import Columns
from fasmtfl.core.parallel import run_tasks

_SHORTEST_STRETCH = 12  # columns, on average, for which one more stretch pays
_MOST_SETS = 12
_MOST_TASKS = 4


def task_slices(length: int, shortest: int) -> list[slice]:
    """A split for threads. It ignores how many there are, so that results do too."""
    count = min(max(length // shortest, 1), _MOST_TASKS)
    return [slice(*ends) for ends in pairwise(np.linspace(0, length, count + 1).astype(int))]


def fold_grams(columns: Columns, kept: Mask, n_jobs: int | None = None) -> Floats:
    """`[columns.take(mask).gram() for mask in kept]`"""
    n_rows = len(columns.X)
    together = int(np.clip(np.log2(kept[0].sum() / _SHORTEST_STRETCH + 1), 1, _MOST_SETS))
    tasks, owners = [], []
    for sets in np.array_split(np.arange(len(kept)), -(-len(kept) // together)):
        codes = np.zeros(len(columns), dtype=np.uint16)
        for bit, mask in enumerate(kept[sets]):
            codes |= mask.astype(np.uint16) << bit
        order = np.argsort(_gray_rank(codes), kind="stable")[len(codes) - np.count_nonzero(codes) :]
        for part in task_slices(len(order), 8 * n_rows * len(sets)):
            tasks.append((order[part], codes[order[part]], len(sets)))
            owners.append(slice(sets[0], sets[-1] + 1))
    grams = np.zeros((len(kept), n_rows, n_rows))
    swept = run_tasks(partial(_sweep, columns), tasks, n_jobs=n_jobs)
    for owner, part_grams in zip(owners, swept, strict=True):
        grams[owner] += part_grams
    for gram in grams:
        _columns.mirror(gram)
    return grams


def _gray_rank(codes: NDArray[np.uint16]) -> NDArray[np.uint16]:
    """Each code's place in the order where neighbours differ by one bit."""
    rank = codes.copy()
    for shift in 1, 2, 4, 8:
        rank ^= rank >> shift
    return rank


def _sweep(columns: Columns, task: tuple[Indices, NDArray[np.uint16], int]) -> Floats:
    """Lower triangles over the given columns, whose codes have a bit for each set."""
    order, codes, n_sets = task
    columns, n_rows = columns.take(order), len(columns.X)
    total, grams = np.zeros((n_rows, n_rows)), np.zeros((n_sets, n_rows, n_rows))
    codes = np.append(codes, np.uint16(0))
    for part, chunk in columns.read_chunks(4 * total.size):
        _rvm_linalg.sweep(chunk, codes[part.start : part.stop + 1], total, grams)
    return grams
