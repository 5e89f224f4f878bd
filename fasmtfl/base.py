"""What every estimator shares: checked inputs, missing scores and scikit-learn's conventions."""

import os
from dataclasses import dataclass
from functools import cache
from numbers import Integral, Real
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, MultiOutputMixin, RegressorMixin
from sklearn.metrics import r2_score
from sklearn.utils import assert_all_finite, check_array
from sklearn.utils.validation import check_is_fitted, validate_data

Floats = NDArray[np.float64]
Indices = NDArray[np.intp]
Features = NDArray[np.float64] | NDArray[np.float32]

_FEATURE_TYPES = (np.float64, np.float32)


@dataclass(frozen=True)
class Training:
    """Checked training data. The arrays may be the caller's own: never write to them."""

    X: Features  # (rows, columns), in any memory order
    Y: Floats  # (rows, scores); NaN is a missing score
    weights: Floats | None
    covariates: Indices  # columns of X


def check_number(name: str, value: Any, low: float = 0, high: float = np.inf) -> float:
    """A finite number from `low` to `high`."""
    if not isinstance(value, Real) or not low <= float(value) <= high or value == np.inf:
        bounds = f"of at least {low:g}" if high == np.inf else f"from {low:g} to {high:g}"
        raise ValueError(f"{name} must be a finite number {bounds}, got {value!r}.")
    return float(value)


def check_count(name: str, value: Any, low: int = 1) -> int:
    """A whole number of at least `low`."""
    if not isinstance(value, Integral) or int(value) < low:
        raise ValueError(f"{name} must be a whole number of at least {low}, got {value!r}.")
    return int(value)


def check_choice(name: str, value: Any, choices: tuple[str, ...]) -> str:
    """One of `choices`."""
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}; got {value!r}.")
    return value


@cache
def physical_memory() -> float:
    """The machine's memory in bytes, or infinity where the system does not say."""
    if not hasattr(os, "sysconf"):
        return np.inf
    return float(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))


def require_memory(n_bytes: float, job: str, remedy: str) -> None:
    """Refuse a job that cannot fit in memory, before anything is allocated for it."""
    if n_bytes > physical_memory():
        raise MemoryError(
            f"{job} needs {n_bytes / 2**30:,.0f} GiB, and this machine has "
            f"{physical_memory() / 2**30:,.0f} GiB. {remedy}"
        )


def check_same_rows(**inputs: Any) -> None:
    """Refuse pandas inputs whose row labels show that position would pair them wrongly."""
    labelled = [(n, v.index) for n, v in inputs.items() if isinstance(v, pd.DataFrame | pd.Series)]
    for position, (name, index) in enumerate(labelled):
        for other_name, other in labelled[:position]:
            if len(index) != len(other) or index.equals(other):
                continue
            numbered = pd.RangeIndex(len(index))
            unlabelled = index.equals(numbered) or other.equals(numbered)
            if not unlabelled or set(index) == set(other):
                raise ValueError(
                    f"{other_name} and {name} label their rows differently or in another order. "
                    f"Align them first, for example with {name}.loc[{other_name}.index]."
                )


def check_features(X: ArrayLike) -> Features:
    """X as a dense float matrix, without a copy where it is one. Values are not inspected."""
    values = X.to_numpy() if isinstance(X, pd.DataFrame) else X
    # check_array costs more than a small fit.
    plain = type(values) is np.ndarray and values.dtype in _FEATURE_TYPES
    if plain and values.ndim == 2 and values.size and values.flags.aligned:  # type: ignore[union-attr]
        return values  # type: ignore[return-value]
    checked = check_array(X, dtype=_FEATURE_TYPES, ensure_all_finite=False, input_name="X")
    return np.require(checked, requirements=["ALIGNED", "ENSUREARRAY"])


def check_scores(y: ArrayLike | None, n_rows: int) -> Floats:
    """The scores as a (rows, scores) matrix, in which NaN is a missing score."""
    if y is None:
        raise ValueError("This estimator requires y to be passed, but the target y is None.")
    if type(y) is np.ndarray and y.dtype == np.float64 and y.ndim in (1, 2) and y.size:
        Y = y
    else:
        Y = check_array(
            y, dtype=np.float64, ensure_2d=False, ensure_all_finite=False, input_name="y"
        )
    if len(Y) != n_rows:
        raise ValueError(
            f"X has {n_rows} rows but y has {len(Y)}: inconsistent numbers of samples."
        )
    Y = Y.reshape(n_rows, -1)
    if np.count_nonzero(np.isinf(Y)):
        raise ValueError(f"Score {_first_score(y, np.isinf(Y).any(axis=0))} contains infinity.")
    return Y


def check_weights(sample_weight: ArrayLike | None, n_rows: int) -> Floats | None:
    """Non-negative weights, one per row."""
    if sample_weight is None:
        return None
    if isinstance(sample_weight, Real):
        sample_weight = np.full(n_rows, sample_weight)
    weights = check_array(
        sample_weight, dtype=np.float64, order="C", ensure_2d=False, input_name="sample_weight"
    )
    if weights.shape != (n_rows,):
        raise ValueError(f"sample_weight has shape {weights.shape}, but there are {n_rows} rows.")
    if weights.min() < 0:
        raise ValueError("Negative values in sample_weight are not allowed.")
    if not weights.any():
        raise ValueError("Sample weights must contain at least one non-zero number.")
    return weights


def require_observed(y: ArrayLike, Y: Floats, weights: Floats | None = None) -> None:
    """Refuse a score that no row gives a value."""
    missing = np.isnan(Y if weights is None else Y[weights > 0])
    if np.count_nonzero(missing[0]) and (empty := missing.all(axis=0)).any():
        raise ValueError(f"Score {_first_score(y, empty)} has no values: all of them are NaN.")


def _first_score(y: ArrayLike, flagged: ArrayLike) -> str:
    position = int(np.argmax(flagged))
    return repr(y.columns[position] if isinstance(y, pd.DataFrame) else position)


def covariate_columns(covariates: Any, names: ArrayLike | None, n_columns: int) -> Indices:
    """Positions of the columns that `covariates` lists by name or index."""
    if covariates is None:
        return np.empty(0, dtype=np.intp)
    by_name = {} if names is None else {name: j for j, name in enumerate(np.asarray(names))}
    columns = []
    listed: Any = [covariates] if isinstance(covariates, str | Integral) else covariates
    for column in listed:
        is_index = isinstance(column, Integral) and not isinstance(column, bool)
        if is_index and -n_columns <= int(column) < n_columns:
            columns.append(int(column) % n_columns)
        elif isinstance(column, str) and column in by_name:
            columns.append(by_name[column])
        else:
            hint = " (X has no column names)" if isinstance(column, str) and not by_name else ""
            raise ValueError(
                f"Covariate {column!r} is not one of the {n_columns} columns of X{hint}."
            )
    return np.unique(np.array(columns, dtype=np.intp))


class ScoreRegressor(MultiOutputMixin, RegressorMixin, BaseEstimator):
    """Base of the estimators. Fitting sets `n_scores_`, `score_names_` and `flat_scores_`."""

    def _check_training(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
        *,
        check_finite: bool = True,
    ) -> Training:
        """Check the arguments of `fit`, and record the names and shapes that they have."""
        check_same_rows(X=X, y=y, sample_weight=sample_weight, groups=groups)
        values = check_features(X)
        Y = check_scores(y, len(values))
        weights = check_weights(sample_weight, len(values))
        require_observed(y, Y, weights)
        if check_finite:
            assert_all_finite(values, input_name="X")
        if type(X) is np.ndarray:
            self.__dict__.pop("feature_names_in_", None)
        else:
            validate_data(self, X, y, skip_check_array=True)
        self.n_features_in_ = values.shape[1]
        self.n_scores_ = Y.shape[1]
        self.flat_scores_ = (y.ndim if hasattr(y, "ndim") else np.asarray(y).ndim) == 1
        self.score_names_ = [str(name) for name in y] if isinstance(y, pd.DataFrame) else None
        if isinstance(y, pd.Series) and y.name is not None:
            self.score_names_ = [str(y.name)]
        covariates = covariate_columns(
            getattr(self, "covariates", None),
            getattr(self, "feature_names_in_", None),
            values.shape[1],
        )
        return Training(values, Y, weights, covariates)

    def _check_new_rows(self, X: ArrayLike, *, check_finite: bool = True) -> Features:
        """Check the argument of `predict` against the training columns."""
        check_is_fitted(self)
        if isinstance(X, pd.DataFrame):
            # Wrong names explain more than whatever the values then fail on.
            validate_data(self, X, reset=False, skip_check_array=True)
            values = check_features(X)
        else:
            values = check_features(X)
            validate_data(self, X, reset=False, skip_check_array=True)
        if check_finite:
            assert_all_finite(values, input_name="X")
        return values

    def _like_y(self, per_score: Floats, axis: int = -1) -> Any:
        """Drop the scores' axis if the model was fitted on a 1-D y."""
        return per_score.take(0, axis=axis) if self.flat_scores_ else per_score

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
