"""Turning cells into numbers, so that neither stray text nor a missing-value code is fitted."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fasmtfl.base import Floats, Indices
from fasmtfl.io.messages import Notes, listing, option
from fasmtfl.io.names import THICKNESS, column_key, fold, matches
from fasmtfl.io.tables import Table

_FILLERS = [777, 888, 997, 998, 7777, 8888, 9998, 999.9, *(10**n - 1 for n in range(2, 10))]
_USUAL_CODES = np.array([*_FILLERS, *(-code for code in [*_FILLERS, 77, 88, 97, 98, 99.9])])
_NUMBER = re.compile(r"[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf(inity)?)")
_WORDS = {"true": 1.0, "false": 0.0, **dict.fromkeys(["", "na", "n/a", "nan", "null"], np.nan)}
# A number with something around it: 89+, <5, (3.2), 1,234.5, 12 mm.
_NEARLY_A_NUMBER = re.compile(r"[^\w]{0,3}\d[\d.,' ]*(e[-+]?\d+)?\s?([^\w]{0,2}|[a-zμ]{1,5}[23]?)")
_DOTTED_DATE = re.compile(r"\d{1,2}\.\d{1,2}\.(\d\d|\d{4})|\d{4}\.\d\d?\.\d\d?")


def parse_number(text: str, decimal: str = ".") -> float | None:
    """The number that a cell spells, NaN for an empty one, and None for anything else."""
    text = fold(text).replace("\N{MINUS SIGN}", "-")
    if decimal == ",":
        text = text.translate(str.maketrans(",.", ".,"))
    return float(text) if _NUMBER.fullmatch(text) else _WORDS.get(text)


def holds_text(labels: Iterable[str]) -> bool:
    """Whether cells are words or dates, as opposed to numbers of which some are mistyped."""
    cells = [fold(label) for label in labels if label]
    numeric = sum(
        bool(_NEARLY_A_NUMBER.fullmatch(cell)) and not _DOTTED_DATE.fullmatch(cell)
        for cell in cells
    )
    # A few real numbers are enough: the rest may be a code such as "pending".
    return len(cells) > 0 and numeric <= len(cells) / 10


def parse_missing(missing: Any) -> list[tuple[str, str]]:
    """(column pattern, code) pairs. The pattern "" is every column; the code "none" is no code."""
    if missing is None:
        return []
    if isinstance(missing, Mapping):
        return [(str(name), code) for name in missing for _, code in parse_missing(missing[name])]
    entries = [missing] if isinstance(missing, str | Real) else list(missing) or ["none"]
    pairs = []
    for entry in entries:
        pattern = ""
        for part in str(entry).split(","):
            name, equals, code = part.rpartition("=")
            pattern = name.strip() if equals else pattern
            pairs.append((pattern, fold(code)))
    return [(pattern, code) for pattern, code in pairs if code]


@dataclass
class NumberReader:
    """Reads columns as numbers under the declared codes, and stops at undeclared ones.

    `ranges` is given when reading new subjects. It holds each column's plausible range in the
    training data, since a few new rows cannot show what is ordinary.
    """

    declared: Sequence[tuple[str, str]]
    notes: Notes
    ranges: Mapping[str, Sequence[float]] = field(default_factory=dict)
    real_codes: dict[str, list[float]] = field(default_factory=dict)  # by key: values after all

    def codes(self, name: str, *, by_name_only: bool = False) -> set[str]:
        """The codes declared for a column. Those given by its name replace the general ones."""
        own = {code for pattern, code in self.declared if pattern and matches(name, pattern)}
        if by_name_only or "none" in own:
            return own
        return own | {code for pattern, code in self.declared if not pattern}

    def read(self, table: Table, positions: Sequence[int], rows: Indices) -> Floats:
        """These rows and columns of a table, with NaN where a value is missing."""
        cells = table.cells if len(rows) == len(table.cells) else table.cells.iloc[rows]
        plain = table.is_numeric[positions]
        block = cells.iloc[:, np.asarray(positions)[plain]].to_numpy(dtype=float, copy=True)
        values = block
        if not plain.all():
            values = np.empty((len(rows), len(positions)), order="F")
            values[:, plain] = block
            for j in np.flatnonzero(~plain):
                values[:, j] = self._parse_column(table, positions[j], rows)
        if len(rows):
            self._clean(table, [table.names[position] for position in positions], values, rows)
        return values

    def _parse_column(self, table: Table, position: int, rows: Indices) -> Floats:
        name = table.names[position]
        which, texts = pd.factorize(table.text(position)[rows])
        codes = self.codes(name) - {"none"}
        numbers = [parse_number(text, table.decimal) for text in texts]
        stray = [n is None and fold(t) not in codes for n, t in zip(numbers, texts, strict=True)]
        if any(stray):
            bad = np.flatnonzero(np.array(stray)[which])
            text = texts[which[bad[0]]]
            others = f" ({len(bad) - 1} more rows are like it)" if len(bad) > 1 else ""
            advice = f"Correct it, or declare it with {option('missing')}: '{name}={text}'."
            if re.fullmatch(r"-?\d+([.,'\s]\d+)+", text):
                advice = "Save the file with one decimal mark and without thousands marks."
            raise ValueError(
                f"{table.name}, row {table.cells.index[rows[bad[0]]]}: column {name!r} has "
                f"{text!r}, which is not a number{others}. {advice}"
            )
        found = [text for number, text in zip(numbers, texts, strict=True) if number is None]
        self.notes.add(table.name, "values", f"read {{}} in {name} as missing", found, "code")
        return np.array(numbers, dtype=float)[which]

    def _clean(self, table: Table, names: list[str], values: Floats, rows: Indices) -> None:
        low, high = np.fmin.reduce(values), np.fmax.reduce(values)
        if (infinite := np.isinf(low) | np.isinf(high)).any():
            j = int(np.argmax(infinite))
            row = table.cells.index[rows[np.argmax(np.isinf(values[:, j]))]]
            raise ValueError(f"{table.name}, row {row}: column {names[j]!r} is infinite.")
        odd = ((low <= 0) & (low == np.round(low))) | np.isin(low, _USUAL_CODES)
        odd |= np.isin(high, _USUAL_CODES)
        blanked, kept, suspects = [], [], {}
        for j in range(len(names)) if self.declared else np.flatnonzero(odd):
            name, column = names[j], values[:, j]
            codes, real = self._numeric_codes(name, column)
            kept += [name] * bool(real)
            if codes and (hits := np.isin(column, codes)).any():
                column[hits] = np.nan
                blanked.append(name)
            checked = odd[j] and "none" not in self.codes(name)
            if checked and (found := _suspects(column, self.ranges.get(column_key(name)))):
                suspects[name] = found
        if suspects:
            raise ValueError(_describe_suspects(table.name, suspects))
        self.notes.add(table.name, "values", "read codes as missing in {}", blanked, "column")
        text = "kept a declared code as a real value in {} with other negative values"
        self.notes.add(table.name, "values", text, kept, "column")

    def _numeric_codes(self, name: str, column: Floats) -> tuple[list[float], list[float]]:
        """The values that mean missing in this column, and general codes that do not."""
        key, declared = column_key(name), self.codes(name)
        numbers = {code: parse_number(code) for code in declared}
        codes = [number for number in numbers.values() if number is not None]
        own = [numbers[code] for code in self.codes(name, by_name_only=True)]
        general = [code for code in codes if code < 0 and code not in own]
        if self.ranges:
            real = [code for code in general if code in self.real_codes.get(key, ())]
        elif real := [code for code in general if _is_real_value(code, column, codes)]:
            self.real_codes[key] = real
        codes = [code for code in codes if code not in real]
        if THICKNESS.search(key) and "none" not in declared:
            # FreeSurfer's tables have a thickness of 0 where a region was not found.
            signed = self.ranges[key][0] < 0 if key in self.ranges else _others(column, codes) < 0
            codes += [] if np.any(signed) else [0.0]
        return codes, real


def _others(column: Floats, codes: Sequence[float] | Floats) -> Floats:
    return column[~np.isnan(column) & ~np.isin(column, codes)]


def _is_real_value(code: float, column: Floats, codes: list[float]) -> bool:
    """Whether a code is an ordinary step on this column's scale, as -1 is among z-scores."""
    if not (occurrences := np.count_nonzero(column == code)):
        return False
    steps, counts = np.unique(_others(column, codes), return_counts=True)
    if len(steps) < 2 or steps[0] >= 0 or code < 2 * steps[0] - steps[1]:
        return False
    return bool(occurrences <= 2 * counts[steps == np.round(steps)].max(initial=0))


def _suspects(column: Floats, known: Sequence[float] | None) -> list[float]:
    """The values in a column that look like codes."""
    if known is None and np.fmin.reduce(column) >= 0 and np.fmax.reduce(column) not in _FILLERS:
        return []
    steps = np.unique(column[~np.isnan(column)])
    candidates = np.isin(steps, _USUAL_CODES) | ((steps < 0) & (steps == np.round(steps)))
    if known is None:
        negative = _others(steps[steps < 0], _USUAL_CODES)
        signed = len(negative) > 3 or (negative % 1).any() or np.isin([-2, -1, 0], steps).all()
        if signed:
            candidates = np.isin(steps, [*_USUAL_CODES, *range(-9, 0)])
        if candidates.all():
            return [] if signed else steps[steps < 0].tolist()
        known = plausible_range(steps[~candidates].min(), steps[~candidates].max())
        if signed:
            known = [min(known[0], *(negative[negative > -9] - 1), 0), known[1]]
    elif known[0] < 0:
        candidates = np.isin(steps, _USUAL_CODES)
    return steps[candidates & ((steps < known[0]) | (steps > known[1]))].tolist()


def plausible_range(low: Any, high: Any) -> NDArray[np.float64]:
    """Where further values may be expected, for columns with these extremes."""
    spread = high - low
    return np.stack([np.where(low < 0, low - spread, 0), high + spread / 2], axis=-1)


def rounded_ranges(names: Sequence[str], values: Floats) -> dict[str, list[float]]:
    """Each column's plausible range by key, widened to one digit so that it is nobody's value."""
    ranges = plausible_range(np.fmin.reduce(values), np.fmax.reduce(values))
    units = 10 ** np.floor(np.log10(np.maximum(np.abs(ranges), 1)))
    rounded = [-1, 1] * np.ceil([-1, 1] * ranges / units) * units
    return dict(zip(map(column_key, names), rounded.tolist(), strict=True))


def _describe_suspects(source: str, suspects: dict[str, list[float]]) -> str:
    def spelled(codes: Iterable[float]) -> list[str]:
        return [f"{code:.12g}" for code in codes]

    columns = [f"{name!r} has {' and '.join(spelled(codes))}" for name, codes in suspects.items()]
    codes = ",".join(spelled(sorted({code for found in suspects.values() for code in found})))
    return (
        f"{source}: column {listing(columns)}, which looks like a code for a missing value. "
        f"Declare it with {option('missing')}: '{codes}' if it is one, "
        f"'{next(iter(suspects))}=none' if it is real in this column, or 'none' if there are "
        "no codes at all."
    )
