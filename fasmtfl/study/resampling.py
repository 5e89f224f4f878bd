"""Tables of metrics, with intervals from resampling people."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import special

from fasmtfl.core.arrays import Floats, Indices
from fasmtfl.core.chunks import chunks
from fasmtfl.core.parallel import single_threaded_blas
from fasmtfl.study.accuracy import SCORE_METRICS, WITHIN, HeldOut

LEVEL, RESAMPLES = 0.95, 1_000
FIGURE_COLUMNS = ["model", "score", "metric", "value", "lower", "upper", "n"]

_FEWEST_UNITS = 5
_OF_SUBGROUPS = (*SCORE_METRICS, "offset", f"rMSE{WITHIN}", "coverage")


def figure_table(models: Mapping[str, HeldOut], metrics: Sequence[str], seed: int) -> pd.DataFrame:
    """`FIGURE_COLUMNS`, for models that were tested on the same rows."""
    return pd.DataFrame(_figures(models, metrics, seed), columns=FIGURE_COLUMNS)


def subgroup_table(
    models: Mapping[str, HeldOut], subgroups: Mapping[str, pd.Categorical], seed: int
) -> pd.DataFrame:
    """`by, level` and then `FIGURE_COLUMNS`. Each level is judged as a cohort of its own."""
    rows, records = next(iter(models.values())).rows, []
    for by, levels in subgroups.items():
        codes = levels.codes[rows]
        for code in np.unique(codes[codes >= 0]):
            own = {
                label: replace(
                    held.take(np.flatnonzero(codes == code)), variance=None, variance_within=None
                )
                for label, held in models.items()
            }
            found = _figures(own, _OF_SUBGROUPS, seed)
            records += [(by, levels.categories[code], *record) for record in found]
    return pd.DataFrame(records, columns=["by", "level", *FIGURE_COLUMNS])


def _figures(
    models: Mapping[str, HeldOut], metrics: Sequence[str], seed: int
) -> list[tuple[Any, ...]]:
    records, draws = [], None
    with single_threaded_blas:
        for label, held in models.items():
            # Each model's sums are large, and go with this copy.
            held = replace(held)
            draws = _draw(held.n_units, seed) if draws is None else draws
            (values,) = held.measure(metrics)
            lower, upper = np.where(np.isnan(values), np.nan, _interval(held, metrics, draws))
            figures = zip(held.labels(metrics), values, lower, upper, strict=True)
            records += [(label, score, metric, *each, n) for (score, metric, n), *each in figures]
    return records


def _draw(n_units: int, seed: int) -> NDArray[np.uint8]:
    """(resamples, units): how often each unit is drawn."""
    rng, draws = np.random.default_rng(seed), np.empty((RESAMPLES, n_units), dtype=np.uint8)
    for part in chunks(RESAMPLES, n_units):
        size = draws[part].size
        drawn = rng.integers(n_units, size=draws[part].shape) + np.arange(0, size, n_units)[:, None]
        draws[part] = np.bincount(drawn.ravel(), minlength=size).reshape(-1, n_units)
    return draws


def _interval(held: HeldOut, metrics: Sequence[str], draws: NDArray[np.uint8]) -> Floats:
    """Percentiles of the resamples in which a metric is defined, widened as t widens z."""
    if (n := held.n_units) < _FEWEST_UNITS:
        return np.full((2, 1), np.nan)
    parts = chunks(RESAMPLES, len(held.rows))
    values = np.sort(
        np.vstack([held.measure(metrics, draws[part].astype(float)) for part in parts]).T
    )
    tail = special.ndtr(np.sqrt(n / (n - 1)) * special.stdtrit(n - 1, (1 - LEVEL) / 2))
    last = np.maximum(np.count_nonzero(~np.isnan(values), axis=1) - 1, 0)
    inwards: Indices = np.rint(tail * last).astype(np.intp)
    return values[np.arange(len(values)), [inwards, last - inwards]]
