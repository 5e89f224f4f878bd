"""Times one adelie fit in its own environment: a pickled request in, a pickled answer out."""

import pickle
import sys

import adelie
import numpy as np
from timing import best_time

X, Y, lambda1, tol, budget = pickle.load(sys.stdin.buffer)
X, Y = np.asfortranarray(X), np.array(Y)


def fit():
    state = adelie.grpnet(
        X,
        adelie.glm.multigaussian(Y),
        lmda_path=np.array([lambda1 / Y.size]),
        penalty=np.ones(X.shape[1]),
        tol=tol,
        max_iters=10**7,
        early_exit=False,
        progress_bar=False,
    )
    return state.betas


seconds, betas = best_time(fit, budget, least=2)
weights = betas[-1].toarray().reshape(X.shape[1], -1).tolist() if betas.shape[0] else None
pickle.dump((seconds, weights), sys.stdout.buffer)
