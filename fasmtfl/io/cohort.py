"""From a study's files to aligned features, scores and groups."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from fasmtfl.core.cohort import MARKS
from fasmtfl.io.assembly import (
    Cohort as Cohort,
    assemble,
    measures_with_covariates,
    voxels_with_covariates,
)
from fasmtfl.io.codes import rounded_ranges
from fasmtfl.io.covariates import encode, find_levels
from fasmtfl.io.declared import parse_pairs, parse_recode
from fasmtfl.io.features import choose_features
from fasmtfl.io.groups import read_blocks, read_groups
from fasmtfl.io.head_size import keep_rows_with_icv, scaling_features, total_volumes
from fasmtfl.io.ids import parse_pattern
from fasmtfl.io.image_columns import image_paths, path_column
from fasmtfl.io.images.voxels import make_grid, neighbour_graph
from fasmtfl.io.join import Roster
from fasmtfl.io.losses import account_for_losses
from fasmtfl.io.measures import read_measures, read_new_measures
from fasmtfl.io.messages import Notes, option
from fasmtfl.io.names import Names, as_list, as_names, column_key, keys_of
from fasmtfl.io.namesakes import (
    hide_excluded_spellings,
    label_as_trained,
    note_mixed_releases,
    separate_quantities,
)
from fasmtfl.io.outcomes import read_outcomes
from fasmtfl.io.paths import Paths, find_files
from fasmtfl.io.people import find_people
from fasmtfl.io.prognosis import first_scans, first_values, with_first_scores
from fasmtfl.io.recipe import ImageRecipe, Recipe, TableRecipe
from fasmtfl.io.roles import Roles, require_columns
from fasmtfl.io.scores import require_values
from fasmtfl.io.sites import NO_SITE, new_site_columns, read_sites, read_subgroups, site_covariate
from fasmtfl.io.sources import Sources, read_sources
from fasmtfl.io.storage.output import PathLike
from fasmtfl.io.times import check_horizons, split_time
from fasmtfl.io.values import NumberReader


def load_cohort(
    features: Paths,
    scores: Paths = (),
    *,
    targets: Names | None,
    id: str | None = None,
    visit: str | None = None,
    id_pattern: str | None = None,
    covariates: Names = (),
    categorical: Names = (),
    groups: Names | None = None,
    blocks: str | None = None,
    site: str | None = None,
    by: Names = (),
    positive: Any = None,
    horizons: Any = None,
    time: str | None = None,
    first_scores: bool = True,
    missing: Any = None,
    recode: Any = None,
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
    targets : the columns to predict, or None to see how the files are read without any.
    id, visit : the columns that identify a row, in the files that have them. Usual names are
        recognised; `visit="none"` joins by id alone.
    id_pattern : where the person stands in a scan's name, as in `"{person}_MR{visit}"`.
    covariates : columns that enter the model unpenalised.
    categorical : covariates whose numbers are labels, besides those named like a site or sex.
    groups : columns, such as a family, whose rows must stay in one fold.
    blocks : a column within whose values subjects may be permuted.
    site : the column that becomes a covariate, balances the folds and blocks the permutations. By
        default it is one named as a site or scanner; "none" turns that off.
    by : columns, such as sex, for whose levels results are also given.
    positive : the event of a target that is a diagnosis: `{"dx": "AD"}` or `"dx=AD,MCI"`.
    horizons : months after each person's first usable scan, such as `[12, 24]`. They make the
        study a prognosis, with a row for each person and a score such as `ADAS13@24` for each.
    time : a column of dates, days, months or years, if the visits' codes do not give the time.
        A unit may follow, as in `"since_scan:years"`.
    first_scores : whether a prognosis has the targets' values at the scan among its covariates.
    missing : codes for a missing value, for all columns (`[-4, -1]`) or some
        (`{"IQ": -9999}`, `"IQ=-9999"`). `"none"` declares that there are none.
    recode : the numbers that some text stands for: `{"age": {"89+": 90}}` or `"age:89+=90"`.
    include, exclude : names or shell-style wildcards of the feature columns to use or leave out.
    where : the rows to keep, as `{"VISCODE": "bl"}` or strings such as `"DX!=AD,MCI"`.
    images : a column of the features' table that holds paths of images.
    mask : an image whose non-zero voxels are the features, and whose grid images are brought to.
    voxel_size : without a mask, the size in millimetres of the voxels to average images onto.
    smooth : the full width at half maximum, in millimetres, of a Gaussian applied to each image.
    icv : a column of intracranial volumes to divide images, or a table's volumes and areas, by.
    n_jobs : how many images are read at once.

    Returns
    -------
    A `Cohort`. Its `reading` says how each file was read, and its `notes` what was left out.
    """
    notes, (time_column, time_unit) = Notes(), split_time(time)
    roles = Roles(
        targets=as_list(targets),
        covariates=as_list(covariates),
        categorical=as_list(categorical),
        groups=as_list(groups),
        include=as_list(include),
        exclude=as_list(exclude),
        by=as_list(by),
        blocks=blocks,
        site=site,
        horizons=check_horizons(horizons),
        time=time_column,
        time_unit=time_unit,
        icv=icv,
        images=images,
        id=id,
        visit=visit,
        id_pattern=parse_pattern(id_pattern),
    )
    if targets is not None and not as_names(roles.targets):
        raise ValueError(f"Name at least one score with {option('targets')}.")
    sources = read_sources(find_files(features, scores, mask), roles, where, notes)
    sources = hide_excluded_spellings(separate_quantities(sources, notes))
    roles = sources.roles
    reader = NumberReader(*_declared(sources, missing, recode), notes)
    reader.require_declared_columns(sources.tables)
    for_images = {"mask": mask, "voxel_size": voxel_size, "smooth": smooth}
    column = path_column(sources, [k for k, v in for_images.items() if v is not None])
    if roles.horizons:
        candidates = [] if column else choose_features(sources, reader, Notes())
        sources = first_scans(sources, reader, partial(_keep_usable, column, candidates))
    roster = _join(sources, reader, notes, checks_all=targets is None)
    if column and (roles.include or roles.exclude):
        raise ValueError(f"Choose voxels with {option('mask')}, not by patterns of columns.")
    names = [] if column else choose_features(sources, reader, notes)

    paths: list[Path] = []
    with reader.doubts.settled():
        # Scores and features decide which rows stay.
        outcomes = read_outcomes(roster, roles, _events(sources, positive))
        keep_rows_with_icv(roster, icv)
        if column:
            paths = image_paths(roster, column)
        else:
            names, measures = read_measures(roster, names)
        outcomes = outcomes.of_rows(roster)
        if outcomes.courses and first_scores:
            roles = with_first_scores(roles, outcomes.courses)
        sites = read_sites(roster, roles)
        of_site, levels = site_covariate(roster, roles, sites), find_levels(roster, roles)
        levels |= {name: own for name, own in of_site.items() if name not in levels}
        subgroups = read_subgroups(roster, roles, sites if of_site else None)
        columns = encode(roster, levels)
        require_values({**outcomes.Y, **columns})
    people = find_people(roster, roles)
    group_labels = read_groups(roster, roles.groups, people)
    block_labels = read_blocks(roster, blocks)
    ranges = rounded_ranges(list(columns), np.transpose(list(columns.values()))) if columns else {}
    shared: dict[str, Any] = {
        "targets": list(outcomes.Y),
        "covariates": levels,
        "site": next(iter(of_site), None),
        "diagnoses": outcomes.diagnoses,
        "horizons": list(roles.horizons),
        "time": time,
        "id": id,
        "visit": visit,
        "id_pattern": id_pattern,
        "missing": list(reader.missing),
        "recode": list(reader.recode),
        "real_codes": reader.real_codes,
    }

    # Images are slow to read, so they wait until nothing else can stop the run.
    recipe: Recipe
    if paths:
        grid = make_grid(paths, mask, voxel_size, smooth, icv, notes, n_jobs)
        recipe = ImageRecipe(grid=grid, images=images, ranges=ranges, **shared)
        X = voxels_with_covariates(roster, recipe, paths, columns, n_jobs)
        graph: Any = neighbour_graph(grid, len(columns))
    else:
        note_mixed_releases(sources, names, notes)
        ranges |= rounded_ranges(names, measures)
        divided = scaling_features(names, measures, icv, notes) if icv else []
        recipe = TableRecipe(features=names, icv=icv, divided=divided, ranges=ranges, **shared)
        X, graph = measures_with_covariates(roster, recipe, measures, columns), "correlation"
    cohort = assemble(roster, sources, recipe, X, people, [*paths, *filter(None, [mask])])
    # Repeated ids keep rows together by themselves.
    needs_groups = group_labels is not None and (roles.groups or cohort.people is not None)
    parts = {"covariates": cohort.covariates, "groups": needs_groups}
    if marks := [name for name, is_there in parts.items() if is_there]:
        cohort.X.attrs[MARKS] = marks
    return replace(
        cohort,
        Y=outcomes.Y.set_axis(cohort.X.index),
        groups=group_labels,
        blocks=block_labels,
        graph=graph,
        site=recipe.site,
        subgroups=subgroups,
        volumes=total_volumes(roster, icv),
        courses=outcomes.courses,
        follow_up=outcomes.follow_up,
    )


def load_new_subjects(
    recipe: Recipe,
    features: Paths,
    scores: Paths = (),
    *,
    with_scores: bool = False,
    site: str | None = None,
    by: Names = (),
    groups: Names | None = None,
    positive: Any = None,
    time: str | None = None,
    id: str | None = None,
    visit: str | None = None,
    id_pattern: str | None = None,
    missing: Any = None,
    recode: Any = None,
    where: Any = None,
    images: str | None = None,
    n_jobs: int | None = None,
) -> Cohort:
    """Read subjects to predict for, with the columns that a model was trained on.

    Parameters
    ----------
    recipe : the `recipe_` of a loaded model, or the `recipe` of its cohort.
    features, scores : as for `load_cohort`; `scores` is needed only for covariates and scores.
    with_scores : whether to read the model's scores too, for `validate`.
    site : the site's column, if it is not named as in training. With "none", or with no such
        column, every row is taken to come from a new site.
    by, groups, positive : with scores, as for `load_cohort`.
    time, id, visit, id_pattern, where, images, n_jobs : as for `load_cohort`.
    missing, recode : for these files, besides what was declared for the training data.

    Returns
    -------
    A `Cohort` whose X has the training columns in their order, and whose Y has those of
    the model's scores that the files have, or no columns. For a prognosis it has each person's
    first usable scan.
    """
    notes, (time_column, time_unit) = Notes(), split_time(time)
    if not isinstance(recipe, ImageRecipe | TableRecipe):
        raise ValueError(f"Expected the recipe of a cohort or model, got {type(recipe).__name__}.")
    icv = recipe.grid.icv if isinstance(recipe, ImageRecipe) else recipe.icv
    roles = Roles(
        covariates=[name for name in recipe.covariates if name != recipe.site],
        groups=as_list(groups),
        by=as_list(by),
        site=site if recipe.site or with_scores else NO_SITE,
        horizons=recipe.horizons,
        time=time_column,
        time_unit=time_unit,
        icv=icv,
        images=images,
        id=id,
        visit=visit,
        id_pattern=parse_pattern(id_pattern),
    )
    remembered = Roles(
        targets=list(recipe.target_columns()) if with_scores else (),
        time=split_time(recipe.time)[0],
        time_unit=split_time(recipe.time)[1],
        site=recipe.site,
        id=recipe.id,
        visit=recipe.visit,
        id_pattern=parse_pattern(recipe.id_pattern),
    )
    sources = read_sources(find_files(features, scores, None), roles, where, notes, remembered)
    more_missing, more_recode = _declared(sources, missing, recode)
    reader = NumberReader(
        [*recipe.missing, *more_missing],
        [*recipe.recode, *more_recode],
        notes,
        # A measure that has since been renamed is under its former key.
        ranges={column_key(key): ends for key, ends in recipe.ranges.items()},
        real_codes={column_key(key): codes for key, codes in recipe.real_codes.items()},
        is_version_1=recipe.is_version_1,
    )
    if isinstance(recipe, TableRecipe):
        if sources.from_images:
            raise ValueError("This model was trained on tables, but these features are images.")
        sources = label_as_trained(sources, recipe.features)
        require_columns(recipe.features, [source.table for source in sources.features], most=50)
        column = None
    else:
        column = path_column(sources, ["images"], recipe.images)
    if recipe.horizons:
        names = [] if column else recipe.feature_names()
        sources = first_scans(sources, reader, partial(_keep_usable, column, names))
    roster, roles = _join(sources, reader, notes), sources.roles
    paths: list[Path] = []
    with reader.doubts.settled():
        outcomes = read_outcomes(roster, roles, _events(sources, positive), recipe)
        keep_rows_with_icv(roster, icv)
        if column:
            paths = image_paths(roster, column)
        else:
            measures = read_new_measures(roster, recipe.feature_names())
        outcomes = outcomes.of_rows(roster)
        if recipe.horizons and not with_scores:
            outcomes = replace(
                outcomes, courses=first_values(roster, recipe.horizons, recipe.target_columns())
            )
        sites = read_sites(roster, roles)
        columns = encode(roster, {k: v for k, v in recipe.covariates.items() if k != recipe.site})
        columns |= new_site_columns(roster, recipe, sites)
        columns = {name: columns[name] for name in recipe.covariate_columns()}
        subgroups = read_subgroups(roster, roles, sites)
    if isinstance(recipe, ImageRecipe):
        X = voxels_with_covariates(roster, recipe, paths, columns, n_jobs, allow_gaps=True)
    else:
        X = measures_with_covariates(roster, recipe, measures, columns)
    people = find_people(roster, roles)
    group_labels = read_groups(roster, roles.groups, people) if with_scores else None
    cohort = assemble(roster, sources, recipe, X, people, paths)
    return replace(
        cohort,
        Y=outcomes.Y.set_axis(cohort.X.index),
        courses=outcomes.courses,
        follow_up=outcomes.follow_up,
        groups=group_labels,
        site=next((name for name in subgroups if keys_of([name]) == keys_of([roles.site])), None),
        subgroups=subgroups,
    )


def _keep_usable(column: str | None, features: list[str], roster: Roster) -> None:
    if column:
        roster.keep(pd.notna(roster.labels(column, lasting=False)), "without an image")
    else:
        read_measures(roster, features)


def _events(sources: Sources, positive: Any) -> list[tuple[str, str]]:
    return parse_pairs(positive, [name for name in sources.roles.targets if "," in name])


def _declared(
    sources: Sources, missing: Any, recode: Any
) -> tuple[list[tuple[str, str]], list[tuple[str, str, float]]]:
    columns = [name for table in sources.tables for name in table.names if "," in name]
    return parse_pairs(missing, columns), parse_recode(recode, columns)


def _join(sources: Sources, reader: NumberReader, notes: Notes, checks_all: bool = False) -> Roster:
    tables = [source.table for source in [*sources.others, *sources.features]]
    require_columns(sources.roles.read, tables)
    roster = Roster(sources.features, sources.others, reader, notes)
    account_for_losses(roster, sources.roles, checks_all)
    return roster
