"""Whether one model predicts better than another."""

from itertools import combinations

import numpy as np
import pandas as pd
from scipy import special

from fasmtfl.core.arrays import Floats
from fasmtfl.core.checks import check_choice, check_level
from fasmtfl.study.accuracy import OVERALL_METRICS, SCORE_METRICS, WITHIN_METRICS
from fasmtfl.study.results import Evaluation

_COLUMNS = ["model", "reference", "metric", "score", "difference", "lower", "upper", "p_value"]
# Two routes to the same fit, such as an empty sparse model and the mean, differ by this much.
_ROUNDING = 1e-9


def compare_models(
    evaluation: Evaluation,
    reference: str | None = None,
    *,
    metric: str = "nMSE",
    level: float = 0.95,
) -> pd.DataFrame:
    """Paired differences between models over the folds of an evaluation.

    Folds share training rows, so their differences are not independent. The corrected resampled
    t-test of Nadeau and Bengio allows for that: the variance of the mean over J folds is the
    differences' variance times 1/J + (test rows / training rows).

    Parameters
    ----------
    evaluation : what `evaluate` returned.
    reference : the model that each other one is set against. By default, every pair once.
    metric : "nMSE", "nMSE_sd" or "wR"; or another of the evaluation's, such as "CC", "rMSE" or
        "AUC", which give a row per score.
    level : the confidence level of the intervals.

    Returns
    -------
    A DataFrame of `model, reference, metric, score, difference, lower, upper, p_value,
    p_corrected`. The difference is the model's value minus the reference's, so for an error a
    negative one favours the model. `p_value` is two-sided, and `p_corrected` is Holm's correction
    of it over the rows.
    """
    if not isinstance(evaluation, Evaluation):
        raise ValueError("compare_models takes the result of evaluate.")
    check_choice("metric", metric, OVERALL_METRICS + SCORE_METRICS + WITHIN_METRICS)
    check_level(level)
    models = evaluation.settings["models"]
    if reference is None:
        pairs = list(combinations(models, 2))
    else:
        check_choice("reference", reference, tuple(models))
        pairs = [(model, reference) for model in models if model != reference]
    rows = evaluation.fold_metrics[evaluation.fold_metrics.metric == metric]
    values = {key: part.to_numpy() for key, part in rows.groupby(["model", "score"])["value"]}
    overlap = evaluation.settings["test_to_train"]
    records = [
        (a, b, metric, score, *corrected_t(values[a, score], values[b, score], overlap, level))
        for a, b in pairs
        for score in rows.score.unique()
    ]
    table = pd.DataFrame(records, columns=_COLUMNS)
    return table.assign(p_corrected=holm(table.p_value.to_numpy(dtype=float)))


def corrected_t(a: Floats, b: Floats, overlap: float, level: float) -> tuple[float, ...]:
    """The mean of a - b over folds, its interval and p-value. `overlap` is test / train rows."""
    differences = np.where(np.isclose(a, b, rtol=_ROUNDING, atol=0), 0, a - b)
    differences = differences[~np.isnan(differences)]
    n = len(differences)
    if n < 2:
        return differences[0] if n else np.nan, np.nan, np.nan, np.nan
    mean = differences.mean()
    error = np.sqrt(differences.var(ddof=1) * (1 / n + overlap))
    if error == 0:
        return mean, mean, mean, float(mean == 0)
    margin = special.stdtrit(n - 1, (1 + level) / 2) * error
    return mean, mean - margin, mean + margin, 2 * special.stdtr(n - 1, -abs(mean) / error)


def holm(p_values: Floats) -> Floats:
    """Holm's correction of the p-values that are not NaN."""
    tested = np.count_nonzero(~np.isnan(p_values))
    order = np.argsort(p_values)[:tested]
    corrected = np.full(len(p_values), np.nan)
    corrected[order] = np.maximum.accumulate(p_values[order] * np.arange(tested, 0, -1))
    return np.minimum(corrected, 1)
