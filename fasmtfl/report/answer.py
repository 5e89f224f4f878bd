"""An analysis's result in plain words, for the top of the report and for the terminal."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from fasmtfl.analysis import Analysis
from fasmtfl.io.messages import count
from fasmtfl.study.results import ALL_SCORES
from fasmtfl.study.verdict import BASELINE, SIGNIFICANCE

_SMALLEST_P = 0.001


@dataclass(frozen=True)
class Answer:
    """One sentence that gives the result, and those that back it."""

    finding: Literal["found", "unclear", "nothing"]
    headline: str
    details: list[str]


def answer(analysis: Analysis) -> Answer:
    """Whether the features predict the scores, how well, and which features matter."""
    if analysis.verdict.best is None:
        return Answer("nothing", "No model that uses the features was evaluated.", [])
    finding, headline = _headline(analysis)
    details = [
        " ".join(_performance(analysis)),
        _permutation(analysis),
        _features(analysis, trusted=finding == "found"),
    ]
    return Answer(finding, headline, [text for text in details if text])


def enumeration(items: Iterable[Any], most: int = 6, word: str = "and") -> str:
    """For example, "a, b and c", or "a, b and 7 more"."""
    names = [str(item) for item in items]
    if len(names) > most:
        names = [*names[: most - 1], f"{len(names) - most + 1:,} more"]
    return f" {word} ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


def p_text(p: float) -> str:
    """A p-value as a table prints it."""
    if np.isnan(p):
        return "undefined"
    if p < _SMALLEST_P:
        return f"< {_SMALLEST_P}"
    return f"{p:.3f}" if p < 0.1 else f"{p:.2f}"


def covariate_names(analysis: Analysis) -> list[str]:
    """The covariates as the user named them, not their encoded columns."""
    named = list(analysis.cohort.recipe.covariates) if analysis.cohort else []
    return named or analysis.evaluation.settings["covariates"]


def feature_noun(analysis: Analysis) -> str:
    """What to call a column."""
    return "voxel" if analysis.cohort and analysis.cohort.recipe.grid else "feature"


def _p(p: float) -> str:
    return f"p {p_text(p)}" if p < _SMALLEST_P else f"p = {p_text(p)}"


def _permuted_signal(analysis: Analysis) -> list[str]:
    table = None if analysis.permutation is None else analysis.permutation.table
    return [] if table is None else table.score[table.p_corrected <= SIGNIFICANCE].tolist()


def _headline(analysis: Analysis) -> tuple[Literal["found", "unclear", "nothing"], str]:
    verdict, scores = analysis.verdict, analysis.evaluation.settings["scores"]
    covariates = covariate_names(analysis)
    rival = f"{enumeration(covariates, 4)} alone" if covariates else "chance"
    source = "images" if feature_noun(analysis) == "voxel" else "features"
    signal = _permuted_signal(analysis)
    if not verdict.found and signal:
        return "unclear", (
            f"The {source} hold a weak signal for {enumeration(signal)}, but no model predicts "
            f"clearly better than {rival}."
        )
    if not verdict.found:
        which = enumeration(scores, word="or") if len(scores) < 3 else "any score"
        return "nothing", f"No model predicts {which} clearly better than {rival}."
    if analysis.permutation is not None and not signal:
        return "unclear", (
            f"The evidence is mixed: cross-validation favours the {source} over {rival}, but the "
            "permutation test does not."
        )
    others = [score for score in scores if score not in verdict.scores]
    if not verdict.scores and len(scores) > 1:
        return "found", (
            f"The {source} predict the scores better than {rival} when they are taken together, "
            "though no single score stands out."
        )
    if not verdict.scores or not others:
        which = enumeration(scores) if len(scores) < 4 else f"all {len(scores)} scores"
        return "found", f"The {source} predict {which} better than {rival}."
    return "found", (
        f"The {source} predict {enumeration(verdict.scores)} better than {rival}. "
        f"For {enumeration(others)} the gain, if any, is not clear."
    )


def _performance(analysis: Analysis) -> list[str]:
    verdict, settings = analysis.verdict, analysis.evaluation.settings
    means = analysis.evaluation.metrics.set_index(["model", "metric", "score"])["mean"].sort_index()
    error, baseline = (means[model, "nMSE", ALL_SCORES] for model in (verdict.best, BASELINE))
    if not baseline > 0:
        return ["The scores leave nothing to predict."]
    adjusted = bool(settings["covariates"])
    rival = "the covariates alone" if adjusted else "guessing the mean"
    rows = verdict.comparison
    row = rows[(rows.model == verdict.best) & (rows.metric == "nMSE")].iloc[0]
    several = len(settings["models"]) > 2
    name = f"the best model, {verdict.best}," if several else f"the {verdict.best} model"
    change = abs(error / baseline - 1)
    direction = f"{change:.{0 if change >= 0.1 else 1}%} {'less' if error < baseline else 'more'}"
    sentences = [
        f"On subjects that it had not seen, {name} made "
        + (f"{direction} squared error than" if change >= 5e-4 else "the same error as")
        + f" {rival}"
        + ("." if np.isnan(row.p_corrected) else f" (corrected {_p(row.p_corrected)}).")
    ]
    r = means[verdict.best, "CC"].reindex(settings["scores"]).dropna()
    if verdict.found and len(r):
        ranked = r.sort_values(ascending=False).items()
        listed = enumeration(f"{value:z.2f} for {score}" for score, value in ranked)
        whose = "Its predictions, which use the covariates too," if adjusted else "Its predictions"
        sentences.append(f"{whose} correlate with the observed values at r = {listed}.")
    if verdict.found and verdict.ties:
        sentences.append(f"It is not clearly better than {enumeration(verdict.ties, 10, 'or')}.")
    if verdict.found and error >= 1:
        sentences.append("Its error is still no lower than that of guessing the mean.")
    if not verdict.found:
        sentences.append("A weak effect may need more subjects to show.")
    return sentences


def _permutation(analysis: Analysis) -> str:
    if (test := analysis.permutation) is None:
        return ""
    n = test.settings["n_permutations"]
    subject = f"A test of {test.settings['model']} with {count(n, 'permutation')}"
    if signal := _permuted_signal(analysis):
        return f"{subject} finds signal for {enumeration(signal)} ({_p(test.p_value)})."
    if 1 / (n + 1) > SIGNIFICANCE:
        return f"{subject} is too small to find anything; it needs at least 19."
    return f"{subject} finds no signal ({_p(test.p_value)})."


def _features(analysis: Analysis, trusted: bool) -> str:
    if analysis.linear_model is None:
        return ""
    noun, total = feature_noun(analysis), analysis.evaluation.settings["n_features"]
    table = analysis.biomarkers()
    kept = table.feature[table.importance > 0]
    if kept.empty:
        return f"Fitted on all subjects, {analysis.linear_model} selects no {noun}."
    if not trusted:
        return f"On this evidence, no {noun} should be called a biomarker, whatever its weight."
    share = f"all {total:,}" if len(kept) == total else f"{len(kept):,} of the {total:,}"
    text = f"Fitted on all subjects, {analysis.linear_model} uses {share} {noun}s"
    text += "." if noun == "voxel" else f", led by {enumeration(kept[:3])}."
    if analysis.stability is not None:
        stable = analysis.stability.stable
        which = enumeration(stable) if 0 < len(stable) < 4 else count(len(stable), noun)
        text += f" Across random halves of the subjects, {which} proved stable."
    return text
