"""A made-up study of several sites, as files."""

import numpy as np
import pandas as pd
import pytest

from fasmtfl import load_cohort

QUICK = {"cv": 4, "inner_cv": 3}


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    """Each test of a module that imports this runs in a folder of its own."""
    monkeypatch.chdir(tmp_path)


def simulate(sizes=(50, 40, 40, 30), seed=0, signal=1.0):
    """Sites differ in their scanners and their scores. `dx` and `grade` are cuts of `y`."""
    rng, n = np.random.default_rng(seed), sum(sizes)
    sites = rng.permutation(np.repeat(np.arange(len(sizes)), sizes))
    brain, age = rng.normal(size=(n, 8)), rng.normal(70, 8, n)
    y = signal * brain[:, 0] + 0.05 * age + rng.normal(0, 2, len(sizes))[sites]
    y += rng.normal(0, 0.6, n)
    scanned = brain * rng.uniform(0.8, 1.3, (len(sizes), 8))[sites] + 10
    scanned += rng.normal(0, 0.7, (len(sizes), 8))[sites]
    table = pd.DataFrame(scanned, columns=[f"roi{j}" for j in range(8)])
    table.index = pd.Index([f"s{seed}-{k:04}" for k in range(n)], name="id")
    return table.assign(
        site=[f"place {k}" for k in sites],
        age=age,
        sex=rng.choice(["F", "M"], n),
        y=y,
        dx=np.where(y + rng.normal(size=n) > np.median(y), "AD", "CN"),
        grade=pd.qcut(y + rng.normal(size=n), 5, labels=False),
    )


def read(table, name="study.csv", **options):
    table.to_csv(name)
    return load_cohort(name, **{"targets": "y"} | options)


def said(cohort):
    return " ".join(map(str, cohort.notes))
