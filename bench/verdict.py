"""How often the report's answer claims a gain, on simulated cohorts with and without one."""

import numpy as np

from bench.timing import print_table
from fasmtfl import evaluate, make_cohort
from fasmtfl.study.verdict import judge

COHORTS = 100
MODELS = ["mtfl", "ridge", "covariates"]


def claims(seed, signal, confounding):
    cohort = make_cohort(120, 30, 3, signal=signal, seed=seed)
    X, Y = cohort.X, cohort.Y
    if confounding is not None:
        # Age lowers every measure and raises every score, and is their only link.
        age = np.random.default_rng([seed, 1]).normal(size=(len(X), 1))
        shift = confounding * age
        X, Y = X - shift * X.std().to_numpy(), Y + shift * Y.std().to_numpy()
        X = X.assign(age=age[:, 0])
    covariates = None if confounding is None else ["age"]
    return judge(evaluate(X, Y, models=MODELS, covariates=covariates, random_state=seed)).found


def main():
    cases = {
        "No signal": ("none", None),
        "No signal, and a useless covariate": ("none", 0),
        "No signal beyond a confounding covariate": ("none", 0.7),
        "Ten planted measures": ("focal", None),
    }
    rows = [
        [name, f"{sum(claims(seed, *case) for seed in range(COHORTS))} of {COHORTS}"]
        for name, case in cases.items()
    ]
    print_table(["Cohort", "A gain is claimed"], rows)


if __name__ == "__main__":
    main()
