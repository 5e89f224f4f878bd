"""How far head size, or lesion volume, would go in place of all the features."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from fasmtfl.core.agreement import ratio
from fasmtfl.core.arrays import Floats
from fasmtfl.study.accuracy import WITHIN, HeldOut
from fasmtfl.study.evaluation import predict_folds
from fasmtfl.study.models import BASELINE, Settings, check_settings, make_model
from fasmtfl.study.results import Evaluation
from fasmtfl.study.splits import Splits
from fasmtfl.study.tables import held_out_scores


@dataclass(frozen=True)
class SizeAlone:
    """How much of a model's gain one volume would give, beside the covariates.

    Attributes
    ----------
    kind : "head size", "lesion volume", or for other images without a head size "image total".
    source : the column that holds it, or how it was worked out.
    table : by score, the shares of the baseline's squared error that the volume (`gain`) and the
        model (`model_gain`) remove on the same folds, and the first as a `share` of the second.
        It has no rows if the volume is a covariate.
    """

    kind: str
    source: str
    table: pd.DataFrame


def size_alone(
    evaluation: Evaluation,
    model: str,
    splits: Splits,
    settings: Settings,
    kind: str,
    volumes: pd.Series,
) -> SizeAlone:
    """Cross-validate the baseline with one more covariate."""
    study, source = evaluation.study, str(volumes.name)
    if source in study.covariate_names:
        return SizeAlone(kind, source, pd.DataFrame(columns=["gain", "model_gain", "share"]))
    # As a length, a lesion's size is far less skewed, and so a fair rival.
    study = study.with_covariates(study.covariates, np.cbrt(volumes).to_frame())
    own = check_settings(study, None, None, None, settings.cv, settings.seed)
    predicted = predict_folds(study, make_model(BASELINE, study, own), splits)
    metric = f"rMSE{WITHIN}" if splits.by_site else "rMSE"

    def error(held: HeldOut) -> Floats:
        return held.measure([metric])[0] ** 2

    baseline = error(evaluation.held_out[BASELINE])
    rivals = held_out_scores(study, evaluation.test_rows, predicted), evaluation.held_out[model]
    gain, model_gain = (1 - ratio(error(held), baseline) for held in rivals)
    columns = {"gain": gain, "model_gain": model_gain, "share": ratio(gain.clip(0), model_gain)}
    return SizeAlone(kind, source, pd.DataFrame(columns, pd.Index(study.scores, name="score")))
