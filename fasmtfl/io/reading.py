"""How each file was read, for the user to check before anything is fitted."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from fasmtfl.io.anatomy import measure_kind
from fasmtfl.io.cells import Texts
from fasmtfl.io.join import Roster
from fasmtfl.io.messages import count, listing
from fasmtfl.io.names import column_key
from fasmtfl.io.namesakes import own_name
from fasmtfl.io.roles import Roles
from fasmtfl.io.source import Source

_UNKNOWN = "not known by name"
_MOST_LISTED = 8  # files with the same columns; more are described together


@dataclass(frozen=True)
class FileReading:
    """What was taken from one file, or from many that are alike. `str(reading)` says it.

    Attributes
    ----------
    file : its name.
    id, visit : where the ids and the visits come from. The visit is "" if there is none.
    n_rows, n_people : what it holds, before any row is chosen or joined.
    features : the features taken, counted by kind, as text; or "".
    other_columns : the targets, covariates and other columns that are read from it.
    """

    file: str
    id: str
    visit: str
    n_rows: int
    n_people: int
    features: str
    other_columns: tuple[str, ...]

    def __str__(self) -> str:
        visit = f"visit {self.visit}" if self.visit else "no visit"
        parts = [
            f"id {self.id}, {visit}",
            f"{count(self.n_rows, 'row')} of {count(self.n_people, 'person')}",
            self.features,
            f"also read: {listing(self.other_columns, 12)}" if self.other_columns else "",
        ]
        return f"{self.file}: {'; '.join(filter(None, parts))}."


def describe_features(names: Sequence[str]) -> str:
    """For example, "70 features: 68 thickness, 2 volume". Unknown ones are named."""
    kinds = [measure_kind(own_name(name)) or _UNKNOWN for name in names]
    parts = [f"{n:,} {kind}" for kind, n in Counter(kinds).most_common() if kind != _UNKNOWN]
    if unknown := [name for name, kind in zip(names, kinds, strict=True) if kind == _UNKNOWN]:
        parts.append(f"{len(unknown):,} {_UNKNOWN} ({listing(unknown, 12)})")
    return f"{count(len(names), 'feature')}: {', '.join(parts)}" if names else ""


def describe_files(
    roster: Roster, roles: Roles, features: Sequence[str], n_voxels: int, people: Texts
) -> list[FileReading]:
    """The reading of each file. `people` names the person in each row of the roster."""
    subjects = roster.keys["subject"].to_numpy()
    # Only ids that turned out to be scans of one person change a file's count.
    is_regrouped = (people != roster.ids).any()
    person = dict(zip(subjects, people, strict=True)) if is_regrouped else {}
    readings = []
    for stack in [*roster.stacks, *([source] for source in roster.others)]:
        for alike in [stack] if len(stack) > _MOST_LISTED else [[source] for source in stack]:
            keys = {key for source in alike for key in source.table.columns}
            taken = ""
            if alike[0] in roster.features:
                own = [name for name in features if column_key(name) in keys]
                taken = count(n_voxels, "voxel") if n_voxels else describe_features(own)
            wholes = [source.whole for source in alike]
            ids = set().union(*(source.subjects.tolist() for source in wholes))
            readings.append(
                FileReading(
                    file=listing((source.table.name for source in alike), 2),
                    id=_distinct(_id_origin(source) for source in alike),
                    visit=_distinct(_visit_origin(source) for source in alike),
                    n_rows=sum(len(source.ids) for source in wholes),
                    n_people=len({person.get(id, id) for id in ids} if person else ids),
                    features=taken,
                    other_columns=tuple(name for name in roles.read if column_key(name) in keys),
                )
            )
    return readings


def _distinct(texts: Iterable[str]) -> str:
    return " or ".join(dict.fromkeys(filter(None, texts)))


def _id_origin(source: Source) -> str:
    if source.table.is_listing:
        return "from the names"
    return repr(source.id_name) if source.id_name else "from the column without a name"


def _visit_origin(source: Source) -> str:
    if source.visits is None:
        return ""
    if source.months is not None and source.visit_column is None:
        return "by its time"
    is_named = source.visit_column is None or source.table.is_listing
    return "from the names" if is_named else repr(source.visit_name)
