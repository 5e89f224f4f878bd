"""A table whose rows have been identified."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fasmtfl.core.arrays import Floats
from fasmtfl.io.cells import Texts
from fasmtfl.io.messages import Notes
from fasmtfl.io.table import Table


@dataclass(frozen=True, eq=False)
class Source:
    """A table, and the person and visit of each row. `ids.Scans` explains the keys."""

    table: Table
    id_column: int
    visit_column: int | None  # None if there are no visits, or if they are part of a name
    ids: Texts  # as written
    names: Texts
    subjects: Texts
    labels: Texts
    visits: Texts | None
    screening: NDArray[np.bool_]  # rows that only stand in for a baseline row
    months: Floats | None = None  # in a prognosis, when each row is from
    is_filter: bool = False  # whether a row of the cohort needs a row here to stay
    always_chosen: frozenset[str] = frozenset()  # people who pass that filter at every visit
    before_choice: "Source | None" = None  # with the rows that conditions left out

    @property
    def id_name(self) -> str:
        """The name of the column that the ids come from."""
        return self.table.names[self.id_column]

    @property
    def visit_name(self) -> str:
        """The name of the column that the visits come from."""
        return self.id_name if self.visit_column is None else self.table.names[self.visit_column]

    @property
    def whole(self) -> "Source":
        """The source with all of its visits, whichever were chosen."""
        return self.before_choice or self

    def keys(self) -> pd.DataFrame:
        """The `id`, `subject` and `visit` of each row. Without visits, the last is ""."""
        visits = "" if self.visits is None else self.visits
        keys = {"id": self.ids, "subject": self.subjects, "visit": visits}
        return pd.DataFrame(keys, dtype=object)

    def take(self, rows: NDArray[np.bool_]) -> "Source":
        """The source with these rows only."""
        if rows.all():
            return self
        by_row: dict[str, Any] = {
            k: v[rows] for k, v in vars(self).items() if isinstance(v, np.ndarray)
        }
        return replace(self, table=self.table.take(rows), **by_row)

    def without(self, rows: NDArray[np.bool_], text: str, noun: str, notes: Notes) -> "Source":
        """The source without these rows, whose ids go into a note."""
        notes.add(self.table.name, "subjects", text, self.ids[rows], noun)
        return self.take(~rows)


def stacks(sources: list[Source]) -> list[list[Source]]:
    """The sources in sets that have mostly the same columns, as those of two sites do."""
    found: list[list[Source]] = []
    for source in sources:
        own = _value_keys(source)
        for stack in found:
            if 2 * len(own & (first := _value_keys(stack[0]))) > max(len(own), len(first)):
                stack.append(source)
                break
        else:
            found.append([source])
    return found


def _value_keys(source: Source) -> set[str]:
    keys = (source.id_column, source.visit_column)
    return {key for key, positions in source.table.columns.items() if positions[0] not in keys}
