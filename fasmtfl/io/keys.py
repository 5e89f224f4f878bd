"""Saying which subject and visit each row of a table belongs to, and choosing rows by value."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import dropwhile, takewhile
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fasmtfl.io.messages import Notes, listing, option
from fasmtfl.io.names import (
    FREESURFER_CORNER,
    SITE,
    STATUS,
    SUBJECT_COLUMN,
    VISIT_COLUMNS,
    column_key,
    fold,
    level_key,
    respell,
    subject_key,
)
from fasmtfl.io.tables import Table
from fasmtfl.io.values import holds_text

Labels = NDArray[np.object_]

_BIDS_VISIT = re.compile(r"sub-([^\W_]+)_((?:[a-z]+-[^\W_]+_?)+)(?:\.long\..+)?")
_LONGITUDINAL = re.compile(r"(.+)\.long\.(.+)")
# ADNI scans and screens a subject some weeks before the baseline visit.
_ADNI_BASELINE = ("bl", "m0", "m00")
_ADNI_SCREENING = ("sc", "scmri")
_SUMMARY = re.compile(r"((grand )?totals?|sum|mean|average|median):?")
_SPREAD = re.compile(r"(sd|std|stdev|min|max|count|n):?")  # also people's names and initials


@dataclass(frozen=True)
class Condition:
    """Keep the rows whose `column` has one of `values`, or with `negated` none of them."""

    column: str
    values: tuple[str, ...]
    negated: bool = False

    def __str__(self) -> str:
        return f"{self.column}{'!=' if self.negated else '='}{','.join(self.values)}"


@dataclass(frozen=True)
class Source:
    """A table whose rows have been identified."""

    table: Table
    ids: Labels  # as written
    subjects: Labels  # keys
    visits: Labels | None  # keys
    screening: NDArray[np.bool_]  # rows that only stand in for a baseline row
    key_columns: tuple[int, ...]  # the id's position, then the visit's
    is_filter: bool = False  # whether a subject must have a row here to stay in the cohort

    def take(self, rows: NDArray[np.bool_], *, is_filter: bool = False) -> "Source":
        """The source with these rows only."""
        return Source(
            self.table.take(rows),
            self.ids[rows],
            self.subjects[rows],
            None if self.visits is None else self.visits[rows],
            self.screening[rows],
            self.key_columns,
            self.is_filter or is_filter,
        )


def _labels(items: Iterable[str]) -> Labels:
    return np.array(list(items), dtype=object)


def identify(
    table: Table, id: str | None, visit: str | None, reserved: Collection[str], notes: Notes
) -> Source:
    """Find a table's id and visit columns, which are not among the `reserved` keys."""
    id_column = _find_id(table, id, reserved)
    ids = table.text(id_column)
    parts = [split_id(label) for label in ids]
    visits = _labels(part for _, part in parts) if any(part for _, part in parts) else None
    screening, key_columns = np.zeros(len(ids), dtype=bool), [id_column]
    names = [column_key(visit)] if visit else []
    names += [key for key in VISIT_COLUMNS if key not in reserved]
    if names[:1] == ["none"]:
        visits = None
    elif found := [table.columns[key][0] for key in names if key in table.columns]:
        written = table.text(found[0])
        if found[0] != id_column and any(written):
            key_columns.append(found[0])
            visits = respell(written, partial(visit_key, column=table.names[found[0]]))
            screening = (visits == "bl") & np.isin(respell(written, fold), _ADNI_SCREENING)
    subjects = _labels(subject for subject, _ in parts)
    return _real_rows(Source(table, ids, subjects, visits, screening, tuple(key_columns)), notes)


def _find_id(table: Table, id: str | None, reserved: Collection[str]) -> int:
    for key in [column_key(id or ""), "rid"]:
        if key in table.columns:
            return table.columns[key][0]
    first = next(
        position
        for position, name in enumerate(table.names)
        if name or not is_row_number(table.text(position))
    )
    key, cells = column_key(table.names[first]), [cell for cell in table.text(first) if cell]
    if key == "id" or SUBJECT_COLUMN.fullmatch(key) or FREESURFER_CORNER.fullmatch(key):
        return first
    distinct = len(set(cells)) == len(cells)
    if distinct and holds_text(cells) and key not in reserved:
        return first
    for other, positions in table.columns.items():
        is_id = SUBJECT_COLUMN.fullmatch(other) or FREESURFER_CORNER.fullmatch(other)
        # Given as the groups, a subject's column leaves the first to name each scan.
        if (is_id or other == "id") and not (
            other in reserved and distinct and key not in reserved
        ):
            return positions[0]
    measured = sum(bool(re.fullmatch(r"-?\d*[.,]\d*[1-9]\d*", cell)) for cell in cells)
    is_label = key in VISIT_COLUMNS or SITE.fullmatch(key) or STATUS.fullmatch(key)
    if measured > len(cells) / 2 or is_label or key in reserved:
        raise ValueError(
            f"{table.name} has no id column: its first, {table.names[first]!r}, holds values. "
            f"Add one, or name it with {option('id')}."
        )
    return first


def is_row_number(cells: Iterable[Any]) -> bool:
    """Whether the cells only count the rows, as the index that pandas and R write does."""
    filled = [str(cell) for cell in cells if cell != ""]
    start = int(filled[:1] == ["1"])
    return all(cell == str(number) for number, cell in enumerate(filled, start))


def split_id(label: str) -> tuple[str, str]:
    """The keys of the subject and the visit in an id such as `sub-01_ses-02`."""
    text = fold(label)
    if "_" not in text and ".long." not in text:
        return subject_key(label), ""
    if bids := _BIDS_VISIT.fullmatch(text):
        return bids[1], visit_key(bids[2])
    if longitudinal := _LONGITUDINAL.fullmatch(text):
        return subject_key(longitudinal[2]), longitudinal[1]
    return subject_key(text), ""


def visit_key(label: str, column: str = "") -> str:
    """The same for each spelling of a visit."""
    key = level_key(fold(label).removeprefix("ses-"))
    is_adni = column_key(column).startswith("viscode")
    return "bl" if is_adni and key in _ADNI_BASELINE + _ADNI_SCREENING else key


def _summary_rows(subjects: Labels) -> list[int]:
    """The rows at the end that start with a total or a mean."""
    rows = np.flatnonzero(subjects != "")[::-1].tolist()
    last = takewhile(lambda row: any(p.fullmatch(subjects[row]) for p in (_SUMMARY, _SPREAD)), rows)
    return list(dropwhile(lambda row: not _SUMMARY.fullmatch(subjects[row]), list(last)[::-1]))


def _real_rows(source: Source, notes: Notes) -> Source:
    """Drop empty rows, rows that belong to nobody, and totals below the table."""
    table, keep = source.table, source.subjects != ""
    if not keep.any():
        column = table.names[source.key_columns[0]]
        raise ValueError(f"{table.name}: the id column {column!r} is empty.")
    nameless = table.cells[~keep].dropna(how="all").index if not keep.all() else []
    notes.add(table.name, "subjects", "left out {} without an id", _rows(nameless), "row")
    summaries = _summary_rows(source.subjects)
    keep[summaries] = False
    notes.add(table.name, "subjects", "left out {}", source.ids[summaries], "summary row")
    if source.visits is not None:
        lost = keep & (source.visits == "") & pd.Index(source.subjects).duplicated(keep=False)
        text = "left out {} without a visit, of subjects who have other rows"
        notes.add(table.name, "subjects", text, source.ids[lost], "row")
        keep &= ~lost
    return source.take(keep)


def _rows(numbers: Iterable[int]) -> list[str]:
    return [f"row {number}" for number in numbers]


def parse_where(where: Any) -> list[Condition]:
    """Conditions from `{"column": values}`, or from strings such as "DX=AD,MCI" and "QC!=fail"."""
    if isinstance(where, Mapping):
        return [
            Condition(str(name), tuple(map(str, np.atleast_1d(np.array(values, dtype=object)))))
            for name, values in where.items()
        ]
    conditions = []
    for text in (
        where
        if isinstance(where, Iterable) and not isinstance(where, str)
        else filter(None, [where])
    ):
        parts = re.fullmatch(r"([^=<>]+?)\s*(!=|==?)(.*)", str(text).strip())
        if not parts:
            raise ValueError(
                f"{option('where')} takes COLUMN=VALUE,VALUE or COLUMN!=VALUE; got {text!r}."
            )
        values = tuple(value.strip() for value in parts[3].split(","))
        conditions.append(Condition(parts[1], values, parts[2] == "!="))
    return conditions


def choose_rows(
    sources: Sequence[Source], conditions: Sequence[Condition], notes: Notes
) -> list[Source]:
    """Apply each condition to every table that has its column."""
    chosen = list(sources)
    on_quality = any(column_key(condition.column) == "overallqc" for condition in conditions)
    visit_columns = {column_key(s.table.names[p]) for s in sources for p in s.key_columns[1:]}
    for condition in conditions:
        on_visits = column_key(condition.column) in {*visit_columns, *VISIT_COLUMNS}
        tested = [_meets(source, condition, on_visits) for source in chosen]
        if all(keep is None for keep in tested):
            raise ValueError(f"No file has the column {condition.column!r} of {option('where')}.")
        for position, (source, keep) in enumerate(zip(chosen, tested, strict=True)):
            if keep is not None:
                text = f"left out {{}} by the condition {condition}"
                notes.add(source.table.name, "subjects", text, source.ids[~keep], "row")
                chosen[position] = source.take(keep, is_filter=not on_visits)
    return chosen if on_quality else [_without_failed_scans(source, notes) for source in chosen]


def _meets(source: Source, condition: Condition, on_visits: bool) -> NDArray[np.bool_] | None:
    table, key = source.table, column_key(condition.column)
    if on_visits and source.visits is not None:
        column = table.names[source.key_columns[-1]]
        cells, values = source.visits, {visit_key(value, column) for value in condition.values}
    elif key in table.columns and not (on_visits and source.key_columns[1:]):
        spelling = subject_key if table.columns[key][0] == source.key_columns[0] else level_key
        cells = respell(table.text(table.columns[key][0]), spelling)
        values = set(map(spelling, condition.values))
    else:
        return None
    keep = np.array([(cell in values) != condition.negated for cell in cells], dtype=bool)
    if not keep.any():
        raise ValueError(
            f"No row of {table.name} has {condition}. Its values are "
            f"{listing(map(repr, sorted(set(cells))), 10)}."
        )
    return keep


def _without_failed_scans(source: Source, notes: Notes) -> Source:
    """ADNI's FreeSurfer tables keep the numbers of segmentations that failed inspection."""
    if "overallqc" not in source.table.columns:
        return source
    grades = source.table.text(source.table.columns["overallqc"][0])
    failed = respell(grades, fold) == "fail"
    text = "left out {} whose OVERALLQC is Fail"
    notes.add(source.table.name, "subjects", text, source.ids[failed], "scan")
    return source.take(~failed)
