"""A weighted average of sparse linear models and kernel models."""

from collections.abc import Mapping
from typing import Annotated, Any

import numpy as np
from numpy.typing import ArrayLike

from fasmtfl.blend.parts import Part, Validation
from fasmtfl.blend.ranks import Ranking
from fasmtfl.blend.rbf import fit_rbf, fit_selected
from fasmtfl.blend.ridge import fit_ridges
from fasmtfl.blend.weights import stacking_weights
from fasmtfl.core.arrays import Features, Floats, Mask
from fasmtfl.core.columns import Columns
from fasmtfl.core.estimator import TunedRegressor
from fasmtfl.core.forms import Function, LinearForm, standardize_coef
from fasmtfl.core.moments import column_moments
from fasmtfl.core.parallel import single_threaded_blas
from fasmtfl.core.scores import AdjustedScores, score_spread
from fasmtfl.core.shared import Shared
from fasmtfl.core.stored import Key
from fasmtfl.fas.estimators import FASMTFLCV
from fasmtfl.fas.params import NO_GRAPH_OR_RIDGE, check_fas_params
from fasmtfl.fas.tuner import Tuner
from fasmtfl.kernel.data import KernelData


class BlendCV(TunedRegressor, kind="BlendCV"):
    """Tuned FAS-MTFL and seven other models, averaged with weights learned for each score.

    Sparse models win on focal signal, ridge on diffuse signal, ranks on skewed features and
    kernels on a curved response. All are tuned on the same folds. Their out-of-fold errors give
    non-negative weights, which are shrunk towards equal.

    Parameters
    ----------
    covariates : names or positions of columns of X
        Every part fits them linearly, without a penalty.
    graph : "correlation", "partial" or a signed adjacency matrix over the columns of X
    standardize : bool
        Whether to scale the features; False suits voxels.
    fas_params : dict, optional
        Further parameters of the `FASMTFLCV` part, such as `penalty`, `threshold` or a grid.
    cv : a number of folds, a splitter or a list of (train, test)
    n_jobs : int or None
        Threads; they do not change the result.

    Attributes
    ----------
    components_ : the parts' names
        `fas`; `lasso` and `ridge`, for each score alone; `shared_ridge`; `selected_rbf` and
        `selected_rvm`, kernel ridge and the joint RVM on the features that `fas` selects;
        `rank_mtfl` and `rank_rbf`, on the features' ranks.
    weights_ : (scores, components); each row sums to 1
    linear_ : the fitted `FASMTFLCV`, which is the `fas` part
    feature_weights_ : (scores, columns) the blend's mean slopes over the training rows, in sd of
        score per sd of the column or of its ranks
    parts_, ranking_ : what prediction needs. They hold no subject's row.
    converged_ : whether every fit behind the parts did
    """

    components_: Annotated[list[str], Key("part_names", "parts")]
    parts_: Annotated[list[Function], Key("parts", "parts")]
    reads_ranks_: Annotated[Mask, Key("reads_ranks", "parts")]
    weights_: Annotated[Floats, Key("weights", "y parts")]
    feature_weights_: Annotated[Floats, Key("standardized_coef", "scores columns")]
    ranking_: Annotated[Ranking, Key("ranking")]
    linear_: Annotated[FASMTFLCV, Key("linear")]

    def __init__(
        self,
        *,
        covariates: Any = None,
        graph: Any = "correlation",
        standardize: bool = True,
        fas_params: Mapping[str, Any] | None = None,
        cv: Any = 5,
        n_jobs: int | None = None,
    ) -> None:
        self.covariates = covariates
        self.graph = graph
        self.standardize = standardize
        self.fas_params = fas_params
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
        fas_params = check_fas_params(self.fas_params)
        training = self._start_fit(X, y, self.covariates, groups)
        data = KernelData.of(training, self.standardize)
        folds = Tuner.of(shared, training, self.cv, self.n_jobs).folds
        with single_threaded_blas:
            scores = AdjustedScores(training.Y, data.design)
            validation = Validation(data, scores, folds, training.units, self.n_jobs)
            self.ranking_ = Ranking.fit(training.X, data.features.index, training.n_units)
            ranks = self.ranking_.apply(training.X)
            on_values = self._fit_values(validation, fas_params, shared)
            on_ranks = self._fit_ranks(validation, ranks)
            named = on_values | on_ranks
            parts = list(named.values())
            weights = stacking_weights(*validation.part_errors(parts))
            slopes = [
                *_slopes(on_values, training.X, scores.Y),
                *_slopes(on_ranks, ranks, scores.Y),
            ]
        self.feature_weights_ = np.einsum("kp,pkj->kj", weights, slopes)
        self.components_, self.parts_ = list(named), [part.function for part in parts]
        self.reads_ranks_ = np.array([name not in on_values for name in named])
        self.weights_ = self._like_y(weights, axis=0)
        self.converged_ = all(part.converged for part in parts)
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
        return np.stack([part.predict(ranks if ranked else X) for part, ranked in parts], axis=-1)

    def _sparse_model(self, validation: Validation, **params: Any) -> FASMTFLCV:
        covariates = self.covariate_columns_.tolist() or None
        return FASMTFLCV(
            covariates=covariates, cv=len(validation.folds), n_jobs=self.n_jobs, **params
        )

    def _fit_values(
        self, validation: Validation, params: dict[str, Any], shared: Shared
    ) -> dict[str, Part]:
        """The parts that read the features as they are."""
        X, Y = validation.data.features.X, validation.scores.Y
        model = self._sparse_model(
            validation, graph=self.graph, standardize=self.standardize, **params
        )
        self.linear_, folds = model, model.fit_folds(X, Y, None, shared)
        fas = Part(self.linear_.function_, folds.predictions, self.linear_.converged_)
        ridge, shared_ridge = fit_ridges(validation, shared)
        whole = np.linalg.norm(self.linear_.standardized_coef_, axis=0)
        selected_rbf, selected_rvm = fit_selected(validation, np.vstack([folds.importances, whole]))
        return {
            "fas": fas,
            "lasso": self._fit_lassos(validation, fas, shared),
            "ridge": ridge,
            "shared_ridge": shared_ridge,
            "selected_rbf": selected_rbf,
            "selected_rvm": selected_rvm,
        }

    def _fit_lassos(self, validation: Validation, fas: Part, shared: Shared) -> Part:
        """A score with too few values to tune a lasso of its own keeps the joint model."""
        X, Y = validation.data.features.X, validation.scores.Y
        coef, intercept = fas.function.linear.coef.copy(), fas.function.linear.intercept.copy()
        held_out, converged = fas.held_out.copy(), True
        tunable = np.flatnonzero((~np.isnan(Y + held_out)).any(axis=0))
        lasso = self._sparse_model(validation, standardize=self.standardize, **NO_GRAPH_OR_RIDGE)
        for k in tunable:
            folds = lasso.fit_folds(X, Y[:, k], None, shared)
            coef[k], intercept[k] = lasso.coef_, lasso.intercept_
            held_out[:, k] = folds.predictions[:, 0]
            converged &= lasso.converged_
        return Part(Function(LinearForm(coef, intercept)), held_out, converged)

    def _fit_ranks(self, validation: Validation, ranks: Features) -> dict[str, Part]:
        """The parts that read ranks. These stay unscaled: a column of mostly ties counts less."""
        features, Y = validation.data.features, validation.scores.Y
        spread = score_spread(Y)
        unit = np.where(spread, spread, 1)
        model = self._sparse_model(validation, standardize=False, **NO_GRAPH_OR_RIDGE)
        folds = model.set_params(cv=validation.folds).fit_folds(ranks, Y / unit, None, Shared())
        form = LinearForm(model.coef_ * unit[:, None], model.intercept_ * unit)
        moments = column_moments(ranks)
        centred = Columns.centred(ranks, moments, standardize=False).take(features.index)
        return {
            "rank_mtfl": Part(Function(form), folds.predictions * unit, model.converged_),
            "rank_rbf": fit_rbf(validation, centred, moments.spread),
        }


def _slopes(parts: dict[str, Part], X: Features, Y: Floats) -> list[Floats]:
    """Each part's standardised mean slopes in the columns that it reads."""
    spreads = column_moments(X).spread, score_spread(Y)
    return [standardize_coef(part.function.mean_slopes(X), *spreads) for part in parts.values()]
