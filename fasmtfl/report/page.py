"""`report.html`: one file that needs no network, filled from the templates beside this module."""

from pathlib import Path
from typing import Any

import pandas as pd

from fasmtfl.analysis import Analysis
from fasmtfl.blend.estimator import BlendCV
from fasmtfl.io.images.atlas import Atlas, match_regions
from fasmtfl.io.images.resample import voxel_sizes
from fasmtfl.io.recipe import ImageRecipe
from fasmtfl.io.storage.output import PathLike, check_destination
from fasmtfl.report.answer import answer, covariate_names
from fasmtfl.report.atlas import check_drawable
from fasmtfl.report.brain_figures import draw_brains
from fasmtfl.report.clusters import TOP_CLUSTERS, leading_clusters, primary_clusters
from fasmtfl.report.figures import TOP_FEATURES, draw_charts
from fasmtfl.report.gallery import open_gallery
from fasmtfl.report.maps import FALSE_DISCOVERY_RATE, MOST_BRAINS, PATTERN_THRESHOLD
from fasmtfl.report.plot_features import MOST_CORRELATED
from fasmtfl.report.render import records, write_page
from fasmtfl.report.sections import shared_values
from fasmtfl.report.tables import effect_cells
from fasmtfl.report.validation_page import validation_values
from fasmtfl.report.wording import spoken_scores
from fasmtfl.study.models import BASELINE, MODELS
from fasmtfl.study.results import Evaluation
from fasmtfl.study.verdict import judge
from fasmtfl.validation import Validation

_MOST_GROSS = 200
_CONSTANTS = {
    "BASELINE": BASELINE,
    "FALSE_DISCOVERY_RATE": FALSE_DISCOVERY_RATE,
    "MODELS": MODELS,
    "MOST_BRAINS": MOST_BRAINS,
    "MOST_CORRELATED": MOST_CORRELATED,
    "PATTERN_THRESHOLD": PATTERN_THRESHOLD,
    "TOP_CLUSTERS": TOP_CLUSTERS,
}


def write_report(
    analysis: Analysis | Evaluation | Validation,
    path: PathLike,
    *,
    atlas: Atlas | None = None,
    title: str | None = None,
    overwrite: bool = False,
) -> None:
    """Write the answer, the tables and plots behind it, and the methods as one HTML file.

    Parameters
    ----------
    analysis : from `analyze` or `validate`. The result of `evaluate`, which must include the
        `covariates` model, gives a shorter report, without the features and the participants.
    path : the exact path to write. The file appears whole or not at all.
    atlas : from `load_atlas`, to draw the weights of regional features on the brain, or to name
        the regions of clusters of voxels.
    title : the heading; by default it names the scores.
    overwrite : whether to replace an existing file.
    """
    if isinstance(analysis, Evaluation):
        models = analysis.settings["models"]
        analysis = Analysis(analysis, judge(analysis), models, analysis.warnings)
    if not isinstance(analysis, Analysis | Validation):
        raise ValueError("write_report takes the result of analyze, evaluate or validate.")
    inputs = analysis.cohort.files if analysis.cohort else ()
    check_destination(path, overwrite=overwrite, inputs=inputs)
    write_analysis(analysis, path, atlas=atlas, title=title, overwrite=overwrite)


def write_analysis(
    analysis: Analysis | Validation,
    path: PathLike,
    *,
    atlas: Atlas | None,
    title: str | None,
    figure_folder: Path | None = None,
    overwrite: bool = False,
) -> None:
    """Write the page, and with a `figure_folder` each of its figures as a file there."""
    if isinstance(analysis, Validation):
        with open_gallery(figure_folder) as gallery:
            values = validation_values(gallery, analysis, title)
        write_page("validation.html.j2", values, path, overwrite=overwrite)
        return
    if analysis.cohort:
        check_drawable(analysis.cohort, atlas)
    with open_gallery(figure_folder) as gallery:
        model = analysis.verdict.model or BASELINE
        shared = shared_values(gallery, analysis.evaluation, model, analysis.cohort)
        draw_charts(gallery, analysis)
        brains = draw_brains(gallery, analysis, atlas)
    settings = analysis.evaluation.settings
    scores = spoken_scores(settings["scores"], settings["horizons"], 5)
    values = {
        "title": title or f"Predicting {scores}",
        "brains": brains,
        "atlas": atlas,
        **shared,
        **_CONSTANTS,
        **_results(analysis),
        **_features(analysis, atlas),
        **_methods(analysis),
    }
    write_page("report.html.j2", values, path, overwrite=overwrite)


def _results(analysis: Analysis) -> dict[str, Any]:
    evaluation, comparison = analysis.evaluation, analysis.verdict.comparison
    effects = analysis.effects
    return {
        "analysis": analysis,
        "answer": answer(analysis),
        "warnings": analysis.warnings,
        "best": analysis.verdict.model,
        "means": evaluation.metrics.set_index(["model", "score", "metric"])["mean"].to_dict(),
        "correlation_table": evaluation.summary("correlation"),
        "error_table": evaluation.summary("error"),
        "overall": records(comparison[comparison.metric == "nMSE"]),
        "by_score": records(analysis.verdict.table.reset_index()),
        "versus": records(analysis.versus),
        "permutations": records(analysis.permutation.table if analysis.permutation else None),
        "effects": None if effects is None else effect_cells(effects, evaluation.settings["site"]),
        "blend": _blend_weights(analysis),
    }


def _blend_weights(analysis: Analysis) -> pd.DataFrame | None:
    estimators = (fit.estimator_ for fit in analysis.fits.values() if fit.model != "metric")
    if (blend := next((each for each in estimators if isinstance(each, BlendCV)), None)) is None:
        return None
    return pd.DataFrame(blend.weights_, analysis.evaluation.settings["scores"], blend.components_)


def _features(analysis: Analysis, atlas: Atlas | None) -> dict[str, Any]:
    table = analysis.biomarkers()
    kept = table[table.importance > 0]
    top = kept.head(TOP_FEATURES)
    clusters = primary_clusters(analysis, atlas)
    placed = match_regions(atlas.regions, table.feature) if atlas and clusters is None else {}
    return {
        "owner": analysis.linear_model,
        "named": analysis.named_features(),
        "n_kept": len(kept),
        "top": records(top),
        "brought_in": records(kept[kept.brought_in_by.notna()] if len(kept) else None),
        "n_placed": len(placed),
        "clusters": [] if clusters is None else records(leading_clusters(clusters)),
        "n_clusters": 0 if clusters is None else len(clusters),
    }


def _methods(analysis: Analysis) -> dict[str, Any]:
    evaluation, cohort = analysis.evaluation, analysis.cohort
    grid = cohort.recipe.grid if cohort and isinstance(cohort.recipe, ImageRecipe) else None
    chosen = evaluation.chosen.drop(columns="fold").melt(["model", "score"], var_name="setting")
    chosen = chosen.dropna().sort_values(
        "model", key=lambda names: names.map(evaluation.settings["models"].index), kind="stable"
    )
    ranges = chosen.groupby(["model", "setting"], sort=False).value
    tuning = ranges.agg(["median", "min", "max"]).reset_index()
    return {
        "voxel_sizes": voxel_sizes(grid.affine).tolist() if grid else [],
        "covariates": covariate_names(analysis),
        "imputed": evaluation.imputed.sort_values(ascending=False, kind="stable"),
        "gross": records(evaluation.gross.head(_MOST_GROSS)),
        "tuning": records(tuning[tuning["max"] > 0]),
    }
