"""From an analysis's arguments to a `Study`. They are checked here, once."""

import warnings
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from fasmtfl.core.arrays import Features, Indices
from fasmtfl.core.checks import check_features, check_same_rows
from fasmtfl.core.chunks import column_chunks
from fasmtfl.core.cohort import MARKS, AnyCohort, Inputs
from fasmtfl.core.folds import components, group_codes
from fasmtfl.core.training import Training, check_training, covariate_columns, score_names
from fasmtfl.study.copies import find_copies
from fasmtfl.study.data import Study, gappy_columns


def gather_inputs(X: Any, Y: Any, **given: Any) -> Inputs:
    """From arrays or from a cohort, whose own settings hold where none is `given`."""
    if isinstance(X, AnyCohort) and Y is not None:
        raise ValueError("A cohort holds its own scores, so give no Y beside it.")
    inputs = X.inputs() if isinstance(X, AnyCohort) else Inputs(X, Y)
    if isinstance(X, AnyCohort) and inputs.Y.empty:
        raise ValueError("This cohort has no scores. Read it by load_cohort, with targets.")
    return replace(inputs, **{name: value for name, value in given.items() if value is not None})


def check_study(
    X: ArrayLike | AnyCohort,
    Y: ArrayLike | None = None,
    groups: ArrayLike | None = None,
    covariates: Any = None,
    blocks: ArrayLike | None = None,
    sites: ArrayLike | None = None,
) -> Study:
    """Check an analysis's inputs."""
    inputs = gather_inputs(X, Y, groups=groups, covariates=covariates, blocks=blocks)
    check_same_rows(X=inputs.X, Y=inputs.Y, groups=inputs.groups, blocks=inputs.blocks, sites=sites)
    if sites is not None:
        inputs = with_sites(inputs, sites)
    return label_study(check_training(inputs.X, inputs.Y, inputs.covariates, inputs.groups), inputs)


def with_sites(inputs: Inputs, sites: ArrayLike, name: str = "site") -> Inputs:
    """With an indicator among the covariates for each site but the first. None is unknown."""
    if inputs.site is not None:
        raise ValueError(f"This cohort has its own sites, in {inputs.site!r}.")
    X = inputs.X if isinstance(inputs.X, pd.DataFrame) else pd.DataFrame(check_features(inputs.X))
    if np.shape(sites) != (len(X),):
        raise ValueError(f"sites has shape {np.shape(sites)}, but there are {len(X)} rows.")
    codes, levels = pd.factorize(np.asarray(sites, dtype=object))
    labels = pd.Categorical.from_codes(codes, levels)
    marked = site_marks(name, labels).set_axis(X.index)
    own = covariate_columns(inputs.covariates, X.columns, X.shape[1])
    return replace(
        inputs,
        X=pd.concat([X, marked.astype(np.result_type(np.float32, *set(X.dtypes)))], axis=1),
        covariates=[*own, *range(X.shape[1], X.shape[1] + marked.shape[1])],
        subgroups={name: labels} | dict(inputs.subgroups or {}),
        site=name,
    )


def site_marks(name: str, sites: pd.Categorical) -> pd.DataFrame:
    """A column for each site but the first, with NaN in the rows that have none."""
    codes, others = sites.codes[:, None], sites.categories[1:]
    marks = np.where(codes < 0, np.nan, codes == np.arange(1, len(others) + 1))
    return pd.DataFrame(marks, columns=[f"{name}={level}" for level in others])


def label_study(data: Training, inputs: Inputs) -> Study:
    """Add what else the `inputs` behind `data` say."""
    X, Y, blocks = inputs.X, inputs.Y, inputs.blocks
    (n_rows, n_columns), n_scores = data.X.shape, data.Y.shape[1]
    features = X.columns if isinstance(X, pd.DataFrame) else pd.RangeIndex(n_columns)
    refuse_infinity(data.X, features)
    ids, scores = _row_ids(X, Y, n_rows), score_names(Y) or unnamed_scores(n_scores)
    if len(set(scores)) < len(scores):
        raise ValueError(f"Score {max(scores, key=scores.count)!r} appears more than once.")
    _warn_of_forgotten(X, data)
    people = pd.factorize(
        ids.get_level_values(0) if inputs.people is None else inputs.people, use_na_sentinel=False
    )[0]
    declared = replace(data, groups=_linked(data.groups, _links_within(people), n_rows))
    copies = find_copies(
        data.X, np.setdiff1d(np.arange(n_columns), data.covariates), declared.units
    )
    subgroups = dict(inputs.subgroups or {})
    prefix = f"{inputs.site}="
    blocks = None if blocks is None else group_codes(blocks, n_rows, "blocks")
    site_columns = [
        j for j in data.covariates if inputs.site and str(features[j]).startswith(prefix)
    ]
    if inputs.site is not None:
        sites = subgroups[inputs.site].codes.astype(np.intp)
        blocks = group_codes(sites if blocks is None else sites * n_rows + blocks, n_rows)
    return Study(
        **vars(replace(data, groups=_linked(declared.groups, copies, n_rows))),
        declared_groups=declared.groups,
        copies=[(ids[a], ids[b]) for a, b in copies],
        people=people,
        visits=None if inputs.visits is None else np.asarray(inputs.visits),
        graph=inputs.graph,
        standardize=inputs.standardize,
        ids=ids,
        features=features,
        scores=scores,
        blocks=blocks,
        subgroups=subgroups,
        site=inputs.site,
        courses=inputs.courses,
        site_columns=np.array(site_columns, dtype=np.intp),
    )


def unnamed_scores(count: int) -> list[str]:
    """What the columns of an array of scores are called."""
    return [f"y{k}" for k in range(count)]


def refuse_infinity(X: Features, features: pd.Index) -> None:
    """Name a column that holds infinity."""
    suspects = gappy_columns(X)
    for part in column_chunks(len(suspects), len(X)):
        infinite = suspects[part][np.isinf(X[:, suspects[part]]).any(axis=0)]
        if len(infinite):
            raise ValueError(f"Feature {features[infinite[0]]!r} contains infinity.")


def _row_ids(X: ArrayLike, Y: ArrayLike, n_rows: int) -> pd.Index:
    numbered = pd.RangeIndex(n_rows)
    for table in (X, Y):
        if isinstance(table, pd.DataFrame | pd.Series) and not table.index.equals(numbered):
            return table.index
    return numbered


def _links_within(codes: Indices | None) -> Indices:
    """(links, 2) pairs of rows that tie each group together."""
    if codes is None:
        return np.empty((0, 2), dtype=np.intp)
    first_rows = np.unique(codes, return_index=True)[1]
    return np.column_stack([np.arange(len(codes)), first_rows[codes]])


def _linked(groups: Indices | None, links: Indices, n_rows: int) -> Indices | None:
    """The finest grouping that splits neither a group nor a linked pair of rows."""
    if (links[:, 0] == links[:, 1]).all():
        return groups
    first, second = np.vstack([_links_within(groups), links]).T
    return group_codes(components(first, second, n_rows), n_rows)


def _warn_of_forgotten(X: Any, data: Training) -> None:
    """`load_cohort` marks its X, which by itself cannot say what its columns and rows are."""
    marks = X.attrs.get(MARKS, ()) if isinstance(X, pd.DataFrame) else ()
    given = {"covariates": len(data.covariates) > 0, "groups": data.groups is not None}
    if forgotten := [name for name in marks if not given[name]]:
        warnings.warn(
            f"X is from a cohort with {' and '.join(forgotten)}, which this call was not given. "
            "Pass the cohort itself in place of X and Y.",
            stacklevel=4,
        )
