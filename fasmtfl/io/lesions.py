"""Telling lesion masks and regional lesion loads from other features."""

import numpy as np

from fasmtfl.core.arrays import Features
from fasmtfl.core.chunks import chunks


def are_lesions(X: Features) -> bool:
    """Whether no value is negative and most, but not all, are zero. NaN counts for nothing.

    X holds the features alone, without covariates.
    """
    zeros = positives = 0
    for rows in chunks(len(X), X.shape[1]):
        if (X[rows] < 0).any():
            return False
        zeros += int(np.count_nonzero(X[rows] == 0))
        positives += int(np.count_nonzero(X[rows] > 0))
    return zeros > positives > 0
