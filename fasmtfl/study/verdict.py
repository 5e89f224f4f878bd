"""Whether the primary model predicts anything that the covariates, or the mean, do not."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import special

from fasmtfl.core.arrays import Floats, Indices
from fasmtfl.core.parallel import single_threaded_blas
from fasmtfl.study.accuracy import WITHIN
from fasmtfl.study.comparison import compare_models, holm
from fasmtfl.study.evidence import AdditionTest, Evidence
from fasmtfl.study.models import BASELINE
from fasmtfl.study.permutation import PermutationTest
from fasmtfl.study.results import Evaluation

SIGNIFICANCE = 0.05
_NO_GAIN = 0.5  # the least p-value for "better" of a model whose error is not lower
_ROUNDING, _TINY = 1e-9, 1e-300


@dataclass(frozen=True)
class Verdict:
    """An evaluation's primary model against its baseline.

    Attributes
    ----------
    model : the primary model; None if only the baseline was evaluated.
    p : for the hypothesis that it predicts no score better than the baseline does.
    table : by score: `n`, the cells that were tested; `r`, the correlation of the score with what
        the model adds, given the covariates and site; `gain`, the share of the baseline's squared
        error that the model removes, within sites if those were held out; `p_people`, from the test
        on people, corrected over the scores; and `p`, which also needs a gain, and the permutation
        test if there is one.
    gain : the same over all scores.
    p_people : for all scores, from the test on people alone.
    untested : the number of rows that lack a covariate, and so are no evidence.
    comparison : every model against the baseline, from `compare_models`, in nMSE and in CC.
    """

    model: str | None
    p: float
    table: pd.DataFrame
    gain: float
    p_people: float
    untested: int
    comparison: pd.DataFrame

    @property
    def found(self) -> bool:
        """Whether the model predicts better than the baseline."""
        return self.p <= SIGNIFICANCE

    @property
    def scores(self) -> list[str]:
        """The scores for which it does."""
        return self.table.index[self.table.p <= SIGNIFICANCE].tolist()

    @property
    def best(self) -> str | None:
        """Another name for `model`."""
        return self.model


def judge(evaluation: Evaluation, permutation: PermutationTest | None = None) -> Verdict:
    """Set the first model against `covariates`, which the evaluation must include."""
    models, scores = evaluation.settings["models"], evaluation.settings["scores"]
    if BASELINE not in models:
        raise ValueError(f"Models are judged against {BASELINE!r}: add it to evaluate's models.")
    primary = next((label for label in models if label != BASELINE), None)
    evidence, counts = _test_people(evaluation, primary or BASELINE)
    p_people, by_score = _p_values(evidence, evaluation.settings["n_features"])
    # A site that was held out has an offset, which is reported apart.
    suffix = WITHIN if evaluation.settings["leave_site_out"] else ""
    gains = _gains(evaluation, primary or BASELINE, f"rMSE{suffix}", power=2)
    (gain,) = _gains(evaluation, primary or BASELINE, f"nMSE{suffix}", power=1)
    table = pd.DataFrame(
        {"n": counts, "r": evidence.r[:-1], "gain": gains, "p_people": by_score},
        pd.Index(scores, name="score"),
    )

    table["p"], p = np.where(gains > 0, by_score, np.maximum(by_score, _NO_GAIN)), p_people
    if permutation is not None and permutation.can_reach(SIGNIFICANCE):
        table["p"] = np.maximum(table.p, permutation.table.p_corrected.to_numpy())
        p = max(p, permutation.p_value)
    if not gain > 0:
        # Only single scores can then be claimed.
        p = max(p, min(table.p.min(), _NO_GAIN))
    comparison = [compare_models(evaluation, BASELINE, metric=name) for name in ("nMSE", "CC")]
    untested = len(evaluation.study.Y) - len(evaluation.study.complete_rows())
    return Verdict(
        primary,
        float(p),
        table,
        float(gain),
        p_people,
        untested,
        pd.concat(comparison, ignore_index=True),
    )


def _test_people(evaluation: Evaluation, model: str) -> tuple[Evidence, Indices]:
    rows = evaluation.study.complete_rows()
    study = evaluation.study.take(rows)
    added = evaluation.additions(model, BASELINE)[rows]
    with single_threaded_blas:
        evidence = AdditionTest(study).weigh(study.Y, added)
    return evidence, (~np.isnan(study.Y + added)).sum(axis=0)


def _p_values(evidence: Evidence, n_features: int) -> tuple[float, Floats]:
    """Simes's p-value over each score and all together, and then Holm's for each score."""
    n_scores = len(evidence.t) - 1
    directions = np.minimum(n_features, evidence.freedom) * np.r_[np.ones(n_scores), n_scores]
    p = np.nan_to_num(_tail(evidence.t, evidence.freedom, directions), nan=1)
    ordered = np.sort(p)
    overall = float((ordered * len(p) / np.arange(1, len(p) + 1)).min())
    return overall, np.maximum(holm(p[:-1]), overall)


def _tail(t: Floats, freedom: Floats, directions: Floats) -> Floats:
    """The chance of so large a t without signal, for a model that can fit so many directions.

    Each fold trains on the others' test rows, so t is not normal. Noise puts a chi-squared Q into
    v directions, and then t is (Q - v) / sqrt(Q). For many directions its variance is 2; for one,
    this is the two-sided test of a correlation. Fewer directions give less, so v is the most.
    """
    z = -special.ndtri(special.stdtr(freedom, -t).clip(_TINY, 1 - _ROUNDING))
    return special.chdtrc(directions, np.square(z + np.sqrt(z**2 + 4 * directions)) / 4)


def _gains(evaluation: Evaluation, model: str, metric: str, power: int) -> Floats:
    """The share of the baseline's squared error that the model removes.

    It is 0 where the mean over the folds, which the tables show, has the other sign.
    """
    rows = evaluation.metrics[evaluation.metrics.metric == metric]
    own, baseline = (
        rows[rows.model == name][["pooled", "mean"]].to_numpy() for name in (model, BASELINE)
    )
    pooled, mean = (1 - (own / np.where(baseline > 0, baseline, np.nan)) ** power).T
    return np.where((pooled * mean > 0) & (np.abs(pooled) > _ROUNDING), pooled, 0)
