"""The default search on the shapes that are hardest for it.

    python -m bench.cliffs [dense] [wide] [widest] [voxels] [gaps] [study]

Each ratio is of two public calls with default settings, on one thread. `soil` and the stroke maps
are real, and are read from $FASMTFL_DATA; the other data is simulated.
"""

import os
import sys
import warnings
from functools import partial
from pathlib import Path

import nibabel
import numpy as np
import pandas as pd
from nilearn.decoding import SpaceNetRegressor
from nilearn.masking import unmask
from scipy import ndimage
from sklearn.linear_model import LassoCV, MultiTaskLassoCV, RidgeCV
from sklearn.model_selection import KFold, cross_val_predict
from sklearn.multioutput import MultiOutputRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler, scale
from threadpoolctl import threadpool_limits

from bench.cohorts import HAS_REAL_DATA, stroke_maps
from bench.fas_scale import regions
from bench.timing import best_time, peak_memory, print_table
from fasmtfl import FASMTFLCV, evaluate, make_cohort, spatial_graph


def with_scores(X, signal, rng):
    return X, scale(signal)[:, None] + rng.normal(size=(len(X), 3))


def vertices(n=500, side=50):
    """A smooth sheet on top of each person's mean thickness: nearly all pairs correlate."""
    rng = np.random.default_rng(0)
    sheet = ndimage.gaussian_filter(rng.normal(size=(n, side, side)), (0, 3, 3), mode="wrap")
    X = scale(sheet.reshape(n, -1)) + 1.3 * rng.normal(size=(n, 1))
    X += 0.3 * rng.normal(size=X.shape)
    return with_scores(X, X[:, 500:506].mean(axis=1) - 0.5 * X[:, 1700:1705].mean(axis=1), rng)


def connectome(n=800, nodes=265, networks=12):
    """Edges that share their nodes' strengths, and that of their pair of networks."""
    rng = np.random.default_rng(0)
    first, second = np.triu_indices(nodes, 1)
    strengths, blocks = rng.normal(size=(n, nodes)), rng.normal(size=(n, networks, networks))
    blocks = (blocks + blocks.mT) / np.sqrt(2)
    X = 0.65 * rng.normal(size=(n, len(first)))
    X += 0.6 * (strengths[:, first] + strengths[:, second])
    X += 0.8 * blocks[:, first % networks, second % networks]
    return with_scores(X, X[:, rng.choice(len(first), 30)].sum(axis=1), rng)


def soil():
    folder = Path(os.environ["FASMTFL_DATA"]) / "soil"
    files = "features.csv.gz", "participants.csv"
    return [pd.read_csv(folder / file, index_col=0).to_numpy() for file in files]


def simulated(*shape):
    cohort = make_cohort(*shape)
    return np.array(cohort.X, order="C"), np.array(cohort.Y)


def seconds(model, X, Y):
    taken, _ = best_time(partial(model.fit, X, Y), budget=2)
    assert model.converged_
    return taken


def against_plain(cases):
    rows = []
    for name, make in cases.items():
        (X, Y), model = make(), FASMTFLCV()
        plain, default = seconds(FASMTFLCV(None, [0], [0]), X, Y), seconds(model, X, Y)
        assert model.cv_results_["fusion"].max() >= 0.3
        size = f"{name}, {len(X)} x {X.shape[1]:,}"
        rows.append([size, plain, default, default / plain, model.graph_thinned_])
    print_table(["Data", "Plain MTFL, s", "Default, s", "Ratio", "Thinned"], rows)


def dense():
    against_plain({"vertices": vertices} | ({"soil": soil} if HAS_REAL_DATA else {}))


def wide():
    against_plain({"regions": partial(simulated, 600, 20_000), "connectome": connectome})


def widest():
    against_plain({"clusters": partial(regions, 600, 300_000, 3)})


def voxels():
    """Both are timed on all complete rows, and their errors are those of five outer folds."""
    if not HAS_REAL_DATA:
        return
    X, Y, _ = stroke_maps()
    complete = ~np.isnan(Y).any(axis=1)
    X, Y = X[complete], Y[complete]
    mask = nibabel.load(Path(os.environ["FASMTFL_DATA"]) / "stroke" / "mask_4mm.nii.gz")
    graph = spatial_graph(mask.get_fdata())

    def ours(train, test):
        model = FASMTFLCV(graph=graph, standardize=False)
        return seconds(model, X[train], Y[train]), model.predict(X[test])

    def theirs(train, test):
        images, total, predicted = unmask(X[train], mask), 0, []
        for y in Y[train].T:
            model = SpaceNetRegressor(penalty="graph-net", cv=5, mask=mask, verbose=0)
            total += best_time(partial(model.fit, images, y))[0]
            predicted.append(model.predict(unmask(X[test], mask)).ravel())
        return total, np.transpose(predicted)

    rows, everyone = [], np.arange(len(X))
    for name, fit in {"FASMTFLCV": ours, "SpaceNetRegressor": theirs}.items():
        predicted = np.empty_like(Y)
        for train, test in KFold(5, shuffle=True, random_state=0).split(X):
            predicted[test] = fit(train, test)[1]
        error = float(np.mean((Y - predicted) ** 2 / Y.var(axis=0)))
        rows.append([name, fit(everyone, everyone[:2])[0], error])
    rows.append(["Ratio", rows[1][1] / rows[0][1], rows[1][2] / rows[0][2]])
    print_table([f"Stroke maps, {len(X)} x {X.shape[1]:,}", "Seconds", "Held-out nMSE"], rows)


def gaps():
    rows = []
    cases = {"clusters": regions(2500, 600, 30), "regions": simulated(2500, 600, 30)}
    for name, (X, Y) in (cases | {"fewer regions": simulated(788, 319, 30)}).items():
        both = Y, np.where(np.random.default_rng(0).random(Y.shape) < 0.1, np.nan, Y)
        complete, gappy = (seconds(FASMTFLCV(), X, scores) for scores in both)
        small, large = (peak_memory(partial(FASMTFLCV().fit, X, scores))[0] for scores in both)
        size = f"{name}, {len(X):,} x {X.shape[1]} x 30"
        rows.append([size, complete, gappy, gappy / complete, large / small])
    print_table(["Data", "Complete, s", "10% missing, s", "Ratio", "Ratio of memory"], rows)


def study():
    X, Y = simulated()
    ours, _ = best_time(partial(evaluate, X, Y, models=["fas", "mtfl", "lasso", "ridge"]), least=3)
    grid = {"alphas": 30, "eps": 0.01, "cv": 5}
    peers = {
        "MultiTaskLassoCV": MultiTaskLassoCV(**grid),
        "LassoCV": MultiOutputRegressor(LassoCV(**grid)),
        "RidgeCV": RidgeCV(np.geomspace(0.1, 1e6, 30), alpha_per_target=True),
    }
    rows, folds = [], KFold(10, shuffle=True, random_state=0)
    for name, peer in peers.items():
        model = make_pipeline(StandardScaler(), peer)
        rows.append([name, best_time(partial(cross_val_predict, model, X, scale(Y), cv=folds))[0]])
    rows += [["evaluate", ours], ["Ratio", sum(row[1] for row in rows) / ours]]
    print_table(["Ten outer folds of 788 x 319 x 5", "Seconds"], rows)


if __name__ == "__main__":
    warnings.filterwarnings("ignore", module="nilearn|sklearn")
    parts = {part.__name__: part for part in (dense, wide, widest, voxels, gaps, study)}
    with threadpool_limits(1):
        for name in sys.argv[1:] or parts:
            parts[name]()
