"""How often each feature is selected when half of the subjects are left out."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from fasmtfl.core.arrays import Floats, Indices, Mask, reciprocal
from fasmtfl.core.checks import check_choice, check_count, check_number
from fasmtfl.core.cohort import AnyCohort
from fasmtfl.core.parallel import run_tasks
from fasmtfl.core.scores import score_spread
from fasmtfl.fas.estimators import FASMTFL
from fasmtfl.fas.grid import DEFAULT_FUSION
from fasmtfl.fas.params import GRAPH_PARAMS
from fasmtfl.fas.training_set import is_wide
from fasmtfl.metrics import count_observed
from fasmtfl.study.biomarkers import rank_features, score_columns
from fasmtfl.study.data import Study
from fasmtfl.study.inputs import check_study
from fasmtfl.study.models import Settings, check_settings
from fasmtfl.study.pipeline import Model
from fasmtfl.study.preparation import Prepared, prepare
from fasmtfl.study.preparation.ranks import Ranks
from fasmtfl.study.preparation.step import Step
from fasmtfl.study.smoothing import smooth_courses

_MAX_SUBSAMPLES = 100_000
FEWEST_UNITS = 6
# Stronger fusion makes a feature with many neighbours too costly for a sparse model to select.
_FUSION = 0.03
_PILOTS = 4
_SEARCH_STEPS = 12
_STEP_DOWN = 0.7
_CLOSE = 0.05
_SELECTS_NOTHING = 1e100


@dataclass(frozen=True, repr=False)
class Stability:
    """The result of `stability_selection`.

    Attributes
    ----------
    table : every feature that is not a covariate, the most often selected first: `feature`,
        `frequency`, `stable` (the frequency reaches the threshold), `importance` (the norm of the
        weights), and for each score `weight_<score>`, the mean standardised weight over the
        subsamples that selected the feature, and `sign_<score>`, its mean sign over them: 1 if it
        was always positive, -1 if always negative.
    stable : the names of the stable features.
    mean_selected : how many features a subsample selected, on average.
    false_bound : Meinshausen and Buehlmann's bound on the expected number of stable features that
        have no signal, if those are equally likely to be selected.
    settings : the protocol, as plain values.
    """

    table: pd.DataFrame
    stable: list[Any]
    mean_selected: float
    false_bound: float
    settings: dict[str, Any]

    def __repr__(self) -> str:
        shown = self.table[self.table.stable][["feature", "frequency", "importance"]]
        return shown.to_string(index=False) if self.stable else "No feature is stable."


def stability_selection(
    X: ArrayLike | AnyCohort,
    Y: ArrayLike | None = None,
    *,
    model: str = "fas",
    n_subsamples: int = 100,
    n_selected: int | None = None,
    threshold: float = 0.75,
    groups: ArrayLike | None = None,
    covariates: Any = None,
    graph: Any = None,
    standardize: bool | None = None,
    fas_params: Mapping[str, Any] | None = None,
    n_jobs: int | None = None,
    random_state: Any = 0,
) -> Stability:
    """Fit a sparse model on many halves of the groups, and count what it selects.

    The halves come in complementary pairs. The penalty is set so that a half selects about
    `n_selected` features: the one that predicts best keeps many that do not matter, or all. Rows
    that lack a covariate are left out.

    Parameters
    ----------
    model : "fas" (FAS-MTFL with weak fusion) or "mtfl" (no graph).
    n_subsamples : the number of halves.
    n_selected : by default the square root of 0.8 times the number of features.
    threshold : the frequency, above 0.5, from which a feature counts as stable.
    fas_params : as for `evaluate`, but only `penalty`, `threshold`, `weighted` and `thin` count.
    X, Y, groups, covariates, graph, standardize, n_jobs, random_state : as for `evaluate`.

    Returns
    -------
    A `Stability`.
    """
    study = check_study(X, Y, groups, covariates)
    settings = check_settings(study, graph, standardize, fas_params, random_state=random_state)
    return select_stable(study, settings, model, n_subsamples, n_jobs, n_selected, threshold)


def select_stable(
    study: Study,
    settings: Settings,
    model: str,
    n_subsamples: int,
    n_jobs: int | None,
    n_selected: int | None = None,
    threshold: float = 0.75,
    ranked: bool = False,
) -> Stability:
    """`stability_selection`, for a checked study. `ranked` selects among the features' ranks."""
    check_choice("model", model, ("fas", "mtfl"))
    if check_count("n_subsamples", n_subsamples, 2) > _MAX_SUBSAMPLES:
        raise ValueError(f"n_subsamples can be at most {_MAX_SUBSAMPLES:,}.")
    if check_number("threshold", threshold, 0.5, 1) == 0.5:
        raise ValueError("threshold must be above 0.5.")
    study = study.complete_study("Stability selection")
    if study.courses:
        study = replace(study, Y=smooth_courses(study, study.courses), courses=None)
    n_features = len(study.features) - len(study.covariates)
    target = _target(study, n_features, n_selected)
    given = {name: v for name, v in settings.fas_params.items() if name in GRAPH_PARAMS}
    given["thin"] = given.get("thin") is not False
    given |= settings.untuned | ({"standardize": False} if ranked else {})
    steps: tuple[type[Step], ...] = (*settings.steps, Ranks) if ranked else settings.steps
    selector = _Selector(
        study, partial(FASMTFL, graph=settings.graph, **given), steps, settings.seed
    )
    if model == "fas":
        selector = selector.with_graph()
    run = partial(run_tasks, n_jobs=n_jobs, task_bytes=study.fit_bytes / 2)
    fit = partial(selector.fit_half, _find_penalty(selector, target, run))
    halves = run(fit, range(n_subsamples), progress="Subsamples")
    table = _table(study, halves, threshold)
    mean_selected = float(table.frequency.sum())
    protocol = {
        "model": model,
        "ranked": ranked,
        "graph_thinned": selector.graph_thinned,
        "n_subsamples": int(n_subsamples),
        "n_selected": target,
        "threshold": float(threshold),
        "grouped": study.groups is not None,
        "random_state": settings.seed,
    }
    false_bound = mean_selected**2 / ((2 * threshold - 1) * n_features)
    stable = table.feature[table.stable].tolist()
    return Stability(table, stable, mean_selected, false_bound, protocol)


@dataclass(frozen=True)
class _Half:
    """What one subsample selected."""

    columns: Indices
    weights: Floats  # (scores, selected columns)
    largest_penalty: float  # per row; it selects nothing


def _target(study: Study, n_features: int, n_selected: int | None) -> int:
    if (n_units := study.n_units) < FEWEST_UNITS:
        raise ValueError(f"Stability needs {FEWEST_UNITS} or more groups, not {n_units}.")
    if n_features == 0:
        raise ValueError("Every column of X is a covariate, so there is nothing to select.")
    if n_selected is None:
        # With few features, the root alone would make chance selections look stable.
        return max(1, round(min(np.sqrt(0.8 * n_features), n_features / 5, n_units / 4)))
    if check_count("n_selected", n_selected) > n_features:
        raise ValueError(f"n_selected is {n_selected}, but there are {n_features} features.")
    return int(n_selected)


@dataclass(frozen=True)
class _Selector:
    """The sparse model, for any half of the study."""

    study: Study
    estimator: Callable[..., FASMTFL]  # of lambda1 and lambda2
    steps: tuple[type[Step], ...]
    seed: int
    ratio: float = 0  # lambda2 / lambda1
    graph_thinned: bool = False

    def with_graph(self) -> "_Selector":
        """This one with weak fusion, whose lambda2 / lambda1 depends on the features alone."""
        whole = prepare(self.study, None, self.steps).study
        empty = self.estimator(_SELECTS_NOTHING).fit(whole.X, whole.Y)
        ratio = _FUSION / DEFAULT_FUSION * empty.lambda2_ / empty.lambda1_
        estimator = self.estimator
        if is_wide(whole.X):
            # A graph for each half would cost far more than its fit, and no score shapes it.
            estimator = partial(estimator, graph=empty.graph_)
        return replace(self, estimator=estimator, ratio=ratio, graph_thinned=empty.graph_thinned_)

    def prepare_half(self, number: int) -> tuple[Prepared, Mask]:
        """The half with a number, and which scores it has."""
        study, (pair, side) = self.study, divmod(number, 2)
        order = np.random.default_rng([self.seed, pair]).permutation(study.n_units)
        rows = np.flatnonzero(np.isin(study.units, np.array_split(order, 2)[side]))
        scored = count_observed(study.Y[rows]) > 0
        # Scores count alike, also where the features are not scaled.
        Y = (study.Y * reciprocal(score_spread(study.Y)))[:, scored]
        return prepare(replace(study, Y=Y), rows, self.steps), scored

    def fit_prepared(self, penalty: float, half: tuple[Prepared, Mask]) -> _Half:
        """What a half selects at a penalty per row."""
        study, (prepared, scored) = self.study, half
        weights, largest = np.zeros((len(study.scores), len(study.features))), 0.0
        if scored.any():
            n_rows = len(prepared.study.Y)
            lambda1 = penalty * n_rows
            lambda2 = 0 if penalty == _SELECTS_NOTHING else self.ratio * lambda1
            model = Model(None, self.estimator(lambda1, lambda2))
            (pipeline,) = model.fit_each(prepared, [prepared.study.Y])
            weights[scored] = pipeline.feature_weights()
            largest = pipeline.estimator.lambda_max_ / n_rows
        weights[:, study.covariates] = 0
        columns = np.flatnonzero(weights.any(axis=0))
        return _Half(columns, weights[:, columns], largest)

    def fit_half(self, penalty: float, number: int) -> _Half:
        """Both steps, as one task."""
        return self.fit_prepared(penalty, self.prepare_half(number))


def _find_penalty(selector: _Selector, target: int, run: Callable[..., list[Any]]) -> float:
    """The penalty per row at which a few pilot halves select about `target` features.

    The search comes down from the sparse end, where fits are cheap, and then bisects.
    """
    prepared = run(selector.prepare_half, range(_PILOTS))

    def pilots(penalty: float) -> list[_Half]:
        return run(partial(selector.fit_prepared, penalty), prepared)

    sparse, dense = max(half.largest_penalty for half in pilots(_SELECTS_NOTHING)), 0.0
    for _ in range(_SEARCH_STEPS):
        penalty = np.sqrt(sparse * dense) if dense else _STEP_DOWN * sparse
        selected = np.mean([len(half.columns) for half in pilots(penalty)])
        if abs(selected - target) <= _CLOSE * target:
            return penalty
        sparse, dense = (penalty, dense) if selected < target else (sparse, penalty)
    return sparse


def _table(study: Study, halves: list[_Half], threshold: float) -> pd.DataFrame:
    counts = np.zeros(len(study.features))
    weights, signs = np.zeros((2, len(study.scores), len(study.features)))
    for half in halves:
        counts[half.columns] += 1
        weights[:, half.columns] += half.weights
        signs[:, half.columns] += np.sign(half.weights)
    weights, signs = weights / np.maximum(counts, 1), signs / np.maximum(counts, 1)
    columns = {
        "feature": study.features,
        "frequency": counts / len(halves),
        "stable": counts / len(halves) >= threshold,
        "importance": np.linalg.norm(weights, axis=0),
    }
    columns |= score_columns("weight", weights, study.scores)
    columns |= score_columns("sign", signs, study.scores)
    return rank_features(columns, study.covariates, ["frequency", "importance"])
