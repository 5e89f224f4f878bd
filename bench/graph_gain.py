"""Where the graph term earns its place: the default search with a graph, against that without.

Each case is fitted to several draws of people, and tested on the others. About two minutes:

    python -m bench.graph_gain
"""

import os
import time
from pathlib import Path

import nibabel
import numpy as np
from scipy import sparse
from sklearn.preprocessing import scale

from bench.blend_tasks import load
from bench.cohorts import real_cohort, stroke_maps
from bench.timing import print_table
from fasmtfl import FASMTFLCV, make_phantom, spatial_graph
from fasmtfl.graph import bilateral_graph
from fasmtfl.io.recipe import VoxelGrid
from fasmtfl.metrics import nmse
from fasmtfl.study.inputs import check_study
from fasmtfl.study.preparation import prepare

_DRAWS, _VOXEL_DRAWS = 20, 6


def planted(X, weights, rng):
    """Three simulated scores, of which these weights on real features explain half."""
    signal = scale(np.nan_to_num(scale(X)) @ weights)
    return signal[:, None] + rng.normal(size=(len(X), 3))


def regional_cases():
    cohort = real_cohort("lifespan")
    features = cohort.X.drop(columns=cohort.covariates)
    X, mirror = features.to_numpy(), bilateral_graph(features.columns)
    pairs, graphs = np.transpose(sparse.tril(mirror).nonzero()), {"bilateral": mirror}

    def on(sides):
        def scores(rng):
            chosen = rng.permutation(pairs)[:8, sides].ravel()
            return planted(X, np.bincount(chosen, minlength=X.shape[1]), rng)

        return scores

    yield "Regions, signal planted on both sides", X, on([0, 1]), None, graphs, (50, 250)
    yield "Regions, signal planted on one side", X, on([0]), None, graphs, (50, 250)
    yield "Regions, age (`lifespan`)", X, cohort.Y.to_numpy(), None, graphs, (50, 250)
    mirror = bilateral_graph(real_cohort("stroke").X.columns[:-1])
    yield "Regions, `stroke`", *load("stroke"), {"bilateral": mirror}, (50, 250)


def tract_cases():
    X, Y, people = load("ms_tracts")
    places = np.arange(X.shape[1])
    chain = {"neighbours": sparse.diags_array(1.0 * (places[1:] != 93), offsets=1)}  # two tracts

    def stretch(rng):
        return planted(X, 1.0 * (np.abs(places - rng.integers(10, 83)) <= 10), rng)

    yield "Tracts, signal planted on a stretch", X, stretch, people, chain, (20, 70)
    yield "Tracts, `ms_tracts`", X, Y, people, chain, (20, 70)


def voxel_cases():
    def graphs(mask, affine):
        mirror = bilateral_graph(VoxelGrid(mask, affine).voxel_names())
        return {"neighbours": spatial_graph(mask), "bilateral": mirror}

    maps = make_phantom(600, voxel_size=6)
    label = "Simulated voxels, atrophy on both sides"
    yield label, maps.X, maps.Y, None, graphs(maps.mask, maps.affine), (50, 250)
    mask = nibabel.load(Path(os.environ["FASMTFL_DATA"]) / "stroke" / "mask_4mm.nii.gz")
    yield "Voxels, `stroke`", *stroke_maps(), graphs(mask.get_fdata() > 0, mask.affine), (50, 250)


def measure(X, Y, groups, graphs, n_people, seed):
    """(models, 2) errors and seconds. The first model has no graph."""
    rng, is_voxels = np.random.default_rng(seed), X.shape[1] > 5000
    Y = Y(rng) if callable(Y) else Y
    people = np.arange(len(X)) if groups is None else groups
    is_train = np.isin(people, rng.permutation(people.max() + 1)[:n_people])
    prepared = prepare(check_study(X[is_train], Y[is_train], people[is_train]))
    train, new_X, found = prepared.study, prepared.preparation.apply(X[~is_train]), []
    for settings in [{"lambda2s": [0]}, *({"graph": graph} for graph in graphs.values())]:
        model, start = FASMTFLCV(standardize=not is_voxels, **settings), time.process_time()
        model.fit(train.X, train.Y, groups=train.groups)
        seconds = time.process_time() - start
        found.append([nmse(Y[~is_train], model.predict(new_X)), seconds])
    return found


def rows_of(cases, draws, common):
    for label, X, Y, groups, own, sizes in cases:
        graphs, cells = common | own, []
        for size in sizes:
            found = np.array([measure(X, Y, groups, graphs, size, seed) for seed in range(draws)])
            (error, seconds), changes = found[:, 0].mean(axis=0), found[:, 1:, 0] - found[:, :1, 0]
            changes *= 100 / error
            spreads = changes.std(axis=0, ddof=1) / np.sqrt(draws)
            times = found[:, 1:, 1].mean(axis=0) / seconds
            each = zip(changes.mean(axis=0), spreads, times, strict=True)
            cells.append([f"{mean:+.1f} ± {se:.1f} ({ratio:.1f})" for mean, se, ratio in each])
        for row in zip(graphs, *cells, strict=True):
            yield [label, *row]


def main():
    correlation = {"correlation": "correlation"}
    rows = [
        *rows_of([*regional_cases(), *tract_cases()], _DRAWS, correlation),
        *rows_of(voxel_cases(), _VOXEL_DRAWS, {}),
    ]
    print_table(["Data", "Graph", "50 people (tracts: 20)", "250 people (tracts: 70)"], rows)


if __name__ == "__main__":
    main()
