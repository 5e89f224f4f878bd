"""Which rows are of one person, where the ids name scans."""

import re
from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from fasmtfl.core.arrays import Indices
from fasmtfl.core.folds import components
from fasmtfl.io.cells import Texts, respell
from fasmtfl.io.formats import adni
from fasmtfl.io.ids import subject_key
from fasmtfl.io.join import Roster
from fasmtfl.io.messages import Note, count, option
from fasmtfl.io.roles import Roles
from fasmtfl.io.vocabulary import PERSON_COLUMN, RECORD_COLUMN

_MOST_SCANS = 20
# Where a scan's suffix may begin: at the last mark, at the first after a long or any number, or at
# the letters after the last number, as in smith_2, OAS1_0001_MR_d29, P1_follow_up and P01b.
_SUFFIXES = [
    re.compile(r"(?<=.)[\W_][^\W_]+$"),
    re.compile(r"(?<=\d\d)[\W_].+"),
    re.compile(r"(?<=\d)[\W_].+"),
    re.compile(r"(?<=\d)[a-z]{1,6}\d{0,2}$"),
]
_MAY_HAVE_SUFFIX = re.compile(r"[^\w\n]|_|\d[a-z]")
_DATE_OR_WORD = re.compile(r"[\W_](.*[a-z].*|(19|20)\d\d[\W_]?\d\d[\W_]?\d\d)")


def find_people(roster: Roster, roles: Roles) -> Texts:
    """For each row, a label that all rows of its person share: the id, if that is the person's."""
    keys = person_keys(roster, roles)
    if (keys == roster.keys["subject"]).all() and pd.Index(keys).is_unique:
        return roster.ids
    first = _first_rows(keys)
    ids, labels = roster.ids, np.empty(len(keys), dtype=object)
    for row in np.unique(first):
        labels[row] = _as_written(keys[row], ids[row])
    return labels[first]


def _as_written(key: str, id: str) -> str:
    """The part of an id that is this person's key, if it has one."""
    for text in (f"sub-{key}", key):
        start = id.lower().find(text)
        if start >= 0 and (written := id[start : start + len(text)]).lower() == text:
            return written
    return key


def person_keys(roster: Roster, roles: Roles) -> Texts:
    """For each row, a key that all rows of its person share."""
    subjects = roster.keys["subject"].to_numpy()
    labellings = list(_person_columns(roster))
    if not labellings:
        return subjects if roles.id_pattern else _without_scan_suffixes(roster, subjects)
    labels = np.where(pd.isna(labellings[0]), "only " + subjects, labellings[0])
    return labels[connect([subjects, *labellings])]


def _without_scan_suffixes(roster: Roster, subjects: Texts) -> Texts:
    people = subjects
    while stems := _stems(pd.unique(people).tolist()):
        people = respell(people, stems.__getitem__)
    if people is not subjects:
        scans = pd.DataFrame({"id": roster.ids, "person": people})[~pd.Index(subjects).duplicated()]
        repeats = scans["id"][scans["person"].duplicated(keep=False)]
        text = (
            f"took {count(len(repeats), 'id')} that differ only in a suffix as repeat scans. If "
            f"each is a person, give {option('id_pattern')} as '{{person}}'"
        )
        roster.notes.append(Note("", "subjects", text, tuple(repeats)))
    return people


def _person_columns(roster: Roster) -> Iterator[Texts]:
    """Where the id names a scan, another column may name the person."""
    for source in roster.sources:
        for key, (position, *_) in source.table.columns.items():
            is_record = RECORD_COLUMN.fullmatch(key)
            if position == source.id_column or not (is_record or PERSON_COLUMN.fullmatch(key)):
                continue
            places, cells = roster.cells_of(source, position)
            people = np.full(len(roster), None)
            people[places] = respell(cells, subject_key)
            n_people = len(set(people[places]))
            n_ids = roster.keys["subject"].iloc[places].nunique()
            # A study_id may also say which of a few studies a row is from.
            if n_people < n_ids and (not is_record or n_people**2 > n_ids):
                yield people


def _stems(ids: list[str]) -> dict[str, str] | None:
    """Each id's person, if the ids read as many people with a few scans each."""
    if not _MAY_HAVE_SUFFIX.search("\n".join(ids)):
        return None
    if all(map(adni.PTID.match, ids)):
        people = {id: match[0] for id in ids if (match := adni.PTID.match(id))}
        return people if len(set(people.values())) < len(ids) else None
    for suffix in _SUFFIXES:
        starts = [match.start() if (match := suffix.search(id)) else len(id) for id in ids]
        stems = [id[:start] for id, start in zip(ids, starts, strict=True)]
        sizes = np.bincount(pd.factorize(np.array(stems, dtype=object))[0])
        if not 1 < sizes.max() <= _MOST_SCANS or len(sizes) < 2 * np.median(sizes):
            continue
        # The same few suffixes come back. In site12_0345, the end is the person.
        ends = [id[start:] for id, start in zip(ids, starts, strict=True) if id[start:]]
        forms = {re.sub(r"\d+", "0", end) if _DATE_OR_WORD.fullmatch(end) else end for end in ends}
        if len(forms) <= max(2, len(ends) / 2):
            return dict(zip(ids, stems, strict=True))
    return None


def connect(labellings: Sequence[Texts]) -> Indices:
    """For each row, the first that shares any label with it, even through other rows."""
    n_rows = len(labellings[0])
    rows = np.tile(np.arange(n_rows), len(labellings))
    partners = np.concatenate([_first_rows(labels) for labels in labellings])
    return _first_rows(components(rows, partners, n_rows))


def _first_rows(labels: Texts | Indices) -> Indices:
    """For each row, the first with the same label; itself if it has none."""
    numbers, _ = pd.factorize(labels)
    _, first, which = np.unique(numbers, return_index=True, return_inverse=True)
    return np.where(numbers < 0, np.arange(len(labels)), first[which])
