"""The wall time of each subcommand, start-up included, and what the report costs."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import nibabel
import numpy as np
import pandas as pd

import fasmtfl
from bench.timing import best_time, print_table
from fasmtfl.phantom import make_phantom

# Subjects, features and scores; the first paper's size is the demo's.
TABLES = {"small": (100, 30, 2), "large": (5_000, 1_000, 5)}


def seconds(line, folder):
    command = [sys.executable, "-m", "fasmtfl", *line.split()]
    return best_time(lambda: subprocess.run(command, cwd=folder, check=True, capture_output=True))[
        0
    ]


def write_tables(folder, shape):
    cohort = fasmtfl.make_cohort(*shape)
    cohort.X.to_csv(folder / "features.csv", float_format="%.5g")
    cohort.Y.to_csv(folder / "scores.csv")
    return "features.csv", ",".join(cohort.Y), " x ".join(f"{size:,}" for size in shape)


def write_images(folder, n_subjects=264):
    phantom = make_phantom(n_subjects, voxel_size=4)
    ids = [f"sub-{number}" for number in range(len(phantom.X))]
    volume = np.zeros(phantom.mask.shape, dtype=np.float32)
    for subject, values in zip(ids, phantom.X, strict=True):
        volume[phantom.mask] = values
        nibabel.Nifti1Image(volume, phantom.affine).to_filename(folder / f"{subject}.nii.gz")
    pd.DataFrame(phantom.Y, ids, ["MMSE", "ADAS"]).to_csv(folder / "scores.csv", index_label="id")
    return "sub-*.nii.gz", "MMSE,ADAS", f"{len(ids):,} images x {phantom.X.shape[1]:,} voxels"


def subcommands(write, evaluate_options="", fit_options=""):
    with tempfile.TemporaryDirectory() as folder:
        features, targets, size = write(Path(folder))
        study = f"{features} --scores scores.csv --targets {targets}"
        for name, line in [
            (f"evaluate {evaluate_options}", f"{study} --out results"),
            (f"fit {fit_options}", f"{study} --out model"),
            ("predict", f"model {features} --out predicted.csv"),
        ]:
            yield [f"`{name.strip()}`", size, seconds(f"{name} {line}", folder)]


def report_cost(folder):
    """In the first call matplotlib is imported, as it is in the command."""
    analysis = fasmtfl.analyze(fasmtfl.make_cohort(), n_subsamples=20, n_jobs=-1)
    for label in ("first call", "again"):
        start = time.perf_counter()
        fasmtfl.write_report(analysis, folder / "report.html", overwrite=True)
        yield [f"`write_report`, {label}", "788 x 319 x 5", time.perf_counter() - start]


def main():
    with tempfile.TemporaryDirectory() as folder:
        rows = [
            ["`--help`", "", seconds("--help", folder)],
            ["`demo`", "788 x 319 x 5", seconds("demo", folder)],
            *subcommands(lambda place: write_tables(place, TABLES["small"])),
            *subcommands(lambda place: write_tables(place, TABLES["large"]), "--models mtfl"),
            *subcommands(write_images, fit_options="--model rvm"),
            *report_cost(Path(folder)),
        ]
    print_table(["Command", "Simulated input", "Seconds"], rows)


if __name__ == "__main__":
    main()
