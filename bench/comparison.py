"""How often `compare_models` tells apart two models that are equally good."""

import numpy as np
from scipy import stats
from sklearn.compose import make_column_transformer
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline

from bench.timing import print_table
from fasmtfl import compare_models, evaluate

COHORTS = 300
HALVES = {
    name: make_pipeline(make_column_transformer(("passthrough", columns)), Ridge(10))
    for name, columns in {"left": slice(0, 20), "right": slice(20, 40)}.items()
}


def p_values(seed, repeats):
    """Each model sees one half of the features, and the halves matter equally."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(150, 40))
    y = 0.15 * X.sum(axis=1) + rng.normal(size=150)
    result = evaluate(X, y, models=HALVES, repeats=repeats, random_state=seed)
    errors = result.fold_metrics.query("metric == 'nMSE'").groupby("model").value
    naive = stats.ttest_rel(*(errors.get_group(name).to_numpy() for name in HALVES))
    return compare_models(result).p_value[0], naive.pvalue


def main():
    rows = []
    for repeats in (1, 3):
        p = np.array([p_values(seed, repeats) for seed in range(COHORTS)])
        rows.append([f"{repeats} x 10", *(f"{share:.1%}" for share in (p < 0.05).mean(axis=0))])
    print_table(["Folds", "`compare_models`", "Plain paired t-test"], rows)


if __name__ == "__main__":
    main()
