"""An analysis's result in plain words, for the top of the report and for the terminal."""

from dataclasses import dataclass
from typing import Any, Literal

import pandas as pd

from fasmtfl.analysis import Analysis
from fasmtfl.io.messages import count
from fasmtfl.io.recipe import Recipe
from fasmtfl.report.follow_up import scans_used
from fasmtfl.report.tables import HEADINGS
from fasmtfl.report.wording import (
    NO_CHANGE,
    enumeration,
    number,
    p_clause,
    p_text,
    percent,
    significant,
    spoken_scores,
)
from fasmtfl.study.accuracy import WITHIN
from fasmtfl.study.models import BASELINE
from fasmtfl.study.verdict import SIGNIFICANCE

_SLIGHT = 0.05  # of a score's variance
_MINOR = 0.25  # of a model's squared weights
_MOST_COVARIATES = 4  # that a headline names
_MOST_SENTENCES = 4  # of one kind, one for each score


@dataclass(frozen=True)
class Answer:
    """One sentence that gives the result, and those that back it."""

    finding: Literal["found", "unclear", "nothing"]
    headline: str
    details: list[str]


def answer(analysis: Analysis) -> Answer:
    """Whether the features predict the scores, how well, and which features matter."""
    if analysis.verdict.model is None:
        return Answer("nothing", "No model that uses the features was evaluated.", [])
    finding, headline = _headline(analysis)
    about_gain = _error, _size, _correlations, _untested
    details = [
        " ".join(filter(None, [part(analysis) for part in about_gain])),
        _offsets(analysis),
        " ".join(filter(None, [scans_used(analysis.cohort), _changes(analysis)])),
        _permutation(analysis),
        _features(analysis),
    ]
    return Answer(finding, headline, [text for text in details if text])


def answer_values(analysis: Analysis) -> dict[str, Any]:
    """The answer as plain values, for `answer.json`."""
    verdict = analysis.verdict
    scores = {
        score: {
            "model": verdict.model,
            "found": bool(row.p <= SIGNIFICANCE),
            "p": float(row.p),
            "gain": float(row.gain),
            "n": int(row.n),
        }
        for score, row in verdict.table.iterrows()
    }
    return {
        "model": verdict.model,
        "found": verdict.found,
        "p": verdict.p,
        "gain": verdict.gain,
        "headline": answer(analysis).headline,
        "biomarkers": analysis.named_features(),
        "simulated": analysis.planted is not None,
        "site": analysis.evaluation.settings["site"],
        "scans": scans_used(analysis.cohort) or None,
        "scores": scores,
    }


def answer_table(analysis: Analysis) -> pd.DataFrame:
    """The figures behind the answer as text, with a row for each score."""
    verdict, settings = analysis.verdict, analysis.evaluation.settings
    scores, columns = verdict.table.index, {"n": verdict.table.n.map("{:,}".format)}
    is_diagnosis = scores.isin(settings["diagnoses"])
    for metric, own in [("CC", scores[~is_diagnosis]), ("AUC", scores[is_diagnosis])]:
        if len(own):
            columns[HEADINGS[metric]] = _means(analysis, verdict.model, metric)[own].map(number)
        if len(own) and settings["covariates"]:
            baseline = _means(analysis, BASELINE, metric)[own]
            columns[f"baseline's {HEADINGS[metric]}"] = baseline.map(number)
    columns |= {"gain": verdict.table.gain.map("{:z.1%}".format), "p": verdict.table.p.map(p_text)}
    return pd.DataFrame(columns, scores).fillna("")


def covariate_names(analysis: Analysis) -> list[str]:
    """The covariates as the user named them, not their encoded columns."""
    named = spoken_covariates(analysis.cohort.recipe) if analysis.cohort else []
    return named or analysis.evaluation.settings["covariates"]


def spoken_covariates(recipe: Recipe) -> list[str]:
    """A recipe's covariates in a sentence, where a target among them is its first value."""
    targets = recipe.target_columns()
    return [f"the first {name}" if name in targets else name for name in recipe.covariates]


def feature_noun(analysis: Analysis) -> str:
    """What to call a column."""
    return analysis.cohort.recipe.noun if analysis.cohort else "feature"


def _permuted_signal(analysis: Analysis) -> list[str]:
    table = None if analysis.permutation is None else analysis.permutation.table
    return [] if table is None else table.score[table.p_corrected <= SIGNIFICANCE].tolist()


def _headline(analysis: Analysis) -> tuple[Literal["found", "unclear", "nothing"], str]:
    verdict, scores = analysis.verdict, analysis.evaluation.settings["scores"]
    covariates = covariate_names(analysis)
    rival = f"{enumeration(covariates)} alone" if covariates else "chance"
    if len(covariates) > _MOST_COVARIATES:
        rival = "the covariates alone"
    horizons = analysis.evaluation.settings["horizons"]
    source = "images" if feature_noun(analysis) == "voxel" else "features"
    if verdict.found:
        return "found", _claim(analysis, source, rival)
    which = (
        spoken_scores(scores, horizons, word="or") if len(scores) < 3 or horizons else "any score"
    )
    headline = f"The {source} do not predict {which} clearly better than {rival}."
    permuted = analysis.permutation is not None and analysis.permutation.can_reach(SIGNIFICANCE)
    if permuted and (verdict.p_people <= SIGNIFICANCE) != bool(_permuted_signal(analysis)):
        return "unclear", f"{headline} The evidence is mixed, as the two tests disagree."
    return "nothing", headline


def _claim(analysis: Analysis, source: str, rival: str) -> str:
    verdict, scores = analysis.verdict, analysis.evaluation.settings["scores"]
    claimed, horizons = verdict.scores or scores, analysis.evaluation.settings["horizons"]
    r2 = f"R2{WITHIN}" if analysis.evaluation.settings["leave_site_out"] else "R2"
    gains = _means(analysis, verdict.model, r2) - _means(analysis, BASELINE, r2)
    better = f"{'slightly ' if gains[claimed].max() < _SLIGHT else ''}better than {rival}"
    if not verdict.scores and len(scores) > 1:
        return (
            f"The {source} predict the scores {better} when they are taken together, though no "
            "single score stands out."
        )
    if others := [score for score in scores if score not in claimed]:
        return (
            f"The {source} predict {spoken_scores(claimed, horizons)} {better}. "
            f"For {spoken_scores(others, horizons)} the gain, if any, is not clear."
        )
    which = (
        spoken_scores(scores, horizons)
        if len(scores) < 4 or horizons
        else f"all {len(scores)} scores"
    )
    return f"The {source} predict {which} {better}."


def _error(analysis: Analysis) -> str:
    """The gain in the scores that the headline claims, or else in all."""
    verdict, settings = analysis.verdict, analysis.evaluation.settings
    if not _means(analysis, BASELINE, "nMSE").iloc[0] > 0:
        return "The scores leave nothing to predict."
    rival = "the covariates alone" if settings["covariates"] else "guessing the mean"
    gains = verdict.table.gain[verdict.scores]
    if len(gains) and (len(gains) < len(verdict.table) or verdict.gain <= 0):
        amounts = enumeration(f"{percent(gain)} for {score}" for score, gain in gains.items())
        result = f"had less squared error than {rival}, by {amounts}"
    elif abs(verdict.gain) < NO_CHANGE and not verdict.found:
        result = f"had about the same error as {rival}"
    else:
        direction = "less" if verdict.gain > 0 else "more"
        result = f"had {percent(abs(verdict.gain))} {direction} squared error than {rival}"
    place = "Within sites" if settings["leave_site_out"] else "On subjects"
    text = (
        f"{place} that it had not seen, the {verdict.model} model {result} ({p_clause(verdict.p)})."
    )
    return text if verdict.found else f"{text} A weak effect may need more subjects to show."


def _correlations(analysis: Analysis) -> str:
    settings, model = analysis.evaluation.settings, analysis.verdict.model
    if not analysis.verdict.found:
        return ""
    r = _means(analysis, model, "CC").drop(settings["diagnoses"])
    r, auc, parts = _last(analysis, r), _last(analysis, _means(analysis, model, "AUC")), []
    if len(r):
        parts.append(f"correlate with the observed values at r = {_by_score(r)}")
    if len(auc):
        parts.append(f"have an AUC of {_by_score(auc)}")
    adjusted = ", which use the covariates too," if covariate_names(analysis) else ""
    if settings["leave_site_out"]:
        own = [name for name in covariate_names(analysis) if name != settings["site"]]
        subject = f"Within a site, its predictions{adjusted if own else ''}"
    else:
        subject = f"Its predictions{adjusted}"
    text = f"{subject} {', and '.join(parts)}." if parts else ""
    if settings["site"] and not settings["leave_site_out"]:
        within = _last(analysis, analysis.verdict.table.r)
        text += f" What the features add within sites has r = {_by_score(within)}."
    return text


def _last(analysis: Analysis, values: pd.Series) -> pd.Series:
    """The values that are defined; of a prognosis, only those at the last horizon."""
    horizons = analysis.evaluation.settings["horizons"]
    end = f"@{horizons[-1]:g}" if horizons else ""
    return values.filter([score for score in values.index if score.endswith(end)]).dropna()


def _by_score(values: pd.Series) -> str:
    ordered = values.sort_values(ascending=False)
    return enumeration(f"{value:z.2f} for {score}" for score, value in ordered.items())


def _offsets(analysis: Analysis) -> str:
    """How a model that was tested on whole sites carries to another."""
    evaluation = analysis.evaluation
    if not evaluation.settings["leave_site_out"]:
        return ""
    table = evaluation.subgroups
    table = table[
        (table.model == analysis.verdict.model) & (table.by == evaluation.settings["site"])
    ]
    pooled = evaluation.metrics.set_index(["model", "metric", "score"]).pooled
    sentences = ["A new site also has an offset, its observed mean less the predicted one."]
    for score in evaluation.settings["scores"][:_MOST_SENTENCES]:
        offsets = table.value[(table.score == score) & (table.metric == "offset")]
        within, total = (
            pooled[analysis.verdict.model, name, score] for name in (f"rMSE{WITHIN}", "rMSE")
        )
        low, high = (significant(each, total) for each in (offsets.min(), offsets.max()))
        sentences.append(
            f"For {score} it ran from {low} to {high}, and took the error (rMSE) from "
            f"{significant(within, total)} within sites to {significant(total)}."
        )
    return " ".join(sentences)


def _changes(analysis: Analysis) -> str:
    """The first score alone gives a high r with a later one, but not with the change."""
    table = analysis.evaluation.change_metrics
    r = table[table.metric == "CC"].set_index(["model", "score"]).value
    if r.empty or not analysis.verdict.found:
        return ""
    model, baseline = _last(analysis, r[analysis.verdict.model]), r[BASELINE]
    pairs = (
        f"{own:z.2f} for {name} (baseline {baseline[name]:z.2f})" for name, own in model.items()
    )
    return f"For the change per year, r = {enumeration(pairs)}."


def _size(analysis: Analysis) -> str:
    if (size := analysis.size) is None or not analysis.verdict.found:
        return ""
    if size.table.empty:
        return f"The gain is beyond {size.kind}, as {size.source} is a covariate."
    shares = _last(analysis, size.table.share[analysis.verdict.scores or size.table.index])
    amounts = [
        f"{'all' if share >= 1 else f'{share:.0%}'} for {score}" for score, share in shares.items()
    ]
    return f"Of that gain, {size.kind} alone would give {enumeration(amounts)}." if amounts else ""


def _untested(analysis: Analysis) -> str:
    untested = analysis.verdict.untested
    return f"The tests leave out {count(untested, 'row')} without a covariate." if untested else ""


def _means(analysis: Analysis, model: str | None, metric: str) -> pd.Series:
    """Means over the folds, or the pooled value where no fold has one."""
    rows = analysis.evaluation.metrics
    rows = rows[(rows.model == model) & (rows.metric == metric)].set_index("score")
    return rows["mean"].fillna(rows.pooled)


def _permutation(analysis: Analysis) -> str:
    if (test := analysis.permutation) is None:
        return ""
    subject = f"A test with {count(test.settings['n_permutations'], 'permutation')}"
    if signal := _permuted_signal(analysis):
        return f"{subject} finds signal for {enumeration(signal)} ({p_clause(test.p_value)})."
    if not test.can_reach(SIGNIFICANCE):
        return f"{subject} is too small to find anything; it needs at least 19."
    return f"{subject} finds no signal ({p_clause(test.p_value)})."


def _features(analysis: Analysis) -> str:
    if analysis.linear_model is None:
        return ""
    noun, named = feature_noun(analysis), analysis.named_features()
    if not analysis.verdict.found:
        return f"On this evidence, no {noun} should be called a biomarker, whatever its weight."
    if analysis.stability is None:
        return f"Stability was not tested, so no {noun} is named."
    halves = "across random halves of the subjects"
    if not named:
        return f"The signal is spread out: no leading {noun} is stable {halves}."
    weights = analysis.biomarkers().set_index("feature").importance ** 2
    verb = "is" if len(named) == 1 else "are"
    which = "." if noun == "voxel" else f": {enumeration(named, 10)}."
    text = f"Of the model's leading {noun}s, {len(named):,} {verb} stable {halves}{which}"
    if weights[named].sum() < _MINOR * weights.sum():
        text += f" Most of the signal is spread out over the other {noun}s."
    return text
