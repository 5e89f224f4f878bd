"""The inputs of an analysis, checked once."""

import warnings
from dataclasses import dataclass, replace
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from fasmtfl.core.arrays import Features, Indices
from fasmtfl.core.checks import check_features, check_same_rows
from fasmtfl.core.chunks import column_chunks
from fasmtfl.core.cohort import MARKS, AnyCohort, Inputs
from fasmtfl.core.courses import Courses
from fasmtfl.core.folds import components, group_codes
from fasmtfl.core.training import Training, check_training, covariate_columns, score_names
from fasmtfl.metrics import count_observed
from fasmtfl.study.copies import find_copies
from fasmtfl.study.outcomes import find_diagnoses

# What a blend holds at its peak: rows and ranks, kernels, and predictions at every penalty.
_COPIES_OF_X, _KERNELS, _COPIES_OF_Y = 4, 2, 110


@dataclass(frozen=True)
class Study(Training):
    """Training data with its labels. X may hold NaN, and rows that share an id share a group."""

    ids: pd.Index
    features: pd.Index  # the labels of all columns of X
    scores: list[str]
    blocks: Indices | None  # within which rows may be permuted
    people: Indices  # numbered from 0; in a (subject, visit) index the first level names them
    visits: NDArray[Any] | None
    copies: list[tuple[Any, Any]]  # the ids of rows that look alike, and so share a group
    declared_groups: Indices | None  # the groups without those links
    graph: Any  # what suits these features, unless an analysis is told otherwise
    standardize: bool
    subgroups: dict[str, pd.Categorical]  # by column, each row's level
    site: str | None  # which of those is the site
    site_columns: Indices  # the covariates that mark every site but the first
    courses: Courses | None  # in a prognosis, the visits behind Y

    @property
    def column_names(self) -> list[str] | None:
        """The labels of the columns, if all of them are text."""
        return self.features.tolist() if self.features.inferred_type == "string" else None

    @property
    def covariate_names(self) -> list[str]:
        """The labels of the covariates' columns."""
        return [str(name) for name in self.features[self.covariates]]

    @property
    def fit_bytes(self) -> int:
        """About the most memory that the fit of a named model takes."""
        kernel_bytes = 8 * len(self.X) * min(self.X.shape)
        return _COPIES_OF_X * self.X.nbytes + _KERNELS * kernel_bytes + _COPIES_OF_Y * self.Y.nbytes

    @property
    def sites(self) -> Indices | None:
        """Each row's site as a number, which is -1 if it is not known."""
        return None if self.site is None else self.subgroups[self.site].codes.astype(np.intp)

    def describe(self) -> dict[str, Any]:
        """Its size and its columns' parts, as plain values."""
        diagnoses = find_diagnoses(self.Y)
        return {
            "scores": self.scores,
            "diagnoses": list(compress(self.scores, diagnoses)),
            "observed": dict(zip(self.scores, count_observed(self.Y).tolist(), strict=True)),
            "n_rows": len(self.Y),
            "n_people": int(self.people.max()) + 1,
            "n_groups": None if self.groups is None else self.n_units,
            "n_features": len(self.features) - len(self.covariates),
            "covariates": self.covariate_names,
            "horizons": self.courses.horizons if self.courses else [],
            "site": self.site,
            "n_sites": len(self.subgroups[self.site].categories) if self.site else 0,
        }

    def in_order(self) -> Indices:
        """All rows. With sites they go by id, so that the sites' order in a file has no effect."""
        if self.site is None or isinstance(self.ids, pd.RangeIndex):
            return np.arange(len(self.Y))
        return np.argsort(self.ids.to_flat_index().map(str).to_numpy(dtype=str), kind="stable")

    def complete_rows(self) -> Indices:
        """The rows that lack no covariate, `in_order`."""
        rows = self.in_order()
        return rows[~np.isnan(self.X[:, self.covariates][rows]).any(axis=1)]

    def complete_study(self, purpose: str) -> "Study":
        """The study of `complete_rows`, as features can predict what a filled covariate lacks."""
        rows = self.complete_rows()
        if not len(rows):
            raise ValueError(f"{purpose} needs rows that have every covariate, and there are none.")
        return self if np.array_equal(rows, np.arange(len(self.Y))) else self.take(rows)

    def indicators(self) -> Indices:
        """The covariates' columns that hold nothing but 0, 1 and gaps."""
        Z = self.X[:, self.covariates]
        return self.covariates[((Z == 0) | (Z == 1) | np.isnan(Z)).all(axis=0)]

    def factors(self) -> Indices:
        """For each covariate, the number of the factor of which it marks a level; else -1.

        A factor's columns are indicators that stand side by side, exclude each other, and share
        what their names have before any "=".
        """
        runs: list[list[int]] = []
        prefixes = {j: str(self.features[j]).rpartition("=")[0] for j in self.indicators()}
        for j, prefix in prefixes.items():
            is_next = bool(runs) and runs[-1][-1] == j - 1 and prefixes[j - 1] == prefix
            if is_next and not (self.X[:, [*runs[-1], j]].sum(axis=1) > 1).any():
                runs[-1].append(j)
            else:
                runs.append([j])
        factor = np.full(len(self.covariates), -1)
        for number, run in enumerate(run for run in runs if len(run) > 1):
            factor[np.isin(self.covariates, run)] = number
        return factor

    def rows(self, rows: Indices) -> Features:
        """A copy of these rows of X."""
        # Keeping the memory order is several times faster than transposing on the way.
        return self.X.T.take(rows, axis=1).T if self.X.flags.f_contiguous else self.X[rows]

    def take(self, rows: Indices | None = None) -> "Study":
        """These rows, or all, with an X of their own."""
        if rows is None:
            return replace(self, X=self.X.copy(order="K"))
        codes: dict[str, Any] = {
            name: pd.factorize(values[rows])[0]
            for name in ("groups", "declared_groups", "blocks", "people")
            if (values := getattr(self, name)) is not None
        }
        visits = None if self.visits is None else self.visits[rows]
        codes["subgroups"] = {name: levels[rows] for name, levels in self.subgroups.items()}
        codes["courses"] = self.courses and self.courses.take(rows)
        return replace(
            self, X=self.rows(rows), Y=self.Y[rows], ids=self.ids[rows], visits=visits, **codes
        )

    def with_covariates(self, kept: Indices, added: pd.DataFrame) -> "Study":
        """The study of some of the covariates, and of others that follow them."""
        return replace(
            self,
            X=np.hstack([self.X[:, kept], added.to_numpy(dtype=np.float64)]),
            features=self.features[kept].append(added.columns),
            covariates=np.arange(len(kept) + added.shape[1]),
            site_columns=np.flatnonzero(np.isin(kept, self.site_columns)),
        )

    def without_features(self) -> "Study":
        """The study of the covariates alone."""
        return self.with_covariates(self.covariates, pd.DataFrame(index=range(len(self.Y))))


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
    prefix, blocks = (
        f"{inputs.site}=",
        None if blocks is None else group_codes(blocks, n_rows, "blocks"),
    )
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


def gappy_columns(X: Features) -> Indices:
    """The columns that hold NaN or infinity."""
    with np.errstate(over="ignore", invalid="ignore"):
        return np.flatnonzero(~np.isfinite(X.sum(axis=0)))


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
