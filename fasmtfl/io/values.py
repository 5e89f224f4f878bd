"""Turning cells into numbers, so that neither stray text nor a missing-value code is fitted."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from fasmtfl.core.arrays import Floats, Indices
from fasmtfl.io.anatomy import measure_kind
from fasmtfl.io.cells import Texts, cell_text, level_key, normalise, parse_number, respell
from fasmtfl.io.codes import is_real_value, may_hold_codes, suspected_codes
from fasmtfl.io.doubts import Doubts
from fasmtfl.io.messages import Note, Notes, option
from fasmtfl.io.names import column_key, matches
from fasmtfl.io.table import Table
from fasmtfl.io.unmeasured import blank_failed_regions, is_thickness, is_zero_if_absent

_MOST_TEXTS = 50  # to remember of one column


@dataclass
class NumberReader:
    """Reads columns as numbers under what was declared, and collects its `doubts` on the rest.

    `ranges` is given when reading new subjects. It holds each column's plausible range in the
    training data, since a few new rows cannot show what is ordinary.
    """

    missing: Sequence[tuple[str, str]]
    recode: Sequence[tuple[str, str, float]]
    notes: Notes
    ranges: Mapping[str, Sequence[float]] = field(default_factory=dict)
    real_codes: dict[str, list[float]] = field(default_factory=dict)  # by key: values after all
    is_version_1: bool = False  # see Recipe
    doubts: Doubts = field(default_factory=Doubts)

    def require_declared_columns(self, tables: Iterable[Table]) -> None:
        """Refuse a declaration for a column that is not there."""
        names = [name for table in tables for name in table.names]
        globs = {"missing": [m[0] for m in self.missing], "recode": [r[0] for r in self.recode]}
        for role in globs:
            for glob in filter(None, globs[role]):
                if not any(matches(name, glob) for name in names):
                    raise ValueError(f"No column fits {glob!r} of {option(role)}.")

    def codes(self, name: str) -> set[str]:
        """The codes declared for a column. Its own "none" sets the general ones aside."""
        own = self._own_codes(name)
        if "none" in own:
            return own
        return own | {code for glob, code in self.missing if not glob}

    def _own_codes(self, name: str) -> set[str]:
        return {code for glob, code in self.missing if glob and matches(name, glob)}

    def _recoded(self, name: str) -> dict[str, float]:
        return {text: new for glob, text, new in self.recode if not glob or matches(name, glob)}

    def is_missing(self, name: str, cell: str) -> bool:
        """Whether a cell is a declared code, however it spells that word or number."""
        codes, number = self.codes(name) - {"none"}, parse_number(cell)
        if number is not None:
            return number in map(parse_number, codes)
        return level_key(cell) in map(level_key, codes)

    def as_declared(self, name: str, cells: Texts) -> Texts:
        """A column's filled cells, recoded and without the declared codes."""
        recoded = self._recoded(name)

        def declared(cell: str) -> str:
            if normalise(cell) in recoded:
                return cell_text(recoded[normalise(cell)])
            return "" if self.is_missing(name, cell) else cell

        if self.missing or recoded:
            cells = respell(cells, declared)
        return cells[cells != ""]

    def suspect(self, table: Table, name: str, codes: Iterable[str]) -> None:
        """Record what looks like codes in a column, unless it was declared to have none."""
        if (found := dict.fromkeys(codes)) and "none" not in self.codes(name):
            self.doubts.codes.setdefault((table.name, name), {}).update(found)

    def read(self, table: Table, positions: Sequence[int], rows: Indices) -> Floats:
        """These columns and ascending rows of a table, with NaN where a value is missing."""
        names = [table.names[position] for position in positions]
        values = table.numbers.T[np.asarray(positions)]
        values = (values if len(rows) == values.shape[1] else values.take(rows, axis=1)).T
        for j in np.flatnonzero(~table.is_numeric[positions]).tolist():
            values[:, j] = self._parse_column(table, positions[j], rows)
        if len(rows):
            if not self.is_version_1:
                blank_failed_regions(table, names, rows, values, self.notes)
            if self.recode:
                self._recode_numbers(table, names, values)
            self._clean(table, names, values, rows)
        return values

    def _parse_column(self, table: Table, position: int, rows: Indices) -> Floats:
        name = table.names[position]
        which, texts = pd.factorize(table.text(position)[rows])
        numbers = [parse_number(text, table.decimal) for text in texts]
        recoded = self._recoded(name)
        for k in [k for k, number in enumerate(numbers) if number is None]:
            text = texts[k]
            if (number := recoded.get(normalise(text))) is not None:
                numbers[k] = number
                self._note_recoded(table, name, text, number)
            elif self.is_missing(name, text):
                self.notes.add(
                    table.name, "values", f"read {{}} in {name} as missing", [text], "code"
                )
            else:
                found = self.doubts.texts.setdefault((table.name, name), {})
                if len(found) < _MOST_TEXTS:
                    found[text] = table.cells.index[rows[np.argmax(which == k)]]
        return np.array(numbers, dtype=float)[which]

    def _recode_numbers(self, table: Table, names: list[str], values: Floats) -> None:
        for name, column in zip(names, values.T, strict=True):
            written = column.copy()
            for text, number in self._recoded(name).items():
                if (old := parse_number(text)) is not None and (hits := written == old).any():
                    column[hits] = number
                    self._note_recoded(table, name, text, number)

    def _note_recoded(self, table: Table, name: str, text: str, number: float) -> None:
        self.notes.append(Note(table.name, "values", f"read {text} in {name} as {number:g}"))

    def _clean(self, table: Table, names: list[str], values: Floats, rows: Indices) -> None:
        low, high = np.fmin.reduce(values), np.fmax.reduce(values)
        if (infinite := np.isinf(low) | np.isinf(high)).any():
            j = int(np.argmax(infinite))
            row = table.cells.index[rows[np.argmax(np.isinf(values[:, j]))]]
            raise ValueError(f"{table.name}, row {row}: column {names[j]!r} is infinite.")
        odd = may_hold_codes(values, low, high)
        blanked, kept, absent = [], [], []
        for j in np.flatnonzero(odd | (low == 0) | bool(self.missing)).tolist():
            name, column = names[j], values[:, j]
            codes, real = self._numeric_codes(name, column)
            if real:
                kept.append(name)
            if codes and (hits := np.isin(column, codes)).any():
                column[hits] = np.nan
                blanked.append(name)
            if odd[j]:
                known_range = self.ranges.get(column_key(name))
                found = suspected_codes(column, known_range, not measure_kind(name))
                self.suspect(table, name, [f"{code:.13g}" for code in found])
            if low[j] <= 0 and self._is_zero_missing(table, name, column):
                column[column == 0] = np.nan
                absent.append(name)
        self.notes.add(table.name, "values", "read codes as missing in {}", blanked, "column")
        text = "kept a declared code as a real value in {} with other negative values"
        self.notes.add(table.name, "values", text, kept, "column")
        text = "read 0, which stands for a region that was not found, as missing in {}"
        self.notes.add(table.name, "values", text, absent, "column")

    def _numeric_codes(self, name: str, column: Floats) -> tuple[list[float], list[float]]:
        """The values that mean missing in this column, and general codes that do not."""
        key, numbers = column_key(name), {code: parse_number(code) for code in self.codes(name)}
        codes = [number for number in numbers.values() if number is not None]
        own = [numbers[code] for code in self._own_codes(name)]
        general = [code for code in codes if code < 0 and code not in own]
        if self.ranges:
            real = [code for code in general if code in self.real_codes.get(key, ())]
        elif real := [code for code in general if is_real_value(code, column, codes)]:
            self.real_codes[key] = real
        return [code for code in codes if code not in real], real

    def _is_zero_missing(self, table: Table, name: str, column: Floats) -> bool:
        key = column_key(name)
        is_filler = is_thickness(key) or (not self.is_version_1 and is_zero_if_absent(table, key))
        if not is_filler or "none" in self.codes(name) or not (column == 0).any():
            return False
        # Among negative values, as in a change or a z-score, zero is a value like any other.
        return self.ranges[key][0] >= 0 if key in self.ranges else not (column < 0).any()
