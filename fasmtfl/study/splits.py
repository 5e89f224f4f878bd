"""The outer folds of a study."""

from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np

from fasmtfl.core.arrays import Floats, Indices
from fasmtfl.core.checks import check_count
from fasmtfl.core.folds import Fold, balanced_folds, group_codes, make_folds
from fasmtfl.study.data import Study
from fasmtfl.study.outcomes import is_diagnosis, ordered_levels

_MAX_REPEATS = 10_000
_FEWEST_SITES = 3  # so that training still has sites to tell apart


@dataclass(frozen=True)
class Splits:
    """The folds of all repeats, and how they were made."""

    folds: list[Fold]
    repeats: int
    by_site: bool
    balanced: list[str]  # the names of the scores and the site that they are balanced over
    warnings: list[str]

    def positions(self) -> tuple[Indices, Indices]:
        """The test rows one after another, and the fold of each."""
        tests = [test for _, test in self.folds]
        return np.concatenate(tests), np.repeat(np.arange(len(tests)), list(map(len, tests)))


def split_study(study: Study, cv: Any, repeats: int, by_site: bool, seed: int) -> Splits:
    """`outer_folds`, shuffled anew for each repeat; or a fold for each site."""
    if check_count("repeats", repeats) > _MAX_REPEATS:
        raise ValueError(f"repeats can be at most {_MAX_REPEATS:,}, got {repeats:,}.")
    if by_site:
        return _leave_sites_out(study, repeats)
    if repeats > 1 and not isinstance(cv, Integral):
        raise ValueError("repeats needs cv to be a number of folds; given splits would only recur.")
    if isinstance(cv, Integral) and study.n_units < int(cv):
        found = f"{study.n_units} {'subjects' if study.groups is None else 'groups'}"
        raise ValueError(
            f"Cannot make {cv} folds from only {found}. Lower --folds (cv= in Python)."
        )
    folds = [fold for repeat in range(repeats) for fold in outer_folds(study, cv, seed + repeat)]
    balanced = list(_strata(study, study.in_order(), True)) if isinstance(cv, Integral) else []
    return Splits(folds, int(repeats), False, balanced, [])


def outer_folds(study: Study, cv: Any, seed: int, by_scores: bool = True) -> list[Fold]:
    """Folds that test on unseen rows, and leave every score something to learn from.

    A number of folds is balanced over the sites and, `by_scores`, over diagnoses and levels.
    """
    order = study.in_order()
    if not isinstance(cv, Integral):
        # Folds that the user made are not refused for what is only a guess.
        folds = make_folds(cv, len(order), study.declared_groups)
    elif strata := _strata(study, order, by_scores):
        groups = None if study.groups is None else study.groups[order]
        folds = balanced_folds(int(cv), np.array(list(strata.values())), groups, seed)
        folds = [(order[train], order[test]) for train, test in folds]
    else:
        folds = make_folds(cv, len(order), study.groups, seed=seed)
    _check_folds(study, folds)
    return folds


def _leave_sites_out(study: Study, repeats: int) -> Splits:
    """Rows of the test site's people at other sites do not train, nor do rows without a site."""
    sites, order = study.sites, study.in_order()
    known = order[:0] if sites is None else order[sites[order] >= 0]
    numbers = known if sites is None else group_codes(sites[known], len(known))
    if (n_sites := numbers.max(initial=-1) + 1) < _FEWEST_SITES:
        found = f"there are {n_sites}" if n_sites else "none was found; name its column with --site"
        raise ValueError(f"Leaving a site out needs {_FEWEST_SITES} or more sites, but {found}.")
    if repeats != 1:
        raise ValueError("Leaving a site out gives the same folds each time, so repeats must be 1.")
    tests = [known[numbers == k] for k in range(n_sites)]
    folds = [(known[~np.isin(study.units[known], study.units[test])], test) for test in tests]
    if not all(len(train) for train, _ in folds):
        raise ValueError("A site cannot be left out, as every subject or group has a row there.")
    _check_folds(study, folds)
    unknown = (
        f"{study.site} is missing in {len(order) - len(known):,} of the rows, which no fold uses."
    )
    return Splits(folds, 1, True, [], [unknown] if len(known) < len(order) else [])


def _strata(study: Study, order: Indices, by_scores: bool) -> dict[str, Floats]:
    """By name, for rows in this order: the diagnoses, the site, and the ordinal scores."""
    scores = dict(zip(study.scores, study.Y[order].T, strict=True)) if by_scores else {}
    strata = {name: y for name, y in scores.items() if is_diagnosis(y)}
    if (sites := study.sites) is not None:
        strata[str(study.site)] = group_codes(sites[order], len(order)).astype(np.float64)
    return strata | {name: y for name, y in scores.items() if len(ordered_levels(y))}


def _check_folds(study: Study, folds: list[Fold]) -> None:
    observed = ~np.isnan(study.Y)
    for number, (train, test) in enumerate(folds):
        if np.isin(test, train).any():
            raise ValueError(f"cv puts a row in both training and test, in fold {number}.")
        if not (learned := observed[train].any(axis=0)).all():
            k = np.argmin(learned)
            raise ValueError(
                f"Score {study.scores[k]!r} has too few values ({observed[:, k].sum()}) to "
                f"cross-validate: none is among the training rows of fold {number}."
            )
