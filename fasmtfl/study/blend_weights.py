"""How much each part of a blend counts."""

import numpy as np
from scipy.optimize import nnls

from fasmtfl.base import Floats


def stacking_weights(held_out: Floats, Y: Floats) -> Floats:
    """(scores, parts) weights that sum to 1, from (rows, scores, parts) out-of-fold predictions."""
    n_parts = held_out.shape[2]
    weights = np.full((Y.shape[1], n_parts), 1 / n_parts)
    for k, errors in enumerate((held_out - Y[..., None]).transpose(1, 0, 2)):
        errors = errors[~np.isnan(errors).any(axis=1)]
        if errors.any():
            system = np.vstack([errors / np.linalg.norm(errors), np.ones(n_parts)])
            best = nnls(system, np.append(np.zeros(len(errors)), 1))[0]
            weights[k] = (weights[k] + best / best.sum()) / 2
    return weights
