"""Deciding which columns of the feature tables are features."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np

from fasmtfl.io.anatomy import measure_kind
from fasmtfl.io.cells import holds_text, is_row_number
from fasmtfl.io.messages import Notes, option
from fasmtfl.io.names import column_key, fits_spelling, keys_of, matches
from fasmtfl.io.namesakes import own_name
from fasmtfl.io.source import Source
from fasmtfl.io.sources import Sources
from fasmtfl.io.table import Table
from fasmtfl.io.values import NumberReader
from fasmtfl.io.vocabulary import BOOKKEEPING, CLINICAL, SCAN_QUALITY, heads_ids

_WORD_START = re.compile(r"(?<=[a-z])(?=[A-Z])")
_NUMBERS = re.compile(r"\d+")
_PARTS_OF_A_SCAN = {
    *("region", "roi", "structure", "structname", "parcel", "tract", "label", "hemi", "hemisphere"),
    *("side", "measure", "metric", "variable", "feature"),
}
_LARGEST_RATING = 200
_FEWEST_TO_JUDGE = 10  # rows, before values say anything about a column
_FEWEST_KNOWN = 2  # measures, before they show what a file is about
_SHORTEST_SERIES = 10  # columns whose names differ only in numbers


def choose_features(sources: Sources, reader: NumberReader, notes: Notes) -> list[str]:
    """The names of the features, with a note on each column that is left out unasked."""
    roles = sources.roles
    everything = [name for source in sources.features for name in source.table.names]
    for role, globs in [("include", roles.include), ("exclude", roles.exclude)]:
        for glob in globs:
            if not any(_fits(name, [glob]) for name in everything):
                raise ValueError(f"No column of features fits {glob!r} of {option(role)}.")
    chosen: dict[str, str] = {}
    for source in sources.features:
        _require_wide_form(source)
        table, columns = source.table, _candidates(source, sources)
        reasons = _reasons_against(table, columns, sources, reader)
        by_reason = defaultdict(list)
        for key, position in columns.items():
            if key in reasons:
                by_reason[reasons[key]].append(table.names[position])
            else:
                chosen.setdefault(key, table.names[position])
        by_reason["without a name"] = [
            f"column {position + 1}"
            for position, name in enumerate(table.names)
            if not name and position != source.id_column and any(table.text(position))
        ]
        for reason, names in by_reason.items():
            notes.add(table.name, "columns", f"left out {{}} {reason}", names)
    if not chosen:
        said = "".join(f" {note}" for note in notes.merged() if note.kind == "columns")
        raise ValueError(
            f"No column is left as a feature.{said} Name the features with {option('include')}, "
            "by name or by a pattern such as 'tract_*'."
        )
    return list(chosen.values())


def _require_wide_form(source: Source) -> None:
    """A row per region would otherwise pass for repeated visits, or be averaged as repeat scans."""
    table = source.table
    for key in _PARTS_OF_A_SCAN.intersection(table.columns):
        if table.is_numeric[position := table.columns[key][0]]:
            continue
        rows = source.keys().assign(part=table.text(position))[["subject", "visit", "part"]]
        n_parts = rows.drop_duplicates().groupby(["subject", "visit"]).size()
        if 2 * (n_parts > 1).sum() > len(n_parts):
            raise ValueError(
                f"{table.name} has a row for each {table.names[position]!r} of a subject. "
                "Give each measure a column of its own (pandas.pivot does this), or choose one "
                f"with {option('where')}."
            )


def _fits(name: str, globs: Sequence[str]) -> bool:
    return any(matches(name, glob) or matches(own_name(name), glob) for glob in globs)


def _candidates(source: Source, sources: Sources) -> dict[str, int]:
    """The positions, by key, of the columns that the globs allow and that have no other part."""
    table, roles, columns = source.table, sources.roles, {}
    reserved = keys_of([*roles.reserved, *sources.filters, roles.id, roles.visit])
    for key, (position, *_) in table.columns.items():
        name = table.names[position]
        asked = _fits(name, roles.include) if roles.include else key not in table.on_request
        free = key not in reserved and position not in (source.id_column, source.visit_column)
        excluded = bool(roles.exclude) and _fits(name, roles.exclude)
        if excluded and any(column_key(table.names[other]) == key for other in table.hidden):
            excluded = any(fits_spelling(name, glob) for glob in roles.exclude)
        if asked and free and not excluded:
            columns[key] = position
    return columns


def _reasons_against(
    table: Table, columns: dict[str, int], sources: Sources, reader: NumberReader
) -> dict[str, str]:
    """By key, why a column is no feature. One that was named exactly always is."""
    roles, reasons, unknown, n_known = sources.roles, {}, {}, 0
    named = keys_of(roles.include)
    for key, position in columns.items():
        name = own_name(table.names[position])
        is_known = bool(measure_kind(name))
        if key in named:
            continue
        if _holds_words(table, position, reader, is_known or bool(roles.include)):
            reasons[key] = "of text"
        elif is_known:
            n_known += 1
        elif heads_ids(key) or BOOKKEEPING.search(_words(name)):
            reasons[key] = "of ids, dates, sites or other bookkeeping, going by the name"
        elif not roles.include:
            unknown[key] = position
    if table.has_any(keys_of(roles.targets)):
        return reasons | dict.fromkeys(unknown, "not known as brain measures, beside a target")
    reasons |= _like_scores(table, unknown, sources) | _like_scan_quality(table, unknown)
    unknown = {key: position for key, position in unknown.items() if key not in reasons}
    reasons |= _unlike_the_rest(table, unknown, n_known)
    rest = [key for key in unknown if key not in reasons]
    if n_known >= max(len(rest), _FEWEST_KNOWN):
        return reasons | dict.fromkeys(unknown, "not known as brain measures, among known ones")
    return reasons


def _words(name: str) -> str:
    """The key of a name, and the key with its camel case taken apart."""
    key = column_key(name)
    return key if name.islower() else f"{key} {column_key(_WORD_START.sub('_', name))}"


def _holds_words(table: Table, position: int, reader: NumberReader, is_wanted: bool) -> bool:
    """Whether a column is text. One that is wanted gets every benefit of the doubt."""
    if table.is_numeric[position]:
        return False
    cells = reader.as_declared(table.names[position], table.text(position))
    return holds_text(cells) if is_wanted else holds_text(cells, most_numbers=0.5)


def _like_scores(table: Table, unknown: dict[str, int], sources: Sources) -> dict[str, str]:
    """One score predicts another far better than any scan does, so a doubtful column goes."""
    stems = set(map(_stem, keys_of(sources.roles.targets)))
    siblings = {key for key in unknown if _stem(key) in stems}
    if 2 * len(siblings) > len(unknown):
        siblings = set()
    reasons = {}
    for key, position in unknown.items():
        if key in siblings or CLINICAL.search(_words(own_name(table.names[position]))):
            reasons[key] = "of clinical or demographic data, going by the name"
    return reasons


def _like_scan_quality(table: Table, unknown: dict[str, int]) -> dict[str, str]:
    found = {key: SCAN_QUALITY.search(_words(table.names[at])) for key, at in unknown.items()}
    uses = Counter(match[0] for match in found.values() if match)
    rare = [key for key, match in found.items() if match and uses[match[0]] < _SHORTEST_SERIES]
    return dict.fromkeys(rare, "of scan quality, going by the name")


def _stem(key: str) -> str:
    return re.split(r"[\W\d_]", key, maxsplit=1)[0] or key


def _unlike_the_rest(table: Table, unknown: dict[str, int], n_known: int) -> dict[str, str]:
    """Among unfamiliar names, the columns that stand out by their name or their values."""
    forms = {key: _NUMBERS.sub("0", key) for key in unknown}
    sizes = Counter(forms.values())
    single = [key for key in unknown if sizes[forms[key]] < _SHORTEST_SERIES]
    if 4 * len(single) < len(unknown):
        return dict.fromkeys(single, "outside the numbered series of the others")
    if len(table.cells) < _FEWEST_TO_JUDGE:
        return {}
    ratings = [key for key in single if _is_rating(table, unknown[key])]
    if 2 * len(ratings) >= len(unknown) and n_known < _FEWEST_KNOWN:
        ratings = []  # a file of visual ratings or counts
    counters = [key for key in single if _counts_rows(table, unknown[key])]
    reason = "of small whole numbers, as scores and labels are"
    return dict.fromkeys(ratings, reason) | dict.fromkeys(counters, "of row numbers")


def _counts_rows(table: Table, position: int) -> bool:
    # Two cells settle it for nearly every column.
    first, second = table.numbers[:2, position]
    return not abs(second - first - 1) > 0 and is_row_number(table.text(position))


def _is_rating(table: Table, position: int) -> bool:
    """Whether a column varies over small whole numbers only."""
    values = table.numbers[:, position]
    if values[0] != np.round(values[0]) and not np.isnan(values[0]):
        return False
    values = values[~np.isnan(values)]
    if len(values) < _FEWEST_TO_JUDGE or (values != np.round(values)).any():
        return False
    return bool(np.ptp(values) > 0 and np.median(np.abs(values)) <= _LARGEST_RATING)
