"""The same fits from builds by gcc and by Clang.

    python -m bench.compilers [FOLDER ...]

Without folders it builds the checkout with each. A folder holds a `pip install --target` of it.
"""

import json
import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np

from bench.timing import best_time, geometric_mean, print_table

CHECKOUT = Path(__file__).parents[1]
ROUNDS = 3


def fits():
    from fasmtfl import FASMTFL, FASMTFLCV, BlendCV, JointRVM, make_cohort, make_phantom

    cohort, phantom = make_cohort(), make_phantom(150, voxel_size=6)
    X, Y = np.ascontiguousarray(cohort.X), cohort.Y.to_numpy()
    models = {
        "MTFL": FASMTFL(lambda2=0),
        "FAS-MTFL": FASMTFL(),
        "FAS-MTFL, `laplacian`": FASMTFL(penalty="laplacian"),
        "`FASMTFLCV`": FASMTFLCV(),
        "`JointRVM`, RBF": JointRVM(kernel="rbf"),
        "`BlendCV`": BlendCV(),
    }
    calls = {name: partial(model.fit, X, Y) for name, model in models.items()}
    return calls | {"MTFL on voxels": partial(FASMTFL(lambda2=0).fit, phantom.X, phantom.Y)}


def build(compiler, scratch):
    folder = Path(scratch, compiler)
    install = [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "-t", folder, CHECKOUT]
    subprocess.run(install, env=os.environ | {"CC": compiler}, check=True)
    return folder


def times_in(folder):
    """From a process of its own, in which the build comes before the checkout."""
    command = [sys.executable, "-m", "bench.compilers", "--time"]
    env = os.environ | {"PYTHONPATH": str(CHECKOUT)}
    return json.loads(subprocess.check_output(command, cwd=folder, env=env))


def compare(folders):
    rounds = [[times_in(folder) for folder in folders] for _ in range(ROUNDS)]
    names = list(rounds[0][0])
    best = np.min([[list(own.values()) for own in each] for each in rounds], axis=0).T
    ratios = best[:, 1:] / best[:, :1]
    rows = [[name, 1000 * own[0], *row] for name, own, row in zip(names, best, ratios, strict=True)]
    header = ["Fit", f"{folders[0].name}, ms", *(f"{f.name}, times that" for f in folders[1:])]
    print_table(header, [*rows, ["Geometric mean", "", *map(geometric_mean, ratios.T)]])


if __name__ == "__main__":
    if sys.argv[1:] == ["--time"]:
        print(json.dumps({name: best_time(call)[0] for name, call in fits().items()}))
    else:
        with tempfile.TemporaryDirectory() as scratch:
            compare([*map(Path, sys.argv[1:])] or [build(cc, scratch) for cc in ("gcc", "clang")])
