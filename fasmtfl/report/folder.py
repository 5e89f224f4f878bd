"""The folder of results: tables, maps, figures and the report, written all or not at all."""

import json
from pathlib import Path

import pandas as pd

from fasmtfl.analysis import Analysis
from fasmtfl.io.cohort import Cohort
from fasmtfl.io.images import to_image
from fasmtfl.io.images.atlas import Atlas
from fasmtfl.io.recipe import TableRecipe
from fasmtfl.io.storage.output import PathLike, atomic_folder, check_destination, write_csv
from fasmtfl.report.answer import answer_values
from fasmtfl.report.clusters import primary_clusters
from fasmtfl.report.file_names import file_names
from fasmtfl.report.maps import KINDS, voxel_maps
from fasmtfl.report.participants import characteristics
from fasmtfl.study.results import Tested
from fasmtfl.validation import Validation

_TABLES = ("predictions", "metrics", "biomarkers", "comparison", "tuning")
_OPTIONAL_TABLES = ("correlations", "stability", "permutations", "clusters")
# None is named as an input often is, such as participants.csv or covariates.csv.
_DESCRIPTIONS = (
    *("calibration", "subgroups", "cut_metrics", "cut_predictions", "characteristics"),
    *("covariate_effects", "feature_shift", "change_metrics", "months_followed"),
)
# Each is named, since `figure-*` would also clear a figure of the user's own.
FIGURES = (
    *("predictions", "comparison", "permutations", "weights", "stability", "correlations"),
    *("calibration", "subgroups_*", "courses", "shift", "metric", "tuning", "path"),
    *("brain-overlap", "brain-stability"),
    *("brain-weights_*", "brain-pattern_*", "brain-t-fdr_*", "brain-regions_*"),
)
REPORT, ANSWER = "report.html", "answer.json"
RESULT_FILES = (
    REPORT,
    ANSWER,
    *(f"{name}.csv" for name in (*_TABLES, *_OPTIONAL_TABLES, *_DESCRIPTIONS)),
    *(f"map-{kind}{rest}.nii.gz" for kind in KINDS for rest in ("", "_*")),
    *(f"figure-{name}.pdf" for name in FIGURES),
)


def write_results(
    analysis: Analysis | Validation,
    folder: PathLike,
    *,
    atlas: Atlas | None = None,
    title: str | None = None,
    overwrite: bool = False,
) -> list[str]:
    """Write what `fasmtfl evaluate` or `validate` does: tables, maps, the report and its figures.

    Parameters
    ----------
    analysis : from `analyze` or `validate`.
    folder : it is made if need be. Files in it that are not results are never touched.
    atlas, title : as for `write_report`.
    overwrite : whether to replace earlier results, all of which then go.

    Returns
    -------
    The names of the files written.
    """
    # matplotlib is slow to import, and `fit` and `predict` do without it.
    from fasmtfl.report.page import write_analysis

    if not isinstance(analysis, Analysis | Validation):
        raise ValueError("write_results takes the result of analyze or validate.")
    inputs = analysis.cohort.files if analysis.cohort else ()
    check_destination(folder, folder=True, results=RESULT_FILES, overwrite=overwrite, inputs=inputs)
    with atomic_folder(folder, results=RESULT_FILES, overwrite=overwrite) as staging:
        if isinstance(analysis, Validation):
            tables = _shared_tables(analysis, analysis.settings["models"], analysis.cohort)
            tables |= {} if analysis.shift is None else {"feature_shift": analysis.shift}
        else:
            tables = _tables(analysis, atlas)
            _write_maps(analysis, staging)
            text = json.dumps(answer_values(analysis), indent=2)
            (staging / ANSWER).write_text(f"{text}\n", "ascii")
        for name, table in tables.items():
            write_csv(table, staging / f"{name}.csv")
        write_analysis(analysis, staging / REPORT, atlas=atlas, title=title, figure_folder=staging)
        return sorted(file.name for file in staging.iterdir())


def _shared_tables(
    tested: Tested, models: list[str], cohort: Cohort | None
) -> dict[str, pd.DataFrame]:
    names = ["predictions", "metrics", "change_metrics", "calibration", "subgroups"]
    names += ["cut_metrics", "cut_predictions"]
    by_model = {name: getattr(tested, name) for name in names}
    tables = {name: rows[rows.model.isin(models)] for name, rows in by_model.items() if len(rows)}
    if cohort:
        tables["characteristics"] = characteristics(cohort)
    if cohort and cohort.follow_up is not None:
        tables["months_followed"] = cohort.follow_up.reset_index(allow_duplicates=True)
    return tables


def _tables(analysis: Analysis, atlas: Atlas | None) -> dict[str, pd.DataFrame]:
    evaluation, cohort = analysis.evaluation, analysis.cohort
    tables = _shared_tables(evaluation, analysis.models, cohort)
    tables["tuning"] = evaluation.chosen[evaluation.chosen.model.isin(analysis.models)]
    if analysis.effects is not None and len(analysis.effects):
        tables["covariate_effects"] = analysis.effects
    tables["biomarkers"] = analysis.biomarkers()
    tables["comparison"] = analysis.verdict.comparison
    if analysis.versus is not None:
        tables["comparison"] = pd.concat([tables["comparison"], analysis.versus])
    if analysis.stability is not None:
        tables["stability"] = analysis.stability.table
    if analysis.permutation is not None:
        tables["permutations"] = analysis.permutation.table
    if (clusters := primary_clusters(analysis, atlas)) is not None:
        tables["clusters"] = clusters
    if analysis.correlations is not None and cohort and isinstance(cohort.recipe, TableRecipe):
        wide = {name: getattr(analysis.correlations, name) for name in ("r", "t", "p", "q")}
        long = {name: table.drop(cohort.covariates).unstack() for name, table in wide.items()}
        tables["correlations"] = pd.DataFrame(long).rename_axis(["score", "feature"]).reset_index()
    return tables


def _write_maps(analysis: Analysis, folder: Path) -> None:
    if analysis.cohort is None:
        return
    names = file_names(analysis.evaluation.settings["scores"])
    labels = file_names(analysis.models)
    for found in voxel_maps(analysis):
        model, score = found.model and labels[found.model], found.score and names[found.score]
        parts = filter(None, [found.kind, model, score])
        image = to_image(found.values, analysis.cohort.recipe)
        image.to_filename(folder / f"map-{'_'.join(parts)}.nii.gz")
