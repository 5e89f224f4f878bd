"""Models that are fitted to the same rows take each other's work, and are none the different."""

from collections import Counter

import numpy as np
import pytest
from numpy.testing import assert_allclose

from fasmtfl import StudyModel, analyze, evaluate, make_cohort
from fasmtfl.fas.solve import Solver
from fasmtfl.fas.training_sets import TrainingSets

HELD = ["fas", "mtfl", "lasso", "ridge", "metric"]


@pytest.fixture(scope="module")
def cohort():
    return make_cohort(90, 30, 3, missing=0.1)


@pytest.mark.parametrize("name", HELD)
def test_a_model_is_the_same_alone_and_beside_others(cohort, name):
    options = {"cv": 2, "covariates": cohort.X.columns[:1].tolist()}
    alone = evaluate(cohort.X, cohort.Y, models=[name], **options).predictions
    for models in ["blend", *HELD], [*HELD[::-1], "blend"]:
        together = evaluate(cohort.X, cohort.Y, models=models, **options).predictions
        assert_allclose(together[together.model == name].predicted, alone.predicted, rtol=1e-9)


def test_the_fits_of_an_analysis_are_those_of_separate_models(cohort):
    fits = analyze(cohort, models=["blend", *HELD], cv=2, n_subsamples=0).fits
    for name in HELD:
        alone = StudyModel(name, level=None).fit(cohort)
        assert_allclose(fits[name].predict(cohort.X), alone.predict(cohort.X), rtol=1e-9)


def test_fas_mtfl_and_metric_cost_no_sparse_fit_beyond_the_blends(cohort, monkeypatch):
    counts, solve, start = Counter(), Solver.solve, TrainingSets.__init__

    def counted_solve(self, penalties, stopping):
        counts["points"] += len(penalties)
        return solve(self, penalties, stopping)

    def counted_start(self, *arguments, **named):
        counts["sets"] += 1
        start(self, *arguments, **named)

    monkeypatch.setattr(Solver, "solve", counted_solve)
    monkeypatch.setattr(TrainingSets, "__init__", counted_start)
    found = []
    for models in ["blend"], ["blend", "fas", "metric"], ["blend", "fas", "mtfl", "ridge"]:
        counts.clear()
        analyze(cohort, models=models, cv=2, n_subsamples=0)
        found.append([counts["points"], counts["sets"]])
    assert found[0] == found[1]
    # Plain MTFL's search is a part of the others', but its fit on all rows may not be.
    assert np.subtract(found[2], found[0]).tolist() in ([0, 0], [1, 0], [2, 0], [3, 0])
