"""Predict several clinical scores at once from brain MRI measures."""

from importlib import import_module
from pkgutil import extend_path
from typing import Any

# In a checkout this folder shadows the installed package, which holds the compiled modules.
__path__ = extend_path(__path__, __name__)
__version__ = "0.1.0"

# Names load on first use, so that `fasmtfl --help` does not wait for scikit-learn.
_EXPORTS = {
    "datasets": ["make_cohort"],
    "phantom": ["make_phantom"],
    "graph": ["correlation_graph", "partial_correlation_graph", "spatial_graph"],
    "fas.estimators": ["FASMTFL", "FASMTFLCV"],
    "fas.path": ["fas_path"],
    "rvm.estimators": ["JointRVM"],
    "rvm.ensemble": ["JointRVMEnsemble"],
    "rvm.kernel_ridge": ["KernelRidgeCV"],
    "study.blend": ["BlendCV"],
    "study.cluster": ["dask_cluster"],
    "study.comparison": ["compare_models"],
    "study.evaluation": ["evaluate"],
    "study.model": ["StudyModel"],
    "study.permutation": ["permutation_test"],
    "study.stability": ["stability_selection"],
    "study.univariate": ["correlation_maps"],
    "io.cohort": ["load_cohort", "load_new_subjects"],
    "io.images": ["to_image"],
    "io.model_file": ["load_model", "save_model"],
    "analysis": ["analyze"],
    "report.atlas": ["load_atlas"],
    "report.plots": [
        "plot_predictions",
        "plot_comparison",
        "plot_permutations",
        "plot_weights",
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
__all__ = sorted(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
