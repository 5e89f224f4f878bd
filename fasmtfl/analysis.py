"""A cohort's whole analysis, and a model for it: the steps of `evaluate` and `fit`."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from fasmtfl.blend.estimator import BlendCV
from fasmtfl.core.checks import check_choice, check_count
from fasmtfl.core.parallel import run_tasks
from fasmtfl.core.shared import Shared
from fasmtfl.datasets import SimulatedCohort
from fasmtfl.fas.estimators import FASMTFLCV
from fasmtfl.fas.params import check_fas_params
from fasmtfl.fas.path import Path, fas_path
from fasmtfl.io.cohort import Cohort
from fasmtfl.prediction import predict_cohort as predict_cohort  # the manual has it here
from fasmtfl.study.comparison import compare_models
from fasmtfl.study.copies import describe_copies
from fasmtfl.study.data import Study
from fasmtfl.study.effects import covariate_effects
from fasmtfl.study.evaluation import cross_validate
from fasmtfl.study.inputs import check_study
from fasmtfl.study.model import StudyModel
from fasmtfl.study.models import (
    BASELINE,
    DEFAULT_MODELS,
    MODELS,
    Settings,
    batches,
    check_settings,
    label_models,
    make_models,
)
from fasmtfl.study.outcomes import check_cuts, describe_rare_events
from fasmtfl.study.permutation import PermutationTest, plan_permutations
from fasmtfl.study.pipeline import Model
from fasmtfl.study.results import Evaluation
from fasmtfl.study.size import SizeAlone, size_alone
from fasmtfl.study.splits import split_study
from fasmtfl.study.stability import FEWEST_UNITS, Stability, select_stable
from fasmtfl.study.univariate import CorrelationMaps, correlate
from fasmtfl.study.unusual import describe_gross, gross_cells
from fasmtfl.study.verdict import Verdict, judge

_LEADING = 2  # times the features that a half selects: those that count as leading in a model
_MOSTLY_RANKS = 0.6  # of a blend's weight; without evidence its rank parts have half
_PATH_POINTS = 25
_PATH_BEYOND = 0.5  # the path ends at this share of the chosen lambda1
_WIDEST_PATH = 2_000
_STRUCTURE = ("penalty", "graph", "threshold", "weighted", "standardize")


@dataclass(frozen=True, eq=False, repr=False)
class Analysis:
    """The result of `analyze`.

    Attributes
    ----------
    evaluation : the nested cross-validation of `models` and of the `covariates` baseline.
    verdict : whether the primary model beats that baseline, and for which scores.
    models : the models that were asked for.
    warnings : sentences on whatever a reader of the results should know.
    cohort : the data.
    planted : for a simulated cohort, the features that its scores depend on; otherwise None.
    fits : by name, each model that uses features, as a `StudyModel` fitted on all rows.
    versus : the other models against the `reference`, from `compare_models`.
    correlations : each feature against each score by itself.
    path : FAS-MTFL's path through its chosen penalties, for tables.
    stability, permutation : their results, or None if they were not run.
    effects : `covariate, score, effect, lower, upper`, by least squares without the features.
    size : what head size or lesion volume alone gives; None if the cohort has neither.
    """

    evaluation: Evaluation
    verdict: Verdict
    models: list[str]
    warnings: list[str]
    cohort: Cohort | None = None
    planted: list[str] | None = None
    fits: dict[str, StudyModel] = field(default_factory=dict)
    versus: pd.DataFrame | None = None
    correlations: CorrelationMaps | None = None
    path: Path | None = None
    stability: Stability | None = None
    permutation: PermutationTest | None = None
    effects: pd.DataFrame | None = None
    size: SizeAlone | None = None

    @property
    def linear_model(self) -> str | None:
        """The primary model, if it has a weight for each feature."""
        fit = self.fits.get(self.verdict.model or "")
        return None if fit is None or fit.standardized_coef_ is None else self.verdict.model

    @property
    def fas(self) -> FASMTFLCV | None:
        """The first FAS-MTFL or MTFL estimator among the fits."""
        return _first_fas(self.fits)

    def biomarkers(self) -> pd.DataFrame:
        """The primary model's ranked features, and its name; no rows if it has no weights."""
        if self.linear_model is None:
            return pd.DataFrame(columns=["feature", "importance", "model"])
        return self.fits[self.linear_model].biomarkers().assign(model=self.linear_model)

    def named_features(self) -> list[str]:
        """Those that may be named: stable features that lead in a primary model that predicts."""
        if self.stability is None or not self.verdict.found or self.linear_model is None:
            return []
        table = self.biomarkers().head(_LEADING * self.stability.settings["n_selected"])
        stable = table.feature.isin(self.stability.stable) & (table.importance > 0)
        return table.feature[stable].tolist()

    def __repr__(self) -> str:
        return repr(self.evaluation)


def analyze(
    cohort: Cohort | SimulatedCohort,
    *,
    models: Sequence[str] | Mapping[str, Any] | None = None,
    cv: Any = 10,
    inner_cv: int = 5,
    repeats: int = 1,
    leave_site_out: bool = False,
    reference: str | None = None,
    n_subsamples: int = 100,
    n_permutations: int = 0,
    graph: Any = None,
    fas_params: Mapping[str, Any] | None = None,
    harmonize: bool = False,
    above: Any = None,
    below: Any = None,
    n_jobs: int | None = None,
    random_state: Any = 0,
) -> Analysis:
    """Do all that `fasmtfl evaluate` does between reading and writing.

    Parameters
    ----------
    cohort : from `load_cohort` or `make_cohort`. Its groups, sites and covariates are respected.
    models : as for `evaluate`, with its default. The first is the primary model, which the verdict,
        the permutations and the biomarkers are about. The `covariates` baseline always runs.
    reference : the model that `versus` compares the others with; by default the first.
    n_subsamples : for `stability_selection`; 0 skips it.
    n_permutations : for `permutation_test` of the primary model; 0 skips it.
    graph : replaces the cohort's own.
    cv, inner_cv, repeats, leave_site_out, fas_params, harmonize, above, below, n_jobs,
    random_state : as for `evaluate`.

    Returns
    -------
    An `Analysis`, for `write_results` or `write_report`.
    """
    planted = cohort.biomarkers if isinstance(cohort, SimulatedCohort) else None
    data = as_cohort(cohort)
    asked, study = _label_models(models), check_study(data)
    with_features = [label for label in asked if label != BASELINE]
    if reference is None:
        reference = with_features[0] if len(with_features) > 1 else BASELINE
    check_choice("reference", reference, (*with_features, BASELINE))
    if check_count("n_subsamples", n_subsamples, 0):
        check_count("n_subsamples", n_subsamples, 2)
    if check_count("n_permutations", n_permutations, 0) and not with_features:
        raise ValueError("A permutation test needs a model that uses the features.")
    options: dict[str, Any] = {
        "graph": graph,
        "standardize": None,
        "fas_params": fas_params or None,
        "harmonize": harmonize,
    }
    settings = check_settings(study, **options, inner_cv=inner_cv, random_state=random_state)
    evaluated = make_models(asked | {BASELINE: BASELINE}, study, settings)
    _require_use(graph, fas_params, [model.name for model in evaluated.values()])
    # Rows that cannot be permuted are refused now, not after the cross-validation.
    plan = None
    if n_permutations:
        plan = plan_permutations(study, evaluated[with_features[0]], settings, n_permutations)

    splits = split_study(study, cv, repeats, leave_site_out, settings.seed)
    cuts = check_cuts(above, below, study.scores)
    evaluation = cross_validate(study, evaluated, settings, splits, cuts, n_jobs)
    size = None
    if with_features and (volume := data.total_volume()):
        size = size_alone(evaluation, with_features[0], splits, settings, *volume)
    permutation = None if plan is None else plan.run(with_features[0], n_jobs)
    options |= {"cv": inner_cv, "random_state": settings.seed}
    unfitted = {label: StudyModel(asked[label], level=None, **options) for label in with_features}
    fits = _fit_all(
        unfitted, batches({label: evaluated[label] for label in unfitted}), study, n_jobs
    )
    stability = None
    if n_subsamples and fits and _can_halve(study):
        stability = _stability(study, settings, fits[with_features[0]], n_subsamples, n_jobs)
    return Analysis(
        evaluation=evaluation,
        verdict=judge(evaluation, permutation),
        models=list(asked),
        warnings=evaluation.warnings + fit_warnings(fits),
        cohort=data,
        planted=planted,
        fits=fits,
        versus=_versus(evaluation, reference),
        correlations=correlate(study),
        path=_path(_first_fas(fits), study, settings),
        stability=stability,
        permutation=permutation,
        effects=covariate_effects(study),
        size=size,
    )


def fit_cohort(
    cohort: Cohort | SimulatedCohort,
    model: Any = "blend",
    *,
    inner_cv: int = 5,
    graph: Any = None,
    fas_params: Mapping[str, Any] | None = None,
    harmonize: bool = False,
    n_jobs: int | None = None,
    random_state: Any = 0,
) -> StudyModel:
    """Fit one model, with intervals, on all of a cohort. The arguments are `analyze`'s.

    The model keeps the cohort's recipe as its `recipe_`.
    """
    data = as_cohort(cohort)
    _require_use(graph, fas_params, [model])
    options: dict[str, Any] = {"graph": graph, "fas_params": fas_params or None, "cv": inner_cv}
    options |= {"covariates": data.covariates, "n_jobs": n_jobs, "random_state": random_state}
    study = check_study(data)
    for sentence in data_warnings(study):
        warnings.warn(sentence, stacklevel=2)
    fit = StudyModel(model, harmonize=harmonize, **options).fit_study(study)
    fit.recipe_ = data.recipe
    return fit


def data_warnings(study: Study) -> list[str]:
    """Sentences on gross cells, copies of rows and rare events, for a run without an evaluation."""
    gross = gross_cells(study.X, study.ids, study.features)
    rare = describe_rare_events(study.Y, study.scores)
    return describe_gross(gross) + describe_copies(study.copies) + rare


def fit_warnings(fits: dict[str, StudyModel]) -> list[str]:
    """A sentence for each labelled fit that did not converge."""
    stalled = [label for label, fit in fits.items() if not fit.converged_]
    return [f"{label} did not converge when fitted on all subjects." for label in stalled]


def as_cohort(cohort: Cohort | SimulatedCohort) -> Cohort:
    """A simulated cohort as if it had been read from files; any other as it is."""
    if isinstance(cohort, Cohort):
        return cohort
    if not isinstance(cohort, SimulatedCohort):
        raise ValueError(
            "Expected a cohort from load_cohort or make_cohort. For arrays, call evaluate(X, Y)."
        )
    return Cohort.of_tables(cohort.X, cohort.Y)


def _label_models(models: Any) -> dict[str, Any]:
    labelled = label_models(DEFAULT_MODELS if models is None else models)
    if any((label == BASELINE) != (model == BASELINE) for label, model in labelled.items()):
        raise ValueError(
            f"The label {BASELINE!r} is the baseline's, and the baseline has no other."
        )
    return labelled


def _fit_all(
    models: dict[str, StudyModel], tasks: list[list[str]], study: Study, n_jobs: int | None
) -> dict[str, StudyModel]:
    fit = partial(_fit_together, models, study)
    progress = "Fitting on all subjects"
    done = run_tasks(fit, tasks, n_jobs=n_jobs, progress=progress, task_bytes=study.fit_bytes)
    fits = {label: model for batch in done for label, model in batch.items()}
    return {label: fits[label] for label in models}


def _fit_together(
    models: dict[str, StudyModel], study: Study, labels: list[str]
) -> dict[str, StudyModel]:
    shared = Shared()
    return {label: models[label].fit_study(study, shared) for label in labels}


def _require_use(graph: Any, fas_params: Mapping[str, Any] | None, models: list[Any]) -> None:
    """A setting that no model takes would be ignored, while its user thought it was in force."""
    unused = set(check_fas_params(fas_params)) | (set() if graph is None else {"graph"})
    for name, entry in MODELS.items():
        if name in models:
            unused -= set(entry.takes)
    if unused:
        raise ValueError(
            f"{min(unused)} is a setting of the fas and blend models, and neither was asked for."
        )


def _can_halve(study: Study) -> bool:
    n_units = len(np.unique(study.units[study.complete_rows()]))
    return n_units >= FEWEST_UNITS and len(study.features) > len(study.covariates)


def _stability(
    study: Study, settings: Settings, primary: StudyModel, n_subsamples: int, n_jobs: int | None
) -> Stability:
    """Select as the primary model does: with its graph if it uses one, and on ranks if it does."""
    sparse, blend = primary.linear_part(), primary.estimator_
    selector = "fas" if isinstance(sparse, FASMTFLCV) and sparse.lambda2_ > 0 else "mtfl"
    ranked = False
    if isinstance(blend, BlendCV):
        ranked = bool(blend.weights_[:, blend.reads_ranks_].sum(axis=1).mean() > _MOSTLY_RANKS)
    return select_stable(study, settings, selector, n_subsamples, n_jobs, ranked=ranked)


def _versus(evaluation: Evaluation, reference: str) -> pd.DataFrame | None:
    """The verdict already sets each model against the baseline."""
    others = [name for name in evaluation.settings["models"] if name != BASELINE]
    if reference == BASELINE or len(others) < 2:
        return None
    without_baseline = replace(evaluation, settings=evaluation.settings | {"models": others})
    return compare_models(without_baseline, reference)


def _first_fas(fits: dict[str, StudyModel]) -> FASMTFLCV | None:
    parts = (fit.linear_part() for fit in fits.values())
    return next((part for part in parts if isinstance(part, FASMTFLCV)), None)


def _path(model: FASMTFLCV | None, study: Study, settings: Settings) -> Path | None:
    if model is None or study.X.shape[1] > _WIDEST_PATH:
        return None
    if not 0 < model.lambda1_ <= model.lambda_max_:
        return None
    data = Model(None, model, steps=settings.steps).prepare(study).study
    lambda1s = np.geomspace(model.lambda_max_, _PATH_BEYOND * model.lambda1_, _PATH_POINTS)
    shape = {name: getattr(model, name) for name in _STRUCTURE}
    shape |= {"covariates": model.covariate_columns_, "thin": model.graph_thinned_}
    shape["tol"] = model.tol  # a picture needs no more than the search did
    return fas_path(data.X, data.Y, lambda1s, lambda2=model.lambda2_, ridge=model.ridge_, **shape)
