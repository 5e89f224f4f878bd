"""The blend against six standard learners on the real cohorts, and what each of its parts gives.

Every model gets the same folds and the same bounded, imputed features. Predictions are kept in
the folder `--cache`, so a second run costs nothing; delete a model's files to fit it again. The
peers take about half an hour on one core, and the blend ten minutes:

    python -m bench.blend_accuracy --cache DIR [COHORT ...]

`--as NAME` only saves the blend's predictions, under that name. Run so with another version of
fasmtfl on the path, it gives the column that `--against NAME` adds.
"""

import argparse
import warnings
from functools import partial
from pathlib import Path

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from bench.blend_peers import PEERS, predict_peer
from bench.blend_tasks import DESIGN, HELD_OUT, load, splits, task_names
from bench.timing import geometric_mean, print_table
from fasmtfl import BlendCV, StudyModel
from fasmtfl.core.folds import ShuffledFolds
from fasmtfl.core.shared import Shared
from fasmtfl.study.inputs import check_study
from fasmtfl.study.preparation import prepare

PARTS = ("fas", "shared_ridge", "metric", "rank_metric", "rank_rbf")
LEFT_OUT = {name: (name,) for name in PARTS} | {"both metrics": ("metric", "rank_metric")}


def prepared(X, Y, groups, new_X):
    fitted = prepare(check_study(X, Y, groups))
    return fitted.study.X, fitted.study.Y, fitted.study.groups, fitted.preparation.apply(new_X)


def peers(*data):
    data = prepared(*data)
    return {name: predict_peer(name, *data) for name in PEERS}


def blend(X, Y, groups, new_X, left_out=LEFT_OUT):
    """As a study fits it, with its calibration; then bare, whole and without some of its parts."""
    found = {"study": np.asarray(StudyModel("blend").fit(X, Y, groups=groups).predict(new_X))}
    (*train, new_X), shared = prepared(X, Y, groups, new_X), Shared()
    variants = {"bare": {}} | {
        name: {"components": [part for part in PARTS if part not in absent]}
        for name, absent in left_out.items()
    }
    for name, settings in variants.items():
        model = BlendCV(cv=ShuffledFolds(5, 0), **settings)
        model.fit_sharing(*train, shared)
        found[name] = model.predict(new_X)
    return found


def errors(task, file, predict=None):
    """By model, the mean squared error of the z-scored scores over all of a task's test rows."""
    (X, Y, groups), folds = load(task), splits(task)
    if predict and not file.exists():
        each = [predict(X[a], Y[a], None if groups is None else groups[a], X[b]) for a, b in folds]
        np.savez(file, **{name: np.vstack([fold[name] for fold in each]) for name in each[0]})
    truth = np.vstack([Y[test] for _, test in folds])
    with np.load(file) as predicted:
        squares = {name: (values - truth) ** 2 for name, values in predicted.items()}
    return {name: np.nanmean(own / np.nanvar(Y, 0), 0).mean() for name, own in squares.items()}


def print_ratios(header, rows):
    """From each task's text cells and ratios. Each half, and all, get a geometric mean."""
    lines, halves = [], {"Design half": DESIGN, "Held-out half": HELD_OUT, "All": ()}
    for label, cohorts in halves.items():
        tasks = [task for task in task_names(cohorts) if task in rows]
        lines += [[task, *rows[task][0], *map(_percent, rows[task][1])] for task in tasks]
        if averaged := tasks if cohorts else list(rows):
            means = map(geometric_mean, zip(*(rows[task][1] for task in averaged), strict=True))
            blanks = [""] * len(rows[averaged[0]][0])
            lines.append([f"**{label}**", *blanks, *(f"**{_percent(mean)}**" for mean in means)])
    print_table(["Task", *header], lines)


def _percent(ratio):
    return f"{100 * (ratio - 1):+z.1f}"


def report(tasks, cache, against):
    results, parts = {}, {}
    for task in tasks:
        rivals = errors(task, cache / f"{task}.peers.npz", peers)
        ours, best = errors(task, cache / f"{task}.blend.npz", blend), min(rivals, key=rivals.get)
        ratios = [ours[kind] / rivals[best] for kind in ("study", "bare")]
        if against:
            other = errors(task, cache / f"{task}.{against}.npz")
            ratios += [ours[kind] / other[kind] for kind in ("study", "bare")]
        results[task] = [best, f"{rivals[best]:.3f}", f"{ours['study']:.3f}"], ratios
        parts[task] = [], [ours[name] / ours["bare"] for name in LEFT_OUT]
    header = ["Best peer", "Its error", "The blend's", "Change, %", "Without calibration, %"]
    print_ratios(header + ([f"Against {against}, %", "Both without"] if against else []), results)
    print_ratios([f"Without {name}, %" for name in LEFT_OUT], parts)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("cohorts", nargs="*", default=[*DESIGN, *HELD_OUT])
    parser.add_argument("--cache", type=Path, required=True)
    parser.add_argument("--as", dest="name")
    parser.add_argument("--against")
    args = parser.parse_args()
    if unknown := set(args.cohorts) - {*DESIGN, *HELD_OUT}:
        parser.error(f"no cohort {min(unknown)!r}")
    # scikit-learn stops short at the dense end of some paths, far from the chosen penalty.
    warnings.filterwarnings("ignore", category=ConvergenceWarning, module="sklearn")
    warnings.filterwarnings("ignore", "Some values lie far outside")
    args.cache.mkdir(parents=True, exist_ok=True)
    if args.name is None:
        report(task_names(args.cohorts), args.cache, args.against)
        return
    for task in task_names(args.cohorts):
        errors(task, args.cache / f"{task}.{args.name}.npz", partial(blend, left_out={}))


if __name__ == "__main__":
    main()
