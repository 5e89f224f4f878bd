"""Every plot. Each draws on a matplotlib `ax`, or on a new figure without one, and returns it."""

from fasmtfl.report.plot_anatomy import plot_brain, plot_regions
from fasmtfl.report.plot_courses import plot_courses
from fasmtfl.report.plot_features import (
    plot_correlation_histogram,
    plot_correlation_matrix,
    plot_stability,
    plot_weights,
)
from fasmtfl.report.plot_metric import plot_metric
from fasmtfl.report.plot_scores import (
    plot_calibration,
    plot_comparison,
    plot_permutations,
    plot_predictions,
    plot_subgroups,
)
from fasmtfl.report.plot_tuning import plot_cv_surface, plot_path

__all__ = [
    "plot_brain",
    "plot_calibration",
    "plot_comparison",
    "plot_correlation_histogram",
    "plot_correlation_matrix",
    "plot_courses",
    "plot_cv_surface",
    "plot_metric",
    "plot_path",
    "plot_permutations",
    "plot_predictions",
    "plot_regions",
    "plot_stability",
    "plot_subgroups",
    "plot_weights",
]
