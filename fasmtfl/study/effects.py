"""The covariates' straight-line effects on the scores."""

import numpy as np
import pandas as pd
from scipy import special

from fasmtfl.core.agreement import ratio
from fasmtfl.core.arrays import Floats, Indices, on_all_rows, squared_norms
from fasmtfl.core.columns import standardized
from fasmtfl.core.parallel import single_threaded_blas
from fasmtfl.core.patterns import Projection
from fasmtfl.study.data import Study
from fasmtfl.study.resampling import LEVEL

_IDENTIFIED = 1e-6
_LEAST_FREE = 0.01  # of a row's residual that a fit leaves


def covariate_effects(study: Study) -> pd.DataFrame:
    """`covariate, score, effect, lower, upper`: least squares on the covariates, without features.

    An effect is per unit, or against the reference level, and NaN if another covariate repeats it.
    The standard error is the larger of the usual one and the sandwich over people or groups.
    """
    study, records = study.without_features(), []
    study = study.take(study.complete_rows())
    with single_threaded_blas:
        for score, y in zip(study.scores, study.Y.T, strict=True):
            rows = ~np.isnan(y)
            if len(study.covariates) and rows.any():
                found = _regress(study.X[rows], y[rows], pd.factorize(study.units[rows])[0])
                records += [
                    (name, score, *own)
                    for name, own in zip(study.covariate_names, found, strict=True)
                ]
    return pd.DataFrame(records, columns=["covariate", "score", "effect", "lower", "upper"])


def _regress(Z: Floats, y: Floats, units: Indices) -> Floats:
    scaled = standardized(Z)
    projection, n_units = Projection(scaled.read_design()), int(units.max()) + 1
    inverse, (residuals,) = projection.inverse[1:], projection.residuals(y[None])
    is_own = np.abs(np.vecdot(inverse, projection.design.T[1:]) - 1) < _IDENTIFIED
    inflated = residuals / np.sqrt(np.maximum(1 - projection.leverages(), _LEAST_FREE))
    sandwich = squared_norms(on_all_rows(inverse * inflated, units, n_units))
    usual = squared_norms(inverse) * ratio(residuals @ residuals, projection.freedom)
    t = special.stdtrit(min(projection.freedom, n_units - 1), (1 + LEVEL) / 2)
    margins = np.outer(t * np.sqrt(np.maximum(usual, sandwich)), [0, -1, 1])
    return ((inverse @ y)[:, None] + margins) * np.where(is_own, scaled.factor, np.nan)[:, None]
