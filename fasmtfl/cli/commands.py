"""What each subcommand reads, calls and writes."""

import os
import warnings
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from itertools import count
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from fasmtfl.analysis import analyze, as_cohort, data_warnings, fit_cohort, fit_warnings
from fasmtfl.cli import summary
from fasmtfl.cli.inspection import (
    is_model_file,
    print_model_file,
    print_reading,
    print_without_targets,
)
from fasmtfl.cli.terminal import complain, say
from fasmtfl.datasets import SimulatedCohort, make_cohort
from fasmtfl.io.cohort import Cohort, load_cohort, load_new_subjects
from fasmtfl.io.images.atlas import Atlas, load_atlas, match_regions
from fasmtfl.io.recipe import TableRecipe
from fasmtfl.io.region_names import name_regions
from fasmtfl.io.storage.model_file import load_model, save_model
from fasmtfl.io.storage.output import check_destination, write_csv
from fasmtfl.prediction import predict_cohort, recipe_of
from fasmtfl.report.atlas import check_drawable
from fasmtfl.report.folder import RESULT_FILES, write_results
from fasmtfl.study.cluster import dask_cluster
from fasmtfl.study.inputs import check_study
from fasmtfl.validation import validate

_READING = ("id", "visit", "id_pattern", "where", "missing", "recode", "images", "site", "time")
_LABELS = ("groups", "by", "positive")
_TRAINING = (
    "targets",
    "covariates",
    "categorical",
    "horizons",
    "first_scores",
    "blocks",
    "include",
    "exclude",
)
_IMAGES = ("mask", "voxel_size", "smooth", "icv")
_OF_COHORTS = (*_READING, *_LABELS, *_TRAINING, *_IMAGES)
_FAS = ("penalty", "threshold", "weighted", "thin", "lambda1s", "lambda2s", "ridges")
_CUTS = ("above", "below")
_UNBOUNDED = "Some intervals are infinite: the model had too few subjects for this level."
_HOLDS_ROWS = "This model's file holds every subject's features. Share it only as you would them."
_HOLDS_MEANS = (
    "A harmonized model's file holds each site's mean of every feature, from which someone who "
    "has a person's features may tell that they took part."
)

Caught = list[warnings.WarningMessage]


def run(args: Namespace) -> None:
    """Run the subcommand, and then show each of its warnings once."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        commands = {
            "demo": _demo,
            "inspect": _inspect,
            "evaluate": _evaluate,
            "fit": _fit,
            "predict": _predict,
            "validate": _validate,
        }
        found = commands[args.command](args, caught)
    for sentence in dict.fromkeys([*found, *_sentences(caught)]):
        complain(f"warning: {sentence}")


def _demo(args: Namespace, caught: Caught) -> list[str]:
    if args.atlas_names and not args.atlas:
        raise ValueError("The demo's regions have names, so here --atlas-names needs --atlas.")
    if args.out is None:
        names = (f"fasmtfl-demo-{n}" if n > 1 else "fasmtfl-demo" for n in count(1))
        args.out = next(name for name in names if not os.path.lexists(name))
    atlas = _prepare_results(args)
    with _cluster(args) as n_jobs:
        cohort = make_cohort()
        summary.print_simulated(cohort)
        return _analyze(cohort, atlas, args, n_jobs, caught)


def _inspect(args: Namespace, caught: Caught) -> list[str]:
    if any(map(is_model_file, args.features)):
        if len(args.features) > 1 or args.scores or _given(args, _OF_COHORTS):
            raise ValueError("Give a model file alone. `fasmtfl predict` applies it to data.")
        print_model_file(load_model(args.features[0]), args.features[0])
    elif args.targets:
        summary.print_cohort(cohort := _load_cohort(args))
        return data_warnings(check_study(cohort))
    else:
        print_without_targets(_load_cohort(args))
    return []


def _evaluate(args: Namespace, caught: Caught) -> list[str]:
    if args.blocks and not args.permutations:
        raise ValueError("--blocks restricts permutations, so it needs --permutations.")
    atlas = _prepare_results(args)
    with _cluster(args) as n_jobs:
        cohort = _load_cohort(args)
        _check_out(args, cohort.files)
        if args.atlas_names and _needs_names(cohort, atlas):
            cohort = name_regions(cohort, args.atlas_names)
        summary.print_cohort(cohort)
        return _analyze(cohort, atlas, args, n_jobs, caught)


def _needs_names(cohort: Cohort, atlas: Atlas | None) -> bool:
    """Beside a label image, names are for its regions, and for columns that lack them."""
    if atlas is None:
        return True
    recipe = cohort.recipe
    return isinstance(recipe, TableRecipe) and not match_regions(atlas.regions, recipe.features)


def _prepare_results(args: Namespace) -> Atlas | None:
    _check_out(args)
    return load_atlas(args.atlas, args.atlas_names) if args.atlas else None


def _analyze(
    cohort: Cohort | SimulatedCohort,
    atlas: Atlas | None,
    args: Namespace,
    n_jobs: int | None,
    caught: Caught,
) -> list[str]:
    check_drawable(as_cohort(cohort), atlas)
    analysis = analyze(
        cohort,
        models=args.models,
        cv=args.folds,
        repeats=args.repeats,
        reference=args.reference,
        n_subsamples=args.stability,
        n_permutations=args.permutations,
        **_given(args, ("leave_site_out", *_CUTS)),
        **_fitting(args, n_jobs),
    )
    analysis = replace(analysis, warnings=[*analysis.warnings, *_sentences(caught)])
    files = write_results(
        analysis, args.out, atlas=atlas, title=args.title, overwrite=args.overwrite
    )
    summary.print_analysis(analysis)
    summary.print_files(args.out, files)
    return analysis.warnings


def _fit(args: Namespace, caught: Caught) -> list[str]:
    _check_out(args)
    with _cluster(args) as n_jobs:
        cohort = _load_cohort(args)
        _check_out(args, cohort.files)
        summary.print_cohort(cohort)
        model = fit_cohort(cohort, args.model, **_fitting(args, n_jobs))
    save_model(model, args.out, recipe=cohort.recipe, overwrite=args.overwrite)
    summary.print_model(model, cohort.recipe)
    say(f"\nSaved the {args.model} model as {args.out}")
    sentences = fit_warnings({args.model: model})
    if args.model == "kernel_ridge":
        sentences.append(_HOLDS_ROWS)
    if args.harmonize:
        sentences.append(_HOLDS_MEANS)
    return sentences


def _predict(args: Namespace, caught: Caught) -> list[str]:
    model, cohort = _read_for_model(args, with_scores=False)
    table = predict_cohort(
        model, cohort, level=args.intervals, force=args.force, **_given(args, _CUTS)
    )
    write_csv(table, args.out, overwrite=args.overwrite)
    summary.print_predicted(cohort, args.out)
    unbounded = np.isinf(table.select_dtypes("number")).to_numpy().any()
    return [_UNBOUNDED] if unbounded else []


def _validate(args: Namespace, caught: Caught) -> list[str]:
    model, cohort = _read_for_model(args, with_scores=True)
    options = {"level": args.intervals, "force": args.force, "random_state": args.seed}
    validation = validate(model, cohort, **options, **_given(args, _CUTS))
    files = write_results(validation, args.out, title=args.title, overwrite=args.overwrite)
    summary.print_validation(validation)
    summary.print_files(args.out, files)
    return validation.warnings


def _read_for_model(args: Namespace, with_scores: bool) -> tuple[Any, Cohort]:
    _check_out(args, [args.model])
    model, options = load_model(args.model), _given(args, (*_READING, *_LABELS))
    cohort = load_new_subjects(
        recipe_of(model),
        args.features,
        args.scores,
        with_scores=with_scores,
        **options,
        n_jobs=args.jobs,
    )
    _check_out(args, cohort.files)
    print_reading(cohort)
    summary.print_notes(cohort)
    return model, cohort


def _load_cohort(args: Namespace) -> Cohort:
    options: dict[str, Any] = {"targets": None} | _given(args, _OF_COHORTS)
    cohort = load_cohort(args.features, args.scores, **options, n_jobs=args.jobs)
    print_reading(cohort)
    return cohort


def _check_out(args: Namespace, read: Any = ()) -> None:
    """Called before reading, and again once folders and patterns have given up their files."""
    named = [getattr(args, name, []) for name in ("features", "scores", "atlas")]
    single = _given(args, ("mask", "atlas_names")).values()
    is_folder = args.command in ("demo", "evaluate", "validate")
    check_destination(
        args.out,
        folder=is_folder,
        results=RESULT_FILES if is_folder else (),
        overwrite=args.overwrite,
        inputs=[*read, *single, *(path for paths in named for path in paths)],
    )


def _given(args: Namespace, names: tuple[str, ...]) -> dict[str, Any]:
    values = {name: getattr(args, name, None) for name in names}
    return {name: value for name, value in values.items() if value not in (None, [])}


def _fitting(args: Namespace, n_jobs: int | None) -> dict[str, Any]:
    return {
        "inner_cv": args.inner_folds,
        "graph": args.graph,
        "fas_params": _given(args, _FAS),
        **_given(args, ("harmonize",)),
        "n_jobs": n_jobs,
        "random_state": args.seed,
    }


@contextmanager
def _cluster(args: Namespace) -> Iterator[int | None]:
    """Connect to the scheduler if there is one, and give the `n_jobs` for fitting."""
    is_local = args.scheduler is None
    with nullcontext() if is_local else dask_cluster(args.scheduler):
        yield args.jobs if is_local else None


def _sentences(caught: Caught) -> list[str]:
    """Each distinct warning. Those on convergence differ only in numbers, so one stands for all."""
    stalled = [w for w in caught if issubclass(w.category, ConvergenceWarning)]
    others = [w for w in caught if not issubclass(w.category, ConvergenceWarning)]
    return list(dict.fromkeys(str(w.message) for w in [*stalled[:1], *others]))
