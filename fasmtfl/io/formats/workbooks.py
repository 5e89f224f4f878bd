"""Reading a sheet of an xlsx workbook, in time and memory that follow its filled cells."""

import csv
import io
from collections.abc import Iterable
from itertools import islice
from pathlib import Path
from typing import IO, Any

from fasmtfl.io.cells import cell_text
from fasmtfl.io.messages import import_extra, listing

WORKBOOKS = (".xlsx", ".xlsm")

_WIDEST_GAP = 10  # empty rows or columns that are kept; a longer stretch is closed up
# A sheet is no table if it spans more cells than the first, and fills under one in the second.
_LARGE, _SPARSEST = 10_000_000, 1_000

_Rows = dict[int, dict[int, Any]]  # the filled cells by row and column, both counted from 1


def split_sheet(path: Path) -> tuple[Path, str | None]:
    """The file and the sheet of `book.xlsx#Sheet`."""
    book, _, sheet = path.name.partition("#")
    is_sheet = sheet and book.lower().endswith(WORKBOOKS) and not path.exists()
    return (path.with_name(book), sheet) if is_sheet else (path, None)


def sheet_as_text(path: Path, sheet: str | None) -> tuple[IO[str], list[int]]:
    """A sheet as tab-separated text, and the row that each line stands for.

    Sheets hold numbers as text, with either decimal mark, so they need the parser of text.
    """
    rows = _read_sheet(path, sheet)
    numbers, columns = _closed_up(rows), _closed_up(set().union(*rows.values()))
    n_filled = sum(map(len, rows.values()))
    if len(numbers) * len(columns) > max(_LARGE, _SPARSEST * n_filled):
        raise ValueError(f"its {n_filled:,} filled cells are too scattered to be a table")
    text = io.StringIO()
    csv.writer(text, delimiter="\t", lineterminator="\n").writerows(
        map(cell_text, map(rows.get(number, {}).get, columns)) for number in numbers
    )
    text.seek(0)
    return text, numbers


def _closed_up(filled: Iterable[int]) -> list[int]:
    """The numbers up to the last of these, without the far part of any gap."""
    kept = [0]
    for number in sorted(filled):
        kept += range(max(kept[-1] + 1, number - _WIDEST_GAP), number + 1)
    return kept[1:]


def _read_sheet(path: Path, wanted: str | None) -> _Rows:
    """The sheet with this name, or else the only one with data."""
    openpyxl = import_extra("openpyxl", "excel")
    with open(path, "rb") as stream:
        try:
            sheets = {}
            for sheet in openpyxl.load_workbook(stream, read_only=True, data_only=True):
                if sheet.title == wanted or (wanted is None and sheet.sheet_state == "visible"):
                    sheet.reset_dimensions()
                    rows = enumerate(sheet.values, 1)
                    sheets[sheet.title] = {
                        k: own for k, row in rows if row and (own := _filled(row))
                    }
        except Exception as error:  # openpyxl lets the errors of zipfile and XML parsers through
            raise ValueError(f"it is not a readable xlsx workbook ({error})") from None
    if not sheets:
        raise ValueError(f"it has no sheet named {wanted!r}")
    tables = [title for title, rows in sheets.items() if _holds_numbers(rows)] or list(sheets)[:1]
    if len(tables) > 1:
        raise ValueError(
            f"it has several sheets with data ({listing(tables)}); "
            f"choose one as {path.name}#{tables[0]}"
        )
    return sheets[tables[0]]


def _filled(row: tuple[Any, ...]) -> dict[int, Any]:
    """A row reaches as far as its last formatted cell, so the search stops at its last value."""
    cells = ((column, cell) for column, cell in enumerate(row, 1) if cell is not None)
    return dict(islice(cells, len(row) - row.count(None)))


def _holds_numbers(rows: _Rows) -> bool:
    """Whether a sheet is more than a cover or a page of remarks."""
    return (
        sum(
            any(column > 1 and isinstance(cell, int | float) for column, cell in row.items())
            for row in rows.values()
        )
        > 1
    )
