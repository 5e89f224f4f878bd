"""The time of `BlendCV` against the default `FASMTFLCV`, on one core."""

from functools import partial

import numpy as np

from bench.cohorts import HAS_REAL_DATA, table_cohort
from bench.timing import best_time, print_table
from fasmtfl import FASMTFLCV, BlendCV, make_cohort, make_phantom, spatial_graph
from fasmtfl.study.inputs import check_study
from fasmtfl.study.preparation import prepare


def cases():
    """A label, the data and the settings of both models."""
    simulated = {
        "Simulated, the first paper's size": {},
        "The same, diffuse signal": {"signal": "diffuse"},
        "The same, no signal": {"signal": "none"},
        "The same, 15% of scores missing": {"missing": 0.15},
        "Simulated, small": {"n_subjects": 100, "n_features": 68, "n_scores": 2},
        "Simulated, tall": {"n_subjects": 20_000},
    }
    for label, settings in simulated.items():
        cohort = make_cohort(**settings)
        yield label, check_study(cohort.X, cohort.Y), {}
    for name in ("stroke", "qtim", "piop2") if HAS_REAL_DATA else ():
        yield name, prepare(check_study(*table_cohort(name))).study, {}
    maps = make_phantom()
    settings = {"graph": spatial_graph(maps.mask), "standardize": False}
    yield "Simulated voxels", check_study(maps.X, maps.Y), settings


def main():
    rows = []
    for label, data, settings in cases():
        models = FASMTFLCV(**settings), BlendCV(**settings)
        fits = [partial(model.fit, data.X, data.Y, groups=data.groups) for model in models]
        linear, blend = (best_time(fit, budget=2)[0] for fit in fits)
        predicting = best_time(partial(models[1].predict, data.X[:100]))[0]
        shape = " x ".join(f"{size:,}" for size in np.append(data.X.shape, data.Y.shape[1]))
        rows.append([label, shape, linear, blend, blend / linear, 1000 * predicting])
    header = ["Cohort", "Rows x features x scores", "`FASMTFLCV`, s", "`BlendCV`, s", "Ratio"]
    print_table([*header, "Predicting 100 rows, ms"], rows)


if __name__ == "__main__":
    main()
