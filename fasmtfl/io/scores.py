"""Reading the scores to predict. One with two values is a diagnosis, and becomes 0 and 1."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from fasmtfl.core.arrays import Floats
from fasmtfl.io.cells import Texts, cell_text, holds_text, parse_number
from fasmtfl.io.codes import is_code
from fasmtfl.io.covariates import category_key
from fasmtfl.io.join import Roster
from fasmtfl.io.messages import Note, listing, option
from fasmtfl.io.names import keys_of, matches
from fasmtfl.io.recipe import Diagnosis
from fasmtfl.io.vocabulary import NO_EVENT, NOT_KNOWN

_FEWEST_ROWS = 10  # from which two values are no accident


def read_scores(
    roster: Roster,
    names: Sequence[str],
    positive: Sequence[tuple[str, str]],
    trained: Mapping[str, Diagnosis] | None = None,
) -> tuple[pd.DataFrame, dict[str, Diagnosis]]:
    """The scores, indexed as the roster's keys are, after leaving out the rows that have none.

    `positive` has (name, event) pairs. For a saved model, only the `trained` are diagnoses.
    """
    if strays := [name for name, _ in positive if not any(_is_for(name, n) for n in names)]:
        raise ValueError(f"{strays[0]!r} of {option('positive')} is not one of the targets.")
    if len(names) > 1 and (bare := [event for name, event in positive if not name]):
        raise ValueError(
            f"{option('positive')} takes TARGET=EVENT, as in 'dx=AD'; got {bare[0]!r}."
        )
    if not names:
        return pd.DataFrame(index=roster.keys.index), {}
    sources = [source for source in roster.sources if source.table.has_any(keys_of(names))]
    files = listing(source.table.name for source in sources)
    roster.keep(roster.listed_in(*sources), f"with no row in {files}")
    columns, diagnoses = {}, {}
    for name in names:
        name = roster.spelling(name) if trained is None else name
        events = [category_key(event) for own, event in positive if _is_for(own, name)]
        columns[name], diagnosis = _read_score(roster, name, events, trained)
        if diagnosis:
            diagnoses[name] = diagnosis
    Y = pd.DataFrame(columns, roster.keys.index)
    require_values(Y)
    scored = Y.notna().any(axis=1).to_numpy()
    roster.keep(scored, "without any of the scores")
    return Y[scored], diagnoses


def require_values(columns: pd.DataFrame | Mapping[str, ArrayLike]) -> None:
    """Refuse a column without a value."""
    for name, values in columns.items():
        if np.isnan(np.asarray(values)).all():
            raise ValueError(f"Column {name!r} has no values for the subjects who have features.")


def _is_for(given: str, name: str) -> bool:
    return not given or matches(name, given)


def _read_score(
    roster: Roster, name: str, events: list[str], trained: Mapping[str, Diagnosis] | None
) -> tuple[Floats, Diagnosis | None]:
    known = None if trained is None else trained.get(name)
    if trained is not None and not known and events:
        raise ValueError(f"{name!r} of {option('positive')} is no diagnosis in this model.")
    cells = roster.reader.as_declared(name, roster.cells(name))
    if not len(cells):
        require_values({name: np.nan})
    if holds_text(cell for cell in cells if not is_code(cell)) and (trained is None or known):
        labels = _words(roster, name)
    else:
        values = roster.numbers([name])[:, 0]
        observed = values[~np.isnan(values)]
        has_two = len(np.unique(observed)) == 2 and len(observed) >= _FEWEST_ROWS
        if not (events or known or (has_two and trained is None)):
            return values, None
        labels = np.array([None if np.isnan(v) else cell_text(v) for v in values.tolist()])
    spellings = {category_key(cell): cell for cell in sorted(set(cells), reverse=True)}
    levels = [spellings.get(key, key) for key in sorted(set(labels) - {None}, key=_rising)]
    diagnosis = _split(name, levels, events, known)
    others, events = diagnosis
    if diagnosis != (["0"], ["1"]):
        text = f"took {name} as a diagnosis, to predict the probability of {' or '.join(events)}"
        roster.notes.append(Note("", "values", f"{text} against {listing(others, 12)}"))
    is_event = pd.Index(labels).isin(list(map(category_key, events)))
    return np.where(pd.isna(labels), np.nan, is_event), diagnosis


def _words(roster: Roster, name: str) -> Texts:
    """Each row's level. A diagnosis can change, so none is taken from another visit."""
    reader = roster.reader

    def spelling(cell: str) -> str | None:
        return next(
            map(category_key, reader.as_declared(name, np.array([cell], dtype=object))), None
        )

    labels = roster.labels(name, spelling, lasting=False)
    doubtful = [
        key for key in sorted(set(labels) - {None}) if is_code(key) or NOT_KNOWN.fullmatch(key)
    ]
    reader.suspect(roster.files_with(name)[0], name, doubtful)
    return labels


def _rising(key: str) -> tuple[float, str]:
    return parse_number(key) or 0, key


def _split(name: str, levels: list[str], events: list[str], known: Diagnosis | None) -> Diagnosis:
    """The levels that are no event, and those that are."""
    keys = [category_key(level) for level in levels]
    if events:
        if not set(events) <= set(keys) or (known is None and set(keys) <= set(events)):
            raise ValueError(
                f"{option('positive')} must name some, but not all, of the values of {name!r}: "
                f"{listing(levels, 12)}. It names {listing(events)}."
            )
    elif known:
        if not set(keys) <= {category_key(level) for side in known for level in side}:
            raise ValueError(
                f"{name!r} has {listing(levels, 12)}, but the model knows {listing(known[1])} "
                f"against {listing(known[0])}. Name the event with {option('positive')}."
            )
        return known
    elif len(levels) == 2:
        events = keys[:1] if NO_EVENT.fullmatch(keys[1]) else keys[1:]
    else:
        raise ValueError(
            f"The target {name!r} has words: {listing(levels, 12)}. Name the event to predict with "
            f"{option('positive')}, as in '{name}={levels[0]}', or put the levels in order with "
            f"{option('recode')}, as in '{name}:{levels[0]}=0'."
        )
    is_event = {level: key in events for level, key in zip(levels, keys, strict=True)}
    return [v for v in levels if not is_event[v]], [v for v in levels if is_event[v]]
