"""Reading the names of a label image's regions, from the lists that atlases come with."""

import csv
import re
import shlex
from collections.abc import Collection
from pathlib import Path

_NUMBER = re.compile(r"[-+]?\d+(\.\d*)?")
_WHOLE_NUMBER = re.compile(r"(?<![\w. ])(\d+)\.0(?![\w.])")  # as a spreadsheet may save a label
_NUMBER_HEADERS = ("index", "id", "label", "number", "value")


def read_label_names(path: Path, labels: Collection[int]) -> dict[int, str]:
    """The whole name of each label in the file. The `labels` in use tell which column has them."""
    text = _WHOLE_NUMBER.sub(r"\1", path.read_text("utf-8-sig", "replace"))
    lines = [line.strip() for line in text.splitlines()]
    rows = _split([line for line in lines if line and not line.startswith("#")])
    if not any(cell.isdigit() for row in rows for cell in row):
        return {}
    header = [] if any(cell.isdigit() for cell in rows[0]) else [c.lower() for c in rows[0]]
    width = max(map(len, rows))
    columns = list(zip(*([*row, *[""] * (width - len(row))] for row in rows), strict=True))

    def n_labels(j: int) -> int:
        return len({int(cell) for cell in columns[j] if cell.isdecimal()}.intersection(labels))

    def n_letters(j: int) -> int:
        return sum(map(len, {c for c in columns[j] if not _NUMBER.fullmatch(c) and c[:1] != "#"}))

    # AAL's list has a short code before the name, and the number last. Colours are no labels.
    numeric = [j for j in range(width) if any(cell.isdecimal() for cell in columns[j])]
    named = [header.index(name) for name in _NUMBER_HEADERS if name in header]
    number = max([*named, *numeric[: 2 if len(numeric) == 2 else 1]], key=n_labels)
    name = header.index("name") if "name" in header else max(range(width), key=n_letters)
    pairs = zip(columns[number], columns[name], strict=True)
    return {int(label): region for label, region in pairs if label.isdecimal() and region}


def _split(lines: list[str]) -> list[list[str]]:
    for mark in "\t;,":
        # A mark separates if it stands beside a label; elsewhere it may be part of a name.
        beside_label = re.compile(rf'(^|{mark}) *"?\d+"? *{mark}|{mark} *"?\d+"?$')
        if 2 * sum(bool(beside_label.search(line)) for line in lines) >= len(lines) > 0:
            return _split_at(mark, lines)
    return _split_at_spaces(lines)


def _split_at(mark: str, lines: list[str]) -> list[list[str]]:
    if mark == "\t":
        return [[cell.strip(' "') for cell in re.split(r"\t+", line)] for line in lines]
    rows = list(csv.reader(lines, delimiter=mark))
    is_padded = all(cell[:1] == " " for row in rows for cell in row[1:2])
    n_columns = min(map(len, rows))
    joined = []
    for row in rows:
        # A name's own comma is often not quoted. A space follows it, or it makes a cell too many.
        cells = row[:1]
        for cell in row[1:]:
            if len(cells) == n_columns == 2 or (cell[:1] == " " and not is_padded):
                cells[-1] += mark + cell
            else:
                cells.append(cell)
        joined.append([cell.strip(' "') for cell in cells])
    return joined


def _split_at_spaces(lines: list[str]) -> list[list[str]]:
    """The words between the first and any colour or code that ends every line are one name."""
    rows = [shlex.split(line) if line.count('"') == 2 else line.split() for line in lines]
    rows = [row for row in rows if len(row) > 1 and any(cell.isdecimal() for cell in row)]
    if not rows or all('"' in line for line in lines):
        return rows
    n_ending = min(_count_final_numbers(row[1:]) for row in rows)
    if n_ending < 3 and not all(len(row) == 3 and len(row[-1]) > 3 for row in rows):
        n_ending = 0 if rows[0][0].isdecimal() else n_ending  # "Area 44" keeps its number
    ends = [len(row) - n_ending for row in rows]
    return [[row[0], " ".join(row[1:end]), *row[end:]] for row, end in zip(rows, ends, strict=True)]


def _count_final_numbers(cells: list[str]) -> int:
    return next((n for n, cell in enumerate(reversed(cells)) if not _NUMBER.fullmatch(cell)), 0)
