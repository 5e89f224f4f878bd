"""Simulated cohorts on which a linear model of the raw features is, or is not, the right one."""

import numpy as np
from sklearn.preprocessing import scale

from fasmtfl import make_cohort

PLAIN = ("focal", "diffuse", "none")
SHAPED = ("gaps", "small", "skewed", "saturating", "interacting", "unrelated")


def simulate(name, seed):
    """(X, Y). The plain cohorts have the first paper's size; most others are 400 x 120 x 3."""
    if name in PLAIN:
        cohort = make_cohort(signal=name, seed=seed)
    elif name == "small":
        cohort = make_cohort(200, 120, 3, signal="none", seed=seed)
    else:
        cohort = make_cohort(400, 120, 3, missing=0.25 * (name == "gaps"), seed=seed)
    X, Y = cohort.X.to_numpy(), cohort.Y.to_numpy()
    if name in (*PLAIN, "small", "gaps"):
        return X, Y
    rng = np.random.default_rng(seed)
    Z = scale(X)
    causes = Z[:, rng.choice(Z.shape[1], 12, replace=False)]
    signal = scale(causes[:, :6] @ rng.uniform(0.5, 1.5, (6, 3)))
    noise = 0.6 * rng.normal(size=(len(Z), 1)) + 0.8 * rng.normal(size=Y.shape)
    if name == "skewed":  # loads that are zero in half of the people, and act through their log
        return np.expm1(1.2 * Z.clip(0, 4)), signal + noise
    if name == "saturating":  # about a third of the people reach the top of the scale
        return X, np.minimum(signal + 0.7 * noise, 0.5)
    if name == "interacting":
        return X, signal + 0.7 * scale(causes[:, :1] * causes[:, 1:2]) + noise
    # Each score has causes of its own, and the last has none.
    return X, scale(causes.reshape(-1, 3, 4).sum(axis=2)) * [1, 0.6, 0] + noise
