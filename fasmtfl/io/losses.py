"""Who is lost in the join, and why two tables do not join."""

import re
from collections.abc import Iterable

import numpy as np
import pandas as pd

from fasmtfl.io.cells import WORD
from fasmtfl.io.ids import loose_key, subject_key
from fasmtfl.io.join import Roster, with_visits
from fasmtfl.io.messages import count, listing, option
from fasmtfl.io.names import keys_of
from fasmtfl.io.roles import Roles
from fasmtfl.io.source import Source

_FIRST_LETTERS = re.compile(r"^[^\W\d]+(?=\d)")
_LAST_LETTERS = re.compile(r"(?<=\d)[^\W\d]+\d?$")


def account_for_losses(roster: Roster, roles: Roles, checks_all: bool) -> None:
    """Say whom each table loses in the join, and stop where its ids cannot be meant so.

    A table that neither chooses rows nor has a column in use may lose anybody, unless
    `checks_all` is set.
    """
    for stack in roster.stacks[1:]:
        first = roster.stacks[0]
        ours = roster.keys[roster.listed_in(*first)]
        _require_match(roster, stack, _names(first), ours, by_visit=True)
    for source in roster.features:
        _note_unmatched(roster, source, by_visit=True)
    for source in roster.others:
        if source.is_filter or source.table.has_any(keys_of(roles.read)) or checks_all:
            # Covariates that were recorded at another visit are not lost.
            by_visit = source.table.has_any(keys_of(roles.targets)) and not roles.horizons
            _require_match(roster, [source], roster.name, roster.keys, by_visit)
            _note_unmatched(roster, source, by_visit)
            if by_visit:
                _require_dated_repeats(roster, source)
    for source in roster.sources:
        if source.is_filter:
            _keep_chosen(roster, source)


def exclusions(roster: Roster, roles: Roles) -> list[tuple[str, int]]:
    """Each reason for which rows with features were left out, in order, and how many."""
    on = ["subject"] if roles.horizons else ["subject", "visit"]
    reason = "without a usable scan" if roles.horizons else "failing a condition or a quality check"

    def n_rows(sources: list[Source]) -> int:
        return len(pd.concat([s.keys()[on] for s in sources]).drop_duplicates())

    wholes = [source.whole for source in roster.features]
    lost = 0 if wholes == roster.features else n_rows(wholes) - n_rows(roster.features)
    before = [(reason, lost)] if lost else []
    return before + roster.exclusions


def _names(sources: list[Source]) -> str:
    return listing((source.table.name for source in sources), 2)


def _require_dated_repeats(roster: Roster, scores: Source) -> None:
    """Choosing one visit of the scores would give it to every scan of a person."""
    if roster.has_visits or scores.visits is None:
        return
    visits = scores.whole.keys().drop_duplicates(["subject", "visit"])["subject"]
    subjects = roster.keys["subject"]
    if (unclear := subjects.duplicated() & subjects.isin(visits[visits.duplicated()])).any():
        raise ValueError(
            f"{roster.name} has several rows of {listing(pd.unique(roster.ids[unclear]), 3)} and "
            f"does not say which visit of {scores.table.name} each is. Give it a column of visits, "
            f"or find them in the ids with {option('id_pattern')}. If all are of the chosen visit, "
            f"give {option('visit')} as 'none'."
        )


def _keep_chosen(roster: Roster, source: Source) -> None:
    """A condition on one file of a stack says nothing about the rows of the others."""
    stack = next((stack for stack in roster.stacks if source in stack), [source])
    passes = roster.listed_in(*stack)
    if source not in roster.features:
        elsewhere = roster.keys["subject"].isin(source.always_chosen).to_numpy() & ~passes
        text = "kept {} that it lacks, as the person's other visits meet the conditions"
        roster.notes.add(source.table.name, "subjects", text, roster.describe(elsewhere), "visit")
        passes |= elsewhere
    roster.keep(passes, f"not among the chosen rows of {_names(stack)}")


def _note_unmatched(roster: Roster, source: Source, by_visit: bool) -> None:
    lost = np.ones(len(source.ids), dtype=bool)
    lost[roster.pairs(source)[1]] = False
    if not lost.any():
        return
    if not by_visit:
        lost &= ~pd.Index(source.subjects).isin(roster.keys["subject"])
    text = f"left out {{}} with no match in {roster.name}"
    noun = "subject" if source.visits is None else "row"
    roster.notes.add(source.table.name, "subjects", text, with_visits(source.keys()[lost]), noun)


def _require_match(
    roster: Roster, sources: list[Source], other: str, ours: pd.DataFrame, by_visit: bool
) -> None:
    """Stop if the sources match none of `ours`, the keys of `other`, or some only nearly."""
    both = f"{_names(sources)} and {other}"
    theirs = pd.concat([(source if by_visit else source.whole).keys() for source in sources])
    own, others = set(theirs["subject"].tolist()), set(ours["subject"].tolist())
    if near := _near_matches(own - others, others - own):
        written = dict(pd.concat([ours, theirs])[["subject", "id"]].to_numpy().tolist())
        first, second = (written[subject] for subject in near[0])
        advice = "Ids are text, so zeros and punctuation count: write them the same way in both."
        if pattern := _suggested_pattern(first, second):
            advice = (
                f"If one is a scan of the other, say so with {option('id_pattern')}: {pattern}."
            )
        raise ValueError(
            f"{both} spell {count(len(near), 'id')} differently, such as {first!r} and "
            f"{second!r}. {advice}"
        )
    if own.isdisjoint(others):
        raise ValueError(
            f"{both} have no id in common: column {sources[0].id_name!r} has "
            f"{listing(theirs['id'], 3)}, against {listing(ours['id'], 3)}. If that is the wrong "
            f"column, name the right one with {option('id')}. If the ids name scans, find the "
            f"person in them with {option('id_pattern')}."
        )
    if by_visit and roster.has_visits and all(source.visits is not None for source in sources):
        _require_same_visits(both, ours, theirs)


def _require_same_visits(both: str, ours: pd.DataFrame, theirs: pd.DataFrame) -> None:
    rows = ours.merge(theirs, how="outer", on=["subject", "visit"], indicator="side")
    if not (rows["side"] == "both").any():
        raise ValueError(
            f"{both} share subjects but no visit: one has {listing(theirs['visit'].unique())} and "
            f"the other {listing(ours['visit'].unique())}. Name the column with {option('visit')}, "
            "or give 'none' to join by id alone."
        )
    lost = rows[rows["side"] == "right_only"].merge(rows[rows["side"] == "left_only"], on="subject")
    for first, second in lost[["visit_x", "visit_y"]].drop_duplicates().to_numpy():
        if _near_matches({first}, {second}):
            raise ValueError(
                f"{both} spell a visit differently: {first!r} and {second!r}. "
                "Write it the same way in both."
            )


def _near_matches(first: set[str], second: set[str]) -> list[tuple[str, str]]:
    """Pairs of keys, one from each set, that a person would take for the same."""
    if not first or not second:
        return []
    pairs = set(_found_in(first, second)) | {(a, b) for b, a in _found_in(second, first)}
    return sorted(pairs)


def _found_in(keys: set[str], others: set[str]) -> Iterable[tuple[str, str]]:
    """Each key that is one of the others, but for spelling or with something added at an end."""
    loose = {loose_key(other): other for other in sorted(others)}
    for key in keys:
        if same := next(filter(None, (loose.get(loose_key(form)) for form in _forms(key))), None):
            yield key, same


def _forms(key: str) -> list[str]:
    """The key, and what is left of it without a prefix or a suffix."""
    if key.isdigit():
        return [key]
    words = list(WORD.finditer(key))
    starts = [key[: word.end()] for word in words[:-1]]
    ends = [key[word.start() :] for word in words[1:]]
    # A digit or two alone is too common to mean anything.
    parts = [part for part in starts + ends if len(part) > 2]
    forms = [key, _FIRST_LETTERS.sub("", key), _LAST_LETTERS.sub("", key), *parts]
    return list(filter(None, dict.fromkeys(forms)))


def _suggested_pattern(first: str, second: str) -> str:
    person, scan = sorted([first, second], key=len)
    start = scan.lower().find(person.lower())
    splits_number = scan[: start + 1][-2:].isdigit() and start > 0
    if start < 0 or splits_number or loose_key(subject_key(scan)) == loose_key(subject_key(person)):
        return ""
    return repr(f"{scan[:start]}{{person}}{re.sub('[0-9]+', '*', scan[start + len(person) :])}")
