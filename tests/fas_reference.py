"""FAS-MTFL written straight from the paper, with dense matrices and CVXPY."""

import cvxpy as cp
import numpy as np
from scipy import sparse


def make_data(n=60, p=14, t=3, seed=0, missing=0.0):
    """Clustered features in mixed units, some negatively correlated, and scores from a few."""
    rng = np.random.default_rng(seed)
    factors = rng.normal(size=(n, max(2, p // 4)))
    X = factors[:, np.arange(p) % factors.shape[1]] * rng.choice([-1, 1], p)
    X += 0.6 * rng.normal(size=(n, p))
    Y = X[:, :3] @ rng.normal(size=(min(3, p), t)) + rng.normal(size=(n, t))
    Y = Y * rng.uniform(0.5, 3, t) + 27
    Y[rng.random(Y.shape) < missing] = np.nan
    return X * rng.uniform(0.5, 3, p) + rng.normal(size=p), Y


def moments(values, weights):
    mean = np.average(values, axis=0, weights=weights)
    return mean, np.sqrt(np.average((values - mean) ** 2, axis=0, weights=weights))


def graph_operator(adjacency, penalty):
    size = adjacency.shape[0]
    adjacency = sparse.csr_array(adjacency)
    edges = sparse.triu(adjacency, 1, "coo")
    k = edges.nnz
    if penalty == "lasso":
        return sparse.eye_array(size, format="csr")
    if k == 0:
        return sparse.csr_array((1, size))
    if penalty == "laplacian":
        return (sparse.diags_array(abs(adjacency).sum(axis=1)) - adjacency) / k
    entries = np.concatenate([np.abs(edges.data), -edges.data]) / k
    return sparse.csr_array(
        (entries, (np.tile(np.arange(k), 2), np.r_[edges.row, edges.col])), (k, size)
    )


class Reference:
    """The objective of a fitted FASMTFL, rebuilt from its settings and the raw data."""

    def __init__(self, model, X, Y, weights=None):
        self.model, self.X, self.Y = model, X, Y
        weights = np.ones(len(X)) if weights is None else weights
        self.features = np.setdiff1d(np.arange(X.shape[1]), model.covariates or [])
        self.cells = ~np.isnan(Y) * weights[:, None]
        self.x_mean, x_spread = moments(X, weights)
        y_mean, y_spread = np.transpose(
            [moments(np.nan_to_num(y), w) for y, w in zip(Y.T, self.cells.T, strict=True)]
        )
        self.x_unit = x_spread if model.standardize else np.ones(X.shape[1])
        self.y_unit = y_spread if model.standardize else np.ones(Y.shape[1])
        self.scores = np.nan_to_num((Y - y_mean) / self.y_unit)
        self.null = (self.cells * self.scores**2).sum() / 2

        if isinstance(model.graph, str):
            covariance = np.cov(X[:, self.features].T, aweights=weights)
            C = covariance / np.sqrt(np.outer(covariance.diagonal(), covariance.diagonal()))
            adjacency = np.where(np.abs(C) > model.threshold, C, 0) * (1 - np.eye(len(C)))
        else:
            adjacency = sparse.csr_array(model.graph)[self.features][:, self.features]
        self.adjacency = adjacency if model.weighted else sparse.csr_array(adjacency).sign()
        self.S = graph_operator(self.adjacency, model.penalty)

    def _objective(self, residuals, W):
        model, W = self.model, W[self.features]
        return (
            cp.sum_squares(cp.multiply(np.sqrt(self.cells), residuals)) / 2
            + model.lambda1_ * cp.sum(cp.norm(W, 2, axis=1))
            + model.lambda2_ * cp.sum(cp.abs(self.S @ W))
            + model.ridge_ / 2 * cp.sum_squares(W)
        )

    def achieved(self):
        residuals = np.nan_to_num(self.Y - self.model.predict(self.X)) / self.y_unit
        return self._objective(
            residuals, self.model.coef_.T * self.x_unit[:, None] / self.y_unit
        ).value

    def optimum(self):
        W, intercept = (
            cp.Variable((self.X.shape[1], self.Y.shape[1])),
            cp.Variable((1, self.Y.shape[1])),
        )
        fitted = (self.X - self.x_mean) / self.x_unit @ W + np.ones((len(self.X), 1)) @ intercept
        problem = cp.Problem(cp.Minimize(self._objective(self.scores - fitted, W) / self.null))
        problem.solve(solver=cp.CLARABEL, tol_gap_abs=1e-10, tol_gap_rel=1e-10, tol_feas=1e-10)
        return problem.value * self.null

    def excess(self):
        """How far the fit is above the optimum, in the unit of `tol`."""
        return (self.achieved() - self.optimum()) / self.null
