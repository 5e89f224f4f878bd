"""Joining tables by subject and visit into the rows of a cohort."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fasmtfl.core.arrays import Floats, Indices
from fasmtfl.io.cells import Texts, respell
from fasmtfl.io.ids import subject_key
from fasmtfl.io.messages import Notes, listing
from fasmtfl.io.names import column_key, spelling_key
from fasmtfl.io.repeats import FileValues, average_scans, merge_columns, merge_rows, sole_values
from fasmtfl.io.source import Source, stacks
from fasmtfl.io.table import Table
from fasmtfl.io.values import NumberReader

# Gives the values of a table in some columns and ascending rows.
_Read = Callable[[Table, list[int], Indices], NDArray[Any]]


class Roster:
    """The rows of a cohort, and the rows of each table that belong to them.

    The tables of features give `keys`, a row for each of the cohort's. `keep` narrows them, and
    leaves their index as it is. The other methods read columns for the rows that are left.
    """

    def __init__(
        self, features: list[Source], others: list[Source], reader: NumberReader, notes: Notes
    ) -> None:
        self.features, self.others, self.sources = features, others, features + others
        self.reader, self.notes = reader, notes
        self.name = listing((source.table.name for source in features), 2)
        self.stacks = stacks(features)
        self.has_visits = any(source.visits is not None for source in features)
        self.is_prognosis = any(source.months is not None for source in features)
        self._rows: dict[Source, pd.Series] = {}  # each table's rows, by the index of `keys`
        self.keys = self._list_rows()
        self.exclusions: list[tuple[str, int]] = []  # each reason, and the rows that it took
        self._rows |= {s: self._join(s) for s in self.sources if s not in self._rows}

    def _list_rows(self) -> pd.DataFrame:
        """A row for each visit, and for each row of the people whom no table gives a visit."""
        dated = [source.keys() for source in self.features if source.visits is not None]
        parts = [pd.concat(dated).drop_duplicates(["subject", "visit"])] if dated else []
        undated = [source for source in self.features if source.visits is None]
        is_unique = {source: pd.Index(source.subjects).is_unique for source in undated}
        listed: set[str] = set()
        for source in sorted(undated, key=is_unique.__getitem__):
            keys = source.keys() if is_unique[source] else _keys_without_copies(source, self.notes)
            listed.update(parts[-1]["subject"] if parts else ())
            is_new = [subject not in listed for subject in keys["subject"]] if listed else None
            if not is_unique[source] and (is_new is None or all(is_new)):
                # No key tells these rows apart, so each belongs to itself alone.
                places = sum(map(len, parts)) + np.arange(len(keys))
                self._rows[source] = pd.Series(keys.index, places)
            parts.append(keys if is_new is None else keys[is_new])
        return pd.concat(parts, ignore_index=True)

    def __len__(self) -> int:
        return len(self.keys)

    @property
    def ids(self) -> Texts:
        """Each row's id, as written."""
        return self.keys["id"].to_numpy()

    @property
    def visits(self) -> Texts | None:
        """Each row's visit, if the features have visits."""
        return self.keys["visit"].to_numpy(copy=True) if self.has_visits else None

    @property
    def months(self) -> Floats:
        """In a prognosis, when each row is from, by the first of its tables of features to say."""
        months = np.full(len(self), np.nan)
        for source in reversed(self.features):
            if source.months is not None:
                places, rows = self.pairs(source)
                times = pd.Series(source.months[rows], places).groupby(level=0).min().dropna()
                months[times.index] = times
        return months

    def _by_visit(self, source: Source) -> bool:
        return self.has_visits and source.visits is not None

    def _join(self, source: Source) -> pd.Series:
        on = ["subject", "visit"] if self._by_visit(source) else ["subject"]
        ours = self.keys[on].reset_index(names="ours")
        theirs = source.keys()[on].reset_index(names="theirs")
        return ours.merge(theirs, on=on).sort_values(["ours", "theirs"]).set_index("ours")["theirs"]

    def pairs(self, source: Source) -> tuple[Indices, Indices]:
        """`places` and `rows`: the source's row `rows[i]` belongs to the cohort's `places[i]`."""
        rows = self._rows[source]
        places = self.keys.index.get_indexer(rows.index)
        return places[places >= 0], rows.to_numpy()[places >= 0]

    def listed_in(self, *sources: Source) -> NDArray[np.bool_]:
        """The rows that any of these tables has a row for."""
        listed = np.zeros(len(self), dtype=bool)
        for source in sources:
            places, _ = self.pairs(source)
            listed[places] = True
        return listed

    def describe(self, rows: NDArray[np.bool_]) -> Texts:
        """The ids of some rows, each with its visit."""
        return with_visits(self.keys[rows])

    def keep(self, rows: NDArray[np.bool_], reason: str) -> None:
        """Leave out the other rows, with a note that gives the reason."""
        if not rows.any():
            raise ValueError(f"No subject is left in {self.name}: all {len(self)} are {reason}.")
        noun = "visit" if self.has_visits and not self.is_prognosis else "subject"
        self.notes.add(self.name, "subjects", f"left out {{}} {reason}", self.describe(~rows), noun)
        self.keys = self.keys[rows]
        if not rows.all():
            self.exclusions.append((reason, int((~rows).sum())))

    def _occurrences(self, name: str) -> list[tuple[Source, int]]:
        key = column_key(name)
        return [(s, position) for s in self.sources for position in s.table.columns.get(key, ())]

    def spelling(self, name: str) -> str:
        """A column's name as its file writes it."""
        source, position = self._occurrences(name)[0]
        return source.table.names[position]

    def cells(self, name: str) -> Texts:
        """A column's filled cells as text, from every row of the cohort's people."""
        found = [
            source.whole.table.text(position)[self._rows_of_people(source.whole)]
            for source, position in self._occurrences(name)
        ]
        cells = np.concatenate(found)
        return cells[cells != ""]

    def _rows_of_people(self, source: Source) -> Indices:
        if source.visits is None and source in self._rows:
            return self.pairs(source)[1]
        return np.flatnonzero(pd.Index(source.subjects).isin(self.keys["subject"]))

    def files_with(self, name: str) -> list[Table]:
        """The tables that have a column."""
        return [source.table for source, _ in self._occurrences(name)]

    def cells_of(self, source: Source, position: int) -> tuple[Indices, Texts]:
        """The places and the text of the filled cells in one table's column."""
        places, rows = self.pairs(source)
        cells = source.table.text(position)[rows]
        return places[cells != ""], cells[cells != ""]

    def labels(
        self, name: str, spelling: Callable[[str], str | None] = str, lasting: bool = True
    ) -> Texts:
        """A column as text, with None for an empty cell. `spelling` rewrites each other cell.

        If it is `lasting`, a person's only value holds for all of their visits.
        """

        def read(table: Table, positions: list[int], rows: Indices) -> Texts:
            columns = [table.text(position)[rows] for position in positions]
            return np.column_stack(
                [respell(cells, lambda x: spelling(x) if x else None) for cells in columns]
            )

        labels = self._gather([name], self.sources, read, object)[:, 0]
        if lasting:
            labels = self._fill_from_other_visits(name, labels, read)
        return np.where(pd.isna(labels), np.array(None), labels)

    def numbers(self, names: Sequence[str]) -> Floats:
        """Columns as numbers, from whichever tables have them."""
        return self._gather(names, self.sources, self.reader.read, float)

    def lasting_numbers(self, name: str) -> Floats:
        """A column as numbers. A person's only value holds for all of their visits."""
        return self._fill_from_other_visits(name, self.numbers([name])[:, 0], self.reader.read)

    def _fill_from_other_visits(self, name: str, values: NDArray[Any], read: _Read) -> NDArray[Any]:
        dated = [(s.whole, at) for s, at in self._occurrences(name) if s.visits is not None]
        if self.reader.is_version_1:
            dated = [(source, at) for source, at in dated if pd.Index(source.subjects).is_unique]
        if not dated or not (gaps := pd.isna(values)).any():
            return values
        found = []
        for source, position in dated:
            rows = self._rows_of_people(source)
            if self.is_prognosis:
                rows = self._by_the_scan(source, rows)
            column = read(source.table, [position], rows)[:, 0]
            times = np.zeros(len(rows)) if source.months is None else source.months[rows]
            part = {"value": pd.Series(column, dtype=column.dtype), "months": times}
            found.append(pd.DataFrame(part).set_axis(source.subjects[rows]))
        others = pd.concat(found).sort_values("months", kind="stable")["value"]
        lasting = others.groupby(level=0).last() if self.is_prognosis else sole_values(others)
        filled = lasting.reindex(self.keys["subject"]).to_numpy()
        which = "last visit before the scan" if self.is_prognosis else "other visits, which agree,"
        text = f"took {name} from the person's {which} in {{}}"
        self.notes.add("", "values", text, self.describe(gaps & pd.notna(filled)), "row")
        return np.where(gaps, filled, values)

    def _by_the_scan(self, source: Source, rows: Indices) -> Indices:
        """Those of these rows that are known to be no later than their person's scan."""
        if source.months is None:
            return rows[:0]
        scans = pd.Series(self.months, self.keys["subject"]).groupby(level=0).min()
        return rows[source.months[rows] <= scans[source.subjects[rows]].to_numpy()]

    def measures(self, names: Sequence[str]) -> Floats:
        """Columns of the tables of features as numbers, with the scans of one visit averaged."""
        scans = [source for source in self.features if self._by_visit(source)]
        return self._gather(names, self.features, self.reader.read, float, averaged=scans)

    def _gather(
        self,
        names: Sequence[str],
        sources: list[Source],
        read: _Read,
        dtype: type,
        averaged: Sequence[Source] = (),
    ) -> NDArray[Any]:
        """Read the columns from each table, and put the parts together."""
        keys, parts = [column_key(name) for name in names], []
        # Models of format version 1 may have a renamed measure under both of its names.
        twice = {key for key, uses in Counter(keys).items() if uses > 1}
        for source in sources:
            table, (places, rows) = source.table, self.pairs(source)
            found = [
                (j, p)
                for j, key in enumerate(keys)
                for p in table.columns.get(key, ())
                if key not in twice or spelling_key(table.names[p]) == spelling_key(names[j])
            ]
            if not found or not len(rows):
                continue
            columns, positions = map(list, zip(*found, strict=True))
            distinct, which = np.unique(rows, return_inverse=True)
            values = read(table, positions, distinct)
            if not np.array_equal(distinct, rows):
                values = values[which]
            if not pd.Index(places).is_unique:
                repeats = pd.DataFrame(values, places, [names[j] for j in columns], values.dtype)
                if source in averaged:
                    merged = average_scans(repeats, source, rows, self.ids, self.notes)
                else:
                    merged = merge_rows(repeats, source, rows, self._by_visit(source))
                places, values = merged.index.to_numpy(), merged.to_numpy(dtype=dtype)
            parts.append(FileValues(table.name, places, columns, values))
        return merge_columns(parts, names, self.ids, dtype)


def with_visits(keys: pd.DataFrame) -> Texts:
    """The ids of some rows' keys, each with its visit unless the id shows it."""
    pairs = zip(keys["id"], keys["visit"], keys["subject"], strict=True)
    return np.array(
        [
            f"{id} at {visit}" if visit and subject_key(id) == subject else id
            for id, visit, subject in pairs
        ],
        dtype=object,
    )


def _keys_without_copies(source: Source, notes: Notes) -> pd.DataFrame:
    copies = pd.util.hash_pandas_object(source.table.cells, index=False).duplicated().to_numpy()
    text = "left out {} as an exact copy of an earlier one"
    notes.add(source.table.name, "subjects", text, source.ids[copies], "row")
    return source.keys()[~copies]
