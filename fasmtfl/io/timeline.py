"""Placing every table's rows in time, with one key for a person and for a visit in all of them."""

from dataclasses import replace

import numpy as np
import pandas as pd

from fasmtfl.core.arrays import Floats
from fasmtfl.io.cells import Texts, holds_text, respell
from fasmtfl.io.formats import adni
from fasmtfl.io.join import Roster
from fasmtfl.io.linking import uses_adni_visits
from fasmtfl.io.messages import Note, Notes, listing, option
from fasmtfl.io.names import column_key, keys_of
from fasmtfl.io.people import person_keys
from fasmtfl.io.source import Source
from fasmtfl.io.sources import Sources
from fasmtfl.io.times import MONTHS_IN, likely_unit, months_of_codes, months_of_dates, unit_in_name
from fasmtfl.io.values import NumberReader

SAME_VISIT = 1  # months between a scan and a row that has no visit's code in common with it
_LEAST_DATE = 19_000_000  # as a number

_ByRow = dict[Source, Floats]


def place_in_time(sources: Sources, reader: NumberReader) -> Sources:
    """The sources with people for their subjects, and with `months` in those that have visits."""
    everything, notes = [*sources.features, *sources.others], reader.notes
    wholes = [source.whole for source in everything]
    people = _people(wholes, sources, reader)
    with reader.doubts.settled():
        months = (
            _of_column(wholes, people, sources, reader) if sources.roles.time else _of_codes(wholes)
        )
    months = _with_borrowed(wholes, months)
    _require_times(wholes, people, months, sources)
    scans = wholes[: len(sources.features)]
    if months and not any(scan in months for scan in scans):
        months |= {scan: np.zeros(len(scan.ids)) for scan in scans}
        text = "has no times, so each scan is taken to be from the person's first"
        notes.append(Note(listing(scan.table.name for scan in scans), "values", text))
    visits = {source: source.visits for source in wholes}
    if any(source.visits is None for source in months):
        visits |= _visits_by_time(months, people, next(scan for scan in scans if scan in months))
    placed = []
    for source, whole in zip(everything, wholes, strict=True):
        if (own := months.get(whole)) is not None:
            text = "left out {} without a time that can be read"
            notes.add(whole.table.name, "subjects", text, whole.ids[np.isnan(own)], "row")
        whole = replace(whole, subjects=people[whole], visits=visits[whole], months=own)
        chosen = whole.take(whole.table.cells.index.isin(source.table.cells.index))
        # Whether a person's later visits meet a condition must not decide on their scan.
        placed.append(replace(chosen, is_filter=source.is_filter, before_choice=whole))
    return replace(sources, features=placed[: len(scans)], others=placed[len(scans) :])


def _people(wholes: list[Source], sources: Sources, reader: NumberReader) -> dict[Source, Texts]:
    """Ids may name scans, and another column or their start the person."""
    roster = Roster(wholes, [], reader, Notes())
    roster.notes = reader.notes
    person = dict(zip(roster.keys["subject"], person_keys(roster, sources.roles), strict=True))
    return {source: respell(source.subjects, person.__getitem__) for source in wholes}


def _of_codes(wholes: list[Source]) -> _ByRow:
    found, is_adni = {}, uses_adni_visits(wholes)
    for source in wholes:
        if source.visits is not None:
            counts = adni.counts_from_baseline(source.visits) | (not is_adni)
            found[source] = np.where(counts, months_of_codes(source.visits), np.nan)
    return {source: months for source, months in found.items() if not np.isnan(months).all()}


def _of_column(
    wholes: list[Source], people: dict[Source, Texts], sources: Sources, reader: NumberReader
) -> _ByRow:
    """Months since each person's earliest row."""
    name, found, in_units = str(sources.roles.time), {}, []
    for source in wholes:
        if positions := source.table.columns.get(column_key(name)):
            found[source], has_unit = _read_times(source, positions[0], reader)
            in_units += [] if has_unit else [source]
    if not found:
        return {}
    if 0 < len(in_units) < len(found):
        raise ValueError(
            f"{name!r} holds numbers in {in_units[0].table.name}, but not in every file."
        )
    earliest = pd.concat(pd.Series(found[s], people[s]) for s in found).groupby(level=0).min()
    found = {s: times - earliest[people[s]].to_numpy() for s, times in found.items()}
    if not in_units:
        return found
    unit = sources.roles.time_unit or unit_in_name(name)
    if unit is None:
        unit = likely_unit(name, np.concatenate(list(found.values())), sources.roles.horizons)
        text = f"took {name} to be in {unit}; {option('time')} can say otherwise: '{name}:weeks'"
        reader.notes.append(Note("", "values", text))
    return {source: times * MONTHS_IN[unit] for source, times in found.items()}


def _read_times(source: Source, position: int, reader: NumberReader) -> tuple[Floats, bool]:
    """A column's times, and whether they are in months already."""
    table, name = source.table, source.table.names[position]
    cells = respell(
        table.text(position), lambda cell: "" if reader.is_missing(name, cell) else cell
    )
    is_small = table.is_numeric[position] and not (table.numbers[:, position] > _LEAST_DATE).any()
    where = f"{table.name}: column {name!r}"
    if not is_small and (dates := months_of_dates(cells, where)) is not None:
        return dates, True
    if not np.isnan(codes := months_of_codes(cells)).all():
        return codes, True
    if holds_text(cells):
        raise ValueError(
            f"{where} must hold numbers, codes such as m24, or dates that are all written one way. "
            f"It has {listing(pd.unique(cells[cells != '']))}."
        )
    return reader.read(table, [position], np.arange(len(cells)))[:, 0], False


def _with_borrowed(wholes: list[Source], months: _ByRow) -> _ByRow:
    """A row without a time takes that of the same visit, or the same scan, in another table."""
    found = {}
    for source in wholes:
        on = ["subject"] if source.visits is None else ["subject", "visit"]
        own = months.get(source, np.full(len(source.ids), np.nan))
        for lender, times in months.items():
            if (lender.visits is None) == (source.visits is None) and np.isnan(own).any():
                by_key = lender.keys().assign(months=times).groupby(on)["months"]
                if source.visits is not None or by_key.size().max() == 1:
                    lent = source.keys().join(by_key.min(), on=on)["months"]
                    own = np.where(np.isnan(own), lent, own)
        if not np.isnan(own).all():
            found[source] = own
    return found


def _require_times(
    wholes: list[Source], people: dict[Source, Texts], months: _ByRow, sources: Sources
) -> None:
    """Nothing but a time can tell a person's rows apart, or say when a score was taken."""
    roles, has_later_rows = sources.roles, any((own > 0).any() for own in months.values())
    for number, source in enumerate(wholes):
        has_targets = source.table.has_any(keys_of(roles.targets))
        is_read = number < len(sources.features) or source.table.has_any(keys_of(roles.read))
        is_dated = source in months and (has_later_rows or not has_targets)
        # Where a table has visits, its rows still join a scan by their codes.
        can_join = source.visits is not None and number >= len(sources.features)
        repeats = is_read and not can_join and not pd.Index(people[source]).is_unique
        if not is_dated and (has_targets or repeats):
            found = (
                "no visits"
                if source.visits is None
                else f"the visits {listing(pd.unique(source.visits))}"
            )
            raise ValueError(
                f"{option('horizons')} needs the times of the rows of {source.table.name}, "
                f"which has {found}. Codes such as bl and m24 say so; otherwise name a column of "
                f"dates, days, months or years with {option('time')}."
            )


def _visits_by_time(
    months: _ByRow, people: dict[Source, Texts], scans: Source
) -> dict[Source, Texts]:
    """A row is of a scan's visit if it is its table's nearest to the scan, and near enough."""
    at_scans = pd.DataFrame({"person": people[scans], "scan": months[scans]}).drop_duplicates()
    visits = {}
    for source, times in months.items():
        rows = pd.DataFrame({"person": people[source], "time": times}).reset_index()
        pairs = rows.merge(at_scans, on="person").assign(gap=lambda p: (p.time - p.scan).abs())
        pairs = pairs[pairs.gap == pairs.groupby(["person", "scan"]).gap.transform("min")]
        pairs = pairs[pairs.gap <= SAME_VISIT].sort_values("scan").drop_duplicates("index")
        joined = times.copy()
        joined[pairs["index"]] = pairs.scan
        visits[source] = np.array([f"month {time:.4g}" for time in joined], dtype=object)
    return visits
