"""Where X is mostly zeros, as lesion maps are: the short runs of its rows that are not."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fasmtfl.core.arrays import Features, Floats, Indices
from fasmtfl.core.chunks import chunks
from fasmtfl.core.memory import fits_memory

_RUN = 8  # columns, as in `src/core/nonzero.pxd`
_SPARSE = 0.25  # share of the runs; with fewer, it is quicker to read only those
_SAMPLED_ROWS = 16


class Runs(NamedTuple):
    """The runs that have a value, row by row."""

    starts: Indices  # per row, its first run; then their number
    offsets: NDArray[np.intc]  # per run, its first column
    values: Floats  # (runs, 8)


def nonzero_runs(X: Features) -> Runs | None:
    """None unless most runs are zeros, and there is memory for the others."""
    n_rows, n_columns = X.shape
    if n_columns < _RUN or _filled(X[:: n_rows // _SAMPLED_ROWS + 1]).mean() > _SPARSE:
        return None
    is_filled = np.vstack([_filled(X[rows]) for rows in chunks(n_rows, n_columns)])
    count = int(np.count_nonzero(is_filled))
    if not 0 < count <= 2 * _SPARSE * is_filled.size or not fits_memory(32 * _RUN * count):
        return None
    rows, runs = np.nonzero(is_filled)
    # The last run is moved back to end with the row, and what it then repeats is blanked.
    offsets = np.minimum(runs * _RUN, n_columns - _RUN)
    windows = np.lib.stride_tricks.sliding_window_view(X, _RUN, axis=1)
    values = np.ascontiguousarray(windows[rows, offsets], dtype=np.float64)
    values[offsets % _RUN > 0, : -n_columns % _RUN] = 0
    return Runs(np.searchsorted(rows, np.arange(n_rows + 1)), offsets.astype(np.intc), values)


def _filled(X: Features) -> NDArray[np.bool_]:
    """(rows, runs) whether there is a value. A run's eight flags are read as one number."""
    flags = np.zeros((len(X), -(-X.shape[1] // _RUN) * _RUN), dtype=bool)
    np.not_equal(X, 0, out=flags[:, : X.shape[1]])
    return flags.view(np.uint64) != 0
