"""Which charts an analysis has the results for, and their sizes."""

from functools import partial

from matplotlib.figure import Figure

from fasmtfl.analysis import Analysis
from fasmtfl.io.recipe import ImageRecipe
from fasmtfl.report import plots
from fasmtfl.report.gallery import NARROW, WIDTH, Gallery
from fasmtfl.study.models import BASELINE

TOP_FEATURES = 20


def draw_charts(gallery: Gallery, analysis: Analysis) -> None:
    """Add every figure that is not on the brain."""
    _performance(gallery, analysis)
    _features(gallery, analysis)
    _tuning(gallery, analysis)


def _performance(gallery: Gallery, analysis: Analysis) -> None:
    evaluation, best = analysis.evaluation, analysis.verdict.model
    scores, n_models = evaluation.settings["scores"], len(evaluation.settings["models"])
    draw = partial(plots.plot_predictions, evaluation, model=best or BASELINE)
    gallery.panels("predictions", draw, scores, 1)
    if best is not None:
        draw = partial(plots.plot_comparison, evaluation)
        gallery.single("comparison", draw, 0.4 + 0.22 * n_models, NARROW)
    if analysis.permutation is not None:
        draw = partial(plots.plot_permutations, analysis.permutation)
        gallery.panels("permutations", draw, scores, 0.65)


def _features(gallery: Gallery, analysis: Analysis) -> None:
    if (cohort := analysis.cohort) is None or isinstance(cohort.recipe, ImageRecipe):
        return
    if rows := min(TOP_FEATURES, (analysis.biomarkers().importance > 0).sum()):
        draw = partial(plots.plot_weights, analysis.fits[analysis.linear_model or ""], TOP_FEATURES)
        width = min(WIDTH, 3.1 + 0.8 * cohort.Y.shape[1])
        gallery.single("weights", draw, max(1.7, 0.6 + 0.17 * rows), width)
    if analysis.stability is not None:
        draw = partial(plots.plot_stability, analysis.stability, TOP_FEATURES)
        gallery.single("stability", draw, 3.3, NARROW)
    if analysis.fas is not None:
        X = cohort.X.drop(columns=cohort.covariates)
        figure = Figure(figsize=(WIDTH, 2.7), layout="constrained")
        left, right = figure.subplots(1, 2)
        plots.plot_correlation_histogram(X, analysis.fas.threshold, ax=left)
        plots.plot_correlation_matrix(X, analysis.fas.threshold, ax=right)
        gallery.add("correlations", figure)


def _tuning(gallery: Gallery, analysis: Analysis) -> None:
    if (model := analysis.fas) is None or analysis.cohort is None:
        return
    gallery.single("tuning", partial(plots.plot_cv_surface, model), 2.4)
    if analysis.path is not None:
        names, covariates = list(analysis.cohort.X), analysis.cohort.covariates
        draw = partial(
            plots.plot_path, analysis.path, names, chosen=model.lambda1_, covariates=covariates
        )
        gallery.single("path", draw, 2.4)
