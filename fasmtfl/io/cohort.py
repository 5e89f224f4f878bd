"""From a study's files to aligned features, scores and groups."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from difflib import get_close_matches
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from fasmtfl.base import Features, Floats
from fasmtfl.io.covariates import encode, find_levels
from fasmtfl.io.features import choose_features
from fasmtfl.io.image_columns import divisors, image_paths, path_column
from fasmtfl.io.images import make_grid, neighbour_graph, read_images
from fasmtfl.io.join import Roster
from fasmtfl.io.keys import Labels, Source, parse_where
from fasmtfl.io.messages import Note, Notes, count, listing, option
from fasmtfl.io.names import SUBJECT_COLUMN, as_names, column_key, fold, matches, subject_key
from fasmtfl.io.output import PathLike
from fasmtfl.io.recipe import Recipe
from fasmtfl.io.sources import Paths, Roles, Sources, keys_of, read_sources
from fasmtfl.io.values import NumberReader, parse_missing, rounded_ranges

Names = str | Iterable[str]


@dataclass(frozen=True, eq=False)
class Cohort:
    """A study's data, row for row.

    Attributes
    ----------
    X : the features, then the encoded covariates, indexed by id. NaN is a missing cell.
    Y : the scores. NaN is a missing score.
    groups : a label per row if some rows must stay in one fold, else None.
    visits : each row's visit if the features have visits, else None.
    covariates : the columns of X that are covariates.
    graph, standardize : what to give `evaluate` for this kind of data.
    notes : who and what was left out or changed, and why.
    recipe : what `save_model` keeps so that new subjects are read the same way.
    files : every file that was read.
    """

    X: pd.DataFrame
    Y: pd.DataFrame
    groups: Labels | None
    visits: Labels | None
    covariates: list[str]
    graph: Any
    standardize: bool
    notes: list[Note]
    recipe: Recipe
    files: list[Path]


def load_cohort(
    features: Paths,
    scores: Paths = (),
    *,
    targets: Names,
    id: str | None = None,
    visit: str | None = None,
    covariates: Names = (),
    categorical: Names = (),
    groups: Names | None = None,
    missing: Any = None,
    include: Names = (),
    exclude: Names = (),
    where: Any = None,
    images: str | None = None,
    mask: PathLike | None = None,
    voxel_size: float | None = None,
    smooth: float | None = None,
    icv: str | None = None,
    n_jobs: int | None = None,
) -> Cohort:
    """Read features and scores from files, and join them by subject and visit.

    Parameters
    ----------
    features : tables (CSV, TSV, xlsx), FreeSurfer folders or stats files, or images.
    scores : tables or BIDS folders that hold the scores, covariates and groups. They may also
        be in the features' tables.
    targets : the columns to predict.
    id, visit : the columns that identify a row, in the files that have them. Usual names are
        recognised; `visit="none"` joins by id alone.
    covariates : columns that enter the model unpenalised.
    categorical : covariates whose numbers are labels, besides those named like a site or sex.
    groups : columns, such as a family, whose rows must stay in one fold.
    missing : codes for a missing value, for all columns (`[-4, -1]`) or some
        (`{"IQ": -9999}`, `"IQ=-9999"`). `"none"` declares that there are none.
    include, exclude : names or shell-style patterns of the feature columns to use or leave out.
    where : the rows to keep, as `{"VISCODE": "bl"}` or strings such as `"DX!=AD,MCI"`.
    images : a column of the features' table that holds paths of images.
    mask : an image whose non-zero voxels are the features, and whose grid images are brought to.
    voxel_size : without a mask, the size in millimetres of the voxels to average images onto.
    smooth : the full width at half maximum, in millimetres, of a Gaussian applied to each image.
    icv : a column of intracranial volumes to divide each image by.
    n_jobs : how many images are read at once.

    Returns
    -------
    A `Cohort`. Its `notes` say who and what was left out.
    """
    notes = Notes()
    roles = Roles(as_names(targets), as_names(covariates), as_names(groups), icv, images, id, visit)
    _check_roles(roles, as_names(categorical))
    sources = read_sources(features, scores, roles, where, mask, notes)
    roster = _join(sources, roles, notes)
    reader = NumberReader(parse_missing(missing), notes)
    _check_code_patterns(reader, sources)
    target_names = [roster.spelling(name) for name in roles.targets]
    Y = pd.DataFrame(_read_scores(roster, target_names, reader), roster.numbering, target_names)
    image_options = {"mask": mask, "voxel_size": voxel_size, "smooth": smooth, "icv": icv}
    for_images = [name for name, value in image_options.items() if value is not None]
    if paths_in := path_column(sources, roles, for_images):
        if as_names(include) or as_names(exclude):
            raise ValueError(f"Choose voxels with {option('mask')}, not by patterns of columns.")
        names, paths = [], image_paths(roster, paths_in, icv, reader)
    else:
        conditions = [condition.column for condition in parse_where(where)]
        names = choose_features(
            sources.features,
            reserved=keys_of([*roles.read, *conditions, id, visit]),
            targets=keys_of(roles.targets),
            include=as_names(include),
            exclude=as_names(exclude),
            notes=notes,
        )
        names, X = _drop_empty_columns(names, roster.numbers(names, reader, scans=True), notes)
        names, X = _drop_empty_columns(names, _drop_sparse_rows(roster, X), notes)
        paths = []
    Y = Y.loc[roster.numbering]
    covariate_names = [roster.spelling(name) for name in roles.covariates]
    levels = find_levels(roster, covariate_names, keys_of(as_names(categorical)), reader)
    columns = encode(roster, levels, reader)
    _require_values({**dict(Y.items()), **columns})
    labels = _read_groups(roster, roles)
    ranges = rounded_ranges(list(columns), np.array(list(columns.values())).T) if columns else {}
    grid = None
    if paths_in:
        grid = make_grid(paths, mask, voxel_size, smooth, icv, notes, n_jobs)
        X = read_images(paths, grid, divisors(roster, icv, reader), len(columns), n_jobs)
    else:
        ranges |= rounded_ranges(names, X)
    recipe = Recipe(
        target_names,
        names,
        levels,
        id,
        visit,
        images,
        list(reader.declared),
        reader.real_codes,
        ranges,
        grid,
    )
    cohort = _assemble(roster, recipe, X, columns, [*sources.files, *paths, *filter(None, [mask])])
    graph = "correlation" if grid is None else neighbour_graph(grid, len(columns))
    return replace(cohort, Y=Y.set_axis(cohort.X.index), groups=labels, graph=graph)


def load_new_subjects(
    recipe: Recipe,
    features: Paths,
    scores: Paths = (),
    *,
    id: str | None = None,
    visit: str | None = None,
    missing: Any = None,
    where: Any = None,
    images: str | None = None,
    n_jobs: int | None = None,
) -> Cohort:
    """Read subjects to predict for, with the columns that a model was trained on.

    Parameters
    ----------
    recipe : the `recipe_` of a loaded model, or the `recipe` of its cohort.
    features, scores : as for `load_cohort`; `scores` is needed only for covariates.
    id, visit, where, images, n_jobs : as for `load_cohort`.
    missing : codes in these files, besides those declared for the training data.

    Returns
    -------
    A `Cohort` whose X has the training columns in their order, and whose Y has no columns.
    """
    notes, grid = Notes(), recipe.grid
    icv = grid.icv if grid else None
    roles = Roles((), list(recipe.covariates), (), icv, images, id, visit)
    remembered = Roles(id=recipe.id, visit=recipe.visit)
    sources = read_sources(features, scores, roles, where, None, notes, remembered)
    if sources.from_images and grid is None:
        raise ValueError("This model was trained on tables, but these features are images.")
    _require_columns(recipe.features, sources.features, most=50)
    roster = _join(sources, roles, notes)
    declared = [*recipe.missing, *parse_missing(missing)]
    reader = NumberReader(declared, notes, recipe.ranges, dict(recipe.real_codes))
    if grid is None:
        X = _drop_sparse_rows(roster, roster.numbers(recipe.features, reader, scans=True))
        return _assemble(
            roster, recipe, X, encode(roster, recipe.covariates, reader), sources.files
        )
    paths_in = path_column(sources, roles, ["images"], recipe.images) or ""
    paths = image_paths(roster, paths_in, icv, reader)
    columns = encode(roster, recipe.covariates, reader)
    X = read_images(paths, grid, divisors(roster, icv, reader), len(columns), n_jobs)
    return _assemble(roster, recipe, X, columns, [*sources.files, *paths])


def _check_roles(roles: Roles, categorical: list[str]) -> None:
    if not roles.targets:
        raise ValueError(f"Name at least one score with {option('targets')}.")
    parts = [*roles.targets, *roles.covariates, *filter(None, [roles.id])]
    keys = [column_key(name) for name in parts]
    if twice := [name for name, key in zip(parts, keys, strict=True) if keys.count(key) > 1]:
        raise ValueError(f"{twice[0]!r} is named twice among the targets, covariates and id.")
    if strays := [
        name for name in categorical if column_key(name) not in keys_of(roles.covariates)
    ]:
        raise ValueError(f"{strays[0]!r} of {option('categorical')} is not one of the covariates.")


def _check_code_patterns(reader: NumberReader, sources: Sources) -> None:
    names = [name for s in [*sources.features, *sources.others] for name in s.table.names]
    for pattern, _ in reader.declared:
        if pattern and not any(matches(name, pattern) for name in names):
            raise ValueError(f"No column fits {pattern!r} of {option('missing')}.")


def _require_columns(names: Sequence[str], sources: Sequence[Source], most: int = 10) -> None:
    present = {key: s.table.names[at[0]] for s in sources for key, at in s.table.columns.items()}
    absent = [name for name in names if column_key(name) not in present]
    if absent:
        close = get_close_matches(column_key(absent[0]), present, n=3)
        hint = f"Its columns are {listing(present.values(), 12)}."
        if close:
            hint = f"The nearest to {absent[0]!r}: {listing(present[key] for key in close)}."
        raise ValueError(
            f"{count(len(absent), 'column')} not found in "
            f"{listing((s.table.name for s in sources), 3)}: {listing(absent, most)}. {hint}"
        )


def _join(sources: Sources, roles: Roles, notes: Notes) -> Roster:
    _require_columns(roles.read, [*sources.others, *sources.features])
    roster = Roster(sources.features, sources.others, notes)
    roster.account_for_tables(keys_of(roles.read))
    return roster


def _read_scores(roster: Roster, targets: list[str], reader: NumberReader) -> Floats:
    """The scores, after leaving out the rows that have none."""
    files = [s.table.name for s in roster.sources if keys_of(targets) & s.table.columns.keys()]
    roster.keep(roster.listed_by(keys_of(targets)), f"with no row in {listing(files)}")
    Y = roster.numbers(targets, reader)
    _require_values(dict(zip(targets, Y.T, strict=True)))
    scored = ~np.isnan(Y).all(axis=1)
    roster.keep(scored, "without any of the scores")
    return Y[scored]


def _require_values(columns: dict[str, Any]) -> None:
    for name, values in columns.items():
        if np.isnan(values).all():
            raise ValueError(f"Column {name!r} has no values for the subjects who have features.")


def _drop_empty_columns(names: list[str], X: Floats, notes: Notes) -> tuple[list[str], Floats]:
    empty = np.isnan(np.fmax.reduce(X))
    if empty.all():
        raise ValueError("Every column of features is empty for the subjects who have scores.")
    if not empty.any():
        return names, X
    notes.add("", "columns", "left out {} without values", np.array(names)[empty])
    return np.array(names)[~empty].tolist(), X[:, ~empty]


def _drop_sparse_rows(roster: Roster, X: Floats) -> Floats:
    enough = 2 * np.isnan(X).sum(axis=1) <= X.shape[1]
    roster.keep(enough, "lacking over half of the features")
    roster.note_gaps()
    return X if enough.all() else X[enough]


def _read_groups(roster: Roster, roles: Roles) -> Labels | None:
    labellings = [roster.labels(name, fold) for name in roles.groups]
    for name, labels in zip(roles.groups, labellings, strict=True):
        if pd.isna(labels).all():
            raise ValueError(f"Column {name!r} of {option('groups')} has no values.")
        text = f"{name} is missing in {{}}, whose subjects each form a group"
        roster.notes.add("Groups", "values", text, roster.ids[pd.isna(labels)], "row")
    # Where the id names a scan, another column may name the person.
    for source in roster.sources:
        for key, positions in source.table.columns.items():
            if SUBJECT_COLUMN.fullmatch(key) and positions[0] != source.key_columns[0]:
                people = roster.labels_of(source, positions[0], subject_key)
                labellings += [people] * (not pd.Series(people).dropna().is_unique)
    repeated = pd.unique(roster.ids[pd.Index(roster.subjects).duplicated()])
    roster.notes.add("", "subjects", "kept the several rows of {} in one fold", repeated)
    return roster.groups(labellings)


def _assemble(
    roster: Roster, recipe: Recipe, X: Features, columns: dict[str, Floats], files: list[Any]
) -> Cohort:
    names = recipe.features if recipe.grid is None else recipe.grid.voxel_names()
    if columns and recipe.grid is None:
        X = np.column_stack([X, *columns.values()])
    elif columns:
        # The images' matrix is too large to copy, so it came with room for these.
        X[:, len(names) :] = np.column_stack(list(columns.values()))
    index = pd.Index(roster.ids, name="id")
    return Cohort(
        X=pd.DataFrame(X, index, [*names, *columns], copy=False),
        Y=pd.DataFrame(index=index),
        groups=None,
        visits=roster.visits,
        covariates=list(columns),
        graph="correlation",
        standardize=recipe.grid is None,
        notes=list(dict.fromkeys(roster.notes)),
        recipe=recipe,
        files=list(dict.fromkeys(map(Path, files))),
    )
