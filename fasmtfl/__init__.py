"""Predict several clinical scores at once from brain MRI measures."""

from importlib import import_module
from pkgutil import extend_path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from fasmtfl import analysis as analysis, metrics as metrics
    from fasmtfl.analysis import analyze as analyze
    from fasmtfl.blend.estimator import BlendCV as BlendCV
    from fasmtfl.datasets import make_cohort as make_cohort
    from fasmtfl.fas.estimators import FASMTFL as FASMTFL, FASMTFLCV as FASMTFLCV
    from fasmtfl.fas.path import fas_path as fas_path
    from fasmtfl.graph import (
        bilateral_graph as bilateral_graph,
        correlation_graph as correlation_graph,
        partial_correlation_graph as partial_correlation_graph,
        spatial_graph as spatial_graph,
    )
    from fasmtfl.io.cohort import load_cohort as load_cohort, load_new_subjects as load_new_subjects
    from fasmtfl.io.images import to_image as to_image
    from fasmtfl.io.images.atlas import load_atlas as load_atlas
    from fasmtfl.io.region_names import name_regions as name_regions
    from fasmtfl.io.storage.model_file import load_model as load_model, save_model as save_model
    from fasmtfl.kernel.ensemble import JointRVMEnsemble as JointRVMEnsemble
    from fasmtfl.kernel.estimators import JointRVM as JointRVM
    from fasmtfl.kernel.kernel_ridge import KernelRidgeCV as KernelRidgeCV
    from fasmtfl.phantom import make_phantom as make_phantom
    from fasmtfl.report.folder import write_results as write_results
    from fasmtfl.report.page import write_report as write_report
    from fasmtfl.report.plots import (
        plot_brain as plot_brain,
        plot_calibration as plot_calibration,
        plot_comparison as plot_comparison,
        plot_correlation_histogram as plot_correlation_histogram,
        plot_correlation_matrix as plot_correlation_matrix,
        plot_courses as plot_courses,
        plot_cv_surface as plot_cv_surface,
        plot_metric as plot_metric,
        plot_path as plot_path,
        plot_permutations as plot_permutations,
        plot_predictions as plot_predictions,
        plot_regions as plot_regions,
        plot_stability as plot_stability,
        plot_subgroups as plot_subgroups,
        plot_weights as plot_weights,
    )
    from fasmtfl.study.cluster import dask_cluster as dask_cluster
    from fasmtfl.study.comparison import compare_models as compare_models
    from fasmtfl.study.evaluation import evaluate as evaluate
    from fasmtfl.study.model import StudyModel as StudyModel
    from fasmtfl.study.permutation import permutation_test as permutation_test
    from fasmtfl.study.stability import stability_selection as stability_selection
    from fasmtfl.study.univariate import correlation_maps as correlation_maps
    from fasmtfl.validation import validate as validate

# In a checkout this folder shadows the installed package, which holds the compiled modules.
__path__ = extend_path(__path__, __name__)
__version__ = "0.1.0"

# Names load on first use, so that `fasmtfl --help` does not wait for scikit-learn.
_EXPORTS = {
    "datasets": ["make_cohort"],
    "phantom": ["make_phantom"],
    "graph": ["bilateral_graph", "correlation_graph", "partial_correlation_graph", "spatial_graph"],
    "fas.estimators": ["FASMTFL", "FASMTFLCV"],
    "fas.path": ["fas_path"],
    "kernel.estimators": ["JointRVM"],
    "kernel.ensemble": ["JointRVMEnsemble"],
    "kernel.kernel_ridge": ["KernelRidgeCV"],
    "blend.estimator": ["BlendCV"],
    "study.cluster": ["dask_cluster"],
    "study.comparison": ["compare_models"],
    "study.evaluation": ["evaluate"],
    "study.model": ["StudyModel"],
    "study.permutation": ["permutation_test"],
    "study.stability": ["stability_selection"],
    "study.univariate": ["correlation_maps"],
    "io.cohort": ["load_cohort", "load_new_subjects"],
    "io.region_names": ["name_regions"],
    "io.images": ["to_image"],
    "io.storage.model_file": ["load_model", "save_model"],
    "analysis": ["analyze"],
    "validation": ["validate"],
    "io.images.atlas": ["load_atlas"],
    "report.plots": [
        "plot_predictions",
        "plot_calibration",
        "plot_subgroups",
        "plot_courses",
        "plot_comparison",
        "plot_permutations",
        "plot_weights",
        "plot_metric",
        "plot_stability",
        "plot_path",
        "plot_cv_surface",
        "plot_correlation_histogram",
        "plot_correlation_matrix",
        "plot_brain",
        "plot_regions",
    ],
    "report.folder": ["write_results"],
    "report.page": ["write_report"],
}
_MODULES = {name: module for module, names in _EXPORTS.items() for name in names}
_SUBMODULES = ("analysis", "metrics")

# Hidden from type checkers, which then report a misspelt name.
if not TYPE_CHECKING:
    __all__ = sorted(_MODULES)

    def __getattr__(name: str) -> Any:
        if name in _SUBMODULES:
            return import_module(f"{__name__}.{name}")
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)

    def __dir__() -> list[str]:
        return [*__all__, *_SUBMODULES, "__version__"]
