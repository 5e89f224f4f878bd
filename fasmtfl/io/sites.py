"""Which column is the site, and the levels of it and of the other subgroups."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import pandas as pd

from fasmtfl.core.arrays import Floats
from fasmtfl.io.covariates import (
    category_key,
    indicators,
    is_category,
    read_levels,
    spelled_levels,
)
from fasmtfl.io.join import Roster
from fasmtfl.io.messages import Note, count, option
from fasmtfl.io.names import column_key, keys_of
from fasmtfl.io.recipe import Recipe
from fasmtfl.io.roles import Roles
from fasmtfl.io.table import Table

NO_SITE = "none"

_KIND = "(mri?|scan|scanning|imaging|acq|acquisition|study|data|recruitment|clinical)"
_LABEL = "(id|no|nr|num|number|code|name|key|label|id_l)"
# In order of preference. Whole names only: a lesion and an injury have sites too.
_SITE_COLUMNS = [
    re.compile(rf"({_KIND}_?)?{place}(_?{_LABEL})?")
    for place in ("site", "cent(er|re)", "scanner", "scanner_?(model|type)")
]
_MOST_SITES = 0.75  # per row; with more, next to nobody has another to be compared with
_MOST_NUMBERS = 8  # a column with more is split into thirds


def choose_site(roles: Roles, tables: Sequence[Table], remembered: str | None) -> Roles:
    """The roles with their site: as given, or as a model had it, or a column named as one."""
    if roles.site:
        if column_key(roles.site) == NO_SITE:
            return replace(roles, site=None)
        if column_key(roles.site) in keys_of([*roles.targets, roles.id]):
            raise ValueError(f"{roles.site!r} cannot be the site as well as a target or the id.")
        return roles
    names = {key: table.names[at[0]] for table in tables for key, at in table.columns.items()}
    taken = keys_of([*roles.targets, *roles.groups, *roles.include, roles.id, roles.visit])
    usual = [key for form in _SITE_COLUMNS for key in names if form.fullmatch(key)]
    usual.sort(key=lambda key: key not in keys_of(roles.covariates))
    found = [key for key in [*keys_of([remembered]), *usual] if key in names and key not in taken]
    return replace(roles, site=names[found[0]], site_is_guessed=True) if found else roles


@contextmanager
def _explained(roles: Roles) -> Iterator[None]:
    """An error about a site that nobody asked for says how to do without it."""
    try:
        yield
    except ValueError as error:
        if not roles.site_is_guessed:
            raise
        raise ValueError(
            f"{error} {roles.site!r} was taken as the site, going by its name. Name another "
            f"column with {option('site')}, or give '{NO_SITE}'."
        ) from None


def read_sites(roster: Roster, roles: Roles) -> pd.Categorical | None:
    """Each row's site, if there is a column for it that has values."""
    if not roles.site:
        return None
    with _explained(roles):
        sites = _categories(roster, roles.site)
    if not len(sites.categories) and not roles.site_is_guessed:
        raise ValueError(f"The site {roles.site!r} has no values for these subjects.")
    return sites if len(sites.categories) else None


def site_covariate(
    roster: Roster, roles: Roles, sites: pd.Categorical | None
) -> dict[str, list[str]]:
    """The site's entry among the covariates, if there are several sites.

    The largest is the reference, so that neither the sites' names nor their order has an effect.
    """
    if sites is None:
        return {}
    name, names = roster.spelling(str(roles.site)), tuple(sites.categories)
    if len(names) < 2:
        roster.notes.append(Note("", "values", f"found only one {name}", names))
        return {}
    if len(names) > _MOST_SITES * np.count_nonzero(sites.codes >= 0):
        text = f"with {len(names):,} values in {count(len(roster), 'row')}, too many for a site"
        if not roles.site_is_guessed:
            raise ValueError(f"{name!r} is a column {text}.")
        roster.notes.add("", "columns", f"left out {{}} {text}", [name])
        return {}
    how = (
        f", going by its name; 'none' for {option('site')} turns that off"
        if roles.site_is_guessed
        else ""
    )
    text = f"took {name} as the site{how}. The answer is about differences within its {{}}"
    roster.notes.add("", "values", text, names, "level")
    by_site = pd.Series(roster.ids).groupby(sites, observed=True).agg(["size", "min"])
    return {name: by_site.sort_values(["size", "min"], ascending=[False, True]).index.tolist()}


def new_site_columns(
    roster: Roster, recipe: Recipe, sites: pd.Categorical | None
) -> dict[str, Floats]:
    """A model's indicators of its own sites, for new rows."""
    if recipe.site is None:
        return {}
    levels, notes = recipe.covariates[recipe.site] or [], roster.notes
    if sites is None:
        text = f"no {recipe.site} is given, so every row is predicted as if from a new site"
        notes.append(Note("", "values", text))
        return indicators(recipe.site, levels, np.full(len(roster), None))
    keys = sites.categories.map(category_key)
    is_known = keys.isin(list(map(category_key, levels)))
    text = (
        f"took {{}} for the model's own of that name; if not so, give 'none' for {option('site')}"
    )
    notes.add("", "values", text, sites.categories[is_known], "site")
    notes.add(
        "", "values", "found {} that the model has not seen", sites.categories[~is_known], "site"
    )
    return indicators(recipe.site, levels, np.array([*keys, None], dtype=object)[sites.codes])


def read_subgroups(
    roster: Roster, roles: Roles, sites: pd.Categorical | None
) -> dict[str, pd.Categorical]:
    """Each row's level of the site, if there are several, and of each column of `by`."""
    has_sites = roles.site and sites is not None and len(sites.categories) > 1
    found = {roster.spelling(str(roles.site)): sites} if has_sites else {}
    for name in map(roster.spelling, roles.by):
        if name not in found:
            found[name] = _subgroups(roster, roles, name)
    return found


def _subgroups(roster: Roster, roles: Roles, name: str) -> pd.Categorical:
    cells = roster.reader.as_declared(name, roster.cells(name))
    is_label = column_key(name) in keys_of(roles.categorical) or is_category(roster, name, cells)
    if len(set(cells)) > _MOST_NUMBERS and not is_label:
        values = roster.lasting_numbers(name)
        thirds = pd.qcut(values, 3, labels=False, duplicates="drop")
        ranges = pd.Series(values).groupby(thirds).agg(["min", "max"])
        names = {third: f"{low:.4g} to {high:.4g}" for third, low, high in ranges.itertuples()}
        roster.notes.add("", "values", f"split {name} into {{}}", names.values(), "subgroup")
        return pd.Categorical(pd.Series(thirds).map(names), list(names.values()))
    levels = _categories(roster, name)
    if not 0 < len(levels.categories) <= max(10, len(roster) / 2):
        raise ValueError(
            f"{name!r} of {option('by')} has {count(len(levels.categories), 'level')} among "
            f"{count(len(roster), 'row')}, which makes no subgroups."
        )
    return levels


def _categories(roster: Roster, name: str) -> pd.Categorical:
    """A column's levels as its file spells them, in their natural order."""
    labels = read_levels(roster, name)
    spellings = spelled_levels(roster, name, labels)
    return pd.Categorical.from_codes(
        pd.Index(list(spellings), dtype=object).get_indexer(labels), list(spellings.values())
    )
