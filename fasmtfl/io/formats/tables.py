"""Reading the cells of a delimited file or a workbook."""

import csv
import gzip
import warnings
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any

import pandas as pd

from fasmtfl.io.cells import EMPTY_CELLS
from fasmtfl.io.formats.layout import Layout, find_layout
from fasmtfl.io.formats.workbooks import WORKBOOKS, sheet_as_text, split_sheet

_HEAD_LINES = 200
_HEAD_CHARACTERS = 200_000
_WIDE = 5000  # columns; with more, a chunk has too few rows to be worth joining
_UNSUPPORTED = (".xls", ".ods", ".sav", ".dta", ".mat", ".rds", ".gii", ".zip")


def read_cells(
    path: Path, name: str, is_expected: Callable[[str], bool], is_label: Callable[[str], bool]
) -> tuple[pd.DataFrame, Layout]:
    """The cells of a file by row number and column name, and its layout.

    Messages call it `name`. A column's name that `is_expected` marks the header. The first column
    stays text, as does each whose name `is_label`.
    """
    try:
        stream, sheet_rows = _open(path)
        with stream:
            layout = find_layout(list(_head(stream)), is_expected)
            cells = _parse(stream, layout, is_label)
    except UnicodeDecodeError:
        raise ValueError(
            f'Cannot read {name}: it is not UTF-8 text. Save it as "CSV UTF-8" or xlsx.'
        ) from None
    except (ValueError, csv.Error, gzip.BadGzipFile, zlib.error, EOFError) as error:
        if "Calling read(nbytes) on source failed" in str(error):
            raise KeyboardInterrupt from None  # this is what pandas' parser makes of Ctrl-C
        cause = str(error).strip().rstrip(".").removeprefix("Error tokenizing data. C error: ")
        raise ValueError(f"Cannot read {name}: {cause}.") from None
    if sheet_rows is not None:
        cells.index = pd.Index(sheet_rows).take(cells.index - 1)
    _require_closed_quotes(cells, name, layout.separator)
    cells.columns = pd.Index(layout.names, dtype=object)
    return cells, layout


def _open(path: Path) -> tuple[IO[str], list[int] | None]:
    """The text, and for a sheet the row that each of its lines stands for."""
    file, sheet = split_sheet(path)
    if file.suffix.lower() in _UNSUPPORTED:
        raise ValueError(f"{file.suffix} files are not supported; save it as CSV, TSV or xlsx")
    if file.suffix.lower() in WORKBOOKS:
        return sheet_as_text(file, sheet)
    if file.suffix.lower() == ".gz":
        return gzip.open(file, "rt", encoding="utf-8-sig"), None
    return open(file, encoding="utf-8-sig"), None


def _parse(stream: IO[str], layout: Layout, is_label: Callable[[str], bool]) -> pd.DataFrame:
    first, last = layout.named[0], layout.named[-1]
    as_text = [j for j, name in enumerate(layout.names) if j <= first or is_label(name)]
    as_text += layout.zero_padded
    n_above = layout.description_row or layout.header_row
    cells = _read_csv(
        stream,
        sep=layout.separator,
        decimal=layout.decimal,
        skiprows=n_above,
        header=None,
        names=range(len(layout.names)),
        index_col=False,
        converters=dict.fromkeys(as_text, _keep_as_text),
        na_values=EMPTY_CELLS,
        keep_default_na=False,
        skipinitialspace=layout.padded,
        skip_blank_lines=False,
        low_memory=len(layout.names) < _WIDE,
    )
    cells.index = cells.index + n_above + 1
    if cells[last].isna().any() or cells.iloc[:, last + 1 :].notna().any(axis=None):
        _require_even_rows(stream, layout)
    return cells


def _keep_as_text(cell: str) -> str | None:
    return cell or None


def _read_csv(stream: IO[str], **options: Any) -> pd.DataFrame:
    """Parsing in chunks is twice as quick, but types a column chunk by chunk."""
    stream.seek(0)
    with warnings.catch_warnings(action="ignore", category=pd.errors.DtypeWarning):
        cells = pd.read_csv(stream, **options)
    untyped = (cells[position] for position, kind in cells.dtypes.items() if kind.kind == "O")
    if not any(pd.api.types.infer_dtype(column).startswith("mixed") for column in untyped):
        return cells
    stream.seek(0)
    return pd.read_csv(stream, **options | {"low_memory": False})


def _head(stream: IO[str]) -> Iterator[str]:
    characters = 0
    for number, line in enumerate(stream):
        if number >= _HEAD_LINES or (characters > _HEAD_CHARACTERS and number > 20):
            return
        characters += len(line)
        yield line


def _require_even_rows(stream: IO[str], layout: Layout) -> None:
    """pandas pads a short row in silence, though its values may sit under the wrong names."""
    named = layout.named[-1] + 1
    stream.seek(0)
    if all(line.count(layout.separator) == named - 1 for line in stream if line.strip()):
        return
    stream.seek(0)
    width = named
    reader = csv.reader(stream, delimiter=layout.separator, skipinitialspace=True)
    for number, row in enumerate(reader, 1):
        if number == layout.header_row:
            width = max(named, len(row))
        is_data = number > layout.header_row and any(cell.strip() for cell in row[1:])
        if is_data and (len(row) < named or any(cell.strip() for cell in row[width:])):
            raise ValueError(f"row {number} has {len(row)} cells, but the header has {named}")


def _require_closed_quotes(cells: pd.DataFrame, name: str, separator: str) -> None:
    """A stray quotation mark makes one cell of everything up to the next, whole rows included."""
    n_separators = cells.shape[1] - 1
    for _, column in cells.select_dtypes(exclude=["number", "bool"]).items():
        for row, cell in zip(cells.index, column.tolist(), strict=True):
            text = str(cell).strip()
            if "\n" in text and text.count(separator) >= n_separators:
                raise ValueError(f"{name}, row {row}: a quotation mark is not closed.")
