"""Whether the features predict the scores better than chance, beyond the covariates."""

from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from fasmtfl.core.arrays import Features, Floats, Indices, reciprocal
from fasmtfl.core.checks import check_count
from fasmtfl.core.cohort import AnyCohort
from fasmtfl.core.columns import Columns
from fasmtfl.core.folds import Fold, pool_folds
from fasmtfl.core.moments import column_moments, products
from fasmtfl.core.parallel import run_tasks, single_threaded_blas
from fasmtfl.core.scores import AdjustedScores, score_spread
from fasmtfl.metrics import count_observed
from fasmtfl.study.association import covariate_basis
from fasmtfl.study.data import Study
from fasmtfl.study.evidence import AdditionTest
from fasmtfl.study.exchange import Exchange, find_exchange
from fasmtfl.study.inputs import check_study
from fasmtfl.study.models import BASELINE, Settings, check_settings, make_model
from fasmtfl.study.pipeline import Model
from fasmtfl.study.splits import outer_folds

# Permutations that share a fold's work on X. It is fixed, so that n_jobs cannot change a result.
_BATCH = 25
_FOLDS = 5
_MAX_PERMUTATIONS = 1_000_000
# A model that adds under this share of a score's sd to the covariates' prediction adds nothing.
_NEGLIGIBLE = 1e-6
_TIE = 1e-9


@dataclass(frozen=True, repr=False)
class PermutationTest:
    """The result of `permutation_test`.

    Attributes
    ----------
    table : `score, n, r, t, p_value, p_corrected`. `r` is the out-of-fold correlation between the
        score and what the model adds to the covariates' prediction, given the covariates. `t` is r
        over its standard error, and is what is tested. `p_corrected` holds the family-wise error
        over the scores.
    p_value : for the hypothesis that no score can be predicted; the least `p_corrected`.
    null, null_t : `r` and `t` for each permutation (rows) and score (columns).
    settings : the protocol, as plain values. `movable` is the share of rows that could be moved.
    """

    table: pd.DataFrame
    p_value: float
    null: pd.DataFrame
    settings: dict[str, Any]
    null_t: pd.DataFrame

    def can_reach(self, p: float) -> bool:
        """Whether there were enough permutations for so small a p-value."""
        return 1 / (self.settings["n_permutations"] + 1) <= p

    def __repr__(self) -> str:
        return self.table.to_string(index=False)


@dataclass(frozen=True)
class _Null:
    """Freedman and Lane's permuted scores: the covariates' fit, plus exchanged residuals."""

    fitted: Floats
    residuals: Floats
    exchange: Exchange
    seed: int

    def scores(self, number: int) -> Floats:
        """Permutation `number`, where 0 is the data as observed."""
        if number == 0:
            return self.fitted + self.residuals
        rng = np.random.default_rng([self.seed, number])
        return self.fitted + self.residuals[self.exchange.draw(rng)]


def permutation_test(
    X: ArrayLike | AnyCohort,
    Y: ArrayLike | None = None,
    *,
    model: Any = "blend",
    n_permutations: int = 199,
    cv: Any = _FOLDS,
    inner_cv: int = 5,
    groups: ArrayLike | None = None,
    blocks: ArrayLike | None = None,
    covariates: Any = None,
    graph: Any = None,
    standardize: bool | None = None,
    fas_params: Mapping[str, Any] | None = None,
    harmonize: bool = False,
    n_jobs: int | None = None,
    random_state: Any = 0,
) -> PermutationTest:
    """Repeat the whole nested cross-validation, tuning included, on permuted scores.

    Whole groups trade their scores, all scores together. With covariates, only what the covariates
    leave unexplained is permuted, so the test is of what the features add to them. Rows that
    lack a covariate are left out.

    Parameters
    ----------
    model : a name from `fasmtfl.study.models.MODELS`, or a scikit-learn regressor.
    n_permutations : the smallest possible p-value is 1 / (n_permutations + 1).
    blocks : a label per row. Scores move only within a block, and within a cohort's sites.
    X, Y, cv, inner_cv, groups, covariates, graph, standardize, fas_params, harmonize, n_jobs,
    random_state : as for `evaluate`.

    Returns
    -------
    A `PermutationTest`.
    """
    study = check_study(X, Y, groups, covariates, blocks)
    settings = check_settings(
        study, graph, standardize, fas_params, inner_cv, random_state, harmonize=harmonize
    )
    plan = plan_permutations(
        study, make_model(model, study, settings), settings, n_permutations, cv
    )
    return plan.run(model if isinstance(model, str) else type(model).__name__, n_jobs)


@dataclass(frozen=True)
class PermutationPlan:
    """A test that has been checked, and is ready to run."""

    study: Study
    model: Model
    settings: Settings
    n_permutations: int
    folds: list[Fold]
    null: _Null

    def run(self, label: str, n_jobs: int | None) -> PermutationTest:
        """The test's result, with the model under this label."""
        study, numbers = self.study, range(self.n_permutations + 1)
        batches = [numbers[start : start + _BATCH] for start in numbers[::_BATCH]]
        results = run_tasks(
            self._run_batch,
            batches,
            n_jobs=n_jobs,
            progress="Permutations",
            task_bytes=study.fit_bytes,
        )
        r, t = np.concatenate(results, axis=1)
        table = _p_values(study, r, t)
        protocol = {
            "model": label,
            "n_permutations": self.n_permutations,
            "cv": len(self.folds),
            "inner_cv": self.settings.cv.get_n_splits(),
            "covariates": study.covariate_names,
            "grouped": study.groups is not None,
            "blocks": study.blocks is not None,
            "movable": float(self.null.exchange.movable.mean()),
            "random_state": self.settings.seed,
        }
        null, null_t = (pd.DataFrame(values[1:], columns=study.scores) for values in (r, t))
        return PermutationTest(table, float(table.p_corrected.min()), null, protocol, null_t)

    def _run_batch(self, numbers: range) -> Floats:
        """r and t, as (2, permutations, scores)."""
        permuted = [self.null.scores(number) for number in numbers]
        by_fold = [self._additions(permuted, fold) for fold in self.folds]
        added, test = pool_folds(self.folds, by_fold, len(self.study.Y)), AdditionTest(self.study)
        found = [test.weigh(Y, added[:, k]) for k, Y in enumerate(permuted)]
        return np.array([[each.r[:-1] for each in found], [each.t[:-1] for each in found]])

    def _additions(self, Ys: list[Floats], fold: Fold) -> Floats:
        """What the model adds to the covariates' fit, as (test rows, permutations, scores)."""
        (train, test), covariates = fold, self.study.covariates
        prepared, new_rows = self.model.prepare(self.study, train), self.study.rows(test)
        X, test_X = prepared.study.X, prepared.preparation.apply(new_rows)
        moments = column_moments(X)
        scaling = Columns.centred(X, moments).take(covariates)
        design, test_design = scaling.read_design(), scaling.of(test_X).read_design()
        precision = Columns.centred(X, moments, self.settings.standardize).factor ** 2
        precision[covariates] = 0
        spread = score_spread(self.study.Y)
        least, additions = np.where(spread > 0, _NEGLIGIBLE * spread, np.inf), []
        targets = [self.model.targets(prepared.study, Y[train]) for Y in Ys]
        for Y, pipeline in zip(targets, self.model.fit_each(prepared, targets), strict=True):
            scores = AdjustedScores(pipeline.left_by_curves(X, Y), design)
            added = pipeline.estimator.predict_checked(test_X) - test_design @ scores.baseline.T
            empty = np.abs(added).max(axis=0) < least
            added[:, empty] = 0
            if empty.any() and self.model.name is not None:
                direction = _first_direction(scores, X, test_X, test_design, precision)
                added[:, empty] = direction[:, empty]
            # Every fold's additions get one size, so that an empty model's count like any other.
            additions.append(added * reciprocal(np.sqrt(np.square(added).mean(axis=0))))
        return np.stack(additions, axis=1)


def plan_permutations(
    study: Study, model: Model, settings: Settings, n_permutations: int, cv: Any = None
) -> PermutationPlan:
    """Refuse now whatever would stop the test. Without `cv`, few groups give fewer folds."""
    if model.name == BASELINE:
        raise ValueError("The covariates are what a permutation test compares with; name a model.")
    if check_count("n_permutations", n_permutations) > _MAX_PERMUTATIONS:
        raise ValueError(f"n_permutations can be at most {_MAX_PERMUTATIONS:,}.")
    complete = study.complete_study("A permutation test")
    cv = min(_FOLDS, complete.n_units) if cv is None else cv
    if complete is not study and not isinstance(cv, Integral):
        cv = _among(outer_folds(study, cv, settings.seed), study.complete_rows())
    # Folds that suited the observed scores would set them apart from the permuted ones.
    study, folds = complete, outer_folds(complete, cv, settings.seed, by_scores=False)
    with single_threaded_blas:
        basis = covariate_basis(study)
        fitted = basis @ AdjustedScores(study.Y, basis).baseline.T
    null = _Null(fitted, study.Y - fitted, find_exchange(study), settings.seed)
    return PermutationPlan(study, model, settings, int(n_permutations), folds, null)


def _among(folds: list[Fold], rows: Indices) -> list[Fold]:
    """The folds, as positions among these rows."""
    inside = [[np.flatnonzero(np.isin(rows, part)) for part in fold] for fold in folds]
    return [(train, test) for train, test in inside if len(test)]


def _first_direction(
    scores: AdjustedScores, X: Features, test_X: Features, test_design: Floats, precision: Floats
) -> Floats:
    """What ridge regression adds to the covariates at its strongest penalty, up to a factor.

    On noise, tuning often selects nothing. Counting that as r = 0 would tie many permutations, and
    make the null too narrow for a noise score that is fitted beside a real one.
    """
    weights = products(scores.residuals, X) * precision
    fitted = np.where(np.isnan(scores.Y), np.nan, products(weights, X.T).T)
    baseline = AdjustedScores(fitted, scores.design).baseline
    return products(weights, test_X.T).T - test_design @ baseline.T


def _p_values(study: Study, r: Floats, t: Floats) -> pd.DataFrame:
    """Row 0 is the observed one, and counts as one of the permutations."""
    varies = score_spread(study.Y) > 0
    return pd.DataFrame(
        {
            "score": study.scores,
            "n": count_observed(study.Y),
            "r": np.where(varies, r[0], np.nan),
            "t": np.where(varies, t[0], np.nan),
            "p_value": (t >= t[0] - _TIE).mean(axis=0),
            "p_corrected": (t.max(axis=1, keepdims=True) >= t[0] - _TIE).mean(axis=0),
        }
    )
