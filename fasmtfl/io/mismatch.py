"""Explaining why two tables do not join."""

import re

import pandas as pd

from fasmtfl.io.keys import Labels, Source
from fasmtfl.io.messages import listing, option


def require_match(
    source: Source, matched: bool, other: str, ids: Labels, subjects: Labels, visits: Labels | None
) -> None:
    """Stop if no row of `source` matched the rows of `other`, or if several nearly did."""
    both = f"{source.table.name} and {other}"
    own, others = set(source.subjects), set(subjects)
    loose = {_loose_key(subject): subject for subject in sorted(others - own)}
    near = [(s, loose[_loose_key(s)]) for s in sorted(own - others) if _loose_key(s) in loose]
    if len(near) > 2 or (near and not matched):
        raise ValueError(
            f"{both} spell {len(near)} ids differently, such as {near[0][0]!r} and {near[0][1]!r}. "
            "Ids are text, so zeros and punctuation count: write them the same way in both."
        )
    if matched:
        return
    if own & others and source.visits is not None and visits is not None:
        raise ValueError(
            f"{both} share subjects but no visit: one has {listing(pd.unique(source.visits))} and "
            f"the other {listing(pd.unique(visits))}. Name the column with {option('visit')}, "
            "or give 'none' to join by id alone."
        )
    raise ValueError(
        f"{both} have no id in common: column {source.table.names[source.key_columns[0]]!r} has "
        f"{listing(source.ids, 3)}, against {listing(ids, 3)}. "
        f"If that is the wrong column, name the right one with {option('id')}."
    )


def _loose_key(subject: str) -> str:
    """An id without what spreadsheets and people change: leading zeros, ".0" and punctuation."""
    return "/".join(re.findall(r"[^\W\d_]+|[1-9]\d*|0(?!\d)", re.sub(r"[.,]0$", "", subject)))
