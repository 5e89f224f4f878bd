"""Six standard learners from scikit-learn, each tuned for each score on its observed rows."""

import numpy as np
from sklearn.ensemble import ExtraTreesRegressor, HistGradientBoostingRegressor
from sklearn.linear_model import LassoCV, RidgeCV
from sklearn.metrics.pairwise import euclidean_distances
from sklearn.model_selection import GridSearchCV
from sklearn.preprocessing import QuantileTransformer, StandardScaler
from sklearn.svm import SVR

from fasmtfl.core.folds import make_folds

_SQUARED = "neg_mean_squared_error"


def _ridge(X, y, groups, new_X):
    # Leaving one row out is the better tuning, where rows are independent.
    cv = None if groups is None else make_folds(5, len(y), groups, seed=0)
    alphas = X.var(axis=0).sum() * np.geomspace(1e-6, 1e4, 21)
    return RidgeCV(alphas, cv=cv, scoring=cv and _SQUARED).fit(X, y).predict(new_X)


def _ridge_on_ranks(X, y, groups, new_X):
    ranks = QuantileTransformer(n_quantiles=min(len(X), 100)).fit(X).transform
    return _ridge(ranks(X), y, groups, ranks(new_X))


def _lasso(X, y, groups, new_X):
    alphas = np.abs(y @ X).max() / len(X) * np.geomspace(1, 0.001, 28)
    # The dense end of a path is slow, so it is added only while the best point is near it.
    for length in (10, 19, 28):
        model = LassoCV(alphas=alphas[:length], cv=make_folds(5, len(y), groups, seed=0), tol=1e-3)
        if model.fit(X, y).alpha_ > alphas[length - 3]:
            break
    return model.predict(new_X)


def _svr(X, y, groups, new_X):
    distances, folds = euclidean_distances(X, squared=True), make_folds(3, len(y), groups, seed=0)
    search = GridSearchCV(SVR(kernel="precomputed"), {"C": [0.1, 1, 10, 100]}, cv=folds)
    best = -np.inf
    for gamma in np.array([0.1, 0.5, 2]) / distances.mean():
        search.set_params(scoring=_SQUARED).fit(np.exp(-gamma * distances), y)
        if search.best_score_ > best:
            between = np.exp(-gamma * euclidean_distances(new_X, X, squared=True))
            best, predicted = search.best_score_, search.predict(between)
    return predicted


def _extra_trees(X, y, groups, new_X):
    trees = ExtraTreesRegressor(20, max_features=1 / 3, random_state=0)
    folds = make_folds(3, len(y), groups, seed=0)
    grid = {"min_samples_leaf": [2, 6, 18]}
    search = GridSearchCV(trees, grid, cv=folds, scoring=_SQUARED, refit=False).fit(X, y)
    return trees.set_params(n_estimators=150, **search.best_params_).fit(X, y).predict(new_X)


def _boosting(X, y, groups, new_X):
    model = HistGradientBoostingRegressor(
        max_iter=150, max_depth=3, min_samples_leaf=10, max_bins=63, early_stopping=False
    )
    errors = np.zeros(model.max_iter)
    for train, test in make_folds(3, len(y), groups, seed=0):
        stages = np.array(list(model.fit(X[train], y[train]).staged_predict(X[test])))
        errors += np.square(stages - y[test]).sum(axis=1)
    return model.set_params(max_iter=int(errors.argmin()) + 1).fit(X, y).predict(new_X)


PEERS = {
    "ridge": _ridge,
    "ridge on ranks": _ridge_on_ranks,
    "lasso": _lasso,
    "SVR": _svr,
    "extra trees": _extra_trees,
    "boosting": _boosting,
}


def predict_peer(name, X, Y, groups, new_X):
    """(new rows, scores) predictions, from z-scored features and scores."""
    scale, columns = StandardScaler().fit(X).transform, []
    for y in Y.T:
        rows = ~np.isnan(y)
        mean, spread = y[rows].mean(), y[rows].std()
        own = None if groups is None else groups[rows]
        unit = PEERS[name](scale(X[rows]), (y[rows] - mean) / spread, own, scale(new_X))
        columns.append(mean + spread * unit)
    return np.column_stack(columns)
