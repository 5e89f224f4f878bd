"""Whole `fit` calls of JointRVM against fastrvm: one score, the paper's noise estimate.

Both get the same standardised rows and kernel width, and fit an intercept.
"""

import warnings
from functools import partial

import numpy as np
from fastrvm import RVR
from sklearn.datasets import make_friedman1
from sklearn.metrics import root_mean_squared_error
from threadpoolctl import threadpool_limits

from bench.timing import best_time, geometric_mean, print_table
from fasmtfl import JointRVM
from fasmtfl.phantom import make_phantom

N_TEST = 1000


def sinc(n, rng):
    X = rng.uniform(-10, 10, (n, 1))
    return X, np.sinc(X[:, 0] / np.pi) + 0.1 * rng.normal(size=n), {"kernel": "rbf", "gamma": 4.0}


def friedman(n, rng):
    X, y = make_friedman1(n, noise=1, random_state=rng.integers(1 << 30))
    return X, y, {"kernel": "rbf", "gamma": 0.1}


def linear(n, rng, p=50):
    X = rng.normal(size=(n, p))
    return X, X @ rng.normal(size=p) / np.sqrt(p) + 0.5 * rng.normal(size=n), {"kernel": "linear"}


def regional(n, rng, kernel, p=319):
    """Correlated measures, a few of which drive a noisy score."""
    X = rng.normal(size=(n, 12)) @ rng.normal(size=(12, p)) / 3 + rng.normal(size=(n, p))
    signal = X[:, :15].sum(axis=1)
    options = {"kernel": kernel} | ({"gamma": 0.5 / p} if kernel == "rbf" else {})
    return X, signal / signal.std() + rng.normal(size=n), options


def voxels(n, rng):
    phantom = make_phantom(n, voxel_size=6, seed=rng.integers(1 << 30))
    return phantom.X.astype(float), phantom.Y[:, 0], {"kernel": "linear"}


SIZES = 264, 800, 2000
# The number of data sets at each size. Zero where one fit takes fastrvm minutes.
PROBLEMS = {
    "sinc, RBF": (sinc, [10, 10, 5]),
    "Friedman, RBF": (friedman, [5, 2, 1]),
    "319 regions, RBF": (partial(regional, kernel="rbf"), [3, 0, 0]),
    "50 features, linear": (linear, [10, 5, 3]),
    "319 regions, linear": (partial(regional, kernel="linear"), [10, 3, 1]),
    "6,500 voxels, linear": (voxels, [3, 0, 0]),
}


def compare(problem, n, seed):
    """Seconds and test RMSE, ours then fastrvm's."""
    X, y, options = problem(n + N_TEST, np.random.default_rng(seed))
    X = (X - X[:n].mean(axis=0)) / X[:n].std(axis=0)
    results = []
    for model in JointRVM(noise="evidence", **options), RVR(fit_intercept=True, **options):
        seconds, _ = best_time(partial(model.fit, X[:n], y[:n]), budget=0.1)
        results += [seconds, root_mean_squared_error(y[n:], model.predict(X[n:]))]
    return results


def main():
    rows = []
    for name, (problem, counts) in PROBLEMS.items():
        for n, seeds in zip(SIZES, counts, strict=True):
            if seeds:
                runs = np.array([compare(problem, n, seed) for seed in range(seeds)])
                ours, our_error, theirs, their_error = map(geometric_mean, runs.T)
                worst = (runs[:, 2] / runs[:, 0]).min()
                ratios = [theirs / ours, worst, f"{our_error / their_error:.3f}"]
                rows.append([name, n, 1e3 * ours, 1e3 * theirs, *ratios])
    header = ["Problem", "Rows", "JointRVM, ms", "fastrvm, ms", "Speed-up", "Worst seed"]
    print_table([*header, "RMSE ratio"], rows)
    print(
        f"Geometric mean {geometric_mean(row[4] for row in rows):.1f}x, "
        f"worst single fit {min(row[5] for row in rows):.1f}x, "
        f"RMSE ratio {geometric_mean(float(row[6]) for row in rows):.3f}."
    )


if __name__ == "__main__":
    warnings.filterwarnings("ignore", "With noise=")
    with threadpool_limits(1):
        main()
