"""Checks of what users pass: numbers, choices, features, scores and weights."""

from numbers import Integral, Real
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.utils import check_array, check_random_state

from fasmtfl.core.arrays import Features, Floats
from fasmtfl.core.memory import require_memory

_FEATURE_TYPES = (np.float64, np.float32)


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


def check_flag(name: str, value: Any) -> bool:
    """True or False."""
    if not isinstance(value, bool | np.bool_):
        raise ValueError(f"{name} must be True or False, got {value!r}.")
    return bool(value)


def check_choice(name: str, value: Any, choices: tuple[str, ...]) -> str:
    """One of `choices`."""
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}; got {value!r}.")
    return value


def check_level(level: Any) -> float:
    """A probability strictly between 0 and 1."""
    if not isinstance(level, Real) or not 0 < float(level) < 1:
        raise ValueError(f"level must lie between 0 and 1, such as 0.9; got {level!r}.")
    return float(level)


def check_seed(random_state: Any) -> int:
    """One seed from a number, a `RandomState` or None, so that every task can derive its own."""
    if isinstance(random_state, Integral):
        return check_count("random_state", random_state, 0)
    return int(check_random_state(random_state).randint(2**31))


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
    if sparse.issparse(X):
        X = _dense(X)
    checked = check_array(X, dtype=_FEATURE_TYPES, ensure_all_finite=False, input_name="X")
    return np.require(checked, requirements=["ALIGNED", "ENSUREARRAY"])


def _dense(matrix: Any) -> Features:
    """Solvers find the zeros of wide data themselves, and gain nothing from being given them."""
    matrix = check_array(matrix, "csr", dtype=_FEATURE_TYPES, ensure_all_finite=False)
    n_bytes = matrix.dtype.itemsize * matrix.shape[0] * matrix.shape[1]
    require_memory(n_bytes, "A dense copy of the sparse X", "Use fewer rows or columns.")
    return matrix.toarray()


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
