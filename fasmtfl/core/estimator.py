"""The base of every estimator: scikit-learn's conventions, with missing scores and groups."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from typing import Annotated, Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, MultiOutputMixin, RegressorMixin, clone
from sklearn.metrics import r2_score
from sklearn.utils import Tags, assert_all_finite
from sklearn.utils.validation import check_is_fitted, validate_data

from fasmtfl.core.arrays import Features, Floats, Indices
from fasmtfl.core.checks import check_features, check_same_rows, check_scores, check_weights
from fasmtfl.core.forms import Function
from fasmtfl.core.parallel import checkpoint, single_threaded_blas
from fasmtfl.core.shared import Shared
from fasmtfl.core.stored import Key, Stored
from fasmtfl.core.training import Training, check_training, score_names


class ScoreRegressor(MultiOutputMixin, RegressorMixin, BaseEstimator, Stored, ABC):
    """Predicts several scores from the columns of X, some of which may be covariates.

    In a `Key`, the axis "y" is that of the scores, which a fit on a 1-D y leaves out.
    """

    n_features_in_: Annotated[int, Key("n_columns", counts="columns")]
    n_scores_: Annotated[int, Key("n_scores", counts="scores")]
    flat_scores_: Annotated[bool, Key("flat")]
    feature_names_in_: Annotated[NDArray[np.object_], Key("column_names", "columns", optional=True)]
    score_names_: Annotated[list[str] | None, Key("score_names", "scores")]
    covariate_columns_: Annotated[Indices, Key("covariates", "covariates", indexes="columns")]
    converged_: Annotated[bool, Key("converged")]  # every fit sets it last

    @abstractmethod
    def fit(self, X: ArrayLike, y: ArrayLike, *, groups: ArrayLike | None = None) -> Self:
        """Fit to X (rows, columns) and y (rows, scores), in which NaN is a missing score."""

    @abstractmethod
    def predict_checked(self, X: Features) -> Floats:
        """(rows, scores) predictions for an array that `predict` would accept."""

    @abstractmethod
    def feature_weights(self) -> Floats | None:
        """(scores, columns) standardised weights, or a curved model's mean slopes; or None."""

    def linear_part(self) -> "ScoreRegressor":
        """The estimator that `tuned_settings` describes."""
        return self

    def tuned_settings(self) -> dict[str, Any]:
        """What the fit chose, each as one value or as one for each score."""
        return {}

    def fit_each(
        self, X: ArrayLike, ys: Iterable[ArrayLike], groups: ArrayLike | None = None
    ) -> Iterator[Self]:
        """Yield a fitted clone for each y. Subclasses share the work that depends on X alone."""
        for y in ys:
            checkpoint()
            yield clone(self).fit(X, y, groups=groups)

    def predict(self, X: ArrayLike) -> Floats:
        """Predicted scores: (rows, scores), or (rows,) after a fit on a 1-D y."""
        values = self._check_new_rows(X)
        with single_threaded_blas:
            return self._like_y(self.predict_checked(values))

    def score(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """R squared over each score's observed rows, averaged over scores with two or more."""
        check_same_rows(X=X, y=y, sample_weight=sample_weight)
        predicted = self.predict(X)
        predicted = predicted.reshape(len(predicted), -1)
        Y = check_scores(y, len(predicted))
        if Y.shape != predicted.shape:
            raise ValueError(f"y has {Y.shape[1]} scores, but the model has {predicted.shape[1]}.")
        weights = check_weights(sample_weight, len(Y))
        weights = np.ones(len(Y)) if weights is None else weights
        values = [
            r2_score(Y[rows, k], predicted[rows, k], sample_weight=weights[rows])
            for k, rows in enumerate(~np.isnan(Y.T) & (weights > 0))
            if rows.sum() > 1
        ]
        if not values:
            raise ValueError("R squared needs a score with at least two observed values.")
        return float(np.mean(values))

    def __sklearn_is_fitted__(self) -> bool:
        return "converged_" in vars(self)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _start_fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        covariates: Any = None,
        groups: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
    ) -> Training:
        """Check the arguments of `fit`, forget any earlier fit, and record names and shapes."""
        data = check_training(X, y, covariates, groups, sample_weight)
        for name in [name for name in vars(self) if name.endswith("_")]:
            delattr(self, name)
        if type(X) is not np.ndarray:
            validate_data(self, X, y, skip_check_array=True)
        self._record_shapes(data, score_names(y), flat=np.asarray(y).ndim == 1)
        return data

    def _record_shapes(self, data: Training, names: list[str] | None, flat: bool) -> None:
        self.n_features_in_, self.covariate_columns_ = data.X.shape[1], data.covariates
        self.n_scores_, self.score_names_, self.flat_scores_ = data.Y.shape[1], names, flat

    def _check_new_rows(self, X: ArrayLike) -> Features:
        """Check the argument of `predict` against the training columns."""
        check_is_fitted(self)
        if isinstance(X, pd.DataFrame):
            # Wrong names explain more than whatever the values then fail on.
            validate_data(self, X, reset=False, skip_check_array=True)
            values = check_features(X)
        else:
            values = check_features(X)
            validate_data(self, X, reset=False, skip_check_array=True)
        self._refuse_values(values)
        return values

    def _refuse_values(self, X: Features) -> None:
        assert_all_finite(X, input_name="X")

    def _like_y(self, per_score: NDArray[Any], axis: int = -1) -> Any:
        """Drop the scores' axis if the model was fitted on a 1-D y."""
        return per_score.take(0, axis=axis) if self.flat_scores_ else per_score


class TunedRegressor(ScoreRegressor):
    """An estimator that cross-validates as it fits, and so has out-of-fold predictions to give."""

    def fit(self, X: ArrayLike, y: ArrayLike, groups: ArrayLike | None = None) -> Self:
        """Tune and fit. NaN in y is a missing score; rows of one group share a fold."""
        self.fit_out_of_fold(X, y, groups)
        return self

    def fit_out_of_fold(
        self, X: ArrayLike, y: ArrayLike, groups: ArrayLike | None = None
    ) -> Floats:
        """Fit, and return the folds' (rows, scores) predictions at the chosen settings."""
        return self.fit_sharing(X, y, groups, Shared())

    @abstractmethod
    def fit_sharing(
        self, X: ArrayLike, y: ArrayLike, groups: ArrayLike | None, shared: Shared
    ) -> Floats:
        """`fit_out_of_fold`, without any work that another estimator has left in `shared`."""


class FunctionRegressor(ScoreRegressor):
    """An estimator whose fit is one `Function`."""

    function_: Annotated[Function, Key("function")]
    feature_weights_: Annotated[Floats | None, Key("standardized_coef", "scores columns")]

    def predict_checked(self, X: Features) -> Floats:
        return self.function_.predict(X)

    def feature_weights(self) -> Floats | None:
        return self.feature_weights_

    @property
    def intercept_(self) -> Any:
        """(scores,)"""
        return self._like_y(self.function_.linear.intercept)

    @property
    def coef_(self) -> Floats:
        """(scores, columns) weights in the original units."""
        self._require_linear()
        return self._like_y(self.function_.linear.coef, axis=0)

    @property
    def standardized_coef_(self) -> Floats:
        """`coef_` in standard deviations of the score per standard deviation of the column."""
        return self._like_y(self._require_linear(), axis=0)

    def _require_linear(self) -> Floats:
        if self.feature_weights_ is None or self.function_.expansion is not None:
            raise AttributeError("This model is not linear in the features, so it has no weights.")
        return self.feature_weights_
