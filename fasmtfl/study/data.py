"""The data of an analysis, with all that labels its rows and columns."""

from dataclasses import dataclass, replace
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fasmtfl.core.arrays import Features, Indices
from fasmtfl.core.courses import Courses
from fasmtfl.core.training import Training
from fasmtfl.metrics import count_observed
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


def gappy_columns(X: Features) -> Indices:
    """The columns that hold NaN or infinity."""
    with np.errstate(over="ignore", invalid="ignore"):
        return np.flatnonzero(~np.isfinite(X.sum(axis=0)))
