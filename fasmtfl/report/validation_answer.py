"""A validation's result in plain words, for the top of its report and for the terminal."""

from functools import partial

import numpy as np
import pandas as pd

from fasmtfl.io.messages import count
from fasmtfl.report.answer import Answer, spoken_covariates
from fasmtfl.report.follow_up import scans_used
from fasmtfl.report.wording import enumeration, p_clause, spoken_scores, with_interval
from fasmtfl.study.verdict import SIGNIFICANCE
from fasmtfl.validation import Validation

FAR = 0.5  # training standard deviations
_ERRORS = 2  # standard errors of the new mean
_MOST_SCORES = 4  # that get sentences of their own


def validation_answer(validation: Validation) -> Answer:
    """Whether the predictions follow the new scores, how closely, and how far off they are."""
    scores, evidence = validation.settings["scores"], validation.evidence
    figures = validation.metrics.set_index(["score", "metric"])
    followed = evidence.index[evidence.p <= SIGNIFICANCE].tolist()
    adjusted = adjusted_for(validation)
    spoken = partial(spoken_scores, horizons=validation.settings["horizons"])
    beyond = (
        f", beyond {enumeration(adjusted) if len(adjusted) < 5 else 'the covariates'}"
        if adjusted
        else ""
    )
    step = len(validation.settings["horizons"]) or 1  # of a prognosis, the last horizon
    details = [
        _of_score(validation, figures.loc[score], score)
        for score in scores[step - 1 :: step][:_MOST_SCORES]
    ]
    details += filter(None, [scans_used(validation.cohort), _shift(validation)])
    if not followed:
        which = enumeration(scores, word="or") if len(scores) < 3 else "any score"
        return Answer(
            "nothing",
            f"In the new cohort the predictions do not clearly follow {which}{beyond}.",
            details,
        )
    headline = f"In the new cohort the predictions follow {spoken(followed)}{beyond}."
    if others := [score for score in scores if score not in followed]:
        headline += f" For {spoken(others)} that is not clear."
    if poor := [score for score in followed if not figures.pooled[score, "R2"] > 0]:
        headline += f" But for {spoken(poor)} they err more than this cohort's own mean would."
    return Answer("unclear" if poor else "found", headline, details)


def adjusted_for(validation: Validation) -> list[str]:
    """The model's covariates as the user named them, and the new cohort's site."""
    cohort, recipe = validation.cohort, validation.cohort.recipe
    names = [name for name in spoken_covariates(recipe) or cohort.covariates if name != recipe.site]
    return [*map(str, names), *filter(None, [cohort.site])]


def far_features(shift: pd.DataFrame, n_people: int) -> pd.DataFrame:
    """The rows of `Validation.shift` that have moved by more than rounding and chance explain."""
    return shift[shift["shift"].abs() > FAR + shift.rounding + _ERRORS / n_people**0.5]


def _of_score(validation: Validation, figures: pd.DataFrame, score: str) -> str:
    def figure(metric: str) -> str:
        return with_interval(metric, *figures.loc[metric, ["pooled", "lower", "upper"]])

    def excludes(metric: str, value: float) -> bool:
        return bool(figures.lower[metric] > value or figures.upper[metric] < value)

    if score in validation.settings["diagnoses"]:
        text = f"{score}: the AUC is {figure('AUC')} and the Brier score {figure('Brier')}"
    else:
        text = f"{score}: r is {figure('CC')} and the mean absolute error {figure('MAE')}"
    p = validation.evidence.p[score]
    text += "." if np.isnan(p) else f"; {p_clause(p)}."
    if excludes("offset", 0):
        side = "low" if figures.pooled["offset"] > 0 else "high"
        text += f" Predictions are too {side}, with an offset of {figure('offset')}."
    if excludes("slope", 1) and figures.pooled["slope"] > 0:
        side = "little" if figures.pooled["slope"] > 1 else "much"
        text += f" They vary too {side}, with a slope of {figure('slope')}."
    if "coverage" in figures.index:
        level = f"{100 * validation.settings['level']:g}%"
        text += f" Intervals meant to hold {level} of the values hold {figure('coverage')}."
    return text


def _shift(validation: Validation) -> str:
    if (shift := validation.shift) is None:
        return ""
    far, noun = far_features(shift, validation.settings["n_people"]), validation.cohort.recipe.noun
    away = f"over {FAR} training standard deviations from the training mean"
    if far.empty:
        return f"No {noun}'s mean lies clearly {away}."
    leading = "" if noun == "voxel" else f", led by {enumeration(far.feature[:3])}"
    return f"In {len(far):,} of the {count(len(shift), noun)} the mean lies {away}{leading}."
