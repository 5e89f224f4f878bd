"""From a study's files to identified tables, with the rows that were asked for."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from fasmtfl.io.formats import bids, freesurfer_folders
from fasmtfl.io.formats.tables import read_cells
from fasmtfl.io.formats.workbooks import split_sheet
from fasmtfl.io.id_columns import choose_id_columns
from fasmtfl.io.identify import identify
from fasmtfl.io.images.names import list_images
from fasmtfl.io.linking import link
from fasmtfl.io.messages import Notes, listing, option
from fasmtfl.io.names import as_names, column_key, keys_of
from fasmtfl.io.paths import Files
from fasmtfl.io.roles import Roles, check_roles, require_columns, require_id_and_visit
from fasmtfl.io.sites import choose_site
from fasmtfl.io.source import Source
from fasmtfl.io.table import Table
from fasmtfl.io.vocabulary import heads_ids, heads_people, is_visit_column
from fasmtfl.io.where import choose_rows, parse_where


@dataclass(frozen=True)
class Sources:
    """The tables of features, the other tables, and every file behind them."""

    features: list[Source]
    others: list[Source]
    files: list[Path]
    from_images: bool
    roles: Roles  # with its lists split into names
    filters: list[str]  # the columns that rows were chosen by

    @property
    def tables(self) -> list[Table]:
        """Every table."""
        return [source.table for source in [*self.features, *self.others]]


def read_sources(
    files: Files, given: Roles, where: Any, notes: Notes, remembered: Roles | None = None
) -> Sources:
    """Read and identify every table, and keep the rows that meet the conditions.

    The id, visit, pattern, site, time and targets of `remembered` are used where none is given,
    and need not fit.
    """
    conditions, roles = parse_where(where), given
    if remembered:
        parts = ("id", "visit", "id_pattern")
        roles = replace(given, **{k: getattr(given, k) or getattr(remembered, k) for k in parts})
    tables = _read_tables(files, roles, notes)
    require_id_and_visit(given, tables)
    read = [split_sheet(path)[0] for path in files.tables + files.scores]
    n_features = len(files.tables)
    if files.stats:
        cells, extras, stats = freesurfer_folders.read_subjects(files.stats, notes)
        table = Table(freesurfer_folders.NAME, files.stats[0], cells, is_listing=True)
        tables.insert(n_features, replace(table, on_request=keys_of(extras)))
        read, n_features = read + stats, n_features + 1
    roles = roles.split([name for table in tables for name in table.names if "," in name])
    if remembered and remembered.targets:
        roles = replace(roles, targets=_present_targets(remembered.targets, tables, notes))
    if remembered and not roles.time and any(t.has_any(keys_of([remembered.time])) for t in tables):
        roles = replace(roles, time=remembered.time, time_unit=remembered.time_unit)
    roles = choose_site(roles, tables, remembered.site if remembered else None)
    check_roles(roles)
    id_columns = choose_id_columns(tables, n_features, roles, notes)
    sources = [
        identify(_with_ids_as_text(table, position, roles), position, roles, tables, notes)
        for table, position in zip(tables, id_columns, strict=True)
    ]
    if files.images:
        known = {subject for source in sources for subject in source.subjects}
        cells = list_images(files.images, known, roles.id_pattern, bool(given.id_pattern), notes)
        table = Table("images", Path("."), cells, is_listing=True)
        sources.insert(0, identify(table, 0, Roles(visit=roles.visit), tables, notes))
        read, n_features = read + files.images, 1
    else:
        _require_fit(given, sources)
    sources = choose_rows(link(sources, roles, notes), n_features, conditions, roles, notes)
    filters = [condition.column for condition in conditions]
    features, others = sources[:n_features], sources[n_features:]
    return Sources(features, others, read, bool(files.images), roles, filters)


def _present_targets(targets: Sequence[str], tables: list[Table], notes: Notes) -> list[str]:
    present = [name for name in targets if any(column_key(name) in t.columns for t in tables)]
    require_columns(present or targets, tables)
    absent = [name for name in targets if name not in present]
    notes.add("", "columns", "left out {} of the model that no file has", absent, "score")
    return present


def _read_tables(files: Files, roles: Roles, notes: Notes) -> list[Table]:
    paths = [*files.tables, *(path for path in files.scores if not bids.is_sessions_file(path))]
    uses = Counter(path.name for path in paths)
    tables = [
        _read_table(path, path.name if uses[path.name] == 1 else str(path), roles, notes)
        for path in paths
    ]
    if sessions := list(filter(bids.is_sessions_file, files.scores)):
        parts = [_read_table(path, path.name, roles, notes).cells for path in sessions]
        tables.append(Table(bids.SESSIONS, sessions[0], bids.stack_sessions(sessions, parts)))
    return tables


def _read_table(
    path: Path, name: str, roles: Roles, notes: Notes, as_text: Collection[str] = ()
) -> Table:
    expected = keys_of([*roles.read, *as_names(roles.read), roles.id, roles.visit])
    labels = keys_of([*as_names(roles.groups), roles.blocks, roles.id, roles.visit])

    def is_expected(column: str) -> bool:
        return column_key(column) in expected or heads_people(column_key(column))

    def is_label(column: str) -> bool:
        key = column_key(column)
        return key in labels or column in as_text or heads_ids(key) or is_visit_column(key)

    cells, layout = read_cells(path, name, is_expected, is_label)
    if layout.description_row:
        text = "skipped {} that describes the columns"
        notes.add(name, "subjects", text, [f"row {layout.description_row}"], "row")
    return Table(name, path, cells, layout.decimal)


def _with_ids_as_text(table: Table, id_column: int, roles: Roles) -> Table:
    """An id column that nothing announced was read as numbers, which makes 7 of 007."""
    if not table.is_numeric[id_column]:
        return table
    return _read_table(table.path, table.name, roles, Notes(), [table.names[id_column]])


def _require_fit(roles: Roles, sources: list[Source]) -> None:
    pattern = roles.id_pattern
    if pattern and not any(pattern.split(id) for source in sources for id in source.ids):
        raise ValueError(
            f"No id fits {pattern.text!r} of {option('id_pattern')}. "
            f"The ids of {sources[0].table.name} are {listing(sources[0].ids, 3)}."
        )
