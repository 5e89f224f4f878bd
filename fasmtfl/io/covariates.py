"""Reading covariates: numbers as they are, categories as indicator columns."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from fasmtfl.core.arrays import Floats
from fasmtfl.io.cells import Texts, holds_text, level_key, parse_number
from fasmtfl.io.codes import is_code
from fasmtfl.io.formats import bids
from fasmtfl.io.join import Roster
from fasmtfl.io.messages import Note, count, option
from fasmtfl.io.names import column_key, keys_of
from fasmtfl.io.recipe import indicator_names
from fasmtfl.io.roles import Roles
from fasmtfl.io.vocabulary import AMOUNT, SITE, STATUS

Levels = Mapping[str, Sequence[str] | None]  # by covariate; None for a number

_FEW_LEVELS = 8
_SAME_LEVEL = {"male": "m", "female": "f"}


def category_key(label: str) -> str:
    """The same for every spelling of one level."""
    return _SAME_LEVEL.get(level_key(label), level_key(label))


def find_levels(roster: Roster, roles: Roles) -> dict[str, list[str] | None]:
    """Each covariate's levels, the reference first, or None if it is a number."""
    categorical = keys_of([*roles.categorical, *roles.groups, roles.blocks, roles.site])
    found: dict[str, list[str] | None] = {}
    for name in map(roster.spelling, roles.covariates):
        written = roster.reader.as_declared(name, roster.cells(name))
        if column_key(name) not in categorical and not is_category(roster, name, written):
            found[name] = None
            _note_few_values(roster, name, set(written))
            continue
        levels = list(spelled_levels(roster, name, read_levels(roster, name)).values())
        if len(levels) > max(10, len(roster) / 2):
            raise ValueError(
                f"The covariate {name!r} has {len(levels)} categories among {len(roster)} rows, "
                f"such as {levels[0]!r}. If it identifies families, use {option('groups')}."
            )
        if len(levels) == 1:
            roster.notes.add("", "columns", "left out {} with one level only", [name], "covariate")
        elif levels:
            found[name] = levels
            text = f"took {name} as {{}}, with the first as the reference"
            roster.notes.add("", "values", text, levels, "level")
        else:
            raise ValueError(f"The covariate {name!r} has no values for these subjects.")
    return found


def spelled_levels(roster: Roster, name: str, labels: Texts) -> dict[str, str]:
    """By key, the levels among some of `read_levels`, in order and as their file spells them."""
    spellings = {category_key(cell): cell for cell in sorted(set(roster.cells(name)), reverse=True)}
    return {key: spellings[key] for key in sorted(set(labels) - {None}, key=_natural_order)}


def is_category(roster: Roster, name: str, cells: Texts) -> bool:
    """Whether a column with these filled cells holds labels and not amounts."""
    key, distinct = column_key(name), set(cells)
    codes = list(filter(is_code, distinct))
    if holds_text(cells[~np.isin(cells, codes)] if codes else cells):
        return True
    distinct -= set(codes)
    for table in roster.files_with(name):
        levels = set(map(category_key, bids.sidecar_levels(table.path, name)))
        if levels and distinct and levels.issuperset(map(category_key, distinct)):
            return True
    numbers = [parse_number(cell.replace(",", ".")) for cell in distinct]
    is_few = 0 < len(distinct) <= _FEW_LEVELS
    if is_few and all(number is None for number in numbers):
        return True
    if AMOUNT.search(key) or any(number % 1 for number in numbers if number):
        return False
    return bool(SITE.search(key) or (is_few and STATUS.search(key)))


def _note_few_values(roster: Roster, name: str, cells: set[str]) -> None:
    """Two levels fit alike as a number and as a category, but more do not."""
    if 2 < len(cells) <= _FEW_LEVELS and all(len(cell) == 1 for cell in cells):
        text = f"took {name} as a number; if its values are labels, use {option('categorical')}"
        roster.notes.append(Note("", "values", text, tuple(sorted(cells)), _FEW_LEVELS))


def _natural_order(level: str) -> tuple[int, str]:
    return len(level) if level.isdigit() else 0, level


def read_levels(roster: Roster, name: str, known: Sequence[str] | None = None) -> Texts:
    """Each row's `category_key`, or None. What is `known` is not suspected of being a code."""
    reader, cells = roster.reader, pd.unique(roster.cells(name))
    present = reader.as_declared(name, cells)
    if known is None and all(parse_number(cell) is not None for cell in present):
        # Numbered categories can hide a missing-value code, as any numbers can.
        roster.lasting_numbers(name)
    else:
        unseen = [
            cell for cell in present if category_key(cell) not in map(category_key, known or ())
        ]
        reader.suspect(roster.files_with(name)[0], name, filter(is_code, unseen))
    return roster.labels(
        name, lambda cell: None if reader.is_missing(name, cell) else category_key(cell)
    )


def encode(roster: Roster, covariates: Levels) -> dict[str, Floats]:
    """The covariates' columns by name. A missing or unknown level is NaN in all of its columns."""
    columns = {}
    for name, levels in covariates.items():
        if levels is None:
            columns[name] = roster.lasting_numbers(name)
            empty = np.isnan(columns[name])
        else:
            labels = read_levels(roster, name, levels)
            empty = pd.isna(labels)
            unseen = ~pd.Index(labels).isin(list(map(category_key, levels))) & ~empty
            text = f"took {{}} of {name} that the model has not seen as missing, in "
            text += count(unseen.sum(), "row")
            roster.notes.add("", "values", text, pd.unique(labels[unseen]), "level")
            columns |= indicators(name, levels, labels)
        text = f"{name} is missing in {{}}, where it is estimated and which no test counts"
        roster.notes.add("Covariates", "values", text, roster.ids[empty], "row")
    return columns


def indicators(name: str, levels: Sequence[str], labels: Texts) -> dict[str, Floats]:
    """A column for each level but the first, from keys. Any other label is NaN in all."""
    position = pd.Index([category_key(level) for level in levels]).get_indexer(labels)
    numbered = enumerate(indicator_names(name, levels), 1)
    return {column: np.where(position < 0, np.nan, position == k) for k, column in numbered}
