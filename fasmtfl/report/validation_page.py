"""The values of a validation's page."""

from functools import partial
from typing import Any

import pandas as pd
from matplotlib.axes import Axes

from fasmtfl.report.axes import ACCENT, INK, prepare
from fasmtfl.report.gallery import NARROW, Gallery
from fasmtfl.report.render import records
from fasmtfl.report.sections import shared_values
from fasmtfl.report.validation_answer import FAR, adjusted_for, far_features, validation_answer
from fasmtfl.report.wording import spoken_scores
from fasmtfl.validation import Validation

_FURTHEST = 10


def validation_values(
    gallery: Gallery, validation: Validation, title: str | None
) -> dict[str, Any]:
    """Draw its figures, and give what `validation.html.j2` needs."""
    (model,), shift = validation.settings["models"], validation.shift
    if shift is not None and shift["shift"].notna().any():
        gallery.single("shift", partial(_plot_shift, shift), 1.8, NARROW)
    scores = spoken_scores(validation.settings["scores"], validation.settings["horizons"], 5)
    n_people = validation.settings["n_people"]
    return shared_values(gallery, validation, model, validation.cohort) | {
        "title": title or f"Validating a model of {scores}",
        "answer": validation_answer(validation),
        "model": model,
        "warnings": validation.warnings,
        "adjusted": adjusted_for(validation),
        "evidence": records(validation.evidence.reset_index()),
        "shift": shift,
        "furthest": [] if shift is None else records(far_features(shift, n_people).head(_FURTHEST)),
        "FAR": FAR,
    }


def _plot_shift(shift: pd.DataFrame, ax: Axes) -> None:
    reach = max(shift["shift"].abs().max(), 1)
    prepare(ax).hist(shift["shift"].dropna(), bins=41, range=(-reach, reach), color=ACCENT)
    ax.axvline(0, color=INK, linewidth=0.8)
    ax.set(xlabel="New mean less training mean, in training standard deviations", ylabel="Count")
