"""Simulated studies of many shapes. Each grows with `scale` along the axis that marks it."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from fasmtfl import make_cohort


@dataclass(frozen=True)
class Shape:
    X: pd.DataFrame
    Y: pd.DataFrame
    covariates: pd.DataFrame | None = None
    families: np.ndarray | None = None

    def __str__(self):
        size = " x ".join(f"{count:,}" for count in (*self.X.shape, self.Y.shape[1]))
        if self.covariates is not None:
            return f"{size}, {self.covariates.shape[1]} covariates"
        return size if self.families is None else f"{size}, {self.families.max() + 1:,} families"

    def write(self, folder):
        """Write two tables, and return the command's arguments that read them."""
        scores = pd.concat([self.Y, self.covariates], axis=1)
        line = f"features.csv --scores scores.csv --targets {','.join(self.Y)}"
        if self.covariates is not None:
            line += f" --covariates {','.join(self.covariates)}"
        if self.families is not None:
            scores["family"], line = self.families, f"{line} --groups family"
        self.X.to_csv(folder / "features.csv", float_format="%.5g")
        scores.to_csv(folder / "scores.csv")
        return line


def simulated(*size, **settings):
    cohort = make_cohort(*size, **settings)
    return Shape(cohort.X, cohort.Y)


def collinear(scale):
    """Smooth curves, as of a spectrum: nearly every pair of features correlates."""
    rng, study = np.random.default_rng(0), simulated(400, 100 * scale, 3)
    orders = np.arange(30)
    waves = np.cos(np.pi * np.outer(orders, np.linspace(0, 1, 100 * scale)))
    weights = rng.normal(size=(400, len(orders)))
    X = 10 + weights / (1 + orders) ** 1.5 @ waves + 0.01 * rng.normal(size=study.X.shape)
    Y = weights[:, :6] @ rng.normal(size=(6, 3)) + 2 * rng.normal(size=study.Y.shape)
    return Shape(study.X * 0 + X, study.Y * 0 + Y)


def many_covariates(scale):
    rng, study = np.random.default_rng(0), simulated(800, 100, 3)
    values = rng.normal(size=(800, 5 * scale))
    covariates = pd.DataFrame(values, study.X.index).add_prefix("covariate")
    return Shape(study.X, study.Y + values[:, :1] + values[:, 1:2] ** 2, covariates)


def many_groups(scale):
    study = simulated(600 * scale, 100, 3)
    return Shape(study.X, study.Y, families=np.arange(600 * scale) // 2)


def with_gaps(n_rows, n_features, n_scores):
    """A tenth of the scores are missing, and a cell in one row of twenty."""
    rng, study = np.random.default_rng(0), simulated(n_rows, n_features, n_scores, missing=0.1)
    return Shape(study.X.mask(rng.random(study.X.shape) < 0.05 / n_features), study.Y)


SHAPES = {
    "paper": lambda scale: simulated(788 * scale, 319, 5),
    "tall": lambda scale: simulated(4000 * scale, 50, 3),
    "wide": lambda scale: simulated(200, 2000 * scale, 3),
    "scores": lambda scale: simulated(500, 100, 20 * scale),
    "gaps": lambda scale: with_gaps(500, 100, 5 * scale),
    "collinear": collinear,
    "adjusted": many_covariates,
    "groups": many_groups,
    "few": lambda scale: simulated(40, 319 * scale, 5),
}
