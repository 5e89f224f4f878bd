"""Reading a prognosis: each person's first usable scan, and their scores after it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import compress

import numpy as np
import pandas as pd

from fasmtfl.core.arrays import Floats, Indices
from fasmtfl.core.courses import REACH, WIDEST_WINDOW, Courses
from fasmtfl.io.covariates import category_key, read_levels
from fasmtfl.io.doubts import Doubts
from fasmtfl.io.head_size import keep_rows_with_icv
from fasmtfl.io.join import Roster
from fasmtfl.io.losses import account_for_losses
from fasmtfl.io.messages import Notes, listing, option
from fasmtfl.io.names import column_key, keys_of
from fasmtfl.io.recipe import Diagnosis
from fasmtfl.io.roles import Roles, require_columns
from fasmtfl.io.scores import read_scores
from fasmtfl.io.source import Source
from fasmtfl.io.sources import Sources
from fasmtfl.io.timeline import place_in_time
from fasmtfl.io.values import NumberReader


def first_scans(
    sources: Sources, reader: NumberReader, keep_usable: Callable[[Roster], object]
) -> Sources:
    """The sources with one visit of each person among the features, so that no other can be read.

    `keep_usable` reads the features, and leaves out of a roster the rows that have too few.
    """
    require_columns(sources.roles.read, sources.tables)
    sources = place_in_time(sources, reader)
    # This trial reading sees later scans too, so nothing that it finds may stay.
    trial = replace(reader, notes=Notes(), real_codes=dict(reader.real_codes), doubts=Doubts())
    roster = Roster(sources.features, sources.others, trial, trial.notes)
    if all(source.months is None for source in sources.features):
        return sources
    account_for_losses(roster, sources.roles, False)
    roster.keep(~np.isnan(roster.months), "without a time")
    keep_rows_with_icv(roster, sources.roles.icv)
    keep_usable(roster)
    firsts = roster.keys.assign(months=roster.months).sort_values("months", kind="stable")
    visit = firsts.drop_duplicates("subject").set_index("subject")["visit"]
    features, others = [], list(sources.others)
    for source in sources.features:
        own = visit.reindex(source.subjects).to_numpy()
        rows = pd.notna(own) if source.visits is None else own == source.visits
        if rows.any():
            features.append(source.take(rows))
        else:
            others.append(replace(source, is_filter=False))
    return replace(sources, features=features, others=others)


def with_first_scores(roles: Roles, courses: Courses) -> Roles:
    """The roles with the targets among the covariates, which are all read at the scan."""
    covariates = {column_key(name): name for name in [*roles.covariates, *roles.targets]}
    return replace(
        roles,
        covariates=list(covariates.values()),
        categorical=[*roles.categorical, *compress(courses.scores, courses.is_event)],
    )


def first_values(
    roster: Roster, horizons: Sequence[float], columns: Mapping[str, Diagnosis | None]
) -> Courses:
    """The courses as far as the scan. A column that no file has is NaN."""
    first = np.full((len(roster), len(columns)), np.nan)
    for values, (name, diagnosis) in zip(first.T, columns.items(), strict=True):
        if roster.files_with(name) and diagnosis:
            levels = pd.Index(read_levels(roster, name, [*diagnosis[0], *diagnosis[1]]))
            values[levels.notna()] = levels.dropna().isin(list(map(category_key, diagnosis[1])))
        elif roster.files_with(name):
            values[:] = roster.lasting_numbers(name)
    is_event = np.array([diagnosis is not None for diagnosis in columns.values()])
    nothing = np.full((len(roster), 1, len(columns)), np.nan)
    return Courses(list(columns), list(horizons), is_event, first, nothing[..., 0], nothing)


def read_courses(
    roster: Roster,
    roles: Roles,
    positive: Sequence[tuple[str, str]],
    trained: Mapping[str, Diagnosis] | None = None,
) -> tuple[Courses, dict[str, Diagnosis], pd.DataFrame]:
    """The courses of those who have a later score, the diagnoses, and everybody's follow-up."""
    visits = Roster(_score_tables(roster, roles), [], roster.reader, Notes())
    scores, diagnoses = read_scores(visits, roles.targets, positive, trained)
    roster.notes.extend(note for note in visits.notes if note.kind == "values")
    courses = first_values(roster, roles.horizons, {name: diagnoses.get(name) for name in scores})
    places = pd.Index(roster.keys["subject"]).get_indexer(visits.keys["subject"])
    months = visits.months - roster.months[places]
    at_scan = visits.keys["visit"].to_numpy() == roster.keys["visit"].to_numpy()[places]
    is_later = (months > 0) & ~at_scan
    courses = _with_visits(courses, places[is_later], months[is_later], scores.to_numpy()[is_later])

    follow_up = pd.DataFrame(courses.first, pd.Index(roster.ids, name="id"), courses.scores)
    last = np.fmax.reduce(courses.months, axis=1, initial=0)
    follow_up.insert(0, "months", last, allow_duplicates=True)
    has_happened = courses.is_event & (courses.first == 1)
    for name, rows in zip(courses.scores, has_happened.T, strict=True):
        text = f"left {name} unknown for {{}} who had the event at the scan"
        roster.notes.add("", "values", text, roster.ids[rows], "person")
    courses = replace(courses, values=np.where(has_happened[:, None], np.nan, courses.values))
    in_reach = courses.months[..., None] <= REACH * courses.horizons[-1]
    is_followed = np.asarray((in_reach & ~np.isnan(courses.values)).any(axis=(1, 2)))
    is_followed |= ~np.isnan(courses.at_horizons()).all(axis=1)
    roster.keep(is_followed, "without a later score near enough to a horizon")
    return courses.take(is_followed), diagnoses, follow_up


def _score_tables(roster: Roster, roles: Roles) -> list[Source]:
    """Conditions choose the scan. Whatever a person's later rows hold, they count."""
    found = []
    for source in roster.sources:
        whole = source.whole
        if whole.months is not None and whole.table.has_any(keys_of(roles.targets)):
            rows = pd.Index(whole.subjects).isin(roster.keys["subject"]) & ~np.isnan(whole.months)
            found.append(whole.take(rows))
    return found


def _with_visits(courses: Courses, places: Indices, months: Floats, values: Floats) -> Courses:
    order = np.lexsort([months, places])
    places = places[order]
    numbers = np.arange(len(places)) - np.searchsorted(places, places)
    cells = np.full((len(courses.first), numbers.max(initial=0) + 1, 1 + values.shape[1]), np.nan)
    cells[places, numbers] = np.column_stack([months, values])[order]
    return replace(courses, months=cells[..., 0], values=cells[..., 1:])


def require_horizons(courses: Courses) -> None:
    """Refuse a horizon at which nobody has some score."""
    if (empty := np.isnan(courses.at_horizons()).all(axis=0)).any():
        usual = pd.Series(courses.months.round().ravel()).value_counts().index[:8].sort_values()
        raise ValueError(
            f"Nobody has a value for {listing(np.array(courses.names)[empty])}. A visit must be "
            f"less than a third of the horizon, and {WIDEST_WINDOW} months, from it; the usual "
            f"visits are at {listing(map(int, usual), 8)} months. Change {option('horizons')}."
        )


def known_horizons(courses: Courses, notes: Notes) -> Courses:
    """The courses without the horizons that a new cohort has not been followed to."""
    horizons, Y = np.array(courses.horizons), courses.at_horizons()
    is_empty = np.isnan(Y).all(axis=0).reshape(-1, len(horizons)).any(axis=0)
    if is_empty.all():
        require_horizons(courses)
    absent = [f"{horizon:g}" for horizon in horizons[is_empty]]
    notes.add("", "values", "left out {} without values", absent, "horizon")
    return replace(courses, horizons=horizons[~is_empty].tolist())
