"""Which charts an analysis has the results for, and their sizes."""

from functools import partial
from itertools import islice

from matplotlib.figure import Figure

from fasmtfl.analysis import Analysis
from fasmtfl.io.recipe import ImageRecipe
from fasmtfl.report import plots
from fasmtfl.report.file_names import file_names
from fasmtfl.report.gallery import NARROW, WIDTH, Gallery
from fasmtfl.report.plot_scores import MOST_LEVELS
from fasmtfl.report.tables import subgroup_metrics
from fasmtfl.study.results import Tested

TOP_FEATURES = 20
MOST_FORESTS = 5


def draw_charts(gallery: Gallery, analysis: Analysis) -> None:
    """Add the figures that only an analysis has, but for those on the brain."""
    _performance(gallery, analysis)
    _features(gallery, analysis)
    _tuning(gallery, analysis)


def draw_accuracy(gallery: Gallery, tested: Tested, model: str) -> dict[str, str]:
    """Add one model's predictions, calibration and forest plots, and name the last by score."""
    scores, cuts = tested.settings["scores"], tested.cut_metrics
    gallery.panels("predictions", partial(plots.plot_predictions, tested, model=model), scores, 1)
    names = [*scores, *cuts.score[cuts.model == model].unique()]
    gallery.panels("calibration", partial(plots.plot_calibration, tested, model=model), names, 1)
    if courses := tested.study.courses:
        gallery.panels(
            "courses", partial(plots.plot_courses, tested, model=model), courses.scores, 0.85
        )
    if not (subgroups := tested.study.subgroups):
        return {}
    n_rows = sum(min(len(levels.categories), MOST_LEVELS) for levels in subgroups.values())
    forests = {score: f"subgroups_{name}" for score, name in file_names(scores).items()}
    forests = dict(islice(forests.items(), MOST_FORESTS))
    for score, name in forests.items():
        figure = Figure(figsize=(WIDTH, 0.55 + 0.16 * n_rows), layout="constrained")
        metrics = subgroup_metrics(tested, score)
        for metric, ax in zip(metrics, figure.subplots(1, len(metrics), sharey=True), strict=True):
            plots.plot_subgroups(tested, score, model, metric=metric, ax=ax)
        gallery.add(name, figure)
    return forests


def _performance(gallery: Gallery, analysis: Analysis) -> None:
    evaluation, best = analysis.evaluation, analysis.verdict.model
    scores, n_models = evaluation.settings["scores"], len(evaluation.settings["models"])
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
    measured = (fit for fit in analysis.fits.values() if getattr(fit.estimator_, "metric_", None))
    if (fit := next(measured, None)) is not None:
        gallery.single("metric", partial(plots.plot_metric, fit), 3.2)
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
