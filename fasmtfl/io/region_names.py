"""Giving a table's numbered columns, such as `AAL_073`, the names of their regions."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from fasmtfl.io.cohort import Cohort
from fasmtfl.io.images.atlas import match_regions
from fasmtfl.io.images.label_names import read_label_names
from fasmtfl.io.messages import Notes, listing, option
from fasmtfl.io.recipe import TableRecipe
from fasmtfl.io.storage.output import PathLike

_NUMBERED = re.compile(r"(.*?)([0-9]{1,10})")

_Numbered = dict[str, tuple[str, int]]  # by column, its stem and its number


def name_regions(cohort: Cohort, names: PathLike) -> Cohort:
    """A cohort in which each feature that ends in a label's number has that label's name.

    Parameters
    ----------
    cohort : from `load_cohort`, with features from tables.
    names : a text file with a label's number and its name on each line, as for `load_atlas`.

    Returns
    -------
    A new cohort with a note. `AAL_073` becomes `Putamen_L`; where regions have several measures,
    `volume_073` becomes `volume_Putamen_L`. A model that is fitted on it knows only the new names.
    """
    if not isinstance(cohort, Cohort):
        raise ValueError("name_regions takes a cohort from load_cohort.")
    if not isinstance(recipe := cohort.recipe, TableRecipe):
        raise ValueError(
            f"Voxels have no region numbers, so names need a label image: {option('atlas')}."
        )
    path = Path(names).expanduser()
    new, unlisted = _new_names(recipe.features, path)
    X = cohort.X.rename(columns=new)
    if X.columns.has_duplicates:
        raise ValueError(
            f"With the names in {path}, several columns would be called "
            f"{X.columns[X.columns.duplicated()][0]!r}. Give each label its own name."
        )
    notes = Notes(cohort.notes)
    renamed = [f"{old} is {name}" for old, name in new.items()]
    notes.add(path.name, "columns", "named {} after the labels", renamed, "feature")
    notes.add(path.name, "columns", "has no name for {}", unlisted, "feature")
    recipe = replace(
        recipe,
        features=[new.get(name, name) for name in recipe.features],
        divided=[new.get(name, name) for name in recipe.divided],
    )
    return replace(cohort, X=X, recipe=recipe, notes=list(notes), files=[*cohort.files, path])


def _new_names(features: Sequence[str], path: Path) -> tuple[dict[str, str], list[str]]:
    """The name for each column that gets one, and the columns like those that get none."""
    parts = {name: _NUMBERED.fullmatch(name) for name in features}
    numbered = {name: (found[1], int(found[2])) for name, found in parts.items() if found}
    regions = read_label_names(path, {number for _, number in numbered.values()})
    # The 3 of Vermis_3 is part of a name, and not a label.
    named = match_regions(regions, numbered)
    listed = {
        name: (stem, number)
        for name, (stem, number) in numbered.items()
        if number in regions and name not in named
    }
    if not listed:
        lines = listing((f"{number} {name}" for number, name in regions.items()), 3)
        raise ValueError(
            f"No feature is numbered after a label in {path}, as AAL_073 is after label 73. It "
            f"lists {lines or 'no number with a name'}; the features are {listing(features, 4)}."
        )
    stems = _regional_stems(listed)
    new = {
        name: stem + regions[number] if len(stems) > 1 else regions[number]
        for name, (stem, number) in listed.items()
        if stem in stems
    }
    return new, [name for name, (stem, _) in numbered.items() if stem in stems and name not in new]


def _regional_stems(listed: _Numbered) -> set[str]:
    """Those that number many regions. `PC1` and `PC2`, beside such columns, are not labels."""
    counts = Counter(stem for stem, _ in listed.values())
    return {stem for stem, n in counts.items() if 2 * n > max(counts.values())}
