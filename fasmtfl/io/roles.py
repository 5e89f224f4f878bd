"""The parts that the user gives to columns, and whether the files have those columns."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from difflib import get_close_matches

from fasmtfl.io.ids import IdPattern
from fasmtfl.io.messages import count, listing, option
from fasmtfl.io.names import as_names, column_key, keys_of
from fasmtfl.io.table import Table

_NO_VISITS = "none"  # given as the visit column, it joins by id alone


@dataclass(frozen=True, kw_only=True)
class Roles:
    """What the user said about columns."""

    targets: Sequence[str] = ()
    covariates: Sequence[str] = ()
    categorical: Sequence[str] = ()
    groups: Sequence[str] = ()
    include: Sequence[str] = ()
    exclude: Sequence[str] = ()
    by: Sequence[str] = ()
    blocks: str | None = None
    site: str | None = None
    site_is_guessed: bool = False
    horizons: Sequence[float] = ()
    time: str | None = None
    time_unit: str | None = None
    icv: str | None = None
    images: str | None = None
    id: str | None = None
    visit: str | None = None
    id_pattern: IdPattern | None = None

    @property
    def read(self) -> list[str]:
        """The columns whose values are needed, other than the features."""
        return list(dict.fromkeys([*self.reserved, *self.by]))

    @property
    def reserved(self) -> list[str]:
        """Those that cannot also be features. Asking for subgroups does not change the model."""
        single = [self.site, self.blocks, self.time, self.icv, self.images]
        return [name for name in [*self.targets, *self.covariates, *self.groups, *single] if name]

    @property
    def has_visits(self) -> bool:
        """Whether visits count in the join."""
        return column_key(self.visit or "") != _NO_VISITS

    def split(self, columns: Sequence[str]) -> "Roles":
        """The roles with their lists split at commas, except inside the names of these columns."""
        return replace(
            self,
            targets=as_names(self.targets, columns),
            covariates=as_names(self.covariates, columns),
            categorical=as_names(self.categorical, columns),
            groups=as_names(self.groups, columns),
            by=as_names(self.by, columns),
            include=as_names(self.include, columns),
            exclude=as_names(self.exclude, columns),
        )


def check_roles(roles: Roles) -> None:
    """Refuse a column with two parts that exclude each other."""
    if roles.time and not roles.horizons:
        raise ValueError(f"{option('time')} is for a prognosis, so it needs {option('horizons')}.")
    # In a prognosis, a target as a covariate is its first value.
    covariates = [
        n
        for n in roles.covariates
        if not roles.horizons or column_key(n) not in keys_of(roles.targets)
    ]
    parts = [*roles.targets, *covariates, *filter(None, [roles.id])]
    keys = [column_key(name) for name in parts]
    if twice := [name for name in parts if keys.count(column_key(name)) > 1]:
        raise ValueError(f"{twice[0]!r} is named twice among the targets, covariates and id.")
    labelled = keys_of([*roles.covariates, *roles.by, roles.site])
    if strays := [name for name in roles.categorical if column_key(name) not in labelled]:
        raise ValueError(f"{strays[0]!r} of {option('categorical')} is not one of the covariates.")


def require_id_and_visit(roles: Roles, tables: Sequence[Table]) -> None:
    """Refuse an id or visit column that none of the tables has."""
    for role, name in [("id", roles.id), ("visit", roles.visit if roles.has_visits else None)]:
        if name and tables and not any(column_key(name) in table.columns for table in tables):
            raise ValueError(f"No file has the column {name!r} that {option(role)} names.")


def require_columns(names: Sequence[str], tables: Sequence[Table], most: int = 10) -> None:
    """Refuse names that no table has, listing the first `most`."""
    present = {key: table.names[at[0]] for table in tables for key, at in table.columns.items()}
    absent = [name for name in names if column_key(name) not in present]
    if absent:
        close = get_close_matches(column_key(absent[0]), present, n=3)
        hint = f"Its columns are {listing(present.values(), 12)}."
        if close:
            hint = f"The nearest to {absent[0]!r}: {listing(present[key] for key in close)}."
        raise ValueError(
            f"{count(len(absent), 'column')} not found in "
            f"{listing((table.name for table in tables), 3)}: {listing(absent, most)}. {hint}"
        )
