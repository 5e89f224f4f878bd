"""Reading intracranial volume, and dividing by it."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from fasmtfl.core.arrays import Floats
from fasmtfl.io.anatomy import REGIONAL, is_head_size, stated_kind, total_volume
from fasmtfl.io.join import Roster
from fasmtfl.io.messages import Notes, listing, option

_THICKEST_CORTEX = 10  # mm; a region whose values are larger holds volumes or areas


def keep_rows_with_icv(roster: Roster, icv: str | None) -> None:
    """Leave out the rows that have nothing to divide by."""
    if icv:
        roster.keep(~np.isnan(_volumes(roster, icv)), f"without a value of {icv}")


def divisors(roster: Roster, icv: str | None) -> Floats:
    """What each row is divided by."""
    volumes = _volumes(roster, icv) if icv else np.ones(len(roster))
    if (volumes <= 0).any():
        raise ValueError(
            f"{icv} must be positive, but is not for {listing(roster.ids[volumes <= 0])}."
        )
    return volumes


def total_volumes(roster: Roster, icv: str | None) -> dict[str, pd.Series]:
    """The "head" and "lesion" volumes that any file has, named after their columns.

    No model gets them this way, so a cell that is no volume is a gap and stops nothing.
    """
    found = {"head": pd.Series(divisors(roster, icv), name=icv)} if icv else {}
    for source in roster.sources:
        for key, (position, *_) in source.table.columns.items():
            if (kind := total_volume(key)) and kind not in found:
                (places, rows), values = roster.pairs(source), np.full(len(roster), np.nan)
                values[places] = source.table.numbers[rows, position]
                values[(values < 0) | ~np.isfinite(values)] = np.nan
                if 2 * np.isnan(values).sum() < len(values):
                    found[kind] = pd.Series(values, name=source.table.names[position])
    return found


def _volumes(roster: Roster, icv: str) -> Floats:
    # Beside the measures it belongs to a scan, and is averaged over a visit's scans as they are.
    if any(source.table in roster.files_with(icv) for source in roster.features):
        return roster.measures([icv])[:, 0]
    return roster.lasting_numbers(icv)


def scaling_features(names: Sequence[str], values: Floats, icv: str, notes: Notes) -> list[str]:
    """The features that grow with the head: volumes and areas, but for head size itself."""
    scaling: list[str] = []
    others: list[str] = []
    for name, column in zip(names, values.T, strict=True):
        kind = stated_kind(name)
        is_large = kind == REGIONAL and np.nanmedian(column) > _THICKEST_CORTEX
        grows = (kind in ("volume", "area") or is_large) and not is_head_size(name)
        (scaling if grows else others).append(name)
    if not scaling:
        raise ValueError(
            f"{option('icv')} divides volumes and areas, but no feature is named as one: "
            f"{listing(names)}. To adjust these for head size, put {icv} among the covariates."
        )
    notes.add("", "values", f"divided {{}} of volume or area by {icv}", scaling, "feature")
    notes.add("", "values", f"did not divide {{}} of other kinds by {icv}", others, "feature")
    return scaling
