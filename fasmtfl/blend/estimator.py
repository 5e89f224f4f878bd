"""A weighted average of FAS-MTFL and kernel models."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Annotated, Any

import numpy as np
from numpy.typing import ArrayLike

from fasmtfl.blend.landmarks import PERSONS, people_of
from fasmtfl.blend.metric import Metric
from fasmtfl.blend.metric_ridge import fit_metric_ridge
from fasmtfl.blend.parts import Part, PartInputs, View, prediction_limits
from fasmtfl.blend.rbf import fit_rbf
from fasmtfl.blend.ridge import fit_linear_ridge
from fasmtfl.blend.weights import stacking_weights
from fasmtfl.core.arrays import Features, Floats, Mask
from fasmtfl.core.checks import check_choice
from fasmtfl.core.columns import Columns
from fasmtfl.core.estimator import TunedRegressor
from fasmtfl.core.forms import Function, standardize_coef
from fasmtfl.core.moments import column_moments
from fasmtfl.core.parallel import single_threaded_blas
from fasmtfl.core.ranks import Ranking
from fasmtfl.core.scores import AdjustedScores, score_spread
from fasmtfl.core.shared import Shared
from fasmtfl.core.stored import Key
from fasmtfl.fas.estimators import FASMTFLCV
from fasmtfl.fas.params import check_fas_params
from fasmtfl.fas.tuner import Tuner
from fasmtfl.graph import resolve_graph
from fasmtfl.kernel.data import KernelData

# With their weights before any evidence. The linear parts have less, as the kernels can be linear.
COMPONENTS = {"fas": 1, "shared_ridge": 1, "metric": 2, "rank_metric": 2, "rank_rbf": 2}
METRIC_COMPONENTS = ("metric", "rank_metric")


class BlendCV(TunedRegressor, kind="BlendCV"):
    """Tuned FAS-MTFL, ridge and three kernel models, averaged with weights learned for each score.

    A sparse model wins on focal signal, ridge on diffuse signal, ranks on skewed features, and a
    kernel whose metric is learned on a strong or curved response. All are tuned on the same folds.
    Their out-of-fold errors give non-negative weights, which are shrunk towards fixed ones.

    Parameters
    ----------
    covariates : names or positions of columns of X
        Every part fits them linearly, without a penalty.
    graph : "correlation", "partial", "bilateral" or a signed adjacency matrix over the columns of X
    standardize : bool
        Whether to scale the features; False suits voxels.
    fas_params : dict, optional
        Further parameters of the `FASMTFLCV` part, such as `penalty`, `threshold` or a grid.
    components : names of parts, optional
        By default all: `fas`; `shared_ridge`; `metric` and `rank_metric`, kernel ridge in a metric
        that is learned from the features' values or ranks; and `rank_rbf`, RBF ridge on the ranks.
    cv : a number of folds, a splitter or a list of (train, test)
    n_jobs : int or None
        Threads; they do not change the result.

    Attributes
    ----------
    components_ : the parts' names
    weights_ : (scores, components); each row sums to 1
    linear_ : the fitted `FASMTFLCV`, which is the `fas` part
    feature_weights_ : (scores, columns) the blend's mean slopes over the training rows, in sd of
        score per sd of the column or of its ranks
    metric_ : what the heavier of the two metric parts learned; None without either
    parts_, ranking_, limits_ : what prediction needs. They hold no subject's row.
    converged_ : whether `linear_` did
    """

    components_: Annotated[list[str], Key("part_names", "parts")]
    parts_: Annotated[list[Function], Key("parts", "parts")]
    reads_ranks_: Annotated[Mask, Key("reads_ranks", "parts")]
    weights_: Annotated[Floats, Key("weights", "y parts")]
    feature_weights_: Annotated[Floats, Key("standardized_coef", "scores columns")]
    limits_: Annotated[Floats | None, Key("limits", "two scores")]  # None from format version 1
    ranking_: Annotated[Ranking, Key("ranking")]
    linear_: Annotated[FASMTFLCV, Key("linear")]
    metric_: Annotated[Metric | None, Key("metric")]

    def __init__(
        self,
        *,
        covariates: Any = None,
        graph: Any = "correlation",
        standardize: bool = True,
        fas_params: Mapping[str, Any] | None = None,
        components: Sequence[str] | None = None,
        cv: Any = 5,
        n_jobs: int | None = None,
    ) -> None:
        self.covariates = covariates
        self.graph = graph
        self.standardize = standardize
        self.fas_params = fas_params
        self.components = components
        self.cv = cv
        self.n_jobs = n_jobs

    def linear_part(self) -> FASMTFLCV:
        return self.linear_

    def feature_weights(self) -> Floats | None:
        return self.feature_weights_

    def tuned_settings(self) -> dict[str, Any]:
        return self.linear_.tuned_settings()

    def fit_sharing(
        self, X: ArrayLike, y: ArrayLike, groups: ArrayLike | None, shared: Shared
    ) -> Floats:
        return np.vecdot(self._fit_parts(X, y, groups, shared), self.weights_)

    def fit_parts(self, X: ArrayLike, y: ArrayLike, groups: ArrayLike | None = None) -> Floats:
        """Fit, and return the folds' predictions by each part, as (rows, scores, components)."""
        return self._fit_parts(X, y, groups, Shared())

    def _fit_parts(
        self, X: ArrayLike, y: ArrayLike, groups: ArrayLike | None, shared: Shared
    ) -> Floats:
        names, fas_params = _check_components(self.components), check_fas_params(self.fas_params)
        training = self._start_fit(X, y, self.covariates, groups)
        data = KernelData.of(training, self.standardize)
        folds = Tuner.of(shared, training, self.cv, self.n_jobs).folds
        with single_threaded_blas:
            scores = AdjustedScores(training.Y, data.design)
            persons = shared.get(PERSONS, partial(np.arange, len(training.Y)))
            people = people_of(data.features, training.units, persons)
            inputs = PartInputs(data, scores, folds, training.units, people, self.n_jobs)
            fas, linear_weights = self._fit_linear(inputs, fas_params, shared)
            self.ranking_ = Ranking.fit(training.X, data.features.index, inputs.n_people)
            values, ranks = View(data.features, data.spread), _ranks(self.ranking_, training.X)
            fits: dict[str, Callable[[], Part]] = {
                "fas": lambda: fas,
                "shared_ridge": partial(fit_linear_ridge, inputs, shared),
                "metric": partial(fit_metric_ridge, inputs, values, linear_weights),
                "rank_metric": partial(fit_metric_ridge, inputs, ranks),
                "rank_rbf": partial(fit_rbf, inputs, ranks),
            }
            # Blends of other components, fitted to the same scores, have these parts in common.
            key = training.Y.tobytes(), self.standardize, fas.held_out.tobytes()
            made = shared.get(("blend parts", key), Shared)
            self.limits_ = prediction_limits(training.Y)
            parts = [made.get(name, fits[name]).within(self.limits_) for name in names]
            self.reads_ranks_ = np.array([name.startswith("rank_") for name in names])
            prior = np.array([COMPONENTS[name] for name in names], dtype=np.float64)
            weights = stacking_weights(*inputs.part_errors(parts), prior)
            slopes = [
                _slopes(part, ranks if ranked else values, training.Y)
                for part, ranked in zip(parts, self.reads_ranks_, strict=True)
            ]
        self.feature_weights_ = np.einsum("kp,pkj->kj", weights, slopes)
        self.components_, self.parts_ = names, [part.function for part in parts]
        self.weights_ = self._like_y(weights, axis=0)
        heaviest_first = (parts[number] for number in np.argsort(-weights.sum(axis=0)))
        self.metric_ = next((part.metric for part in heaviest_first if part.metric), None)
        self.converged_ = self.linear_.converged_
        return np.stack([part.held_out for part in parts], axis=-1)

    def predict_checked(self, X: Features) -> Floats:
        return np.vecdot(self._predict_parts(X), self.weights_)

    def predict_parts(self, X: ArrayLike) -> Floats:
        """Each part's predictions, as (rows, scores, components)."""
        values = self._check_new_rows(X)
        with single_threaded_blas:
            return self._predict_parts(values)

    def _predict_parts(self, X: Features) -> Floats:
        ranks, parts = self.ranking_.apply(X), zip(self.parts_, self.reads_ranks_, strict=True)
        found = np.stack([part.predict(ranks if ranked else X) for part, ranked in parts], axis=-1)
        return found if self.limits_ is None else found.clip(*self.limits_[..., None])

    def _fit_linear(
        self, inputs: PartInputs, params: dict[str, Any], shared: Shared
    ) -> tuple[Part, Floats]:
        """The `fas` part, and its standardised weights in each fold and then on all rows."""
        self.linear_ = model = FASMTFLCV(
            covariates=self.covariate_columns_.tolist() or None,
            graph=resolve_graph(self.graph, getattr(self, "feature_names_in_", None)),
            standardize=self.standardize,
            cv=len(inputs.folds),
            n_jobs=self.n_jobs,
            **params,
        )
        folds = model.fit_folds(inputs.data.features.X, inputs.scores.Y, None, shared)
        return Part(model.function_, folds.predictions), np.vstack(
            [folds.weights, [model.standardized_coef_]]
        )


def _check_components(components: Sequence[str] | None) -> list[str]:
    if components is None:
        return list(COMPONENTS)
    listed = np.atleast_1d(np.asarray(components, dtype=object))
    if not (
        chosen := {check_choice("Each of components", name, (*COMPONENTS,)) for name in listed}
    ):
        raise ValueError(f"components is empty; choose from {', '.join(COMPONENTS)}.")
    return [name for name in COMPONENTS if name in chosen]


def _ranks(ranking: Ranking, X: Features) -> View:
    """Ranks stay unscaled, so that a column of mostly ties counts less."""
    ranks = ranking.apply(X)
    moments = column_moments(ranks)
    centred = Columns.centred(ranks, moments, standardize=False)
    return View(centred.take(ranking.columns), moments.spread)


def _slopes(part: Part, view: View, Y: Floats) -> Floats:
    """A part's standardised mean slopes in the columns that it reads."""
    slopes = part.function.mean_slopes(view.features.X)
    return standardize_coef(slopes, view.spread, score_spread(Y))
