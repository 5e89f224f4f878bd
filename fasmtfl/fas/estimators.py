"""The scikit-learn estimators for FAS-MTFL."""

import warnings
from collections.abc import Callable, Iterable, Iterator
from functools import wraps
from typing import Annotated, Any, Self, TypeVar, cast

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.base import clone

from fasmtfl.core.arrays import Floats
from fasmtfl.core.checks import check_number
from fasmtfl.core.estimator import FunctionRegressor, TunedRegressor
from fasmtfl.core.forms import Function
from fasmtfl.core.parallel import single_threaded_blas
from fasmtfl.core.shared import Shared
from fasmtfl.core.stored import Key
from fasmtfl.core.training import Training
from fasmtfl.fas.fit import Fit, fit_at
from fasmtfl.fas.graph_terms import GraphSettings, no_terms
from fasmtfl.fas.grid import DEFAULT_FUSION, DEFAULT_LAMBDA1, PenaltyGrid, fusion_lambda2
from fasmtfl.fas.problem import Problem
from fasmtfl.fas.solve import MAX_ITER, Stopping, report_convergence
from fasmtfl.fas.training_set import is_wide
from fasmtfl.fas.training_sets import TrainingSets
from fasmtfl.fas.tuner import FoldFits, Tuner, Tuning
from fasmtfl.graph import adjacency, resolve_graph

_LARGEST_START = 100  # standardised weight; beyond it, the last fit was to data in other units

_Fit = TypeVar("_Fit", bound=Callable[..., Any])


class _SparseRegressor(FunctionRegressor):
    """What the fixed and the tuned estimator share."""

    penalty: str
    graph: Any
    threshold: float
    weighted: bool
    standardize: bool

    lambda1_: Annotated[float, Key("lambda1")]
    lambda2_: Annotated[float, Key("lambda2")]
    ridge_: Annotated[float, Key("ridge")]
    lambda_max_: Annotated[float, Key("lambda_max")]
    dual_gap_: Annotated[float, Key("dual_gap")]
    n_iter_: Annotated[int, Key("n_iter")]
    graph_: Annotated[sparse.csr_array, Key("graph", "columns columns")]
    graph_thinned_: Annotated[bool, Key("graph_thinned")]

    def tuned_settings(self) -> dict[str, Any]:
        return {"lambda1": self.lambda1_, "lambda2": self.lambda2_, "ridge": self.ridge_}

    def _graph_settings(self, thin: bool) -> GraphSettings:
        graph = resolve_graph(self.graph, getattr(self, "feature_names_in_", None))
        return GraphSettings.of(
            self.n_features_in_, self.penalty, graph, self.threshold, self.weighted, thin
        )

    def _keep(self, fit: Fit) -> None:
        self.lambda1_, self.lambda2_, self.ridge_ = fit.penalties
        self.function_, self.feature_weights_ = Function(fit.form), fit.standardized
        self.dual_gap_, self.n_iter_ = float(fit.gaps[0]), fit.n_iter
        self.graph_, self.graph_thinned_ = adjacency(fit.edges.rows), fit.edges.thinned
        self.lambda_max_ = fit.lambda_max


class FASMTFL(_SparseRegressor, kind="FASMTFL"):
    """Sparse multi-task regression with a graph over the features (Cao et al., Eq. 6).

    Minimises, over the weights W (features by scores) and an intercept per score,

        1/2 * (squared error over the observed cells of y)
        + lambda1 * sum_j ||W[j]|| + lambda2 * ||S W||_1 + ridge/2 * ||W||^2

    Parameters
    ----------
    lambda1 : float or None
        Selects features for all scores together. None is a tenth of `lambda_max_`.
    lambda2 : float or None
        Pulls linked features' weights together. None makes this term a tenth as strong as the
        last; 0 gives plain MTFL, the multi-task lasso.
    ridge : float
    penalty : "fused", "laplacian" or "lasso"
        S has a row per edge (Eq. 4), is the graph's Laplacian (Eq. 5), or is the identity.
    graph : "correlation", "partial", "bilateral" or a signed adjacency matrix over the columns of X
        "bilateral" links each region or voxel to its mirror image, by the columns' names.
    threshold : float
        Features are linked where their correlation's magnitude is above it.
    weighted : bool
        Whether edges keep their weights, or only their signs.
    thin : bool
        Whether a correlation graph of over 16 edges per feature, or 50,000 in all, keeps only each
        feature's 8 strongest. Columns that lie over about 8,000 apart are then not linked.
    covariates : names or positions of columns of X
        They are not penalised, and are outside the graph.
    standardize : bool
        Whether features and scores are z-scored for the fit, or only centred.
    tol : float
        The largest duality gap, as a share of half the centred scores' squared norm.
    max_iter : int
    warm_start : bool
        Whether to start from the last fit's coefficients. The optimum is the same.

    Attributes
    ----------
    coef_, intercept_ : (scores, columns) and (scores,), in original units
    standardized_coef_ : `coef_` in standard deviations of the score per one of the column
    dual_gap_ : a bound on the objective's excess, in the unit of `tol`; NaN if lambda1 and ridge
        are both zero
    converged_, n_iter_
    lambda1_, lambda2_, ridge_ : the penalties used
    lambda_max_ : the least lambda1 at which plain MTFL selects nothing
    graph_ : the symmetric sparse matrix of the edges used; empty if no graph was needed
    graph_thinned_ : whether `thin` may have left edges out
    """

    def __init__(
        self,
        lambda1: float | None = None,
        lambda2: float | None = None,
        *,
        ridge: float = 0,
        penalty: str = "fused",
        graph: Any = "correlation",
        threshold: float = 0.5,
        weighted: bool = True,
        thin: bool = False,
        covariates: Any = None,
        standardize: bool = True,
        tol: float = 1e-6,
        max_iter: int = MAX_ITER,
        warm_start: bool = False,
    ) -> None:
        self.lambda1 = lambda1
        self.lambda2 = lambda2
        self.ridge = ridge
        self.penalty = penalty
        self.graph = graph
        self.threshold = threshold
        self.weighted = weighted
        self.thin = thin
        self.covariates = covariates
        self.standardize = standardize
        self.tol = tol
        self.max_iter = max_iter
        self.warm_start = warm_start

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        groups: ArrayLike | None = None,
    ) -> Self:
        """Fit to X (rows, columns) and y (rows, scores), in which NaN is a missing score.

        Nothing is tuned, so `groups` has no effect.
        """
        stopping, ridge = Stopping(self.tol, self.max_iter), check_number("ridge", self.ridge)
        lambda1 = None if self.lambda1 is None else check_number("lambda1", self.lambda1)
        lambda2 = None if self.lambda2 is None else check_number("lambda2", self.lambda2)
        is_warm = self.warm_start and self.__sklearn_is_fitted__()
        start = np.ascontiguousarray(self.function_.linear.coef) if is_warm else None
        data = self._start_fit(X, y, self.covariates, groups, sample_weight)
        graph = self._graph_settings(self.thin)
        with single_threaded_blas:
            # Correlations take the whole Gram matrix, and a ridge on wide data takes the dual.
            many_passes = graph.correlates if lambda2 != 0 else ridge > 0 and is_wide(data.X)
            sets = TrainingSets(data, self.standardize, many_passes=many_passes)
            (term,) = no_terms(sets) if lambda2 == 0 else graph.terms(sets)
            (problem,) = sets.problems(data.Y)
            if lambda1 is None:
                lambda1 = DEFAULT_LAMBDA1 * problem.lambda_max
            if lambda2 is None:
                lambda2 = fusion_lambda2(DEFAULT_FUSION, lambda1, term.operator)
            if start is not None and not _is_useful_start(start, problem):
                start = None
            fit = fit_at(sets, problem, term, (lambda1, lambda2, ridge), stopping, start)
        self._keep(fit)
        self.converged_ = report_convergence(fit.gaps, stopping)
        return self


def _is_useful_start(coef: Floats, problem: Problem) -> bool:
    if coef.shape != problem.correlations.shape:
        return False
    return bool(np.abs(problem.standardized(coef)).max() < _LARGEST_START)


def _queries_unnamed_numbers(fit: _Fit) -> _Fit:
    """Weights come third in `FASMTFL.fit` and in scikit-learn, but groups come third here."""

    @wraps(fit)
    def checked(self: Any, *arguments: Any, **named: Any) -> Any:
        third = np.asarray(arguments[2] if len(arguments) == 3 else None)
        if third.dtype.kind in "biuf" and "sample_weight" not in named:
            advice = (
                "The third argument of FASMTFLCV.fit is groups. Name it: groups= or sample_weight=."
            )
            if (third % 1 > 0).any():
                raise ValueError(f"These fractions look like weights. {advice}")
            warnings.warn(f"These numbers are taken as groups, not weights. {advice}", stacklevel=2)
        return fit(self, *arguments, **named)

    return cast(_Fit, checked)


class FASMTFLCV(_SparseRegressor, TunedRegressor, kind="FASMTFLCV"):
    """`FASMTFL` with its three penalties chosen by cross-validation, then refitted on all rows.

    The default grid is relative to the data. Plain MTFL goes down a path of lambda1 until the error
    has clearly turned. Up to five strengths of ridge and four of fusion are then tried near its
    best point, for as long as they may still win.

    Parameters
    ----------
    lambda1s : a count, values or None
        A count spans lambda_max to `eps` times it. A count or values are solved whole.
    lambda2s, ridges : values or None
        `lambda2s=[0], ridges=[0]` gives plain MTFL. Values apply to all rows; a fold uses them
        times its share of the rows.
    eps : float or None
        The end of the path. None is 0.01, and lets the default path go on to 0.0001 for as long
        as the error falls.
    thin : bool or None
        None thins a dense graph unless `lambda2s` are given.
    cv : a number of folds, a splitter or a list of (train, test)
    n_jobs : int or None
    tol : float
        For tuning. The refit uses 1e-6, or `tol` if that is smaller.

    The other parameters are those of `FASMTFL`.

    Attributes
    ----------
    cv_results_ : dict of arrays, with an entry per point solved
        `lambda1`, `lambda2`, `ridge`, `fusion` (the graph term's strength relative to the group
        term), `mean_error` and `std_error` (over folds, of the validation MSE on z-scored scores)
        and `dual_gap` (the largest over folds).

    The other attributes are those of `FASMTFL`.
    """

    cv_results_: Annotated[dict[str, Floats], Key("cv_results")]

    def __init__(
        self,
        lambda1s: Any = None,
        lambda2s: Any = None,
        ridges: Any = None,
        *,
        eps: float | None = None,
        cv: Any = 5,
        n_jobs: int | None = None,
        tol: float = 1e-4,
        penalty: str = "fused",
        graph: Any = "correlation",
        threshold: float = 0.5,
        weighted: bool = True,
        thin: bool | None = None,
        covariates: Any = None,
        standardize: bool = True,
        max_iter: int = MAX_ITER,
    ) -> None:
        self.lambda1s = lambda1s
        self.lambda2s = lambda2s
        self.ridges = ridges
        self.eps = eps
        self.cv = cv
        self.n_jobs = n_jobs
        self.tol = tol
        self.penalty = penalty
        self.graph = graph
        self.threshold = threshold
        self.weighted = weighted
        self.thin = thin
        self.covariates = covariates
        self.standardize = standardize
        self.max_iter = max_iter

    @_queries_unnamed_numbers
    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        groups: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
    ) -> Self:
        """Tune and refit. Rows of one group, such as a subject's visits, stay in one fold."""
        data = self._start_fit(X, y, self.covariates, groups, sample_weight)
        self._tune(data, Tuner.of(Shared(), data, self.cv, self.n_jobs), Shared())
        return self

    def fit_sharing(
        self, X: ArrayLike, y: ArrayLike, groups: ArrayLike | None, shared: Shared
    ) -> Floats:
        return self.fit_folds(X, y, groups, shared).predictions

    def fit_folds(
        self, X: ArrayLike, y: ArrayLike, groups: ArrayLike | None, shared: Shared
    ) -> FoldFits:
        """Fit, and return the folds' models at the chosen penalties."""
        data = self._start_fit(X, y, self.covariates, groups)
        return self._tune(data, Tuner.of(shared, data, self.cv, self.n_jobs), shared)

    def fit_each(
        self, X: ArrayLike, ys: Iterable[ArrayLike], groups: ArrayLike | None = None
    ) -> Iterator[Self]:
        """Yield a fitted clone for each y. Folds, Gram matrices and graphs are made once."""
        of_features = Shared()
        for y in ys:
            model = clone(self)
            data = model._start_fit(X, y, self.covariates, groups)
            model._tune(data, Tuner.of(of_features, data, self.cv, self.n_jobs), Shared())
            yield model

    def _tune(self, data: Training, tuner: Tuner, shared: Shared) -> FoldFits:
        grid = PenaltyGrid(self.lambda1s, self.lambda2s, self.ridges, self.eps)
        graph = self._graph_settings(self.lambda2s is None if self.thin is None else self.thin)
        stopping = Stopping(self.tol, self.max_iter)
        tuning = Tuning(grid, graph if grid.needs_graph else None, self.standardize, stopping)
        with single_threaded_blas:
            tuned = tuner.tune(data.Y, tuning, shared)
        self._keep(tuned.fit)
        self.cv_results_ = tuned.results
        folds_converged = report_convergence(tuned.gaps, stopping)
        self.converged_ = report_convergence(tuned.fit.gaps, tuning.refit) and folds_converged
        return tuned.folds
