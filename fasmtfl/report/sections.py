"""What the pages of an analysis and of a validation have in common."""

import platform
from importlib.metadata import version
from typing import Any

from fasmtfl import __version__
from fasmtfl.core.courses import WIDEST_WINDOW
from fasmtfl.io.cohort import Cohort
from fasmtfl.io.recipe import ImageRecipe
from fasmtfl.io.storage.model_file import LIBRARIES
from fasmtfl.report.figures import MOST_FORESTS, draw_accuracy
from fasmtfl.report.follow_up import dropout_table, followed_table
from fasmtfl.report.gallery import MOST_SCORES, Gallery
from fasmtfl.report.participants import flow, participant_table
from fasmtfl.report.plot_scores import MOST_LEVELS
from fasmtfl.report.tables import accuracy_tables, subgroup_cells
from fasmtfl.study.resampling import RESAMPLES
from fasmtfl.study.results import Tested
from fasmtfl.study.verdict import SIGNIFICANCE

_CONSTANTS = {
    "MOST_FORESTS": MOST_FORESTS,
    "MOST_LEVELS": MOST_LEVELS,
    "MOST_SCORES": MOST_SCORES,
    "RESAMPLES": RESAMPLES,
    "SIGNIFICANCE": SIGNIFICANCE,
    "WIDEST_WINDOW": WIDEST_WINDOW,
}


def shared_values(
    gallery: Gallery, tested: Tested, model: str, cohort: Cohort | None
) -> dict[str, Any]:
    """Draw one model's accuracy, and give the values for the templates that both pages include."""
    forests = draw_accuracy(gallery, tested, model)
    grid = cohort.recipe.grid if cohort and isinstance(cohort.recipe, ImageRecipe) else None
    libraries = [*LIBRARIES, *(["nibabel"] if grid else [])]
    is_prognosis = bool(tested.study.courses)
    return _CONSTANTS | {
        "figures": gallery.sources,
        "settings": tested.settings,
        "n_subjects": tested.settings["n_people"],
        "noun": cohort.recipe.noun if cohort else "feature",
        "tables": accuracy_tables(tested, model),
        "forests": [
            (score, name, subgroup_cells(tested, model, score)) for score, name in forests.items()
        ],
        "cohort": cohort,
        "grid": grid,
        "flow": flow(cohort) if cohort else [],
        "participants": participant_table(cohort) if cohort else None,
        "followed": followed_table(cohort) if is_prognosis and cohort else None,
        "dropouts": dropout_table(cohort) if is_prognosis and cohort else None,
        "version": __version__,
        "versions": {"Python": platform.python_version()} | {n: version(n) for n in libraries},
    }
