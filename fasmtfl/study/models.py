"""The table of named models, and how names and settings become estimators."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from fasmtfl.blend.estimator import METRIC_COMPONENTS, BlendCV
from fasmtfl.core.checks import check_choice, check_count, check_seed
from fasmtfl.core.estimator import ScoreRegressor
from fasmtfl.core.folds import ShuffledFolds, Splitter
from fasmtfl.fas.estimators import FASMTFLCV
from fasmtfl.fas.params import FAS_PARAMS, NO_GRAPH_OR_RIDGE, PATH_PARAMS, check_fas_params
from fasmtfl.graph import resolve_graph
from fasmtfl.kernel.ensemble import JointRVMEnsemble
from fasmtfl.kernel.estimators import JointRVM
from fasmtfl.kernel.kernel_ridge import KernelRidgeCV
from fasmtfl.study.baselines import CovariateRegression, SeparateLassoCV
from fasmtfl.study.data import Study
from fasmtfl.study.own_model import OwnRegressor, Regressor
from fasmtfl.study.pipeline import Model, PlainModel
from fasmtfl.study.preparation import HARMONIZING_STEPS, STEPS
from fasmtfl.study.preparation.covariates import CovariateFilling
from fasmtfl.study.preparation.harmonization import Harmonization
from fasmtfl.study.preparation.imputation import Imputation
from fasmtfl.study.preparation.step import Step

BASELINE = "covariates"
DEFAULT_MODELS = ("blend", "fas", "mtfl", "lasso", "ridge", BASELINE)


@dataclass(frozen=True)
class Settings:
    """What a study tells every model. Its properties are sets of an estimator's arguments."""

    covariates: list[int] | None
    graph: Any
    graph_name: str
    standardize: bool
    fas_params: dict[str, Any]
    cv: Splitter  # the inner folds, the same for every named model
    seed: int
    n_jobs: int | None  # for the work inside one fit
    harmonize: bool

    @property
    def steps(self) -> tuple[type[Step], ...]:
        """The preparation of a named model."""
        return HARMONIZING_STEPS if self.harmonize else STEPS

    @property
    def untuned(self) -> dict[str, Any]:
        return {"covariates": self.covariates, "standardize": self.standardize}

    @property
    def tuned(self) -> dict[str, Any]:
        return self.untuned | {"cv": self.cv, "n_jobs": self.n_jobs}

    @property
    def sparse(self) -> dict[str, Any]:
        return self.tuned | {"graph": self.graph} | self.fas_params


def check_settings(
    study: Study,
    graph: Any,
    standardize: bool | None,
    fas_params: Any,
    inner_cv: int | Splitter = 5,
    random_state: Any = 0,
    n_jobs: int | None = None,
    harmonize: bool = False,
) -> Settings:
    """Check what the analyses share."""
    seed, covariates = check_seed(random_state), study.covariates.tolist() or None
    graph = study.graph if graph is None else graph
    name = graph if isinstance(graph, str) else "given"
    graph = resolve_graph(graph, study.column_names)
    standardize = study.standardize if standardize is None else standardize
    if not isinstance(inner_cv, Splitter):
        inner_cv = ShuffledFolds(check_count("inner_cv", inner_cv, 2), seed)
    if harmonize and not len(study.site_columns):
        raise ValueError("Harmonizing needs two or more sites. Name their column with --site.")
    fas_params = check_fas_params(fas_params)
    return Settings(
        covariates, graph, name, standardize, fas_params, inner_cv, seed, n_jobs, bool(harmonize)
    )


@dataclass(frozen=True)
class NamedModel:
    """An entry of `MODELS`."""

    description: str
    make: Callable[[Settings], ScoreRegressor]
    is_slow_alone: bool = False  # takes long, and has no work in common with other models
    takes: tuple[str, ...] = ()  # the settings of FAS-MTFL that have an effect on it


MODELS = {
    "fas": NamedModel(
        "FAS-MTFL: multi-task feature learning with a feature graph",
        lambda s: FASMTFLCV(**s.sparse),
        takes=("graph", *FAS_PARAMS),
    ),
    "blend": NamedModel(
        "a weighted average of FAS-MTFL and kernel models",
        lambda s: BlendCV(**s.tuned, graph=s.graph, fas_params=s.fas_params or None),
        takes=("graph", *FAS_PARAMS),
    ),
    "mtfl": NamedModel(
        "multi-task feature learning",
        lambda s: FASMTFLCV(**s.sparse | NO_GRAPH_OR_RIDGE),
        takes=PATH_PARAMS,
    ),
    "lasso": NamedModel("a lasso for each score", lambda s: SeparateLassoCV(**s.tuned)),
    "ridge": NamedModel("ridge regression for each score", lambda s: KernelRidgeCV(**s.tuned)),
    BASELINE: NamedModel(
        "the covariates alone, or the mean",
        lambda s: CovariateRegression(covariates=s.covariates),
    ),
    "metric": NamedModel(
        "kernel ridge regression in a metric that is learned from the scores",
        lambda s: BlendCV(
            **s.tuned, graph=s.graph, fas_params=s.fas_params or None, components=METRIC_COMPONENTS
        ),
        takes=("graph", *FAS_PARAMS),
    ),
    "rvm": NamedModel(
        "joint RVM ensemble with feature elimination",
        lambda s: JointRVMEnsemble(**s.tuned),
        is_slow_alone=True,
    ),
    "rvm_separate": NamedModel(
        "an RVM ensemble with feature elimination for each score",
        lambda s: JointRVMEnsemble(**s.tuned, joint=False),
        is_slow_alone=True,
    ),
    "rvm_pca": NamedModel(
        "joint RVM on 30 principal components",
        lambda s: JointRVM(**s.untuned, n_components=30),
    ),
    "rvm_all": NamedModel("joint RVM on all features", lambda s: JointRVM(**s.untuned)),
    "kernel_ridge": NamedModel(
        "RBF kernel ridge regression", lambda s: KernelRidgeCV(**s.tuned, kernel="rbf")
    ),
}


def make_model(model: Any, study: Study, settings: Settings) -> Model:
    """From a name in `MODELS`, or from a scikit-learn regressor."""
    if isinstance(model, Regressor) and not isinstance(model, type):
        own = OwnRegressor(
            model, study.column_names, settings.cv, settings.seed, settings.covariates
        )
        if settings.harmonize:
            return PlainModel(None, own, settings.cv, (CovariateFilling, Harmonization, Imputation))
        return PlainModel(None, own, settings.cv)
    name = check_choice("model", model, tuple(MODELS))
    return Model(name, MODELS[name].make(settings), settings.cv, settings.steps)


def label_models(models: Any) -> dict[str, Any]:
    """From a name, several names, or a dict from labels to names and regressors."""
    if isinstance(models, Mapping):
        labelled = {str(label): model for label, model in models.items()}
    else:
        names = models if isinstance(models, Iterable) and not isinstance(models, str) else [models]
        labelled = {check_choice("model", name, tuple(MODELS)): name for name in names}
    if not labelled:
        raise ValueError(f"models is empty; choose from {', '.join(MODELS)}.")
    return labelled


def make_models(models: Any, study: Study, settings: Settings) -> dict[str, Model]:
    """`make_model` for each of `label_models`."""
    return {label: make_model(one, study, settings) for label, one in label_models(models).items()}


def batches(models: dict[str, Model]) -> list[list[str]]:
    """The labels of the models that are fitted as one task, so that they can share their work."""
    together = [
        label
        for label, model in models.items()
        if model.name is not None and not MODELS[model.name].is_slow_alone
    ]
    alone = [[label] for label in models if label not in together]
    return [*alone, together] if together else alone
